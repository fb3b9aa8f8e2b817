//! FUNCTION DUMP and FUNCTION RESTORE.

use super::scripting;
use crate::engine::Client;
use crate::engine::prelude::*;
use minium_lua::functions::Policy;
use minium_types::rdb::Fault;
use minium_types::rdb::payload::{self, Payload};

pub fn dump(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let libraries = scripting(client.host).functions.libraries();
    let sources = Vec::from_iter(libraries.iter().map(|(_, library)| &library.source));
    reply.bulk(&payload::of_libraries(&sources, client.config));
    Ok(())
}

pub fn restore(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let policy = match args.from(3) {
        [] => Policy::Append,
        [word] if word.is("append") => Policy::Append,
        [word] if word.is("replace") => Policy::Replace,
        [word] if word.is("flush") => Policy::Flush,
        [_] => {
            return Err(Error::Fixed(
                "ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.",
            ));
        }
        _ => return Err(Error::subcommand_syntax(args)),
    };
    let payload = Payload::open(args[2], db.config())
        .ok_or(Error::Fixed("ERR DUMP payload version or checksum are wrong"))?;
    let sources = payload.libraries().map_err(|fault| match fault {
        Fault::UnknownType(_) => Error::Fixed("ERR given type is not a function"),
        _ => Error::Fixed("ERR Failed loading library payload"),
    })?;
    // Unlike FUNCTION LOAD, this names a library that is in the way without quotes.
    scripting(client.host).functions.load(&sources, policy).map_err(|mut failure| {
        if failure.text.starts_with(b"ERR Library '") {
            failure.text.retain(|&byte| byte != b'\'');
        }
        failure
    })?;
    db.effects.tally.changes += 1;
    reply.ok();
    Ok(())
}
