use super::certificates::{Authority, TlsClient};
use super::{OK, assert_error};
use crate::support::{
    Client, Launch, Server, Value, encode, eventually, on_both_drivers, reserve_port,
};
use rustls::version::{TLS12, TLS13};
use rustls::{CipherSuite, HandshakeKind};
use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr};

/// An authority, and a port for TLS.
struct Site {
    ca: Authority,
    port: u16,
    _reservation: socket2::Socket,
}

impl Site {
    fn new() -> Self {
        let (_reservation, port) = reserve_port();
        Self { ca: Authority::new(), port, _reservation }
    }

    fn files(&self) -> String {
        let [certificate, key, ca] =
            ["server.crt", "server.key", "ca.crt"].map(|it| self.ca.path(it));
        format!("tls-cert-file {certificate}\ntls-key-file {key}\ntls-ca-cert-file {ca}\n")
    }

    fn launch(&self, shards: usize) -> Launch {
        Launch::minium(shards).config(format!("tls-port {}\n{}", self.port, self.files()))
    }

    fn connect(&self) -> TlsClient {
        TlsClient::connect(self.port, &self.ca.client(&TLS13, Some(&self.ca)))
    }

    fn connect_bare(&self) -> Client {
        Client::connect(SocketAddr::from((Ipv4Addr::LOCALHOST, self.port))).unwrap()
    }

    /// Each driver's server has the port to itself in turn.
    fn on_both_drivers(&self, test: impl Fn(&Server)) {
        on_both_drivers(|| self.launch(2), test);
    }
}

#[test]
fn a_connection_keeps_its_session_and_a_partial_request_as_it_moves() {
    let site = Site::new();
    site.on_both_drivers(|server| {
        let mut client = site.connect();
        assert_eq!(client.call(&["MULTI"]).unwrap(), Value::ok());
        client.send(b"*2\r\n$4\r\nECHO\r\n$4\r\nha").unwrap();
        crate::packing::shuffle(&mut server.connect());
        client.send(b"lf\r\n").unwrap();
        assert_eq!(client.read().unwrap().text(), "QUEUED");
        assert_eq!(client.call(&["EXEC"]).unwrap().texts(), ["half"]);
    });
}

#[test]
fn pipelines_and_large_values_pass_in_both_versions() {
    let site = Site::new();
    site.on_both_drivers(|server| {
        let value: String = std::iter::repeat_with(fastrand::alphanumeric).take(3 << 20).collect();
        for version in [&TLS12, &TLS13] {
            let mut client =
                TlsClient::connect(site.port, &site.ca.client(version, Some(&site.ca)));
            assert_eq!(client.call(&["SET", "k", &value]).unwrap(), Value::ok());
            client.send(&b"DEL n\r\nGET k\r\nGET k\r\nGET k\r\n"[..]).unwrap();
            client.send(&b"INCR n\r\n".repeat(2000)).unwrap();
            client.read().unwrap();
            (0..3).for_each(|_| assert!(client.read().unwrap().text() == value));
            (1..=2000).for_each(|count| assert_eq!(client.read().unwrap().integer(), count));
        }
        server.connect().check("GET n", "$4\r\n2000\r\n");
    });
}

#[test]
fn a_request_sent_with_the_end_of_the_handshake_is_answered_and_the_close_is_clean() {
    let site = Site::new();
    site.on_both_drivers(|_| {
        let mut client = site.connect();
        client.session().writer().write_all(b"PING\r\nQUIT\r\n").unwrap();
        let mut replies = String::new();
        client.0.read_to_string(&mut replies).expect("a close_notify");
        assert_eq!(replies, "+PONG\r\n+OK\r\n");

        let mut client = site.connect();
        assert!(client.is_served());
        client.session().refresh_traffic_keys().unwrap();
        client.session().writer().write_all(b"ECHO last\r\n").unwrap();
        client.session().send_close_notify();
        client.send(b"").unwrap();
        assert_eq!(client.read().unwrap().text(), "last");
        assert_eq!(client.0.read(&mut [0]).unwrap(), 0);
    });
}

#[test]
fn records_may_arrive_a_byte_at_a_time_but_not_altered() {
    let site = Site::new();
    site.on_both_drivers(|server| {
        let mut client = site.connect();
        assert!(client.is_served());
        for (key, is_altered) in [("kept", false), ("altered", true)] {
            let mut record = Vec::new();
            client.session().writer().write_all(&encode(&["SET", key, "v"])).unwrap();
            client.session().write_tls(&mut record).unwrap();
            record[10] ^= u8::from(is_altered);
            record.iter().for_each(|&byte| client.0.get_mut().sock.write_all(&[byte]).unwrap());
            assert_eq!(client.read().is_err(), is_altered);
        }
        assert_eq!(server.connect().call("KEYS *").texts(), ["kept"]);
    });
}

