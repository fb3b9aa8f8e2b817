//! A run of list elements in one buffer, with room to grow at both ends.
//!
//! ```text
//! 0       4     8     12       16       start                     end
//! | start | end | len | weight | spare  | element | element | ... | spare |
//!
//! under 255 bytes:  | length | bytes | length |
//! longer:           | 0xFF | length: u32 | bytes | length: u32 | 0xFF |
//! ```
//!
//! The spare room makes a push or a pop at either end cost only its own bytes, where a listpack
//! would move all the others. An empty node may have no buffer at all.
//!
//! A compressed node can only be measured, copied and expanded:
//!
//! ```text
//! | 0 | bytes of elements | len | weight | bytes of LZF: u32 | LZF ... |
//! ```

use super::End;
use crate::encoding::lzf;
use minium_base::bytes::{self, WINDOW};
use minium_base::memory::footprint;
use minium_base::{integer, prefetch};
use std::borrow::Cow;
use std::ops::Range;

const HEADER: usize = 16;
const LONG: u8 = 0xFF;
const LONG_FRAME: usize = 5;
/// A node of one longer element is left plain, since each use of it would be a stall.
const LARGEST_COMPRESSED: usize = 256 << 10;

/// Two such elements, which an insertion puts in one node for a moment, still have 32-bit offsets.
pub const LONGEST_ELEMENT: usize = (1 << 31) - (1 << 20);

#[derive(Clone, Default)]
pub struct Node(Box<[u8]>);

#[derive(Clone, Copy, Default)]
struct Header {
    start: usize,
    end: usize,
    len: usize,
    weight: usize,
}

impl Node {
    /// An empty node of about `size` bytes, all of its room being for pushes at `end`.
    pub fn with_room(size: usize, end: End) -> Self {
        let mut node = Self(vec![0; footprint(size.max(HEADER))].into());
        let start = if end == End::Front { node.0.len() } else { HEADER };
        node.set_header(Header { start, end: start, len: 0, weight: 0 });
        node
    }

    /// A node with no more room than it needs. `pieces` are framed elements.
    fn joined(pieces: &[&[u8]], len: usize, weight: usize) -> Self {
        let end = HEADER + pieces.iter().map(|piece| piece.len()).sum::<usize>();
        let mut buffer = Vec::with_capacity(footprint(end));
        buffer.resize(HEADER, 0);
        pieces.iter().for_each(|piece| buffer.extend_from_slice(piece));
        buffer.resize(footprint(end), 0);
        let mut node = Self(buffer.into());
        node.set_header(Header { start: HEADER, end, len, weight });
        node
    }

    #[inline(always)]
    fn header(&self) -> Header {
        let Some(header) = self.0.first_chunk::<HEADER>() else { return Header::default() };
        let field = |at: usize| u32::from_ne_bytes(header.as_chunks().0[at]) as usize;
        Header { start: field(0), end: field(1), len: field(2), weight: field(3) }
    }

    #[inline(always)]
    fn set_header(&mut self, Header { start, end, len, weight }: Header) {
        let fields = [start, end, len, weight].map(|field| (field as u32).to_ne_bytes());
        self.0[..HEADER].copy_from_slice(fields.as_flattened());
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.header().len
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes that the elements would take in Redis's listpack, which its thresholds go by.
    #[inline(always)]
    pub fn weight(&self) -> usize {
        self.header().weight
    }

    /// The bytes that the node would take without spare room.
    #[inline(always)]
    pub fn size(&self) -> usize {
        HEADER + self.header().end - self.header().start
    }

    #[inline(always)]
    pub fn heap_bytes(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    pub fn iter(&self) -> Elements<'_> {
        Elements(&self.0[self.header().start..self.header().end])
    }

    /// Walks to `index` from the nearer end.
    #[inline]
    pub fn iter_from(&self, index: usize) -> Elements<'_> {
        let (all, after) = (self.iter(), self.len() - index);
        if index <= after {
            all.without(End::Front, index)
        } else {
            Elements(&all.0[all.clone().without(End::Back, after).0.len()..])
        }
    }

    /// A plain loop, since iterator adapters keep `visit` from being inlined.
    #[inline(always)]
    pub fn visit(&self, indexes: Range<usize>, visit: &mut impl FnMut(&[u8])) {
        let mut elements = self.iter_from(indexes.start);
        for _ in indexes {
            visit(elements.next().expect("the indexes exist"));
        }
    }

