//! A full sync in which the snapshot has a connection of its own. The stream flows on the main one
//! meanwhile, so it is the replica that keeps it until the snapshot is loaded, and not the primary.

use super::wire::{self, Reader, Wire, call, unexpected};
use super::{handshake, receive};
use crate::engine::BackgroundHost;
use crate::engine::replication::Position;
use minium_base::config::Config;
use minium_base::log;
use minium_base::memory::Account;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, Builder};

/// After `+RDBCHANNELSYNC`, which named the main connection as `client`.
pub fn sync_as_redis(
    host: &Arc<dyn BackgroundHost>,
    main: &mut Reader<'_>,
    primary: (&str, u16),
    config: &Config,
    client: &str,
) -> io::Result<Position> {
    let options = [b"main-ch-client-id", client.as_bytes()];
    let mut channel = open(main.get_ref(), primary, config, &options)?;
    let place = handshake::parse_full_sync(&call(&mut channel, &[b"PSYNC", b"?", b"-1"])?)?;
    load(host, main, channel, place, config)
}

/// After `+DUALCHANNELSYNC`. The main connection asks to go on from where the snapshot stands.
pub fn sync_as_valkey(
    host: &Arc<dyn BackgroundHost>,
    main: &mut Reader<'_>,
    primary: (&str, u16),
    config: &Config,
) -> io::Result<Position> {
    let mut channel = open(main.get_ref(), primary, config, &[])?;
    let reply = call(&mut channel, &[b"SYNC"])?;
    let fields = Vec::from_iter(reply.strip_prefix("$ENDOFF:").unwrap_or_default().split(' '));
    let [offset, id, _db, client] = fields[..] else { return Err(unexpected("SYNC", &reply)) };
    let place = handshake::parse_place(id, offset).ok_or_else(|| unexpected("SYNC", &reply))?;
    main.get_mut().excuse_silence();
    expect(main, &[b"REPLCONF", b"set-rdb-client-id", client.as_bytes()], "+OK")?;
    let next = (place.1 + 1).to_string();
    expect(main, &[b"PSYNC", id.as_bytes(), next.as_bytes()], "+CONTINUE")?;
    load(host, main, channel, place, config)
}

fn expect(reader: &mut Reader<'_>, words: &[&[u8]], opening: &str) -> io::Result<()> {
    match call(reader, words)? {
        reply if reply.starts_with(opening) => Ok(()),
        reply => Err(unexpected(&String::from_utf8_lossy(words[0]), &reply)),
    }
}

fn open<'a>(
    main: &Wire<'a>,
    primary: (&str, u16),
    config: &Config,
    options: &[&[u8]],
) -> io::Result<Reader<'a>> {
    log::notice(format_args!("The snapshot will come on a second connection"));
    let mut channel = Wire::new(main.host, main.epoch, wire::dial(primary, config)?)?;
    handshake::introduce(&mut channel, config)?;
    let words: &[&[u8]] = &[b"REPLCONF", b"capa", b"eof", b"rdb-only", b"1", b"rdb-channel", b"1"];
    expect(&mut channel, &[words, options].concat(), "+OK")?;
    Ok(channel)
}

fn load(
    host: &Arc<dyn BackgroundHost>,
    main: &mut Reader<'_>,
    mut channel: Reader<'_>,
    (id, offset): (String, u64),
    config: &Config,
) -> io::Result<Position> {
    let limit = match config.replica_full_sync_buffer_limit {
        0 => config.client_output_buffer_limit.replica.most_bytes(),
        limit => limit,
    };
    let (is_loaded, main) = (AtomicBool::new(false), main.get_mut());
    let position = thread::scope(|scope| {
        let read_ahead = || {
            let _account = Account::Journal.enter();
            main.read_ahead(limit, &is_loaded)
        };
        Builder::new().name("link-buffer".into()).spawn_scoped(scope, read_ahead)?;
        let position = receive::snapshot(host, &mut channel, id, offset);
        is_loaded.store(true, SeqCst);
        drop(channel);
        position
    });
    main.excuse_silence();
    position
}