#[test]
fn a_bad_record_amid_replies_ends_only_its_own_connection() {
    let site = Site::new();
    site.on_both_drivers(|server| {
        server.connect().call("SETRANGE k 2000000 v");
        for _ in 0..20 {
            let mut client = site.connect();
            client.send(b"GET k\r\nGET k\r\n").unwrap();
            client.0.read_exact(&mut [0; 1000]).unwrap();
            let mut records = Vec::new();
            client.session().writer().write_all(&b"INCR n\r\n".repeat(5000)).unwrap();
            client.session().write_tls(&mut records).unwrap();
            *records.last_mut().unwrap() ^= 1;
            client.0.get_mut().sock.write_all(&records).unwrap();
            _ = client.0.read_to_end(&mut Vec::new());
        }
        assert!(site.connect().is_served());
    });
}

#[test]
fn unsent_output_counts_towards_its_limit() {
    let site = Site::new();
    site.on_both_drivers(|server| {
        let (mut admin, mut client) = (server.connect(), site.connect());
        admin.call_args(&["CONFIG", "SET", "client-output-buffer-limit", "normal 4mb 0 0"]);
        admin.call("SETRANGE k 1000000 v");
        client.send(&b"GET k\r\n".repeat(50)).unwrap();
        eventually("it is closed", || {
            admin.info("client_output_buffer_limit_disconnections") == "1"
        });
    });
}

#[test]
fn tls_auth_clients_decides_who_needs_a_certificate() {
    let (site, stranger) = (Site::new(), Authority::stranger());
    let server = site.launch(1).start();
    for (setting, expected) in
        [("yes", [true, false, false]), ("optional", [true, true, false]), ("no", [true; 3])]
    {
        server.connect().check(&format!("CONFIG SET tls-auth-clients {setting}"), OK);
        for version in [&TLS12, &TLS13] {
            let is_served = |issuer| {
                TlsClient::connect(site.port, &site.ca.client(version, issuer)).is_served()
            };
            assert_eq!(
                [Some(&site.ca), None, Some(&stranger)].map(is_served),
                expected,
                "{setting}"
            );
        }
    }
}

#[test]
fn a_directory_of_authorities_is_read_by_its_hashed_names() {
    let (site, other) = (Site::new(), Authority::stranger());
    let server = site.launch(1).start();
    let (mut admin, directory) = (server.connect(), other.path("trusted"));
    fs::create_dir(&directory).unwrap();
    fs::copy(other.path("ca.crt"), other.path("trusted/ca.crt")).unwrap();
    let request = format!("CONFIG SET tls-ca-cert-file \"\" tls-ca-cert-dir {directory}");
    assert_error(&admin.call(&request), &[&directory, "openssl rehash"]);
    // What that command would add.
    std::os::unix::fs::symlink("ca.crt", other.path("trusted/56c899cd.0")).unwrap();
    admin.check(&request, OK);
    assert!(TlsClient::connect(site.port, &site.ca.client(&TLS13, Some(&other))).is_served());
    assert!(!site.connect().is_served());
}

#[test]
fn stalled_and_mistaken_handshakes_hold_up_nobody_and_count_as_clients() {
    let site = Site::new();
    let server = site.launch(1).start();
    let mut plain = site.connect_bare();
    plain.send(&["PING"]);
    assert!(!plain.read_until_closed().starts_with(b"+PONG"));

    let mut stalled: Vec<_> = (0..20).map(|_| site.connect_bare()).collect();
    stalled.iter_mut().for_each(|client| client.send_raw(b"\x16\x03\x01\x02\x00\x01"));
    assert!(site.connect().is_served());
    server.connect().check("CONFIG SET maxclients 20", OK);
    server.connect().expect("-ERR max number of clients reached\r\n");
    drop(stalled);
    eventually("their places are free", || server.answers());
}

#[test]
fn a_certificate_is_renewed_in_place_and_old_connections_stay() {
    let site = Site::new();
    let server = site.launch(2).start();
    let mut old = site.connect();
    assert!(old.is_served());
    site.ca.replace("server", "rsa");
    server.connect().check(&format!("CONFIG SET tls-cert-file {}", site.ca.path("server.crt")), OK);
    let mut new = site.connect();
    assert!(new.is_served() && old.is_served());
    assert_eq!(new.session().peer_certificates().unwrap(), [site.ca.certificate("server")]);
}