    /// False only if no element equals `needle`. It is much quicker than a walk.
    #[inline]
    pub fn may_hold(&self, needle: &[u8]) -> bool {
        let (framed, len) = (self.iter().0, needle.len());
        let can_sift = (1..LONG as usize).contains(&len) && framed.len() >= len + WINDOW;
        !can_sift || bytes::find_tagged(framed, len as u8, needle, |_| true).is_some()
    }

    /// The buffer grows past `ceiling` bytes only as far as it must.
    #[inline(always)]
    pub fn push(&mut self, end: End, element: &[u8], ceiling: usize) {
        self.push_growing(end, element, 0..ceiling);
    }

    /// Like `push`. A buffer that must grow gets at least the start of `sizes`.
    #[inline(always)]
    pub fn push_growing(&mut self, end: End, element: &[u8], sizes: Range<usize>) {
        let (mut header, size) = (self.header(), framed_len(element));
        if self.room(end) < size {
            self.make_room(end, size, sizes);
            header = self.header();
        }
        let place = if end == End::Front {
            header.start -= size;
            header.start
        } else {
            header.end += size;
            header.end - size
        };
        frame(element, &mut self.0[place..place + size]);
        self.set_header(Header {
            len: header.len + 1,
            weight: header.weight + weigh(element),
            ..header
        });
    }

    #[inline(always)]
    fn room(&self, end: End) -> usize {
        match end {
            End::Front => self.header().start.saturating_sub(HEADER),
            End::Back => self.0.len() - self.header().end,
        }
    }

    #[cold]
    fn make_room(&mut self, end: End, size: usize, sizes: Range<usize>) {
        let (old, used) = (self.header(), self.size() - HEADER);
        let needed = self.size() + size;
        let roomy = footprint((needed + used / 4).max(sizes.start).min(sizes.end).max(needed));
        let spare = roomy.max(self.0.len()) - needed;
        // The other end keeps some of its room, or pushes at alternate ends would each move everything.
        let kept = self.room(end.opposite()).min(spare / 2);
        let start = HEADER + if end == End::Front { size + spare - kept } else { kept };
        if roomy > self.0.len() {
            let mut buffer = Vec::with_capacity(roomy);
            buffer.resize(start, 0);
            buffer.extend_from_slice(self.iter().0);
            buffer.resize(roomy, 0);
            self.0 = buffer.into();
        } else {
            self.0.copy_within(old.start..old.end, start);
        }
        self.set_header(Header { start, end: start + used, ..old });
    }

    #[inline(always)]
    pub fn is_compressed(&self) -> bool {
        self.header().start == 0 && !self.is_empty()
    }

    /// Does nothing unless that saves memory.
    pub fn compress(&mut self) {
        if self.is_compressed() || self.size() > LARGEST_COMPRESSED {
            return;
        }
        let (old, framed) = (self.header(), self.iter().0);
        let mut packed = Vec::with_capacity(framed.len());
        if lzf::compress_if_shorter(framed, &mut packed) {
            let mut node = Self::joined(&[&(packed.len() as u32).to_ne_bytes(), &packed], 0, 0);
            node.set_header(Header { start: 0, end: framed.len(), ..old });
            if node.heap_bytes() < footprint(self.size()) {
                *self = node;
            }
        }
    }

