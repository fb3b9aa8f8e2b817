//! Loads an append-only file: its RDB base on all cores, and then its commands in order.

use super::saving;
use crate::acl::Login;
use crate::engine::command_timer;
use crate::engine::table::Property;
use crate::engine::table::flags::COMMAND_FLAGS;
use crate::engine::table::{self, Naming, Run};
use crate::engine::{
    Args, BackgroundHost, Caller, ClientInfo, Command, Error, LocalWorker, Origin, Session,
};
use crate::pubsub::Pushes;
use minium_base::config::Config;
use minium_base::log;
use minium_base::resp::Reply;
use minium_keyspace::{Db, Effects, Shard};
use minium_storage::aof::{self, Ending};
use minium_types::module;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The starts of errors that come of the data alone, and so came when a script first ran, too.
const DATA_ERRORS: &[&str] = &[
    "WRONGTYPE",
    "BUSYKEY",
    "BUSYGROUP",
    "NOGROUP",
    "ERR no such key",
    "ERR index out of range",
    "ERR value is not",
    "ERR hash value is not",
    "ERR increment",
    "ERR resulting score is not a number",
    "ERR The ID specified in XADD is equal or smaller",
    "ERR The XGROUP subcommand requires the key to exist",
];

/// Stands where a connection's core would.
pub struct NoWorker;

impl LocalWorker for NoWorker {
    fn session(&mut self, _: &ClientInfo) -> &mut Session {
        unreachable!("a replayed command has no connection")
    }

    fn serve_while_busy(&mut self) {}
}

/// Loads `paths` in order into `shards`. Only the last that has anything in it may be cut off.
pub fn load(
    host: &dyn BackgroundHost,
    paths: &[PathBuf],
    shards: &mut [Box<Shard>],
) -> Result<(), String> {
    let (mut config, persistence) =
        (Config::clone(&host.config()), &host.server_state().persistence);
    // The limits may have been looser when the commands first ran.
    (config.maxmemory, config.proto_max_bulk_len) = (0, config.proto_max_bulk_len.max(4 << 30));
    let failure = |path: &Path, cause| format!("Could not load {}{cause}", path.display());
    let size =
        |path: &PathBuf| path.metadata().map_err(|error| failure(path, format!(": {error}")));
    let sizes = paths.iter().map(|path| size(path).map(|about| about.len()));
    let sizes = sizes.collect::<Result<Vec<_>, _>>()?;
    persistence.state().load_size = sizes.iter().sum();
    let naming = &mut Naming::Own;
    for (index, path) in paths.iter().enumerate() {
        let ending = load_file(host, &config, path, shards, sizes[..index].iter().sum(), naming);
        let Ending::CutOff(whole) = ending.map_err(|cause| failure(path, cause))? else { continue };
        let cut_off =
            |why| failure(path, format!(", at offset {whole}: unexpected end of file, {why}"));
        if sizes[index + 1..].iter().any(|&size| size > 0) {
            return Err(cut_off("and later files go on from there"));
        } else if !config.aof_load_truncated {
            return Err(cut_off("and aof-load-truncated is no"));
        }
        let file = File::options().write(true).open(path);
        let outcome = file.and_then(|file| file.set_len(whole).and_then(|()| file.sync_all()));
        outcome.map_err(|error| failure(path, format!(": {error}")))?;
        let (path, lost) = (path.display(), sizes[index].saturating_sub(whole));
        log::warning(format_args!(
            "Removed {lost} bytes of an unfinished write from the end of {path}"
        ));
    }
    Ok(())
}

