//! Prometheus metrics and a health check, over HTTP, on a thread and a port of their own.

mod exposition;
mod http;

use super::shared::Shared;
use crate::commands::{Host, info_text};
use http::Response;
use socket2::Socket;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::Duration;

/// A server whose shards take longer than this to come together is not healthy.
const PATIENCE: Duration = Duration::from_secs(1);
const UNAVAILABLE: &str = "503 Service Unavailable";

pub fn start(shared: &Arc<Shared>, listeners: Vec<Socket>) -> std::io::Result<()> {
    if listeners.is_empty() {
        return Ok(());
    }
    let mut inquirer = Inquirer { shared: Arc::clone(shared), overdue: None };
    let serve = move || http::serve(&listeners, |path| inquirer.respond(path));
    std::thread::Builder::new().name("metrics".into()).spawn(serve).map(drop)
}

struct Inquirer {
    shared: Arc<Shared>,
    /// An inquiry that the shards have yet to answer. No other is sent meanwhile.
    overdue: Option<Receiver<String>>,
}

impl Inquirer {
    fn respond(&mut self, path: &str) -> Response {
        let is_scrape = match path {
            "/metrics" => true,
            "/health" => false,
            _ => return Response::plain("404 Not Found", "try /metrics or /health"),
        };
        match self.info(if is_scrape { "default" } else { "persistence" }) {
            None => Response::plain(UNAVAILABLE, "busy"),
            Some(info) if is_scrape => Response::metrics(exposition::render(&info)),
            Some(info) if info.lines().any(|line| line == "loading:1") => {
                Response::plain(UNAVAILABLE, "loading")
            }
            Some(_) => Response::plain("200 OK", "ok"),
        }
    }

    fn info(&mut self, section: &'static str) -> Option<String> {
        let is_unanswered = |answer: &Receiver<_>| answer.try_recv() == Err(TryRecvError::Empty);
        if self.overdue.as_ref().is_some_and(is_unanswered) {
            return None;
        }
        let (sender, answer) = mpsc::channel();
        self.shared.run_everywhere(Box::new(move |host, db| {
            _ = sender.send(info_text(host, db, &[section.as_bytes()]));
        }));
        let info = answer.recv_timeout(PATIENCE).ok();
        self.overdue = info.is_none().then_some(answer);
        info
    }
}
