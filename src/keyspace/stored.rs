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
        _config: &Config,
    ) {
        match value {
            Decoded::String(text) if text.len() <= LONGEST_PACKED => {
                self.set_string(&text, deadline)
            }
            Decoded::String(text) => self.set(Value::String(text.into_vec()), deadline),
            Decoded::Value(value) => self.set(value, deadline),
            Decoded::Empty => _ = self.remove(),
        }
        if let (Some(Usage::IdleSeconds(seconds)), Some(record)) = (usage, self.record()) {
            record.touch(self.now - seconds.min((1 << 24) - 1) as i64 * 1000);
        }
    }
}
