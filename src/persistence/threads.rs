//! The threads that keep the data on disk.
//!
//! | Thread | Work |
//! |---|---|
//! | `storage` | Writes snapshots. It never waits for a core, so a core may wait for it |
//! | `persistence` | Loads at start-up, and then applies the save rules and runs rewrites |
//! | `journal` | Makes the writes and syncs of the append-only file that replies wait for |
//! | `journal-sync` | Syncs it each second, and for WAITAOF |

use super::rewrite::Rewriter;
use super::saving;
use crate::engine::durability::{self, restrict_writes};
use crate::engine::restrictions::Restrictions;
use crate::engine::stats::Counter;
use crate::engine::{BackgroundHost, Host};
use minium_base::config::{Config, IoDriver};
use minium_base::log;
use minium_base::memory::Account;
use minium_modules::{Event, Saving, events};
use minium_storage::Disk;
use minium_storage::aof::Device;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::{self, Builder};
use std::time::{Duration, Instant};

const RULE_INTERVAL: Duration = Duration::from_millis(200);
const SYNC_INTERVAL: Duration = Duration::from_secs(1);

/// Starts the `storage`, `journal` and `journal-sync` threads.
pub fn start_writers(host: &Arc<dyn BackgroundHost>) -> io::Result<()> {
    let spawn = |name: &str, work: fn(Arc<dyn BackgroundHost>)| {
        let host = Arc::clone(host);
        Builder::new().name(name.into()).spawn(move || work(host))
    };
    spawn("storage", |host| write_snapshots(&*host))?;
    spawn("journal", |host| on_device(host, write_journal))?;
    spawn("journal-sync", |host| on_device(host, sync_journal)).map(drop)
}

/// Runs `work` through glommio if the driver allows, and afresh with plain calls should that panic.
fn on_device(host: Arc<dyn BackgroundHost>, work: fn(&dyn BackgroundHost, Device) -> !) {
    let _account = Account::Journal.enter();
    if host.config().io_driver == IoDriver::Epoll {
        work(&*host, Device::default());
    }
    let shared = Arc::clone(&host);
    let device = Device::through_glommio(Rc::new(move |panic| {
        log::notice(format_args!("Logging without io_uring: {panic}"));
        shared.server_state().persistence.aof.log.recover();
        work(&*shared, Device::default())
    }));
    work(&*host, device)
}

fn is_save_due(host: &dyn Host, config: &Config) -> bool {
    let server_state = host.server_state();
    let (is_replica, changes) =
        (server_state.mode().is_replica(), server_state.total(Counter::Changes));
    server_state.persistence.is_due(config, is_replica, changes, host.now())
}

/// The work of the `persistence` thread once the data is loaded. Returns when the server stops.
pub fn save_when_due(host: &dyn BackgroundHost, mut rewriter: Rewriter<'_>) {
    while !host.is_stopping() {
        let config = host.config();
        if is_save_due(host, &config) {
            host.hold_every_shard(|host, db| {
                is_save_due(host, &host.config()) && saving::save_in_background(host, db)
            });
        }
        rewriter.catch_up(&config);
        thread::park_timeout(RULE_INTERVAL);
    }
}

fn write_snapshots(host: &dyn BackgroundHost) {
    let _account = Account::Snapshot.enter();
    minium_base::scheduling::run_in_background();
    let disk = Disk::new(&host.config());
    loop {
        let is_written = host.server_state().persistence.write_next(
            &disk,
            || host.now(),
            || restrict_writes(host),
        );
        events::post(Event::Saving(if is_written { Saving::Ended } else { Saving::Failed }));
    }
}

fn write_journal(host: &dyn BackgroundHost, mut device: Device) -> ! {
    let log = &host.server_state().persistence.aof.log;
    log.writer.get_or_init(thread::current);
    loop {
        log.write_next(&mut device, host.config().io_batch_delay > 0);
        follow_disk_health(host);
        host.release_replies();
    }
}

fn sync_journal(host: &dyn BackgroundHost, mut device: Device) -> ! {
    let (persistence, mut last_sync) = (&host.server_state().persistence, Instant::now());
    persistence.aof.log.syncer.get_or_init(thread::current);
    loop {
        let is_due = last_sync.elapsed() + RULE_INTERVAL > SYNC_INTERVAL
            && persistence.sync_policy(&host.config()) != "no";
        if is_due {
            last_sync = Instant::now();
        }
        persistence.aof.log.sync_in_background(is_due, &mut device);
        follow_disk_health(host);
        host.release_replies();
        durability::serve_ack_waits(host);
        thread::park_timeout(RULE_INTERVAL);
    }
}

/// Has writes refused for as long as the disk is failing.
fn follow_disk_health(host: &dyn BackgroundHost) {
    let (persistence, restrictions) =
        (&host.server_state().persistence, &host.server_state().restrictions);
    let log = &persistence.aof.log;
    if log.has_failed() {
        restrict_writes(host);
    } else if restrictions.get().has(Restrictions::DISK_FAILED) && !persistence.has_failed() {
        // A failure is noted before it restricts, so the second look misses none.
        restrictions.set(Restrictions::DISK_FAILED, false);
        if log.has_failed() || persistence.has_failed() {
            restrict_writes(host);
        }
    }
}
