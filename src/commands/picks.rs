//! Random choices from a collection, which SRANDMEMBER, SPOP, HRANDFIELD and ZRANDMEMBER share.

use crate::engine::args::repeat_picks;
use crate::engine::{Error, Outcome, Word};
use minium_base::config::Config;
use minium_base::resp::Reply;
use std::collections::HashSet;
use std::hash::Hash;

/// A collection to choose from, which is not empty.
pub trait Pool: Copy {
    type Element: Copy;

    fn size(self) -> usize;
    fn elements(self) -> impl Iterator<Item = Self::Element>;
    /// Each element is equally likely.
    fn draw(self) -> Self::Element;
    /// Whether `draw` has to walk, as in a listpack, so that one walk should serve every pick.
    fn draws_slowly(self) -> bool;
    /// What tells an element from the others, such as its name.
    fn identity(element: Self::Element) -> impl Hash + Eq;
}

/// A count argument: a positive one asks for different elements, and a negative one allows repeats.
#[derive(Clone, Copy)]
pub enum Picks {
    Distinct(usize),
    Repeated(usize),
}

impl Picks {
    pub fn parse(word: &[u8]) -> Result<Self, Error> {
        let count = word.integer_in(-i64::MAX..=i64::MAX)?;
        let picks = if count < 0 { Self::Repeated } else { Self::Distinct };
        Ok(picks(count.unsigned_abs() as usize))
    }

    /// Reads `count [option]`, where an option such as WITHVALUES makes each pick a pair.
    pub fn parse_with(words: &[&[u8]], option: &str) -> Result<(Self, bool), Error> {
        let picks = Self::parse(words[0])?;
        match words {
            [_] => Ok((picks, false)),
            [_, word] if word.is(option) => {
                let can_double = picks.among(usize::MAX) <= i64::MAX as usize / 2;
                if can_double { Ok((picks, true)) } else { Err(Error::OUT_OF_RANGE) }
            }
            _ => Err(Error::SYNTAX),
        }
    }

    /// How many picks a pool of `size` yields, for the reply's header.
    pub fn among(self, size: usize) -> usize {
        match self {
            Self::Distinct(count) => count.min(size),
            Self::Repeated(count) => count,
        }
    }

    /// Calls `write` for each pick.
    pub fn write<P: Pool>(
        self,
        pool: P,
        config: &Config,
        reply: &mut Reply,
        mut write: impl FnMut(&mut Reply, P::Element),
    ) -> Outcome {
        match self {
            Self::Distinct(count) => {
                distinct(pool, count, |element| write(reply, element));
                Ok(())
            }
            Self::Repeated(count @ 2..) if pool.draws_slowly() => {
                let elements = Vec::from_iter(pool.elements());
                repeat_picks(count as u64, config, reply, |reply| {
                    write(reply, elements[fastrand::usize(..elements.len())])
                })
            }
            Self::Repeated(count) => {
                repeat_picks(count as u64, config, reply, |reply| write(reply, pool.draw()))
            }
        }
    }
}

/// A draw, with its check for repeats, costs about as much as walking past this many elements.
const STEPS_PER_DRAW: usize = 8;

/// Visits `count` different elements, or all if there are no more. Each subset is equally likely.
pub fn distinct<P: Pool>(pool: P, count: usize, mut visit: impl FnMut(P::Element)) {
    let size = pool.size();
    if count == 1 {
        visit(pool.draw());
    } else if pool.draws_slowly() || count > size / STEPS_PER_DRAW {
        let count = count.min(size);
        let mut is_chosen = chooser(count, size);
        pool.elements().filter(|_| is_chosen()).take(count).for_each(visit);
    } else {
        let mut seen =
            HashSet::with_capacity_and_hasher(count, foldhash::fast::RandomState::default());
        while seen.len() < count {
            let element = pool.draw();
            if seen.insert(P::identity(element)) {
                visit(element);
            }
        }
    }
}

/// Says yes to `count` of its `size` calls, with each subset equally likely.
pub fn chooser(mut count: usize, mut size: usize) -> impl FnMut() -> bool {
    move || {
        let is_chosen = count >= size || fastrand::usize(..size) < count;
        size -= 1;
        count -= usize::from(is_chosen);
        is_chosen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Copy)]
    struct Numbers {
        size: usize,
        draws_slowly: bool,
    }

    impl Pool for Numbers {
        type Element = usize;

        fn size(self) -> usize {
            self.size
        }

        fn elements(self) -> impl Iterator<Item = usize> {
            0..self.size
        }

        fn draw(self) -> usize {
            fastrand::usize(..self.size)
        }

        fn draws_slowly(self) -> bool {
            self.draws_slowly
        }

        fn identity(element: usize) -> impl Hash + Eq {
            element
        }
    }

    #[test]
    fn distinct_picks_never_repeat_and_favour_no_element() {
        const SIZE: usize = 40;
        const MEAN: usize = 400;
        fastrand::seed(1);
        for draws_slowly in [false, true] {
            for count in [1, 2, 5, 20, SIZE, usize::MAX] {
                let (expected, mut tallies) = (count.min(SIZE), [0usize; SIZE]);
                for _ in 0..MEAN * SIZE / expected {
                    let mut picked = HashSet::new();
                    distinct(Numbers { size: SIZE, draws_slowly }, count, |number| {
                        assert!(picked.insert(number));
                        tallies[number] += 1;
                    });
                    assert_eq!(picked.len(), expected);
                }
                assert!(tallies.iter().all(|tally| tally.abs_diff(MEAN) < MEAN / 4), "{tallies:?}");
            }
        }
    }
}
