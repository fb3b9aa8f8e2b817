//! A sketch's table of bytes, which a snapshot reads as it was while commands go on changing it.

use minium_base::memory::footprint;
use minium_types::frozen::{Freezable, Patches, Tracker, View};
use minium_types::module::{Cursor, FrozenModule, ModuleValue, Progress, SLICE_BYTES, Writer};
use std::any::Any;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::ops::{Deref, Range};

#[derive(Clone, Default)]
pub struct Cells {
    bytes: Vec<u8>,
    tracker: Tracker<Self>,
}

impl Cells {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, tracker: Tracker::default() }
    }

    pub fn heap_bytes(&self) -> usize {
        footprint(self.bytes.capacity())
    }

    #[inline]
    pub fn edit(&mut self, range: Range<usize>) -> &mut [u8] {
        self.tracker.tell(|patches| patches.keep(&self.bytes, range.clone()));
        &mut self.bytes[range]
    }

    /// The table as little-endian numbers of 32 bits.
    #[inline]
    pub fn word(&self, index: usize) -> u32 {
        u32::from_le_bytes(self.bytes.as_chunks().0[index])
    }

    #[inline]
    pub fn set_word(&mut self, index: usize, word: u32) {
        self.edit(4 * index..4 * index + 4).copy_from_slice(&word.to_le_bytes());
    }

    /// New bytes are zeros.
    pub fn resize(&mut self, len: usize) {
        if len < self.len() {
            // A snapshot keeps the old table.
            return *self = Self::new(self.bytes[..len].to_vec());
        }
        if len > self.bytes.capacity() {
            self.bytes.reserve_exact((len - self.len()).max(len / 16));
        }
        self.bytes.resize(len, 0);
    }
}

impl Deref for Cells {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Freezable for Cells {
    type Walk = Patches;

    fn tracker(&mut self) -> &mut Tracker<Self> {
        &mut self.tracker
    }
}

impl Drop for Cells {
    fn drop(&mut self) {
        self.leave_to_walk();
    }
}

/// Of a stored form.
pub enum Part {
    Unsigned(u64),
    Double(f64),
    String(Vec<u8>),
    /// A string of the next so many cells.
    Cells(usize),
}

/// A sketch that is mostly one table.
pub trait Tabular: ModuleValue + Sized {
    fn cells(&self) -> &Cells;
    fn cells_mut(&mut self) -> &mut Cells;
    fn parts(&self) -> Vec<Part>;

    fn save_slice(&self, out: &mut dyn Writer, cursor: &mut Cursor) -> Progress {
        let begin = || (Rest::of(self), Patches::new(self.cells().len()));
        let (rest, patches) = cursor.state::<Option<(Rest, Patches)>>().get_or_insert_with(begin);
        rest.write(out, self.cells(), patches)
    }

    fn start_frozen_save(&mut self) -> Option<Box<dyn FrozenModule>> {
        let patches = Patches::new(self.cells().len());
        let view = self.cells_mut().start_walk(patches);
        Some(Box::new(Frozen::<Self> { rest: Rest::of(self), view, sketch: PhantomData }))
    }

    fn end_frozen_save(&mut self) {
        self.cells_mut().thaw();
    }
}

/// What is still to be written.
struct Rest {
    /// Of a string that has been begun.
    cells: usize,
    parts: VecDeque<Part>,
}

impl Rest {
    fn of(sketch: &impl Tabular) -> Self {
        Self { cells: 0, parts: sketch.parts().into() }
    }

    fn write(&mut self, out: &mut dyn Writer, cells: &[u8], patches: &mut Patches) -> Progress {
        let mut written = 0;
        while written < SLICE_BYTES {
            if self.cells > 0 {
                let len = self.cells.min(SLICE_BYTES);
                out.string_piece(&patches.read(cells, len));
                (self.cells, written) = (self.cells - len, written + len);
                continue;
            }
            match self.parts.pop_front() {
                None => return Progress::Done,
                Some(Part::Unsigned(number)) => out.unsigned(number),
                Some(Part::Double(number)) => out.double(number),
                Some(Part::String(string)) => {
                    out.string(&string);
                    written += string.len();
                }
                Some(Part::Cells(len)) => {
                    out.begin_string(len);
                    self.cells = len;
                }
            }
            written += 64;
        }
        Progress::More
    }
}

struct Frozen<T> {
    rest: Rest,
    view: View<Cells>,
    sketch: PhantomData<T>,
}

impl<T: Tabular> FrozenModule for Frozen<T> {
    fn save(&mut self, live: &dyn ModuleValue, out: &mut dyn Writer) -> Progress {
        let live = (live as &dyn Any).downcast_ref().map(T::cells);
        self.view.read(live, |patches, cells| self.rest.write(out, cells, patches))
    }
}

/// Implements `ModuleValue` for a `Tabular` with a `TYPE` beside it, and a method `other_memory`
/// that gives the bytes and the allocations that it has beyond its table.
macro_rules! module_value {
    ($sketch:ty) => {
        const _: () = {
            use minium_types::module::{Cursor, FrozenModule, ModuleValue, Progress, Writer};

            /// As in RedisBloom, it adds nothing to a digest.
            impl ModuleValue for $sketch {
                fn module_type(&self) -> &'static ModuleType {
                    &TYPE
                }

                fn heap_bytes(&self) -> usize {
                    self.cells().heap_bytes() + self.other_memory().0
                }

                fn allocations(&self) -> usize {
                    1 + self.other_memory().1
                }

                fn copy(&self) -> Box<dyn ModuleValue> {
                    Box::new(self.clone())
                }

                fn save(&self, out: &mut dyn Writer, cursor: &mut Cursor) -> Progress {
                    self.save_slice(out, cursor)
                }

                fn freeze(&mut self) -> Option<Box<dyn FrozenModule>> {
                    self.start_frozen_save()
                }

                fn thaw(&mut self) {
                    self.end_frozen_save();
                }
            }
        };
    };
}

pub(crate) use module_value;
