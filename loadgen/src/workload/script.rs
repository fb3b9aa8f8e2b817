//! What clients do when they act as an application does: conversations, or a recording.

use anyhow::{Result, ensure};

use super::replay::Recording;
use super::settings::{ConsumerTable, ConversationTable, StepTable, When, Words};
use super::template::Template;
use super::{Command, Load, MESSAGE, routing};
use crate::reply::Expect;

#[derive(Default)]
pub struct Script {
    /// Those of the measured clients, and then one for each kind of consumer.
    pub conversations: Vec<Conversation>,
    /// The sums of the measured conversations' weights, up to and including each.
    pub weights_so_far: Vec<u64>,
    pub consumers: Vec<Consumer>,
    pub recording: Option<Recording>,
    /// Whether a message of Pub/Sub may come among the replies.
    pub subscribes: bool,
    /// Whether each job is one command, which any client may send at any time.
    pub is_plain: bool,
    pub description: Vec<String>,
}

pub struct Conversation {
    pub steps: Vec<Step>,
    /// How many strings it keeps from replies.
    pub kept: usize,
}

/// Commands that are sent together, once the step before has all its replies.
#[derive(Default)]
pub struct Step {
    pub commands: Vec<Template>,
    pub replies: usize,
    pub expect: Expect,
    pub when: Option<When>,
    pub for_each: bool,
    pub reconnects: bool,
    /// A place among the kept strings, and the place in the last reply that fills it.
    pub keeps: Vec<(usize, usize)>,
}

/// Clients that are there to receive what the measured ones send.
pub struct Consumer {
    pub clients: usize,
    pub conversation: usize,
    /// A subscriber has its conversation once, before the run. The others repeat theirs.
    pub is_subscriber: bool,
    /// How many of the clients get each message.
    pub copies: u64,
}

impl Script {
    pub fn of_commands(commands: &[Command], load: &Load) -> Result<Self> {
        let mut script = Self { is_plain: true, ..Self::default() };
        for Command { words, weight, expect, .. } in commands {
            let step =
                StepTable { run: Some(Words(words.clone())), expect: *expect, ..<_>::default() };
            script.add_weight(*weight);
            script.add(&[step], load)?;
        }
        Ok(script)
    }

    pub fn of_recording(recording: Recording) -> Self {
        let description = vec![recording.describe()];
        Self { recording: Some(recording), description, ..Self::default() }
    }

    pub fn of_tables(
        conversations: &[ConversationTable],
        consumers: &[ConsumerTable],
        load: &Load,
    ) -> Result<Self> {
        let mut script = Self::default();
        for ConversationTable { weight, steps } in conversations {
            let weight = weight.unwrap_or(1);
            script.add_weight(weight);
            script.add(steps, load)?;
            script.description.push(format!("{weight} x {}", describe(steps)));
        }
        for ConsumerTable { clients, subscribe, steps, copies } in consumers {
            let is_subscriber = subscribe.is_some();
            ensure!(is_subscriber == steps.is_empty(), "a consumer has either subscribe or steps");
            let subscription = [StepTable { run: subscribe.clone(), ..<_>::default() }];
            let steps = if is_subscriber { &subscription[..] } else { steps };
            let clients = clients.map_or(1, |count| count.0);
            ensure!(clients <= 1_000_000, "at most 1,000,000 clients are possible");
            script.consumers.push(Consumer {
                clients: clients as usize,
                conversation: script.conversations.len(),
                is_subscriber,
                copies: copies.map_or(if is_subscriber { clients } else { 1 }, u64::from),
            });
            script.add(steps, load)?;
            script.description.push(format!("{clients} consumers: {}", describe(steps)));
        }
        let steps = conversations.iter().flat_map(|table| &table.steps);
        let sends = steps.flat_map(StepTable::commands).flatten().any(|word| word == MESSAGE);
        ensure!(
            sends != consumers.is_empty(),
            "consumers need a conversation that sends {MESSAGE}, and {MESSAGE} needs a consumer"
        );
        Ok(script)
    }

    fn add_weight(&mut self, weight: u32) {
        self.weights_so_far.push(self.weights_so_far.last().unwrap_or(&0) + u64::from(weight));
    }

    fn add(&mut self, tables: &[StepTable], load: &Load) -> Result<()> {
        ensure!(!tables.is_empty(), "a conversation needs steps");
        ensure!(
            tables[0].when.is_none() && !tables[0].for_each,
            "when and for_each look at the step before, which a first step does not have"
        );
        let (mut steps, mut kept) = (Vec::new(), Vec::new());
        for table in tables {
            ensure!(
                table.run.is_some() == table.together.is_empty(),
                "a step has either run, with one command, or together, with a list of them"
            );
            ensure!(
                !table.reconnect || load.pipeline == 1,
                "a client that reconnects cannot have a pipeline"
            );
            let mut step = Step {
                expect: table.expect,
                when: table.when,
                for_each: table.for_each,
                reconnects: table.reconnect,
                ..Step::default()
            };
            for words in table.commands() {
                self.subscribes |= routing::is_about_subscriptions(words[0].as_bytes());
                step.replies += routing::replies_to(words);
                step.commands.push(Template::new(words, &kept, load.is_cluster)?);
            }
            for (name, place) in &table.keep {
                let index = kept.iter().position(|known| known == name).unwrap_or(kept.len());
                kept.extend((index == kept.len()).then_some(name.as_str()));
                step.keeps.push((index, place.get() - 1));
            }
            steps.push(step);
        }
        self.conversations.push(Conversation { steps, kept: kept.len() });
        Ok(())
    }
}

fn describe(steps: &[StepTable]) -> String {
    let describe = |step: &StepTable| {
        let marks = [
            (step.reconnect, "reconnect: "),
            (step.when == Some(When::Hit), "on a hit: "),
            (step.when == Some(When::Miss), "on a miss: "),
            (step.for_each, "for each: "),
        ];
        let marks = String::from_iter(marks.iter().filter(|mark| mark.0).map(|mark| mark.1));
        marks + &Vec::from_iter(step.commands().map(|words| words.join(" "))).join(", ")
    };
    Vec::from_iter(steps.iter().map(describe)).join("; ")
}
