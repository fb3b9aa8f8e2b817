//! Keeps as few cores active as the load needs.
//!
//! A core that has been overloaded for a millisecond gives connections to one with room, or else
//! doubles the number of active cores. The first core reviews that number ten times a second.

use super::Worker;
use super::load::Window;
use super::mailbox::ExclusiveJob;
use minium_base::config::CorePacking;
use minium_base::log;
use minium_base::process::{Pinning, RunQueue};
use minium_base::stopwatch::Tick;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

const OVERLOADED_PERCENT: u64 = 90;
const OVERLOADED_NANOS: u64 = 1_000_000;
/// A core with no more load than this takes connections from an overloaded one.
const ROOMY_PERCENT: u64 = 65;
/// Requests that wait for turns this long get more cores even if the machine has none idle.
const LONG_TURN_NANOS: u64 = 2_000_000;
/// Cores are given up for as long as that leaves the rest below this.
const PACKED_PERCENT: u64 = 60;
/// Fewer cores do the same work more cheaply, so one less is tried even up to this load.
const TRIAL_PERCENT: u64 = 80;
const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
const MAX_REVIEWS_BETWEEN_TRIALS: u32 = 64;

static RUN_QUEUE: LazyLock<Option<RunQueue>> = LazyLock::new(RunQueue::open);

pub struct Packing {
    pinning: Option<Pinning>,
    /// More cores than the process has processors would gain nothing.
    max_active: usize,
    /// How many were active when this core last looked.
    active: usize,
    overloaded_nanos: u64,
    review: Review,
}

/// The first core's view of the others.
struct Review {
    since: Instant,
    /// Of all active cores together, at that time.
    cpu_nanos: u64,
    until_trial: u32,
    /// It doubles with each trial, so that a load which needs its cores is seldom disturbed.
    between_trials: u32,
}

impl Packing {
    pub fn new(core: usize, shards: usize) -> Self {
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        let review =
            Review { since: Instant::now(), cpu_nanos: 0, until_trial: 0, between_trials: 1 };
        Self {
            pinning: Pinning::of_core(core, shards),
            max_active: shards.min(processors),
            active: 0,
            overloaded_nanos: 0,
            review,
        }
    }
}

impl Review {
    /// How many cores should be active, given the percentage of one that they have used together.
    fn conclude(&mut self, active: usize, percent: u64) -> usize {
        let needed = (percent.div_ceil(PACKED_PERCENT) as usize).max(1);
        if needed < active {
            (self.until_trial, self.between_trials) = (0, 1);
            return needed;
        }
        self.until_trial = self.until_trial.saturating_sub(1);
        if self.until_trial > 0 || percent > TRIAL_PERCENT * active as u64 {
            return active;
        }
        self.between_trials = (2 * self.between_trials).min(MAX_REVIEWS_BETWEEN_TRIALS);
        self.until_trial = self.between_trials;
        active - active.div_ceil(8)
    }
}

