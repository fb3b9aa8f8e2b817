//! Searches that did not end in their command's turn. Each has the graph as it was then.

use crate::filter::TooCostly;
use crate::graph::Graph;
use crate::search::Search;
use minium_base::memory::Account;
use minium_base::resp::{LateWriter, Reply};
use std::collections::VecDeque;

struct LongRead {
    search: Search,
    graph: Graph,
    writer: LateWriter,
    resp3: bool,
}

/// They take turns, so that a very long one holds up no other.
#[derive(Default)]
pub struct LongReads(VecDeque<LongRead>);

impl LongReads {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Goes on with a search later, or else now if its reply cannot wait.
    pub fn add(
        &mut self,
        mut search: Search,
        graph: &Graph,
        reply: &mut Reply,
    ) -> Result<(), TooCostly> {
        let _account = Account::Clients.enter();
        match reply.defer() {
            Some(writer) => {
                self.0.push_back(LongRead {
                    search,
                    graph: graph.clone(),
                    writer,
                    resp3: reply.resp3,
                });
            }
            None => while !search.advance(graph, reply)? {},
        }
        Ok(())
    }

    /// Does one slice of one search, and says whether any is left.
    pub fn advance(&mut self) -> bool {
        let Some(mut read) = self.0.pop_front() else { return false };
        let is_over = read.writer.write_slice(|bytes| {
            let mut slice = Reply::new(read.resp3);
            std::mem::swap(bytes, &mut slice.bytes);
            let outcome = read.search.advance(&read.graph, &mut slice);
            if outcome.is_err() {
                slice.error(TooCostly::ERROR.as_bytes());
            }
            std::mem::swap(bytes, &mut slice.bytes);
            outcome.unwrap_or(true)
        });
        if !is_over {
            self.0.push_back(read);
        } else if self.0.is_empty() {
            self.0.shrink_to_fit();
        }
        !self.0.is_empty()
    }
}

impl Drop for LongReads {
    fn drop(&mut self) {
        while self.advance() {}
    }
}