    /// The node itself, or an expanded copy if it is compressed.
    #[inline(always)]
    pub fn plain(&self) -> Cow<'_, Self> {
        if self.is_compressed() { Cow::Owned(self.expanded()) } else { Cow::Borrowed(self) }
    }

    #[inline]
    pub fn expand(&mut self) {
        if self.is_compressed() {
            *self = self.expanded();
        }
    }

    #[cold]
    fn expanded(&self) -> Self {
        let (stored, rest) = self.0[HEADER..].split_first_chunk().expect("it is compressed");
        let packed = &rest[..u32::from_ne_bytes(*stored) as usize];
        let framed = lzf::expand(packed, self.header().end).expect("it was compressed here");
        Self::joined(&[&framed], self.len(), self.weight())
    }

    /// Gives back the spare room.
    pub fn tighten(&mut self) {
        if footprint(self.size()) < self.0.len() {
            *self = Self::joined(&[self.iter().0], self.len(), self.weight());
        }
    }

    /// Removes up to `count` elements, showing each to `visit`.
    #[inline(always)]
    pub fn pop(&mut self, end: End, count: usize, mut visit: impl FnMut(&[u8])) {
        if self.is_empty() {
            return;
        }
        let (mut header, mut rest) = (self.header(), self.iter());
        for element in std::iter::from_fn(|| rest.next_at(end)).take(count) {
            visit(element);
            header.len -= 1;
            header.weight -= weigh(element);
        }
        match end {
            End::Front => header.start = header.end - rest.0.len(),
            End::Back => header.end = header.start + rest.0.len(),
        }
        self.set_header(header);
        if header.len > 0 && self.size() + 64 < self.0.len() / 4 {
            self.tighten();
        }
    }

    /// Replaces the elements at `indexes` with `element`.
    pub fn splice(&mut self, indexes: Range<usize>, element: &[u8]) {
        let (mut header, all) = (self.header(), self.iter().0);
        let from_start = self.iter_from(indexes.start);
        let after = from_start.clone().without(End::Front, indexes.len()).0;
        let cut = all.len() - from_start.0.len()..all.len() - after.len();
        header.len = header.len + 1 - indexes.len();
        header.weight = header.weight + weigh(element) - Elements(&all[cut.clone()]).weight();
        if framed_len(element) == cut.len() {
            frame(element, &mut self.0[header.start..][cut]);
            return self.set_header(header);
        }
        let mut frames = [0; 2 * LONG_FRAME];
        let (opening, closing) = frames_of(element.len(), &mut frames);
        let pieces = [&all[..cut.start], opening, element, closing, after];
        *self = Self::joined(&pieces, header.len, header.weight);
    }

    /// A copy of the elements at `indexes`.
    pub fn slice(&self, indexes: Range<usize>) -> Self {
        let (from_start, after) = (self.iter_from(indexes.start).0, self.iter_from(indexes.end).0);
        let framed = &from_start[..from_start.len() - after.len()];
        Self::joined(&[framed], indexes.len(), Elements(framed).weight())
    }

    /// The bytes that `concat` would take.
    pub fn joint_size(&self, next: &Self) -> usize {
        self.size() + next.size() - HEADER
    }

    /// Any of `nodes` may be compressed, but the result is not.
    pub fn concat<'a>(nodes: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let plain = Vec::from_iter(nodes.clone().map(Self::plain));
        let pieces = Vec::from_iter(plain.iter().map(|node| node.iter().0));
        Self::joined(&pieces, nodes.clone().map(Self::len).sum(), nodes.map(Self::weight).sum())
    }

    /// Removes the `most` elements nearest to `end` that equal `needle`, and counts them. If
    /// there are any, the node is left plain.
    pub fn remove_equal(&mut self, end: End, needle: &[u8], most: usize) -> usize {
        let plain = self.plain();
        if !plain.may_hold(needle) {
            return 0;
        }
        // The runs of framed elements between the matches.
        let mut runs = Vec::new();
        let (mut run, mut rest) = (plain.iter().0, plain.iter());
        while runs.len() < most
            && let Some(element) = rest.next_at(end)
        {
            if bytes::equal(element, needle) {
                let beyond = rest.0.len() + framed_len(needle);
                runs.push(if end == End::Front {
                    &run[..run.len() - beyond]
                } else {
                    &run[beyond..]
                });
                run = rest.0;
            }
        }
        let removed = runs.len();
        if removed > 0 {
            runs.push(run);
            if end == End::Back {
                runs.reverse();
            }
            let weight = self.weight() - removed * weigh(needle);
            *self = Self::joined(&runs, self.len() - removed, weight);
        }
        removed
    }

    /// Starts to load the header, without waiting for it.
    #[inline(always)]
    pub fn prefetch_header(&self) {
        prefetch(self.0.as_ptr());
    }

    /// Starts to load the bytes on both sides of one end.
    #[inline(always)]
    pub fn prefetch_end(&self, end: End) {
        let edge = if end == End::Front { self.header().start } else { self.header().end };
        prefetch(self.0.as_ptr().wrapping_add(edge).wrapping_sub(32));
        prefetch(self.0.as_ptr().wrapping_add(edge + 31));
    }
}

/// Elements on their way into a node. Adding one keeps no header up to date.
#[derive(Default)]
pub struct NodeBuilder {
    framed: Vec<u8>,
    pub len: usize,
    pub weight: usize,
}

