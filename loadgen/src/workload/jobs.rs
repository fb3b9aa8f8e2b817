//! Turns a script into request bytes, a step at a time. A job is one go through a conversation,
//! or one entry of a recording.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;

use super::numbers::Numbers;
use super::replay::{Action, Recording};
use super::requests::{filler, push_bulk, push_header, write_digits};
use super::script::{Script, Step};
use super::settings::When;
use super::template::{Part, Template, Word};
use super::{Load, NUMBER, routing};
use crate::frame::scalars;
use crate::reply::Expect;

/// A message starts with the run's mark and the time that it was sent, both in hexadecimal.
const STAMP_LEN: usize = 8 + 16;

#[derive(Default)]
pub struct Job {
    /// The step that is to be sent, or is in flight.
    pub request: Vec<u8>,
    pub replies: usize,
    /// Of the last reply.
    pub expect: Expect,
    pub slot: Option<u16>,
    pub database: Option<u32>,
    pub reconnects: bool,
    /// Whether the step counts towards the hit ratio.
    pub is_lookup: bool,
    /// How many messages the step sends.
    pub messages: u64,
    /// The conversation, or the entry of the recording.
    source: usize,
    step: usize,
    client: usize,
    sent_at: u64,
    number: Option<u64>,
    new_number: Option<u64>,
    kept: Vec<Vec<u8>>,
}

/// One thread's source of jobs.
#[derive(Clone)]
pub struct Jobs {
    script: Arc<Script>,
    load: Load,
    filler: Arc<[u8]>,
    numbers: Numbers,
    rng: Rng,
    /// Entries of the recording, or new numbers, that all the threads have taken.
    taken: Arc<AtomicU64>,
    mark: [u8; 8],
    word: Vec<u8>,
}

impl Jobs {
    pub fn new(script: Arc<Script>, load: &Load) -> Self {
        let recorded = script.recording.as_ref().map_or(0, |recording| recording.largest_value);
        Self {
            script,
            load: *load,
            filler: filler(load.value_size.max.max(recorded)),
            numbers: Numbers::new(load),
            rng: Rng::with_seed(0),
            taken: Arc::default(),
            mark: [0; 8],
            word: Vec::new(),
        }
    }

    /// Only messages with this `mark` are the run's own: a queue may hold older ones.
    pub fn restart(&mut self, seed: u64, skipped: u64, mark: u32) {
        self.rng.seed(seed);
        self.numbers.resume_after(skipped);
        write_hex(&mut self.mark, mark.into());
    }

    /// Makes `job` a new one with its first step ready. Only a consumer names its conversation.
    pub fn begin(&mut self, job: &mut Job, conversation: Option<usize>, client: usize, now: u64) {
        let Script { recording, weights_so_far: weights, .. } = &*self.script;
        job.source = conversation.unwrap_or_else(|| match (recording, &weights[..]) {
            (Some(recording), _) => (self.taken.fetch_add(1, Relaxed) % recording.len()) as usize,
            (None, [_, .., total]) => {
                let ticket = self.rng.u64(..total);
                weights.partition_point(|&weight| weight <= ticket)
            }
            (None, _) => 0,
        });
        (job.step, job.client, job.sent_at) = (0, client, now);
        (job.number, job.new_number) = (None, None);
        self.write_step(job, &[], false);
    }

    /// Takes the last reply to a step and readies the next, or returns false at the job's end.
    pub fn advance(&mut self, job: &mut Job, reply: &[u8], is_miss: bool) -> Result<bool, String> {
        if let Some(conversation) = self.script.conversations.get(job.source) {
            if job.step + 1 == conversation.steps.len() {
                return Ok(false);
            }
            job.kept.resize_with(conversation.kept.max(job.kept.len()), Vec::new);
            for &(index, place) in &conversation.steps[job.step].keeps {
                match scalars(reply).nth(place) {
                    Some(text) => text.clone_into(&mut job.kept[index]),
                    None if is_miss => return Ok(false),
                    None => return Err(format!("a reply has no string {} to keep", place + 1)),
                }
            }
        }
        job.step += 1;
        Ok(self.write_step(job, reply, is_miss))
    }

