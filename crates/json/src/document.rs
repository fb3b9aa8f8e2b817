//! A key's value.

use crate::branch::Branch;
use crate::packed::{self, Change, Step};
use crate::view::Json;
use minium_base::memory::footprint;
use minium_base::prefetch;
use std::ops::Range;
use std::sync::Arc;

/// A clone shares the pieces of a large document, until either changes them.
#[derive(Clone)]
pub struct Document(pub(crate) Root);

#[derive(Clone)]
pub(crate) enum Root {
    Packed(Vec<u8>),
    Branch(Arc<Branch>),
}

impl Document {
    /// From one packed value of any size.
    pub(crate) fn from_packed(value: &[u8]) -> Self {
        Self(if packed::is_oversize(value) {
            Root::Branch(Arc::new(Branch::new(value)))
        } else {
            Root::Packed(packed::owned(value))
        })
    }

    #[inline(always)]
    pub fn root(&self) -> Json<'_> {
        match &self.0 {
            Root::Packed(value) => Json::Packed(value),
            Root::Branch(branch) => Json::Branch(branch),
        }
    }

    /// Starts loading the document: itself in round 0, and its first bytes in round 1.
    #[inline]
    pub fn prefetch(&self, round: u8) {
        if round == 0 {
            prefetch(self);
        } else if let Root::Packed(value) = &self.0 {
            value.iter().step_by(64).take(8).for_each(|byte| prefetch(byte));
        }
    }

    /// Changes the value that `steps` lead to. `None` if there is no such value.
    #[inline]
    pub(crate) fn apply<'a>(
        &mut self,
        mut steps: impl Iterator<Item = Step<'a>>,
        change: &Change<'_>,
    ) -> Option<()> {
        match &mut self.0 {
            Root::Packed(value) => {
                packed::apply(value, 0, &mut steps, change)?;
                if packed::is_oversize(value) {
                    *self = Self::from_packed(value);
                }
            }
            Root::Branch(branch) => {
                let mut steps = steps.peekable();
                match (steps.peek(), change) {
                    (None, Change::Replace(value)) => *self = Self::from_packed(value),
                    _ => Arc::make_mut(branch).apply(&mut steps, change)?,
                }
            }
        }
        Some(())
    }

    pub(crate) fn memory(&self) -> usize {
        match &self.0 {
            Root::Packed(value) => footprint(value.capacity()),
            Root::Branch(branch) => branch.weight().bytes,
        }
    }

    pub(crate) fn pieces(&self) -> usize {
        match &self.0 {
            Root::Packed(_) => 0,
            Root::Branch(branch) => branch.weight().pieces,
        }
    }

    /// See `Branch::relocate`.
    pub(crate) fn relocate(&mut self, numbers: Range<usize>) -> usize {
        match &mut self.0 {
            Root::Packed(_) => 0,
            Root::Branch(branch) => Branch::relocate(branch, numbers),
        }
    }
}
