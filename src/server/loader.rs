//! Loads the data, and then starts the threads that need it: the bus, replication and saving.

use super::takeover::Predecessor;
use crate::cluster::bus;
use crate::engine::BackgroundHost;
use crate::engine::durability::set_loading;
use crate::persistence::{loading, threads};
use crate::replication;
use socket2::Socket;
use std::io;
use std::sync::{Arc, mpsc};
use std::thread::Builder;
use std::time::Duration;

/// Clients are left in the listening queue for this long, so that a short load shows no -LOADING.
const QUIET_LOAD: Duration = Duration::from_millis(500);

/// Tells whether loading has failed.
pub struct Loader(mpsc::Receiver<String>);

impl Loader {
    /// Call it before any client is accepted. With a `predecessor`, it returns once the take-over is over.
    pub fn start(
        host: Arc<dyn BackgroundHost>,
        bus_listeners: Option<Vec<Socket>>,
        predecessor: Option<Predecessor>,
        on_ready: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        set_loading(&*host, true);
        threads::start_writers(&host)?;
        let ((failures, failure), (loaded, wait)) = (mpsc::channel(), mpsc::channel::<()>());
        let own = Arc::clone(&host);
        let patience = if predecessor.is_some() { Duration::MAX } else { QUIET_LOAD };
        let run = move || {
            let outcome = match predecessor {
                Some(predecessor) => predecessor.take_over(&own),
                None => loading::load(&*own, |saved| replication::resume(&*own, saved)),
            };
            let outcome = outcome.and_then(|rewriter| {
                let joined = bus_listeners.map_or(Ok(()), |listeners| bus::start(&own, listeners));
                let started = joined.and_then(|()| replication::start(&own));
                started.map(|()| rewriter).map_err(|error| format!("Could not start: {error}"))
            });
            match outcome {
                Ok(rewriter) => {
                    set_loading(&*own, false);
                    on_ready();
                    drop(loaded);
                    threads::save_when_due(&*own, rewriter);
                }
                Err(cause) => {
                    _ = failures.send(cause);
                    own.shut_down();
                }
            }
        };
        // Replay runs scripts.
        let builder = Builder::new().name("persistence".into()).stack_size(minium_lua::STACK_BYTES);
        let thread = builder.spawn(run)?;
        host.server_state().persistence.persistence_thread.get_or_init(|| thread.thread().clone());
        _ = wait.recv_timeout(patience);
        Ok(Self(failure))
    }

    pub fn check(&self) -> Result<(), String> {
        self.0.try_recv().map_or(Ok(()), Err)
    }

    /// Call it when the workers have stopped.
    pub fn finish(self, host: &dyn BackgroundHost) -> Result<(), String> {
        let persistence = &host.server_state().persistence;
        persistence.cancel();
        let saved = bus::finish(host);
        persistence.aof.log.catch_up();
        self.0.try_recv().ok().or(host.failure()).map_or(saved, Err)
    }
}
