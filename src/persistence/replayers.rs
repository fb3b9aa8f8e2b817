//! Runs the plans of an append-only file, on a thread for each processor.

use super::plan::{Plan, Step};
use crate::acl::Login;
use crate::engine::context::NoWorker;
use crate::engine::table::Run;
use crate::engine::{
    Args, BackgroundHost, Caller, ClientInfo, Command, Error, Origin, command_timer,
};
use crate::pubsub::Pushes;
use minium_base::config::Config;
use minium_base::log;
use minium_base::resp::Reply;
use minium_keyspace::{Db, Effects, Interest, Shard};
use minium_storage::aof::Damage;
use minium_storage::workers;
use minium_types::module;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{Builder, Scope};

/// A stage with fewer steps than this is not worth waking the threads for.
const MIN_SHARED_STEPS: usize = 256;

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

pub type Shards = Vec<Box<Shard>>;

/// A plan, and where it starts in its file.
type Placed = Arc<(Plan, u64)>;

struct Job {
    plan: Placed,
    stage: usize,
    shards: Shards,
}

/// What a thread needs to run steps.
struct Replayer<'a> {
    host: &'a dyn BackgroundHost,
    config: &'a Config,
    client_info: Arc<ClientInfo>,
}

impl<'a> Replayer<'a> {
    fn new(host: &'a dyn BackgroundHost, config: &'a Config) -> Self {
        let (origin, login) = (Origin::nowhere(host.now()), Login::new(host.users()));
        let client_info = ClientInfo::new(origin, 0, login, &host.server_state().client_totals);
        command_timer::attach(host.server_state());
        Self { host, config, client_info: Arc::new(client_info) }
    }

    fn run(&self, placed: &Placed, steps: &[Step], shards: &mut [Box<Shard>]) -> Option<Damage> {
        let ((plan, start), mut reply) = (&**placed, Reply::new(false));
        let (mut effects, mut pushes) = (Effects::default(), Pushes::default());
        let mut db = Db::new(shards, self.config, &mut effects, self.host.now());
        db.stop_expiry();
        let modules = minium_modules::subscribed();
        if modules != 0 {
            db.observe(Interest { modules, ..Interest::default() });
        }
        let mut damage = None;
        Caller::new(self.host, &mut NoWorker, &mut pushes).replaying(&self.client_info, |caller| {
            let outcome = plan.for_each(steps, &mut db, |db, step, words| {
                reply.bytes.clear();
                let outcome = replay(caller, db, step.command, &step.args(words), &mut reply);
                if modules != 0 {
                    caller.announce(db);
                }
                outcome.map_err(|cause| (start + step.at as u64, cause))
            });
            damage = outcome.err();
        });
        damage
    }

    /// Runs the steps that these shards have to themselves, and returns the earliest failure.
    fn run_apart(&self, plan: &Placed, stage: usize, shards: &mut Shards) -> Option<Damage> {
        let run = |shard: &mut Box<Shard>| {
            let steps = &plan.0.stages[stage].by_shard[shard.index];
            (!steps.is_empty()).then(|| self.run(plan, steps, std::slice::from_mut(shard)))?
        };
        shards.iter_mut().filter_map(run).min()
    }
}

type Finished = (Shards, Option<Damage>);

/// Has the shards, and lends each thread its share of them for a stage at a time.
pub struct Replayers<'a> {
    own: Replayer<'a>,
    shards: &'a mut Shards,
    threads: Vec<(Sender<Job>, Receiver<Finished>)>,
    /// The stage that the threads are running.
    in_progress: Option<(Placed, usize)>,
}

impl<'a> Replayers<'a> {
    pub fn start(
        scope: &'a Scope<'a, '_>,
        (host, config): (&'a dyn BackgroundHost, &'a Config),
        shards: &'a mut Shards,
    ) -> Self {
        let spawn = |_| {
            let ((jobs, inbox), (outbox, done)) = (channel::<Job>(), channel());
            let work = move || {
                let replayer = Replayer::new(host, config);
                for Job { plan, stage, mut shards } in inbox {
                    let damage = replayer.run_apart(&plan, stage, &mut shards);
                    _ = outbox.send((shards, damage));
                }
            };
            let thread = Builder::new().stack_size(minium_lua::STACK_BYTES);
            workers::spawn_as(thread, scope, work).ok().map(|_| (jobs, done))
        };
        // It makes do with as many as can start.
        let threads = (0..shards.len().div_ceil(workers::share_of(shards.len()))).map_while(spawn);
        let (own, threads) = (Replayer::new(host, config), threads.collect());
        Self { own, shards, threads, in_progress: None }
    }

    /// Runs a plan that starts at `offset`. Its last stage goes on while the caller parses the next.
    pub fn run(&mut self, plan: Plan, offset: u64) -> Result<(), Damage> {
        let plan = Arc::new((plan, offset));
        for stage in 0..plan.0.stages.len() {
            self.finish()?;
            let steps: usize = plan.0.stages[stage].by_shard.iter().map(Vec::len).sum();
            if steps < MIN_SHARED_STEPS || self.threads.is_empty() {
                self.own.run_apart(&plan, stage, self.shards).map_or(Ok(()), Err)?;
                self.run_gathered(&plan, stage)?;
                continue;
            }
            let share = self.shards.len().div_ceil(self.threads.len());
            for (jobs, _) in &self.threads {
                let shards = self.shards.drain(..share.min(self.shards.len())).collect();
                jobs.send(Job { plan: Arc::clone(&plan), stage, shards })
                    .expect("it waits for jobs");
            }
            self.in_progress = Some((Arc::clone(&plan), stage));
        }
        Ok(())
    }

    /// Returns once all that `run` was given has run, and the shards are back.
    pub fn finish(&mut self) -> Result<(), Damage> {
        let Some((plan, stage)) = self.in_progress.take() else { return Ok(()) };
        let take_back = |(_, done): &(_, Receiver<_>)| {
            let (mut shards, damage): (Shards, Option<Damage>) = done.recv().expect("it reports");
            self.shards.append(&mut shards);
            damage
        };
        self.threads.iter().filter_map(take_back).min().map_or(Ok(()), Err)?;
        self.run_gathered(&plan, stage)
    }

    fn run_gathered(&mut self, plan: &Placed, stage: usize) -> Result<(), Damage> {
        self.own.run(plan, &plan.0.stages[stage].gathered, self.shards).map_or(Ok(()), Err)
    }

    /// Not between `run` and `finish`.
    pub fn shards(&mut self) -> &mut [Box<Shard>] {
        self.shards
    }
}

/// Fails if the command may have done less than it did when it was logged.
fn replay(
    caller: &mut Caller<'_>,
    db: &mut Db<'_>,
    command: &'static Command,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Result<(), String> {
    let failure = |name: &[u8], error: &[u8]| {
        let name = name[..name.len().min(64)].to_ascii_uppercase();
        format!("{} failed: {}", name.escape_ascii(), log::user_data(error))
    };
    let changes = db.effects.tally.changes;
    caller.failed_calls.clear();
    let outcome = caller.run(db, command, args, reply, false);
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
    let mut logged_errors = module::registered().into_iter().flat_map(|it| it.logged_errors);
    if had_written || logged_errors.any(|text| *error == *text.as_bytes()) {
        Ok(())
    } else {
        Err(cause())
    }
}
