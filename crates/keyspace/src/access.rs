//! How a key has been used, in the 24 bits of its record that eviction and OBJECT read.
//!
//! ```text
//! recent   | 0 | time: 23 bits of 16 ms   |     wraps after 37 hours
//! aged     | 1 | time: 23 bits of 2048 ms |     wraps after 198 days
//! LFU      | minute: 16 bits | count: 8   |
//! adaptive | tick: 16 | new | weight: 7   |     wraps after 256 turnovers
//! ```
//!
//! A busy cache can turn over in seconds, so LRU needs a fine clock. Before that clock wraps, defragmentation
//! rewrites the time in the coarse form. The policy alone says which form the bits have, so for a
//! while after it changes they mean little, as in Redis.

use super::Record;
use minium_base::UnixMs;
use minium_base::config::Config;

const AGED: u32 = 1 << 23;
const TIME: u32 = AGED - 1;
const RECENT_SHIFT: u32 = 4;
const AGED_SHIFT: u32 = 11;
/// Keys idle for this long are aged, and defragmentation looks for them this often.
pub const AGEING_INTERVAL: i64 = 8 * 60 * 60 * 1000;

const MINUTE: i64 = 60_000;
/// A time this little ahead of the clock is no old one: the clock has been set back.
const LONGEST_STEP_BACK: i64 = 5 * MINUTE;
/// A new key's count. It is above zero so that the key has time to be used.
const FIRST_COUNT: u8 = 5;

/// The weight of one use.
pub(crate) const USE: u8 = 4;
/// A use that follows another more closely says less about the future, and adds less weight.
const BURST_TICKS: u32 = 16;
const WEIGHT: u32 = (1 << 7) - 1;
/// A key that is idle for this many ticks has half its weight left.
const FADING_TICKS: u32 = 4096;
/// Eviction has yet to look at the key.
const NEW: u32 = 1 << 7;
const TICK_SHIFT: u32 = 8;

fn recent(time: UnixMs) -> u32 {
    (time >> RECENT_SHIFT) as u32 & TIME
}

fn counted(count: u8, now: UnixMs) -> u32 {
    u32::from((now / MINUTE) as u16) << 8 | u32::from(count)
}

/// What using a key does to it, worked out once for a run of commands.
#[derive(Clone, Copy)]
pub struct Access {
    /// The bits of a new key.
    pub(crate) first: u32,
    effect: Effect,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Stamp,
    StampIfWritten,
    Count,
    StampAndCount,
    Nothing,
}

impl Access {
    /// `tick` reads the adaptive policy's clock.
    #[inline]
    pub(crate) fn new(config: &Config, now: UnixMs, tick: impl FnOnce() -> i64) -> Self {
        if config.maxmemory_policy.counts_uses() {
            if config.maxmemory_policy.is_adaptive() {
                let first = u32::from(tick() as u16) << TICK_SHIFT | NEW | u32::from(USE);
                return Self { first, effect: Effect::StampAndCount };
            }
            Self { first: counted(FIRST_COUNT, now), effect: Effect::Count }
        } else if config.maxmemory_policy.ignores_reads {
            Self { first: recent(now), effect: Effect::StampIfWritten }
        } else {
            Self { first: recent(now), effect: Effect::Stamp }
        }
    }

    /// `new`, which is for changed settings, leaving keys as they are if this does.
    pub(crate) fn replaced_by(self, new: Self) -> Self {
        if self.effect == Effect::Nothing { new.untouched() } else { new }
    }

    /// The same, except that keys which exist are left as they are.
    pub fn untouched(self) -> Self {
        Self { effect: Effect::Nothing, ..self }
    }
}

impl Record {
    /// Records that the key was used.
    #[inline(always)]
    pub(crate) fn touch(&self, access: &Access, config: &Config, now: UnixMs) {
        if access.effect == Effect::Stamp {
            self.set_access(access.first);
        } else {
            self.touch_otherwise(access, config, now);
        }
    }

    /// Likewise, for a command that may change it.
    #[inline(always)]
    pub(crate) fn touch_to_write(&self, access: &Access, config: &Config, now: UnixMs) {
        if matches!(access.effect, Effect::Stamp | Effect::StampIfWritten) {
            self.set_access(access.first);
        } else {
            self.touch_otherwise(access, config, now);
        }
    }

    /// The higher a count is, the less likely a use is to raise it.
    #[cold]
    fn touch_otherwise(&self, access: &Access, config: &Config, now: UnixMs) {
        if access.effect == Effect::StampAndCount {
            let tick = access.first >> TICK_SHIFT;
            let idle = u32::from(self.idle_ticks(tick.into()));
            // With 8 bits of fraction, which are rounded at random.
            let kept = (u32::from(self.weight()) << 8) * FADING_TICKS / (FADING_TICKS + idle);
            let added = (u32::from(USE) << 8) * (idle + 1).min(BURST_TICKS) / BURST_TICKS;
            let weight = ((kept + added + u32::from(fastrand::u8(..))) >> 8).min(WEIGHT);
            self.set_access(tick << TICK_SHIFT | self.access() & NEW | weight);
        } else if access.effect == Effect::Count {
            let count = self.frequency(now, config);
            let odds = usize::from(count.saturating_sub(FIRST_COUNT)) * config.lfu_log_factor;
            self.set_frequency(count.saturating_add((fastrand::usize(..=odds) == 0).into()), now);
        }
    }

    /// When the key was last used. Only without LFU.
    #[inline]
    pub(crate) fn last_used(&self, now: UnixMs) -> UnixMs {
        let shift = if self.access() & AGED == 0 { RECENT_SHIFT } else { AGED_SHIFT };
        let ticks = ((now >> shift) as u32).wrapping_sub(self.access()) & TIME;
        let ticks = if ticks > TIME - (LONGEST_STEP_BACK >> shift) as u32 { 0 } else { ticks };
        ((now >> shift) - i64::from(ticks)) << shift
    }

