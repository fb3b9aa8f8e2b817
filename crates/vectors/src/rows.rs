//! Rows of one width, in pages that copies share until one of them writes.
//!
//! ```text
//! groups   [ * | * ]
//!            |   '------------.
//! pages    [ * | * | ... ]  [ * ]       up to 256 in a group
//!            |
//! rows     [ row | row | ... ]          a power of two of them, in up to 64 KB
//! ```
//!
//! A clone costs one count for each group, and a write then copies one page and one group. Growing
//! never moves more than a page. Only the first page is ever short, so that a small set stays small.

use minium_base::memory::{self, footprint};
use std::iter::repeat_with;
use std::sync::Arc;

const MAX_PAGE_BYTES: usize = 64 << 10;
const MAX_PAGE_ROWS: usize = 256;
const GROUP_PAGES: usize = 256;

#[derive(Clone)]
pub struct Rows<T> {
    width: usize,
    /// A page has `1 << shift` rows.
    shift: u32,
    len: usize,
    groups: Vec<Arc<Vec<Arc<[T]>>>>,
}

/// What an `Arc` with `bytes` of content takes.
pub fn shared_footprint(bytes: usize) -> usize {
    footprint(2 * size_of::<usize>() + bytes)
}

impl<T: Clone + Default> Rows<T> {
    pub fn new(width: usize) -> Self {
        let rows = (MAX_PAGE_BYTES / (width * size_of::<T>())).clamp(1, MAX_PAGE_ROWS);
        Self { width, shift: rows.ilog2(), len: 0, groups: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn pages(&self) -> usize {
        self.len.div_ceil(1 << self.shift)
    }

    /// A row's page, and where it starts there.
    #[inline(always)]
    fn place(&self, index: usize) -> (usize, usize) {
        (index >> self.shift, (index & ((1 << self.shift) - 1)) * self.width)
    }

    #[inline(always)]
    fn page(&self, page: usize) -> &[T] {
        &self.groups[page / GROUP_PAGES][page % GROUP_PAGES]
    }

    fn page_mut(&mut self, page: usize) -> &mut Arc<[T]> {
        &mut Arc::make_mut(&mut self.groups[page / GROUP_PAGES])[page % GROUP_PAGES]
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> &[T] {
        let (page, start) = self.place(index);
        &self.page(page)[start..][..self.width]
    }

    pub fn get_mut(&mut self, index: usize) -> &mut [T] {
        let ((page, start), width) = (self.place(index), self.width);
        &mut Arc::make_mut(self.page_mut(page))[start..][..width]
    }

    /// Adds a row of default items.
    pub fn push(&mut self) -> &mut [T] {
        let (page, start) = self.place(self.len);
        if start == 0 {
            let len = if page == 0 { self.width } else { self.width << self.shift };
            let blank = repeat_with(T::default).take(len).collect();
            match self.groups.get_mut(page / GROUP_PAGES) {
                Some(group) => Arc::make_mut(group).push(blank),
                None => self.groups.push(Arc::new(vec![blank])),
            }
        } else if start == self.page(page).len() {
            self.resize_first_page(2 * start);
        }
        self.len += 1;
        self.get_mut(self.len - 1)
    }

    /// Removes a row, whose place the last one takes.
    pub fn swap_remove(&mut self, index: usize) {
        let last = self.len - 1;
        let mut moved = Vec::from_iter(self.get_mut(last).iter_mut().map(std::mem::take));
        if index != last {
            self.get_mut(index).swap_with_slice(&mut moved);
        }
        self.len = last;
        match self.place(last) {
            (page, 0) if page.is_multiple_of(GROUP_PAGES) => _ = self.groups.pop(),
            (page, 0) => _ = Arc::make_mut(&mut self.groups[page / GROUP_PAGES]).pop(),
            (0, used) if used <= self.page(0).len() / 4 => {
                self.resize_first_page(self.page(0).len() / 2);
            }
            _ => {}
        }
    }

    fn resize_first_page(&mut self, len: usize) {
        let page = self.page_mut(0);
        *page = page.iter().cloned().chain(repeat_with(T::default)).take(len).collect();
    }

    /// Shares no page with `self`.
    pub fn copy(&self) -> Self {
        let copy_group = |group: &Arc<Vec<Arc<[T]>>>| {
            Arc::new(group.iter().map(|page| Arc::from(&page[..])).collect())
        };
        Self { groups: self.groups.iter().map(copy_group).collect(), ..*self }
    }

    /// Moves the page that starts with this row, if one does, and returns the bytes copied.
    pub fn relocate(&mut self, index: usize) -> usize {
        let (page, start) = self.place(index);
        let bytes = size_of_val(self.page(page));
        if start > 0 || bytes > memory::LARGEST_SMALL {
            return 0;
        }
        let page = self.page_mut(page);
        *page = Arc::from(&page[..]);
        bytes
    }

    /// Without what the items own.
    pub fn heap_bytes(&self) -> usize {
        let Some(first) = self.groups.first() else { return 0 };
        let group = shared_footprint(size_of::<Vec<()>>())
            + footprint(first.capacity() * size_of::<Arc<[T]>>());
        self.pages() * shared_footprint(size_of_val(self.page(0)))
            + self.groups.len() * group
            + footprint(self.groups.capacity() * size_of::<usize>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_agree_with_a_vector_and_a_clone_keeps_what_it_had() {
        let mut random = fastrand::Rng::with_seed(1);
        // The wider rows have a page each, and so fill several groups.
        for width in [3, 5000] {
            let (mut rows, mut model) = (Rows::<u64>::new(width), Vec::new());
            let mut clones = Vec::new();
            for step in 0..2600 {
                if model.is_empty() || (random.u8(..10) < 8) == (step < 1200) {
                    assert_eq!(std::mem::replace(&mut rows.push()[width - 1], step), 0);
                    model.push(step);
                } else {
                    let index = random.usize(..model.len());
                    rows.swap_remove(index);
                    model.swap_remove(index);
                }
                clones.extend((step % 500 == 0).then(|| (rows.clone(), model.clone())));
            }
            for (rows, model) in clones.into_iter().chain([(rows.copy(), model)]) {
                assert!((0..rows.len()).map(|index| rows.get(index)[width - 1]).eq(model));
            }
        }
    }
}
