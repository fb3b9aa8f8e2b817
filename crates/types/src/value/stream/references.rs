//! Deleting entries with regard to the groups that still refer to them.

use super::{Id, Keep, Stream, Trim};

/// What becomes of the groups' pending entries, when the entries themselves are deleted.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum References {
    #[default]
    Keep,
    Delete,
    /// Only entries that every group has read and acknowledged are deleted.
    Respect,
}

#[derive(Clone, Copy, Default)]
pub struct Trimmed {
    pub count: usize,
    /// The newest entry that went. It is known only where references were looked at.
    pub last_id: Id,
}

impl Stream {
    /// Whether some group has yet to read `id`, or to acknowledge it.
    pub fn is_referenced(&self, id: Id) -> bool {
        self.groups()
            .any(|(_, group)| group.progress.last_id < id || group.pending().get(&id).is_some())
    }

    /// Acknowledges `id` in every group, and says whether it was pending in any.
    pub fn forget_references(&mut self, id: Id) -> bool {
        self.0.groups.values_mut().fold(false, |any, group| any | group.acknowledge(id))
    }

    /// Deletes the oldest entries.
    #[inline(always)]
    pub fn trim(&mut self, keep: Keep, trim: Trim, references: References) -> Trimmed {
        match references {
            References::Keep => Trimmed { count: self.0.log.trim(keep, trim), last_id: Id::ZERO },
            _ => self.trim_with_references(keep, trim, references),
        }
    }

    #[inline(never)]
    fn trim_with_references(&mut self, keep: Keep, trim: Trim, references: References) -> Trimmed {
        let (parts, mut last_id) = (&mut *self.0, Id::ZERO);
        let read_by_all = parts.groups.values().map(|group| group.progress.last_id).min();
        let newest = read_by_all.filter(|_| references == References::Respect).unwrap_or(Id::MAX);
        let count = parts.log.trim_where(keep, trim, newest, |id| {
            let mut groups = parts.groups.values_mut();
            if references == References::Delete {
                groups.for_each(|group| _ = group.acknowledge(id));
            } else if groups.any(|group| group.pending().get(&id).is_some()) {
                return false;
            }
            last_id = id;
            true
        });
        Trimmed { count, last_id }
    }
}
