//! A core's turn while a script is past `busy-reply-threshold`. No batch is sent and no shard is
//! drained. Requests are answered as they are parsed, most of them with -BUSY, and those already
//! stuck behind the script are taken back, if that is safe, to be answered in the same way.
//!
//! The script's own core takes these turns from inside the script.

use super::Worker;
use super::connection::Gate;
use crate::batch::{Batch, Withdrawn};
use crate::engine::restrictions::Restrictions;
use crate::engine::{ClientInfo, LocalWorker, Session};
use hashbrown::HashSet;
use minium_base::memory::Account;
use minium_net::Token;
use std::time::Duration;

/// Nobody wakes a core for the end of a script, so it looks this often.
pub const BUSY_POLL: Duration = Duration::from_millis(2);

impl LocalWorker for Worker<'_> {
    fn session(&mut self, client_info: &ClientInfo) -> &mut Session {
        &mut self.connections[client_info.owner.token].session
    }

    fn serve_while_busy(&mut self) {
        self.busy_turn(self.shared.server_state.restrictions.get());
        self.driver.wait(Some(Duration::ZERO));
        if self.shared.is_stopping() {
            self.shared.meet_to_stop();
            // The script must neither end nor go on, and the process is about to exit.
            loop {
                std::thread::park();
            }
        }
    }
}

impl Worker<'_> {
    pub(super) fn busy_turn(&mut self, restrictions: Restrictions) {
        let _account = Account::Clients.enter();
        self.busy = Some(restrictions);
        self.take_events();
        self.read_mail();
        self.advance();
        self.withdraw_stuck_runs();
        for _ in 0..self.runnable.len() {
            let Some(token) = self.runnable.pop_front() else { break };
            match self.connections.get_mut(token).filter(|connection| connection.is_runnable) {
                Some(connection) if connection.runs > 0 => self.runnable.push_back(token),
                Some(_) => self.answer_at_once(token),
                None => {}
            }
        }
        self.feed_replicas();
        self.driver.flush();
        self.close_drained();
        self.busy = None;
    }

    fn answer_at_once(&mut self, token: Token) {
        let spare = self.spare_batch();
        let waiting = std::mem::replace(&mut self.filling, spare);
        self.connections[token].is_runnable = false;
        self.route_from_inbox(token);
        let mut batch = std::mem::replace(&mut self.filling, waiting);
        self.regulate(token);
        self.answer(&mut batch);
        batch.clear();
        self.keep_spare(batch);
    }

    /// Newest first, so that a connection's requests go back in their order.
    fn withdraw_stuck_runs(&mut self) {
        let mut must_wait: HashSet<Token> =
            self.in_section.iter().filter_map(|held| held.1).collect();
        let mut touched = Vec::new();
        let batches = [&mut self.filling].into_iter().chain(self.in_flight.iter_mut().rev());
        for batch in batches {
            Batch::withdraw(batch, |token, run| {
                let connection = &mut self.connections[token];
                let is_taken = match run {
                    _ if must_wait.contains(&token) || matches!(connection.gate, Gate::Dropped) => {
                        false
                    }
                    Withdrawn::Requests(bytes) => {
                        connection.inbox.push_front(bytes);
                        true
                    }
                    Withdrawn::Replies(bytes) if connection.runs == 1 => {
                        self.driver.output(token).extend_from_slice(bytes);
                        true
                    }
                    Withdrawn::Replies(_) | Withdrawn::Nothing => false,
                };
                if is_taken {
                    (connection.gate, connection.runs) = (Gate::Open, connection.runs - 1);
                    touched.push(token);
                } else {
                    must_wait.insert(token);
                }
                is_taken
            });
        }
        for token in touched {
            if self.connections.get_mut(token).is_some() {
                self.regulate(token);
            }
        }
    }
}
