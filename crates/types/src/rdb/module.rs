//! Values of module types.
//!
//! ```text
//! | type ID | marker, part ... | end marker |
//! ```
//!
//! A marker says what kind of part follows, so a value can be passed over without its type.

use super::{Fault, Input, Output, Result, Text, ensure};
use crate::module::{self, Cursor, ModuleType, ModuleValue, Progress, Reader, Writer};
use crate::value::{Module, Value};
use std::sync::OnceLock;

pub(super) const MODULE_DATA: u8 = 247;

const END: u8 = 0;
const SIGNED: u8 = 1;
const UNSIGNED: u8 = 2;
const FLOAT: u8 = 3;
const DOUBLE: u8 = 4;
const STRING: u8 = 5;

/// Passes over any module's data, and returns its type's ID.
pub fn skip(input: &mut Input<'_>) -> Result<u64> {
    let id = input.length()?;
    loop {
        match input.length()?.try_into() {
            Ok(END) => return Ok(id),
            Ok(SIGNED | UNSIGNED) => _ = input.length()?,
            Ok(FLOAT) => _ = input.take(4)?,
            Ok(DOUBLE) => _ = input.take(8)?,
            Ok(STRING) => input.skip_string()?,
            _ => return Err(Fault::Damaged("a module's data has an unknown marker")),
        }
    }
}

/// Writes the next slice, and says whether that was the last.
pub fn encode(
    out: &mut Output,
    value: &dyn ModuleValue,
    cursor: &mut Cursor,
    is_first: bool,
) -> bool {
    encode_with(out, value, is_first, |out| value.save(out, cursor))
}

/// Like `encode`, with `save` to write the slice's parts.
pub fn encode_with(
    out: &mut Output,
    value: &dyn ModuleValue,
    is_first: bool,
    save: impl FnOnce(&mut dyn Writer) -> Progress,
) -> bool {
    if is_first {
        out.length(value.module_type().id().expect("it was checked when it was registered"));
    }
    let is_last = save(&mut PartWriter(out)) == Progress::Done;
    if is_last {
        out.byte(END);
    }
    is_last
}

pub fn decode(input: &mut Input<'_>) -> Result<Value> {
    let id = input.length()?;
    let (module_type, version) = module::find(id).ok_or(Fault::UnknownModule(id))?;
    let mut reader = PartReader { input, id, fault: None };
    let loaded = (module_type.load)(&mut reader, version);
    reader.fault.map_or(Ok(()), Err)?;
    let value = loaded.map_err(Fault::Damaged)?;
    ensure(input.length()? == END.into(), "a module's value has parts left over")?;
    Ok(Value::Module(Module(value)))
}

/// Parts with no ID and no end marker.
pub fn write_parts(write: impl FnOnce(&mut dyn Writer)) -> Vec<u8> {
    let mut out = Output::default();
    write(&mut PartWriter(&mut out));
    out.bytes
}

pub fn read_parts<T>(bytes: &[u8], read: impl FnOnce(&mut dyn Reader) -> T) -> T {
    read(&mut PartReader { input: &mut Input(bytes), id: 0, fault: None })
}

/// When a module's own data stands in a file: before all keys, or after them.
pub const BEFORE_KEYS: u64 = 1;
pub const AFTER_KEYS: u64 = 2;

/// A file's item with a module's own data. It is nothing if that is, unless it `keeps_empty`.
pub fn auxiliary(
    module_type: &ModuleType,
    when: u64,
    keeps_empty: bool,
    write: impl FnOnce(&mut dyn Writer),
) -> Vec<u8> {
    let (parts, mut out) = (write_parts(write), Output::default());
    if keeps_empty || !parts.is_empty() {
        out.byte(MODULE_DATA);
        out.length(module_type.id().expect("it was checked when it was registered"));
        PartWriter(&mut out).unsigned(when);
        out.raw(&parts);
        out.byte(END);
    }
    out.bytes
}

/// Takes such an item's parts, and when it stands. It says whether it could read them, if a module
/// knows the type.
pub type AuxiliaryLoader = fn(&mut dyn Reader, u64) -> Option<bool>;

pub static AUXILIARY_LOADER: OnceLock<AuxiliaryLoader> = OnceLock::new();

/// Such an item, from after its opcode.
pub struct Auxiliary(pub Vec<u8>);

impl Auxiliary {
    fn read<T>(&self, read: impl FnOnce(&mut PartReader<'_, '_>, u64) -> T) -> T {
        let input = &mut Input(&self.0);
        let id = input.length().expect("it has been passed over once");
        let mut reader = PartReader { input, id, fault: None };
        let when = reader.unsigned().unwrap_or(BEFORE_KEYS);
        read(&mut reader, when)
    }

    pub fn follows_keys(&self) -> bool {
        self.read(|_, when| when == AFTER_KEYS)
    }

    /// Gives it to its module. With no such module it is passed over, as it belongs to no key.
    pub fn load(&self) -> std::result::Result<(), String> {
        self.read(|reader, when| {
            let name = module::name_and_version(reader.id).0;
            match AUXILIARY_LOADER.get().and_then(|load| load(reader, when)) {
                Some(true) if reader.input.0 == [END] => {}
                Some(_) => {
                    return Err(format!("the module of the type '{name}' cannot read its data"));
                }
                None => minium_base::log::warning(format_args!(
                    "Passing over the settings of the module type '{name}'"
                )),
            }
            Ok(())
        })
    }
}

