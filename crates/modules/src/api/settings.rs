//! Modules' settings, which CONFIG knows as `module.name`. A module keeps the values itself.

use crate::context::Context;
use crate::ffi::{Array, OK, Opaque, Text, c_string, exports, ok_if, require, status};
use crate::module::Module;
use crate::string::{Held, Str};
use minium_base::config::{parse_size, set_failure};
use minium_base::{glob, integer, log};
use std::ffi::{CString, c_int, c_uint};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

const IMMUTABLE: c_uint = 1 << 0;
const SENSITIVE: c_uint = 1 << 1;
const HIDDEN: c_uint = 1 << 4;
const PROTECTED: c_uint = 1 << 5;
const DENY_LOADING: c_uint = 1 << 6;
const MEMORY: c_uint = 1 << 7;
const BIT_FLAGS: c_uint = 1 << 8;
const UNPREFIXED: c_uint = 1 << 9;

type Get<T> = extern "C" fn(Text, Opaque) -> T;
type Set<T> = extern "C" fn(Text, T, Opaque, &mut Option<Str>) -> c_int;
type Apply = Option<extern "C" fn(Opaque, Opaque, &mut Option<Str>) -> c_int>;
/// A name and a value.
pub type Assignment = (Vec<u8>, Vec<u8>);

enum Kind {
    Flag(Get<c_int>, Set<c_int>),
    Number(Get<i64>, Set<i64>, RangeInclusive<i64>),
    Text(Get<Option<Str>>, Set<Str>),
    Choice(Get<c_int>, Set<c_int>, Vec<(String, c_int)>),
}

struct Setting {
    module: &'static Module,
    /// As the module knows it.
    own_name: CString,
    name: Vec<u8>,
    default: Vec<u8>,
    flags: c_uint,
    kind: Kind,
    apply: Apply,
    data: Opaque,
}

static SETTINGS: Mutex<Vec<Arc<Setting>>> = Mutex::new(Vec::new());
/// What was given for modules that have yet to take it.
pub static GIVEN: Mutex<Vec<Assignment>> = Mutex::new(Vec::new());
/// Whether the module that is being loaded has settings which have no values yet.
pub static IS_INCOMPLETE: Mutex<bool> = Mutex::new(false);

fn all() -> Vec<Arc<Setting>> {
    SETTINGS.lock().unwrap().clone()
}

fn find(name: &[u8]) -> Option<Arc<Setting>> {
    all().into_iter().find(|setting| setting.name.eq_ignore_ascii_case(name))
}

pub fn forget(module: &Module) {
    SETTINGS.lock().unwrap().retain(|setting| setting.module != module);
}

/// Calls something that may leave an error.
fn checked(call: impl FnOnce(&mut Option<Str>) -> Option<c_int>) -> Result<(), String> {
    let mut error = None;
    let has_succeeded = call(&mut error) == Some(OK);
    let cause = error.map(|error| String::from_utf8_lossy(&Held(error)).into());
    if has_succeeded {
        Ok(())
    } else {
        Err(cause.unwrap_or_else(|| "the module refused it".into()))
    }
}

fn spell_choice(choices: &[(String, c_int)], mut number: c_int, are_flags: bool) -> Vec<u8> {
    if let Some((name, _)) = choices.iter().find(|(_, own)| *own == number) {
        return name.clone().into();
    }
    let mut names = Vec::new();
    for (name, bits) in choices.iter().filter(|(_, bits)| are_flags && *bits != 0) {
        if number & bits == *bits {
            names.push(name.as_str());
            number &= !bits;
        }
    }
    if number == 0 { names.join(" ").into() } else { b"unknown".into() }
}

fn spell_flag(flag: c_int) -> Vec<u8> {
    if flag != 0 { "yes" } else { "no" }.into()
}

impl Setting {
    fn has(&self, flag: c_uint) -> bool {
        self.flags & flag != 0
    }

    fn value(&self) -> Vec<u8> {
        let (name, data) = (Text::of(&self.own_name), self.data);
        let value = self.module.run_anywhere(|| match &self.kind {
            Kind::Flag(get, _) => spell_flag(get(name, data)),
            Kind::Number(get, ..) => get(name, data).to_string().into(),
            Kind::Text(get, _) => get(name, data).map_or(Vec::new(), |text| text.to_vec()),
            Kind::Choice(get, _, choices) => {
                spell_choice(choices, get(name, data), self.has(BIT_FLAGS))
            }
        });
        value.unwrap_or_default()
    }