impl NodeBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { framed: Vec::with_capacity(bytes), len: 0, weight: 0 }
    }

    #[inline(always)]
    pub fn size_with(&self, element: &[u8]) -> usize {
        HEADER + self.framed.len() + framed_len(element)
    }

    #[inline(always)]
    pub fn push(&mut self, element: &[u8]) {
        if element.len() < LONG as usize {
            let frame = &[element.len() as u8];
            bytes::append(&mut self.framed, [frame, element, frame]);
        } else {
            let mut frames = [0; 2 * LONG_FRAME];
            let (opening, closing) = frames_of(element.len(), &mut frames);
            bytes::append(&mut self.framed, [opening, element, closing]);
        }
        self.len += 1;
        self.weight += weigh(element);
    }

    /// Leaves the builder empty.
    pub fn take(&mut self) -> Node {
        let node = Node::joined(&[&self.framed], self.len, self.weight);
        self.framed.clear();
        (self.len, self.weight) = (0, 0);
        node
    }
}

#[inline(always)]
pub fn framed_len(element: &[u8]) -> usize {
    element.len() + if element.len() < LONG as usize { 2 } else { 2 * LONG_FRAME }
}

/// What goes before and after an element of `len` bytes.
#[inline(always)]
fn frames_of(len: usize, frames: &mut [u8; 2 * LONG_FRAME]) -> (&[u8], &[u8]) {
    let [a, b, c, d] = (len as u32).to_le_bytes();
    if len < LONG as usize {
        frames[0] = a;
        return (&frames[..1], &frames[..1]);
    }
    *frames = [LONG, a, b, c, d, a, b, c, d, LONG];
    frames.split_at(LONG_FRAME)
}

/// Fills `target`, which has the element's framed length.
#[inline(always)]
fn frame(element: &[u8], target: &mut [u8]) {
    if let [opening, middle @ .., closing] = target
        && element.len() < LONG as usize
    {
        (*opening, *closing) = (element.len() as u8, element.len() as u8);
        return bytes::copy(element, middle);
    }
    let mut frames = [0; 2 * LONG_FRAME];
    let (opening, closing) = frames_of(element.len(), &mut frames);
    target[..LONG_FRAME].copy_from_slice(opening);
    target[LONG_FRAME..][..element.len()].copy_from_slice(element);
    target[LONG_FRAME + element.len()..].copy_from_slice(closing);
}

/// The bytes that an element takes in Redis's listpack, which packs integers.
#[inline(always)]
fn weigh(element: &[u8]) -> usize {
    let entry = match (integer::parse(element), element.len()) {
        (Some(0..=127), _) => 1,
        (Some(-4096..=4095), _) => 2,
        (Some(-0x8000..=0x7FFF), _) => 3,
        (Some(-0x80_0000..=0x7F_FFFF), _) => 4,
        (Some(-0x8000_0000..=0x7FFF_FFFF), _) => 5,
        (Some(_), _) => 9,
        (None, len @ ..64) => return len + 2,
        (None, len @ ..4096) => len + 2,
        (None, len) => len + 5,
    };
    // Its length follows it, in 7-bit digits.
    entry + entry.ilog2() as usize / 7 + 1
}

/// Framed elements, which can be taken from either end.
#[derive(Clone, Default)]
pub struct Elements<'a>(&'a [u8]);

impl<'a> Elements<'a> {
    #[inline(always)]
    pub fn next_at(&mut self, end: End) -> Option<&'a [u8]> {
        if end == End::Front { self.next() } else { self.next_back() }
    }

    #[inline(always)]
    fn without(mut self, end: End, count: usize) -> Self {
        (0..count).for_each(|_| _ = self.next_at(end));
        self
    }

    fn weight(self) -> usize {
        self.map(weigh).sum()
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        let (element, rest);
        if let [LONG, a, b, c, d, ref after @ ..] = *self.0 {
            std::hint::cold_path();
            (element, rest) = after.split_at(u32::from_le_bytes([a, b, c, d]) as usize);
            self.0 = &rest[LONG_FRAME..];
        } else {
            let (&len, after) = self.0.split_first()?;
            (element, self.0) = (&after[..len as usize], &after[len as usize + 1..]);
        }
        Some(element)
    }
}

impl<'a> DoubleEndedIterator for Elements<'a> {
    #[inline(always)]
    fn next_back(&mut self) -> Option<&'a [u8]> {
        let (before, len, frame) = match *self.0 {
            [ref before @ .., a, b, c, d, LONG] => {
                std::hint::cold_path();
                (before, u32::from_le_bytes([a, b, c, d]) as usize, LONG_FRAME)
            }
            [ref before @ .., len] => (before, len as usize, 1),
            [] => return None,
        };
        let (rest, element) = before.split_at(before.len() - len);
        self.0 = &rest[..rest.len() - frame];
        Some(element)
    }
}
