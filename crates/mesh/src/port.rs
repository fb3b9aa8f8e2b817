//! The protocol: submitting, draining, reserving and borrowing.

use super::input::{Batch, FILLING, MAX_IN_FLIGHT, QueuedPart, READY, ShardInput, Ticket};
use super::shard_lock::ShardLock;
use super::sync::{AtomicU64, AtomicUsize, Mutex, Producer, keep, queue};
use super::wake_state::WakeState;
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
struct ShardSlot<S, W> {
    input: ShardLock<ShardInput<S, W>>,
    /// A bit for each core that has queued something since the last drain.
    callers: Box<[AtomicU64]>,
}

/// What the cores share. Core `n` owns shard `n`.
pub struct Mesh<S, W> {
    counter: Counter,
    slots: Box<[ShardSlot<S, W>]>,
    wake_states: Box<[WakeState]>,
    wake: Box<dyn Fn(usize) + Send + Sync>,
}

impl<S, W> Mesh<S, W> {
    /// Makes a core look at its shard and its batches again, waking it if need be.
    pub fn ring(&self, core: usize) {
        if self.wake_states[core].ring() {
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
    queues: RefCell<Vec<Producer<QueuedPart<S, W>>>>,
    /// Kept for its capacity.
    section: Cell<Vec<S>>,
    /// The inputs of the last section, until `resume`.
    released: Cell<Vec<Box<ShardInput<S, W>>>>,
}

impl<S, W> Port<S, W> {
    /// Makes a mesh, and returns its ports. `wake` must end the sleep of the core that it is given.
    pub fn connect(shards: Vec<S>, wake: impl Fn(usize) + Send + Sync + 'static) -> Vec<Self> {
        let cores = shards.len();
        let mut producers: Vec<Vec<_>> = (0..cores).map(|_| Vec::new()).collect();
        let slot = |(index, shard)| {
            let link = |of_core: &mut Vec<_>| {
                let (producer, consumer) = queue(MAX_IN_FLIGHT);
                of_core.push(producer);
                consumer
            };
            let queues = producers.iter_mut().map(link).collect();
            let input =
                Box::new(ShardInput { index, shard: Some(shard), queues, active: Vec::new() });
            let callers = (0..cores.div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
            ShardSlot { input: ShardLock::new(input), callers }
        };
        let mesh = Arc::new(Mesh {
            counter: Counter(AtomicU64::new(0)),
            slots: shards.into_iter().enumerate().map(slot).collect(),
            wake_states: (0..cores).map(|_| WakeState::new()).collect(),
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
        self.mesh.wake_states[self.core].answer();
    }

    #[must_use]
    pub fn try_sleep(&self) -> bool {
        self.mesh.wake_states[self.core].try_sleep()
    }

    pub fn is_asleep(&self, core: usize) -> bool {
        self.mesh.wake_states[core].is_asleep()
    }

    /// Queues a batch at its stops, and gives it a ticket of at least `floor`. For each stop the
    /// caller must then `visit`, `wake_or_borrow` or ring.
    ///
    /// `lock` is called just before the ticket is drawn, and what it gives is returned just after. So
    /// batches that take one lock there get their tickets in the order in which they took it.
    pub fn submit<Guard>(
        &self,
        batch: &Arc<Batch<S, W>>,
        stops: &[Stop],
        floor: Ticket,
        lock: impl FnOnce() -> Guard,
    ) -> Guard {
        let counter = &self.mesh.counter.0;
        if floor > 0 && counter.load(SeqCst) < floor {
            counter.fetch_max(floor, SeqCst);
        }
        let early_ticket = (!keep("ticket last")).then(|| counter.fetch_add(1, SeqCst));
        batch.stamp.store(FILLING, SeqCst);
        batch.absent.store(stops.len(), SeqCst);
        for &Stop { shard, reserves } in stops {
            let pushed = self.queues.borrow_mut()[shard]
                .push(QueuedPart { batch: Arc::clone(batch), reserves });
            assert!(pushed.is_ok(), "too many batches in flight");
            self.mesh.slots[shard].callers[self.core / 64].fetch_or(1 << (self.core % 64), SeqCst);
        }
        let guard = lock();
        batch.stamp.store(early_ticket.unwrap_or(READY), SeqCst);
        batch.settle(counter);
        guard
    }

    /// Runs what is queued for a shard. If another core holds it, its owner will be rung instead.
    pub fn visit(&self, shard: usize, run: &mut impl FnMut(&W, &mut S, Ticket)) {
        if let Some(input) = self.mesh.slots[shard].input.try_take() {
            self.drain(input, run);
        }
    }

    /// Has a shard's queues looked at: by its owner if that is awake, and otherwise by this core,
    /// which is quicker than waking it.
    pub fn wake_or_borrow(&self, shard: usize, run: &mut impl FnMut(&W, &mut S, Ticket)) {
        if self.is_asleep(shard) { self.visit(shard, run) } else { self.mesh.ring(shard) }
    }

    fn drain(&self, mut input: Box<ShardInput<S, W>>, run: &mut impl FnMut(&W, &mut S, Ticket)) {
        let (counter, slot) = (&self.mesh.counter.0, &self.mesh.slots[input.index]);
        let horizon = if keep("horizon") { counter.load(SeqCst) } else { READY };
        for (word, callers) in slot.callers.iter().enumerate() {
            let mut bits = if callers.load(SeqCst) == 0 { 0 } else { callers.swap(0, SeqCst) };
            while bits != 0 {
                let core = word * 64 + bits.trailing_zeros() as usize;
                bits &= bits - 1;
                if !input.active.contains(&core) {
                    input.active.push(core);
                }
            }
        }
        while let Some((QueuedPart { batch, reserves }, ticket)) = input.pop_least(horizon, counter)
        {
            run(&batch.work, input.shard.as_mut().expect("no section runs"), ticket);
            if reserves {
                batch.reserved.lock().unwrap().push(input);
                return self.arrive(&batch);
            }
            self.arrive(&batch);
        }
        let owner = input.index;
        if slot.input.put_back(input) && keep("missed") {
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
        let (mut inputs, mut shards) = (self.released.take(), self.section.take());
        inputs.append(&mut batch.reserved.lock().unwrap());
        inputs.sort_unstable_by_key(|input| input.index);
        shards.extend(inputs.iter_mut().filter_map(|input| input.shard.take()));
        section(&mut shards, batch.stamp.load(SeqCst));
        for (input, shard) in inputs.iter_mut().zip(shards.drain(..)) {
            input.shard = Some(shard);
        }
        self.released.set(inputs);
        self.section.set(shards);
    }

    /// Sets the shards of the last section going again.
    pub fn resume(&self, run: &mut impl FnMut(&W, &mut S, Ticket)) {
        let mut inputs = self.released.take();
        // Owners that are awake go first, to work while this core drains for those that are not.
        let is_awake =
            |owner: usize| owner != self.core && !self.mesh.wake_states[owner].is_asleep();
        for input in inputs.extract_if(.., |input| is_awake(input.index)) {
            let owner = input.index;
            if self.mesh.slots[owner].input.put_back(input) | keep("resume") {
                self.mesh.ring(owner);
            }
        }
        for input in inputs.drain(..) {
            self.drain(input, run);
        }
        self.released.set(inputs);
    }
}
