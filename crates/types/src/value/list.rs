//! The list: a single node while it is small, which OBJECT ENCODING calls a listpack, and a
//! quicklist of such nodes beyond that.

use crate::encoding::quicklist::{Node, NodeBuilder, Nodes, Quicklist};
use minium_base::bytes;
use minium_base::memory::footprint;
use std::ops::{ControlFlow, Range};

pub use crate::encoding::quicklist::{End, LONGEST_ELEMENT, Limit};

/// What Redis's listpack takes besides its elements.
const EMPTY_WEIGHT: usize = 7;

/// No element is longer than `LONGEST_ELEMENT`.
#[derive(Clone)]
pub struct List(Form);

#[derive(Clone)]
enum Form {
    Small(Node),
    Large(Box<Quicklist>),
}

impl Default for List {
    fn default() -> Self {
        Self(Form::Small(Node::default()))
    }
}

impl List {
    pub fn encoding(&self) -> &'static str {
        match self.0 {
            Form::Small(_) => "listpack",
            Form::Large(_) => "quicklist",
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match &self.0 {
            Form::Small(node) => node.heap_bytes(),
            Form::Large(quicklist) => footprint(size_of::<Quicklist>()) + quicklist.heap_bytes(),
        }
    }

    pub(crate) fn large(&self) -> Option<&Quicklist> {
        if let Form::Large(large) = &self.0 { Some(large) } else { None }
    }

    pub(crate) fn large_mut(&mut self) -> Option<&mut Quicklist> {
        if let Form::Large(large) = &mut self.0 { Some(large) } else { None }
    }

    pub(super) fn relocate_piece(&mut self, cursor: &mut u64) -> Option<usize> {
        let Form::Large(large) = &mut self.0 else { return None };
        large.relocate_piece(cursor)
    }

    pub fn allocations(&self) -> usize {
        match &self.0 {
            Form::Small(_) => 1,
            Form::Large(quicklist) => 2 + quicklist.nodes().len(),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Form::Small(node) => node.len(),
            Form::Large(quicklist) => quicklist.len(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Shows `visit` the elements at `indexes`, which all exist. They cannot be lent for longer,
    /// since they may be compressed.
    #[inline]
    pub fn visit(&self, indexes: Range<usize>, mut visit: impl FnMut(&[u8])) {
        match &self.0 {
            Form::Small(node) => node.visit(indexes, &mut visit),
            Form::Large(quicklist) => quicklist.visit(indexes, visit),
        }
    }

    /// The elements at `indexes`, all at once. They are copied into `bytes`.
    pub fn collect<'a>(&self, indexes: Range<usize>, bytes: &'a mut Vec<u8>) -> Vec<&'a [u8]> {
        let (mut lens, start) = (Vec::with_capacity(indexes.len()), bytes.len());
        self.visit(indexes, |element| {
            lens.push(element.len());
            bytes::append(bytes, [element]);
        });
        let mut rest = &bytes[start..];
        lens.into_iter().map(|len| rest.split_off(..len).expect("it was copied")).collect()
    }

    /// Shows `visit` the index of each element that equals `needle`, among the `span` nearest to `end`.
    pub fn search(
        &self,
        end: End,
        needle: &[u8],
        span: usize,
        mut visit: impl FnMut(usize) -> ControlFlow<()>,
    ) {
        let (mut only, mut nodes) = match &self.0 {
            Form::Small(node) => (Some(node), Nodes::default()),
            Form::Large(quicklist) => (None, quicklist.nodes()),
        };
        let mut passed = 0;
        while passed < span
            && let Some(node) = only.take().or_else(|| nodes.next_at(end))
        {
            let node = node.plain();
            if node.may_hold(needle) {
                let mut elements = node.iter();
                for distance in passed..span.min(passed + node.len()) {
                    if elements.next_at(end).is_some_and(|element| bytes::equal(element, needle)) {
                        let index =
                            if end == End::Front { distance } else { self.len() - 1 - distance };
                        if visit(index).is_break() {
                            return;
                        }
                    }
                }
            }
            passed += node.len();
        }
    }

    /// Adds `elements` one after another, so that at the front they end up reversed.
    #[inline(always)]
    pub fn push(&mut self, end: End, elements: &[&[u8]], limit: Limit) {
        self.grow_for(elements, limit);
        match &mut self.0 {
            // A small list's limit is on its weight, which its size can exceed.
            Form::Small(node) => elements.iter().for_each(|new| node.push(end, new, usize::MAX)),
            Form::Large(quicklist) => {
                elements.iter().for_each(|new| quicklist.push(end, new, limit))
            }
        }
    }

    /// Removes up to `count` elements, showing each to `visit`.
    #[inline]
    pub fn pop(&mut self, end: End, count: usize, limit: Limit, visit: impl FnMut(&[u8])) {
        match &mut self.0 {
            Form::Small(node) => node.pop(end, count, visit),
            Form::Large(quicklist) => quicklist.pop(end, count, limit, visit),
        }
        self.shrink(limit);
    }

    /// Keeps only the elements at `indexes`.
    pub fn trim(&mut self, indexes: Range<usize>, limit: Limit) {
        for (end, count) in [(End::Back, self.len() - indexes.end), (End::Front, indexes.start)] {
            match &mut self.0 {
                Form::Small(node) => node.pop(end, count, |_| {}),
                Form::Large(quicklist) => quicklist.discard(end, count, limit),
            }
        }
        self.shrink(limit);
    }

    pub fn insert(&mut self, index: usize, element: &[u8], limit: Limit) {
        self.splice(index..index, element, limit);
    }

    pub fn set(&mut self, index: usize, element: &[u8], limit: Limit) {
        self.splice(index..index + 1, element, limit);
        self.shrink(limit);
    }

    fn splice(&mut self, indexes: Range<usize>, element: &[u8], limit: Limit) {
        self.grow_for(&[element], limit);
        match &mut self.0 {
            Form::Small(node) => node.splice(indexes, element),
            Form::Large(quicklist) => quicklist.splice(indexes, element, limit),
        }
    }

    /// Removes the `most` elements nearest to `end` that equal `needle`, and counts them.
    pub fn remove_equal(&mut self, end: End, needle: &[u8], most: usize, limit: Limit) -> usize {
        if let Some(quicklist) = self.large().filter(|_| most > 0) {
            quicklist.before_remove_equal(needle, || {
                let mut found = Vec::new();
                self.search(end, needle, self.len(), |index| {
                    found.push(index);
                    if found.len() < most {
                        ControlFlow::Continue(())
                    } else {
                        ControlFlow::Break(())
                    }
                });
                found
            });
        }
        let removed = match &mut self.0 {
            Form::Small(node) => node.remove_equal(end, needle, most),
            Form::Large(quicklist) => quicklist.remove_equal(end, needle, most, limit),
        };
        if removed > 0 {
            self.shrink(limit);
        }
        removed
    }

    /// Changes form if `elements` would not fit, by Redis's estimate, which leaves out their framing.
    #[inline(always)]
    fn grow_for(&mut self, elements: &[&[u8]], limit: Limit) {
        if let Form::Small(node) = &mut self.0 {
            let added: usize = elements.iter().map(|element| element.len()).sum();
            if !limit.allows(EMPTY_WEIGHT + node.weight() + added, node.len() + elements.len()) {
                std::hint::cold_path();
                self.0 = Form::Large(Box::new(std::mem::take(node).into()));
            }
        }
    }

    /// Changes back only at half the limit, so that a list that hovers there is not copied each time.
    #[inline(always)]
    fn shrink(&mut self, limit: Limit) {
        let half = match limit.elements {
            usize::MAX => Limit { bytes: limit.bytes / 2, ..limit },
            elements => Limit { elements: elements / 2, ..limit },
        };
        if let Form::Large(quicklist) = &self.0
            && half.allows(EMPTY_WEIGHT + quicklist.weight(), quicklist.len())
        {
            std::hint::cold_path();
            self.0 = Form::Small(Node::concat(quicklist.nodes()));
        }
    }

    /// Starts to load what an operation at `end` needs, one step further in each round.
    #[inline(always)]
    pub fn prefetch(&self, end: End, round: u8) {
        match &self.0 {
            Form::Small(node) if round == 0 => node.prefetch_header(),
            Form::Small(node) => node.prefetch_end(end),
            Form::Large(quicklist) => quicklist.prefetch(end, round),
        }
    }
}

/// Makes the list that pushing each element at the back would, a whole node at a time.
pub struct Builder {
    limit: Limit,
    last: NodeBuilder,
    /// The nodes before the last, once the list is too large for one.
    earlier: Option<Box<Quicklist>>,
}

impl Builder {
    /// `bytes` is a guess at the size of all the elements.
    pub fn new(limit: Limit, bytes: usize) -> Self {
        Self { limit, last: NodeBuilder::with_capacity(bytes.min(8 << 10)), earlier: None }
    }

