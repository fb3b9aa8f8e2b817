//! What a reply means for the job that waited for it.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::{Conversations, Flight};
use crate::engine::excerpt;
use crate::frame::{Frame, scalars};
use crate::reply::Fault;

impl Conversations<'_> {
    pub(super) fn read(&mut self, index: usize, input: &[u8], now: u64) -> Result<(), Fault> {
        self.links.all[index].active_at = now;
        let mut held = std::mem::take(&mut self.links.all[index].input);
        let is_continued = !held.is_empty();
        if is_continued {
            held.extend_from_slice(input);
        }
        let mut rest = if is_continued { &held[..] } else { input };
        while let Some(frame) = self.links.all[index].framer.next(rest)? {
            self.take_reply(index, &rest[..frame.len], frame, now)?;
            rest = &rest[frame.len..];
        }
        let left = rest.len();
        match is_continued {
            true => drop(held.drain(..held.len() - left)),
            false => held.extend_from_slice(&input[input.len() - left..]),
        }
        self.links.all[index].input = held;
        Ok(())
    }

    /// Whether it is a message or another push, which answers no request.
    fn is_aside(&self, reply: &[u8]) -> bool {
        let kind = || scalars(reply).next().unwrap_or_default();
        match reply[0] {
            b'>' => !kind().ends_with(b"subscribe"),
            b'*' if self.shared.script.subscribes => {
                matches!(kind(), b"message" | b"pmessage" | b"smessage")
            }
            _ => false,
        }
    }

    fn take_reply(
        &mut self,
        index: usize,
        reply: &[u8],
        frame: Frame,
        now: u64,
    ) -> Result<(), Fault> {
        let (client, node) = (self.links.all[index].client, self.links.all[index].node);
        if self.clients[client].is_dropped {
            return Ok(());
        }
        if self.clients[client].consumes.is_some() {
            self.time_messages(reply, now);
        }
        if self.is_aside(reply) {
            return Ok(());
        }
        let (id, is_preamble) = self.links.all[index].awaited.pop_front().ok_or(Fault::Unasked)?;
        if let Some(error) = frame.error(reply) {
            self.take_error(id, node, error, now);
        }
        if is_preamble {
            return Ok(());
        }
        let state = &mut self.flights[id].state;
        state.has_missed |= !frame.has_content;
        state.awaited -= 1;
        if state.awaited == 0 {
            self.end_step(id, reply, !frame.has_content, now);
        }
        Ok(())
    }

    fn time_messages(&mut self, reply: &[u8], now: u64) {
        for sent_at in self.jobs.stamps_in(reply) {
            self.tally.delivery.saturating_record((self.offset + now).saturating_sub(sent_at));
            self.shared.deliveries.of(self.phase).made.fetch_add(1, SeqCst);
        }
    }

    #[cold]
    fn take_error(&mut self, id: usize, node: usize, error: &[u8], now: u64) {
        let (server, state) = (self.shared.server, &mut self.flights[id].state);
        // The rest of a transaction fails for the sake of the command that was redirected.
        if state.redirect.is_some() {
            return;
        }
        state.redirect = server.session.cluster.then(|| self.map.follow(error, node)).flatten();
        if state.redirect.is_none() {
            return self.fail(id, || excerpt(error));
        }
        self.tally.redirects += 1;
        let (client, since) = (state.client, *state.first_redirected_at.get_or_insert(now));
        let is_endless = Duration::from_nanos(now.saturating_sub(since)) > server.timeout;
        if is_endless && self.clients[client].consumes.is_none() {
            let advice = "do all the keys of a step share a slot?";
            self.drop(
                client,
                format!("no end to redirections such as {}; {advice}", excerpt(error)),
            );
        }
    }

    #[cold]
    fn fail(&mut self, id: usize, cause: impl FnOnce() -> String) {
        let state = &mut self.flights[id].state;
        state.has_failed = true;
        let client = state.client;
        match self.clients[client].consumes {
            // It would only ask again at once, and fail again.
            Some(_) => self.drop(client, format!("a consumer failed: {}", cause())),
            None => _ = self.tally.replies.first_error.get_or_insert_with(cause),
        }
    }

    fn end_step(&mut self, id: usize, reply: &[u8], is_miss: bool, now: u64) {
        let Flight { job, state } = &mut self.flights[id];
        if state.redirect.is_some() {
            return self.ready.push(id);
        }
        let expect = job.expect;
        if !state.has_failed && reply[0] != b'|' && !expect.admits(reply[0]) {
            let got = reply.split(|&byte| byte == b'\r').next().unwrap_or_default();
            self.fail(id, || format!("expected a reply of type {expect:?}, got {}", excerpt(got)));
        } else if !state.has_failed {
            state.first_redirected_at = None;
            self.tally.lookups += u64::from(job.is_lookup);
            self.tally.hits += u64::from(job.is_lookup && !is_miss);
            if job.messages > 0 {
                let copies: u64 = self.shared.script.consumers.iter().map(|it| it.copies).sum();
                self.shared.deliveries.of(self.phase).due.fetch_add(job.messages * copies, SeqCst);
            }
            match self.jobs.advance(job, reply, is_miss) {
                Ok(true) => return self.ready.push(id),
                Ok(false) => {}
                Err(cause) => self.fail(id, || cause),
            }
        }
        self.end_job(id, now);
    }

    fn end_job(&mut self, id: usize, now: u64) {
        self.spare.push(id);
        let state = &self.flights[id].state;
        let (index, client) = (state.client, &mut self.clients[state.client]);
        if client.consumes.is_some() {
            let next = self.begin(index, now);
            return self.ready.push(next);
        }
        let replies = &mut self.tally.replies;
        if state.has_failed {
            replies.errors += 1;
        } else {
            replies.answered += 1;
            replies.misses += u64::from(state.has_missed);
            self.tally.latency.saturating_record(now - state.origin);
        }
        client.jobs -= 1;
        if client.jobs == 0 && !client.is_dropped {
            client.free_since = now;
            self.free.push_back(index);
        }
    }
}
