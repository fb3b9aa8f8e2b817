//! The `#!` line of a script or a library, and the flags that scripts and functions declare.

use super::interface::Failure;
use minium_base::words;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Flags(u8);

impl Flags {
    const NAMES: [&str; 5] =
        ["no-writes", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys"];
    pub const NO_WRITES: Self = Self(1 << 0);
    pub const ALLOW_OOM: Self = Self(1 << 1);
    pub const ALLOW_STALE: Self = Self(1 << 2);
    pub const NO_CLUSTER: Self = Self(1 << 3);
    pub const ALLOW_CROSS_SLOT_KEYS: Self = Self(1 << 4);

    pub fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> + Clone {
        (0..).zip(Self::NAMES).filter(move |(bit, _)| self.0 >> bit & 1 != 0).map(|(_, name)| name)
    }

    /// `None` if no flag has that name.
    pub(crate) fn with(self, name: &[u8]) -> Option<Self> {
        let bit = Self::NAMES.iter().position(|known| known.as_bytes() == name)?;
        Some(Self(self.0 | 1 << bit))
    }
}

/// The first line, and the code from that line's end on, so that lines keep their numbers.
fn split(source: &[u8]) -> Option<(&[u8], &[u8])> {
    Some(source.split_at(memchr::memchr(b'\n', source)?))
}

/// A script's flags, which are `None` without a `#!` line, and its code.
pub fn of_script(source: &[u8]) -> Result<(Option<Flags>, &[u8]), Failure> {
    if !source.starts_with(b"#!") {
        return Ok((None, source));
    }
    let (line, code) = split(source).ok_or("ERR Invalid script shebang")?;
    let words = words::split(line).map_err(|_| "ERR Invalid engine in script shebang")?;
    if words[0] != b"#!lua" {
        return Err(Failure::joined(&[b"ERR Unexpected engine in script shebang: ", &words[0]]));
    }
    let mut flags = Flags::default();
    for option in &words[1..] {
        let unknown = || Failure::joined(&[b"ERR Unknown lua shebang option: ", option]);
        let names = option.strip_prefix(b"flags=").ok_or_else(unknown)?;
        for name in names.split(|&byte| byte == b',').filter(|_| !names.is_empty()) {
            let unknown = || Failure::joined(&[b"ERR Unexpected flag in script shebang: ", name]);
            flags = flags.with(name).ok_or_else(unknown)?;
        }
    }
    Ok((Some(flags), code))
}

pub fn flags_of_script(source: &[u8]) -> Option<Flags> {
    of_script(source).ok()?.0
}

/// A library's name and its code.
pub fn of_library(source: &[u8]) -> Result<(String, &[u8]), Failure> {
    if !source.starts_with(b"#!") {
        return Err("ERR Missing library metadata".into());
    }
    let Some((Ok(words), code)) = split(source).map(|(line, code)| (words::split(line), code))
    else {
        return Err("ERR Invalid library metadata".into());
    };
    let mut name = None;
    for option in &words[1..] {
        let (_, value) = option
            .split_at_checked("name=".len())
            .filter(|(key, _)| key.eq_ignore_ascii_case(b"name="))
            .ok_or_else(|| Failure::joined(&[b"ERR Invalid metadata value given: ", option]))?;
        if name.replace(value).is_some() {
            return Err("ERR Invalid metadata value, name argument was given multiple times".into());
        }
    }
    let name = valid_name(name.ok_or("ERR Library name was not given")?)?;
    match &words[0][2..] {
        engine if engine.eq_ignore_ascii_case(b"lua") => Ok((name, code)),
        engine => Err(Failure::joined(&[b"ERR Engine '", engine, b"' not found"])),
    }
}

/// The name of a library or a function.
pub fn valid_name(name: &[u8]) -> Result<String, &'static str> {
    if name.is_empty() || !name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_') {
        return Err("ERR Library names can only contain letters, numbers, or underscores(_) \
                    and must be at least one character long");
    }
    Ok(String::from_utf8_lossy(name).into())
}
