//! Clients that keep operations going while a scenario causes its faults, and note all they see.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, RwLock};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::history::{History, Loss, Operation, Outcome, Time, Window};
use crate::requests::{Command, QUEUES, Request, command, ids_in};
use crate::support::{PATIENCE, Value, encode, eventually};

const CLIENTS: usize = 6;

/// How clients find their servers.
pub struct Deployment<'a> {
    /// Each node's port for clients, and the one that others know it by.
    pub ports: Vec<[u16; 2]>,
    /// The keys of an operation share one of these.
    pub prefixes: &'a [&'a str],
    /// Gives the node that a client tries next, when it knows of none.
    pub find: &'a (dyn Fn(&mut Rng) -> Option<usize> + Sync),
    pub is_cluster: bool,
    pub replicas: usize,
    pub timeout: Duration,
}

/// What a scenario and its clients share.
#[derive(Default)]
pub struct Run {
    clock: AtomicU64,
    ids: AtomicU64,
    done: AtomicU64,
    is_over: AtomicBool,
    /// Counts barriers. A client holds it during each pipeline.
    era: RwLock<u64>,
    history: Mutex<History>,
}

pub struct Link(BufReader<TcpStream>);

impl Link {
    pub fn to(port: u16, timeout: Duration) -> io::Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(timeout))?;
        Ok(Self(BufReader::new(stream)))
    }

    /// A failure shows when the replies are read.
    fn send<'a>(&mut self, commands: impl IntoIterator<Item = &'a Command>) {
        let bytes = Vec::from_iter(commands.into_iter().flat_map(|words| encode(words)));
        _ = self.0.get_mut().write_all(&bytes);
    }

    /// Gives fewer if the connection fails.
    fn read(&mut self, count: usize) -> Vec<Value> {
        (0..count).map_while(|_| Value::read(&mut self.0).ok()).collect()
    }

    pub fn call(&mut self, line: &str) -> Option<Value> {
        self.send([&command(line, [])]);
        self.read(1).pop()
    }
}

/// Gives clients and servers that long to get on with things, unless `is_enough` sooner.
pub fn allow(millis: u64, mut is_enough: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_millis(millis);
    while Instant::now() < deadline && !is_enough() {
        std::thread::sleep(Duration::from_millis(millis.min(10)));
    }
}

/// Runs clients during `scenario`, which must leave the servers well, and then reads what is left.
pub fn record(
    deployment: &Deployment,
    random: &mut Rng,
    scenario: impl FnOnce(&Run, &mut Rng),
) -> History {
    struct Stop<'a>(&'a Run);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.is_over.store(true, SeqCst);
        }
    }
    let run = Run::default();
    let client = |random| Client {
        run: &run,
        deployment,
        random,
        era: 0,
        timeout: deployment.timeout,
        links: <_>::default(),
        routes: <_>::default(),
    };
    std::thread::scope(|scope| {
        let _stop = Stop(&run);
        for mut client in (0..CLIENTS).map(|_| client(random.fork())) {
            scope.spawn(move || client.work());
        }
        run.await_progress();
        scenario(&run, random);
    });
    let mut reader = client(random.fork());
    for prefix in deployment.prefixes {
        eventually("the last values are read", || reader.read_last(prefix).is_some());
    }
    let mut history = run.history.into_inner().unwrap();
    history.operations.sort_by_key(|operation| operation.start);
    history
}

impl Run {
    fn now(&self) -> Time {
        self.clock.fetch_add(1, SeqCst)
    }

    pub fn note(&self, fault: impl std::fmt::Debug) {
        self.history.lock().unwrap().faults.push((self.now(), format!("{fault:?}")));
    }

    pub fn await_progress(&self) {
        let before = self.done.load(SeqCst);
        eventually("operations succeed", || self.done.load(SeqCst) > before + 150);
    }

    /// Waits for the operations in flight. Clients then connect anew, and look for their servers again.
    pub fn barrier(&self) -> Time {
        let mut era = self.era.write().unwrap();
        *era += 1;
        self.now()
    }

    pub fn add_window(&self, node: usize, start: Time, end: Time, loss: Loss) {
        self.history.lock().unwrap().windows.push(Window { node, start, end, loss });
    }
}

struct Client<'a> {
    run: &'a Run,
    deployment: &'a Deployment<'a>,
    random: Rng,
    era: u64,
    /// It doubles with each failure in an era, or on a slow machine nothing would ever be answered.
    timeout: Duration,
    /// By node.
    links: HashMap<usize, Link>,
    /// The node for each prefix.
    routes: HashMap<&'a str, usize>,
}

