//! Reading the entries of a node, from either end.

use super::{DELETED, Id, SHARES_NAMES, varint};

/// One entry, borrowed from its node.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub id: Id,
    flags: u8,
    /// The node's bytes, which open with its field names.
    node: &'a [u8],
    strings: &'a [u8],
}

impl<'a> Entry<'a> {
    #[inline(always)]
    fn parse(node: &'a [u8], base: Id, body: &'a [u8]) -> Self {
        let (flags, mut strings) = (body[0], &body[1..]);
        let ms = base.ms + varint::take(&mut strings);
        let seq = varint::take(&mut strings) + if ms == base.ms { base.seq } else { 0 };
        Self { id: Id { ms, seq }, flags, node, strings }
    }

    #[inline(always)]
    pub(super) fn is_live(&self) -> bool {
        self.flags & DELETED == 0
    }

    /// Whether its names are those that its node opens with.
    pub fn shares_names(&self) -> bool {
        self.flags & SHARES_NAMES != 0
    }

    /// Each field's name and value.
    #[inline(always)]
    pub fn fields(&self) -> Fields<'a> {
        let (mut strings, mut names) =
            (self.strings, (self.flags & SHARES_NAMES != 0).then_some(self.node));
        let left = varint::take(names.as_mut().unwrap_or(&mut strings)) as usize;
        Fields { left, names, strings }
    }
}

pub struct Fields<'a> {
    left: usize,
    /// `None` if the entry has names of its own, each before its value.
    names: Option<&'a [u8]>,
    strings: &'a [u8],
}

impl<'a> Iterator for Fields<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let name = take_string(self.names.as_mut().unwrap_or(&mut self.strings));
        Some((name, take_string(&mut self.strings)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Fields<'_> {}

#[inline(always)]
pub(super) fn take_string<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let len = varint::take(bytes) as usize;
    bytes.split_off(..len).expect("a whole string")
}

/// A run of neighbouring entries, deleted ones included.
#[derive(Clone)]
pub(super) struct Run<'a> {
    pub node: &'a [u8],
    pub base: Id,
    pub rest: &'a [u8],
}

impl<'a> Iterator for Run<'a> {
    type Item = Entry<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Entry<'a>> {
        if self.rest.is_empty() {
            return None;
        }
        let body = take_string(&mut self.rest);
        self.rest = &self.rest[varint::size(body.len() as u64)..];
        Some(Entry::parse(self.node, self.base, body))
    }
}

impl DoubleEndedIterator for Run<'_> {
    #[inline(always)]
    fn next_back(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        let size = varint::take_last(&mut self.rest);
        let (before, body) = self.rest.split_at(self.rest.len() - size as usize);
        self.rest = &before[..before.len() - varint::size(size)];
        Some(Entry::parse(self.node, self.base, body))
    }
}
