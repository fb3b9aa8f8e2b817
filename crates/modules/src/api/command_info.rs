//! Reads a module's description of a command: its arity, key specs and documentation.

use crate::definition::{Begin, Definition, Find, KeySpec, Node, names_of};
use crate::ffi::{Array, Errno, Text, exports, require, status};
use std::ffi::c_int;

const ARGUMENT_TYPES: [&str; 9] =
    ["string", "integer", "double", "key", "pattern", "unix-time", "pure-token", "oneof", "block"];
const KEY_TYPE: usize = 3;

/// The sizes of the structs as the module was compiled, which may be longer than those below.
#[repr(C)]
struct Sizes {
    version: c_int,
    change: usize,
    key_spec: usize,
    argument: usize,
}

#[repr(C)]
struct Info<'a> {
    sizes: Option<&'a Sizes>,
    summary: Text,
    complexity: Text,
    since: Text,
    history: Array<[Text; 2]>,
    tips: Text,
    arity: c_int,
    key_specs: Array<RawKeySpec>,
    arguments: Array<Argument>,
}

#[repr(C)]
struct RawKeySpec {
    notes: Text,
    flags: u64,
    begin_type: c_int,
    /// A keyword, or else an index in its first bytes.
    begin: Text,
    start_from: c_int,
    _end_of_union: [usize; 0],
    find_type: c_int,
    find: [c_int; 3],
}

#[repr(C)]
struct Argument {
    name: Text,
    kind: c_int,
    key_spec: c_int,
    token: Text,
    summary: Text,
    since: Text,
    flags: c_int,
    deprecated_since: Text,
    parts: Array<Argument>,
}

fn texts(fields: &[(&'static str, Text)]) -> Vec<(&'static str, Node)> {
    let given = fields.iter().filter(|(_, text)| text.get().is_some());
    given.map(|&(name, text)| (name, Node::Text(text.string()))).collect()
}

impl RawKeySpec {
    fn read(&self) -> Result<KeySpec, Errno> {
        let index = Array::<c_int>::at(crate::ffi::Opaque::to(&self.begin)).take(1)[0];
        let begin = match self.begin_type {
            1 => Begin::Unknown,
            2 => Begin::Index(index as isize),
            3 => Begin::Keyword { keyword: self.begin.string(), from: self.start_from as isize },
            _ => return Err(libc::EINVAL),
        };
        let find = match (self.find_type, self.find.map(|number| number as isize)) {
            (0, _) => Find::Range { last: 0, step: 1, limit: 0 },
            (1, _) => Find::Unknown,
            (2, [last, step, limit]) => Find::Range { last, step, limit },
            (3, [count_at, first, step]) => Find::Counted { count_at, first, step },
            _ => return Err(libc::EINVAL),
        };
        require((self.flags & 0b1111).is_power_of_two(), libc::EINVAL)?;
        let notes = self.notes.get().map(|_| self.notes.string());
        Ok(KeySpec { notes, flags: self.flags, begin, find })
    }
}

fn arguments(array: Array<Argument>, sizes: &Sizes) -> Result<Vec<Node>, Errno> {
    let describe = |argument: &Argument| {
        let Argument { name, kind, token, summary, since, deprecated_since, .. } = *argument;
        let kind_name = ARGUMENT_TYPES.get(kind as usize).ok_or(libc::EINVAL)?;
        let (mut fields, parts) = (texts(&[("name", name)]), arguments(argument.parts, sizes)?);
        fields.push(("type", Node::Text((*kind_name).into())));
        fields.extend(texts(&[("display_text", name)]).into_iter().filter(|_| parts.is_empty()));
        if kind as usize == KEY_TYPE {
            fields.push(("key_spec_index", Node::Number(argument.key_spec.into())));
        }
        fields.extend(texts(&[("token", token), ("summary", summary), ("since", since)]));
        fields.extend(texts(&[("deprecated_since", deprecated_since)]));
        let flags = names_of(argument.flags as u64, &["optional", "multiple", "multiple_token"]);
        fields.extend((!flags.is_empty()).then_some(("flags", Node::Flags(flags))));
        fields.extend((!parts.is_empty()).then_some(("arguments", Node::List(parts))));
        Ok(Node::Map(fields))
    };
    array.until(sizes.argument, |it| it.name.get().is_none()).into_iter().map(describe).collect()
}

extern "C" fn SetCommandInfo(command: &Definition, info: &Info<'_>) -> c_int {
    status(|| {
        let sizes = info.sizes.filter(|_| command.module.is_loading()).ok_or(libc::EINVAL)?;
        let specs = info.key_specs.until(sizes.key_spec, |spec| spec.begin_type == 0);
        let specs = specs.into_iter().map(RawKeySpec::read).collect::<Result<Vec<_>, _>>()?;
        let arguments = arguments(info.arguments, sizes)?;
        let history = info.history.until(sizes.change, |[since, _]| since.get().is_none());
        let change = |texts: &[Text; 2]| Node::List(texts.map(|it| Node::Text(it.string())).into());
        let history = Vec::from_iter(history.into_iter().map(change));

        let details = &mut *command.details();
        require(!std::mem::replace(&mut details.has_info, true), libc::EEXIST)?;
        details.docs = texts(&[
            ("summary", info.summary),
            ("since", info.since),
            ("complexity", info.complexity),
        ]);
        details.docs.extend((!history.is_empty()).then_some(("history", Node::Set(history))));
        details
            .docs
            .extend((!arguments.is_empty()).then_some(("arguments", Node::List(arguments))));
        details.tips = info.tips.string();
        if info.arity != 0 {
            details.arity = info.arity;
        }
        if !specs.is_empty() {
            details.key_specs = specs;
        }
        Ok(())
    })
}

exports![SetCommandInfo];
