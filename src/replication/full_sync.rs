//! Gives the replicas that wait for one a snapshot, and the stream from that instant on.

use crate::engine::replication::{History, Phase, Replica, Reservation};
use crate::engine::{BackgroundHost, Host};
use crate::persistence::saving;
use minium_base::memory::Account;
use minium_base::{log, random_id};
use minium_keyspace::AllShards;
use minium_keyspace::journal::Targets;
use minium_storage::{Destination, Pipe};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

/// The snapshot waits for a replica that has this much queued.
const MAX_QUEUED: usize = 4 << 20;
const PIECE_BYTES: usize = 256 << 10;
const POLL: Duration = Duration::from_millis(1);

pub fn is_due(host: &dyn BackgroundHost) -> bool {
    let (is_saving, now) = (host.server_state().persistence.is_saving(), host.now());
    let state = host.server_state().replication.state();
    let (config, most) = (&state.config, state.config.repl_diskless_sync_max_replicas);
    let waiting = state.replicas.iter().filter(|replica| replica.phase == Phase::Waiting);
    let has_waited =
        |it: &Replica| (now - it.last_heard) / 1000 >= config.repl_diskless_sync_delay as i64;
    let is_ready =
        |it: &Replica| !config.repl_diskless_sync || !it.greeting.takes_end_mark || has_waited(it);
    let has_enough = (1..=waiting.clone().count()).contains(&most);
    let has_data = !state.mode.is_replica() || state.link.is_up();
    !is_saving && has_data && (has_enough || waiting.clone().any(is_ready))
}

/// The replicas that share one snapshot.
struct SyncGroup {
    host: Arc<dyn BackgroundHost>,
    ids: Vec<u64>,
    /// What ends a snapshot that goes straight to the sockets.
    end_mark: Option<String>,
    /// The stream's database at the snapshot's instant.
    db: usize,
}

impl SyncGroup {
    /// Returns how many are left.
    fn for_each(&self, mut visit: impl FnMut(&mut Replica)) -> usize {
        let state = &mut self.host.server_state().replication.state();
        let is_in =
            |it: &&mut Replica| self.ids.contains(&it.owner.id) && it.phase != Phase::Dropped;
        let count = state.replicas.iter_mut().filter(is_in).map(&mut visit).count();
        state.notify_replicas();
        count
    }

    /// The stream has reached the snapshot's instant.
    fn announce(&self) {
        let state = &mut *self.host.server_state().replication.state();
        let (id, offset, now) = (state.history.id.clone(), state.backlog.end(), self.host.now());
        state.selected = None;
        let is_in =
            |it: &&mut Replica| self.ids.contains(&it.owner.id) && it.phase == Phase::Starting;
        for replica in state.replicas.iter_mut().filter(is_in) {
            let mut opening = String::new();
            if !replica.greeting.is_old {
                opening += &format!("+FULLRESYNC {id} {offset}\r\n");
            } else if replica.greeting.is_snapshot_channel {
                let channel = replica.owner.id;
                opening += &format!("$ENDOFF:{offset} {id} {} {channel}\r\n", self.db);
                state.reservations.push(Reservation { channel, offset, since: now });
            }
            opening.extend(self.end_mark.iter().map(|mark| format!("$EOF:{mark}\r\n")));
            replica.enqueue_first(opening.as_bytes().into());
            replica.snapshot_offset = offset;
            replica.next = Some(offset).filter(|_| !replica.greeting.wants_snapshot_only);
            replica.phase = if self.end_mark.is_some() { Phase::Sending } else { Phase::Saving };
            replica.last_heard = now;
        }
        let is_paired = |it: &&mut Replica| {
            it.phase == Phase::Pairing
                && it.greeting.partner.is_some_and(|it| self.ids.contains(&it))
        };
        for main in state.replicas.iter_mut().filter(is_paired) {
            (main.phase, main.next) = (Phase::Buffering, Some(offset));
        }
        state.notify_replicas();
    }

