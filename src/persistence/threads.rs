//! The threads that keep the data on disk.
//!
//! | Thread | Work |
//! |---|---|
//! | `storage` | Writes snapshots. It never waits for a core, so a core may wait for it |
//! | `persistence` | Loads at start-up, and then applies the save rules and runs rewrites |
//! | `journal` | Syncs the append-only file, and lets out the replies that waited for that |

use super::rewrite::Rewriter;
use super::saving;
use crate::engine::durability::restrict_writes;
use crate::engine::restrictions::Restrictions;
use crate::engine::stats::Counter;
use crate::engine::{BackgroundHost, Host};
use minium_base::config::Config;
use minium_base::memory::Account;
use minium_storage::Disk;
use std::io;
use std::sync::Arc;
use std::thread::{self, Builder};
use std::time::{Duration, Instant};

const RULE_INTERVAL: Duration = Duration::from_millis(200);
const SYNC_INTERVAL: Duration = Duration::from_secs(1);

/// Starts the `storage` and `journal` threads.
pub fn start_writers(host: &Arc<dyn BackgroundHost>) -> io::Result<()> {
    let spawn = |name: &str, work: fn(&dyn BackgroundHost)| {
        let host = Arc::clone(host);
        Builder::new().name(name.into()).spawn(move || work(&*host)).map(drop)
    };
    spawn("storage", write_snapshots)?;
    spawn("journal", sync_journal)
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
    let disk = Disk::new(&host.config());
    loop {
        host.server_state().persistence.write_next(&disk, || host.now(), || restrict_writes(host));
    }
}

fn sync_journal(host: &dyn BackgroundHost) {
    let _account = Account::Journal.enter();
    let (persistence, mut last_sync) = (&host.server_state().persistence, Instant::now());
    let (log, restrictions) = (&persistence.aof.log, &host.server_state().restrictions);
    loop {
        let is_asked = log.wait_for_request(RULE_INTERVAL);
        let is_due = last_sync.elapsed() + RULE_INTERVAL > SYNC_INTERVAL
            && persistence.sync_policy(&host.config()) != "no";
        if is_asked || is_due {
            last_sync = Instant::now();
        }
        log.catch_up(is_asked || is_due);
        if log.has_failed() {
            restrict_writes(host);
        } else if restrictions.get().has(Restrictions::DISK_FAILED) && !persistence.has_failed() {
            // A failure is noted before it restricts, so the second look misses none.
            restrictions.set(Restrictions::DISK_FAILED, false);
            if log.has_failed() || persistence.has_failed() {
                restrict_writes(host);
            }
        }
        host.release_replies();
    }
}