impl<'a> Client<'a> {
    fn work(&mut self) {
        let Self { run, deployment, .. } = *self;
        while !run.is_over.load(SeqCst) {
            let era = run.era.read().unwrap();
            if std::mem::replace(&mut self.era, *era) != *era {
                self.links.clear();
                self.timeout = deployment.timeout;
                self.routes.retain(|_, _| deployment.is_cluster);
            }
            let prefix = *self.random.choice(deployment.prefixes).expect("a prefix");
            let count = if deployment.is_cluster { 1 } else { self.random.usize(1..=3) };
            let ids = (0..count).map(|_| run.ids.fetch_add(1, SeqCst));
            let requests =
                ids.map(|id| Request::draw(id, prefix, !deployment.is_cluster, &mut self.random));
            let requests = requests.collect();
            let is_done = self.perform(prefix, requests);
            drop(era);
            if !is_done {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }

    fn node_for(&mut self, prefix: &'a str) -> Option<usize> {
        let node = self
            .routes
            .get(prefix)
            .copied()
            .or_else(|| (self.deployment.find)(&mut self.random))?;
        self.routes.insert(prefix, node);
        Some(node)
    }

    fn link_to(&mut self, node: usize) -> Option<&mut Link> {
        if !self.links.contains_key(&node) {
            self.links.insert(node, Link::to(self.deployment.ports[node][0], self.timeout).ok()?);
        }
        self.links.get_mut(&node)
    }

    /// The node that the first error sends the client to, if that is of this kind.
    fn redirection(&self, kind: &str, replies: &[Value]) -> Option<usize> {
        let error = replies.iter().find(|reply| reply.is_error())?.text().strip_prefix(kind)?;
        let port = error.rsplit(':').next()?.parse().ok()?;
        self.deployment.ports.iter().position(|ports| ports.contains(&port))
    }

    /// Sends the requests as one pipeline, and returns whether all were done.
    fn perform(&mut self, prefix: &'a str, mut requests: Vec<Request>) -> bool {
        let (run, replicas) = (self.run, self.deployment.replicas);
        let wait = (replicas > 0 && self.random.u8(..4) == 0)
            .then(|| command(&format!("WAIT {replicas} 20"), []));
        let start = run.now();
        let Some(mut node) = self.node_for(prefix) else { return false };
        let Some(link) = self.link_to(node) else {
            self.routes.remove(prefix);
            return false;
        };
        link.send(requests.iter().flat_map(|request| &request.commands).chain(&wait));
        let (mut follows, mut is_whole, mut next_node) = (None, true, Some(node));
        for request in &mut requests {
            let count = request.commands.len();
            let mut replies = self
                .links
                .get_mut(&node)
                .filter(|_| is_whole)
                .map_or(Vec::new(), |it| it.read(count));
            if let Some(other) =
                self.redirection("ASK ", &replies).filter(|_| replies.len() == count)
                && let Some(link) = self.link_to(other)
            {
                link.send([&command("ASKING", [])].into_iter().chain(&request.commands));
                (node, replies) = (other, link.read(count + 1).into_iter().skip(1).collect());
            }
            request.conclude(&replies);
            let operation = &mut request.operation;
            (operation.node, operation.start, operation.end) = (node, start, run.now());
            operation.follows = follows.replace(operation.id);
            is_whole = replies.len() == count;
            if replies.iter().any(Value::is_error) || !is_whole {
                next_node = self.redirection("MOVED ", &replies);
            }
        }
        let waited =
            self.links.get_mut(&node).filter(|_| is_whole && wait.is_some()).map(|it| it.read(1));
        if !is_whole || waited.as_ref().is_some_and(Vec::is_empty) {
            self.links.remove(&node);
            self.timeout = PATIENCE.min(2 * self.timeout);
        }
        match next_node {
            Some(node) => self.routes.insert(prefix, node),
            None => self.routes.remove(prefix),
        };
        let is_confirmed = waited.is_some_and(|reply| reply == [Value::Integer(replicas as i64)]);
        let done = requests.iter().filter(|it| it.operation.outcome == Outcome::Done).count();
        run.done.fetch_add(done as u64, SeqCst);
        let are_all_done = done == requests.len();
        let operations = requests.into_iter().map(|it| Operation { is_confirmed, ..it.operation });
        run.history.lock().unwrap().operations.extend(operations);
        are_all_done
    }

    /// In one transaction, since an operation that timed out may still be on its way.
    fn read_last(&mut self, prefix: &'a str) -> Option<()> {
        let register = Request::get_register(self.run.ids.fetch_add(1, SeqCst), prefix);
        let node = self.perform(prefix, vec![register]).then(|| self.routes[prefix])?;
        let history = &mut *self.run.history.lock().unwrap();
        let logs = history
            .operations
            .iter()
            .flat_map(|it| it.appends.iter().chain(it.reads.iter().map(|it| &it.0)));
        let queues = QUEUES.map(|queue| format!("{prefix}{queue}"));
        let mut logs = BTreeSet::from_iter(logs.filter(|key| key.starts_with(prefix)).cloned());
        logs.extend(queues.iter().map(|queue| crate::history::log_of(queue)));
        let mut commands = vec![command("MULTI", []), command("MGET", &logs)];
        commands.extend(queues.iter().map(|queue| command(&format!("LRANGE {queue} 0 -1"), [])));
        commands.push(command("EXEC", []));
        let mut link = Link::to(self.deployment.ports[node][0], PATIENCE).ok()?;
        link.send(&commands);
        let Value::Array(replies) = link.read(commands.len()).pop()? else { return None };
        let ids = |value: &Value| {
            ids_in(value).unwrap_or_else(|| panic!("{value:?} is not a row of ids"))
        };
        history.last.extend(logs.into_iter().zip(replies[0].items().iter().map(ids)));
        let lists = replies[1..].iter().map(|list| list.items().iter().flat_map(ids).collect());
        history.last.extend(queues.into_iter().zip(lists));
        Some(())
    }
}
