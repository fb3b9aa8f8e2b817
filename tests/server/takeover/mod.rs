//! `--take-over`: a new process replaces the running one, and nothing is lost whichever of them fails.

mod cluster;
mod settings;

use crate::support::data::{Contents, assert_has_library, run, write_library, write_sample};
use crate::support::replicas::catch_up;
use crate::support::{Client, Launch, Server, Value, eventually, http_get, reserve_port};
use socket2::SockAddr;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

fn launch(shards: usize) -> Launch {
    let flags = ["--takeover-socket", "takeover.sock", "--takeover-timeout", "60000"];
    Launch::minium(shards).prompt().flags(&flags)
}

fn take_over(server: &mut Server, flags: &[&str]) {
    server.pass_to(server.spawn_successor(flags));
}

#[track_caller]
fn assert_refused(server: &Server, flags: &[&str], cause: &str) {
    assert_eq!(server.spawn_successor(flags).0.wait().unwrap().code(), Some(1));
    assert!(server.log().contains(cause));
    server.connect().check("SET {a}still here", "+OK\r\n");
}

/// Counts in database 3 while `work` runs. Every connection must be taken, and each count must follow
/// the last that was acknowledged. Returns the last.
fn count_during(port: u16, work: impl FnOnce(&dyn Fn())) -> usize {
    let (is_over, count) = (AtomicBool::new(false), AtomicUsize::new(0));
    let write = || {
        let mut unanswered = 0;
        while !is_over.load(SeqCst) {
            let mut client =
                Client::connect(SocketAddr::from((Ipv4Addr::LOCALHOST, port))).unwrap();
            while !is_over.load(SeqCst) {
                _ = client.try_send_raw("SELECT 3\r\nINCR count\r\n");
                let Ok(reply) = client.try_read().and_then(|_| client.try_read()) else { break };
                let step = reply.integer() as usize - count.swap(reply.integer() as usize, SeqCst);
                assert!((1..=1 + std::mem::take(&mut unanswered)).contains(&step));
            }
            unanswered += 1;
        }
    };
    std::thread::scope(|scope| {
        let writer = scope.spawn(write);
        let await_write = || {
            let before = count.load(SeqCst);
            eventually("a write", || count.load(SeqCst) > before + 1 || writer.is_finished());
        };
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(&await_write)));
        is_over.store(true, SeqCst);
        outcome.unwrap();
    });
    count.into_inner()
}

fn oom_score(pid: u32) -> String {
    std::fs::read_to_string(format!("/proc/{pid}/oom_score_adj")).unwrap().trim().into()
}

fn counted(server: &Server) -> usize {
    server.connect().pipeline(&["SELECT 3", "GET count"])[1].text().parse().unwrap()
}

#[test]
fn the_data_the_sockets_the_log_and_the_replicas_carry_on() {
    let (_reservation, metrics) = reserve_port();
    let flags = ["--appendonly", "yes", "--unixsocket", "minium.sock", "--pidfile", "minium.pid"];
    let mut server =
        launch(1).flags(&flags).flags(&["--metrics-port", &metrics.to_string()]).start();
    let replica = Launch::minium(2).replica_of(server.port()).start();
    write_sample(&mut server.connect(), 200);
    write_library(&mut server.connect());
    catch_up(&server, &replica);
    let history = server.connect().info("master_replid");
    let last = count_during(server.port(), |await_write| {
        for shards in ["4", "16", "2"] {
            await_write();
            take_over(&mut server, &["--shards", shards]);
            await_write();
        }
    });
    catch_up(&server, &replica);
    let mut client =
        Client::connect(SockAddr::unix(server.dir().join("minium.sock")).unwrap()).unwrap();
    assert_eq!([client.info("master_replid"), client.info("sync_full")], [history, "0".into()]);
    assert_eq!(replica.log().matches("keys from the primary").count(), 1);
    let pid = std::fs::read_to_string(server.dir().join("minium.pid")).unwrap();
    assert_eq!(pid.trim(), server.pid().to_string());
    assert!(http_get(metrics, "/ready").starts_with("HTTP/1.1 200"));
    assert_has_library(&mut client);
    let contents = Contents::as_replayed(&mut client);
    Contents::as_replayed(&mut replica.connect()).assert_equals(&contents, "the replica");
    server.crash_and_restart();
    Contents::as_replayed(&mut server.connect()).assert_equals(&contents, "the log");
    assert_eq!(counted(&server), last);
}

