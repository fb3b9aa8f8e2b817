//! A replica's full sync. The snapshot is loaded beside the old data, which is served meanwhile and
//! is replaced only once the new is whole.

use super::link::unusable;
use super::wire::{Reader, outdated, read_line, unexpected};
use crate::base::{file, log};
use crate::commands::Host;
use crate::config::Config;
use crate::keyspace::Shard;
use crate::keyspace::journal::Targets;
use crate::persistence::{self, Loader};
use crate::replication::{History, Position};
use crate::scripting::functions::{self, Policy};
use crate::server::shared::Shared;
use std::io::{self, BufRead, Read, Write};
use std::sync::{Arc, mpsc};
use tempfile::NamedTempFile;

const MARK_LEN: usize = 40;

enum End {
    After(u64),
    /// With the last bytes that came, which may turn out to be the mark.
    At(Vec<u8>, Vec<u8>),
}

/// The snapshot's bytes, and no more.
struct Transfer<'r, 'a> {
    reader: &'r mut Reader<'a>,
    end: End,
    copy: Option<NamedTempFile>,
    has_broken_off: bool,
}

impl Transfer<'_, '_> {
    fn read_some(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = match &mut self.end {
            End::After(left) => {
                let len = self.reader.take(*left).read(buffer)?;
                *left -= len as u64;
                len
            }
            End::At(mark, held) => {
                while held.len() <= MARK_LEN && held != mark {
                    let bytes = self.reader.fill_buf()?;
                    let len = bytes.len();
                    held.extend_from_slice(bytes);
                    self.reader.consume(len);
                }
                let len = buffer.len().min(held.len() - MARK_LEN);
                buffer[..len].copy_from_slice(held.drain(..len).as_slice());
                len
            }
        };
        self.copy.iter_mut().try_for_each(|copy| copy.write_all(&buffer[..len]))?;
        Ok(len)
    }
}

impl Read for Transfer<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_some(buffer).inspect_err(|_| self.has_broken_off = true)
    }
}

fn keeps_file(config: &Config) -> bool {
    let is_persistent = config.appendonly || !config.save.is_empty();
    config.repl_diskless_load == "disabled" && (is_persistent || !config.rdb_del_sync_files)
}

/// The data is then at `offset` of the history `id`.
pub fn snapshot(
    shared: &Arc<Shared>,
    reader: &mut Reader<'_>,
    id: String,
    offset: u64,
) -> io::Result<Position> {
    let (epoch, config, header) = (reader.get_ref().epoch, shared.config(), read_line(reader)?);
    let size = header.strip_prefix('$').and_then(|size| size.parse().ok());
    let end = match (size, header.strip_prefix("$EOF:")) {
        (Some(size), _) => End::After(size),
        (_, Some(mark)) if mark.len() == MARK_LEN => End::At(mark.into(), Vec::new()),
        _ => return Err(unexpected("PSYNC", &header)),
    };
    shared.status.replication.state_in(epoch).ok_or_else(outdated)?.link.transfer.1 = size;
    let copy = keeps_file(&config).then(|| {
        tempfile::Builder::new().prefix("temp-").make_in(&config.dir, |path| {
            let predecessor = persistence::snapshot_path(&config);
            file::open_successor(file::writing().create_new(true), path, &predecessor)
        })
    });
    let mut transfer = Transfer { reader, end, copy: copy.transpose()?, has_broken_off: false };

    let mut shards = Vec::from_iter((0..config.shards).map(|at| Shard::new(at, config.databases)));
    let (now, bytes_read) = (shared.now(), &Default::default());
    let loader = Loader { config: &config, now, keeps_expired: true, merges: false, bytes_read };
    let loaded = loader.load(&mut transfer, &mut shards).map_err(|failure| {
        let cause = format!("the primary's snapshot could not be loaded, {failure}");
        if transfer.has_broken_off { io::Error::other(cause) } else { unusable(cause) }
    })?;
    io::copy(&mut transfer, &mut io::sink())?;
    transfer.copy.iter().try_for_each(|copy| copy.as_file().sync_all())?;
    let db = Position::from_notes(&loaded.notes).map_or(0, |(_, position)| position.db);
    let position = Position { offset, db: db.min(config.databases - 1) };

    let (report, outcome) = mpsc::channel();
    shared.hold_in_turn(move |host, db| {
        let status = host.status();
        if status.replication.epoch() != epoch {
            return None;
        }
        let installed = functions::load(&loaded.libraries, Policy::Flush);
        let failure = |text: &[u8]| unusable(format!("a library fails: {}", text.escape_ascii()));
        _ = report.send(installed.as_ref().map(drop).map_err(|it| failure(&it.text)));
        installed.ok()?;
        status.persistence.cancel();
        // The append-only file keeps the old data, whole, until a rewrite has replaced it.
        db.set_journaled(Targets::FILE, false);
        status.persistence.aof.state().is_outdated = true;
        status.persistence.wake_keeper();
        db.replace_data(shards);
        let state = &mut status.replication.state();
        (state.history, state.applied) = (History { id, former: None }, Some(position));
        state.is_streaming = true;
        state.link.forget_marks();
        Some(move |shared: &Shared| shared.status.replication.state().restart_stream(offset, true))
    });
    outcome.try_recv().unwrap_or_else(|_| Err(outdated()))?;
    log::notice(format_args!("Loaded {} keys from the primary", loaded.keys));
    match transfer.copy.map(|copy| copy.persist(persistence::snapshot_path(&config))) {
        Some(Ok(_)) => shared.status.persistence.aof.files().note_snapshot(&config),
        Some(Err(error)) => {
            log::warning(format_args!("Could not keep the primary's snapshot: {error}"))
        }
        None => {}
    }
    Ok(position)
}