    fn assign(&self, value: &[u8]) -> Result<(), String> {
        let (name, data, module) = (Text::of(&self.own_name), self.data, self.module);
        match &self.kind {
            Kind::Flag(_, set) => {
                let flag =
                    [&b"no"[..], b"yes"].iter().position(|it| it.eq_ignore_ascii_case(value));
                let flag = flag.ok_or("argument must be 'yes' or 'no'")? as c_int;
                checked(|error| module.run(|| set(name, flag, data, error)))
            }
            Kind::Number(_, set, bounds) => {
                let number = match self.has(MEMORY) {
                    true => parse_size(value)
                        .and_then(|it| it.try_into().ok())
                        .ok_or("argument must be a memory value"),
                    false => {
                        integer::parse(value).ok_or("argument couldn't be parsed into an integer")
                    }
                }?;
                if !bounds.contains(&number) {
                    return Err(format!(
                        "argument must be between {} and {} inclusive",
                        bounds.start(),
                        bounds.end()
                    ));
                }
                checked(|error| module.run(|| set(name, number, data, error)))
            }
            Kind::Text(_, set) => {
                let text = Held::new(value);
                checked(|error| module.run(|| set(name, text.0, data, error)))
            }
            Kind::Choice(_, set, choices) => {
                let bits = |word: &[u8]| {
                    choices.iter().find(|(it, _)| word.eq_ignore_ascii_case(it.as_bytes()))
                };
                let mut words = value.split(|&byte| byte == b' ' && self.has(BIT_FLAGS));
                let number =
                    words.try_fold(0, |all, word| Some(all | bits(word)?.1)).ok_or_else(|| {
                        let names = Vec::from_iter(choices.iter().map(|(name, _)| name.as_str()));
                        format!("argument(s) must be one of the following: {}", names.join(", "))
                    })?;
                checked(|error| module.run(|| set(name, number, data, error)))
            }
        }
    }

    fn apply(&self) -> Result<(), String> {
        let Some(apply) = self.apply else { return Ok(()) };
        let context = Context::new(Some(self.module), 0);
        checked(|error| context.run(|context| apply(context, self.data, error)))
    }
}

pub fn is_setting(name: &[u8]) -> bool {
    find(name).is_some()
}

pub fn is_secret(name: &[u8]) -> bool {
    find(name).is_some_and(|setting| setting.has(SENSITIVE))
}

/// Those that match any of `patterns`.
pub fn get(patterns: &[&[u8]]) -> Vec<Assignment> {
    let is_meant = |setting: &Arc<Setting>| {
        patterns.iter().any(|pattern| match setting.has(HIDDEN) {
            true => pattern.eq_ignore_ascii_case(&setting.name),
            false => glob::matches_ignoring_case(pattern, &setting.name),
        })
    };
    all().into_iter().filter(is_meant).map(|it| (it.name.clone(), it.value())).collect()
}

/// Those that differ from their defaults.
pub fn changed() -> Vec<Assignment> {
    let values = all().into_iter().map(|setting| (setting.value(), setting));
    values
        .filter(|(value, it)| *value != it.default)
        .map(|(value, it)| (it.name.clone(), value))
        .collect()
}

/// Makes all the changes or none. Returns those that would undo them, or else CONFIG SET's error.
pub fn set(
    changes: &[Assignment],
    may_set_protected: bool,
    is_loading: bool,
) -> Result<Vec<Assignment>, String> {
    let failure = |name: &[u8], cause: &str| set_failure(&String::from_utf8_lossy(name), cause);
    let mut old: Vec<(Arc<Setting>, Vec<u8>)> = Vec::new();
    for (name, _) in changes {
        let setting = find(name).ok_or_else(|| failure(name, "no such setting"))?;
        let refusal = [
            (setting.has(IMMUTABLE), "can't set immutable config"),
            (setting.has(PROTECTED) && !may_set_protected, "can't set protected config"),
            (setting.has(DENY_LOADING) && is_loading, "it cannot be set while data is loading"),
            (old.iter().any(|(other, _)| Arc::ptr_eq(other, &setting)), "duplicate parameter"),
        ];
        if let Some((_, cause)) = refusal.iter().find(|(applies, _)| *applies) {
            return Err(failure(name, cause));
        }
        let value = setting.value();
        old.push((setting, value));
    }
    let assign = |((setting, _), (name, value)): (&(Arc<Setting>, _), &Assignment)| {
        setting.assign(value).map_err(|cause| failure(name, &cause))
    };
    // Settings that share a callback are applied together.
    let is_first = |&(at, (own, _)): &(usize, &(Arc<Setting>, _))| {
        let callback = |it: &Setting| (it.apply.map(|apply| apply as usize), it.data);
        old[..at].iter().all(|(other, _)| callback(other) != callback(own))
    };
    let apply = || {
        let mut firsts = old.iter().enumerate().filter(is_first);
        firsts.try_for_each(|(_, (it, _))| it.apply().map_err(|cause| failure(&it.name, &cause)))
    };
    let outcome = old.iter().zip(changes).try_for_each(assign).and_then(|()| apply());
    if outcome.is_err()
        && old.iter().try_for_each(|(it, value)| it.assign(value)).and_then(|()| apply()).is_err()
    {
        log::warning(format_args!("A module refused to have its old settings back"));
    }
    outcome.map(|()| {
        old.iter().map(|(setting, value)| (setting.name.clone(), value.clone())).collect()
    })
}