struct PartWriter<'a>(&'a mut Output);

impl Writer for PartWriter<'_> {
    fn unsigned(&mut self, number: u64) {
        self.0.byte(UNSIGNED);
        self.0.length(number);
    }

    fn float(&mut self, number: f32) {
        self.0.tagged(FLOAT, &number.to_le_bytes());
    }

    fn double(&mut self, number: f64) {
        self.0.tagged(DOUBLE, &number.to_le_bytes());
    }

    fn string(&mut self, string: &[u8]) {
        self.0.byte(STRING);
        self.0.string(string);
    }

    fn begin_string(&mut self, len: usize) {
        self.0.byte(STRING);
        self.0.count(len);
    }

    fn string_piece(&mut self, piece: &[u8]) {
        self.0.raw(piece);
    }
}

struct PartReader<'a, 'b> {
    input: &'a mut Input<'b>,
    id: u64,
    /// The first fault in the bytes themselves, which outranks whatever the type makes of it.
    fault: Option<Fault>,
}

impl<'b> PartReader<'_, 'b> {
    /// A part of another kind is left unread.
    fn part<T>(&mut self, marker: u8, read: fn(&mut Input<'b>) -> Result<T>) -> Option<T> {
        let mut rest = *self.input;
        let part = match rest.length() {
            Ok(found) if found != marker.into() => return None,
            found => found.and_then(|_| read(&mut rest)),
        };
        *self.input = rest;
        part.map_err(|fault| self.fault.get_or_insert(fault)).ok()
    }
}

impl Reader for PartReader<'_, '_> {
    fn type_id(&self) -> u64 {
        self.id
    }

    fn unsigned(&mut self) -> Option<u64> {
        self.part(UNSIGNED, Input::length)
    }

    fn float(&mut self) -> Option<f32> {
        self.part(FLOAT, Input::array).map(f32::from_le_bytes)
    }

    fn double(&mut self) -> Option<f64> {
        self.part(DOUBLE, Input::double)
    }

    fn string(&mut self) -> Option<Vec<u8>> {
        self.part(STRING, Input::string).map(Text::into_vec)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::module::Loaded;
    use crate::value::{Collection, type_name};

    static SAMPLES: ModuleType =
        ModuleType { name: "samples-_", versions: 2..=3, load, logged_errors: &[] };

    #[derive(Clone, PartialEq, Debug)]
    struct Samples(Vec<u8>, Vec<f32>);

    impl ModuleValue for Samples {
        fn module_type(&self) -> &'static ModuleType {
            &SAMPLES
        }

        fn heap_bytes(&self) -> usize {
            0
        }

        fn allocations(&self) -> usize {
            2
        }

        fn copy(&self) -> Box<dyn ModuleValue> {
            Box::new(self.clone())
        }

        fn save(&self, out: &mut dyn Writer, cursor: &mut Cursor) -> Progress {
            let next = cursor.state::<usize>();
            if *next == 0 {
                out.string(&self.0);
                out.unsigned(self.1.len() as u64);
            }
            out.float(self.1[*next]);
            *next += 1;
            if *next == self.1.len() { Progress::Done } else { Progress::More }
        }
    }

    fn load(input: &mut dyn Reader, _: u16) -> Loaded {
        let (label, len) = input.string().zip(input.unsigned()).ok_or("no head")?;
        let samples = (0..len).map(|_| input.float()).collect::<Option<_>>().ok_or("too few")?;
        Ok(Box::new(Samples(label, samples)))
    }

    fn stored() -> (Samples, Vec<u8>) {
        module::register([&SAMPLES]);
        let (samples, mut out) = (Samples(vec![b'x'; 99], vec![0.5, -2.0, 7.0]), Output::new(true));
        crate::rdb::encode(&mut out, Some(&Value::from(samples.clone()).clone()), &[]);
        (samples, out.bytes)
    }

    #[test]
    fn a_value_saved_in_slices_loads_as_its_own_type() {
        let (samples, bytes) = stored();
        let value = decode(&mut Input(&bytes)).unwrap();
        assert_eq!((Samples::of(&value), type_name(Some(&value))), (Some(&samples), "samples-_"));
        let mut input = Input(&bytes);
        assert_eq!((skip(&mut input).ok(), input.0.len()), (SAMPLES.id(), 0));
    }

    #[test]
    fn damage_and_unknown_types_are_refused() {
        let (_, bytes) = stored();
        let fault = |bytes: &[u8]| decode(&mut Input(bytes)).err();
        (0..bytes.len()).for_each(|len| assert_eq!(fault(&bytes[..len]), Some(Fault::Truncated)));
        let with = |index: usize, byte| {
            fault(&[&bytes[..index], &[byte], &bytes[index + 1..]].concat())
                .map(|it| it.to_string())
        };
        assert_eq!(with(8, 2), None);
        assert_eq!(with(8, 4).unwrap(), "minium has no module type 'samples-_', version 4");
        assert_eq!(with(1, 1).unwrap(), "minium has no module type 'Aamples-_', version 3");
        assert_eq!(with(bytes.len() - 6, DOUBLE).unwrap(), "too few");
        assert_eq!(with(bytes.len() - 1, FLOAT).unwrap(), "a module's value has parts left over");
    }
}
