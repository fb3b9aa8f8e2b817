//! Counts and times the commands that a thread runs, at a few instructions each.
//!
//! Reading the clock costs a tenth of a GET, so quick commands are only counted. The clock is read
//! at both ends of a **run** of them, and they share its time equally. Other commands are timed one
//! by one. Both kinds gather in a table of the thread's own, which `flush` empties into its `ThreadStats`.
//!
//! So that a slow call does not hide in that mean, whoever runs the commands asks every few calls how
//! long they took, and has those of a slow group taken out of the run and recorded singly.

use super::Command;
use super::server_state::ServerState;
use super::stats::command_stats::{CommandStats, ThreadStats};
use super::table::flags::COMMAND_FLAGS;
use super::{ClientInfo, Error, secrets, table};
use crate::engine::table::Property;
use minium_base::latency_monitor;
use minium_base::resp::Reply;
use minium_base::stopwatch::{self, Tick};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

const SLOTS: usize = 256;
/// Timed calls that are shorter than this reach the histogram as their mean.
const BRIEF_NANOS: u64 = 1000;
/// The latency monitor sees nothing shorter.
const LONG_NANOS: u64 = 1_000_000;
/// For how many flushes `time_singly_for_a_while` lasts.
const FLUSHES_TIMED_SINGLY: u32 = 16;

/// A client's id, and where to look it up should its command prove slow.
pub type Sender<'a> = (&'a ServerState, u64);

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
    /// How much of that `end_group` has reported.
    grouped_nanos: Cell<u64>,
    /// No command is quick until this many more flushes have passed.
    timed_singly_for: Cell<u32>,
    /// Calls since `take_count`.
    total: Cell<u64>,
    command_stats: Cell<Option<&'static Mutex<ThreadStats>>>,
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
            grouped_nanos: Cell::new(0),
            timed_singly_for: Cell::new(0),
            total: Cell::new(0),
            command_stats: Cell::new(None),
        }
    };
}

/// Call it on a thread before it runs any command, so that the server's figures include its own.
pub fn attach(server_state: &ServerState) {
    TIMER.with(|timer| {
        timer
            .command_stats
            .update(|own| own.or_else(|| Some(server_state.command_stats.add_thread())))
    });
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
    fn command_stats(&self) -> MutexGuard<'static, ThreadStats> {
        self.command_stats.get().expect("the thread is attached").lock().unwrap()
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
                (Some(_), route) if route.piece().is_some() => continue,
                (Some(_), _) if calls == 0 => continue,
                (Some(_), _) => pace.nanos_for(calls),
            };
            command_stats.add_calls(command.name, calls, nanos);
            self.total.update(|total| total + calls);
        }
        self.used.set(0);
        self.grouped_nanos.set(0);
        self.timed_singly_for.update(|flushes| flushes.saturating_sub(1));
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
    TIMER.with(|timer| {
        let slot = &timer.slots[position(command)];
        let is_in_run = holds(&slot.quick, command);
        if is_in_run {
            slot.calls.update(|calls| calls + 1);
        }
        is_in_run
    })
}

/// Whether a command is too quick to be worth timing. None is, once the slow log is that exacting.
#[inline]
pub fn is_quick(command: &Command, server_state: &ServerState) -> bool {
    let is_fast = command.flags & const { COMMAND_FLAGS.parse("fast") } != 0;
    // One that waits is counted when its wait ends, and a module may have a login wait.
    (is_fast && !command.may_wait() && !command.has(Property::ChangesUser)
        || command.has(Property::Quick))
        && command.route.piece().is_none()
        && server_state.slow_log.min_nanos() >= LONG_NANOS
        && TIMER.with(|timer| timer.timed_singly_for.get() == 0)
}

/// For when quick commands were slow, and nothing says which.
pub fn time_singly_for_a_while() {
    TIMER.with(|timer| timer.timed_singly_for.set(FLUSHES_TIMED_SINGLY));
}

/// How long the run's calls have taken since this was last asked. Unless the run `goes_on`, its clock stops.
#[inline]
pub fn end_group(goes_on: bool) -> u64 {
    TIMER.with(|timer| {
        if timer.lap_start.get().is_some() {
            let now = stopwatch::now();
            timer.end_lap(now);
            timer.lap_start.set(goes_on.then_some(now));
        }
        timer.run_nanos.get() - timer.grouped_nanos.replace(timer.run_nanos.get())
    })
}

pub fn is_in_run(command: &'static Command) -> bool {
    TIMER.with(|timer| holds(&timer.slots[position(command)].quick, command))
}

/// Takes one call of the last group out of the run, with `nanos` of its time. Says whether it was there.
pub fn take_from_run(command: &'static Command, nanos: u64) -> bool {
    TIMER.with(|timer| {
        let slot = &timer.slots[position(command)];
        let is_there = holds(&slot.quick, command) && slot.calls.get() > 0;
        if is_there {
            slot.calls.update(|calls| calls - 1);
            timer.run_nanos.update(|all| all.saturating_sub(nanos));
            timer.grouped_nanos.set(timer.run_nanos.get());
        }
        is_there
    })
}

