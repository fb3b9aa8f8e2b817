//! A core's turn while a script is past `busy-reply-threshold`. No batch is sent and no shard is
//! drained. Requests are answered as they are parsed, most of them with -BUSY, and those already
//! stuck behind the script are taken back, if that is safe, to be answered in the same way.
//!
//! The script's own core takes these turns from inside the script.

use super::Worker;
use super::connections::Gate;
use crate::batch::Withdrawn;
use crate::engine::restrictions::Restrictions;
use crate::engine::{ClientInfo, LocalWorker, Session};

use minium_base::memory::Account;
use minium_net::{Sleep, Token};
use std::time::Duration;

/// Nobody wakes a core for the end of a script, so it looks this often.
pub const BUSY_POLL: Duration = Duration::from_millis(2);

impl LocalWorker for Worker<'_> {
    fn session(&mut self, client_info: &ClientInfo) -> &mut Session {
        &mut self.connections[client_info.owner.token].session
    }

    fn serve_while_busy(&mut self) {
        self.busy_turn(self.shared.server_state.restrictions.get());
        self.driver.wait(Sleep::NONE);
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
        self.cancel_moves_between_cores();
        self.watch_listeners();
        self.take_events();
        self.read_mail();
        self.advance();
        self.withdraw_stuck_runs();
        for _ in 0..self.connections.runnable_count() {
            match self.connections.take_runnable() {
                Some(token) if self.connections[token].runs > 0 => {
                    self.connections.mark_runnable(token)
                }
                Some(token) => self.answer_at_once(token),
                None => {}
            }
        }
        self.feed_replicas();
        self.driver.flush();
        self.close_drained();
        self.busy = None;
    }

    fn answer_at_once(&mut self, token: Token) {
        let waiting = self.pipeline.set_filling_aside();
        self.route_from_inbox(token);
        let mut batch = self.pipeline.replace_filling(waiting);
        self.regulate(token);
        self.answer(&mut batch);
        self.pipeline.recycle(batch);
    }

    fn withdraw_stuck_runs(&mut self) {
        let mut touched = Vec::new();
        self.pipeline.withdraw(|token, run| {
            let connection = &mut self.connections[token];
            let is_taken = match run {
                _ if matches!(connection.gate, Gate::Dropped) => false,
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
            }
            is_taken
        });
        for token in touched {
            if self.connections.get_mut(token).is_some() {
                self.regulate(token);
            }
        }
    }
}
