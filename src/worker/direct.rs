//! Reads a connection that sends long words straight into its inbox, where a key can take them over.
//!
//! That costs system calls of its own and saves a copy. It goes on for some reads after the last
//! long word, since the next would otherwise be in the shared buffers before its length was known.

use super::Worker;
use minium_net::Token;

const READS_AFTER_LONG_WORD: u8 = 8;
/// The most that is read from one connection in a turn.
const SHARE: usize = 2 << 20;

impl Worker<'_> {
    /// The connection may have just been closed.
    pub(super) fn go_direct_if_long(&mut self, token: Token) {
        if let Some(connection) = self.connections.get_mut(token)
            && connection.inbox.awaits_long_word()
        {
            connection.direct_reads_left = READS_AFTER_LONG_WORD;
            self.driver.set_direct(token, true);
        }
    }

    /// Reads to about the end of the first request, and returns how many bytes that was.
    #[inline(never)]
    pub(super) fn read_directly(&mut self, token: Token) -> usize {
        let (connection, mut received) = (&mut self.connections[token], 0);
        let mut reads_left = connection.direct_reads_left.saturating_sub(1);
        while received < SHARE {
            let (bytes, room) = connection.inbox.room();
            let most = room.min(SHARE - received);
            let Some(len) = self.driver.receive(token, bytes, most) else {
                reads_left = 0;
                break;
            };
            received += len;
            let is_unfinished = connection.first_len(&self.config) == Ok(None);
            if connection.inbox.awaits_long_word() {
                reads_left = READS_AFTER_LONG_WORD;
            }
            if !is_unfinished || len < most {
                break;
            }
        }
        connection.inbox.shed();
        (connection.direct_reads_left, connection.received) = (reads_left, (self.turn, received));
        if reads_left == 0 {
            self.driver.set_direct(token, false);
        }
        if !self.pipeline.filling().is_full() && self.busy.is_none() {
            self.route_from_inbox(token);
        }
        self.regulate(token);
        self.dispatch_if_full();
        received
    }
}
