//! Listeners, the spread of connections over cores, and each connection's own state.

use std::net::{Ipv6Addr, SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;

use socket2::SockAddr;

use crate::support::{Client, Launch, Server, at_1_and_4_shards, eventually, on_both_drivers};

#[test]
fn a_unix_socket_serves_the_same_data_as_tcp() {
    on_both_drivers(
        || Launch::minium(2).flags(&["--unixsocket", "test.sock", "--unixsocketperm", "700"]),
        |server| {
            let path = server.dir().join("test.sock");
            server.connect().check("SET k v", "+OK\r\n");
            let mut client = Client::connect(SockAddr::unix(&path).unwrap()).unwrap();
            client.check("GET k", "$1\r\nv\r\n");
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o700);
        },
    );
}

#[test]
fn ipv6_is_served_or_its_absence_stops_start_up() {
    let launch = || Launch::minium(2).also_on_ipv6();
    if TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_err() {
        let log = launch().refusal();
        return assert!(log.contains("::1"), "{log}");
    }
    on_both_drivers(launch, |server| {
        server.connect().check("SET k v", "+OK\r\n");
        let address = SocketAddr::from((Ipv6Addr::LOCALHOST, server.port()));
        Client::connect(address).unwrap().check("GET k", "$1\r\nv\r\n");
    });
}

/// One figure from each line of INFO's `shards` section.
fn per_shard(client: &mut Client, name: &str) -> Vec<usize> {
    let info = client.call("INFO shards");
    let fields = info.text().split([':', ',', '\r']);
    fields.filter_map(|field| field.strip_prefix(name)?.strip_prefix('=')?.parse().ok()).collect()
}

#[test]
fn without_packing_connections_are_spread_evenly_over_the_cores() {
    on_both_drivers(
        || Launch::minium(4).flags(&["--core-packing", "no"]),
        |server| {
            let mut clients: Vec<_> = (0..40).map(|_| server.connect()).collect();
            clients.iter_mut().for_each(|client| client.check("PING", "+PONG\r\n"));
            let counts = per_shard(&mut clients[0], "clients");
            assert_eq!((counts.len(), counts.iter().sum()), (4, 40), "{counts:?}");
            assert!(counts.iter().all(|count| (9..=11).contains(count)), "{counts:?}");
        },
    );
}

#[test]
fn keys_are_spread_evenly_over_the_shards() {
    let server = Server::with_shards(4);
    let mut client = server.connect();
    client.pipeline(&(0..4000).map(|i| format!("SET key:{i} v")).collect::<Vec<_>>());
    let counts = per_shard(&mut client, "keys");
    assert_eq!((counts.len(), counts.iter().sum()), (4, 4000), "{counts:?}");
    assert!(counts.iter().all(|count| (700..1300).contains(count)), "{counts:?}");
}

#[test]
fn clients_that_vanish_with_commands_in_flight_are_forgotten() {
    on_both_drivers(
        || Launch::minium(4),
        |server| {
            for _ in 0..100 {
                server.connect().send(&["MSET a 1 b 2 c 3", "RENAME a d", "MGET a b c"].repeat(20));
            }
            let mut client = server.connect();
            client.check("ECHO mine", "$4\r\nmine\r\n");
            eventually("one client is left", || client.info("connected_clients") == "1");
        },
    );
}

#[test]
fn each_connection_has_its_own_name_id_and_database_until_reset() {
    at_1_and_4_shards(|server| {
        let (mut client, mut other) = (server.connect(), server.connect());
        client.send(&["CLIENT SETINFO lib-name test", "CLIENT SETNAME me", "SELECT 3", "SET k v"]);
        client.expect("+OK\r\n".repeat(4));
        client.check("CLIENT GETNAME", "$2\r\nme\r\n");
        other.check("CLIENT GETNAME", "$-1\r\n");
        other.check("GET k", "$-1\r\n");
        assert_ne!(client.call("CLIENT ID").integer(), other.call("CLIENT ID").integer());

        client.send(&["GET k", "RESET", "GET k", "CLIENT GETNAME"]);
        client.expect("$1\r\nv\r\n+RESET\r\n$-1\r\n$-1\r\n");
    });
}

#[test]
fn info_reports_the_redis_version_that_clients_look_for_and_our_own() {
    let server = Server::with_shards(2);
    let mut client = server.connect();
    assert_eq!(client.info("redis_version"), "8.8.0");
    assert_eq!(client.info("minium_version"), env!("CARGO_PKG_VERSION"));
    assert_eq!(client.info("process_id"), server.pid().to_string());
    assert_eq!(client.info("tcp_port"), server.port().to_string());
}
