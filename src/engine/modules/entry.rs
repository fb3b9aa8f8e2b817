//! Enters modules from where shards are held: for their commands, events, timers and logins.

use super::host;
use super::server::{Entered, count_failure};
use crate::engine::context::NoWorker;
use crate::engine::table::{Command, Loaded};
use crate::engine::{Args, Caller, Client, Error, Host, Outcome, command_timer};
use crate::pubsub::Pushes;
use minium_base::resp::Reply;
use minium_keyspace::journal::write_command;
use minium_keyspace::waiters::{ModuleWait, Wait};
use minium_keyspace::{Db, Notice, OwnedKey};
use minium_modules::authentication::{self, Trial};
use minium_modules::{Event, Job, Ran, Server};

fn blocked(block: u64, unrun: Vec<u8>) -> Error {
    let module = Some(Box::new(ModuleWait { block, unrun: unrun.into() }));
    Wait { module, ..Wait::without_keys(None) }.into()
}

fn outcome_of(command: &'static Command, ran: Ran) -> Outcome {
    match ran {
        Ran::Replied(failure) => count_failure(command, failure),
        Ran::Blocked(block) => return Err(blocked(block, Vec::new())),
        Ran::Silent => return Err(Error::Fixed("ERR The module gave no reply")),
        Ran::Failed(text) => return Err(text.into()),
    }
    Ok(())
}

/// For a command with `allow-busy`, while something else has the shards.
pub fn run_while_busy(
    client: &mut Client<'_>,
    command: &'static Command,
    loaded: &Loaded,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let place = (client.session.client_info.owner.id, client.session.db);
    outcome_of(command, loaded.definition.run(None, place, args, false, reply))
}

/// Runs modules' callbacks where every shard is held, and there is no `Caller`.
pub fn apart<T>(host: &dyn Host, db: &mut Db<'_>, work: impl FnOnce() -> T) -> T {
    with_own_caller(host, db, |server| minium_modules::enter(server, work))
}

/// `Caller::tell_modules`, likewise.
pub fn tell_apart(host: &dyn Host, db: &mut Db<'_>, event: &Event<'_>) {
    with_own_caller(host, db, |server| minium_modules::fire(server, event));
}

fn with_own_caller<T>(
    host: &dyn Host,
    db: &mut Db<'_>,
    work: impl FnOnce(&mut dyn Server) -> T,
) -> T {
    let (mut pushes, mut no_worker) = (Pushes::default(), NoWorker);
    let outcome = Caller::new(host, &mut no_worker, &mut pushes).with_modules(db, work);
    if !pushes.is_empty() {
        host::post(move |caller, _| caller.pushes.append(&mut pushes));
    }
    outcome
}

impl Caller<'_> {
    #[inline]
    pub fn with_modules<T>(
        &mut self,
        db: &mut Db<'_>,
        work: impl FnOnce(&mut dyn Server) -> T,
    ) -> T {
        if self.modules.depth == 0 {
            self.modules.is_in_transaction =
                db.effects.is_nested && !db.is_in_script && !self.is_replaying;
        }
        self.modules.depth += 1;
        let outcome = work(&mut Entered::new(self, db));
        self.modules.depth -= 1;
        // A replay at start-up has no listeners but modules.
        if db.effects.interest.modules != minium_modules::interest() && !self.is_replaying {
            db.observe(self.host.subscriptions().interest(db.config()));
        }
        outcome
    }

    /// Every shard is held.
    pub fn tell_modules(&mut self, db: &mut Db<'_>, event: &Event<'_>) {
        self.with_modules(db, |server| minium_modules::fire(server, event));
    }

    /// A timer, or anything else that no client has asked for.
    pub(super) fn run_job(&mut self, db: &mut Db<'_>, job: Job) {
        self.with_modules(db, |server| {
            job(server);
            server.announce();
            minium_modules::settle(server);
            minium_modules::enter(server, minium_modules::events::pause);
        });
        self.busy.take().inspect(|&busy| self.end_busy(busy));
        command_timer::flush();
    }

    /// The words that a script's command has once filters have seen it, if they have changed them.
    #[inline]
    pub fn filtered(&self, words: &[&[u8]]) -> Option<Vec<Vec<u8>>> {
        minium_modules::filter(words, 0)
    }

    #[inline(never)]
    pub(in crate::engine) fn run_loaded(
        &mut self,
        db: &mut Db<'_>,
        command: &'static Command,
        loaded: &Loaded,
        args: &Args<'_>,
        reply: &mut Reply,
    ) -> Outcome {
        let (client, index) = (self.client_info.map_or(0, |it| it.owner.id), db.index());
        let is_outermost = !db.effects.is_nested && !self.is_replaying && command.may_wait();
        if is_outermost && self.modules.waiting_client == client {
            return Err(blocked(0, Vec::new()));
        }
        let may_block = std::mem::take(&mut self.modules.may_block) || is_outermost;
        let ran = self.with_modules(db, |server| {
            if is_outermost {
                minium_modules::run_due(server);
                minium_modules::settle(server);
            }
            let ran = loaded.definition.run(Some(server), (client, index), args, may_block, reply);
            if is_outermost {
                minium_modules::enter(server, minium_modules::events::pause);
            }
            ran
        });
        match ran {
            Ran::Blocked(_) if is_outermost => self.modules.waiting_client = client,
            // A command that a module sends only to its replicas need not reply.
            Ran::Silent if self.is_replaying => return Ok(()),
            _ => {}
        }
        outcome_of(command, ran)
    }

    /// Runs AUTH or HELLO, and again once the modules that judge logins have given their verdict.
    #[cold]
    pub(in crate::engine) fn run_with_judges(
        &mut self,
        db: &mut Db<'_>,
        words: &[&[u8]],
        mut run: impl FnMut(&mut Self, &mut Db<'_>) -> Outcome,
    ) -> Outcome {
        let (outcome, client) = (run(self, db), self.client_info().owner.id);
        if outcome.is_ok() || !authentication::has_judges() {
            return outcome;
        }
        let may_block = !db.effects.is_nested;
        match self.with_modules(db, |server| authentication::try_case(server, client, may_block)) {
            None => outcome,
            Some(Trial::Decided) => run(self, db),
            Some(Trial::Failed(text)) => Err(Error::Formatted(text.into())),
            Some(Trial::Blocked(block)) => {
                let mut request = Vec::new();
                write_command(&mut request, words, &[]);
                Err(blocked(block, request))
            }
        }
    }

    #[cold]
    pub(in crate::engine) fn announce_with_modules(&mut self, db: &mut Db<'_>) {
        let classes = db.effects.interest.modules;
        let events = Vec::from_iter(db.effects.notices.iter().filter_map(|notice| match notice {
            Notice::Event(key, event) if classes & event.0.module_flag() != 0 => {
                Some((*event, OwnedKey { db: key.db, name: key.name.clone() }))
            }
            _ => None,
        }));
        self.host.subscriptions().announce(db.effects, self.pushes);
        self.with_modules(db, |server| {
            for (event, key) in events {
                minium_modules::notify(server, event.0.module_flag(), event.1, key);
            }
        });
    }
}
