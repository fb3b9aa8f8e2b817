//! What a module may know of connections.

use crate::context::{Context, MaybeContext, new_string};
use crate::ffi::{ERR, OK, Opaque, attempt, exports, ok_if, require, status};
use crate::interface::{Client, host};
use crate::scope::with_server;
use crate::stage::Stage;
use crate::string::Str;
use std::ffi::c_int;

#[repr(C)]
pub struct ClientInfo {
    version: u64,
    flags: u64,
    id: u64,
    address: [u8; 46],
    port: u16,
    db: u16,
}

impl ClientInfo {
    pub fn of(id: u64, client: &Client) -> Self {
        let (name, port) = client.address.rsplit_once(':').unwrap_or_default();
        let (name, mut address) = (name.trim_matches(['[', ']']).as_bytes(), [0; 46]);
        address.iter_mut().zip(name).take(45).for_each(|(own, byte)| *own = *byte);
        let letters = (1..).zip("PbtUx".chars()).filter(|(_, it)| client.flags.contains(*it));
        let flags = letters.map(|(bit, _)| 1u64 << bit).sum::<u64>() | u64::from(client.is_tls);
        Self {
            version: 1,
            flags,
            id,
            address,
            port: port.parse().unwrap_or(0),
            db: client.db as u16,
        }
    }
}

extern "C" fn GetClientId(context: &Context<'_>) -> u64 {
    // The interface's id for the client that replays the append-only file.
    if context.command.is_some() && Stage::Loading.is_now() && is_replayed() {
        return u64::MAX;
    }
    context.client
}

fn is_replayed() -> bool {
    with_server(|server| server.nesting().is_replayed) == Some(true)
}

extern "C" fn GetClientInfoById(info: Option<&mut ClientInfo>, id: u64) -> c_int {
    let Some(mut client) = host().client(id) else { return ERR };
    // A connection has left its transaction by the time that EXEC runs it.
    let nesting = with_server(|server| server.nesting());
    client.flags.extend(nesting.filter(|it| it.is_in_transaction && it.client == id).map(|_| 'x'));
    match info {
        Some(info) if info.version != 1 => return ERR,
        Some(info) => *info = ClientInfo::of(id, &client),
        None => {}
    }
    OK
}

extern "C" fn GetClientNameById(context: MaybeContext<'_>, id: u64) -> Option<Str> {
    let name = host().client(id).map(|client| client.name).filter(|name| !name.is_empty())?;
    Some(new_string(context, name.as_bytes()))
}

extern "C" fn SetClientNameById(id: u64, name: Option<Str>) -> c_int {
    status(|| {
        let name = name.map_or(&[][..], Str::bytes);
        require(name.iter().all(u8::is_ascii_graphic), libc::EINVAL)?;
        require(host().name_client(id, &String::from_utf8_lossy(name)), libc::ENOENT)
    })
}

extern "C" fn GetClientUserNameById(context: MaybeContext<'_>, id: u64) -> Option<Str> {
    attempt(|| Ok(new_string(context, &host().client(id).ok_or(libc::ENOENT)?.user_name)))
}

extern "C" fn GetCurrentUserName(context: &Context<'_>) -> Option<Str> {
    GetClientUserNameById(Some(context), context.client)
}

extern "C" fn DeauthenticateAndCloseClient(_: Opaque, id: u64) -> c_int {
    ok_if(host().disconnect(id))
}

exports![
    GetClientId,
    GetClientInfoById,
    GetClientNameById,
    SetClientNameById,
    GetClientUserNameById,
    GetCurrentUserName,
    DeauthenticateAndCloseClient,
];
