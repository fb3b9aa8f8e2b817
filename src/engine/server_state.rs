//! What the whole server shares, apart from its settings and its data.

use super::client_info::{ClientInfo, JournalPosition};
use super::client_memory::ClientTotals;
use super::membership::Membership;
use super::mode::Mode;
use super::pending_stop::PendingStop;
use super::profiling::Profiling;
use super::replication::{Replication, WakeWorker};
use super::restrictions::SharedRestrictions;
use super::scripting::Scripting;
use super::sentinel::SentinelState;
use super::stats::command_log::CommandLog;
use super::stats::command_stats::CommandStats;
use super::stats::slowlog::SlowLog;
use super::stats::{Counter, WorkerStats};
use crate::acl::Refusals;
use minium_base::config::Config;
use minium_base::latency_monitor;
use minium_base::{UnixMs, random_id};
use minium_keyspace::waiters::ClientHandle;
use minium_keyspace::{Grouping, KeyspaceState};
use minium_storage::Persistence;
use std::collections::BTreeMap;
use std::sync::RwLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

pub use minium_base::REDIS_VERSION;

pub struct ServerState {
    pub started_at: UnixMs,
    pub run_id: String,
    pub cores: Box<[WorkerStats]>,
    /// How many of them have shards. It changes only while every gate of the wait graph is held.
    pub active_cores: AtomicUsize,
    mode: Mutex<Arc<Mode>>,
    pub restrictions: SharedRestrictions,
    /// Sorted as `Recipients` are.
    pub monitors: RwLock<Arc<Vec<ClientHandle>>>,
    pub keyspace: Arc<KeyspaceState>,
    pub persistence: Persistence,
    pub replication: Replication,
    pub cluster: Option<Membership>,
    pub pending_stop: Mutex<Option<PendingStop>>,
    pub next_client_id: AtomicU64,
    pub clients: Mutex<BTreeMap<u64, Arc<ClientInfo>>>,
    pub client_totals: Arc<ClientTotals>,
    pub command_stats: CommandStats,
    pub profiling: Profiling,
    pub slow_log: SlowLog,
    pub large_requests: CommandLog,
    pub large_replies: CommandLog,
    pub scripting: Scripting,
    pub refusals: Mutex<Refusals>,
    /// As they were last read from the files or written to them, if the server can be taken over.
    pub saved_settings: Mutex<BTreeMap<String, String>>,
    /// Set before any client is served, if this process is a sentinel.
    pub sentinel: OnceLock<SentinelState>,
}

impl ServerState {
    pub fn new(
        config: &Arc<Config>,
        keyspace: Arc<KeyspaceState>,
        mode: Mode,
        cluster: Option<Membership>,
        now: UnixMs,
        wake_worker: WakeWorker,
    ) -> Self {
        let cores = (0..config.shards).map(|_| WorkerStats::default()).collect();
        let mode = Arc::new(mode);
        let state = Self {
            started_at: now,
            run_id: random_id(),
            cores,
            active_cores: config.cores_at_start().into(),
            restrictions: Default::default(),
            monitors: RwLock::default(),
            keyspace,
            persistence: Persistence::new(now),
            replication: Replication::new(Arc::clone(config), Arc::clone(&mode), wake_worker),
            mode: Mutex::new(mode),
            cluster,
            pending_stop: Mutex::default(),
            next_client_id: 1.into(),
            clients: Mutex::default(),
            client_totals: Arc::default(),
            command_stats: CommandStats::default(),
            scripting: Scripting::default(),
            profiling: Profiling::default(),
            slow_log: SlowLog::default(),
            large_requests: CommandLog::default(),
            large_replies: CommandLog::default(),
            refusals: Mutex::default(),
            saved_settings: Mutex::default(),
            sentinel: OnceLock::new(),
        };
        state.configure_stats(config);
        state
    }

    /// Puts the settings into effect at once, so that they apply to the CONFIG SET that made them.
    pub fn configure_stats(&self, config: &Config) {
        self.slow_log.configure(config);
        self.profiling.configure(config);
        self.large_requests.configure(config.commandlog_large_request_max_len, config);
        self.large_replies.configure(config.commandlog_large_reply_max_len, config);
        self.command_stats.keep_histograms(config.latency_tracking);
        latency_monitor::set_threshold(config.latency_monitor_threshold as u64);
    }

    /// The newest. With the replication state locked, read the copy there instead.
    pub fn mode(&self) -> Arc<Mode> {
        Arc::clone(&self.lock_mode())
    }

    /// For `mode_change`. It is taken before the settings' lock and the replication state's.
    pub(super) fn lock_mode(&self) -> MutexGuard<'_, Arc<Mode>> {
        self.mode.lock().unwrap()
    }

    /// Whether every batch must pass through the sequencer, for its writes to be recorded.
    #[inline]
    pub fn is_ordering(&self) -> bool {
        self.persistence.aof.is_ordering() || self.replication.is_ordering()
    }

    #[inline]
    pub fn active_cores(&self) -> usize {
        self.active_cores.load(SeqCst)
    }

    pub fn grouping(&self) -> Grouping {
        Grouping::new(self.active_cores(), self.cores.len())
    }

    /// Where the last write ends.
    #[inline]
    pub fn journal_end(&self) -> JournalPosition {
        let log = self.persistence.aof.log.appended();
        JournalPosition { stream: self.replication.last_write(), log }
    }

    pub fn total(&self, counter: Counter) -> u64 {
        self.cores.iter().map(|core| core.get(counter)).sum()
    }

    pub fn connections(&self) -> usize {
        self.cores.iter().map(|core| core.connections.load(Relaxed)).sum()
    }

    pub fn reset(&self) {
        self.cores.iter().for_each(WorkerStats::reset);
        self.client_totals.evicted.store(0, Relaxed);
        self.current_command_stats().reset();
        self.slow_log.log.reset_totals();
        self.profiling.miss_curve().forget_reads();
        self.scripting.cache.reset_evictions();
        self.cluster.iter().for_each(|membership| membership.slot_usage.reset(|_| true));
        self.replication.state().counts = Default::default();
        self.refusals.lock().unwrap().counts = Default::default();
    }
}
