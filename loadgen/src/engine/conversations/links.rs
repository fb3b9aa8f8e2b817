//! The connections of one thread's clients, each of which has one to every node that it talks to.

use std::collections::VecDeque;

use crate::engine::cluster::with_asking;
use crate::engine::driver::Driver;
use crate::frame::Framer;
use crate::workload::{Job, plain_request};

#[derive(Default)]
pub struct Link {
    pub client: usize,
    pub node: usize,
    /// The start of a reply whose end is yet to come.
    pub input: Vec<u8>,
    pub framer: Framer,
    /// The job that each coming reply is for, and whether it only answers a SELECT or an ASKING.
    pub awaited: VecDeque<(usize, bool)>,
    /// When it last received, or began to wait.
    pub active_at: u64,
    database: u32,
    output: Vec<u8>,
}

/// In the order of the driver's connections.
#[derive(Default)]
pub struct Links {
    pub all: Vec<Link>,
    /// Those that have output.
    unsent: Vec<usize>,
}

impl Link {
    pub fn new(client: usize, node: usize) -> Self {
        Self { client, node, ..Self::default() }
    }
}

impl Links {
    /// Queues the current step of `job`, whose number is `id`.
    pub fn write(&mut self, index: usize, id: usize, job: &Job, is_asking: bool, now: u64) {
        let link = &mut self.all[index];
        if link.output.is_empty() {
            self.unsent.push(index);
        }
        if link.awaited.is_empty() {
            link.active_at = now;
        }
        if let Some(database) = job.database.filter(|&database| database != link.database) {
            link.database = database;
            link.output.extend(plain_request(&["SELECT", &database.to_string()]));
            link.awaited.push_back((id, true));
        }
        let mut replies = job.replies;
        if is_asking {
            for (asking, command) in with_asking(&job.request) {
                link.awaited.extend(asking.is_some().then_some((id, true)));
                link.output.extend(asking.iter().flatten().chain(command));
                link.awaited.push_back((id, false));
                replies -= 1;
            }
        } else {
            link.output.extend_from_slice(&job.request);
        }
        link.awaited.extend(std::iter::repeat_n((id, false), replies));
    }

    /// A link whose last output is still being sent keeps the new for the next call.
    pub fn flush(&mut self, driver: &mut impl Driver) {
        self.unsent.retain(|&index| {
            let Some(output) = driver.output(index) else { return true };
            output.clear();
            std::mem::swap(output, &mut self.all[index].output);
            if !output.is_empty() {
                driver.send(index);
            }
            false
        });
    }
}