    /// Only without LFU.
    pub fn idle_seconds(&self, now: UnixMs) -> u32 {
        (((now >> RECENT_SHIFT << RECENT_SHIFT) - self.last_used(now)) / 1000) as u32
    }

    /// Only without LFU. A time longer than can be kept becomes the longest that can.
    pub fn set_idle_seconds(&self, seconds: u64, now: UnixMs) {
        let longest = i64::from(TIME / 16 * 15) << AGED_SHIFT;
        let idle = seconds.saturating_mul(1000).min(longest as u64) as i64;
        self.set_last_used((now >> RECENT_SHIFT << RECENT_SHIFT) - idle, now);
    }

    fn set_last_used(&self, time: UnixMs, now: UnixMs) {
        let is_old = now - time >= AGEING_INTERVAL;
        self.set_access(if is_old {
            AGED | (time >> AGED_SHIFT) as u32 & TIME
        } else {
            recent(time)
        });
    }

    /// Keeps the time of a key that has long been idle from wrapping. Only without LFU.
    pub(crate) fn age(&self, now: UnixMs) {
        let time = self.last_used(now);
        if self.access() & AGED == 0 && now - time >= AGEING_INTERVAL {
            self.set_last_used(time, now);
        }
    }

    /// The count as it was at the last use, and the minutes since. Only with LFU.
    #[inline]
    fn last_count(&self, now: UnixMs) -> (u8, usize) {
        let minutes = ((now / MINUTE) as u16).wrapping_sub((self.access() >> 8) as u16);
        (
            self.access() as u8,
            if minutes > u16::MAX - (LONGEST_STEP_BACK / MINUTE) as u16 {
                0
            } else {
                minutes.into()
            },
        )
    }

    /// The count of uses, in units of which `USE` make one. Only with the adaptive policy.
    #[inline]
    pub(crate) fn weight(&self) -> u8 {
        (self.access() & WEIGHT) as u8
    }

    /// Only with the adaptive policy.
    pub(crate) fn set_weight(&self, weight: u8) {
        self.set_access(self.access() & !WEIGHT | u32::from(weight).clamp(USE.into(), WEIGHT));
    }

    /// How long ago the key was last used, by the adaptive policy's clock, which reads `tick`.
    #[inline]
    pub(crate) fn idle_ticks(&self, tick: i64) -> u16 {
        (tick as u16).wrapping_sub((self.access() >> TICK_SHIFT) as u16)
    }

    /// Whether this is the first time that it is asked. Only with the adaptive policy.
    #[inline]
    pub(crate) fn take_is_new(&self) -> bool {
        let is_new = self.access() & NEW != 0;
        if is_new {
            self.set_access(self.access() & !NEW);
        }
        is_new
    }

    /// How often the key is used: on a logarithmic scale with LFU. Only if the policy counts uses.
    pub fn frequency(&self, now: UnixMs, config: &Config) -> u8 {
        if config.maxmemory_policy.is_adaptive() {
            return (self.weight() / USE).max(1);
        }
        let (count, minutes) = self.last_count(now);
        usize::from(count).saturating_sub(minutes.checked_div(config.lfu_decay_time).unwrap_or(0))
            as u8
    }

    /// The minute in which the count will have decayed to zero, or the count if it never decays.
    #[inline]
    pub(crate) fn fades_at(&self, now: UnixMs, config: &Config) -> i64 {
        match (self.last_count(now), config.lfu_decay_time as i64) {
            ((count, _), 0) => count.into(),
            ((count, minutes), decay) => now / MINUTE - minutes as i64 + i64::from(count) * decay,
        }
    }

    /// Only with LFU.
    pub fn set_frequency(&self, count: u8, now: UnixMs) {
        self.set_access(counted(count, now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Db, Effects, Key, KeyspaceState, Shard};

    const START: UnixMs = 1_800_000_000_123;

    fn with_record(test: impl FnOnce(&Record, &Config)) {
        let (config, mut effects) = (Config { shards: 1, ..Config::default() }, Effects::default());
        let mut shards = [Shard::new(0, 1, &KeyspaceState::start(&config).unwrap())];
        let mut db = Db::new(&mut shards, &config, &mut effects, START);
        db.slot(Key::new(b"key")).set_string(b"value", None);
        test(db.peek(Key::new(b"key")).unwrap(), &config);
    }

    #[test]
    fn idle_time_outlasts_the_fine_clock() {
        with_record(|record, _| {
            assert_eq!(record.idle_seconds(START - 5000), 0);
            for now in (START..START + 150 * 86_400_000).step_by(AGEING_INTERVAL as usize) {
                record.age(now);
                assert!(record.idle_seconds(now).abs_diff(((now - START) / 1000) as u32) <= 2);
            }
            for seconds in [0, 1, 7, 1000, 20_000] {
                record.set_idle_seconds(seconds, START);
                assert_eq!(u64::from(record.idle_seconds(START)), seconds);
            }
            record.set_idle_seconds(u64::MAX, START);
            assert!(record.idle_seconds(START) > 180 * 86_400);
        });
    }

    #[test]
    fn a_count_loses_one_in_each_decay_time() {
        with_record(|record, config| {
            record.set_frequency(20, START);
            for (lfu_decay_time, minutes, count) in
                [(1, 3, 17), (5, 11, 18), (0, 99, 20), (1, 99, 0)]
            {
                let config = Config { lfu_decay_time, ..config.clone() };
                assert_eq!(record.frequency(START + minutes * MINUTE, &config), count);
            }
        });
    }
}
