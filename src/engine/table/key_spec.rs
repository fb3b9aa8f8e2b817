//! Where a command's keys are among its words, in the terms that COMMAND INFO reports.

use super::flags::KEY_FLAGS;
use minium_base::integer;

#[derive(Clone, Copy)]
pub struct KeySpec {
    pub flags: u64,
    pub begin: Begin,
    pub find: Find,
}

#[derive(Clone, Copy)]
pub enum Begin {
    Index(usize),
    /// After the first `keyword` at or past `from`.
    Keyword {
        keyword: &'static str,
        from: usize,
    },
    /// After the last such keyword. Only the command's own finder places these.
    LastKeyword(&'static str),
    Unknown,
}

#[derive(Clone, Copy)]
pub enum Find {
    /// `last` counts from the beginning, or from the end if negative. A `limit` of 2 takes half.
    Range {
        last: isize,
        step: usize,
        limit: usize,
    },
    /// A count, then that many keys, `step` words apart.
    Counted {
        step: usize,
    },
    Unknown,
}

impl KeySpec {
    const fn new(begin: Begin, find: Find, flags: &str) -> Self {
        Self { flags: KEY_FLAGS.parse(flags), begin, find }
    }

    /// One key.
    pub const fn at(position: usize, flags: &str) -> Self {
        Self::range(position, 0, 1, flags)
    }

    /// Every `step`th word from `first`: `last` more words, or up to `last` from the end if negative.
    pub const fn range(first: usize, last: isize, step: usize, flags: &str) -> Self {
        Self::new(Begin::Index(first), Find::Range { last, step, limit: 0 }, flags)
    }

    /// The word at `position` says how many keys follow it.
    pub const fn counted(position: usize, flags: &str) -> Self {
        Self::new(Begin::Index(position), Find::Counted { step: 1 }, flags)
    }

    /// The word at `position` says how many pairs of key and value follow it.
    pub const fn counted_pairs(position: usize, flags: &str) -> Self {
        Self::new(Begin::Index(position), Find::Counted { step: 2 }, flags)
    }

    /// One key after a keyword, such as STORE.
    pub const fn after(keyword: &'static str, from: usize, flags: &str) -> Self {
        Self::new(
            Begin::Keyword { keyword, from },
            Find::Range { last: 0, step: 1, limit: 0 },
            flags,
        )
    }

    /// The first half of the words after a keyword, such as STREAMS.
    pub const fn half_after(keyword: &'static str, from: usize, flags: &str) -> Self {
        Self::new(
            Begin::Keyword { keyword, from },
            Find::Range { last: -1, step: 1, limit: 2 },
            flags,
        )
    }

    pub const fn all_after_last(keyword: &'static str, flags: &str) -> Self {
        Self::new(Begin::LastKeyword(keyword), Find::Range { last: -1, step: 1, limit: 0 }, flags)
    }

    /// Keys that only the command's own finder can place.
    pub const fn unknown(flags: &str) -> Self {
        Self::new(Begin::Unknown, Find::Unknown, flags)
    }

    /// The positions of these keys. A malformed command, which will fail, may have none.
    pub fn positions(&self, words: &[&[u8]]) -> impl Iterator<Item = usize> + use<> {
        let (range, step) = self.span(words).unwrap_or((0..0, 1));
        (range.start..range.end.min(words.len())).step_by(step)
    }

    pub fn covers(&self, words: &[&[u8]], position: usize) -> bool {
        self.span(words).is_some_and(|(range, _)| range.contains(&position))
    }

    fn span(&self, words: &[&[u8]]) -> Option<(std::ops::Range<usize>, usize)> {
        let first = match self.begin {
            Begin::Index(first) => first,
            Begin::Keyword { keyword, from } => {
                from + 1
                    + words
                        .get(from..)?
                        .iter()
                        .position(|word| word.eq_ignore_ascii_case(keyword.as_bytes()))?
            }
            Begin::LastKeyword(_) | Begin::Unknown => return None,
        };
        match self.find {
            Find::Range { last: last @ 0.., step, .. } => {
                Some((first..first + last as usize + 1, step))
            }
            Find::Range { last, step, limit } => {
                let available = words.len().checked_sub(first)? / limit.max(1);
                Some((first..(first + available).checked_add_signed(last + 1)?, step))
            }
            Find::Counted { step } => {
                let count = usize::try_from(integer::parse(words.get(first)?)?).ok()?;
                let span = count.saturating_sub(1).checked_mul(step)? + count.min(1);
                (span < words.len() - first).then(|| (first + 1..first + 1 + span, step))
            }
            Find::Unknown => None,
        }
    }
}
