//! Passes on the scripts of SCRIPT LOAD, which clients may call by their digests with no second try.

use crate::commands;
use crate::engine::Host;
use minium_lua::cache::Digest;
use std::collections::HashSet;
use std::io;

/// The first byte of a frame. A script's source follows this one.
const LOAD: u8 = b'+';
const FLUSH: u8 = b'-';

/// Those that the new process has.
#[derive(Default)]
pub struct Sent(HashSet<Digest>);

impl Sent {
    /// Has `send` bring it up to date.
    pub fn update(
        &mut self,
        host: &dyn Host,
        send: impl Fn(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let scripts = host.server_state().scripting.cache.pinned();
        if scripts.iter().filter(|script| self.0.contains(&script.digest)).count() < self.0.len() {
            self.0.clear();
            send(&[FLUSH])?;
        }
        let mut unsent = scripts.iter().filter(|script| self.0.insert(script.digest));
        unsent.try_for_each(|script| send(&[&[LOAD], &script.source[..]].concat()))
    }
}

pub fn receive(host: &dyn Host, frame: &[u8]) -> io::Result<()> {
    match frame {
        [LOAD, source @ ..] => commands::keep_script(host, source)
            .map(drop)
            .map_err(|_| io::Error::other("one of its scripts does not compile here")),
        _ => {
            host.server_state().scripting.cache.flush();
            Ok(())
        }
    }
}
