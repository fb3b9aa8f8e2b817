//! A map from small numbers, such as descriptors, that costs one load to look up.

use std::ops::{Index, IndexMut};

/// Indexing by a token that it does not have is a bug, and panics.
pub struct TokenMap<T> {
    entries: Vec<Option<Box<T>>>,
    len: usize,
}

impl<T> Default for TokenMap<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), len: 0 }
    }
}

impl<T> TokenMap<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn insert(&mut self, token: u32, value: Box<T>) {
        self.entries.resize_with(self.entries.len().max(token as usize + 1), || None);
        assert!(self.entries[token as usize].replace(value).is_none(), "the token is in use");
        self.len += 1;
    }

    pub fn remove(&mut self, token: u32) -> Box<T> {
        self.len -= 1;
        self.entries[token as usize].take().expect("a token in use")
    }

    #[inline]
    pub fn get(&self, token: u32) -> Option<&T> {
        self.entries.get(token as usize)?.as_deref()
    }

    #[inline]
    pub fn get_mut(&mut self, token: u32) -> Option<&mut T> {
        self.entries.get_mut(token as usize)?.as_deref_mut()
    }

    pub fn tokens(&self) -> impl Iterator<Item = u32> {
        (0..).zip(&self.entries).filter(|(_, entry)| entry.is_some()).map(|(token, _)| token)
    }

    pub fn shrink(&mut self) {
        while self.entries.pop_if(|entry| entry.is_none()).is_some() {}
        self.entries.shrink_to(2 * self.entries.len());
    }
}

impl<T> Index<u32> for TokenMap<T> {
    type Output = T;

    #[inline]
    fn index(&self, token: u32) -> &T {
        self.get(token).expect("a token in use")
    }
}

impl<T> IndexMut<u32> for TokenMap<T> {
    #[inline]
    fn index_mut(&mut self, token: u32) -> &mut T {
        self.get_mut(token).expect("a token in use")
    }
}
