//! The protocol: submitting, draining, reserving and borrowing.

use super::baton::Baton;
use super::bell::Bell;
use super::station::{Batch, FILLING, MOST_IN_FLIGHT, Parcel, READY, Station, Ticket};
use super::sync::{AtomicU64, AtomicUsize, Mutex, Producer, keep, queue};
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

/// A shard that a batch runs on.
#[derive(Clone, Copy)]
pub struct Stop {
    pub shard: usize,
    /// After running there, the batch keeps the shard for its section.
    pub reserves: bool,
}

#[repr(align(128))]
struct Counter(AtomicU64);

#[repr(align(128))]
struct Seat<S, W> {
    station: Baton<Station<S, W>>,
    /// A bit for each core that has queued something since the last drain.
    callers: Box<[AtomicU64]>,
}

/// What the cores share. Core `n` owns shard `n`.
pub struct Mesh<S, W> {
    counter: Counter,
    seats: Box<[Seat<S, W>]>,
    bells: Box<[Bell]>,
    wake: Box<dyn Fn(usize) + Send + Sync>,
}

impl<S, W> Mesh<S, W> {
    /// Makes a core look at its shard and its batches again, waking it if need be.
    pub fn ring(&self, core: usize) {
        if self.bells[core].ring() {
            (self.wake)(core);
        }
    }
}

/// One core's way into the mesh.
///
/// Each turn, a core calls `answer`, then `visit`s its own shard, then looks at which of its
/// batches have arrived, and sleeps only if `try_sleep` agrees. A port never rings for an arrival
/// that it caused itself, so after any call that takes `run` the core must look at its batches again.
pub struct Port<S, W> {
    mesh: Arc<Mesh<S, W>>,
    core: usize,
    queues: RefCell<Vec<Producer<Parcel<S, W>>>>,
    /// Kept for its capacity.
    section: Cell<Vec<S>>,
    /// The stations of the last section, until `resume`.
    released: Cell<Vec<Box<Station<S, W>>>>,
}

