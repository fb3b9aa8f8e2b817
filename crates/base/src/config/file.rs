//! Reads configuration files, as people really save them.

use super::syntax::Cause;
use super::{Config, LineOrigin, Rename, find};
use crate::words;
use std::path::Path;

const DEEPEST_INCLUDE: usize = 16;
/// Directives that Redis still reads, and ignores.
const RETIRED: [&str; 4] = [
    "list-max-ziplist-entries",
    "list-max-ziplist-value",
    "lua-replicate-commands",
    "gopher-enabled",
];
const SECRET: [&str; 7] = [
    "requirepass",
    "masterauth",
    "primaryauth",
    "user",
    "rename-command",
    "tls-key-file-pass",
    "tls-client-key-file-pass",
];

impl Config {
    pub(super) fn read_file(&mut self, path: &Path, depth: usize) -> Result<(), Cause> {
        let content = std::fs::read(path)
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        self.read_text(&content, &path.display().to_string(), depth)
    }

    pub fn read_text(&mut self, content: &[u8], source: &str, depth: usize) -> Result<(), Cause> {
        if content.contains(&0) {
            return Err(format!("{source} has NUL bytes, as UTF-16 does: save it as UTF-8"));
        }
        let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
        let ending = if content.contains(&b'\n') { b'\n' } else { b'\r' };
        for (index, line) in content.split(|&byte| byte == ending).enumerate() {
            let place = || format!("{source}, line {}: '{}'", index + 1, quotable(line));
            let words = words::split_until(line, starts_comment)
                .map_err(|_| format!("{}: unbalanced quotes", place()))?;
            let origin = if depth == 0 { LineOrigin::File } else { LineOrigin::Included };
            self.read_placed_line(&words, (origin, depth), place)?;
        }
        Ok(())
    }

    pub(super) fn read_line(&mut self, words: &[Vec<u8>], depth: usize) -> Result<(), Cause> {
        let [name, arguments @ ..] = words else { return Ok(()) };
        let arguments: Vec<&[u8]> = arguments.iter().map(Vec::as_slice).collect();
        match (&*String::from_utf8_lossy(name).to_ascii_lowercase(), &arguments[..]) {
            ("include", [pattern]) => self.include(&String::from_utf8_lossy(pattern), depth + 1),
            ("loadmodule", [_, ..]) => {
                self.source.modules.push(words[1..].to_vec());
                Ok(())
            }
            (name, [_, ..]) if name.contains('.') => {
                self.source.module_settings.push((name.into(), arguments.join(&b' ')));
                Ok(())
            }
            ("user", [_, ..]) => {
                self.source.users.push(words[1..].to_vec());
                Ok(())
            }
            ("rename-command", [from, to]) => {
                self.source.renames.push(Rename { from: from.to_vec(), to: to.to_vec() });
                Ok(())
            }
            ("user" | "rename-command" | "loadmodule", _) => {
                Err("wrong number of arguments".into())
            }
            ("save", _) => self.read_save_line(&arguments),
            (name, _) if RETIRED.contains(&name) => Ok(()),
            _ => find(name).ok_or("no such directive")?.apply(self, &arguments),
        }
    }

    /// A pattern may match no file, but a plain name must exist.
    fn include(&mut self, pattern: &str, depth: usize) -> Result<(), Cause> {
        if depth > DEEPEST_INCLUDE {
            return Err("includes nest too deeply: does a file include itself?".into());
        }
        if !pattern.contains(['*', '?', '[']) {
            return self.read_file(&Path::new(&self.dir).join(pattern), depth);
        }
        let pattern = Path::new(&glob::Pattern::escape(&self.dir)).join(pattern);
        let options =
            glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        for path in glob::glob_with(&pattern.to_string_lossy(), options)
            .map_err(|error| error.to_string())?
        {
            self.read_file(&path.map_err(|error| error.to_string())?, depth)?;
        }
        Ok(())
    }

    /// The first `save` line replaces the default. Later ones add to it, unless they are empty.
    fn read_save_line(&mut self, arguments: &[&[u8]]) -> Result<(), Cause> {
        let earlier = std::mem::take(&mut self.save);
        find(b"save").expect("it is in the table").apply(self, arguments)?;
        if std::mem::replace(&mut self.source.has_save_line, true) && !self.save.is_empty() {
            self.save.splice(..0, earlier);
        }
        Ok(())
    }
}

/// A `#` at the start of a word begins a comment, unless it begins the line's first value, which
/// may be a password. In a `user` line it must stand alone, or a mistyped hash would hide the rules
/// after it.
pub(super) fn starts_comment(before: &[Vec<u8>], rest: &[u8]) -> bool {
    let [b'#', after @ ..] = rest else { return false };
    match before {
        [_] => false,
        [name, directive, rest @ ..] if name.eq_ignore_ascii_case(b"sentinel") => {
            let is = |name: &str| directive.eq_ignore_ascii_case(name.as_bytes());
            !(is("sentinel-pass") && rest.is_empty() || is("auth-pass") && rest.len() == 1)
        }
        [name, ..] if name.eq_ignore_ascii_case(b"user") => {
            after.first().is_none_or(u8::is_ascii_whitespace)
        }
        _ => true,
    }
}

/// Whether a directive's value must be kept out of messages and logs.
pub fn is_secret(directive: &[u8]) -> bool {
    SECRET.iter().any(|name| directive.eq_ignore_ascii_case(name.as_bytes()))
}

pub(super) fn quotable(line: &[u8]) -> String {
    let line = String::from_utf8_lossy(line.trim_ascii()).replace(char::is_control, " ");
    // A directive that is mistyped, or joined to its value by `=`, still has a real password.
    let looks_secret = |name: &str| {
        let name = name.trim_start_matches('-').to_ascii_lowercase();
        is_secret(name.as_bytes())
            || ["pass", "masterauth", "primaryauth"].iter().any(|it| name.contains(it))
    };
    match line.split_once([' ', '=', ':']) {
        Some((name, _)) if looks_secret(name) => format!("{name} ..."),
        Some((name, rest)) if name.trim_start_matches('-').eq_ignore_ascii_case("sentinel") => {
            format!("{name} {}", quotable(rest.as_bytes()))
        }
        _ => line,
    }
}
