//! Counts and times the commands that a thread runs, at a few instructions each.
//!
//! Reading the clock costs a tenth of a GET, so quick commands are only counted. The clock is read
//! at both ends of a **run** of them, and they share its time equally. Other commands are timed one
//! by one. Both kinds gather in a table of the thread's own, which `flush` empties into its statistics.

use super::command_stats::CommandStats;
use super::slowlog::{self, Sender};
use crate::engine::Command;
use crate::engine::table::Route;
use crate::engine::table::flags::COMMAND_FLAGS;
use minium_base::latency_monitor;
use minium_base::stopwatch::{self, Tick};
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

const SLOTS: usize = 256;
/// Timed calls that are shorter than this reach the histogram as their mean.
const BRIEF_NANOS: u64 = 1000;
/// A run of healthy commands is shorter than this, and the latency monitor sees nothing shorter.
pub const LONG_NANOS: u64 = 1_000_000;

static SLOW_NANOS: AtomicU64 = AtomicU64::new(u64::MAX);

/// The calls of one command since the last flush.
#[repr(align(32))]
struct Slot {
    /// `command`, if its calls are being counted without the clock.
    quick: Cell<Option<&'static Command>>,
    command: Cell<Option<&'static Command>>,
    calls: Cell<u64>,
    nanos: Cell<u64>,
}

struct CommandTimer {
    slots: [Slot; SLOTS],
    /// The first `used` of these are the slots that have a command.
    order: [Cell<u8>; SLOTS],
    used: Cell<usize>,
    /// Since when the run has been going, unless a timed command has interrupted it.
    lap_start: Cell<Option<Tick>>,
    /// The run's earlier laps.
    run_nanos: Cell<u64>,
    /// Calls since `take_count`.
    total: Cell<u64>,
    command_stats: Cell<Option<&'static Mutex<CommandStats>>>,
}

thread_local! {
    static TIMER: CommandTimer = const {
        CommandTimer {
            slots: [const {
                Slot {
                    quick: Cell::new(None),
                    command: Cell::new(None),
                    calls: Cell::new(0),
                    nanos: Cell::new(0),
                }
            }; SLOTS],
            order: [const { Cell::new(0) }; SLOTS],
            used: Cell::new(0),
            lap_start: Cell::new(None),
            run_nanos: Cell::new(0),
            total: Cell::new(0),
            command_stats: Cell::new(None),
        }
    };
}

pub(super) fn configure(slow_nanos: u64) {
    SLOW_NANOS.store(slow_nanos, Relaxed);
}

#[inline(always)]
fn position(command: &Command) -> usize {
    std::ptr::from_ref(command).addr() / size_of::<Slot>() % SLOTS
}

#[inline(always)]
fn holds(cell: &Cell<Option<&'static Command>>, command: &Command) -> bool {
    cell.get().is_some_and(|held| std::ptr::eq(held, command))
}

impl CommandTimer {
    fn command_stats(&self) -> MutexGuard<'static, CommandStats> {
        let command_stats = self.command_stats.get().unwrap_or_else(CommandStats::open);
        self.command_stats.set(Some(command_stats));
        command_stats.lock().unwrap()
    }

    /// Gives `command` its slot, unless that is taken.
    #[inline]
    fn claim(&self, command: &'static Command) -> Option<&Slot> {
        let slot = &self.slots[position(command)];
        slot.command.get().is_none().then(|| {
            slot.command.set(Some(command));
            self.order[self.used.replace(self.used.get() + 1)].set(position(command) as u8);
            slot
        })
    }

    fn used_slots(&self) -> impl Iterator<Item = &Slot> {
        self.order[..self.used.get()].iter().map(|index| &self.slots[usize::from(index.get())])
    }

    #[inline(always)]
    fn end_lap(&self, now: Tick) {
        if let Some(start) = self.lap_start.take() {
            self.run_nanos.update(|nanos| nanos + now.nanos_since(start));
        }
    }

    fn flush(&self) -> Pace {
        if self.lap_start.get().is_some() {
            self.end_lap(stopwatch::now());
        }
        let quick = self.used_slots().filter(|slot| slot.quick.get().is_some());
        let calls = quick.map(|slot| slot.calls.get()).sum();
        let (pace, mut command_stats) =
            (Pace { calls, nanos: self.run_nanos.take() }, self.command_stats());
        for slot in self.used_slots() {
            let command = slot.command.take().expect("a used slot");
            let (calls, own_nanos) = (slot.calls.take(), slot.nanos.take());
            let nanos = match (slot.quick.take(), command.route) {
                (None, _) => own_nanos,
                // These are pieces. Their batch records each whole command.
                (Some(_), Route::Split { .. }) => continue,
                (Some(_), _) => pace.nanos_for(calls),
            };
            command_stats.add_calls(command, calls, nanos);
            self.total.update(|total| total + calls);
        }
        self.used.set(0);
        pace
    }
}

/// How long a run of quick commands took.
#[derive(Clone, Copy, Default)]
pub struct Pace {
    pub calls: u64,
    pub nanos: u64,
}

