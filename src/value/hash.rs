//! The hash type. No command makes one yet.

#[derive(Clone)]
pub enum Hash {}

impl Hash {
    pub fn encoding(&self) -> &'static str {
        match *self {}
    }

    pub fn heap_bytes(&self) -> usize {
        match *self {}
    }

    pub fn allocations(&self) -> usize {
        match *self {}
    }

    pub fn is_empty(&self) -> bool {
        match *self {}
    }

    /// No field expires before this. It may be earlier than the true least deadline.
    pub fn next_deadline(&self) -> Option<crate::base::UnixMs> {
        match *self {}
    }

    /// Removes up to `most` fields whose deadlines are before `now`, and says how many.
    /// If it removes fewer, `next_deadline` is then `now` or later.
    pub fn expire_fields(&mut self, _now: crate::base::UnixMs, _most: usize) -> usize {
        match *self {}
    }
}
