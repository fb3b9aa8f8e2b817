//! A workload as it is given: by flags, by a TOML file, or by both, when the flags win.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::de::{self, Deserialize, Deserializer};

use super::{Distribution, shipped};
use crate::reply::Expect;
use crate::units::{Count, Span, Time};

#[derive(clap::Args, serde::Deserialize, Clone, Default)]
#[command(next_help_heading = "Workload")]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Tests to run, by redis-benchmark's names [default: all]
    #[arg(short, long, value_delimiter = ',', value_name = "NAMES")]
    #[serde(deserialize_with = "list")]
    pub tests: Vec<String>,

    /// Run tests together, in proportion: get=9,set=1
    #[arg(long, value_delimiter = ',', value_name = "TEST=WEIGHT")]
    #[serde(deserialize_with = "list")]
    pub mix: Vec<Share>,

    /// Replay the output of MONITOR, a cache trace, or a file with a key on each line
    #[arg(long, value_name = "FILE")]
    pub replay: Option<PathBuf>,

    /// Connections [default: 50]
    #[arg(short, long, value_name = "N")]
    #[serde(deserialize_with = "one")]
    pub clients: Option<Count>,

    /// Requests that a connection sends at a time [default: 1]
    #[arg(short = 'P', long, value_name = "N")]
    #[serde(deserialize_with = "one")]
    pub pipeline: Option<Count>,

    /// Threads to spread the connections over [default: 1]
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "one")]
    pub threads: Option<Count>,

    /// Requests in each run [default: 100k, or a --duration of 25ms for check --server]
    #[arg(short = 'n', long, value_name = "N", conflicts_with = "duration")]
    #[serde(deserialize_with = "one")]
    pub requests: Option<Count>,

    /// Length of each run, in place of -n: 10s, 500ms
    #[arg(long, value_name = "TIME")]
    #[serde(deserialize_with = "one")]
    pub duration: Option<Time>,

    /// Unmeasured load before each run
    #[arg(long, value_name = "TIME")]
    #[serde(deserialize_with = "one")]
    pub warmup: Option<Time>,

    /// Open loop: offer this many requests a second. A list gives a run for each
    #[arg(long, value_delimiter = ',', value_name = "N")]
    #[serde(deserialize_with = "list")]
    pub rate: Vec<Count>,

    /// Replace each __rand_int__ with a twelve-digit number below N
    #[arg(short = 'r', long, value_name = "N")]
    #[serde(deserialize_with = "one")]
    pub keyspace: Option<Count>,

    /// How those numbers are drawn [default: uniform]
    #[arg(long, value_name = "KIND")]
    pub distribution: Option<Distribution>,

    /// Skew of the Zipf distribution, which this flag also selects [default: 0.99]
    #[arg(long, value_name = "S")]
    #[serde(deserialize_with = "one")]
    pub zipf_exponent: Option<f64>,

    /// Bytes in each value, or a range such as 32-256 [default: 3]
    #[arg(short = 'd', long, value_name = "BYTES")]
    #[serde(deserialize_with = "one")]
    pub value_size: Option<Span>,

    /// Seconds to live for SET's keys and for __ttl__, or a range such as 60-300
    #[arg(long, value_name = "SECONDS")]
    #[serde(deserialize_with = "one")]
    pub ttl: Option<Span>,

    /// First store every key that the workload reads
    #[arg(long)]
    pub prefill: bool,

    /// Makes the requests repeatable [default: random]
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "one")]
    pub seed: Option<u64>,

    /// What to call a mix or a command in the results
    #[arg(long)]
    pub name: Option<String>,

    /// A command to run in place of the tests; may hold __rand_int__, __value__ and __ttl__
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    #[serde(skip)]
    pub words: Vec<String>,

    #[arg(skip)]
    #[serde(rename = "command")]
    pub commands: Vec<CommandTable>,

    #[arg(skip)]
    #[serde(rename = "conversation")]
    pub conversations: Vec<ConversationTable>,

    #[arg(skip)]
    #[serde(rename = "consumer")]
    pub consumers: Vec<ConsumerTable>,

    /// Commands to run once, before anything else.
    #[arg(skip)]
    pub setup: Vec<Words>,

    /// Commands to run next, each for every number of the keyspace.
    #[arg(skip)]
    pub fill: Vec<Words>,

    #[arg(skip)]
    #[serde(skip)]
    pub is_cluster: bool,

    /// The mode's own length for a run, where none is given.
    #[arg(skip)]
    #[serde(skip)]
    pub default_duration: Option<Duration>,
}

/// A command, as a line or as a list of its words.
#[derive(serde::Deserialize, Clone)]
pub struct Words(#[serde(deserialize_with = "words")] pub Vec<String>);

/// A `[[conversation]]` table.
#[derive(serde::Deserialize, Clone)]
#[serde(deny_unknown_fields)]
pub struct ConversationTable {
    pub weight: Option<u32>,
    pub steps: Vec<StepTable>,
}

/// A `[[consumer]]` table.
#[derive(serde::Deserialize, Clone, Default)]
#[serde(default, deny_unknown_fields)]
pub struct ConsumerTable {
    #[serde(deserialize_with = "one")]
    pub clients: Option<Count>,
    pub subscribe: Option<Words>,
    pub steps: Vec<StepTable>,
    pub copies: Option<u32>,
}

#[derive(serde::Deserialize, Clone, Default)]
#[serde(default, deny_unknown_fields)]
pub struct StepTable {
    pub run: Option<Words>,
    pub together: Vec<Words>,
    pub expect: Expect,
    pub when: Option<When>,
    pub for_each: bool,
    pub reconnect: bool,
    pub keep: BTreeMap<String, NonZeroUsize>,
}

impl StepTable {
    pub fn commands(&self) -> impl Iterator<Item = &Vec<String>> {
        self.run.iter().chain(&self.together).map(|words| &words.0)
    }
}

/// What the last reply must have been, for a step to be sent.
#[derive(serde::Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum When {
    Hit,
    Miss,
}