impl<S, W> Port<S, W> {
    /// Makes a mesh, and returns its ports. `wake` must end the sleep of the core that it is given.
    pub fn connect(shards: Vec<S>, wake: impl Fn(usize) + Send + Sync + 'static) -> Vec<Self> {
        let cores = shards.len();
        let mut producers: Vec<Vec<_>> = (0..cores).map(|_| Vec::new()).collect();
        let seat = |(index, shard)| {
            let link = |of_core: &mut Vec<_>| {
                let (producer, consumer) = queue(MOST_IN_FLIGHT);
                of_core.push(producer);
                consumer
            };
            let queues = producers.iter_mut().map(link).collect();
            let station =
                Box::new(Station { index, shard: Some(shard), queues, active: Vec::new() });
            let callers = (0..cores.div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
            Seat { station: Baton::new(station), callers }
        };
        let mesh = Arc::new(Mesh {
            counter: Counter(AtomicU64::new(0)),
            seats: shards.into_iter().enumerate().map(seat).collect(),
            bells: (0..cores).map(|_| Bell::new()).collect(),
            wake: Box::new(wake),
        });
        let port = |(core, queues)| Self {
            mesh: Arc::clone(&mesh),
            core,
            queues: RefCell::new(queues),
            section: Cell::default(),
            released: Cell::default(),
        };
        producers.into_iter().enumerate().map(port).collect()
    }

    pub fn mesh(&self) -> &Arc<Mesh<S, W>> {
        &self.mesh
    }

    pub fn core(&self) -> usize {
        self.core
    }

    pub fn new_batch(&self, work: W) -> Arc<Batch<S, W>> {
        let (stamp, absent) = (AtomicU64::new(FILLING), AtomicUsize::new(0));
        Arc::new(Batch { work, home: self.core, stamp, absent, reserved: Mutex::new(Vec::new()) })
    }

    pub fn answer(&self) {
        self.mesh.bells[self.core].answer();
    }

    #[must_use]
    pub fn try_sleep(&self) -> bool {
        self.mesh.bells[self.core].try_sleep()
    }

    pub fn is_asleep(&self, core: usize) -> bool {
        self.mesh.bells[core].is_asleep()
    }

    /// Queues a batch at its stops, and gives it a ticket of at least `floor`. For each stop the
    /// caller must then `visit`, `wake_or_borrow` or ring.
    pub fn submit(&self, batch: &Arc<Batch<S, W>>, stops: &[Stop], floor: Ticket) {
        let counter = &self.mesh.counter.0;
        if floor > 0 && counter.load(SeqCst) < floor {
            counter.fetch_max(floor, SeqCst);
        }
        let early_ticket = (!keep("ticket last")).then(|| counter.fetch_add(1, SeqCst));
        batch.stamp.store(FILLING, SeqCst);
        batch.absent.store(stops.len(), SeqCst);
        for &Stop { shard, reserves } in stops {
            let pushed =
                self.queues.borrow_mut()[shard].push(Parcel { batch: Arc::clone(batch), reserves });
            assert!(pushed.is_ok(), "too many batches in flight");
            self.mesh.seats[shard].callers[self.core / 64].fetch_or(1 << (self.core % 64), SeqCst);
        }
        batch.stamp.store(early_ticket.unwrap_or(READY), SeqCst);
        batch.settle(counter);
    }

    /// Runs what is queued for a shard. If another core holds it, its owner will be rung instead.
    pub fn visit(&self, shard: usize, run: &mut impl FnMut(&W, &mut S, Ticket)) {
        if let Some(station) = self.mesh.seats[shard].station.try_take() {
            self.drain(station, run);
        }
    }

    /// Has a shard's queues looked at: by its owner if that is awake, and otherwise by this core,
    /// which is quicker than waking it.
    pub fn wake_or_borrow(&self, shard: usize, run: &mut impl FnMut(&W, &mut S, Ticket)) {
        if self.is_asleep(shard) { self.visit(shard, run) } else { self.mesh.ring(shard) }
    }

    fn drain(&self, mut station: Box<Station<S, W>>, run: &mut impl FnMut(&W, &mut S, Ticket)) {
        let (counter, seat) = (&self.mesh.counter.0, &self.mesh.seats[station.index]);
        let horizon = if keep("horizon") { counter.load(SeqCst) } else { READY };
        for (word, callers) in seat.callers.iter().enumerate() {
            let mut bits = if callers.load(SeqCst) == 0 { 0 } else { callers.swap(0, SeqCst) };
            while bits != 0 {
                let core = word * 64 + bits.trailing_zeros() as usize;
                bits &= bits - 1;
                if !station.active.contains(&core) {
                    station.active.push(core);
                }
            }
        }
        while let Some((Parcel { batch, reserves }, ticket)) = station.pop_least(horizon, counter) {
            run(&batch.work, station.shard.as_mut().expect("no section runs"), ticket);
            if reserves {
                batch.reserved.lock().unwrap().push(station);
                return self.arrive(&batch);
            }
            self.arrive(&batch);
        }
        let owner = station.index;
        if seat.station.put_back(station) && keep("missed") {
            self.mesh.ring(owner);
        }
    }

    fn arrive(&self, batch: &Batch<S, W>) {
        if batch.absent.fetch_sub(1, SeqCst) == 1 && batch.home != self.core {
            self.mesh.ring(batch.home);
        }
    }

    /// Runs the section of a batch that has arrived, on its reserved shards in order of index. The
    /// batch is then free to be reused, and the shards stand still until `resume`.
    pub fn run_section(&self, batch: &Batch<S, W>, section: impl FnOnce(&mut [S], Ticket)) {
        let (mut stations, mut shards) = (self.released.take(), self.section.take());
        stations.append(&mut batch.reserved.lock().unwrap());
        stations.sort_unstable_by_key(|station| station.index);
        shards.extend(stations.iter_mut().filter_map(|station| station.shard.take()));
        section(&mut shards, batch.stamp.load(SeqCst));
        for (station, shard) in stations.iter_mut().zip(shards.drain(..)) {
            station.shard = Some(shard);
        }
        self.released.set(stations);
        self.section.set(shards);
    }

    /// Sets the shards of the last section going again.
    pub fn resume(&self, run: &mut impl FnMut(&W, &mut S, Ticket)) {
        let mut stations = self.released.take();
        // Owners that are awake go first, to work while this core drains for those that are not.
        let is_awake = |owner: usize| owner != self.core && !self.mesh.bells[owner].is_asleep();
        for station in stations.extract_if(.., |station| is_awake(station.index)) {
            let owner = station.index;
            if self.mesh.seats[owner].station.put_back(station) | keep("resume") {
                self.mesh.ring(owner);
            }
        }
        for station in stations.drain(..) {
            self.drain(station, run);
        }
        self.released.set(stations);
    }
}
