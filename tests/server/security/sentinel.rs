//! Sentinels and servers that speak nothing but TLS to each other.

use super::certificates::Authority;
use crate::support::replicas::wait_for_link;
use crate::support::sentinels::{Events, watching};
use crate::support::{Launch, eventually, reserve_port};

#[test]
fn sentinels_meet_and_fail_over_through_tls() {
    let (ca, reservations) = (Authority::new(), [(); 4].map(|()| reserve_port()));
    let ports = reservations.each_ref().map(|(_, port)| *port);
    let secured = |port| {
        let [certificate, key, root] = ["server.crt", "server.key", "ca.crt"].map(|it| ca.path(it));
        format!(
            "tls-port {port}\ntls-replication yes\ntls-cert-file {certificate}\n\
             tls-key-file {key}\ntls-ca-cert-file {root}\n"
        )
    };
    let _primary = Launch::minium(1).config(secured(ports[0])).prompt().start();
    let replica = Launch::minium(1).config(secured(ports[1])).replica_of(ports[0]).start();
    wait_for_link(&mut replica.connect());
    let [leader, other] = [ports[2], ports[3]].map(|port| {
        Launch::sentinel().config(secured(port) + &watching(ports[0], 2, 600_000)).start()
    });
    let (mut events, mut client) = (Events::of(&other), leader.connect());
    eventually("they have met", || client.info("master0").ends_with("slaves=1,sentinels=2"));
    let known = client.call("SENTINEL SENTINELS main");
    assert_eq!(known.items()[0].field("port").text(), ports[3].to_string());
    eventually("it may fail over", || {
        !client.call("SENTINEL FAILOVER main COORDINATED").is_error()
    });
    let switch = format!("main 127.0.0.1 {} 127.0.0.1 {}", ports[0], ports[1]);
    assert_eq!(events.next("+switch-master"), switch);
}
