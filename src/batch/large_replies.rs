//! Finds the replies that COMMANDLOG is to hear of, in a batch whose replies together are large.

use super::{Batch, Op, Output, Part};
use crate::engine::server_state::ServerState;
use crate::engine::table::{Combine, Route};
use minium_base::resp::Loan;
use std::collections::BTreeMap;
use std::ops::Range;

impl Output {
    #[inline]
    fn sent_len(&self, range: Range<usize>) -> usize {
        let lent = self.reply.loans_in(&range).iter().map(Loan::extra_len);
        range.len() + lent.sum::<usize>()
    }
}

impl Part {
    #[inline]
    pub fn reply_bytes(&self) -> usize {
        let copied = self.output.reply.bytes.len();
        if self.has_loans() { self.output.sent_len(0..copied) } else { copied }
    }
}

impl Batch {
    /// Call it before any reply is taken.
    #[cold]
    pub fn log_large_replies(&mut self, least: usize, server_state: &ServerState) {
        let mut replies = BTreeMap::<u32, (Op, usize)>::new();
        self.for_each_part(|part| {
            let mut start = 0;
            for (op, &end) in part.ops.iter().zip(&part.output.ends) {
                let bytes = part.output.sent_len(std::mem::replace(&mut start, end)..end);
                if bytes >= least.max(1) && !op.is_piece() || is_element(op) {
                    replies.insert(op.first_word, (*op, bytes));
                }
            }
        });
        let mut replies = replies.into_values().peekable();
        while let Some((mut op, mut bytes)) = replies.next() {
            let first_word = op.first_word as usize;
            while let Some((piece, more)) =
                replies.next_if(|(next, _)| op.is_piece() && op.goes_on_in(Some(next)))
            {
                (op, bytes) = (piece, bytes + more);
            }
            let words = self.common.requests.words(first_word..op.end_word as usize);
            if op.is_piece() {
                bytes += format!("*{}\r\n", words.len() - 1).len();
            }
            if bytes >= least && !self.withdrawn.contains(&op.run.into()) {
                server_state.log_large_reply(words, bytes, self.common.client_of(&op));
            }
        }
    }
}

/// Whether it writes one element of a split command's reply.
fn is_element(op: &Op) -> bool {
    op.is_piece() && matches!(op.command.route, Route::Split { combine: Combine::Array, .. })
}