#[test]
fn changed_files_are_read_again_unasked_and_bad_ones_are_not_used() {
    let site = Site::new();
    let server = site.launch(1).flags(&["--tls-auto-reload-interval", "1"]).start();
    fs::write(site.ca.path("server.key"), "half written").unwrap();
    eventually("it has tried", || {
        assert!(site.connect().is_served());
        server.log().contains("Keeping the TLS files' old content")
    });
    site.ca.replace("server", "renewed");
    eventually("it shows the new certificate", || {
        let mut client = site.connect();
        client.is_served()
            && client.session().peer_certificates().unwrap() == [site.ca.certificate("server")]
    });
}

#[test]
fn a_certificate_logs_its_client_in_only_as_a_user_who_is_on() {
    let site = Site::new();
    site.ca.replace("client", "uris");
    let server = site.launch(2).start();
    let admin = &mut server.connect();
    admin.pipeline(&[
        "ACL SETUSER client on +@all",
        "ACL SETUSER urn:app on +@all",
        "CONFIG SET requirepass pw",
    ]);
    let user = || site.connect().call(&["ACL", "WHOAMI"]).unwrap();
    for (line, expected) in [
        ("PING", "NOAUTH"),
        ("CONFIG SET tls-auth-clients-user URI", "urn:app"),
        ("CONFIG SET tls-auth-clients-user CN", "client"),
        ("ACL SETUSER client off", "NOAUTH"),
    ] {
        assert!(!admin.call(line).is_error());
        assert!(user().text().starts_with(expected), "after {line}");
    }
    assert_eq!(admin.call("ACL LOG 1").items()[0].field("reason").text(), "tls-cert");
    assert_eq!(admin.info("acl_access_denied_tls_cert"), "1");
}

#[test]
fn tls_can_be_turned_on_and_off_while_it_serves() {
    let site = Site::new();
    let server = Launch::minium(2).config(site.files()).start();
    server.connect().check(&format!("CONFIG SET tls-port {}", site.port), OK);
    let mut client = site.connect();
    assert_eq!(client.call(&["CONFIG", "SET", "tls-port", "0"]).unwrap(), Value::ok());
    assert!(client.is_served());
    assert!(Client::connect(SocketAddr::from((Ipv4Addr::LOCALHOST, site.port))).is_err());
}

#[test]
fn a_bad_setting_names_its_file_and_cause_and_leaves_tls_as_it_was() {
    let site = Site::new();
    let server = site.launch(1).start();
    let (mut admin, path) = (server.connect(), |name| site.ca.path(name));
    fs::write(path("cut.crt"), &fs::read(path("server.crt")).unwrap()[..200]).unwrap();
    for (directive, value, cause) in [
        ("tls-cert-file", path("missing.crt"), "No such file"),
        ("tls-cert-file", path("cut.crt"), "damaged"),
        ("tls-cert-file", path("server.key"), "no PEM certificate"),
        ("tls-cert-file", path("server.der"), "binary"),
        ("tls-cert-file", path(""), "not a regular file"),
        ("tls-key-file", path("client.key"), "not the key of"),
        ("tls-key-file", path("locked.key"), "tls-key-file-pass is not set"),
        ("tls-key-file", path("weak.key"), "2048"),
        ("tls-ca-cert-file", path("make"), "no PEM certificate"),
        ("tls-ca-cert-file", String::new(), "unless tls-auth-clients is no"),
        ("tls-protocols", "SSLv3".into(), "not a TLS version"),
    ] {
        assert_error(
            &admin.call_args(&["CONFIG", "SET", directive, &value]),
            &[directive, &value, cause],
        );
        let log = site.launch(1).flags(&[&format!("--{directive}"), &value]).refusal();
        assert!(log.contains(&value) && log.contains(cause), "{log}");
    }
    assert_error(&admin.call("CONFIG SET tls-ciphers RC4-MD5"), &["none of"]);
    assert!(site.connect().is_served());
}

#[test]
fn keys_are_read_in_the_forms_that_people_keep_them_in() {
    let site = Site::new();
    let server = site.launch(1).start();
    let (mut admin, path) = (server.connect(), |name: &str| site.ca.path(name));
    let mut set = |certificate: &str, key: &str, passphrase: &str| {
        let files = format!("tls-cert-file {} tls-key-file {}", path(certificate), path(key));
        admin.call(&format!("CONFIG SET {files} tls-key-file-pass {passphrase}"))
    };
    let both =
        ["sec1.key", "renewed.crt"].map(|name| fs::read_to_string(path(name)).unwrap()).concat();
    fs::write(path("both.pem"), format!("\u{feff}{}", both.replace('\n', " \r\n\t"))).unwrap();
    assert_error(&set("renewed.crt", "locked.key", "wrong"), &["tls-key-file-pass is wrong"]);
    for (certificate, key) in [("renewed.crt", "locked.key"), ("both.pem", "both.pem")] {
        assert_eq!(set(certificate, key, "hunter2"), Value::ok());
        assert!(site.connect().is_served());
    }
}