impl Pace {
    #[inline]
    pub fn nanos_for(self, calls: u64) -> u64 {
        if calls == self.calls { self.nanos } else { self.nanos * calls / self.calls.max(1) }
    }
}

/// Counts a call if its command is already in the run. If not, try `join_run`.
#[inline(always)]
pub fn count_in_run(command: &'static Command) -> bool {
    TIMER.with(|command_timer| {
        let slot = &command_timer.slots[position(command)];
        let is_in_run = holds(&slot.quick, command);
        if is_in_run {
            slot.calls.update(|calls| calls + 1);
        }
        is_in_run
    })
}

/// Whether a command is too quick to be worth timing. None is, once the slow log is that exacting.
#[inline]
pub fn is_quick(command: &Command) -> bool {
    let is_fast = command.flags & const { COMMAND_FLAGS.parse("fast") } != 0;
    // The SETs count as slow in Redis only because they may have a large value to free.
    (is_fast && !command.may_block() || matches!(command.name, "set" | "setex" | "psetex"))
        && !matches!(command.route, Route::Split { .. })
        && SLOW_NANOS.load(Relaxed) >= LONG_NANOS
}

/// Counts a call in the run, and starts the clock if need be. Fails if another command has its slot.
#[inline]
pub fn join_run(command: &'static Command) -> bool {
    TIMER.with(|command_timer| {
        let Some(slot) = command_timer.claim(command) else { return false };
        slot.quick.set(Some(command));
        slot.calls.set(1);
        if command_timer.lap_start.get().is_none() {
            command_timer.lap_start.set(Some(stopwatch::now()));
        }
        true
    })
}

/// Ends the run, and makes this thread's figures visible to others.
#[inline]
pub fn flush() -> Pace {
    TIMER.with(
        |command_timer| {
            if command_timer.used.get() == 0 { Pace::default() } else { command_timer.flush() }
        },
    )
}

/// How many calls this thread has recorded since it last asked.
#[inline]
pub fn take_count() -> u64 {
    TIMER.with(|command_timer| command_timer.total.take())
}

/// Runs one command, and returns how many nanoseconds it took. They are no part of the run's.
#[inline(always)]
pub fn time<T>(command: impl FnOnce() -> T) -> (T, u64) {
    let start = stopwatch::now();
    let was_running = TIMER.with(|command_timer| {
        let was_running = command_timer.lap_start.get().is_some();
        command_timer.end_lap(start);
        was_running
    });
    let outcome = command();
    let end = stopwatch::now();
    if was_running {
        TIMER.with(|command_timer| {
            command_timer.lap_start.set(Some(end).filter(|_| command_timer.used.get() > 0))
        });
    }
    (outcome, end.nanos_since(start))
}

/// Records one call, and logs it if it was slow.
#[inline]
pub fn record(command: &'static Command, nanos: u64, words: &[&[u8]], sender: Sender<'_>) {
    TIMER.with(|command_timer| {
        let slot = &command_timer.slots[position(command)];
        let has_slot = holds(&slot.command, command) && slot.quick.get().is_none();
        if nanos < BRIEF_NANOS && (has_slot || command_timer.claim(command).is_some()) {
            slot.calls.update(|calls| calls + 1);
            slot.nanos.update(|sum| sum + nanos);
        } else {
            record_alone(command_timer, command, nanos);
        }
    });
    if nanos >= SLOW_NANOS.load(Relaxed).min(LONG_NANOS) {
        note_slow(command, nanos, words, sender);
    }
}

#[inline(never)]
fn record_alone(command_timer: &CommandTimer, command: &'static Command, nanos: u64) {
    command_timer.command_stats().add_calls(command, 1, nanos);
    command_timer.total.update(|total| total + 1);
}

/// Offers a call that is already counted to the slow log and the latency monitor.
#[cold]
pub fn note_slow(command: &Command, nanos: u64, words: &[&[u8]], sender: Sender<'_>) {
    let is_fast = command.flags & const { COMMAND_FLAGS.parse("fast") } != 0;
    latency_monitor::note(
        if is_fast { "fast-command" } else { "command" },
        Duration::from_nanos(nanos),
    );
    if command.flags & const { COMMAND_FLAGS.parse("skip_slowlog") } == 0 {
        slowlog::offer(words, nanos, sender);
    }
}

/// A command ran, and its reply is an error. `text` is absent if that error is already counted.
#[cold]
pub fn failed(command: &'static Command, text: Option<&[u8]>) {
    let mut command_stats = TIMER.with(CommandTimer::command_stats);
    command_stats.usage(command).failed += 1;
    if let Some(text) = text {
        command_stats.add_error(text);
    }
}

/// A request got the error `text` instead of being run.
#[cold]
pub fn rejected(command: Option<&'static Command>, text: &[u8]) {
    let mut command_stats = TIMER.with(CommandTimer::command_stats);
    if let Some(command) = command {
        command_stats.usage(command).rejected += 1;
    }
    command_stats.add_error(text);
}
