//! The thread that watches memory: it hands what is free back to the kernel, and decides when the
//! shards should compact theirs. Its system calls are slow, which is why no core makes them.

use crate::worker::mailbox::Message;
use crate::worker::shared::Shared;
use minium_base::config::Config;
use minium_base::memory::{self, Account, Usage, budget};
use minium_base::{blocks, heap};
use minium_keyspace::eviction::{MemoryState, working_memory_excess};
use minium_keyspace::{AGEING_INTERVAL, KeyspaceState};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

const BUSY_TICK: Duration = Duration::from_millis(50);
const IDLE_TICK: Duration = Duration::from_millis(500);
/// How many ticks stay short after memory last moved.
const BUSY_TICKS: u32 = 20;
/// After this many ticks in which the data's size has not moved, what is kept for growth goes back.
const TICKS_TO_SETTLE: u32 = 5;
/// The heap's unused ends are worth a look once the data has grown by this much since the last, and
/// while there is so little of it that they matter.
const MIN_GROWTH: usize = 2 << 20;
const MAX_DATA_TO_SETTLE: usize = 1 << 30;
/// It may share a processor with a core, so it works in short steps.
const PAUSE_BETWEEN_STEPS: Duration = Duration::from_micros(100);
const TIME_TO_RELEASE: Duration = Duration::from_millis(5);
const LONGEST_PATIENCE: Duration = Duration::from_secs(600);
/// Less waste than this is not worth a system call.
const MIN_WASTE: usize = 4 << 20;
/// While large buffers come and go, this much stays resident for them. Faulting it in again would
/// cost more than all the copying does.
const MAX_KEPT_FOR_REUSE: usize = 128 << 20;
/// Under `maxmemory`, compaction starts unasked once resident memory is this far over it.
const OVER_LIMIT_PERCENT: usize = 8;
/// It is woken early when this much more has been freed, or a quarter of the budget if that is less.
const MAX_WARM_BYTES: usize = 8 << 20;
const RELEASE_INTERVAL: Duration = Duration::from_secs(1);
/// A core keeps the receive buffers that it has used since the last release, so one is not enough.
const RELEASES_AFTER_CHANGE: u32 = 2;
/// Working memory counts against `maxmemory` once it has been over its budget for this many ticks.
const TICKS_TO_LAST: usize = 10;

struct Housekeeper {
    shared: Arc<Shared>,
    keyspace: Arc<KeyspaceState>,
    used: usize,
    /// All but data, as of the last tick.
    working: usize,
    releases_left: u32,
    released_at: Instant,
    /// At each of the last ticks, oldest first.
    excesses: [usize; TICKS_TO_LAST],
    busy_ticks: u32,
    /// The data's size, and for how many ticks it has been so.
    still: (usize, u32),
    /// Its size when it last settled.
    settled_data: usize,
    unused_ends: heap::UnusedEnds,
    is_in_pass: bool,
    /// Since the cores last let go of their empty pages.
    least_waste: usize,
    /// What the last compaction could not get back. It is tried for again, after ever longer waits.
    stubborn_waste: usize,
    compacted_at: Instant,
    patience: Duration,
    aged_at: Instant,
}

pub fn start(shared: &Arc<Shared>) -> std::io::Result<()> {
    memory::note_start();
    let mut housekeeper = Housekeeper {
        shared: Arc::clone(shared),
        keyspace: Arc::clone(&shared.server_state.keyspace),
        used: 0,
        working: 0,
        releases_left: 0,
        released_at: Instant::now(),
        excesses: [0; _],
        busy_ticks: 0,
        still: (0, 0),
        settled_data: 0,
        unused_ends: heap::UnusedEnds::default(),
        is_in_pass: false,
        least_waste: 0,
        stubborn_waste: 0,
        compacted_at: Instant::now(),
        patience: Duration::ZERO,
        aged_at: Instant::now(),
    };
    let work = move || {
        let _account = Account::Server.enter();
        minium_base::scheduling::run_in_background();
        loop {
            thread::park_timeout(if housekeeper.busy_ticks > 0 { BUSY_TICK } else { IDLE_TICK });
            minium_lua::release_memory(&housekeeper.shared.server_state.scripting.functions);
            housekeeper.tick();
        }
    };
    blocks::start_prefaulting()?;
    thread::Builder::new().name("housekeeper".into()).spawn(work).map(drop)
}

impl Housekeeper {
    /// Has the cores give back their spares, and notes what stays over the budget all the same.
    fn check_working_memory(&mut self, usage: &Usage) {
        let working = usage.total() - usage[Account::Data];
        if std::mem::replace(&mut self.working, working) != working {
            self.releases_left = RELEASES_AFTER_CHANGE;
        }
        let is_due = self.releases_left > 0 && self.released_at.elapsed() >= RELEASE_INTERVAL;
        if is_due {
            (self.releases_left, self.released_at) = (self.releases_left - 1, Instant::now());
            self.shared.server_state.command_stats.settle();
        }
        if budget::check() && usage[Account::Spare] > budget::size() / 2 || is_due {
            self.shared.post_to_all(|| Message::ReleaseSpares);
        }
        self.excesses.rotate_left(1);
        self.excesses[TICKS_TO_LAST - 1] = working_memory_excess(usage);
        self.keyspace.memory_limit.set_lasting_excess(self.excesses.into_iter().min().unwrap_or(0));
    }