#[test]
fn versions_suites_and_resumption_follow_their_directives() {
    let site = Site::new();
    let server = site.launch(1).start();
    let mut admin = server.connect();
    let [old, new] = [&TLS12, &TLS13].map(|version| site.ca.client(version, Some(&site.ca)));
    let handshake = |settings| {
        let mut client = TlsClient::connect(site.port, settings);
        client.is_served().then(|| {
            let session = client.session();
            (session.negotiated_cipher_suite().unwrap().suite(), session.handshake_kind().unwrap())
        })
    };
    admin.check("CONFIG SET tls-ciphers HIGH:!AES tls-ciphersuites TLS_AES_128_GCM_SHA256", OK);
    let chacha = CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256;
    let aes = CipherSuite::TLS13_AES_128_GCM_SHA256;
    for kind in [HandshakeKind::Full, HandshakeKind::Resumed] {
        assert_eq!([handshake(&old), handshake(&new)], [Some((chacha, kind)), Some((aes, kind))]);
    }
    for change in
        ["tls-session-cache-timeout 0", "tls-session-cache-timeout 300 tls-session-caching no"]
    {
        admin.check(&format!("CONFIG SET {change} tls-protocols TLSv1.3"), OK);
        for _ in 0..2 {
            assert_eq!(
                [handshake(&old), handshake(&new)],
                [None, Some((aes, HandshakeKind::Full))]
            );
        }
    }
}

#[test]
fn a_replica_follows_over_tls_only_a_primary_that_its_authority_knows() {
    let (site, stranger) = (Site::new(), Site { ca: Authority::stranger(), ..Site::new() });
    let primary = site.launch(2).prompt().start();
    let follower = |of: &Site| {
        Launch::minium(2).config(of.files() + "tls-replication yes").replica_of(site.port)
    };
    let misled = follower(&stranger).start();
    eventually("it refuses", || misled.log().contains("invalid peer certificate"));
    crate::support::data::write_sample(&mut primary.connect(), 8000);
    let replica = follower(&site).start();
    crate::support::replicas::wait_for_link(&mut replica.connect());
    primary.connect().call(&format!("SET large {}", "v".repeat(3 << 20)));
    crate::support::replicas::catch_up(&primary, &replica);
    assert_eq!(replica.connect().call("DBSIZE"), primary.connect().call("DBSIZE"));
}

#[test]
fn a_cluster_forms_and_moves_keys_over_tls() {
    use crate::support::cluster::{Node, settle};
    use crate::support::slot_moves::Protocol::{Pull, Push};
    let (site, (_reservation, other_port)) = (Site::new(), reserve_port());
    let launch = |port| {
        let settings = format!("tls-cluster yes\ntls-replication yes\ntls-port {port}");
        let launch = Launch::minium(2).config(site.files() + &settings);
        launch.flags(&["--cluster-allow-replica-migration", "no"])
    };
    let nodes = [site.port, other_port].map(|port| Node::start(launch(port)));
    let [from, to] = &mut nodes.each_ref().map(|node| node.connect());
    from.check("CLUSTER ADDSLOTSRANGE 0 16383", OK);
    to.check(&format!("CLUSTER MEET 127.0.0.1 {} {}", site.port, nodes[0].bus_port), OK);
    settle(&nodes);
    to.check("GET b", format!("-MOVED 3300 {}\r\n", nodes[0].address()));
    from.check("SETRANGE c 1000000 x", ":1000001\r\n");
    for (protocol, from, to) in [(Pull, &nodes[0], &nodes[1]), (Push, &nodes[1], &nodes[0])] {
        protocol.start(from, to, "7365 7365");
        protocol.complete(from, to);
        to.connect().check("STRLEN c", ":1000001\r\n");
    }
    to.check(&format!("CLUSTER SETSLOT 3300 IMPORTING {}", nodes[0].id()), OK);
    from.pipeline(&["SET b 1".into(), format!("CLUSTER SETSLOT 3300 MIGRATING {}", nodes[1].id())]);
    from.check(&format!("MIGRATE 127.0.0.1 {other_port} b 0 5000"), OK);
    assert_eq!(
        site.connect().call(&["GET", "b"]).unwrap().text(),
        format!("ASK 3300 127.0.0.1:{other_port}")
    );
}
