//! MONITOR's lines. They are pushes, so every monitor sees them in the one order of commands.

use super::restrictions::Restrictions;
use super::secrets;
use super::server_state::ServerState;
use super::table::Run;
use super::table::flags::COMMAND_FLAGS;
use super::{ClientInfo, Command};
use crate::pubsub::{Kind, Pushes, Recipients};
use minium_base::memory::Account;
use minium_base::words;
use minium_keyspace::waiters::ClientHandle;
use std::sync::Arc;
use std::time::SystemTime;

impl ServerState {
    pub fn set_monitor(&self, client: ClientHandle, is_monitor: bool) {
        let mut shared = self.monitors.write().unwrap();
        let owners = Arc::make_mut(&mut shared);
        owners.retain(|owner| owner.id != client.id);
        owners.extend(is_monitor.then_some(client));
        owners.sort_by_key(|owner| owner.id);
        self.restrictions.set(Restrictions::MONITORED, !owners.is_empty());
    }

    /// `client` is `None` for a command that a script ran.
    #[cold]
    pub fn show_monitors(
        &self,
        command: &Command,
        words: &[&[u8]],
        (db, client): (usize, Option<&ClientInfo>),
        pushes: &mut Pushes,
    ) {
        let owners = Arc::clone(&self.monitors.read().unwrap());
        // A script's flag only means that it is shown before its commands, instead of after.
        let is_hidden = command.flags & const { COMMAND_FLAGS.parse("admin skip_monitor") } != 0
            && !matches!(command.run, Run::Script(_));
        if !is_hidden && !owners.is_empty() {
            let _account = Account::Clients.enter();
            pushes.add(Kind::Monitor, line(words, db, client), Recipients::Many(owners));
        }
    }
}

fn line(words: &[&[u8]], db: usize, client: Option<&ClientInfo>) -> Vec<u8> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let source = match client {
        None => "lua".into(),
        Some(ClientInfo { origin, .. }) if origin.is_unix => {
            let path = origin.address.strip_suffix(":0").unwrap_or(&origin.address);
            format!("unix:{}", path.replace(char::is_control, " "))
        }
        Some(client_info) => client_info.origin.address.clone(),
    };
    let mut line = format!("+{}.{:06} [{db} {source}]", now.as_secs(), now.subsec_micros());
    secrets::concealed(words).for_each(|word| line.extend([" ", &words::quote(word)]));
    (line + "\r\n").into()
}
