//! A stretch of the primary's stream that ends between transactions. It is applied as one batch, so
//! its shards work at the same time, and readers see all of it or none.

use crate::engine::replication::Position;
use crate::engine::{BackgroundHost, Caller, ClientInfo, StreamChunk, command_timer};
use crate::persistence::plan::{Plan, Stage, Step};
use minium_base::log;
use minium_base::resp::Reply;
use minium_keyspace::{Db, ShardSet};
use std::convert::Infallible;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock};

/// What all the chunks of one connection share.
pub struct Source {
    pub host: Arc<dyn BackgroundHost>,
    pub epoch: u64,
    pub client_info: Arc<ClientInfo>,
    /// Why a command failed, if one has.
    pub fault: OnceLock<String>,
}

pub struct Chunk {
    source: Arc<Source>,
    plan: Plan,
    end: Position,
    /// Dropped when the chunk is done with, for the link to hear of that.
    completion: Mutex<Option<Sender<Infallible>>>,
}

impl Chunk {
    /// Has the cores apply a plan, after all that were sent before. The result hangs up once they have.
    pub fn send(source: &Arc<Source>, plan: Plan, end: Position) -> Receiver<Infallible> {
        let (sender, receiver) = mpsc::channel();
        let completion = Mutex::new(Some(sender));
        source.host.apply_chunk(Arc::new(Self {
            source: Arc::clone(source),
            plan,
            end,
            completion,
        }));
        receiver
    }

    fn stage(&self) -> &Stage {
        &self.plan.stages[0]
    }

    fn run(&self, steps: &[Step], caller: &mut Caller<'_>, db: &mut Db<'_>) {
        let mut reply = Reply::new(false);
        // Clients' own writes to a replica can make the primary's fail.
        let is_lenient =
            !db.config().replica_read_only && db.config().propagation_error_behavior == "ignore";
        let Ok(()) = self.plan.for_each(steps, db, |db, step, words| {
            reply.bytes.clear();
            caller.pushes.cause.position = step.at as u32;
            caller.call_replayed(db, step.command, &step.args(words), &mut reply);
            // A module may replicate a command that then fails, here as there.
            let is_lenient = is_lenient || step.command.loaded().is_some();
            if let Some(error) = reply.bytes.strip_prefix(b"-").filter(|_| !is_lenient) {
                let error = log::user_data(error.trim_ascii_end());
                self.source.fault.get_or_init(|| {
                    format!("the primary's {} failed here: {error}", step.command.name)
                });
            }
            Ok::<_, Infallible>(())
        });
        command_timer::flush();
    }
}

impl StreamChunk for Chunk {
    /// The first shard is always among them, as it records the progress.
    fn shards(&self) -> ShardSet {
        let by_shard = &self.stage().by_shard;
        (0..by_shard.len()).filter(|&shard| shard == 0 || !by_shard[shard].is_empty()).collect()
    }

    fn has_section(&self) -> bool {
        !self.stage().gathered.is_empty()
    }

    /// Does nothing if the server has changed roles since.
    fn apply(self: Arc<Self>, caller: &mut Caller<'_>, db: &mut Db<'_>) {
        let (shard, is_section) = (db.shards()[0].index, caller.pushes.cause.is_in_section);
        let completion = (shard == 0).then(|| self.completion.lock().unwrap().take()).flatten();
        let replication = &caller.host().server_state().replication;
        if replication.epoch() != self.source.epoch {
            return;
        }
        let steps = if is_section { &self.stage().gathered } else { &self.stage().by_shard[shard] };
        db.without_expiry(|db| {
            caller.replaying(&self.source.client_info, |caller| self.run(steps, caller, db))
        });
        if let Some(sender) = completion {
            replication.state().applied = Some(self.end);
            db.effects.journal.at_turn = Some(Box::new(move || {
                let server_state = self.source.host.server_state();
                let state = &mut server_state.replication.state();
                state.pass_on(&self.plan.bytes);
                state
                    .link
                    .note_logged(server_state.persistence.aof.log.appended(), self.end.offset);
                drop(sender);
            }));
        }
    }
}