/// An error follows the file's name. `done` is the size of the files before it.
fn load_file(
    host: &dyn BackgroundHost,
    config: &Config,
    path: &Path,
    shards: &mut [Box<Shard>],
    done: u64,
    naming: &mut Naming,
) -> Result<Ending, String> {
    let unreadable = |error: std::io::Error| format!(": {error}");
    let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
    let mut start = 0;
    // A snapshot's name starts with REDIS or VALKEY, and a command with an asterisk.
    if matches!(file.fill_buf().map_err(unreadable)?, [b'R' | b'V', ..]) {
        let loaded =
            host.server_state().persistence.load_base(&mut file, shards, config, host.now())?;
        saving::install_libraries(host.server_state(), &loaded.libraries, false)?;
        *naming = if loaded.is_miniums { Naming::Own } else { Naming::New };
        start = file.seek(SeekFrom::Start(loaded.len)).map_err(unreadable)?;
    } else if path.extension().is_some_and(|extension| extension == "rdb") {
        return Err(", at offset 0: it is not an RDB file".into());
    }

    let client_info = Arc::new(ClientInfo::new(
        Origin::nowhere(host.now()),
        0,
        Login::new(host.users()),
        &host.server_state().client_totals,
    ));
    command_timer::attach(host.server_state());
    let (mut effects, mut pushes, mut no_worker) =
        (Effects::default(), Pushes::default(), NoWorker);
    let mut db = Db::new(shards, config, &mut effects, host.now());
    db.stop_expiry();
    let (mut caller, mut reply) =
        (Caller::new(host, &mut no_worker, &mut pushes), Reply::new(false));
    let outcome = aof::read_commands(file, start, |words, offset| {
        host.server_state().persistence.loaded_bytes.store(done + offset, Relaxed);
        let Some(command) = resolve(words, false, *naming)? else { return Ok(()) };
        reply.bytes.clear();
        let mut outcome = Ok(());
        caller.replaying(&client_info, |caller| {
            outcome = replay(caller, &mut db, command, words, &mut reply)
        });
        outcome
    });
    outcome.map_err(|(offset, cause)| format!(", at offset {offset}: {cause}"))
}

/// Fails if the command may have done less than it did when it was logged.
fn replay(
    caller: &mut Caller<'_>,
    db: &mut Db<'_>,
    command: &Command,
    words: &[&[u8]],
    reply: &mut Reply,
) -> Result<(), String> {
    let failure = |name: &[u8], error: &[u8]| {
        let name = name[..name.len().min(64)].to_ascii_uppercase();
        format!("{} failed: {}", name.escape_ascii(), error.escape_ascii())
    };
    let changes = db.effects.tally.changes;
    let outcome = caller.run(db, command, &Args::new(words), reply, false);
    // Even if the script caught the error.
    let comes_of_data =
        |error: &[u8]| DATA_ERRORS.iter().any(|it| error.starts_with(it.as_bytes()));
    if let Some(call) = caller.failed_calls.iter().find(|call| !comes_of_data(&call.error)) {
        let script = command.name.to_ascii_uppercase();
        return Err(format!("in {script}, {}", failure(&call.name, &call.error)));
    }
    let error = match &outcome {
        Ok(()) | Err(Error::Blocked(_)) => return Ok(()),
        Err(error) => error.text(command.name),
    };
    // Redis 6 and earlier can log a script whole, and do so even if it fails after a write.
    let had_written = matches!(command.run, Run::Script(_)) && db.effects.tally.changes != changes;
    let cause = || failure(command.name.replace('|', " ").as_bytes(), &error);
    if had_written {
        log::warning(format_args!("Keeping the writes of a logged script, though {}", cause()));
    }
    let mut logged_errors = module::registered().iter().flat_map(|it| it.logged_errors);
    if had_written || logged_errors.any(|text| *error == *text.as_bytes()) {
        Ok(())
    } else {
        Err(cause())
    }
}

/// `None` for a command that cannot have changed any data, nor, if it `is_live`, reached a subscriber.
pub fn resolve(words: &[&[u8]], is_live: bool, naming: Naming) -> Resolved {
    let mut found = table::find_recorded(words[0], naming);
    let likeliest = resolve_as(found.next(), words, is_live);
    match likeliest {
        Ok(Some(_)) => likeliest,
        _ => match found.next().map(|other| resolve_as(Some(other), words, is_live)) {
            Some(other @ Ok(Some(_))) => other,
            _ => likeliest,
        },
    }
}

type Resolved = Result<Option<&'static table::Command>, String>;

fn resolve_as(
    command: Option<&'static table::Command>,
    words: &[&[u8]],
    is_live: bool,
) -> Resolved {
    let name = || words[0][..words[0].len().min(64)].escape_ascii();
    let command = command.and_then(|command| match command.subcommands {
        [] => Some(command),
        _ => command.subcommand(words.get(1)?),
    });
    let command = command.ok_or_else(|| format!("minium has no command '{}'", name()))?;
    if !command.accepts(words.len()) {
        return Err(format!("'{}' has the wrong number of arguments", name()));
    }
    let matters = command.flags & const { COMMAND_FLAGS.parse("write") } != 0
        || matches!(command.run, Run::Script(_))
        || command.has(Property::Replayed)
        || is_live && command.has(Property::MayReplicate);
    Ok(matters.then_some(command))
}
