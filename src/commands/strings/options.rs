//! The options that SET, MSETEX and GETEX share.

use super::conditional::Comparison;
use crate::engine::prelude::*;
use minium_base::UnixMs;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Seconds,
    Millis,
    UnixSeconds,
    UnixMillis,
}

impl Unit {
    #[inline(always)]
    pub fn named(option: &[u8]) -> Option<Self> {
        let units = [
            ("ex", Self::Seconds),
            ("px", Self::Millis),
            ("exat", Self::UnixSeconds),
            ("pxat", Self::UnixMillis),
        ];
        units.into_iter().find(|(name, _)| option.is(name)).map(|(_, unit)| unit)
    }

    #[inline(always)]
    pub fn deadline(self, amount: &[u8], now: UnixMs, command: &str) -> Result<UnixMs, Error> {
        let scale = if matches!(self, Self::Seconds | Self::UnixSeconds) { 1000 } else { 1 };
        let base = if matches!(self, Self::Seconds | Self::Millis) { now } else { 0 };
        let amount = Some(amount.integer()?).filter(|&amount| amount > 0);
        let deadline = amount.and_then(|amount| amount.checked_mul(scale)?.checked_add(base));
        deadline.ok_or_else(|| Error::invalid_expire_time(command))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Grammar {
    Set,
    MultiSet,
    Get,
}

/// An option may be repeated, but not contradicted.
#[derive(Default)]
pub struct Options<'a> {
    pub must_exist: Option<bool>,
    pub comparison: Option<Comparison<'a>>,
    pub get: bool,
    expiry: Option<(Unit, &'a [u8])>,
    /// KEEPTTL for SET, and PERSIST for GETEX.
    pub instead_of_expiry: bool,
}

impl<'a> Options<'a> {
    #[inline(always)]
    pub fn parse(words: &[&'a [u8]], grammar: Grammar) -> Result<Self, Error> {
        let (mut options, mut words) = (Self::default(), words.iter());
        let is_set = grammar != Grammar::Get;
        while let Some(word) = words.next() {
            let agrees = if let Some(unit) = Unit::named(word) {
                let Some(amount) = words.next() else { return Err(Error::SYNTAX) };
                let earlier = options.expiry.replace((unit, amount));
                !options.instead_of_expiry && earlier.is_none_or(|(earlier, _)| earlier == unit)
            } else if word.is(if is_set { "keepttl" } else { "persist" }) {
                options.instead_of_expiry = true;
                options.expiry.is_none()
            } else if word.is("nx") || word.is("xx") {
                is_set && options.must_exist.replace(word.is("xx")) != Some(word.is("nx"))
            } else if word.is("get") {
                options.get = true;
                grammar == Grammar::Set
            } else {
                let comparison = words.next().and_then(|operand| Comparison::parse(word, operand));
                let comparison = comparison.ok_or(Error::SYNTAX)?;
                let earlier = options.comparison.replace(comparison);
                grammar == Grammar::Set
                    && options.must_exist.is_none()
                    && earlier.is_none_or(|earlier| earlier.test == comparison.test)
            };
            if !agrees {
                return Err(Error::SYNTAX);
            }
        }
        Ok(options)
    }

    #[inline(always)]
    pub fn deadline(&self, now: UnixMs, command: &str) -> Result<Option<UnixMs>, Error> {
        self.expiry.map(|(unit, amount)| unit.deadline(amount, now, command)).transpose()
    }
}