    /// When each of the run's messages in `reply` was sent.
    pub fn stamps_in<'a>(&self, reply: &'a [u8]) -> impl Iterator<Item = u64> + use<'a> {
        let mark = self.mark;
        scalars(reply).filter_map(move |text| {
            let time = text.get(..STAMP_LEN)?.strip_prefix(&mark)?;
            u64::from_str_radix(str::from_utf8(time).ok()?, 16).ok()
        })
    }

    /// Writes the first step, from the job's own on, that applies after `reply`.
    fn write_step(&mut self, job: &mut Job, reply: &[u8], is_miss: bool) -> bool {
        job.request.clear();
        (job.replies, job.slot, job.messages) = (0, None, 0);
        let Self { script, load, filler, numbers, rng, taken, mark, word } = self;
        let mut writer = Writer { load, filler, numbers, rng, taken, mark, word, job };
        if let Some(recording) = &script.recording {
            return writer.entry(recording, is_miss);
        }
        let steps = &script.conversations[writer.job.source].steps;
        while let Some(step) = steps.get(writer.job.step) {
            match step.when {
                Some(when) if (when == When::Miss) != is_miss => {}
                _ if step.for_each => scalars(reply).for_each(|item| writer.step(step, item)),
                _ => writer.step(step, &[]),
            }
            let job = &mut *writer.job;
            if job.replies > 0 {
                (job.expect, job.reconnects) = (step.expect, step.reconnects);
                job.is_lookup = steps.get(job.step + 1).is_some_and(|next| next.when.is_some());
                return true;
            }
            job.step += 1;
        }
        false
    }
}

struct Writer<'a> {
    load: &'a Load,
    filler: &'a [u8],
    numbers: &'a mut Numbers,
    rng: &'a mut Rng,
    taken: &'a AtomicU64,
    mark: &'a [u8; 8],
    word: &'a mut Vec<u8>,
    job: &'a mut Job,
}

