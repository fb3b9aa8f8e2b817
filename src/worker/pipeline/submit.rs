//! Gives a batch its place in the one order, and all that must be decided together with that.

use super::Pipeline;
use crate::batch::Batch;
use crate::engine::clock::Reading;
use crate::engine::stats::Counter;
use minium_base::config::Config;
use minium_keyspace::{GroupSet, Grouping};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

impl Pipeline<'_> {
    /// Queues the batch being filled at its stops. Returns those, and its narrow section.
    /// `time` is brought up to date.
    #[inline]
    pub fn submit_filling(&mut self, config: &Arc<Config>, time: &mut Reading) -> [GroupSet; 2] {
        let mut batch = self.set_filling_aside();
        batch.number = self.next_number;
        self.next_number += 1;
        self.ordered = self.publish_ordered(config);
        batch.must_order |= self.ordered.covers(&batch);
        *time = self.shared.clock.read();
        if !batch.common.config.as_ref().is_some_and(|own| Arc::ptr_eq(own, config)) {
            batch.common.config = Some(Arc::clone(config));
        }
        batch.common.clock_step = time.step;
        if batch.changes_functions {
            self.begin_changing_functions();
        }
        match batch.new_grouping {
            None if config.shards == 1 => self.submit(&mut batch, time),
            None => self.submit_inside_gate(&mut batch, time),
            Some(grouping) => self.submit_regrouping(&mut batch, grouping, time),
        }
        let groups = [batch.away_at, batch.narrow_section()];
        self.in_flight.push_back(batch);
        groups
    }

    /// Neither the grouping, the functions nor the waiters that it must serve change before its ticket.
    fn submit_inside_gate(&mut self, batch: &mut Batch, time: &Reading) {
        let graph = &self.shared.wait_graph;
        batch.declare_waits(graph, &mut self.latest_declaration);
        let _gate = graph.enter_gate(self.port.core());
        self.refresh_grouping();
        let changes = &self.shared.server_state.scripting.changes_begun;
        let is_stale = |seen| self.grouping.count() > 1 && seen != changes.load(SeqCst);
        if batch.grouping().count() > 1 && minium_modules::subscribed() != 0 {
            batch.reserve_for_subscribers();
        }
        if batch.grouping() != self.grouping || batch.functions_seen.is_some_and(is_stale) {
            batch.outdate(self.grouping);
        } else if let Some(lookup) = graph.lookup().filter(|_| self.grouping.count() > 1) {
            batch.reserve_for_waiters(lookup);
        }
        self.submit(batch, time);
        if self.grouping.count() > 1 {
            let (own, stops) = (self.port.core(), batch.away_at);
            let stats = &self.shared.server_state.cores[own];
            stats.add(Counter::Batches, 1);
            stats
                .add(Counter::RemoteParts, (stops.len() - usize::from(stops.contains(own))) as u64);
        }
    }

    /// Every batch with a later ticket finds the count raised inside its gate.
    #[cold]
    fn begin_changing_functions(&self) {
        let _gates = self.shared.wait_graph.enter_every_gate();
        self.shared.server_state.scripting.changes_begun.fetch_add(1, SeqCst);
    }

    /// Every batch with a later ticket finds the new grouping inside its gate.
    #[cold]
    fn submit_regrouping(&mut self, batch: &mut Batch, grouping: Grouping, time: &Reading) {
        let server_state = &self.shared.server_state;
        let _gates = self.shared.wait_graph.enter_every_gate();
        let before = server_state.active_cores.swap(grouping.count(), SeqCst);
        batch.reserved = GroupSet::all(before.max(grouping.count()));
        server_state.cores[self.port.core()].add(Counter::Regroupings, 1);
        self.submit(batch, time);
        self.refresh_grouping();
        // One of these accepts from now on, however long the section takes to run.
        self.shared.wake_main();
        self.shared.mesh.ring(0);
    }

    fn submit(&mut self, batch: &mut Batch, time: &Reading) {
        let shared = self.shared;
        // The journal may have been turned on since `submit_filling` looked.
        batch.must_order |= shared.server_state.is_ordering() && !batch.reserved.is_empty();
        batch.depart(&mut self.stops);
        let lock = || batch.must_order.then(|| shared.turns.lock());
        let turns = match self.stops.is_empty() {
            true => lock(),
            false => self.port.submit(&batch.shared, &self.stops, time.floor(), lock),
        };
        batch.turn = turns.map(|turns| turns.draw());
    }
}
