//! An array or an object that is too large to be packed.
//!
//! ```text
//! pieces   | entries 0-255 | entries 256-380 | entry 381 | entries 382-400 |
//!            packed          packed            a branch    packed
//! names    hash of a name -> its entry's position, for an object
//! ```
//!
//! No two packed neighbours would fit in one piece. Pieces are shared with a snapshot's copy of the
//! document, and whichever is about to change is copied first.

use crate::packed::{self, Change, MAX_PACKED, OBJECT, Step};
use hashbrown::HashTable;
use minium_base::hash::hash;
use minium_base::memory::footprint;
use std::iter::Peekable;
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone)]
pub struct Branch {
    pub(crate) is_object: bool,
    pub(crate) pieces: Vec<Piece>,
    /// Part of a name's hash, so that growing reads no name, and the position.
    names: HashTable<(u32, u32)>,
    /// Of all the pieces.
    contents: Weight,
}

#[derive(Clone)]
pub struct Piece {
    pub start: usize,
    count: usize,
    /// Packed entries. With a child, only the name of the one entry, if it has one.
    pub bytes: Arc<Vec<u8>>,
    pub child: Option<Arc<Branch>>,
}

#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub struct Weight {
    pub bytes: usize,
    pub pieces: usize,
}

impl Weight {
    fn exchange(&mut self, old: Self, new: Self) {
        self.bytes = self.bytes + new.bytes - old.bytes;
        self.pieces = self.pieces + new.pieces - old.pieces;
    }
}

/// What an `Arc` of a `T` takes.
const fn shared_size<T>() -> usize {
    footprint(2 * size_of::<usize>() + size_of::<T>())
}

/// Few enough that passing over a piece's entries is quick.
fn max_entries(is_object: bool) -> usize {
    if is_object { 64 } else { 256 }
}

fn short_hash(name: &[u8]) -> u32 {
    hash(name) as u32
}

