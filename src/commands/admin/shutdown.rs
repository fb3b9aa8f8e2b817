//! SHUTDOWN, and what is saved on the way out.

use super::saving::save_now;
use crate::base::log;
use crate::commands::prelude::*;
use crate::commands::{Client, Host};
use crate::config::Config;

pub const COMMANDS: &[Command] = &[Command::on_server(
    "shutdown",
    -1,
    "admin noscript loading stale no_multi allow_busy",
    shutdown,
)
.about("1.0.0", "Stops the server, after a snapshot if there are save rules.")];

/// How to stop, from SHUTDOWN's options or from a `shutdown-on-` directive.
#[derive(Clone, Copy)]
pub struct Stop {
    saves: bool,
    /// Stop even if the save fails.
    is_forced: bool,
}

impl Stop {
    pub fn new(host: &dyn Host, config: &Config, has: impl Fn(&str) -> bool) -> Self {
        let is_wanted = has("save") || !has("nosave") && !config.save.is_empty();
        // Until the file is loaded, it is the only whole copy of the data.
        let saves = is_wanted && !host.status().persistence.is_loading();
        Self { saves, is_forced: has("force") }
    }

    /// Whether it can be carried out without the shards.
    pub fn is_immediate(self, host: &dyn Host) -> bool {
        !self.saves && (self.is_forced || is_journal_complete(host))
    }

    /// Says whether the server is stopping.
    pub fn carry_out(self, host: &dyn Host, db: &mut Db<'_>) -> bool {
        let is_saved = !self.saves || save_now(host, db);
        let may_stop = self.is_forced || is_saved && is_journal_complete(host);
        if may_stop {
            host.shut_down();
        } else {
            log::warning(format_args!("Not stopping, since the data is not all on disk"));
        }
        may_stop
    }
}

/// Whether a restart would find every write, if it is to come from the append-only file.
fn is_journal_complete(host: &dyn Host) -> bool {
    let persistence = &host.status().persistence;
    !host.config().appendonly
        || persistence.is_loading()
        || persistence.aof.state().is_live && !persistence.aof.log.has_failed()
}

fn shutdown(client: &mut Client<'_>, db: &mut Db<'_>, args: &Args<'_>, _: &mut Reply) -> Outcome {
    let (words, options) = (args.from(1), ["save", "nosave", "now", "force", "abort"]);
    let has = |option: &str| words.iter().any(|word| word.is(option));
    let [save, nosave, now, force, abort] = options.map(has);
    let are_known = words.iter().all(|word| options.iter().any(|option| word.is(option)));
    if !are_known || save && nosave || abort && (save || nosave || now || force) {
        return Err(Error::SYNTAX);
    }
    if abort {
        return Err(Error::Fixed("ERR No shutdown in progress."));
    }
    log::warning(format_args!("A client asked the server to stop"));
    if !Stop::new(client.host, client.config, has).carry_out(client.host, db) {
        return Err(Error::Fixed("ERR Errors trying to SHUTDOWN. Check logs."));
    }
    client.session.is_closing = true;
    Ok(())
}