fn register(
    context: &Context<'_>,
    name: Text,
    flags: c_uint,
    default: Vec<u8>,
    kind: Kind,
    apply: Apply,
    data: Opaque,
) -> c_int {
    status(|| {
        let (module, own_name) = (context.loading().ok_or(libc::EBUSY)?, name.bytes());
        let is_valid = own_name.iter().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(it));
        require(is_valid && !own_name.is_empty(), libc::EINVAL)?;
        let prefixed = || [module.name().as_bytes(), b".", own_name].concat();
        let name = if flags & UNPREFIXED != 0 { own_name.to_vec() } else { prefixed() };
        require(
            find(&name).is_none() && minium_base::config::find(&name).is_none(),
            libc::EALREADY,
        )?;
        let own_name = c_string(own_name);
        SETTINGS.lock().unwrap().push(Arc::new(Setting {
            module,
            own_name,
            name,
            default,
            flags,
            kind,
            apply,
            data,
        }));
        *IS_INCOMPLETE.lock().unwrap() = true;
        Ok(())
    })
}

extern "C" fn RegisterBoolConfig(
    context: &Context<'_>,
    name: Text,
    default: c_int,
    flags: c_uint,
    get: Get<c_int>,
    set: Set<c_int>,
    apply: Apply,
    data: Opaque,
) -> c_int {
    register(context, name, flags, spell_flag(default), Kind::Flag(get, set), apply, data)
}

extern "C" fn RegisterNumericConfig(
    context: &Context<'_>,
    name: Text,
    default: i64,
    flags: c_uint,
    min: i64,
    max: i64,
    get: Get<i64>,
    set: Set<i64>,
    apply: Apply,
    data: Opaque,
) -> c_int {
    register(
        context,
        name,
        flags,
        default.to_string().into(),
        Kind::Number(get, set, min..=max),
        apply,
        data,
    )
}

extern "C" fn RegisterStringConfig(
    context: &Context<'_>,
    name: Text,
    default: Text,
    flags: c_uint,
    get: Get<Option<Str>>,
    set: Set<Str>,
    apply: Apply,
    data: Opaque,
) -> c_int {
    register(context, name, flags, default.bytes().into(), Kind::Text(get, set), apply, data)
}

extern "C" fn RegisterEnumConfig(
    context: &Context<'_>,
    name: Text,
    default: c_int,
    flags: c_uint,
    names: Array<Text>,
    numbers: Array<c_int>,
    count: c_int,
    get: Get<c_int>,
    set: Set<c_int>,
    apply: Apply,
    data: Opaque,
) -> c_int {
    let names = names.take(count).iter().map(|name| name.string());
    let choices = Vec::from_iter(names.zip(numbers.take(count).iter().copied()));
    let default = spell_choice(&choices, default, flags & BIT_FLAGS != 0);
    register(context, name, flags, default, Kind::Choice(get, set, choices), apply, data)
}

fn load(context: &Context<'_>, value: impl Fn(&Setting) -> Vec<u8>) -> c_int {
    let assign = |setting: &Arc<Setting>| {
        setting.assign(&value(setting)).inspect_err(|cause| {
            let name = setting.name.escape_ascii();
            log::warning(format_args!("Issue during loading of configuration {name} : {cause}"));
        })
    };
    let own = |module| Vec::from_iter(all().into_iter().filter(|setting| setting.module == module));
    ok_if(context.loading().is_some_and(|module| own(module).iter().try_for_each(assign).is_ok()))
}

extern "C" fn LoadConfigs(context: &Context<'_>) -> c_int {
    *IS_INCOMPLETE.lock().unwrap() = false;
    load(context, |setting| {
        let given = &mut *GIVEN.lock().unwrap();
        let own = given.extract_if(.., |(name, _)| name.eq_ignore_ascii_case(&setting.name));
        own.last().map_or_else(|| setting.default.clone(), |(_, value)| value)
    })
}

extern "C" fn LoadDefaultConfigs(context: &Context<'_>) -> c_int {
    load(context, |setting| setting.default.clone())
}

exports![
    RegisterBoolConfig,
    RegisterNumericConfig,
    RegisterStringConfig,
    RegisterEnumConfig,
    LoadConfigs,
    LoadDefaultConfigs,
];
