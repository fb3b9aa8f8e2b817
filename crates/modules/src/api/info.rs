//! Modules' sections of INFO, and reading the server's.

use super::calls::ask;
use crate::context::{Context, MaybeContext, free_handle, new_handle, new_string};
use crate::definition::names_of;
use crate::ffi::{ERR, Handle, OK, Out, Text, c_string, exports, ok_if, put};
use crate::interface::Call;
use crate::module::{self, Module};
use crate::string::Str;
use minium_base::{float, integer};
use std::collections::HashMap;
use std::ffi::{CString, c_int};
use std::fmt::Display;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;

type Reporter = extern "C" fn(&mut Report<'_>, c_int);
type Fields = HashMap<Vec<u8>, CString>;

static REPORTERS: Mutex<Vec<(&Module, Reporter)>> = Mutex::new(Vec::new());

struct Report<'a> {
    module: &'a str,
    is_wanted: &'a dyn Fn(&str) -> bool,
    text: &'a mut String,
    is_in_section: bool,
    is_in_dictionary: bool,
}

pub fn forget(module: &Module) {
    REPORTERS.lock().unwrap().retain(|(own, _)| *own != module);
}

/// The lines of the section `Modules`.
pub fn summary() -> String {
    const OPTIONS: [&str; 3] =
        ["handle-io-errors", "no-implicit-signal-modified", "handle-repl-async-load"];
    let names = |modules: &[&Module]| Vec::from_iter(modules.iter().map(|it| it.name())).join("|");
    let line = |module: &'static Module| {
        let mut options = names_of(module.options.load(SeqCst) as u64, &OPTIONS);
        options.extend(module.is_shard_safe().then_some("shard-safe"));
        let (users, uses) = (names(&module.users()), names(&module.uses.lock().unwrap()));
        let (name, version, options) =
            (one_line(module.name()), module.version(), options.join("|"));
        format!(
            "module:name={name},ver={version},api=1,filters={},usedby=[{users}],using=[{uses}],options=[{options}]\r\n",
            super::filters::count(module)
        )
    };
    module::loaded().into_iter().map(line).collect()
}

/// Adds the sections whose titles, or whose modules' names, are wanted.
pub fn sections(is_wanted: &dyn Fn(&str) -> bool, text: &mut String) {
    let reporters = REPORTERS.lock().unwrap().clone();
    for (module, reporter) in reporters {
        let mut report = Report {
            module: module.name(),
            is_wanted,
            text,
            is_in_section: false,
            is_in_dictionary: false,
        };
        Context::new(Some(module), 0).run(|_| reporter(&mut report, 0));
        InfoEndDictField(&mut report);
    }
}

fn one_line(text: &str) -> String {
    text.replace(['\r', '\n'], " ")
}

impl Report<'_> {
    fn field(&mut self, name: Text, value: impl Display) -> c_int {
        let (name, value) = (one_line(&name.string()), one_line(&value.to_string()));
        match (self.is_in_section, self.is_in_dictionary) {
            (false, _) => return ERR,
            (_, true) => *self.text += &format!("{name}={value},"),
            (_, false) => *self.text += &format!("{}_{name}:{value}\r\n", self.module),
        }
        OK
    }
}

extern "C" fn RegisterInfoFunc(context: &Context<'_>, reporter: Reporter) -> c_int {
    let Some(module) = context.module else { return ERR };
    forget(module);
    REPORTERS.lock().unwrap().push((module, reporter));
    OK
}

extern "C" fn InfoAddSection(report: &mut Report<'_>, name: Text) -> c_int {
    InfoEndDictField(report);
    let separator = if name.bytes().is_empty() { "" } else { "_" };
    let title = one_line(&format!("{}{separator}{}", report.module, name.string()));
    report.is_in_section = (report.is_wanted)(&title) || (report.is_wanted)(report.module);
    if report.is_in_section {
        let gap = if report.text.is_empty() { "" } else { "\r\n" };
        report.text.extend([gap, "# ", &title, "\r\n"]);
    }
    ok_if(report.is_in_section)
}

