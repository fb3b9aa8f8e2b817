//! The list type. No command makes one yet.

#[derive(Clone)]
pub enum List {}

impl List {
    pub fn encoding(&self) -> &'static str {
        match *self {}
    }

    pub fn heap_bytes(&self) -> usize {
        match *self {}
    }

    pub fn allocations(&self) -> usize {
        match *self {}
    }
}
