//! Prometheus metrics and health checks, over HTTP, on a thread and a port of their own.

mod exposition;
mod http;
mod sentinel;

use crate::cluster::commands as cluster;
use crate::commands::info_text;
use crate::engine::{Host, durability};
use crate::worker::shared::Shared;
use http::Response;
use minium_base::memory::Account;
use minium_keyspace::AllShards;
use socket2::Socket;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::Duration;

/// A server whose shards take longer than this to come together is not healthy.
const PATIENCE: Duration = Duration::from_secs(1);
const UNAVAILABLE: &str = "503 Service Unavailable";
const OK: &str = "ok";

/// Runs with every shard held, so an answer also shows that they all work.
type Inquiry = fn(&dyn Host, &mut AllShards<'_>) -> String;

pub fn start(shared: &Arc<Shared>, listeners: Vec<Socket>) -> std::io::Result<()> {
    if listeners.is_empty() {
        return Ok(());
    }
    let mut info_source = InfoSource { shared: Arc::clone(shared), overdue: None };
    let serve = move || {
        let _account = Account::Server.enter();
        http::serve(&listeners, |path| info_source.respond(path))
    };
    std::thread::Builder::new().name("metrics".into()).spawn(serve).map(drop)
}

struct InfoSource {
    shared: Arc<Shared>,
    /// An inquiry that the shards have yet to answer. No other is sent meanwhile.
    overdue: Option<Receiver<String>>,
}

impl InfoSource {
    fn respond(&mut self, path: &str) -> Response {
        let inquiry: Inquiry = match path {
            "/metrics" => figures,
            "/health" => |host, _| health(host).into(),
            "/ready" => |host, _| readiness(host).into(),
            _ => return Response::plain("404 Not Found", "try /metrics, /health or /ready"),
        };
        match self.ask(inquiry) {
            None => Response::plain(UNAVAILABLE, "busy"),
            Some(info) if path == "/metrics" => {
                let server_state = &self.shared.server_state;
                let page =
                    exposition::render(&info, server_state) + &sentinel::render(server_state);
                Response::metrics(page)
            }
            Some(answer) if answer == OK => Response::plain("200 OK", OK),
            Some(trouble) => Response::plain(UNAVAILABLE, &trouble),
        }
    }

    fn ask(&mut self, inquiry: Inquiry) -> Option<String> {
        let is_unanswered = |answer: &Receiver<_>| answer.try_recv() == Err(TryRecvError::Empty);
        if self.overdue.as_ref().is_some_and(is_unanswered) {
            return None;
        }
        let (sender, answer) = mpsc::channel();
        self.shared.run_everywhere(Box::new(move |host, db| _ = sender.send(inquiry(host, db))));
        let text = answer.recv_timeout(PATIENCE).ok();
        self.overdue = text.is_none().then_some(answer);
        text
    }
}

/// INFO, and CLUSTER INFO if there is a cluster.
fn figures(host: &dyn Host, db: &mut AllShards<'_>) -> String {
    let mut text = info_text(host, db, &[b"default"]);
    text.extend(host.server_state().cluster.iter().map(|it| cluster::info_text(it, host)));
    text
}

fn health(host: &dyn Host) -> &'static str {
    if host.server_state().persistence.is_loading() { "loading" } else { OK }
}

/// Whether clients should be sent here.
fn readiness(host: &dyn Host) -> &'static str {
    let (server_state, config) = (host.server_state(), host.config());
    if server_state.persistence.is_loading() {
        "loading"
    } else if durability::check_disk(host, &config).is_err() {
        "disk failing"
    } else if server_state.mode().is_replica() && !server_state.replication.state().link.is_up() {
        "link down"
    } else if server_state.cluster.as_ref().is_some_and(|it| !it.lock(host).is_up()) {
        "cluster down"
    } else {
        OK
    }
}