/// Counts a call in the run, and starts the clock if need be. Fails if another command has its slot.
#[inline]
pub fn join_run(command: &'static Command) -> bool {
    TIMER.with(|timer| {
        let Some(slot) = timer.claim(command) else { return false };
        slot.quick.set(Some(command));
        slot.calls.set(1);
        if timer.lap_start.get().is_none() {
            timer.lap_start.set(Some(stopwatch::now()));
        }
        true
    })
}

/// Ends the run, and makes this thread's figures visible to others.
#[inline]
pub fn flush() -> Pace {
    TIMER.with(|timer| if timer.used.get() == 0 { Pace::default() } else { timer.flush() })
}

/// How many calls this thread has recorded since it last asked.
#[inline]
pub fn take_count() -> u64 {
    TIMER.with(|timer| timer.total.take())
}

/// Runs one command, and returns how many nanoseconds it took. They are no part of the run's.
#[inline(always)]
pub fn time<T>(command: impl FnOnce() -> T) -> (T, u64) {
    let start = stopwatch::now();
    let was_running = TIMER.with(|timer| {
        let was_running = timer.lap_start.get().is_some();
        timer.end_lap(start);
        was_running
    });
    let outcome = command();
    let end = stopwatch::now();
    if was_running {
        TIMER.with(|timer| timer.lap_start.set(Some(end).filter(|_| timer.used.get() > 0)));
    }
    (outcome, end.nanos_since(start))
}

/// Records one call, and logs it if it was slow.
#[inline]
pub fn record(command: &'static Command, nanos: u64, words: &[&[u8]], sender: Sender<'_>) {
    TIMER.with(|timer| {
        let slot = &timer.slots[position(command)];
        let has_slot = holds(&slot.command, command) && slot.quick.get().is_none();
        if nanos < BRIEF_NANOS && (has_slot || timer.claim(command).is_some()) {
            slot.calls.update(|calls| calls + 1);
            slot.nanos.update(|sum| sum + nanos);
        } else {
            record_alone(timer, command, nanos);
        }
    });
    if nanos >= sender.0.slow_log.min_nanos().min(LONG_NANOS) {
        note_slow(command, nanos, words, sender);
    }
}

/// `record`, from any thread and at any time, with no need for a flush.
pub fn record_late(command: &'static Command, nanos: u64, words: &[&[u8]], sender: Sender<'_>) {
    attach(sender.0);
    TIMER.with(|timer| record_alone(timer, command, nanos));
    note_slow(command, nanos, words, sender);
}

#[inline(never)]
fn record_alone(timer: &CommandTimer, command: &'static Command, nanos: u64) {
    timer.command_stats().add_calls(command.name, 1, nanos);
    timer.total.update(|total| total + 1);
}

/// Adds to the time of a call that is recorded apart.
#[cold]
pub fn add_time(name: &[u8], nanos: u64) {
    if let Some(command) = table::find(name).filter(|_| nanos > 0) {
        TIMER.with(CommandTimer::command_stats).usage(command.name).nanos += nanos;
    }
}

/// Offers a call that is already counted to the slow log and the latency monitor.
#[cold]
fn note_slow(command: &Command, nanos: u64, words: &[&[u8]], (server_state, client): Sender<'_>) {
    let is_fast = command.flags & const { COMMAND_FLAGS.parse("fast") } != 0;
    latency_monitor::note(
        if is_fast { "fast-command" } else { "command" },
        Duration::from_nanos(nanos),
    );
    if command.flags & const { COMMAND_FLAGS.parse("skip_slowlog") } == 0
        && nanos >= server_state.slow_log.min_nanos()
    {
        let client = server_state.clients.lock().unwrap().get(&client).cloned();
        server_state.slow_log.add(secrets::concealed(words), nanos, client.as_deref());
    }
}

/// A command ran, and its reply is an error. `text` is absent if that error is already counted.
#[cold]
pub fn failed(command: &'static Command, text: Option<&[u8]>) {
    let mut command_stats = TIMER.with(CommandTimer::command_stats);
    command_stats.usage(command.name).failed += 1;
    if let Some(text) = text {
        command_stats.add_error(text);
    }
}

/// A request got the error `text` instead of being run.
#[cold]
pub fn rejected(command: Option<&'static Command>, text: &[u8]) {
    let mut command_stats = TIMER.with(CommandTimer::command_stats);
    if let Some(command) = command {
        command_stats.usage(command.name).rejected += 1;
    }
    command_stats.add_error(text);
}

impl ClientInfo {
    pub fn last_command(&self) -> Option<&'static Command> {
        let address = self.last_command.load(Relaxed);
        table::with_subcommands().find(|command| std::ptr::from_ref(*command).addr() == address)
    }

    #[inline]
    pub fn set_last_command(&self, command: &'static Command) {
        self.last_command.store(std::ptr::from_ref(command).addr(), Relaxed);
    }
}

impl Error {
    /// Writes the reply of a command that ran and failed, and counts it.
    #[cold]
    pub fn report(&self, command: &'static Command, reply: &mut Reply) {
        let text = self.text(command.name);
        failed(command, (!matches!(self, Self::Relayed(_))).then_some(&text));
        reply.error(&text);
    }
}

impl ServerState {
    /// The figures, with this thread's latest: INFO counts the commands before it in a transaction.
    pub fn current_command_stats(&self) -> &CommandStats {
        flush();
        &self.command_stats
    }
}
