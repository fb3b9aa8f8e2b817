//! Writes a large value as it was at one instant, a slice at a time, while it goes on changing.

use super::encode::{write_earliest_deadline, write_field};
use super::listpack::Builder;
use super::{Output, array, module, stream};
use crate::encoding::lzf;
use crate::frozen::{Frozen, Part};
use crate::module::FrozenModule;
use crate::value::array::Array;
use crate::value::hash::Hash;
use crate::value::stream::{FrozenPending, Stream};
use crate::value::{Collection, Module, Value};
use minium_base::UnixMs;
use std::collections::VecDeque;
use std::ops::Range;

const PENDING_PER_SLICE: usize = 2048;
/// A shorter list of pending entries is written as the stream is frozen.
const MAX_PENDING_AT_ONCE: usize = 32;

pub struct FrozenSlices {
    has_started: bool,
    /// What is left to write, in order.
    steps: VecDeque<Step>,
    /// Of a hash's fields.
    earliest_deadline: Option<UnixMs>,
    array_cursor: Option<u64>,
    string: Option<StringLengths>,
}

enum Step {
    Parts(Frozen),
    Module(Box<dyn FrozenModule>),
    Bytes(Vec<u8>),
    Pending(FrozenPending),
}

/// These go before a string's slices, but the second is known only after the last.
struct StringLengths {
    plain: usize,
    compressed: Option<usize>,
}

impl FrozenSlices {
    /// `None` for a form that cannot be frozen. `out` says how it is to be written, and is left empty.
    /// Call `Value::thaw` when it is over.
    pub fn of(value: &mut Value, out: &mut Output) -> Option<Self> {
        let mut slices = Self {
            has_started: false,
            steps: VecDeque::new(),
            earliest_deadline: Hash::of(value).and_then(Hash::next_deadline),
            array_cursor: Array::of(value).map(Array::cursor),
            string: value.string().map(|it| StringLengths { plain: it.len(), compressed: None }),
        };
        slices.steps.push_back(match value {
            Value::Module(module) => Step::Module(module.0.freeze()?),
            _ => Step::Parts(Frozen::of(value)?),
        });
        if let Value::Stream(value) = value {
            let gaps = stream::encode_rest(out, value, MAX_PENDING_AT_ONCE);
            let (rest, mut start) = (std::mem::take(&mut out.bytes), 0);
            for gap in gaps {
                let pending = value.freeze_pending(&gap.group, gap.consumer.as_deref());
                let before = rest[std::mem::replace(&mut start, gap.offset)..gap.offset].to_vec();
                slices.steps.extend([Step::Bytes(before), Step::Pending(pending)]);
            }
            slices.steps.push_back(Step::Bytes(rest[start..].to_vec()));
        }
        Some(slices)
    }

    /// See `Frozen::before_edit`.
    pub fn before_edit(&mut self, string: &[u8], changed: Range<usize>) {
        if let Some(Step::Parts(frozen)) = self.steps.front_mut() {
            frozen.before_edit(string, changed);
        }
    }

    /// Says whether that was the last. A step that is over is given to `spent`, since it may own much.
    pub fn write_next(
        &mut self,
        out: &mut Output,
        value: &Value,
        spent: impl FnOnce(Box<dyn Send>),
    ) -> bool {
        let is_first = !std::mem::replace(&mut self.has_started, true);
        let is_step_over = match self.steps.front_mut().expect("it is not done") {
            Step::Parts(frozen) => {
                if is_first && self.string.is_none() {
                    write_earliest_deadline(out, self.earliest_deadline);
                    out.count(frozen.len());
                    self.array_cursor.inspect(|&cursor| array::encode_cursor(out, cursor));
                }
                let mut pack = Builder::default();
                frozen.read(value, |part| match part {
                    Part::Bytes(bytes) => {
                        self.string.iter_mut().for_each(|it| it.write(out, bytes, is_first))
                    }
                    Part::Element(element) => out.string(element),
                    Part::Scored(member, score) => {
                        out.string(member);
                        out.raw(&score.to_le_bytes());
                    }
                    Part::Field(field) => write_field(out, field, self.earliest_deadline),
                    Part::Indexed(index, value) => array::encode_element(out, index, value),
                    Part::Node(node) => stream::encode_node(out, node, &mut pack),
                })
            }
            Step::Module(frozen) => {
                let live = &*Module::of(value).expect("a value keeps its type").0;
                module::encode_with(out, live, is_first, |out| frozen.save(live, out))
            }
            Step::Bytes(bytes) => {
                out.raw(bytes);
                true
            }
            Step::Pending(pending) => {
                let live = Stream::of(value).expect("a value keeps its type");
                pending.read(live, PENDING_PER_SLICE, |id, it| stream::encode_pending(out, id, it))
            }
        };
        if is_step_over
            && let Some(step @ (Step::Parts(_) | Step::Module(_) | Step::Pending(_))) =
                self.steps.pop_front()
        {
            spent(Box::new(step));
        }
        self.steps.is_empty()
    }

    /// Writes what belongs before the first slice, once the last has been written.
    pub fn write_head(&self, out: &mut Output) {
        match self.string {
            Some(StringLengths { plain, compressed: Some(stored) }) => {
                out.compressed_head(stored, plain)
            }
            Some(StringLengths { plain, compressed: None }) => out.count(plain),
            None => {}
        }
    }
}

impl StringLengths {
    /// The first slice decides whether all are compressed.
    fn write(&mut self, out: &mut Output, slice: &[u8], is_first: bool) {
        let start = out.bytes.len();
        if self.compressed.is_some() || is_first && out.compresses {
            lzf::compress(slice, &mut out.bytes);
            let stored = out.bytes.len() - start;
            if !is_first || stored < slice.len() {
                *self.compressed.get_or_insert(0) += stored;
                return;
            }
            out.bytes.truncate(start);
        }
        out.raw(slice);
    }
}
