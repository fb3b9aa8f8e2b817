//! Between records and their stored form.

use super::access::USE;
use super::record::LONGEST_PACKED;
use super::{Record, Slot};
use minium_base::config::Config;
use minium_base::{UnixMs, bulk};
use minium_types::rdb::file::{Head, Usage};
use minium_types::rdb::{Decoded, tag_of};
use minium_types::value::Value;

impl Record {
    /// All of its stored form but the value.
    #[inline]
    pub(crate) fn stored_head(&self, now: UnixMs, config: &Config) -> Head<&[u8]> {
        let usage = match config.maxmemory_policy {
            policy if policy.counts_uses() => Some(Usage::Frequency(self.frequency(now, config))),
            policy if policy.is_lru() => Some(Usage::IdleSeconds(self.idle_seconds(now).into())),
            _ => None,
        };
        Head { deadline: self.deadline(), usage, tag: tag_of(self.value()), key: self.key() }
    }
}

impl Slot<'_> {
    /// Replaces whatever the key holds with a value that was read back.
    #[inline]
    pub fn restore(
        &mut self,
        value: Decoded<'_>,
        deadline: Option<UnixMs>,
        usage: Option<Usage>,
        (config, now): (&Config, UnixMs),
    ) {
        match value {
            Decoded::String(text)
                if text.len() <= LONGEST_PACKED || bulk::LENGTHS.contains(&text.len()) =>
            {
                self.set_string(&text, deadline)
            }
            Decoded::String(text) => self.set(Value::String(text.into_vec()), deadline),
            Decoded::Value(value) => self.set(value, deadline),
            Decoded::Empty => _ = self.remove(),
        }
        match (self.record(), usage, config.maxmemory_policy.counts_uses()) {
            (Some(record), Some(Usage::IdleSeconds(idle)), false) => {
                record.set_idle_seconds(idle, now)
            }
            (Some(record), Some(Usage::Frequency(count)), true)
                if config.maxmemory_policy.is_adaptive() =>
            {
                record.set_weight(count.saturating_mul(USE))
            }
            (Some(record), Some(Usage::Frequency(count)), true) => record.set_frequency(count, now),
            _ => {}
        }
    }
}