    #[inline(always)]
    pub fn push(&mut self, element: &[u8]) {
        let Self { limit, last, earlier } = self;
        if earlier.is_none()
            && !limit.allows(EMPTY_WEIGHT + last.weight + element.len(), last.len + 1)
        {
            *earlier = Some(Box::default());
        }
        if let Some(earlier) = earlier
            && !limit.allows(last.size_with(element), last.len + 1)
            && last.len > 0
        {
            earlier.push_node(End::Back, last.take(), *limit);
        }
        last.push(element);
    }

    pub fn finish(mut self) -> List {
        let last = self.last.take();
        let Some(mut quicklist) = self.earlier else { return List(Form::Small(last)) };
        quicklist.push_node(End::Back, last, self.limit);
        List(Form::Large(quicklist))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use minium_base::config::Config;

    #[test]
    fn a_built_list_is_like_one_that_was_pushed() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut limit = Limit::of(&Config::default());
            (limit.bytes, limit.compress_depth) = (random.usize(40..600), random.usize(..3));
            let (mut builder, mut pushed) = (Builder::new(limit, 0), List::default());
            let longest = [3, 30, 700][random.usize(..3)];
            for _ in 0..random.usize(1..60) {
                let element = vec![random.u8(b'0'..=b'b'); random.usize(..longest)];
                builder.push(&element);
                pushed.push(End::Back, &[&element], limit);
            }
            let [built, pushed] = [builder.finish(), pushed].map(|mut list| {
                list.push(End::Front, &[b"first"], limit);
                list.push(End::Back, &[b"last"], limit);
                let mut elements = Vec::new();
                list.visit(0..list.len(), |element| elements.push(element.to_vec()));
                (list.encoding(), elements)
            });
            assert_eq!(built, pushed, "seed {seed}");
        }
    }
}
