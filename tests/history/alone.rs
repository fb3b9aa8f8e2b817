//! One server under `appendfsync always`, which may lose no write that it has answered.

use fastrand::Rng;
use rustix::process::Resource;

use crate::clients::{Deployment, Link, allow, record};
use crate::history::History;
use crate::power::SimulatedDisk;
use crate::proxy::Proxy;
use crate::support::{Launch, PATIENCE, Server, Value, encode, eventually};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    PowerCut,
    Pause,
    Partition,
    FullDisk,
    KillOnFullDisk,
}

pub fn through_power_cuts(random: &mut Rng) -> History {
    let faults = [Fault::PowerCut, Fault::PowerCut, Fault::Kill, Fault::Pause];
    run(Some(&SimulatedDisk::new()), &faults, random)
}

pub fn through_a_full_disk(random: &mut Rng) -> History {
    let faults = [Fault::FullDisk, Fault::KillOnFullDisk, Fault::Kill, Fault::Partition];
    run(None, &faults, random)
}

fn run(disk: Option<&SimulatedDisk>, faults: &[Fault], random: &mut Rng) -> History {
    let launch = Launch::minium(*random.choice(&[1, 4, 4, 16]).unwrap());
    let launch = launch.flags(&["--appendonly", "yes", "--appendfsync", "always", "--save", ""]);
    let launch =
        launch.flags(&["--io-driver", *random.choice(&["auto", "auto", "epoll"]).unwrap()]);
    let mut server = disk.into_iter().fold(launch, |launch, disk| disk.under(launch)).start();
    let proxy = Proxy::new();
    proxy.lead_to(server.port());
    let deployment = Deployment {
        // Some clients are behind the proxy, and the rest are not cut off with them.
        ports: vec![[server.port(); 2], [proxy.port; 2]],
        prefixes: &[""],
        find: &|random| Some(usize::from(random.u8(..3) == 0)),
        is_cluster: false,
        replicas: 0,
        timeout: PATIENCE,
    };
    let mut faults = faults.to_vec();
    random.shuffle(&mut faults);
    record(&deployment, random, |run, random| {
        for fault in faults {
            if random.bool() {
                server.connect().call("BGREWRITEAOF");
                allow(random.u64(..20), || false);
            }
            run.note(fault);
            let millis = random.u64(10..100);
            match fault {
                Fault::Kill => server.crash_and_restart(),
                Fault::PowerCut => {
                    let disk = disk.expect("a simulated disk");
                    disk.stall();
                    allow(millis, || false);
                    server.crash();
                    disk.cut_power(&server);
                    server.crash_and_restart();
                }
                Fault::Pause => pause(&server, millis),
                Fault::Partition => {
                    proxy.freeze();
                    allow(millis, || false);
                    proxy.thaw(random.bool());
                }
                Fault::FullDisk => {
                    let old = fill_disk(&server, random.u64(..2000));
                    allow(100 + millis, || false);
                    server.set_limit(Resource::Fsize, old);
                    let write = || Link::to(server.port(), PATIENCE).ok()?.call("SET probe 1");
                    eventually("the log has caught up", || write() == Some(Value::ok()));
                }
                Fault::KillOnFullDisk => {
                    fill_disk(&server, random.u64(..2000));
                    allow(100 + millis, || false);
                    server.crash_and_restart();
                }
            }
            run.await_progress();
        }
    })
}

/// A kill as a rewrite begins leaves two increments, of which neither need be synced.
#[test]
fn all_of_a_log_that_was_loaded_outlasts_a_power_cut() {
    let (disk, stem) = (SimulatedDisk::new(), "appendonlydir/appendonly.aof");
    let manifest = [1, 2].map(|n| format!("file appendonly.aof.{n}.incr.aof seq {n} type i\n"));
    let launch = Launch::minium(1)
        .flags(&["--appendonly", "yes", "--appendfsync", "always"])
        .file(format!("{stem}.manifest"), manifest.concat())
        .file(format!("{stem}.1.incr.aof"), encode(&["APPEND", "log", "a"]))
        .file(format!("{stem}.2.incr.aof"), "");
    let mut server = disk.under(launch).start();
    server.connect().check("APPEND log b", ":2\r\n");
    server.crash();
    disk.cut_power(&server);
    for (number, letter) in [(1, "a"), (2, "b")] {
        let kept = std::fs::read(server.dir().join(format!("{stem}.{number}.incr.aof"))).unwrap();
        assert!(kept.ends_with(&encode(&["APPEND", "log", letter])), "{}", kept.escape_ascii());
    }
}

pub fn pause(server: &Server, millis: u64) {
    server.signal(libc::SIGSTOP);
    allow(millis, || false);
    server.signal(libc::SIGCONT);
}

/// Leaves the log room for that many more bytes, so that a write is cut short. Returns the old limit.
fn fill_disk(server: &Server, room: u64) -> Option<u64> {
    let files = std::fs::read_dir(server.dir().join("appendonlydir")).unwrap().flatten();
    let increments = files.filter(|file| file.file_name().to_string_lossy().ends_with("incr.aof"));
    let size = increments.filter_map(|file| Some(file.metadata().ok()?.len())).min();
    server.set_limit(Resource::Fsize, Some(size.unwrap_or(0) + room))
}