    fn send_file(&self, path: &Path) -> io::Result<()> {
        let opened = File::open(path);
        fs::remove_file(path)?;
        let mut file = opened?;
        let (header, now) = (format!("${}\r\n", file.metadata()?.len()), self.host.now());
        self.for_each(|replica| {
            (replica.phase, replica.last_heard) = (Phase::Sending, now);
            replica.enqueue(header.as_bytes().into());
        });
        let mut piece = vec![0; PIECE_BYTES];
        while let len @ 1.. = file.read(&mut piece)? {
            self.send(&piece[..len], &|| true)?;
        }
        Ok(())
    }

    fn finish(&self) {
        self.for_each(|replica| {
            log::notice(format_args!(
                "The snapshot for the replica {} is complete",
                replica.greeting
            ));
            self.end_mark.iter().for_each(|mark| replica.enqueue(mark.as_bytes().into()));
            replica.has_snapshot = true;
            replica.phase = match self.end_mark {
                _ if replica.greeting.wants_snapshot_only => Phase::Finished,
                Some(_) => Phase::Loading,
                None => Phase::Online,
            };
            replica.announce(replica.phase != Phase::Finished);
        });
    }
}

impl Pipe for SyncGroup {
    fn send(&self, bytes: &[u8], may_wait: &dyn Fn() -> bool) -> io::Result<()> {
        let is_backed_up = || {
            let state = self.host.server_state().replication.state();
            state
                .replicas
                .iter()
                .any(|it| self.ids.contains(&it.owner.id) && it.queued() > MAX_QUEUED)
        };
        while is_backed_up() && may_wait() {
            std::thread::sleep(POLL);
        }
        let piece = Arc::<[u8]>::from(bytes);
        match self.for_each(|replica| replica.enqueue(Arc::clone(&piece))) {
            0 => Err(io::Error::other("every replica has gone")),
            _ => Ok(()),
        }
    }
}

fn begin(
    host: Arc<dyn BackgroundHost>,
    db: &mut AllShards<'_>,
    path: PathBuf,
) -> Option<(Arc<SyncGroup>, Receiver<io::Result<()>>)> {
    let may_begin = host.server_state().persistence.may_begin();
    let mut state = host.server_state().replication.state();
    let has_data = if state.mode.is_replica() { state.link.is_up() } else { !db.is_following() };
    if !may_begin || !has_data {
        return None;
    }
    if !state.is_streaming {
        (state.history, state.is_streaming) = (History::default(), true);
        db.set_journaled(Targets::REPLICAS, true);
    }
    let (mut ids, mut is_diskless) = (Vec::new(), state.config.repl_diskless_sync);
    for replica in state.replicas.iter_mut().filter(|replica| replica.phase == Phase::Waiting) {
        replica.reset(Phase::Starting);
        is_diskless &= replica.greeting.takes_end_mark;
        ids.push(replica.owner.id);
    }
    let (end_mark, selected) = (is_diskless.then(random_id), state.applied.map_or(0, |it| it.db));
    drop(state);
    let group = Arc::new(SyncGroup { host: Arc::clone(&host), ids, end_mark, db: selected });
    let pipe = Arc::clone(&group);
    let destination = if is_diskless { Destination::Pipe(pipe) } else { Destination::File(path) };
    Some((group, saving::begin_for_replicas(&*host, db, destination, false)))
}

pub fn run(host: &Arc<dyn BackgroundHost>) {
    let _account = Account::Snapshot.enter();
    let path = Path::new(&host.config().dir).join(format!("temp-sync-{}.rdb", std::process::id()));
    let ((sender, begun), own, own_path) = (mpsc::channel(), Arc::clone(host), path.clone());
    host.hold_in_turn(move |_, db| {
        let (group, outcome) = begin(own, db, own_path)?;
        _ = sender.send((Arc::clone(&group), outcome));
        Some(move |_: &dyn Host| group.announce())
    });
    let Ok((group, outcome)) = begun.try_recv() else { return };
    let mut outcome = outcome.recv().expect("the storage thread reports");
    if group.end_mark.is_none() {
        outcome = outcome.and_then(|()| group.send_file(&path));
    }
    match outcome {
        Ok(()) => group.finish(),
        Err(error) => {
            let (mut state, cause) =
                (host.server_state().replication.state(), format!("its snapshot failed: {error}"));
            state.drop_replicas(&cause, |replica| group.ids.contains(&replica.owner.id));
        }
    }
}