impl Worker<'_> {
    /// Before each turn of a server with several shards.
    #[inline]
    pub(super) fn follow_load(&mut self, now: Tick) {
        self.pipeline.refresh_grouping();
        if self.pipeline.grouping().count() != self.packing.active {
            self.follow_regrouping();
        }
        if self.pipeline.own_shards().is_empty() {
            if self.moving.is_empty() && !self.connections.is_empty() {
                self.send_off_connections();
            }
        } else if self.load.is_due(now) {
            self.end_window(now);
        }
    }

    #[cold]
    fn follow_regrouping(&mut self) {
        self.packing.active = self.pipeline.grouping().count();
        (self.packing.review.since, self.packing.review.cpu_nanos) =
            (Instant::now(), self.cpu_nanos());
        let is_spread = self.packing.active == self.config.shards;
        if let Some(Err(error)) = self.packing.pinning.as_mut().map(|it| it.set(is_spread)) {
            log::warning(format_args!("Could not pin core {}: {error}", self.port.core()));
            self.packing.pinning = None;
        }
    }

    /// Of the active cores, if this is the one that reviews them.
    fn cpu_nanos(&self) -> u64 {
        let cores = if self.port.core() == 0 { self.packing.active } else { 0 };
        self.shared.server_state.cores[..cores].iter().map(|core| core.cpu_nanos()).sum()
    }

    #[inline(never)]
    fn end_window(&mut self, now: Tick) {
        let window = self.load.end_window(now, self.turn);
        self.shared.loads.publish(self.port.core(), now, window.percent);
        match self.config.core_packing {
            CorePacking::Shuffle => return self.shuffle(),
            CorePacking::Off if self.port.core() == 0 => self.regroup(self.config.shards),
            _ if self.time_to_review_packing() == Some(Duration::ZERO) => self.review_packing(),
            _ => {}
        }
        let is_overloaded = window.percent >= OVERLOADED_PERCENT;
        let before = self.packing.overloaded_nanos;
        self.packing.overloaded_nanos = if is_overloaded { before + window.nanos } else { 0 };
        // The first overloaded window has no sample of the connections.
        if before > 0 && self.packing.overloaded_nanos >= OVERLOADED_NANOS {
            self.relieve(now, &window);
        }
        self.load.set_sampling(is_overloaded && self.packing.max_active > 1);
    }

    fn relieve(&mut self, now: Tick, window: &Window) {
        let (own, active) = (self.port.core(), self.packing.active);
        let load_of = |core: usize| {
            let guess = || if self.port.is_asleep(core) { 0 } else { 100 };
            (self.shared.loads.percent(core, now).unwrap_or_else(guess), core)
        };
        // Each starts at its own distance, or all would choose the same one of several idle cores.
        let others = (0..active).map(|step| (own + active / 2 + step) % active);
        let loads = Vec::from_iter(others.filter(|&core| core != own).map(load_of));
        let coolest = loads.iter().min_by_key(|(percent, _)| percent);
        if let Some(&(percent, core)) = coolest.filter(|(percent, _)| *percent <= ROOMY_PERCENT) {
            return self.shed((window.percent - percent) / 2, core);
        }
        let has_idle_processor =
            || RUN_QUEUE.as_ref().and_then(RunQueue::has_idle_processor).unwrap_or(true);
        if active < self.packing.max_active
            && (window.nanos >= window.turns * LONG_TURN_NANOS || has_idle_processor())
        {
            self.regroup((2 * active).min(self.packing.max_active));
        }
    }

    /// Gives `core` about that percentage of this one's work. The dearest connection stays.
    fn shed(&mut self, percent: u64, core: usize) {
        let sample = self.load.take_sample();
        let mut wanted = sample.iter().map(|(_, cost)| cost).sum::<u64>() * percent / 100;
        for &(token, cost) in sample.iter().skip(1) {
            if cost / 2 <= wanted && self.begin_move(token, core) {
                wanted = wanted.saturating_sub(cost);
            }
        }
        self.packing.overloaded_nanos = 0;
    }

    #[inline]
    pub(super) fn time_to_review_packing(&self) -> Option<Duration> {
        let is_reviewer = self.packing.active > 1 && self.port.core() == 0;
        (is_reviewer && self.config.core_packing == CorePacking::On)
            .then(|| REVIEW_INTERVAL.saturating_sub(self.packing.review.since.elapsed()))
    }

    fn review_packing(&mut self) {
        let (cpu_nanos, review) = (self.cpu_nanos(), &mut self.packing.review);
        let used = cpu_nanos - std::mem::replace(&mut review.cpu_nanos, cpu_nanos);
        let elapsed = std::mem::replace(&mut review.since, Instant::now()).elapsed();
        let wanted = review.conclude(self.packing.active, 100 * used / elapsed.as_nanos() as u64);
        self.regroup(wanted);
    }

    fn regroup(&mut self, cores: usize) {
        if cores != self.packing.active && self.pipeline.exclusive_job_count() == 0 {
            self.pipeline.queue_exclusive_job(ExclusiveJob::Regroup(cores));
        }
    }

    /// It does nothing unless some client has, so that an idle server comes to rest.
    fn shuffle(&mut self) {
        let (active, has_had_work) = (self.packing.active, !self.load.take_sample().is_empty());
        self.load.set_sampling(true);
        if !has_had_work {
            return;
        }
        for token in fastrand::choose_multiple(self.connections.tokens(), 2) {
            let core = fastrand::usize(..active);
            if core != self.port.core() {
                self.begin_move(token, core);
            }
        }
        if fastrand::usize(..4 * active) == 0 {
            let most = if fastrand::bool() { self.config.shards } else { 2 };
            self.regroup(fastrand::usize(1..=most));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn review() -> Review {
        Packing::new(0, 1).review
    }

    #[test]
    fn a_light_load_is_packed_at_once_and_a_saturating_one_is_left_alone() {
        assert_eq!(review().conclude(64, 0), 1);
        assert_eq!(review().conclude(64, 130), 3);
        assert_eq!(review().conclude(8, 8 * 95), 8);
    }

    #[test]
    fn trials_of_fewer_cores_get_rarer_for_as_long_as_they_fail() {
        let mut review = review();
        let trials = (0..200).filter(|_| review.conclude(2, 140) == 1);
        assert_eq!(Vec::from_iter(trials), [0, 2, 6, 14, 30, 62, 126, 190]);
    }
}