    /// Frees what was kept for growth once the data's size stands still, and says whether it just has.
    fn settle(&mut self, data: usize) -> bool {
        self.still = (data, if data == self.still.0 { self.still.1.saturating_add(1) } else { 0 });
        let is_still = self.still.1 == TICKS_TO_SETTLE;
        if is_still {
            blocks::free_unused_ends();
            if data > self.settled_data + MIN_GROWTH && data < MAX_DATA_TO_SETTLE {
                self.shared.post_to_all(|| Message::ReleaseSpares);
                self.release_pages();
                self.unused_ends.free();
                self.settled_data = data;
            }
            self.settled_data = self.settled_data.min(data);
        }
        is_still
    }

    /// Only its own core can free a page that another thread has emptied.
    fn release_pages(&self) {
        self.shared.post_to_all(|| Message::ReleasePages);
        thread::sleep(TIME_TO_RELEASE);
        heap::purge();
    }

    fn tick(&mut self) {
        let (config, usage) = (self.shared.config(), Usage::measure());
        self.check_working_memory(&usage);
        let used = usage.total();
        let has_moved = std::mem::replace(&mut self.used, used) != used;
        self.busy_ticks =
            if has_moved || self.is_in_pass || self.excesses[0] < working_memory_excess(&usage) {
                BUSY_TICKS
            } else {
                self.busy_ticks.saturating_sub(1)
            };
        let is_still = self.settle(usage[Account::Data]);
        // Cores watch what they allocate themselves, but other threads allocate too.
        if self.keyspace.memory_limit.assess(&config) == MemoryState::Behind {
            self.shared.mesh.ring(0);
        }
        let is_left_alone =
            config.maxmemory == 0 && !self.is_in_pass && memory::take_has_freed_large();
        if is_left_alone && memory::waste() < MAX_KEPT_FOR_REUSE {
            self.busy_ticks = BUSY_TICKS;
            return self.plan(&config, 0);
        }
        let is_pass_over = self.is_in_pass && self.keyspace.defrag.is_pass_over(config.shards);
        blocks::trim((budget::size() / 4).min(MAX_WARM_BYTES), is_still, || {
            thread::sleep(PAUSE_BETWEEN_STEPS)
        });
        let (waste, has_compacted) =
            (cold_waste(), is_pass_over && self.keyspace.defrag.compacting_percent() > 0);
        if has_compacted || waste > MIN_WASTE.max(used / 32) {
            heap::purge();
            // Elsewhere, huge pages are worth more than the holes.
            if has_compacted || config.maxmemory > 0 && cold_waste() + MIN_WASTE < waste {
                heap::keep_holes();
            }
        }
        self.least_waste = self.least_waste.min(cold_waste());
        if has_compacted || cold_waste() > self.least_waste + MIN_WASTE.max(used / 16) {
            self.release_pages();
            self.least_waste = cold_waste();
        }
        let waste = cold_waste();
        self.is_in_pass &= !is_pass_over;
        if has_compacted {
            let is_stuck = waste.abs_diff(self.stubborn_waste) < waste / 16;
            let longer = (self.patience * 4).clamp(IDLE_TICK, LONGEST_PATIENCE);
            self.patience = if is_stuck { longer } else { Duration::ZERO };
            (self.stubborn_waste, self.compacted_at) = (waste, Instant::now());
        }
        self.plan(&config, waste);
    }

    fn plan(&mut self, config: &Config, waste: usize) {
        let wanted = effort_for(config, self.used, waste);
        let running = if self.is_in_pass { self.keyspace.defrag.compacting_percent() } else { 0 };
        let percent =
            if !self.is_in_pass && self.keyspace.defrag.is_purge_wanted.swap(false, Relaxed) {
                Some(config.active_defrag_cycle_max)
            } else if running > 0 {
                // A pass frees most of its pages towards its end, so it is seen through.
                wanted.max(Some(running))
            } else {
                let has_changed = waste.abs_diff(self.stubborn_waste) > self.stubborn_waste / 4;
                wanted.filter(|_| has_changed || self.compacted_at.elapsed() >= self.patience)
            };
        self.keyspace
            .defrag
            .set_effort(percent.unwrap_or(config.active_defrag_cycle_min), percent.is_some());
        let must_age = self.aged_at.elapsed().as_millis() >= AGEING_INTERVAL as u128;
        if !self.is_in_pass && (percent.is_some() || must_age) {
            (self.is_in_pass, self.aged_at) = (true, Instant::now());
            self.keyspace.defrag.begin_pass(config.shards);
            self.shared.ring_all();
        }
    }
}

/// The waste that trimming would not get back.
fn cold_waste() -> usize {
    memory::waste().saturating_sub(blocks::warm_bytes())
}

/// The share of each core that compaction should take, if there should be any.
fn effort_for(config: &Config, used: usize, waste: usize) -> Option<usize> {
    let (least, most) = (config.active_defrag_cycle_min, config.active_defrag_cycle_max);
    let margin = (config.maxmemory / 100 * OVER_LIMIT_PERCENT).max(MIN_WASTE);
    if config.maxmemory > 0
        && waste > margin
        && used + waste > config.maxmemory.saturating_add(margin)
    {
        return Some(most);
    }
    let (lower, upper) =
        (config.active_defrag_threshold_lower, config.active_defrag_threshold_upper);
    let above_lower = (waste * 100 / used.max(1)).checked_sub(lower)?;
    let extra = most.saturating_sub(least) * above_lower / upper.saturating_sub(lower).max(1);
    (config.activedefrag && waste >= config.active_defrag_ignore_bytes)
        .then_some((least + extra).min(most))
}