#[test]
fn a_replica_stays_one_and_goes_on_from_where_it_was() {
    let (primary, mut server) = (Launch::minium(2).prompt().start(), launch(4).start());
    run(&mut server.connect(), &format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    catch_up(&primary, &server);
    let last = count_during(primary.port(), |await_write| {
        await_write();
        take_over(&mut server, &[]);
        await_write();
    });
    catch_up(&primary, &server);
    assert_eq!((counted(&server), &*primary.connect().info("sync_full")), (last, "1"));
}

#[test]
fn a_replica_that_is_slow_to_come_back_is_waited_for_beyond_the_backlog() {
    let mut server = launch(2).flags(&["--repl-backlog-size", "16kb"]).start();
    let replica = Launch::minium(1).replica_of(server.port()).start();
    catch_up(&server, &replica);
    replica.signal(libc::SIGSTOP);
    for _ in 0..2 {
        take_over(&mut server, &[]);
        server.connect().pipeline(&vec![format!("APPEND k {}", "v".repeat(50_000)); 20]);
    }
    replica.signal(libc::SIGCONT);
    catch_up(&server, &replica);
    let mut client = server.connect();
    assert_eq!(client.info("sync_full"), "0");
    replica.connect().check("STRLEN k", ":2000000\r\n");
    eventually("the rest is let go", || {
        client.info("repl_backlog_histlen").parse::<usize>().unwrap() < 1_000_000
    });
}

#[test]
fn replicas_are_told_of_keys_and_fields_that_had_expired_and_were_still_there() {
    let mut server = launch(4).flags(&["--enable-debug-command", "yes"]).start();
    let replica = Launch::minium(1).replica_of(server.port()).start();
    catch_up(&server, &replica);
    let mut client = server.connect();
    run(&mut client, "DEBUG SET-ACTIVE-EXPIRE 0");
    client.pipeline(&["SET k v PX 1", "HSETEX h PX 1 FIELDS 1 f v", "SET last v PX 2"]);
    eventually("they are due", || client.call("GET last").is_null());
    take_over(&mut server, &[]);
    catch_up(&server, &replica);
    eventually("they are deleted", || replica.connect().call("DBSIZE") == Value::Integer(0));
}

#[test]
fn a_replica_still_knows_when_it_lost_its_primary() {
    let mut primary = Launch::minium(1).prompt().start();
    let mut server = launch(2).replica_of(primary.port()).start();
    catch_up(&primary, &server);
    primary.crash();
    take_over(&mut server, &[]);
    assert!(server.connect().info("master_link_down_since_seconds").parse::<i64>().unwrap() >= 0);
}

#[test]
fn a_lone_server_keeps_its_deadlines_and_its_unsaved_changes_and_no_backlog() {
    let mut server = launch(4).start();
    server.connect().pipeline(&["SET kept v EXAT 4000000000", "SET brief v PX 300"]);
    take_over(&mut server, &[]);
    let mut client = server.connect();
    client.check("EXPIRETIME kept", ":4000000000\r\n");
    eventually("it expires", || client.call("DBSIZE") == Value::Integer(1));
    assert_ne!(client.info("rdb_changes_since_last_save"), "0");
    assert_eq!(client.info("repl_backlog_active"), "0");
    assert_eq!(oom_score(server.pid()), oom_score(std::process::id()));
}

#[test]
fn the_old_process_goes_on_if_the_new_one_cannot_start_or_is_killed() {
    let server = launch(4).flags(&["--enable-debug-command", "yes"]).start();
    run(&mut server.connect(), "DEBUG POPULATE 2000");
    assert_refused(&server, &["--appendonly", "yes"], "differ in appendonly");
    assert_refused(&server, &["--databases", "2"], "fewer databases");
    assert_refused(&server, &["--aclfile", "missing"], "missing");
    assert_refused(&server, &["--takeover-socket", "other"], "Could not take over: other");
    assert_refused(&server, &["--cluster-enabled", "yes"], "differ in cluster-enabled");
    let last = count_during(server.port(), |await_write| {
        let successor = server.spawn_successor(&["--key-load-delay", "1000000"]);
        eventually("it has begun", || server.log().contains("is taking over"));
        assert_eq!(oom_score(successor.0.id()), "1000");
        await_write();
        drop(successor);
        await_write();
    });
    assert_eq!(counted(&server), last);
    eventually("the stream ends", || server.connect().info("repl_backlog_active") == "0");
    let socket = server.dir().join("takeover.sock");
    let second = Launch::minium(1).flags(&["--takeover-socket", socket.to_str().unwrap()]);
    assert!(second.refusal().contains("another server has it"));
}

/// Plays the new process up to the last frame, which pauses the old one.
fn hold_at_the_end(server: &Server) -> UnixStream {
    hold_at(server, 10)
}

/// Likewise up to the first frame of a kind.
fn hold_at(server: &Server, last_kind: u8) -> UnixStream {
    let mut socket = UnixStream::connect(server.dir().join("takeover.sock")).unwrap();
    socket.write_all(b"\x01\x12\0\0\0minium take-over 1\x04\0\0\0\0").unwrap();
    loop {
        let mut header = [0; 5];
        socket.read_exact(&mut header).unwrap();
        let [kind, len @ ..] = header;
        socket.read_exact(&mut vec![0; u32::from_le_bytes(len) as usize]).unwrap();
        match kind {
            _ if kind == last_kind => return socket,
            9 => socket.write_all(&header).unwrap(),
            // On a slow machine, the old one may give up before it has got that far.
            2 if socket.read(&mut [0]).unwrap() == 0 => return socket,
            _ => {}
        }
    }
}

#[test]
fn a_new_process_that_dies_or_hangs_during_the_pause_can_never_take_over() {
    let mut server = launch(4).flags(&["--appendonly", "yes"]).start();
    let mut client = server.connect();
    client.check("SET k v", "+OK\r\n");
    let socket = hold_at_the_end(&server);
    let mut newcomer = server.connect();
    [&mut client, &mut newcomer].into_iter().for_each(|client| client.send(&["GET k"]));
    client.expect_silence();
    drop(socket);
    [&mut client, &mut newcomer].into_iter().for_each(|client| client.expect("$1\r\nv\r\n"));

    client.check("CONFIG SET takeover-timeout 1500", "+OK\r\n");
    let mut socket = hold_at_the_end(&server);
    client.check("APPEND k w", ":2\r\n");
    assert!(socket.write_all(b"\x0b\0\0\0\0").is_err());
    client.check("CONFIG SET takeover-timeout 60000", "+OK\r\n");
    take_over(&mut server, &[]);
    server.connect().check("GET k", "$2\r\nvw\r\n");
}

#[test]
fn a_modules_timer_waits_out_the_pause() {
    let server = launch(2).with_module().flags(&["--appendonly", "yes"]).start();
    let mut client = server.connect();
    run(&mut client, "SAMPLE.LATER SLOW");
    let socket = hold_at_the_end(&server);
    let log =
        || std::fs::read(server.dir().join("appendonlydir/appendonly.aof.1.incr.aof")).unwrap();
    let handed_over = log();
    std::thread::sleep(std::time::Duration::from_millis(400));
    assert_eq!(log(), handed_over);
    drop(socket);
    eventually("the timer has fired", || client.call("LLEN timers") == Value::Integer(1));
}

#[test]
fn a_busy_script_can_be_killed_while_a_take_over_waits_for_it() {
    let server = launch(2).flags(&["--busy-reply-threshold", "1"]).start();
    let (mut socket, mut looping) = (hold_at(&server, 9), server.connect());
    looping.send_raw("EVAL \"while true do end\" 0\r\n");
    eventually("it is busy", || server.connect().call("PING").is_error());
    socket.write_all(b"\x09\0\0\0\0").unwrap();
    looping.expect_silence();
    server.connect().check("SCRIPT KILL", "+OK\r\n");
    drop(socket);
    assert!(looping.read().is_error());
}

#[test]
fn a_copy_that_cannot_fit_in_memory_is_not_begun() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("takeover.sock");
    let listener = UnixListener::bind(&path).unwrap();
    // It plays a server with a petabyte.
    let old = std::thread::spawn(move || {
        let offer = ["", "0", "", "false", "16", "1125899906842624", "", "0"].join("\0");
        let (mut socket, mut answer) = (listener.accept().unwrap().0, Vec::new());
        let len = (offer.len() as u32).to_le_bytes();
        socket.write_all(&[&[3], &len[..], offer.as_bytes()].concat()).unwrap();
        socket.read_to_end(&mut answer).unwrap();
        answer.escape_ascii().to_string()
    });
    let flags = ["--take-over", "--takeover-socket", path.to_str().unwrap()];
    let cause = "a second copy of the data needs";
    assert!(Launch::minium(1).flags(&flags).refusal().contains(cause));
    assert!(old.join().unwrap().contains(cause));
}

#[test]
fn a_reload_under_systemd_names_the_new_process_and_returns() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("notify");
    let (systemd, variable) =
        (UnixDatagram::bind(&path).unwrap(), format!("NOTIFY_SOCKET={}", path.display()));
    let mut server = launch(2).under(&["env", &variable]).start();
    server.connect().check("SET k v", "+OK\r\n");
    assert_refused(&server, &["--daemonize", "yes", "--databases", "2"], "fewer databases");
    assert!(server.spawn_successor(&["--daemonize", "yes"]).0.wait().unwrap().success());
    let mut client = server.connect();
    let (pid, value) = (client.info("process_id"), client.call("GET k"));
    let status = server.wait_for_exit();
    systemd.set_nonblocking(true).unwrap();
    let mut buffer = [0; 64];
    let next =
        || systemd.recv(&mut buffer).ok().map(|len| buffer[..len].escape_ascii().to_string());
    let mut messages = Vec::from_iter(std::iter::from_fn(next));
    client.send(&["SHUTDOWN NOSAVE"]);
    client.expect_closed();

    messages.sort();
    let named = format!("MAINPID={pid}");
    assert_eq!(messages, [&*named, &*named, "READY=1", "READY=1"]);
    assert!(status.success() && value.text() == "v");
}
