//! What a command that reads or claims on behalf of a consumer did to its group.

use super::CREATE_CONSUMER;
use super::ids::Ids;
use crate::engine::prelude::*;
use minium_base::UnixMs;
use minium_keyspace::aof_rewrite::{id_text, write_claim, write_progress};
use minium_types::value::stream::{ConsumerId, Group, Id, Stream};
use std::ops::Bound::{Excluded, Included};

pub struct Visit {
    pub consumer: ConsumerId,
    created_consumer: bool,
    /// Whether the group has moved on.
    pub has_advanced: bool,
    last_id_before: Id,
    /// The deliveries that were changed or forgotten, apart from those that moving on made.
    pub touched: Ids,
}

impl Visit {
    pub fn begin(group: &mut Group, name: &[u8], now: UnixMs) -> Self {
        let (consumer, created_consumer) = group.find_or_create_consumer(name, now);
        group[consumer].seen_time = now;
        let last_id_before = group.progress.last_id;
        Self {
            consumer,
            created_consumer,
            has_advanced: false,
            last_id_before,
            touched: Ids::new(),
        }
    }

    pub fn end(self, db: &mut Db<'_>, key: Key<'_>, group: &[u8]) {
        if self.created_consumer {
            db.changed_without_waking(key, CREATE_CONSUMER);
        }
        if self.has_advanced || !self.touched.is_empty() {
            db.changed_without_waking(key, Event::BOOKKEEPING);
        }
        if db.effects.journal.is_on() {
            self.record(db, key, group);
        }
    }

    /// What was taken depended on the time, so the journal is told the outcome.
    #[inline(never)]
    fn record(&self, db: &mut Db<'_>, key: Key<'_>, name: &[u8]) {
        db.record_from(key, |record, mut write| {
            let stream: &Stream = record.collection().expect("it was just visited");
            let (group, key) = (stream.group(name).expect("it was just visited"), key.bytes);
            if self.created_consumer {
                write(&[b"XGROUP", b"CREATECONSUMER", key, name, group[self.consumer].name()]);
            }
            let passed = (Excluded(self.last_id_before), Included(group.progress.last_id));
            let delivered = group[self.consumer].pending().range(passed);
            let delivered = delivered.filter(|&&id| stream.log().get(id).is_some());
            for &id in self.touched.iter().chain(delivered) {
                match group.pending().get(&id) {
                    Some(delivery) => write_claim(key, name, group, (id, delivery), &mut write),
                    None => write(&[b"XACK", key, name, &id_text(id)]),
                }
            }
            if self.has_advanced {
                write_progress(b"SETID", key, name, group, &mut write);
            }
        });
    }
}
