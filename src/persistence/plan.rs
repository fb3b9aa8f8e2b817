//! Parses recorded commands, and deals them out so that shards can run them at the same time.
//!
//! Commands on different shards have no key in common, so only each shard's order matters. One that
//! needs several shards is **gathered**: it runs with all of them held, after what came before it.

use crate::engine::name_cache::NameCache;
use crate::engine::placement::{Destination, Placement};
use crate::engine::table::flags::COMMAND_FLAGS;
use crate::engine::table::{self, Naming, Property, Route, Run};
use crate::engine::{Args, Command, Word};
use minium_base::config::Config;
use minium_keyspace::{Db, Key};
use minium_storage::aof::{self, Damage};
use smallvec::SmallVec;
use std::ops::Range;

/// How many commands ahead each step of a prefetch is made.
const PREFETCH_DISTANCE: usize = 8;
/// In a file, so many commands in a row that need one shard each end the gathering.
const CALM_RUN: usize = 512;

pub struct Step {
    pub command: &'static Command,
    words: Range<usize>,
    /// Where it starts among the plan's bytes.
    pub at: usize,
    db: usize,
    /// Of its first key.
    hash: u64,
}

impl Step {
    #[inline]
    pub fn args<'a>(&self, words: &'a [&'a [u8]]) -> Args<'a> {
        match self.command.route {
            Route::FirstKey => Args::hashed(words, self.hash),
            _ => Args::new(words),
        }
    }
}

pub struct Stage {
    pub by_shard: Vec<Vec<Step>>,
    /// A command that needs several shards, and those after it.
    pub gathered: Vec<Step>,
}

/// Whole commands and transactions.
#[derive(Default)]
pub struct Plan {
    pub bytes: Vec<u8>,
    words: Vec<Range<usize>>,
    /// A live stream's plan has exactly one.
    pub stages: Vec<Stage>,
    pub wants_ack: bool,
    /// How many steps at the end of the last stage were gathered only to keep their order.
    calm: usize,
}

impl Plan {
    /// Calls `run` with each step's words, once its database is selected.
    #[inline]
    pub fn for_each<E>(
        &self,
        steps: &[Step],
        db: &mut Db<'_>,
        mut run: impl FnMut(&mut Db<'_>, &Step, &[&[u8]]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut words = SmallVec::<[&[u8]; 16]>::new();
        for (index, step) in steps.iter().enumerate() {
            if let [only] = db.shards() {
                let records = |ahead: &Step| only.tables[ahead.db].records();
                let ahead = |distance| steps.get(index + distance * PREFETCH_DISTANCE);
                ahead(2).inspect(|ahead| records(ahead).prefetch(ahead.hash));
                let likely = ahead(1).and_then(|ahead| records(ahead).likely(ahead.hash));
                likely.inspect(|record| record.prefetch());
            }
            words.clear();
            words.extend(self.words[step.words.clone()].iter().map(|it| &self.bytes[it.clone()]));
            db.select(step.db);
            db.note_placed(step.hash);
            run(db, step, &words)?;
        }
        Ok(())
    }

    fn begin_stage(&mut self, shards: usize, expected_steps: usize) {
        let by_shard = (0..shards).map(|_| Vec::with_capacity(expected_steps / shards)).collect();
        self.stages.push(Stage { by_shard, gathered: Vec::new() });
    }
}

/// Makes the plans of one file or stream, in order.
pub struct Planner {
    names: Box<NameCache>,
    naming: Naming,
    /// It is a primary's stream, and not a file.
    is_live: bool,
    shards: usize,
    databases: usize,
    /// The database that is selected after the last plan.
    pub db: usize,
    /// A module that hears of a write may reach for any key.
    gathers_all: bool,
    /// No command is renamed, and not all are gathered.
    is_plain: bool,
}

impl Planner {
    pub fn for_file(config: &Config, naming: Naming) -> Self {
        let (names, Config { shards, databases, .. }) = (Box::new(NameCache::EMPTY), config);
        let (shards, databases, (is_live, gathers_all, is_plain)) =
            (*shards, *databases, Default::default());
        Self { names, naming, is_live, shards, databases, db: 0, gathers_all, is_plain }
    }

    pub fn for_stream(config: &Config, db: usize) -> Self {
        Self { is_live: true, db, ..Self::for_file(config, Naming::New) }
    }

    /// Takes what is whole from `buffer`. It stops short of a command that can never be run, and then
    /// also says where in the buffer that was, and why.
    pub fn take(&mut self, buffer: &mut Vec<u8>) -> (Option<Plan>, Option<Damage>) {
        self.gathers_all = minium_modules::subscribed() != 0;
        self.is_plain = table::aliases().is_none() && !self.gathers_all;
        let aliases = table::aliases().filter(|_| self.is_live);
        let brackets =
            ["multi", "exec"].map(|own| aliases.map_or(own.as_bytes(), |it| it.name_for(own)));
        let (mut len, mut damage, first_db) = (buffer.len(), None, self.db);
        loop {
            // Enough for short commands, unless the buffer is long for being one huge command.
            let expected_steps = (len / 48).min(4096);
            let mut plan =
                Plan { words: Vec::with_capacity(3 * expected_steps), ..Plan::default() };
            plan.begin_stage(self.shards, expected_steps);
            let origin = buffer.as_ptr().addr();
            let add = &mut |words: &[&[u8]], at| self.add(&mut plan, words, origin, at as usize);
            match aof::run_whole(&buffer[..len], 0, brackets, add) {
                Ok(0) => return (None, damage),
                Ok(whole) => {
                    let rest = buffer.split_off(whole);
                    plan.bytes = std::mem::replace(buffer, rest);
                    return (Some(plan), damage);
                }
                Err(found) => (len, self.db, damage) = (found.0 as usize, first_db, Some(found)),
            }
        }
    }

