//! The reply that a module is writing.

use crate::interface::Failure;
use minium_base::resp::{Mark, Reply};

#[derive(Default)]
pub struct Output {
    pub reply: Reply,
    /// Where the headers go of the aggregates whose lengths are not known yet, innermost last.
    pub postponed: Vec<Mark>,
    /// Its first error.
    pub failure: Option<Failure>,
}

impl Output {
    pub fn new(resp3: bool) -> Self {
        Self { reply: Reply::new(resp3), ..Self::default() }
    }

    pub fn error(&mut self, text: &[u8]) {
        self.reply.error(text);
        self.failure.get_or_insert_with(|| Failure::Own(text.to_vec()));
    }

    pub fn append(&mut self, other: Self) {
        self.reply.raw(&other.reply.bytes);
        self.failure = self.failure.take().or(other.failure);
    }
}
