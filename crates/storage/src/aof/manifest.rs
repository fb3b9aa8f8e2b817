//! The list of the files that make up an append-only log: at most one base, and then increments.
//!
//! ```text
//! file appendonly.aof.2.base.rdb seq 2 type b
//! file appendonly.aof.5.incr.aof seq 5 type i
//! ```

use super::Lock;
use minium_base::config::Config;
use minium_base::{file, integer, log, words};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone, PartialEq)]
pub struct Part {
    name: OsString,
    pub sequence: u64,
}

#[derive(Clone)]
pub struct Manifest {
    directory: PathBuf,
    stem: String,
    pub lock: Option<Arc<Lock>>,
    pub base: Option<Part>,
    pub increments: Vec<Part>,
    /// Files that a rewrite has replaced, and that have yet to be removed.
    pub history: Vec<Part>,
}

impl Manifest {
    pub fn empty(config: &Config) -> Self {
        let directory = Path::new(&config.dir).join(&config.appenddirname);
        let stem = config.appendfilename.clone();
        Self {
            directory,
            stem,
            lock: None,
            base: None,
            increments: Vec::new(),
            history: Vec::new(),
        }
    }

    pub fn path(&self) -> PathBuf {
        self.directory.join(format!("{}.manifest", self.stem))
    }

    pub(super) fn lock_path(&self) -> PathBuf {
        self.directory.join(format!("{}.lock", self.stem))
    }

    /// The file whose owner and mode go to the successor of `part`.
    pub fn predecessor(&self, part: Option<&Part>) -> PathBuf {
        part.map_or_else(|| self.path(), |part| self.path_of(part))
    }

    pub fn path_of(&self, part: &Part) -> PathBuf {
        self.directory.join(&part.name)
    }

