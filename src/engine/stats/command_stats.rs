//! Calls, time and errors by command. Each thread keeps its own, and readers add them up.
//!
//! A histogram takes some 20 KB, for each command on each thread. So the threads' figures are moved now
//! and then into one set, which keeps only the times that have been seen.

use hashbrown::{HashMap, HashTable};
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

#[derive(Default)]
pub struct CommandStats {
    threads: Mutex<Vec<&'static Mutex<ThreadStats>>>,
    /// Locked after `threads`.
    settled: Mutex<Settled>,
    keeps_histograms: AtomicBool,
}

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
    #[inline]
    fn histogram(&mut self) -> &mut Histogram<u64> {
        match &mut self.histogram {
            Some(histogram) => histogram,
            absent => Self::add_histogram(absent),
        }
    }

    #[cold]
    #[inline(never)]
    fn add_histogram(place: &mut Option<Histogram<u64>>) -> &mut Histogram<u64> {
        let _account = Account::Server.enter();
        place.insert(Histogram::new(SIGNIFICANT_DIGITS).expect("a valid precision"))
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

/// Each time that was seen and its calls, in place of a histogram.
type Samples = Vec<(u64, u64)>;

#[derive(Default)]
struct Settled {
    commands: BTreeMap<&'static str, (Usage, Samples)>,
    errors: BTreeMap<Vec<u8>, u64>,
}

/// Each with a hash of its name's address.
type ByCommand = HashTable<(u64, &'static str, Usage)>;

#[derive(Default)]
#[repr(align(128))]
pub struct ThreadStats {
    keeps_histograms: bool,
    commands: ByCommand,
    errors: HashMap<Vec<u8>, u64>,
}

impl ThreadStats {
    #[inline]
    pub fn usage(&mut self, command: &'static str) -> &mut Usage {
        let hash =
            (command.as_ptr().addr() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(32);
        let is_it = |(_, name, _): &(u64, &str, Usage)| std::ptr::eq(*name, command);
        let index = self.commands.find_bucket_index(hash, is_it);
        let index = index.unwrap_or_else(|| self.add_command(hash, command));
        &mut self.commands.get_bucket_mut(index).expect("it was just found").2
    }

    #[cold]
    #[inline(never)]
    fn add_command(&mut self, hash: u64, command: &'static str) -> usize {
        let entry = (hash, command, Usage::default());
        self.commands.insert_unique(hash, entry, |entry| entry.0).bucket_index()
    }

    /// Adds `calls` that took `nanos` together.
    #[inline]
    pub fn add_calls(&mut self, command: &'static str, calls: u64, nanos: u64) {
        let keeps_histograms = self.keeps_histograms;
        let usage = self.usage(command);
        usage.calls += calls;
        usage.nanos += nanos;
        if keeps_histograms {
            usage.histogram().record_n(nanos / calls, calls).expect("it grows to fit");
        }
    }

    /// `text` is the error without its `-`.
    pub fn add_error(&mut self, text: &[u8]) {
        let opening = &text[..text.len().min(LONGEST_ERROR_CODE)];
        let code = memchr::memchr(b' ', opening).map_or(&b"ERR"[..], |end| &text[..end]);
        let fits = self.errors.len() < MAX_ERROR_CODES || self.errors.contains_key(code);
        *self.errors.entry_ref(if fits { code } else { OVERFLOW_CODE.as_bytes() }).or_default() +=
            1;
    }

    fn take(&mut self) -> (ByCommand, HashMap<Vec<u8>, u64>) {
        (std::mem::take(&mut self.commands), std::mem::take(&mut self.errors))
    }
}

impl CommandStats {
    /// Figures for one more thread, which readers include from now on.
    pub fn add_thread(&self) -> &'static Mutex<ThreadStats> {
        let threads = &mut *self.threads.lock().unwrap();
        let keeps_histograms = self.keeps_histograms.load(Relaxed);
        let own =
            Box::leak(Box::new(Mutex::new(ThreadStats { keeps_histograms, ..Default::default() })));
        threads.push(own);
        own
    }

    pub fn keep_histograms(&self, keeps: bool) {
        self.keeps_histograms.store(keeps, Relaxed);
        drop(self.for_each(|thread| thread.keeps_histograms = keeps));
    }

    /// Moves every thread's figures to the settled ones.
    pub fn settle(&self) {
        let (threads, _account) = (self.threads.lock().unwrap(), Account::Server.enter());
        let settled = &mut *self.settled.lock().unwrap();
        for thread in threads.iter() {
            let (commands, errors) = thread.lock().unwrap().take();
            for (_, name, mut usage) in commands {
                let (sum, samples) = settled.commands.entry(name).or_default();
                sum.add_counts(&usage);
                usage.add_samples(samples);
                let seen = usage.histogram.iter().flat_map(Histogram::iter_recorded);
                *samples = seen.map(|at| (at.value_iterated_to(), at.count_at_value())).collect();
                samples.shrink_to_fit();
            }
            for (code, count) in errors {
                let fits =
                    settled.errors.len() < MAX_ERROR_CODES || settled.errors.contains_key(&code);
                *settled
                    .errors
                    .entry(if fits { code } else { OVERFLOW_CODE.into() })
                    .or_default() += count;
            }
        }
    }

    /// Visits each thread's figures, and returns the settled ones as of the same instant.
    fn for_each(&self, mut visit: impl FnMut(&mut ThreadStats)) -> MutexGuard<'_, Settled> {
        let threads = self.threads.lock().unwrap();
        threads.iter().for_each(|thread| visit(&mut thread.lock().unwrap()));
        self.settled.lock().unwrap()
    }

    /// The counts of all commands together.
    pub fn totals(&self) -> Usage {
        let mut totals = Usage::default();
        let settled = self.for_each(|thread| {
            thread.commands.iter().for_each(|(_, _, usage)| totals.add_counts(usage));
        });
        settled.commands.values().for_each(|(usage, _)| totals.add_counts(usage));
        totals
    }

    /// Every command that has been used, by name. Histograms cost far more to add up than the rest.
    pub fn commands(&self, with_histograms: bool) -> BTreeMap<&'static str, Usage> {
        let mut all = BTreeMap::<_, Usage>::new();
        let settled = self.for_each(|thread| {
            for (_, name, usage) in &thread.commands {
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
    pub fn errors(&self) -> BTreeMap<String, u64> {
        let tame = |&byte: &u8| {
            if byte.is_ascii_alphanumeric() || b"-.".contains(&byte) {
                char::from(byte)
            } else {
                '_'
            }
        };
        let mut all = BTreeMap::new();
        let mut add = |(code, count): (&Vec<u8>, &u64)| {
            *all.entry(code.iter().map(tame).collect()).or_default() += count;
        };
        self.for_each(|thread| thread.errors.iter().for_each(&mut add)).errors.iter().for_each(add);
        all
    }

    pub fn reset(&self) {
        let mut settled = self.for_each(|thread| drop(thread.take()));
        settled.commands.clear();
        settled.errors.clear();
    }
}