extern "C" fn InfoBeginDictField(report: &mut Report<'_>, name: Text) -> c_int {
    InfoEndDictField(report);
    report.is_in_dictionary = report.is_in_section;
    if report.is_in_section {
        *report.text +=
            &format!("{}_{}:", report.module, name.string().replace(['#', ':', '\r', '\n'], "_"));
    }
    ok_if(report.is_in_section)
}

extern "C" fn InfoEndDictField(report: &mut Report<'_>) -> c_int {
    let was_open = std::mem::take(&mut report.is_in_dictionary);
    if was_open {
        report.text.truncate(report.text.len() - usize::from(report.text.ends_with(',')));
        *report.text += "\r\n";
    }
    ok_if(was_open)
}

extern "C" fn InfoAddFieldString(report: &mut Report<'_>, name: Text, value: Str) -> c_int {
    report.field(name, String::from_utf8_lossy(&value))
}

extern "C" fn InfoAddFieldCString(report: &mut Report<'_>, name: Text, value: Text) -> c_int {
    report.field(name, value.string())
}

extern "C" fn InfoAddFieldDouble(report: &mut Report<'_>, name: Text, value: f64) -> c_int {
    report.field(name, float::c::format(value, 17).escape_ascii())
}

extern "C" fn InfoAddFieldLongLong(report: &mut Report<'_>, name: Text, value: i64) -> c_int {
    report.field(name, value)
}

extern "C" fn InfoAddFieldULongLong(report: &mut Report<'_>, name: Text, value: u64) -> c_int {
    report.field(name, value)
}

extern "C" fn GetServerInfo(context: MaybeContext<'_>, section: Text) -> Handle<Fields> {
    let reply = ask(&Call::plain(&[b"INFO", section.get().unwrap_or(b"default")], 0));
    let lines = reply.iter().flat_map(|reply| reply.text().split(|&byte| byte == b'\n'));
    let field = |line: &[u8]| {
        let colon = memchr::memchr(b':', line)?;
        Some((line[..colon].to_vec(), c_string(line[colon + 1..].trim_ascii_end())))
    };
    new_handle(context, lines.filter_map(field).collect())
}

extern "C" fn FreeServerInfo(context: MaybeContext<'_>, fields: Handle<Fields>) {
    free_handle(context, fields);
}

extern "C" fn ServerInfoGetField(
    context: MaybeContext<'_>,
    fields: &Fields,
    name: Text,
) -> Option<Str> {
    Some(new_string(context, fields.get(name.bytes())?.as_bytes()))
}

extern "C" fn ServerInfoGetFieldC(fields: &Fields, name: Text) -> Text {
    fields.get(name.bytes()).map_or(Text::NULL, |value| Text::of(value))
}

fn number<T: Default>(
    fields: &Fields,
    name: Text,
    parse: fn(&[u8]) -> Option<T>,
    status: Out<'_, c_int>,
) -> T {
    let number = fields.get(name.bytes()).and_then(|value| parse(value.as_bytes()));
    put(status, ok_if(number.is_some()));
    number.unwrap_or_default()
}

extern "C" fn ServerInfoGetFieldSigned(fields: &Fields, name: Text, status: Out<'_, c_int>) -> i64 {
    number(fields, name, integer::parse, status)
}

extern "C" fn ServerInfoGetFieldUnsigned(
    fields: &Fields,
    name: Text,
    status: Out<'_, c_int>,
) -> u64 {
    number(fields, name, integer::parse_unsigned, status)
}

extern "C" fn ServerInfoGetFieldDouble(fields: &Fields, name: Text, status: Out<'_, c_int>) -> f64 {
    number(fields, name, float::parse, status)
}

exports![
    RegisterInfoFunc,
    InfoAddSection,
    InfoBeginDictField,
    InfoEndDictField,
    InfoAddFieldString,
    InfoAddFieldCString,
    InfoAddFieldDouble,
    InfoAddFieldLongLong,
    InfoAddFieldULongLong,
    GetServerInfo,
    FreeServerInfo,
    ServerInfoGetField,
    ServerInfoGetFieldC,
    ServerInfoGetFieldSigned,
    ServerInfoGetFieldUnsigned,
    ServerInfoGetFieldDouble,
];
