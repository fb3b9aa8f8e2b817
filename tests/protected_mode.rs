//! Protected mode, seen from an address that is not a loopback one. The test gives itself that
//! address in a network namespace of its own, so it needs root and iproute2, and runs only by name:
//! `cargo test --test protected_mode`.

#[allow(dead_code, unused_imports, reason = "the other tests use the rest")]
mod support;

use std::net::{IpAddr, SocketAddr};
use std::process::Command;
use support::{Client, Launch};

/// From the ranges that are reserved for documentation.
const OUTSIDE: [&str; 2] = ["192.0.2.1", "2001:db8::1"];
const OK: &str = "+OK\r\n";

/// Moves this thread, and the processes that it starts, to a network with nothing else on it.
fn enter_own_network() {
    // SAFETY: it takes no pointers, and changes only which network this thread sees.
    let result = unsafe { libc::unshare(libc::CLONE_NEWNET) };
    assert_eq!(result, 0, "this test needs root: {}", std::io::Error::last_os_error());
    let [v4, v6] = OUTSIDE;
    for arguments in [
        "link set lo up".into(),
        format!("addr add {v4} dev lo"),
        format!("addr add {v6} dev lo nodad"),
    ] {
        let status = Command::new("ip").args(arguments.split(' ')).status();
        assert!(status.expect("iproute2 should be installed").success(), "ip {arguments}");
    }
}

#[test]
fn outsiders_are_turned_away_until_there_is_a_password_or_the_mode_is_off() {
    enter_own_network();
    let flags = ["--bind", "*", "::*", "--enable-protected-configs", "local"];
    for outside in OUTSIDE.map(|address| address.parse::<IpAddr>().unwrap()) {
        let server = Launch::minium(2).flags(&flags).start();
        let outsider = || Client::connect(SocketAddr::from((outside, server.port()))).unwrap();
        let is_turned_away = || outsider().read_until_closed().starts_with(b"-DENIED ");
        let mut local = server.connect();
        assert!(is_turned_away());

        local.check("CONFIG SET requirepass pw", OK);
        let mut client = outsider();
        client.check("PING", "-NOAUTH Authentication required.\r\n");
        client.check("AUTH pw", OK);
        assert!(client.call("CONFIG SET dir .").text().contains("protected config"));
        local.check("CONFIG SET dir .", OK);

        local.check("ACL SETUSER default nopass", OK);
        assert!(is_turned_away());
        local.check("CONFIG SET protected-mode no", OK);
        outsider().check("PING", "+PONG\r\n");
        assert_eq!(local.info("rejected_connections"), "2");
    }
}
