//! What to send: settings are checked and turned into the list of workloads to run.

mod builtin;
mod jobs;
mod numbers;
mod prefill;
mod replay;
mod requests;
mod routing;
mod script;
mod settings;
pub mod shipped;
mod template;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

pub use jobs::{Job, Jobs};
pub use requests::{Requests, plain_request};
pub use routing::{SLOTS, is_among};
pub use script::Script;
pub use settings::Settings;

use crate::reply::Expect;
use crate::units::{Count, Span, compact};

/// Stands for a number, anywhere in an argument. It is as long as the digits that replace it.
pub const NUMBER: &str = "__rand_int__";
/// In a conversation, stands for a number that is the same throughout a job.
const JOB_NUMBER: &str = "__job_int__";
/// As a whole argument in a conversation, stands for a value whose delivery is timed.
const MESSAGE: &str = "__message__";
/// As a whole argument, stands for a value.
pub const VALUE: &str = "__value__";
/// As a whole argument, stands for a time to live.
pub const TTL: &str = "__ttl__";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Distribution {
    Uniform,
    Zipf,
    Sequential,
}

#[derive(Clone, Copy)]
pub enum Length {
    Requests(u64),
    Time(Duration),
}

#[derive(Clone)]
pub struct Command {
    pub words: Vec<String>,
    pub weight: u32,
    pub expect: Expect,
    /// Sent as a line of text instead of an array.
    pub inline: bool,
}

/// Everything about a workload but its commands.
#[derive(Clone, Copy)]
pub struct Load {
    pub clients: usize,
    pub pipeline: usize,
    pub threads: usize,
    pub length: Length,
    pub warmup: Duration,
    /// Requests offered each second; none in a closed loop.
    pub rate: Option<u64>,
    pub keyspace: Option<u64>,
    pub distribution: Distribution,
    pub zipf_exponent: f64,
    pub value_size: Span,
    pub ttl: Option<Span>,
    pub is_cluster: bool,
}

/// What one row of results measures.
#[derive(Clone)]
pub struct Workload {
    pub name: String,
    /// With a script, these are all the commands of its conversations.
    pub commands: Vec<Command>,
    pub script: Option<Arc<Script>>,
    pub load: Load,
    /// Commands to run once, before the preparation.
    pub setup: Vec<Vec<String>>,
    pub is_prefilled: bool,
    /// Unmeasured work that has to come first.
    pub preparation: Vec<Workload>,
    /// Whether `redis-benchmark -t` with this name sends these commands and no others.
    pub stock: bool,
}

pub struct Plan {
    pub workloads: Vec<Workload>,
    pub seed: u64,
}

impl Plan {
    pub fn new(settings: &Settings) -> Result<Self> {
        let load = Load::new(settings)?;
        let mut tests = tests(settings, load)?;
        for test in &mut tests {
            test.validate()?;
            test.is_prefilled = settings.prefill;
        }
        tests[0].setup = settings.setup.iter().map(|words| words.0.clone()).collect();
        for words in &settings.fill {
            let words = Vec::from_iter(words.0.iter().map(|word| word.replace(JOB_NUMBER, NUMBER)));
            let filling = Workload::filling(words, load)?;
            tests[0].preparation.push(filling);
        }
        let uses = |word: &str| tests.iter().any(|test| test.uses(word));
        ensure!(
            load.ttl.is_none()
                || settings.prefill
                || settings.replay.is_some()
                || !settings.fill.is_empty()
                || uses(TTL),
            "a TTL applies to the SET test and to {TTL}, and this workload has neither"
        );
        if settings.prefill {
            ensure!(settings.replay.is_none(), "a replay cannot be prefilled; try --warmup");
            let is_custom = !settings.commands.is_empty() || !settings.words.is_empty();
            let are_built_in = !is_custom && settings.conversations.is_empty();
            prefill::add_to(&mut tests, are_built_in)?;
        }
        let mut workloads = Vec::new();
        for mut test in tests {
            for rate in &settings.rate {
                test.load.rate = Some(rate.0);
                workloads.push(test.clone());
                test.preparation.clear();
                test.setup.clear();
            }
            workloads.extend(settings.rate.is_empty().then_some(test));
        }
        let seed = settings.seed.unwrap_or_else(|| fastrand::u32(..).into());
        Ok(Self { workloads, seed })
    }
}

