//! A socket's output from its first unfinished `LateReply` on.

use minium_base::bulk::Bulk;
use minium_base::resp::{LateReply, Lent};
use std::collections::VecDeque;

/// Bytes are held in pieces of about this size, so that none takes long to copy.
const PIECE: usize = 256 << 10;

enum Item {
    Bytes(Vec<u8>),
    Lent(Lent),
}

/// What may be sent next.
pub enum Ready {
    Bytes(Vec<u8>),
    Bulk(Bulk),
    /// Of a late reply.
    Slice(Vec<u8>),
}

#[derive(Default)]
pub struct HeldOutput(VecDeque<Item>);

impl HeldOutput {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[cold]
    pub fn bytes(&self) -> usize {
        let bytes = |item: &Item| match item {
            Item::Bytes(bytes) => bytes.len(),
            Item::Lent(Lent::Bulk(bulk)) => bulk.framed().len(),
            Item::Lent(Lent::Late(late)) => late.waiting(),
        };
        self.0.iter().map(bytes).sum()
    }

    #[cold]
    pub fn back(&mut self) -> &mut Vec<u8> {
        if !matches!(self.0.back(), Some(Item::Bytes(bytes)) if bytes.len() < PIECE) {
            self.0.push_back(Item::Bytes(Vec::new()));
        }
        let Some(Item::Bytes(bytes)) = self.0.back_mut() else { unreachable!("it ends in bytes") };
        bytes
    }

    pub fn push_bulk(&mut self, bulk: Bulk) {
        self.0.push_back(Item::Lent(Lent::Bulk(bulk)));
    }

    pub fn push_late(&mut self, late: LateReply) {
        self.0.push_back(Item::Lent(Lent::Late(late)));
    }

    pub fn take_ready(&mut self) -> Option<Ready> {
        loop {
            match self.0.pop_front()? {
                Item::Bytes(bytes) => return Some(Ready::Bytes(bytes)),
                Item::Lent(Lent::Bulk(bulk)) => return Some(Ready::Bulk(bulk)),
                Item::Lent(Lent::Late(late)) if late.is_over() => {}
                Item::Lent(Lent::Late(late)) => {
                    let slice = late.take_slice();
                    self.0.push_front(Item::Lent(Lent::Late(late)));
                    return slice.map(Ready::Slice);
                }
            }
        }
    }
}