impl Writer<'_> {
    fn step(&mut self, step: &Step, item: &[u8]) {
        self.job.replies += step.replies;
        step.commands.iter().for_each(|command| self.command(command, item));
    }

    fn command(&mut self, Template { words, key }: &Template, item: &[u8]) {
        push_header(&mut self.job.request, b'*', words.len());
        for (index, word) in words.iter().enumerate() {
            match word {
                Word::Encoded(bytes) => self.job.request.extend_from_slice(bytes),
                Word::Value => {
                    let size = self.value_size();
                    push_bulk(&mut self.job.request, &self.filler[..size]);
                }
                Word::Message => self.message(),
                Word::Ttl => {
                    let seconds = self.ttl().unwrap_or(0);
                    push_bulk(
                        &mut self.job.request,
                        itoa::Buffer::new().format(seconds).as_bytes(),
                    );
                }
                Word::Parts(parts) => {
                    self.word.clear();
                    parts.iter().for_each(|part| self.part(part, item));
                    if *key == Some(index) && self.job.slot.is_none() {
                        self.job.slot = Some(routing::slot_of(self.word));
                    }
                    push_bulk(&mut self.job.request, self.word);
                }
            }
        }
    }

    fn value_size(&mut self) -> usize {
        self.rng.u32(self.load.value_size.min..=self.load.value_size.max) as usize
    }

    fn ttl(&mut self) -> Option<u32> {
        self.load.ttl.map(|ttl| self.rng.u32(ttl.min..=ttl.max))
    }

    fn message(&mut self) {
        let (size, mut time) = (self.value_size(), [0; 16]);
        write_hex(&mut time, self.job.sent_at);
        self.word.clear();
        for piece in [&self.mark[..], &time, &self.filler[..size.saturating_sub(STAMP_LEN)]] {
            self.word.extend_from_slice(piece);
        }
        push_bulk(&mut self.job.request, self.word);
        self.job.messages += 1;
    }

    fn part(&mut self, part: &Part, item: &[u8]) {
        let Self { load, numbers, rng, taken, word, job, .. } = self;
        let (keyspace, mut decimal) = (load.keyspace.unwrap_or(0), itoa::Buffer::new());
        let number = match part {
            Part::Text(text) => return word.extend_from_slice(text),
            Part::Item => return word.extend_from_slice(item),
            Part::Kept(index) => return word.extend_from_slice(&job.kept[*index]),
            Part::Client => return word.extend_from_slice(decimal.format(job.client).as_bytes()),
            Part::Between(min, max) => {
                return word.extend_from_slice(decimal.format(rng.u64(min..=max)).as_bytes());
            }
            Part::Number | Part::JobNumber if keyspace == 0 => {
                return word.extend_from_slice(NUMBER.as_bytes());
            }
            Part::Number => numbers.draw(rng),
            Part::JobNumber => *job.number.get_or_insert_with(|| numbers.draw(rng)),
            Part::NewNumber => {
                *job.new_number.get_or_insert_with(|| keyspace + taken.fetch_add(1, Relaxed))
            }
            Part::RecentNumber => {
                (keyspace + taken.load(Relaxed)).saturating_sub(1 + numbers.draw(rng))
            }
        };
        let mut digits = [0; NUMBER.len()];
        write_digits(&mut digits, number);
        word.extend_from_slice(&digits);
    }

    fn entry(&mut self, recording: &Recording, is_miss: bool) -> bool {
        let (bytes, entry) = recording.entry(self.job.source);
        let job = &mut *self.job;
        (job.replies, job.slot) = (1, entry.slot);
        job.is_lookup = job.step == 0 && entry.is_lookup;
        match (entry.action, job.step) {
            (Action::Send { replies, database }, 0) => {
                job.request.extend_from_slice(bytes);
                (job.replies, job.database) = (replies as usize, Some(database));
            }
            (Action::Get | Action::GetOrSet, 0) => self.words(&[b"GET", bytes]),
            (Action::GetOrSet, 1) if is_miss => {
                let (size, ttl) = (self.value_size(), self.ttl());
                self.set(bytes, size, ttl.unwrap_or(0), None);
            }
            (Action::Set { size, ttl, option }, 0) => self.set(bytes, size as usize, ttl, option),
            (Action::Append { size }, 0) => {
                self.words(&[b"APPEND", bytes, &self.filler[..size as usize]]);
            }
            (Action::Delete, 0) => self.words(&[b"DEL", bytes]),
            _ => return false,
        }
        true
    }

    fn set(&mut self, key: &[u8], size: usize, ttl: u32, option: Option<[u8; 2]>) {
        let mut decimal = itoa::Buffer::new();
        let expiry: &[&[u8]] = if ttl > 0 { &[b"EX", decimal.format(ttl).as_bytes()] } else { &[] };
        let words = [&b"SET"[..], key, &self.filler[..size]].into_iter();
        let words = words.chain(expiry.iter().copied()).chain(option.iter().map(|it| &it[..]));
        push_header(&mut self.job.request, b'*', words.clone().count());
        words.for_each(|word| push_bulk(&mut self.job.request, word));
    }

    fn words(&mut self, words: &[&[u8]]) {
        push_header(&mut self.job.request, b'*', words.len());
        words.iter().for_each(|word| push_bulk(&mut self.job.request, word));
    }
}

fn write_hex(digits: &mut [u8], number: u64) {
    for (place, digit) in digits.iter_mut().rev().enumerate() {
        *digit = b"0123456789abcdef"[(number >> (4 * place) & 15) as usize];
    }
}