    /// `origin` is the address of the bytes that `words` are slices of.
    #[inline]
    fn add(
        &mut self,
        plan: &mut Plan,
        words: &[&[u8]],
        origin: usize,
        at: usize,
    ) -> Result<(), String> {
        if self.is_plain
            && let Some(command) = self.names.find(words[0])
            && matches!((command.run, command.route), (Run::Data(_), Route::FirstKey))
            && writes(command)
            && command.accepts(words.len())
        {
            let key = Key::new(words[1]);
            let place = (key.hash, Some(key.shard(self.shards)));
            self.push(plan, command, (words, origin, at), place);
            return Ok(());
        }
        self.add_any(plan, words, origin, at)
    }

    #[inline(never)]
    fn add_any(
        &mut self,
        plan: &mut Plan,
        words: &[&[u8]],
        origin: usize,
        at: usize,
    ) -> Result<(), String> {
        let Some(command) = resolve(words, self.is_live, self.naming)? else {
            plan.wants_ack |=
                table::find_original(words[0]).is_some_and(|it| it.has(Property::AsksForAck));
            return Ok(());
        };
        if command.has(Property::SelectsDatabase) {
            let db = words[1].integer_in(0..=self.databases as i64 - 1);
            self.db = db.map_err(|_| "DB index is out of range; see 'databases'")? as usize;
            return Ok(());
        }
        let (mut placement, mut hash) = (Placement::new(self.shards), None);
        placement.add_keys(command, &Args::new(words), |_, key, _| _ = hash.get_or_insert(key));
        let hash = hash.unwrap_or(0);
        match (placement.destination(0, command.may_hold_every_shard(words)), command.route) {
            _ if self.gathers_all => self.push(plan, command, (words, origin, at), (hash, None)),
            (Destination::Shard(shard), _) => {
                self.push(plan, command, (words, origin, at), (hash, Some(shard)))
            }
            // Nobody sees a plan half done, so each key can be a command of its own.
            (_, Route::Split { step, .. }) if (words.len() - 1).is_multiple_of(step) => {
                for own in words[1..].chunks(step) {
                    let piece =
                        SmallVec::<[_; 4]>::from_iter(words[..1].iter().chain(own).copied());
                    let key = Key::new(own[0]);
                    let place = (key.hash, Some(key.shard(self.shards)));
                    self.push(plan, command, (&piece, origin, at), place);
                }
            }
            _ => self.push(plan, command, (words, origin, at), (hash, None)),
        }
        Ok(())
    }

    /// It has no `shard` if it needs several.
    #[inline(always)]
    fn push(
        &self,
        plan: &mut Plan,
        command: &'static Command,
        (words, origin, at): (&[&[u8]], usize, usize),
        (hash, shard): (u64, Option<usize>),
    ) {
        let first = plan.words.len();
        plan.words.extend(words.iter().map(|word| {
            let start = word.as_ptr().addr() - origin;
            start..start + word.len()
        }));
        let step = Step { command, words: first..plan.words.len(), at, db: self.db, hash };
        let stage = plan.stages.last_mut().expect("it begins with one");
        match shard {
            Some(shard) if stage.gathered.is_empty() => stage.by_shard[shard].push(step),
            _ => {
                stage.gathered.push(step);
                plan.calm = if shard.is_some() { plan.calm + 1 } else { 0 };
                if plan.calm == CALM_RUN && !self.is_live {
                    plan.begin_stage(self.shards, 0);
                }
            }
        }
    }
}

#[inline]
fn writes(command: &Command) -> bool {
    command.flags & const { COMMAND_FLAGS.parse("write") } != 0
}

/// `None` for a command that cannot have changed any data, nor, if it `is_live`, reached a subscriber.
pub fn resolve(words: &[&[u8]], is_live: bool, naming: Naming) -> Resolved {
    let mut found = table::find_recorded(words[0], naming);
    let likeliest = resolve_as(found.next(), words, is_live);
    match likeliest {
        Ok(Some(_)) => likeliest,
        _ => match found.next().map(|other| resolve_as(Some(other), words, is_live)) {
            Some(other @ Ok(Some(_))) => other,
            _ => likeliest,
        },
    }
}

type Resolved = Result<Option<&'static Command>, String>;

fn resolve_as(command: Option<&'static Command>, words: &[&[u8]], is_live: bool) -> Resolved {
    let name = || words[0][..words[0].len().min(64)].escape_ascii();
    let command = command.and_then(|command| match command.subcommands {
        [] => Some(command),
        _ => command.subcommand(words.get(1)?),
    });
    let command = command.ok_or_else(|| format!("minium has no command '{}'", name()))?;
    if !command.accepts(words.len()) {
        return Err(format!("'{}' has the wrong number of arguments", name()));
    }
    let matters = writes(command)
        || matches!(command.run, Run::Script(_) | Run::Loaded(_))
        || command.has(Property::Replayed)
        || is_live && command.has(Property::MayReplicate);
    Ok(matters.then_some(command))
}
