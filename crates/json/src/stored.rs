//! A document as a key's value, and as RedisJSON stores it.
//!
//! | Version | Written by | Parts |
//! |---|---|---|
//! | 0 | RedisJSON 1 | For each value, its kind and then its content |
//! | 2 | Previews of RedisJSON 2 | The text, and what index it was in |
//! | 3 | RedisJSON 2 and Redis up to 8.6; minium, since all that came later read it | The text |
//! | 4 | Redis 8.8 | CBOR |

use crate::document::{Document, Root};
use crate::packed::{self, ARRAY, FALSE, NULL, Number, OBJECT, TRUE, Tape};
use crate::parse::{Parsed, close_object};
use crate::text::{Slices, write_minified};
use crate::{MAX_DEPTH, cbor};
use minium_types::module::{
    Cursor, FrozenModule, Loaded, ModuleType, ModuleValue, Progress, Reader, Writer,
};

/// The one that is written, and the one that is only read.
pub static TYPES: [ModuleType; 2] = [
    ModuleType { name: "ReJSON-RL", versions: 0..=3, load, logged_errors: &[] },
    ModuleType { name: "ReJSON-RL", versions: 4..=4, load, logged_errors: &[] },
];

/// Text takes longer to write than bytes take to copy.
const SLICE_BYTES: usize = 32 << 10;
const PIECES_MOVED_AT_ONCE: usize = 32;

/// As in RedisJSON, it adds nothing to a digest.
impl ModuleValue for Document {
    fn module_type(&self) -> &'static ModuleType {
        &TYPES[0]
    }

    fn heap_bytes(&self) -> usize {
        self.memory()
    }

    fn allocations(&self) -> usize {
        1 + 2 * self.pieces()
    }

    fn copy(&self) -> Box<dyn ModuleValue> {
        let mut copy = self.clone();
        copy.relocate(0..usize::MAX);
        Box::new(copy)
    }

    fn relocate_piece(&mut self, cursor: &mut u64) -> Option<usize> {
        let first = Some(*cursor as usize).filter(|&first| first < self.pieces())?;
        *cursor += PIECES_MOVED_AT_ONCE as u64;
        Some(self.relocate(first..*cursor as usize))
    }

    fn save(&self, out: &mut dyn Writer, cursor: &mut Cursor) -> Progress {
        if let Root::Packed(_) = self.0 {
            let mut text = Vec::with_capacity(2 * self.memory());
            write_minified(&mut text, self.root());
            out.string(&text);
            return Progress::Done;
        }
        let save = cursor.state::<Option<Save>>().get_or_insert_with(|| Save::of(self));
        save.save(self, out)
    }

    fn freeze(&mut self) -> Option<Box<dyn FrozenModule>> {
        matches!(self.0, Root::Branch(_)).then(|| Box::new(Save::of(self)) as _)
    }
}

/// The text's length comes before it, so a long text is gone through twice.
struct Save {
    /// `None` once it has ended.
    measuring: Option<Slices>,
    len: usize,
    writing: Slices,
}

impl Save {
    fn of(document: &Document) -> Self {
        let Root::Branch(branch) = &document.0 else { unreachable!("a large document") };
        Self { measuring: Some(Slices::of(branch)), len: 0, writing: Slices::of(branch) }
    }
}

impl FrozenModule for Save {
    fn save(&mut self, _: &dyn ModuleValue, out: &mut dyn Writer) -> Progress {
        let mut text = Vec::new();
        let Some(measuring) = &mut self.measuring else {
            let is_done = self.writing.write(&mut text, SLICE_BYTES);
            out.string_piece(&text);
            return if is_done { Progress::Done } else { Progress::More };
        };
        let is_measured = measuring.write(&mut text, SLICE_BYTES);
        self.len += text.len();
        if is_measured && self.len <= SLICE_BYTES {
            out.string(&text);
            return Progress::Done;
        } else if is_measured {
            out.begin_string(self.len);
            self.measuring = None;
        }
        Progress::More
    }
}

fn load(input: &mut dyn Reader, version: u16) -> Loaded {
    match load_packed(input, version) {
        Some(value) => Ok(Box::new(Document::from_packed(&value))),
        None => Err("a JSON document is damaged"),
    }
}

fn load_packed(input: &mut dyn Reader, version: u16) -> Option<Tape> {
    match version {
        0 => {
            let mut tape = Tape::new();
            load_node(input, &mut tape, 0).map(|()| tape)
        }
        2 | 3 => {
            let text = input.string()?;
            if version == 2 && input.unsigned()? > 0 {
                input.string().and_then(|_| input.string())?;
            }
            Some(Parsed::new(&text).ok()?.tape)
        }
        4 => cbor::pack(&input.string()?),
        _ => None,
    }
}

fn load_node(input: &mut dyn Reader, tape: &mut Tape, depth: usize) -> Option<()> {
    let load_string = |input: &mut dyn Reader, tape: &mut Tape| {
        packed::put_string(tape, String::from_utf8(input.string()?).ok()?.as_bytes());
        Some(())
    };
    match input.unsigned()? {
        0x01 => tape.push(NULL),
        0x02 => load_string(input, tape)?,
        0x04 => {
            packed::put_number(tape, Number::Float(input.double().filter(|it| it.is_finite())?))
        }
        0x08 => packed::put_number(tape, Number::Integer(input.unsigned()? as i64)),
        0x10 => tape.push(if input.string()?.starts_with(b"1") { TRUE } else { FALSE }),
        0x20 if depth < MAX_DEPTH => {
            let (start, count) = (packed::open(tape, OBJECT), input.unsigned()?);
            for _ in 0..count {
                input.unsigned().filter(|&kind| kind == 0x80)?;
                load_string(input, tape)?;
                load_node(input, tape, depth + 1)?;
            }
            close_object(tape, start, count as usize);
        }
        0x40 if depth < MAX_DEPTH => {
            let (start, count) = (packed::open(tape, ARRAY), input.unsigned()?);
            (0..count).try_for_each(|_| load_node(input, tape, depth + 1))?;
            packed::close(tape, start, count as usize);
        }
        _ => return None,
    }
    Some(())
}
