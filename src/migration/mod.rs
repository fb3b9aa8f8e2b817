//! `--check-migration`: names what would not carry over from a live server, and then each key that
//! differs on its copy. It only reads, as an ordinary client of both.

mod compare;
mod fingerprint;
mod remote;
mod survey;

use crate::commands;
use minium_base::config::Config;
use remote::Remote;
use std::fmt::Display;
use std::io::{self, Write};

/// Writes each line as it comes, since a comparison can take long.
struct Findings<'a> {
    out: &'a mut dyn Write,
    problems: usize,
}

impl Findings<'_> {
    fn problem(&mut self, kind: &str, text: impl Display) -> io::Result<()> {
        self.problems += 1;
        self.note(kind, text)
    }

    /// The text may be a remote server's, which must not drive the terminal.
    fn note(&mut self, kind: &str, text: impl Display) -> io::Result<()> {
        writeln!(self.out, "{kind}: {}", text.to_string().replace(char::is_control, " "))
    }
}

/// Returns how many problems it has written to `out`. `config` has the files for TLS.
pub fn check(
    config: &Config,
    source: &str,
    copy: Option<&str>,
    out: &mut dyn Write,
) -> io::Result<usize> {
    commands::install();
    let mut source = Remote::open(source, "MINIUM_SOURCE_PASSWORD", config)?;
    let copy = copy.map(|copy| Remote::open(copy, "MINIUM_COPY_PASSWORD", config)).transpose()?;
    let findings = &mut Findings { out, problems: 0 };
    survey::run(&mut source, config, findings)?;
    if let Some(copy) = copy {
        compare::run([source, copy], config, findings)?;
    }
    let problems = findings.problems;
    findings.note("problems", problems).map(|()| problems)
}
