//! Calls, time and errors by command. Each thread writes a statistics of its own, and readers add them up.
//!
//! A histogram takes some 20 KB, for each command on each thread. So the statistics are emptied now and
//! then into one, which keeps only the times that have been seen.

use crate::engine::Command;
use hashbrown::HashMap;
use hdrhistogram::Histogram;
use minium_base::memory::Account;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

/// Scripts can make up error codes without end. Past this many, new ones share `OVERFLOW_CODE`.
const MAX_ERROR_CODES: usize = 128;
const OVERFLOW_CODE: &str = "ERRORSTATS_OVERFLOW";
const LONGEST_ERROR_CODE: usize = 32;
const SIGNIFICANT_DIGITS: u8 = 2;

static THREAD_STATS: Mutex<Vec<&'static Mutex<CommandStats>>> = Mutex::new(Vec::new());
/// Locked after `THREAD_STATS`.
static SETTLED: Mutex<Settled> =
    Mutex::new(Settled { commands: BTreeMap::new(), errors: BTreeMap::new() });
static KEEPS_HISTOGRAMS: AtomicBool = AtomicBool::new(true);

#[derive(Default)]
pub struct Usage {
    pub calls: u64,
    pub nanos: u64,
    /// Refused before they ran, and so not among `calls`.
    pub rejected: u64,
    /// Among `calls`.
    pub failed: u64,
    /// In nanoseconds.
    pub histogram: Option<Histogram<u64>>,
}

impl Usage {
    fn histogram(&mut self) -> &mut Histogram<u64> {
        let new = || Histogram::new(SIGNIFICANT_DIGITS).expect("a valid precision");
        self.histogram.get_or_insert_with(new)
    }

    fn add_counts(&mut self, other: &Self) {
        self.calls += other.calls;
        self.nanos += other.nanos;
        self.rejected += other.rejected;
        self.failed += other.failed;
    }

    fn add_samples(&mut self, samples: &[(u64, u64)]) {
        for &(nanos, calls) in samples {
            self.histogram().record_n(nanos, calls).expect("it grows to fit");
        }
    }
}

struct Settled {
    /// With each time and its calls, in place of the histogram.
    commands: BTreeMap<&'static str, (Usage, Vec<(u64, u64)>)>,
    errors: BTreeMap<Vec<u8>, u64>,
}

#[derive(Default)]
#[repr(align(128))]
pub struct CommandStats {
    /// By the address of the command's table entry.
    commands: HashMap<usize, (&'static str, Usage)>,
    errors: HashMap<Vec<u8>, u64>,
}

impl CommandStats {
    /// A new statistics, which readers will include from now on.
    pub(super) fn open() -> &'static Mutex<Self> {
        let command_stats = Box::leak(Box::default());
        THREAD_STATS.lock().unwrap().push(command_stats);
        command_stats
    }

    #[inline]
    pub(super) fn usage(&mut self, command: &'static Command) -> &mut Usage {
        let entry = self.commands.entry(std::ptr::from_ref(command).addr());
        &mut entry.or_insert_with(|| (command.name, Usage::default())).1
    }

    /// Adds `calls` that took `nanos` together.
    pub(super) fn add_calls(&mut self, command: &'static Command, calls: u64, nanos: u64) {
        let (usage, _account) = (self.usage(command), Account::Server.enter());
        usage.calls += calls;
        usage.nanos += nanos;
        if KEEPS_HISTOGRAMS.load(Relaxed) {
            usage.histogram().record_n(nanos / calls, calls).expect("it grows to fit");
        }
    }

    /// `text` is the error without its `-`.
    pub(super) fn add_error(&mut self, text: &[u8]) {
        let opening = &text[..text.len().min(LONGEST_ERROR_CODE)];
        let code = memchr::memchr(b' ', opening).map_or(&b"ERR"[..], |end| &text[..end]);
        let fits = self.errors.len() < MAX_ERROR_CODES || self.errors.contains_key(code);
        *self.errors.entry_ref(if fits { code } else { OVERFLOW_CODE.as_bytes() }).or_default() +=
            1;
    }
}

pub(super) fn keep_histograms(keeps: bool) {
    KEEPS_HISTOGRAMS.store(keeps, Relaxed);
}

/// Empties every thread's statistics into the settled one.
pub fn settle() {
    let (thread_stats, _account) = (THREAD_STATS.lock().unwrap(), Account::Server.enter());
    let settled = &mut *SETTLED.lock().unwrap();
    for command_stats in thread_stats.iter() {
        let CommandStats { commands, errors } = std::mem::take(&mut *command_stats.lock().unwrap());
        for (name, mut usage) in commands.into_values() {
            let (sum, samples) = settled.commands.entry(name).or_default();
            sum.add_counts(&usage);
            usage.add_samples(samples);
            let seen = usage.histogram.iter().flat_map(Histogram::iter_recorded);
            *samples = seen.map(|at| (at.value_iterated_to(), at.count_at_value())).collect();
            samples.shrink_to_fit();
        }
        for (code, count) in errors {
            let fits = settled.errors.len() < MAX_ERROR_CODES || settled.errors.contains_key(&code);
            *settled.errors.entry(if fits { code } else { OVERFLOW_CODE.into() }).or_default() +=
                count;
        }
    }
}

/// Visits each thread's statistics, and returns the settled one as of the same instant.
fn for_each(mut visit: impl FnMut(&mut CommandStats)) -> MutexGuard<'static, Settled> {
    // INFO counts the commands before it in a transaction or script too.
    super::command_timer::flush();
    let thread_stats = THREAD_STATS.lock().unwrap();
    thread_stats.iter().for_each(|command_stats| visit(&mut command_stats.lock().unwrap()));
    SETTLED.lock().unwrap()
}

/// Every command that has been used, by name. Histograms cost far more to add up than the rest.
pub fn commands(with_histograms: bool) -> BTreeMap<&'static str, Usage> {
    let mut all = BTreeMap::<_, Usage>::new();
    let settled = for_each(|command_stats| {
        for (name, usage) in command_stats.commands.values() {
            let sum = all.entry(*name).or_default();
            sum.add_counts(usage);
            if let Some(histogram) = usage.histogram.as_ref().filter(|_| with_histograms) {
                sum.histogram().add(histogram).expect("it grows to fit");
            }
        }
    });
    for (name, (usage, samples)) in &settled.commands {
        let sum = all.entry(*name).or_default();
        sum.add_counts(usage);
        sum.add_samples(if with_histograms { samples } else { &[] });
    }
    all
}

/// How many errors there have been with each code. The codes are safe in INFO and in metrics.
pub fn errors() -> BTreeMap<String, u64> {
    let tame = |&byte: &u8| {
        if byte.is_ascii_alphanumeric() || b"-.".contains(&byte) { char::from(byte) } else { '_' }
    };
    let mut all = BTreeMap::new();
    let mut add = |(code, count): (&Vec<u8>, &u64)| {
        *all.entry(code.iter().map(tame).collect()).or_default() += count;
    };
    for_each(|command_stats| command_stats.errors.iter().for_each(&mut add))
        .errors
        .iter()
        .for_each(add);
    all
}

pub fn reset() {
    let mut settled = for_each(|command_stats| *command_stats = CommandStats::default());
    settled.commands.clear();
    settled.errors.clear();
}
