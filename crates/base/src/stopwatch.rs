//! The cheapest clock there is, for timing commands.
//!
//! Where the kernel itself trusts the processor's time-stamp counter, a reading is one instruction.
//! The counter's rate is learnt by comparing it with the kernel's clock over the life of the process.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

static USES_COUNTER: AtomicBool = AtomicBool::new(false);
/// With 32 bits of fraction.
static NANOS_PER_TICK: AtomicU64 = AtomicU64::new(1 << 32);
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Clone, Copy)]
pub struct Tick(u64);

#[inline(always)]
pub fn now() -> Tick {
    #[cfg(target_arch = "x86_64")]
    if USES_COUNTER.load(Relaxed) {
        // SAFETY: reading the counter has no preconditions.
        return Tick(unsafe { std::arch::x86_64::_rdtsc() });
    }
    Tick(kernel_nanos())
}

#[inline(never)]
fn kernel_nanos() -> u64 {
    ORIGIN.elapsed().as_nanos() as u64
}

impl Tick {
    pub const ZERO: Tick = Tick(0);

    #[inline(always)]
    pub fn nanos_since(self, earlier: Tick) -> u64 {
        let ticks = self.0.saturating_sub(earlier.0);
        ((u128::from(ticks) * u128::from(NANOS_PER_TICK.load(Relaxed))) >> 32) as u64
    }
}

/// Call it before the first reading that is to be compared with another.
pub fn choose_source() {
    let source = std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    let is_trusted = source.is_ok_and(|name| name == b"tsc\n");
    USES_COUNTER.store(is_trusted && cfg!(target_arch = "x86_64"), Relaxed);
    calibrate();
}

/// Improves the rate. The longer since `choose_source`, the better it gets.
pub fn calibrate() {
    static FIRST: LazyLock<(u64, u64)> = LazyLock::new(read_both);
    if USES_COUNTER.load(Relaxed) {
        let (first, latest) = (*FIRST, read_both());
        let (ticks, nanos) = (latest.0.saturating_sub(first.0), latest.1 - first.1);
        NANOS_PER_TICK
            .store(((u128::from(nanos) << 32) / u128::from(ticks.max(1))) as u64, Relaxed);
    }
}

/// Both clocks at one instant: the closest of a few tries, since any one may be interrupted.
fn read_both() -> (u64, u64) {
    let tries = [(); 3].map(|()| (now().0, kernel_nanos(), now().0));
    let closest = tries.into_iter().min_by_key(|(before, _, after)| after.wrapping_sub(*before));
    closest.map(|(before, nanos, after)| (before.midpoint(after), nanos)).unwrap_or_default()
}
