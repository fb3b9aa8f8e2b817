//! What to send: settings are checked and turned into the list of workloads to run.

mod builtin;
mod numbers;
mod prefill;
mod requests;
mod settings;

use std::time::Duration;

use anyhow::{Result, ensure};

pub use requests::{Requests, plain_request};
pub use settings::Settings;

use crate::reply::Expect;
use crate::units::{Count, Span, compact};

/// Stands for a number, anywhere in an argument. It is as long as the digits that replace it.
pub const NUMBER: &str = "__rand_int__";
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
}

/// What one row of results measures.
#[derive(Clone)]
pub struct Workload {
    pub name: String,
    pub commands: Vec<Command>,
    pub load: Load,
    /// Unmeasured work that has to come first.
    pub preparation: Vec<Workload>,
    /// Whether `redis-benchmark -t` with this name sends these commands and no others.
    pub stock: bool,
}

pub struct Plan {
    pub workloads: Vec<Workload>,
    pub seed: u64,
    pub is_prefilled: bool,
}

impl Plan {
    pub fn new(settings: &Settings) -> Result<Self> {
        let load = Load::new(settings)?;
        let mut tests = tests(settings, load)?;
        for test in &tests {
            test.validate()?;
        }
        let uses = |word: &str| tests.iter().any(|test| test.uses(word));
        ensure!(
            load.ttl.is_none() || settings.prefill || uses(TTL),
            "a TTL applies to the SET test and to {TTL}, and this workload has neither"
        );
        if settings.prefill {
            prefill::add_to(&mut tests, settings.commands.is_empty() && settings.words.is_empty())?;
        }
        let mut workloads = Vec::new();
        for mut test in tests {
            for rate in &settings.rate {
                test.load.rate = Some(rate.0);
                workloads.push(test.clone());
                test.preparation.clear();
            }
            workloads.extend(settings.rate.is_empty().then_some(test));
        }
        let seed = settings.seed.unwrap_or_else(|| fastrand::u32(..).into());
        Ok(Self { workloads, seed, is_prefilled: settings.prefill })
    }
}

fn tests(settings: &Settings, load: Load) -> Result<Vec<Workload>> {
    let Settings { tests, mix, commands, words, name, .. } = settings;
    let sizes = [tests.len(), mix.len(), commands.len(), words.len()];
    let kinds = sizes.iter().filter(|&&size| size > 0).count();
    ensure!(kinds <= 1, "a workload has only one of tests, a mix and commands");
    let named = |default: String, commands, preparation| {
        let name = name.clone().unwrap_or(default);
        Workload { name, commands, load, preparation, stock: false }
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
        Workload { name, commands: vec![test.command(&load)], load, preparation, stock }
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
            length: match settings.duration {
                Some(time) => Length::Time(time.0),
                None => Length::Requests(count(settings.requests, 100_000)),
            },
            warmup: settings.warmup.map_or(Duration::ZERO, |time| time.0),
            rate: None,
            keyspace: settings.keyspace.map(|count| count.0),
            distribution: settings.distribution.unwrap_or(implied),
            zipf_exponent: settings.zipf_exponent.unwrap_or(0.99),
            value_size: settings.value_size.unwrap_or(Span::exactly(3)),
            ttl: settings.ttl,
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
        format!(
            "{clients} client{} on {threads} thread{}, pipeline {pipeline}, {keys}, {value_size}-byte values{ttl}",
            plural(clients),
            plural(threads)
        )
    }
}

impl Workload {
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
        Self { name, commands: vec![command], load, preparation: Vec::new(), stock: false }
    }

    /// The name, with the rate if there is one.
    pub fn label(&self) -> String {
        label(&self.name, self.load.rate)
    }

    pub fn describe_commands(&self) -> Vec<String> {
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
        ensure!(self.commands.iter().any(|command| command.weight > 0), "every weight is zero");
        ensure!(ttl.is_some() || !self.uses(TTL), "{TTL} needs a TTL (--ttl)");
        for Command { words, .. } in &self.commands {
            for (word, whole) in words.iter().flat_map(|word| [(word, VALUE), (word, TTL)]) {
                ensure!(
                    word == whole || !word.contains(whole),
                    "{whole} must be a whole argument, not part of '{word}'"
                );
            }
            let size =
                |word: &String| if word == VALUE { value_size.max as usize } else { word.len() };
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
