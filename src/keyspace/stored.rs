//! Between records and their stored form.

use super::Slot;
use super::record::LONGEST_PACKED;
use crate::base::UnixMs;
use crate::config::Config;
use crate::rdb::Decoded;
use crate::rdb::file::Usage;
use crate::value::Value;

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
            Decoded::String(text) if text.len() <= LONGEST_PACKED => {
                self.set_string(&text, deadline)
            }
            Decoded::String(text) => self.set(Value::String(text.into_vec()), deadline),
            Decoded::Value(value) => self.set(value, deadline),
            Decoded::Empty => _ = self.remove(),
        }
        match (self.record(), usage, config.maxmemory_policy.is_lfu()) {
            (Some(record), Some(Usage::IdleSeconds(idle)), false) => {
                record.set_idle_seconds(idle, now)
            }
            (Some(record), Some(Usage::Frequency(count)), true) => record.set_frequency(count, now),
            _ => {}
        }
    }
}