fn tests(settings: &Settings, load: Load) -> Result<Vec<Workload>> {
    let Settings { tests, mix, commands, words, name, conversations, consumers, replay, .. } =
        settings;
    let sizes = [tests.len(), mix.len(), commands.len(), words.len(), conversations.len()];
    let kinds = sizes.iter().filter(|&&size| size > 0).count() + usize::from(replay.is_some());
    ensure!(
        kinds <= 1,
        "a workload has only one of tests, a mix, commands, conversations and a replay"
    );
    ensure!(consumers.is_empty() || !conversations.is_empty(), "consumers need conversations");
    let named = |default: String, commands, preparation| Workload {
        preparation,
        ..Workload::new(name.clone().unwrap_or(default), commands, load)
    };
    let preparation = |test: &builtin::Test| {
        test.preparation(&load).map(|(command, times)| Workload::preparing(command, times, load))
    };
    let custom = |words: &Vec<String>, weight, expect| Command {
        words: words.clone(),
        weight,
        expect,
        inline: false,
    };

    if let Some(path) = replay {
        let recording = replay::Recording::read(path)?;
        let mut workload = named(recording.name().into(), Vec::new(), Vec::new());
        if settings.requests.is_none() && settings.duration.is_none() {
            workload.load.length = Length::Requests(recording.len());
        }
        workload.script = Some(Arc::new(Script::of_recording(recording)));
        return Ok(vec![workload]);
    }
    if !conversations.is_empty() {
        let script = Some(Arc::new(Script::of_tables(conversations, consumers, &load)?));
        let measured = conversations.iter().map(|table| (&table.steps, table.weight.unwrap_or(1)));
        let mut commands = Vec::new();
        for (steps, weight) in measured.chain(consumers.iter().map(|table| (&table.steps, 0))) {
            for words in steps.iter().flat_map(|step| step.commands()) {
                let words = words.iter().map(|word| word.replace(JOB_NUMBER, NUMBER)).collect();
                commands.push(custom(&words, weight, Expect::Any));
            }
        }
        return Ok(vec![Workload {
            script,
            ..named("conversations".into(), commands, Vec::new())
        }]);
    }
    if !words.is_empty() {
        return Ok(vec![named(words.join(" "), vec![custom(words, 1, Expect::Any)], Vec::new())]);
    }
    if !commands.is_empty() {
        let names: Vec<_> = commands.iter().map(|table| table.run[0].to_uppercase()).collect();
        let commands = commands
            .iter()
            .map(|table| custom(&table.run, table.weight.unwrap_or(1), table.expect));
        return Ok(vec![named(names.join("+"), commands.collect(), Vec::new())]);
    }
    if !mix.is_empty() {
        let (mut names, mut commands, mut preparations) = (Vec::new(), Vec::new(), Vec::new());
        for share in mix {
            for test in builtin::select(std::slice::from_ref(&share.test))? {
                names.push(format!("{}={}", test.name, share.weight));
                commands.push(Command { weight: share.weight, ..test.command(&load) });
                preparations.extend(preparation(test));
            }
        }
        return Ok(vec![named(names.join(","), commands, preparations)]);
    }
    let chosen = if tests.is_empty() { builtin::all() } else { builtin::select(tests)? };
    let workloads = chosen.into_iter().map(|test| {
        let preparation = Vec::from_iter(preparation(test));
        let (name, stock) = (test.name.into(), preparation.is_empty());
        Workload { preparation, stock, ..Workload::new(name, vec![test.command(&load)], load) }
    });
    Ok(workloads.collect())
}

impl Load {
    fn new(settings: &Settings) -> Result<Self> {
        let count = |given: Option<Count>, default| given.map_or(default, |count| count.0);
        let implied = settings.zipf_exponent.map_or(Distribution::Uniform, |_| Distribution::Zipf);
        let load = Self {
            clients: count(settings.clients, 50) as usize,
            pipeline: count(settings.pipeline, 1) as usize,
            threads: count(settings.threads, 1) as usize,
            length: match (settings.duration, settings.requests, settings.default_duration) {
                (Some(time), ..) => Length::Time(time.0),
                (None, None, Some(time)) => Length::Time(time),
                (None, requests, _) => Length::Requests(count(requests, 100_000)),
            },
            warmup: settings.warmup.map_or(Duration::ZERO, |time| time.0),
            rate: None,
            keyspace: settings.keyspace.map(|count| count.0),
            distribution: settings.distribution.unwrap_or(implied),
            zipf_exponent: settings.zipf_exponent.unwrap_or(0.99),
            value_size: settings.value_size.unwrap_or(Span::exactly(3)),
            ttl: settings.ttl,
            is_cluster: settings.is_cluster,
        };
        ensure!(
            settings.requests.is_none() || settings.duration.is_none(),
            "give requests or a duration, not both"
        );
        ensure!(
            settings.duration.is_none_or(|time| !time.0.is_zero()),
            "the duration must be above zero"
        );
        ensure!(load.clients <= 1_000_000, "at most 1,000,000 clients are possible");
        ensure!(
            load.threads <= load.clients.min(1024),
            "there can be no more threads than clients, nor than 1,024"
        );
        ensure!(load.value_size.max <= 512 << 20, "a value has at most 512 MiB");
        ensure!(load.ttl.is_none_or(|ttl| ttl.min > 0), "a TTL is at least 1 second");
        ensure!(
            (0.0..=10.0).contains(&load.zipf_exponent),
            "the Zipf exponent must be from 0 to 10"
        );
        ensure!(
            settings.zipf_exponent.is_none() || load.distribution == Distribution::Zipf,
            "a Zipf exponent needs the Zipf distribution"
        );
        ensure!(
            load.keyspace.is_some() || load.distribution == Distribution::Uniform,
            "a distribution needs a keyspace (-r) to draw from"
        );
        Ok(load)
    }

