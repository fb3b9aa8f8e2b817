//! Seeded choices of arguments, weighted towards edge cases.

use std::cell::{Cell, RefCell};
use std::ops::RangeInclusive;

use super::Command;

/// Deadlines from here on are absolute, and so equal on both servers. It is the year 2200.
const FAR_FUTURE_MS: i64 = 7_258_118_400_000;

/// The methods take `&self`, so that calls can nest.
pub struct Picker {
    random: RefCell<fastrand::Rng>,
    /// The key prefixes of all families in this run.
    prefixes: Vec<&'static str>,
    /// The key prefix of the family whose turn it is.
    pub(super) home: Cell<&'static str>,
}

impl Picker {
    pub fn new(seed: u64, prefixes: Vec<&'static str>) -> Self {
        let random = RefCell::new(fastrand::Rng::with_seed(seed));
        Self { random, home: Cell::new(prefixes[0]), prefixes }
    }

    pub fn below(&self, bound: usize) -> usize {
        self.random.borrow_mut().usize(..bound)
    }

    pub fn between(&self, range: RangeInclusive<i64>) -> i64 {
        self.random.borrow_mut().i64(range)
    }

    /// A number from 0 up to 1.
    pub fn fraction(&self) -> f64 {
        self.random.borrow_mut().f64()
    }

    pub fn percent(&self, chance: usize) -> bool {
        self.below(100) < chance
    }

    pub fn one_of<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn maybe<T>(&self, percent: usize, make: impl FnOnce() -> T) -> Option<T> {
        self.percent(percent).then(make)
    }

    pub fn several<T>(&self, count: RangeInclusive<i64>, mut make: impl FnMut() -> T) -> Vec<T> {
        (0..self.between(count)).map(|_| make()).collect()
    }

    pub fn shuffled<T>(&self, mut items: Vec<T>) -> Vec<T> {
        self.random.borrow_mut().shuffle(&mut items);
        items
    }

    /// One of `words`, sometimes in mixed case.
    pub fn word(&self, words: &[&str]) -> String {
        let word = self.one_of(words);
        if self.percent(70) {
            return word.to_owned();
        }
        word.chars().map(|c| if self.percent(50) { c.to_ascii_lowercase() } else { c }).collect()
    }

    /// One of `words`, a third of the time.
    pub fn option(&self, words: &[&str]) -> Option<String> {
        self.maybe(33, || self.word(words))
    }

    /// One of the family's six keys, or now and then another family's, which has the wrong type.
    pub fn key(&self) -> String {
        if self.percent(92) { self.key_of(self.home.get()) } else { self.any_key() }
    }

    pub fn any_key(&self) -> String {
        self.key_of(self.one_of(&self.prefixes))
    }

    pub fn key_of(&self, prefix: &str) -> String {
        format!("{prefix}:{}", self.below(6))
    }

    pub fn keys(&self, count: RangeInclusive<i64>) -> Vec<String> {
        self.several(count, || self.key())
    }

    pub fn is_key(&self, arg: &[u8]) -> bool {
        let number = |prefix: &&str| arg.strip_prefix(prefix.as_bytes())?.strip_prefix(b":");
        self.prefixes.iter().find_map(number).is_some()
    }

    pub fn bytes(&self, len: RangeInclusive<i64>) -> Vec<u8> {
        self.several(len, || self.random.borrow_mut().u8(..))
    }

    /// A member or field from a small pool, so that it is often there already.
    pub fn member(&self) -> Vec<u8> {
        match self.below(20) {
            0 => self.one_of(&["", " ", "007", "-0", "1.5", "a\r\nb", "\0", "é"]).into(),
            1 => "m".repeat(self.one_of(&[63, 64, 65, 130])).into(),
            2 => self.edge_integer().to_string().into(),
            3..=8 => self.between(-3..=12).to_string().into(),
            _ => format!("m{}", self.below(16)).into(),
        }
    }

    /// A value of any kind, with lengths on both sides of the encodings' limits.
    pub fn value(&self) -> Vec<u8> {
        match self.below(20) {
            0 => self.bytes(0..=50),
            1 => vec![b'v'; self.one_of(&[43, 44, 45, 127, 128, 255, 256, 1000, 4096, 9000])],
            2 => self.bytes(50..=600),
            3..=6 => self.integer().into(),
            _ => self.member(),
        }
    }

    /// An integer next to a power of two at which some representation ends.
    pub fn edge_integer(&self) -> i64 {
        let power = 1i128 << self.one_of(&[7, 8, 12, 15, 16, 23, 31, 32, 53, 62, 63]);
        let near = power * self.one_of(&[1, -1]) + i128::from(self.between(-1..=1));
        near.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// An integer argument: mostly small, sometimes huge, and rarely malformed.
    pub fn integer(&self) -> String {
        match self.below(20) {
            0 => self.one_of(&["", "+1", "01", "-0", " 1", "1.0", "9223372036854775808"]).into(),
            1..=3 => self.edge_integer().to_string(),
            _ => self.between(-20..=20).to_string(),
        }
    }

    /// A position counted from either end: mostly near, and sometimes far out of range.
    pub fn index(&self) -> i64 {
        if self.percent(5) { self.edge_integer() } else { self.between(-12..=12) }
    }

    /// A float argument: mostly plain, sometimes extreme, and rarely malformed.
    pub fn float(&self) -> String {
        match self.below(20) {
            0 => self.one_of(&["", "nan", "1e", " 1", "1 ", "1e400", "1e-400", "1,5"]).into(),
            1 => self.one_of(&["inf", "+inf", "-inf", "Infinity", "-0", "0x1.8p1", ".5"]).into(),
            2 => self.one_of(&["1e308", "-1e308", "5e-324", "1e17", "1E-7", "+3."]).into(),
            3 => self.edge_integer().to_string(),
            4..=5 => ((self.fraction() - 0.5) * 1000.0).to_string(),
            6..=10 => (self.between(-100..=100) as f64 / 10.0).to_string(),
            _ => self.between(-10..=10).to_string(),
        }
    }

    /// A time to live, in seconds or milliseconds, that outlasts the test. No two are close, so
    /// GT and LT do not depend on when each server ran the command.
    pub fn time_to_live(&self) -> i64 {
        self.between(10_000_000..=4_000_000_000)
    }

    /// A Unix time in milliseconds: usually one of a few in the far future, otherwise long past.
    pub fn deadline_ms(&self) -> i64 {
        if self.percent(10) { 1_000_000 } else { FAR_FUTURE_MS + self.between(0..=12) * 250 }
    }

    pub fn deadline_seconds(&self) -> i64 {
        self.deadline_ms() / 1000
    }

    /// Drops, repeats, corrupts or adds an argument. It never makes up a small positive integer,
    /// which as a time to live would run out during the test.
    pub(super) fn mutate(&self, command: &mut Command) {
        const JUNK: &[&str] = &["", "junk", "-1", "0", "1.5", "nan", "99999999999999999999"];
        let args = &mut command.args;
        let at = 1 + self.below(args.len());
        match self.below(4) {
            _ if at == args.len() => args.push(self.one_of(JUNK).into()),
            0 => drop(args.remove(at)),
            1 => args.insert(at, args[at].clone()),
            2 => args.truncate(at),
            _ => args[at] = self.one_of(JUNK).into(),
        }
    }
}
