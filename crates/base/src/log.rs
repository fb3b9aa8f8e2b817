//! The server's log, in Redis's line format or one of Valkey's, so that existing log parsers read it.

use std::ffi::{CStr, CString};
use std::fmt::Arguments;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::SystemTime;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Level {
    Debug,
    Verbose,
    #[default]
    Notice,
    Warning,
    Nothing,
}

static LEVEL: AtomicU8 = AtomicU8::new(Level::Notice as u8);
static STYLE: Mutex<Style> = Mutex::new(Style {
    format: "legacy",
    time: "legacy",
    role: Role::Primary,
    hides_user_data: false,
});
static FILE: OnceLock<PathBuf> = OnceLock::new();
static SYSLOG_IDENTITY: OnceLock<CString> = OnceLock::new();

/// How lines are written.
#[derive(Clone, Copy)]
pub struct Style {
    pub format: &'static str,
    pub time: &'static str,
    pub role: Role,
    pub hides_user_data: bool,
}

#[derive(Clone, Copy)]
pub enum Role {
    Primary,
    Replica,
    Sentinel,
}

pub fn configure(level: Level, style: Style) {
    LEVEL.store(level as u8, Relaxed);
    *STYLE.lock().unwrap() = style;
}

/// Logs to `path` instead of standard output. It is opened for each line, so it can be rotated.
pub fn open(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    append_to(&path)?;
    FILE.get_or_init(|| path);
    Ok(())
}

pub fn copy_to_syslog(identity: CString, facility: i32) {
    let identity = SYSLOG_IDENTITY.get_or_init(|| identity);
    // SAFETY: the string lives for ever, as `openlog` requires.
    unsafe { libc::openlog(identity.as_ptr(), libc::LOG_PID | libc::LOG_NDELAY, facility) };
}

fn append_to(path: &Path) -> io::Result<File> {
    super::file::writing().append(true).open(path)
}

/// A key, or an error that may quote one, as a message for the log may show it.
pub fn user_data(bytes: &[u8]) -> String {
    let is_hidden = STYLE.lock().unwrap().hides_user_data;
    if is_hidden { "*redacted*".into() } else { bytes.escape_ascii().to_string() }
}

pub fn verbose(message: Arguments<'_>) {
    at(Level::Verbose, message);
}

pub fn notice(message: Arguments<'_>) {
    at(Level::Notice, message);
}

pub fn warning(message: Arguments<'_>) {
    at(Level::Warning, message);
}

pub fn at(level: Level, message: Arguments<'_>) {
    if (level as u8) < LEVEL.load(Relaxed) {
        return;
    }
    let (mark, name, priority) = match level {
        Level::Debug => ('.', "debug", libc::LOG_DEBUG),
        Level::Verbose => ('-', "info", libc::LOG_INFO),
        Level::Notice => ('*', "notice", libc::LOG_NOTICE),
        Level::Warning | Level::Nothing => ('#', "warning", libc::LOG_WARNING),
    };
    // A client's text must not be able to start a line of its own, or drive a terminal.
    let message = message.to_string().replace(char::is_control, " ");
    let Style { format, time, role, .. } = *STYLE.lock().unwrap();
    let (pid, time) = (std::process::id(), timestamp(time));
    let (letter, role) = match role {
        Role::Primary => ('M', "primary"),
        Role::Replica => ('S', "replica"),
        Role::Sentinel => ('X', "sentinel"),
    };
    let text = || message.replace('\\', r"\\").replace('"', r#"\""#);
    let line = match format {
        "json" => format!(
            r#"{{"pid":{pid},"role":"{role}","timestamp":"{time}","level":"{name}","message":"{}"}}"#,
            text()
        ),
        "logfmt" => {
            format!(r#"pid={pid} role={role} timestamp="{time}" level={name} message="{}""#, text())
        }
        _ => format!("{pid}:{letter} {time} {mark} {message}"),
    } + "\n";
    // There is nowhere to report a log that cannot be written.
    _ = match FILE.get() {
        Some(path) => append_to(path).and_then(|mut file| file.write_all(line.as_bytes())),
        None => io::stdout().write_all(line.as_bytes()),
    };
    if SYSLOG_IDENTITY.get().is_some()
        && let Ok(message) = CString::new(message)
    {
        // SAFETY: the format takes one C string.
        unsafe { libc::syslog(priority, c"%s".as_ptr(), message.as_ptr()) };
    }
}

fn timestamp(format: &str) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let (local, millis) = (|pattern| local_time(now.as_secs(), pattern), now.subsec_millis());
    match format {
        "milliseconds" => now.as_millis().to_string(),
        "iso8601" => {
            let zone = local(c"%z");
            format!("{}.{millis:03}{}:{}", local(c"%FT%T"), &zone[..3], &zone[3..])
        }
        _ => format!("{}.{millis:03}", local(c"%d %b %Y %T")),
    }
}

fn local_time(seconds: u64, pattern: &CStr) -> String {
    let mut text = [0u8; 32];
    // SAFETY: all zeros is a valid `tm`, and `strftime` is told the size of its buffer.
    let len = unsafe {
        let mut local = std::mem::zeroed();
        libc::localtime_r(&(seconds as _), &mut local);
        libc::strftime(text.as_mut_ptr().cast(), text.len(), pattern.as_ptr(), &local)
    };
    String::from_utf8_lossy(&text[..len]).into()
}