    /// The settings that results depend on, apart from the rate and the length of the run.
    pub fn describe(&self) -> String {
        let Self { clients, pipeline, threads, value_size, .. } = self;
        let plural = |n: &usize| if *n == 1 { "" } else { "s" };
        let keys = match (self.keyspace, self.distribution) {
            (None, _) => "1 key".into(),
            (Some(n), Distribution::Uniform) => format!("{} uniform keys", compact(n as f64)),
            (Some(n), Distribution::Sequential) => format!("{} sequential keys", compact(n as f64)),
            (Some(n), Distribution::Zipf) => {
                format!("{} Zipf({}) keys", compact(n as f64), self.zipf_exponent)
            }
        };
        let ttl = self.ttl.map_or(String::new(), |ttl| format!(", TTL {ttl} s"));
        let cluster = if self.is_cluster { ", cluster" } else { "" };
        format!(
            "{clients} client{} on {threads} thread{}, pipeline {pipeline}, {keys}, {value_size}-byte values{ttl}{cluster}",
            plural(clients),
            plural(threads)
        )
    }
}

impl Workload {
    fn new(name: String, commands: Vec<Command>, load: Load) -> Self {
        let (setup, preparation) = (Vec::new(), Vec::new());
        Self {
            name,
            commands,
            script: None,
            load,
            setup,
            is_prefilled: false,
            preparation,
            stock: false,
        }
    }

    /// Runs a command once for each number of the keyspace, which all its placeholders then have.
    fn filling(words: Vec<String>, load: Load) -> Result<Self> {
        let command = |words| Command { words, weight: 1, expect: Expect::Any, inline: false };
        let same = command(words.iter().map(|word| word.replace(NUMBER, JOB_NUMBER)).collect());
        let mut filling = Self::preparing(command(words), load.keyspace.unwrap_or(1), load);
        filling.script = Some(Arc::new(Script::of_commands(&[same], &load)?));
        filling.validate()?;
        Ok(filling)
    }

    fn preparing(command: Command, times: u64, measured: Load) -> Self {
        let load = Load {
            clients: 4,
            pipeline: ((1 << 16) / (measured.value_size.max as usize + 64)).max(1),
            threads: 1,
            length: Length::Requests(times),
            warmup: Duration::ZERO,
            distribution: Distribution::Sequential,
            ..measured
        };
        let name = format!("{} (preparation)", command.words[0]);
        Self::new(name, vec![command], load)
    }

    /// The name, with the rate if there is one.
    pub fn label(&self) -> String {
        label(&self.name, self.load.rate)
    }

    /// How many commands of a recording are not replayed.
    pub fn left_out(&self) -> u64 {
        self.script.iter().flat_map(|script| &script.recording).map(|it| it.left_out).sum()
    }

    pub fn describe_commands(&self) -> Vec<String> {
        if let Some(script) = &self.script {
            return script.description.clone();
        }
        self.commands
            .iter()
            .map(|command| format!("{} x {}", command.weight, command.words.join(" ")))
            .collect()
    }

    fn uses(&self, placeholder: &str) -> bool {
        self.commands.iter().flat_map(|command| &command.words).any(|word| word == placeholder)
    }

    fn validate(&self) -> Result<()> {
        const MAX_BUFFERED: f64 = (4u64 << 30) as f64;
        let Load { clients, pipeline, value_size, ttl, .. } = self.load;
        let has_weight = self.commands.iter().any(|command| command.weight > 0);
        ensure!(has_weight || self.commands.is_empty(), "every weight is zero");
        ensure!(ttl.is_some() || !self.uses(TTL), "{TTL} needs a TTL (--ttl)");
        for Command { words, .. } in &self.commands {
            for (word, whole) in
                words.iter().flat_map(|word| [(word, VALUE), (word, TTL), (word, MESSAGE)])
            {
                ensure!(
                    word == whole
                        || !word.contains(whole)
                        || (whole == MESSAGE && self.script.is_none()),
                    "{whole} must be a whole argument, not part of '{word}'"
                );
            }
            let size = |word: &String| {
                if word == VALUE || word == MESSAGE { value_size.max as usize } else { word.len() }
            };
            let request: usize = words.iter().map(|word| size(word) + 8).sum();
            ensure!(
                request as f64 * pipeline as f64 * clients as f64 <= MAX_BUFFERED,
                "{}: over 4 GiB of requests would be in flight; use fewer clients, a shorter pipeline or smaller values",
                self.name
            );
        }
        Ok(())
    }
}

pub fn label(name: &str, rate: Option<u64>) -> String {
    match rate {
        Some(rate) => format!("{name} at {}/s", compact(rate as f64)),
        None => name.into(),
    }
}