/// The table takes bits from both ends.
fn widen(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Piece {
    fn new(count: usize, bytes: &[u8], child: Option<Branch>) -> Self {
        Self { start: 0, count, bytes: Arc::new(packed::owned(bytes)), child: child.map(Arc::new) }
    }

    /// Divides packed entries.
    fn all_of(entries: &[u8], is_object: bool) -> Vec<Self> {
        let (mut pieces, mut start, mut at, mut count) = (Vec::new(), 0, 0, 0);
        while at < entries.len() {
            let value = packed::value_at(entries, at, 0, is_object);
            let end = packed::end_of(entries, value);
            if count > 0 && (end - start > MAX_PACKED || count == max_entries(is_object)) {
                pieces.push(Self::new(count, &entries[start..at], None));
                (start, count) = (at, 0);
            }
            if packed::is_oversize(&entries[value..end]) {
                let child = Branch::new(&entries[value..end]);
                pieces.push(Self::new(1, &entries[at..value], Some(child)));
                start = end;
            } else {
                count += 1;
            }
            at = end;
        }
        pieces.extend((count > 0).then(|| Self::new(count, &entries[start..], None)));
        pieces
    }

    fn weight(&self) -> Weight {
        let inner = self.child.as_ref().map_or(Weight::default(), |child| child.weight());
        let own = shared_size::<Vec<u8>>() + footprint(self.bytes.capacity());
        Weight { bytes: own + inner.bytes, pieces: 1 + inner.pieces }
    }

    /// One long string, or one long name, has to stay as it is.
    fn is_oversize(&self, is_object: bool) -> bool {
        let value = || &self.bytes[packed::value_at(&self.bytes, 0, 0, is_object)..];
        self.child.is_none()
            && self.bytes.len() > MAX_PACKED
            && (self.count > 1 || packed::is_oversize(value()))
    }

    /// Of the entry at `position` in the whole object, and where that name ends.
    fn name(&self, position: usize) -> (&[u8], usize) {
        let start = packed::skip(&self.bytes, 0, position - self.start, true);
        let end = packed::end_of(&self.bytes, start);
        (packed::string(&self.bytes[start..end]), end)
    }
}

impl Branch {
    /// From a packed array or object.
    pub(crate) fn new(value: &[u8]) -> Self {
        let (is_object, (count, entries)) = (value[0] == OBJECT, packed::contents(value, 0));
        let names = HashTable::with_capacity(if is_object { count } else { 0 });
        let mut branch = Self { is_object, pieces: Vec::new(), names, contents: Weight::default() };
        branch.insert(0..0, &value[entries]);
        branch
    }

    pub(crate) fn len(&self) -> usize {
        self.pieces.last().map_or(0, |last| last.start + last.count)
    }

    pub(crate) fn weight(&self) -> Weight {
        let lists = footprint(self.pieces.capacity() * size_of::<Piece>())
            + footprint(self.names.allocation_size());
        Weight { bytes: shared_size::<Self>() + lists + self.contents.bytes, ..self.contents }
    }

    /// The index of the piece with the entry at `position`, or the number of pieces past the end.
    pub(crate) fn piece_with(&self, position: usize) -> usize {
        self.pieces.partition_point(|piece| piece.start + piece.count <= position)
    }

    /// The position that `step` leads to, the index of its piece, and where its value starts there.
    pub(crate) fn find(&self, step: Step<'_>) -> Option<(usize, usize, usize)> {
        if let Step::Name(name) = step {
            let hash = short_hash(name);
            let mut candidates = self.names.iter_hash(widen(hash)).filter(|it| it.0 == hash);
            return candidates.find_map(|&(_, position)| {
                let index = self.piece_with(position as usize);
                let (found, value) = self.pieces[index].name(position as usize);
                (found == name).then_some((position as usize, index, value))
            });
        }
        let position = step.position(self.is_object, self.len())?;
        let index = self.piece_with(position);
        let Piece { start, bytes, .. } = &self.pieces[index];
        Some((position, index, packed::value_at(bytes, 0, position - start, self.is_object)))
    }

    /// Like `packed::apply`. Only its owner can replace the branch itself.
    pub(crate) fn apply<'a>(
        &mut self,
        steps: &mut Peekable<impl Iterator<Item = Step<'a>>>,
        change: &Change<'_>,
    ) -> Option<()> {
        let Some(step) = steps.next() else {
            match *change {
                Change::Splice { ref positions, entries, .. } => {
                    self.insert(positions.clone(), entries);
                }
                Change::SwapRemove(position) => self.swap_remove(position),
                _ => unreachable!("a change to a container's entries"),
            }
            return Some(());
        };
        let ((_, index, value), is_last) = (self.find(step)?, steps.peek().is_none());
        let outcome = self.edit(index, |piece| match (&mut piece.child, change) {
            (Some(_), Change::Replace(new)) if is_last => {
                packed::splice(Arc::make_mut(&mut piece.bytes), value..value, new);
                piece.child.take().map(drop)
            }
            (Some(child), _) => Arc::make_mut(child).apply(steps, change),
            (None, _) => packed::apply(Arc::make_mut(&mut piece.bytes), value, steps, change),
        });
        let mut changed = index..index + 1;
        if self.pieces[index].is_oversize(self.is_object) {
            let pieces = Piece::all_of(&self.pieces[index].bytes, self.is_object);
            changed.end = index + pieces.len();
            self.replace(index..index + 1, pieces);
        }
        self.join_around(changed);
        outcome
    }

    fn edit<R>(&mut self, index: usize, edit: impl FnOnce(&mut Piece) -> R) -> R {
        let piece = &mut self.pieces[index];
        let (old, outcome) = (piece.weight(), edit(piece));
        self.contents.exchange(old, piece.weight());
        outcome
    }

    /// Puts packed entries in place of those at `positions`.
    fn insert(&mut self, positions: Range<usize>, entries: &[u8]) {
        let (mut at, mut position) = (0, positions.start as u32);
        while self.is_object && at < entries.len() {
            let value = packed::end_of(entries, at);
            let hash = short_hash(packed::string(&entries[at..value]));
            self.names.insert_unique(widen(hash), (hash, position), |it| widen(it.0));
            (at, position) = (packed::end_of(entries, value), position + 1);
        }
        self.splice(positions, Piece::all_of(entries, self.is_object));
    }

    fn swap_remove(&mut self, position: usize) {
        let last = self.len() - 1;
        let hash_at = |at| short_hash(self.pieces[self.piece_with(at)].name(at).0);
        let (removed, moved) = (widen(hash_at(position)), widen(hash_at(last)));
        let entry = self.names.find_entry(removed, |it| it.1 as usize == position);
        entry.expect("every name is listed").remove();
        let last_entry = self.splice(last..last + 1, Vec::new());
        if let Some(entry) = self.names.find_mut(moved, |it| it.1 as usize == last) {
            entry.1 = position as u32;
            self.splice(position..position + 1, last_entry);
        }
    }

    /// Puts `new` in place of the entries at `positions`, and returns those.
    fn splice(&mut self, positions: Range<usize>, new: Vec<Piece>) -> Vec<Piece> {
        let (first, len) = (self.cut(positions.start), new.len());
        let end = self.cut(positions.end);
        let removed = self.replace(first..end, new);
        self.join_around(first..first + len);
        if self.pieces.len() < self.pieces.capacity() / 4 {
            self.pieces.shrink_to(2 * self.pieces.len());
        }
        removed
    }

    /// Makes a piece start at `position`, and returns its index.
    fn cut(&mut self, position: usize) -> usize {
        let index = self.piece_with(position);
        let Some(piece) = self.pieces.get(index).filter(|it| it.start < position) else {
            return index;
        };
        let count = position - piece.start;
        let (left, right) =
            piece.bytes.split_at(packed::skip(&piece.bytes, 0, count, self.is_object));
        let halves =
            vec![Piece::new(count, left, None), Piece::new(piece.count - count, right, None)];
        self.replace(index..index + 1, halves);
        index + 1
    }

    fn replace(&mut self, indexes: Range<usize>, new: Vec<Piece>) -> Vec<Piece> {
        let (first, end) = (indexes.start, indexes.start + new.len());
        new.iter().for_each(|it| self.contents.exchange(Weight::default(), it.weight()));
        let removed = Vec::from_iter(self.pieces.splice(indexes, new));
        removed.iter().for_each(|it| self.contents.exchange(it.weight(), Weight::default()));
        let mut start = self.pieces[..first].last().map_or(0, |it| it.start + it.count);
        for (index, piece) in self.pieces.iter_mut().enumerate().skip(first) {
            if index >= end && piece.start == start {
                break;
            }
            (piece.start, start) = (start, start + piece.count);
        }
        removed
    }

    /// Joins those that fit together, among the pieces at `indexes` and two more on each side.
    fn join_around(&mut self, indexes: Range<usize>) {
        for index in (indexes.start.saturating_sub(1).max(1)..indexes.end + 2).rev() {
            if let Some([left, right]) = self.pieces.get(index - 1..index + 1)
                && left.count + right.count <= max_entries(self.is_object)
                && left.child.is_none()
                && right.child.is_none()
                && left.bytes.len() + right.bytes.len() <= MAX_PACKED
            {
                let right = self.pieces.remove(index);
                self.contents.exchange(right.weight(), Weight::default());
                self.edit(index - 1, |left| {
                    let end = left.bytes.len();
                    packed::splice(Arc::make_mut(&mut left.bytes), end..end, &right.bytes);
                    left.count += right.count;
                });
            }
        }
    }

    /// Moves the pieces with these numbers, counted depth first, to fresh memory that nothing shares.
    /// Returns the bytes copied.
    pub(crate) fn relocate(this: &mut Arc<Self>, numbers: Range<usize>) -> usize {
        if numbers.start == 0 && numbers.end >= this.contents.pieces {
            *this = Arc::new(Self::clone(this));
        }
        let (branch, mut number, mut copied) = (Arc::make_mut(this), 0, 0);
        for index in 0..branch.pieces.len() {
            let inner = branch.pieces[index].child.as_ref().map_or(0, |it| it.contents.pieces);
            if number >= numbers.end {
                break;
            } else if number + inner >= numbers.start {
                branch.edit(index, |piece| {
                    if number >= numbers.start {
                        piece.bytes = Arc::new(packed::owned(&piece.bytes));
                        copied += piece.bytes.len();
                    }
                    let rest = numbers.start.saturating_sub(number + 1)..numbers.end - (number + 1);
                    copied += piece.child.as_mut().map_or(0, |it| Self::relocate(it, rest));
                });
            }
            number += 1 + inner;
        }
        copied
    }

    #[cfg(test)]
    pub(crate) fn assert_sound(&self) {
        let (mut start, mut contents) = (0, Weight::default());
        for piece in &self.pieces {
            assert_eq!(piece.start, start);
            assert!((1..=max_entries(self.is_object)).contains(&piece.count));
            assert!(!piece.is_oversize(self.is_object));
            match &piece.child {
                Some(child) => child.assert_sound(),
                None => assert_eq!(
                    packed::skip(&piece.bytes, 0, piece.count, self.is_object),
                    piece.bytes.len()
                ),
            }
            start += piece.count;
            contents.exchange(Weight::default(), piece.weight());
        }
        assert_eq!(contents, self.contents);
        assert_eq!(self.names.len(), if self.is_object { start } else { 0 });
    }
}
