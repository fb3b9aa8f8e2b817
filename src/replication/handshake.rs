//! What a replica tells its primary before it asks to sync.

use super::wire::{Reader, call, unexpected};
use crate::engine::replication::history;
use minium_base::config::Config;
use std::io;

/// Logs in, and says where this server listens.
pub fn introduce(reader: &mut Reader<'_>, config: &Config) -> io::Result<()> {
    let pong = call(reader, &[b"PING"])?;
    if !["+", "-NOAUTH", "-NOPERM"].iter().any(|opening| pong.starts_with(opening)) {
        return Err(unexpected("PING", &pong));
    }
    if !config.masterauth.is_empty() {
        let user = Some(config.masteruser.as_bytes()).filter(|user| !user.is_empty());
        let words =
            Vec::from_iter([&b"AUTH"[..]].into_iter().chain(user).chain([&config.masterauth[..]]));
        // The error may quote the request.
        let code = call(reader, &words)?.split(' ').next().map(String::from);
        code.filter(|code| code != "+OK").map_or(Ok(()), |code| Err(unexpected("AUTH", &code)))?;
    }
    let own_port =
        if config.tls_replication && config.tls_port != 0 { config.tls_port } else { config.port };
    let port = Some(config.replica_announce_port).filter(|&port| port != 0).unwrap_or(own_port);
    // A primary may not know an option, and can do without it.
    call(reader, &[b"REPLCONF", b"listening-port", port.to_string().as_bytes()])?;
    if !config.replica_announce_ip.is_empty() {
        call(reader, &[b"REPLCONF", b"ip-address", config.replica_announce_ip.as_bytes()])?;
    }
    // Valkey sends its newest format only to a replica that says that it is new enough.
    call(reader, &[b"REPLCONF", b"version", minium_base::VALKEY_VERSION.as_bytes()])?;
    Ok(())
}

/// Says whether the primary knows REPLCONF.
pub fn offer_capabilities(reader: &mut Reader<'_>, config: &Config) -> io::Result<bool> {
    let mut words: Vec<&[u8]> = vec![b"REPLCONF", b"capa", b"eof", b"capa", b"psync2"];
    if config.repl_rdb_channel {
        words.extend([&b"capa"[..], b"rdb-channel-repl"]);
    }
    if config.dual_channel_replication_enabled {
        words.extend([&b"capa"[..], b"dual-channel"]);
    }
    Ok(call(reader, &words)? == "+OK")
}

/// The history and the offset in `+FULLRESYNC`.
pub fn parse_full_sync(reply: &str) -> io::Result<(String, u64)> {
    match Vec::from_iter(reply.split(' '))[..] {
        ["+FULLRESYNC", id, offset, ..] => parse_place(id, offset),
        _ => None,
    }
    .ok_or_else(|| unexpected("PSYNC", reply))
}

pub fn parse_place(id: &str, offset: &str) -> Option<(String, u64)> {
    Some((history::parse_id(id.as_bytes())?, offset.parse::<i64>().ok()?.try_into().ok()?))
}
