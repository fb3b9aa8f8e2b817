//! Which databases a selector may use: Valkey's `alldbs`, `resetdbs` and `db=`.

use super::grammar::Cause;
use minium_base::integer;
use std::collections::BTreeSet;

/// `None` stands for all.
#[derive(Clone, Default)]
pub struct Databases(Option<BTreeSet<usize>>);

impl Databases {
    pub(super) fn none() -> Self {
        Self(Some(BTreeSet::new()))
    }

    /// From numbers that commas separate.
    pub(super) fn parse(list: &[u8]) -> Result<Self, Cause> {
        let index = |word| match integer::parse(word).ok_or(Cause::Syntax)? {
            index @ 0..=0x7FFF_FFFF => Ok(index as usize),
            _ => Err(Cause::NoSuchDatabase),
        };
        list.split(|&byte| byte == b',').map(index).collect::<Result<_, _>>().map(Some).map(Self)
    }

    #[inline(always)]
    pub fn are_all(&self) -> bool {
        self.0.is_none()
    }

    pub fn allow(&self, index: usize) -> bool {
        self.0.as_ref().is_none_or(|allowed| allowed.contains(&index))
    }

    /// No rule if it allows all, so that Redis can read what has no need of Valkey's rules.
    pub fn describe(&self) -> Option<Vec<u8>> {
        let numbers = Vec::from_iter(self.0.as_ref()?.iter().map(usize::to_string));
        Some(if numbers.is_empty() {
            "resetdbs".into()
        } else {
            format!("db={}", numbers.join(",")).into()
        })
    }
}
