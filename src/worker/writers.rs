//! What the journal means for the connections that write: where their writes end, and what they wait for.

use super::Worker;
use super::connections::Gate;
use crate::engine::Command;
use crate::engine::table::flags::COMMAND_FLAGS;
use minium_base::stopwatch;
use minium_keyspace::waiters::ClientHandle;
use minium_net::{Sleep, Token};
use minium_storage::aof::{GroupStage, SLOW_WRITE};
use std::time::Duration;

/// The longest that requests are left unread, while their replies would wait for a sync anyway.
const MAX_PAUSE_FOR_SYNC: Duration = Duration::from_millis(2);
/// Fewer writers than this wake a worker seldom enough.
const MIN_WRITERS_FOR_SYNC: usize = 4;

impl Worker<'_> {
    /// The batch's writes are in the journal, and are about to be answered.
    pub(super) fn note_writers(&mut self, batch: u64) {
        let end = self.shared.server_state.journal_end();
        for writer in self.pipeline.held(batch).writers() {
            self.connections[writer.token].session.client_info.set_last_write(end);
            self.pacing.note_writer(writer.id);
        }
    }

    /// Likewise for a blocked command, which another connection's batch has run.
    pub(super) fn note_served(&mut self, token: Token) {
        let connection = &self.connections[token];
        let may_have_written = match &connection.gate {
            Gate::Blocked(it) => {
                Command::of(it).flags & const { COMMAND_FLAGS.parse("write") } != 0
            }
            _ => true,
        };
        if may_have_written {
            connection.session.client_info.set_last_write(self.shared.server_state.journal_end());
        }
    }

    pub(super) fn await_log(&mut self, owner: ClientHandle) {
        if self.connections.has(owner) {
            self.connections[owner.token].unlogged += 1;
            self.driver.set_corked(owner.token, true);
        }
    }

    pub(super) fn note_logged(&mut self, owner: ClientHandle) {
        if self.connections.has(owner) {
            let connection = &mut self.connections[owner.token];
            connection.unlogged -= 1;
            let is_held = connection.unlogged > 0 || matches!(connection.gate, Gate::WorkerBarrier);
            self.driver.set_corked(owner.token, is_held);
            self.regulate(owner.token);
        }
    }

    /// Tells the sequencer if readers wait behind writes, which it may then let them overtake.
    #[inline]
    pub(super) fn free_readers(&mut self) {
        if self.do_readers_await_log() {
            let (shared, own) = (self.shared, self.port.core());
            let log = &shared.server_state.persistence.aof.log;
            shared.sequencer.release_for_readers(log, |core, it| shared.post_from(own, core, it));
        }
    }

    #[inline]
    fn do_readers_await_log(&self) -> bool {
        let log = &self.shared.server_state.persistence.aof.log;
        self.pipeline.holds_up_readers() && log.unwritten() > 0 && !log.has_failed()
    }

    /// Like `Driver::wait`.
    #[inline]
    pub(super) fn wait_at_writers_pace(&mut self, mut sleep: Sleep) {
        // Nobody announces that a write has turned out to be slow.
        if self.do_readers_await_log() {
            sleep.timeout = Some(sleep.timeout.map_or(SLOW_WRITE, |it| it.min(SLOW_WRITE)));
        }
        if self.pacing.is_idle() || sleep == Sleep::NONE || !self.pause(sleep.timeout) {
            self.driver.wait(sleep);
        }
    }

    /// Says whether there was cause to.
    #[inline(never)]
    fn pause(&mut self, timeout: Option<Duration>) -> bool {
        self.pacing.advance(stopwatch::now());
        let writers = self.pacing.writers();
        let max_pause = Duration::from_micros(self.config.io_batch_delay as u64);
        if writers < MIN_WRITERS_FOR_SYNC || !self.pipeline.stops_ahead().is_empty() {
            return false;
        }
        let within = |pause: Duration| timeout.map_or(pause, |timeout| timeout.min(pause));
        let gather = |events, pause| Sleep { timeout: Some(within(pause)), events };
        match self.shared.server_state.persistence.aof.log.group_stage() {
            // No request could be answered before the sync is over.
            GroupStage::Syncing if self.pipeline.has_held() => {
                self.shared.mailboxes[self.port.core()].wait_for_waker(within(MAX_PAUSE_FOR_SYNC));
                self.driver.wait(Sleep::NONE);
            }
            GroupStage::Open(left) => {
                let missing = writers.saturating_sub(self.pipeline.writers_in_flight());
                self.driver.wait(gather(missing.max(1), left));
            }
            // The other three quarters keep their clients busy.
            _ if self.pacing.is_crowded() && !max_pause.is_zero() => {
                self.driver.wait(gather(writers / 4, max_pause))
            }
            _ => return false,
        }
        true
    }
}