    /// In the order of loading.
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.base.iter().chain(&self.increments)
    }

    /// It gets no parts if there is no such file.
    pub(super) fn read(&mut self) -> Result<(), String> {
        let outcome = match fs::read(self.path()) {
            Ok(text) => self.parse(&text),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error.to_string()),
        };
        outcome.map_err(|cause| format!("Could not load {}: {cause}", self.path().display()))
    }

    pub fn parse(&mut self, text: &[u8]) -> Result<(), String> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        for (index, line) in text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).enumerate() {
            if !line.is_empty() && !line.starts_with(b"#") {
                self.parse_line(line).map_err(|cause| format!("line {} {cause}", index + 1))?;
            }
        }
        self.parts().next().map(drop).ok_or("it lists no file".into())
    }

    fn parse_line(&mut self, line: &[u8]) -> Result<(), &'static str> {
        let words = words::split(line).map_err(|_| "has unbalanced quotes")?;
        let value = |name: &[u8]| {
            let pair = words.as_chunks().0.iter().find(|[key, _]| key.eq_ignore_ascii_case(name));
            pair.map(|[_, value]| value).ok_or("lacks one of file, seq and type")
        };
        let sequence = integer::parse(value(b"seq")?).and_then(|number| number.try_into().ok());
        let name = OsString::from_vec(value(b"file")?.clone());
        if Path::new(&name).file_name() != Some(&name) {
            return Err("has a path where a file's name should be");
        }
        let part = Part { name, sequence: sequence.ok_or("has a seq that is no count")? };
        if self.parts().chain(&self.history).any(|earlier| earlier.name == part.name) {
            return Err("lists a file again");
        }
        match &value(b"type")?[..] {
            b"b" if self.base.is_none() => self.base = Some(part),
            b"i" if part.sequence > self.last_sequence() => self.increments.push(part),
            b"h" => self.history.push(part),
            b"b" => return Err("lists a second base"),
            b"i" => return Err("is out of sequence"),
            _ => return Err("has an unknown type"),
        }
        Ok(())
    }

    pub fn last_sequence(&self) -> u64 {
        self.increments.last().map_or(0, |last| last.sequence)
    }

    pub fn next_base(&self, is_rdb: bool) -> Part {
        let after = self.base.as_ref().map_or(0, |base| base.sequence);
        self.unused(after, if is_rdb { "base.rdb" } else { "base.aof" })
    }

    /// Makes an empty file. It is not listed yet.
    pub fn create_increment(&self, after: u64) -> io::Result<(Part, File)> {
        let part = self.unused(after.max(self.last_sequence()), "incr.aof");
        let predecessor = self.predecessor(self.increments.last());
        file::create_successor(&self.path_of(&part), &predecessor).map(|file| (part, file))
    }

    /// A manifest that was edited by hand may have names that do not follow their numbers.
    fn unused(&self, after: u64, ending: &str) -> Part {
        let part =
            |sequence| Part { name: format!("{}.{sequence}.{ending}", self.stem).into(), sequence };
        let is_free =
            |new: &Part| self.parts().chain(&self.history).all(|old| old.name != new.name);
        (after + 1..).map(part).find(is_free).expect("a free name")
    }

    pub(super) fn create_directory(&self) -> io::Result<()> {
        file::create_directory(&self.directory)
    }

    /// The same list, for the directory of `place`.
    pub(super) fn listed_in(&self, place: &Self) -> Self {
        let (base, increments) = (self.base.clone(), self.increments.clone());
        Self { base, increments, history: Vec::new(), ..place.clone() }
    }

    /// Replaces the log of `target` with a copy of this one. Returns each part's path and its copy.
    pub(super) fn copy_over(&self, target: &Self) -> io::Result<Vec<(PathBuf, File)>> {
        let mut drafts = Vec::new();
        for part in self.parts() {
            let source = self.path_of(part);
            let mut draft =
                tempfile::Builder::new().prefix("temp-").make_in(&target.directory, |path| {
                    file::open_successor(file::writing().create_new(true), path, &source)
                })?;
            io::copy(&mut File::open(&source)?, draft.as_file_mut())?;
            draft.as_file().sync_all()?;
            drafts.push((part, source, draft));
        }
        if target.parts().next().is_some() {
            // The copies may take its files' names, and no crash may leave a mixture listed.
            fs::remove_file(target.path())?;
            file::sync_directory(&target.directory)?;
            let stale = target.parts().chain(&target.history);
            stale.for_each(|part| _ = fs::remove_file(target.path_of(part)));
        }
        let mut copies = Vec::new();
        for (part, source, draft) in drafts {
            copies.push((source, draft.persist(target.path_of(part))?));
        }
        file::sync_directory(&target.directory)?;
        self.listed_in(target).write_after(&self.path())?;
        Ok(copies)
    }

    /// Removes the bases and increments that it does not list, which a crash can leave.
    pub fn remove_unlisted(&self) {
        let is_part = |name: &str| {
            let rest = name.strip_prefix(&self.stem).and_then(|rest| rest.strip_prefix('.'));
            rest.and_then(|rest| rest.split_once('.')).is_some_and(|(sequence, ending)| {
                sequence.parse::<u64>().is_ok()
                    && ["incr.aof", "base.aof", "base.rdb"].contains(&ending)
            })
        };
        // A listed name may be a link to any of them.
        let listed =
            Vec::from_iter(self.parts().map(|part| self.path_of(part).canonicalize().ok()));
        for entry in fs::read_dir(&self.directory).into_iter().flatten().flatten() {
            let path = entry.path();
            if entry.file_name().to_str().is_some_and(is_part)
                && !listed.contains(&path.canonicalize().ok())
                && fs::remove_file(&path).is_ok()
            {
                log::notice(format_args!("Removed {}, which no manifest lists", path.display()));
            }
        }
    }

    /// Replaces the file on disk in one step, and then removes the history.
    pub fn write(&mut self) -> io::Result<()> {
        self.write_after(&self.path())
    }

    fn write_after(&mut self, predecessor: &Path) -> io::Result<()> {
        let mut text = Vec::new();
        let kinds = self.base.iter().map(|_| 'b').chain(std::iter::repeat('i'));
        for (part, kind) in self.parts().zip(kinds) {
            let escaped = part.name.as_bytes().escape_ascii().to_string();
            let quote = if escaped.contains([' ', '\\']) { "\"" } else { "" };
            writeln!(text, "file {quote}{escaped}{quote} seq {} type {kind}", part.sequence)?;
        }
        let draft = self.directory.join(format!("temp-{}.manifest", self.stem));
        let mut file = file::create_successor(&draft, predecessor)?;
        file.write_all(&text)?;
        file.sync_all()?;
        fs::rename(&draft, self.path())?;
        file::sync_directory(&self.directory)?;
        for part in std::mem::take(&mut self.history) {
            // One that stays only takes up room.
            _ = fs::remove_file(self.path_of(&part));
        }
        Ok(())
    }
}