/// A `[[command]]` table.
#[derive(serde::Deserialize, Clone)]
#[serde(deny_unknown_fields)]
pub struct CommandTable {
    #[serde(deserialize_with = "words")]
    pub run: Vec<String>,
    pub weight: Option<u32>,
    #[serde(default)]
    pub expect: Expect,
}

/// One test's part in a mix.
#[derive(Clone)]
pub struct Share {
    pub test: String,
    pub weight: u32,
}

impl FromStr for Share {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let share = text.split_once('=').and_then(|(test, weight)| {
            Some(Self { test: test.trim().into(), weight: weight.trim().parse().ok()? })
        });
        share.ok_or("expected a test and a whole weight, such as get=9")
    }
}

impl Settings {
    /// Reads a file or, if there is none, the shipped workload of that name.
    pub fn read(path: &Path) -> Result<Self> {
        let text = match path.to_str().and_then(shipped::find) {
            Some(text) if !path.is_file() => text.into(),
            _ => std::fs::read_to_string(path)
                .with_context(|| format!("cannot read {}", path.display()))?,
        };
        let settings = toml::from_str::<Self>(&text).map_err(|error| {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
            let line = before.iter().filter(|&&byte| byte == b'\n').count() + 1;
            anyhow!("{}, line {line}: {}", path.display(), error.message())
        })?;
        let directory = path.parent().unwrap_or(path);
        Ok(Self { replay: settings.replay.as_ref().map(|file| directory.join(file)), ..settings })
    }

    /// These settings, with `file`'s wherever they are silent.
    pub fn over(mut self, mut file: Self) -> Self {
        if self.tests.is_empty()
            && self.mix.is_empty()
            && self.words.is_empty()
            && self.replay.is_none()
        {
            (self.conversations, self.consumers) = (file.conversations, file.consumers);
            (self.setup, self.fill, self.replay) = (file.setup, file.fill, file.replay);
            (self.tests, self.mix, self.commands) = (file.tests, file.mix, file.commands);
            self.name = self.name.or(file.name);
        }
        if self.requests.is_none() && self.duration.is_none() {
            (self.requests, self.duration) = (file.requests, file.duration);
        }
        if self.distribution.is_some_and(|kind| kind != Distribution::Zipf) {
            file.zipf_exponent = None;
        }
        Self {
            clients: self.clients.or(file.clients),
            pipeline: self.pipeline.or(file.pipeline),
            threads: self.threads.or(file.threads),
            warmup: self.warmup.or(file.warmup),
            rate: if self.rate.is_empty() { file.rate } else { self.rate },
            keyspace: self.keyspace.or(file.keyspace),
            distribution: self.distribution.or(file.distribution),
            zipf_exponent: self.zipf_exponent.or(file.zipf_exponent),
            value_size: self.value_size.or(file.value_size),
            ttl: self.ttl.or(file.ttl),
            prefill: self.prefill || file.prefill,
            seed: self.seed.or(file.seed),
            ..self
        }
    }
}

/// A value as it would be typed after a flag, so that files and flags share their parsers.
#[derive(serde::Deserialize)]
#[serde(untagged, expecting = "expected a number or a string")]
enum Scalar {
    Text(String),
    Integer(i64),
    Float(f64),
}

#[derive(serde::Deserialize)]
#[serde(untagged, expecting = "expected a number, a string or a list of them")]
enum Scalars {
    One(Scalar),
    Many(Vec<Scalar>),
}

impl Scalar {
    fn text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Integer(n) => n.to_string(),
            Self::Float(n) => n.to_string(),
        }
    }
}

fn parse<T: FromStr<Err: Display>, E: de::Error>(text: &str) -> Result<T, E> {
    text.trim().parse().map_err(|cause| E::custom(format!("invalid value '{text}': {cause}")))
}

fn one<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    parse(&Scalar::deserialize(from)?.text()).map(Some)
}

fn list<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(from: D) -> Result<Vec<T>, D::Error> {
    match Scalars::deserialize(from)? {
        Scalars::One(items) => items.text().split(',').map(parse).collect(),
        Scalars::Many(items) => items.into_iter().map(|item| parse(&item.text())).collect(),
    }
}

fn words<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    // TOML leaves the line endings of a multi-line string as the file has them.
    let text = |scalar: Scalar| scalar.text().replace("\r\n", "\n");
    let words = match Scalars::deserialize(from)? {
        Scalars::One(line) => shlex::split(&text(line)),
        Scalars::Many(words) => Some(words.into_iter().map(Scalar::text).collect()),
    };
    match words {
        None => Err(de::Error::custom("the command has a quote that is not closed")),
        Some(words) if words.is_empty() => Err(de::Error::custom("the command is empty")),
        Some(words) => Ok(words),
    }
}
