//! What a sentinel answers, and whom.

use super::{OK, read_file};
use crate::support::sentinels::{Events, start_servers, watching};
use crate::support::{Launch, Server, eventually, http_get, reserve_port};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

#[test]
fn a_sentinel_has_its_own_commands_and_none_for_data() {
    for shards in ["1", "4"] {
        let sentinel = Launch::sentinel().config("").flags(&["--shards", shards]).start();
        let (mut events, mut client) = (Events::of(&sentinel), sentinel.connect());
        for line in ["SET k v", "CONFIG GET port", "EVAL x 0", "MULTI", "CLIENT NO-TOUCH ON"] {
            assert!(client.call(line).text().starts_with("ERR unknown "), "{line}");
        }
        let (_reservation, port) = reserve_port();
        client.check(&format!("SENTINEL MONITOR main 127.0.0.1 {port} 2"), OK);
        assert_eq!(events.next("+monitor"), format!("master main 127.0.0.1 {port} quorum 2"));
        client.check("ROLE", "*2\r\n$8\r\nsentinel\r\n*1\r\n$4\r\nmain\r\n");
        assert_eq!(client.info("redis_mode"), "sentinel");
        assert!(sentinel.log().contains(":X "));
        let summary = format!("name=main,status=ok,address=127.0.0.1:{port},slaves=0,sentinels=1");
        assert_eq!(client.info("master0"), summary);
        assert!(client.call("PUBLISH +switch-master forged").is_error());

        assert!(client.call("SENTINEL SET main quorum 5 parallel-syncs 0").is_error());
        assert_eq!(client.call("SENTINEL PRIMARY main").field("quorum").text(), "2");
        client.check("SENTINEL SET main auth-pass secret", OK);
        assert!(events.next("+set").ends_with(" auth-pass ******"));
        assert!(client.call("SENTINEL SET main notification-script /bin/sh").is_error());
        assert!(client.call_args(&["SENTINEL", "MONITOR", "a\r\nb", "::1", "1", "1"]).is_error());
        client.check("SENTINEL REMOVE main", OK);
        client.check("SENTINEL GET-MASTER-ADDR-BY-NAME main", "*-1\r\n");
        assert!(!read_file(&sentinel).contains("main") && !sentinel.log().contains("secret"));
    }
}

#[test]
fn metrics_show_each_primarys_state_and_quorum() {
    let (mut primary, (_reservation, port)) = (Server::with_shards(1), reserve_port());
    let config = watching(primary.port(), 2, 600_000) + &format!("metrics-port {port}\n");
    let sentinel = Launch::sentinel().config(config).start();
    let labels = format!("master_name=\"main\",master_address=\"127.0.0.1:{}\"", primary.port());
    let page = http_get(port, "/metrics");
    for sample in [
        "redis_sentinel_masters 1".into(),
        format!("redis_sentinel_master_status{{{labels},master_status=\"ok\"}} 1"),
        format!("redis_sentinel_master_setting_ckquorum{{{labels}}} 2"),
        format!("redis_sentinel_master_ckquorum_status{{{labels}}} 0"),
    ] {
        assert!(page.lines().any(|line| line == sample), "no {sample} in {page}");
    }
    primary.crash();
    sentinel.connect().check("SENTINEL SET main down-after-milliseconds 50", OK);
    eventually("it shows", || http_get(port, "/metrics").contains("master_status=\"sdown\"} 0"));
    assert!(http_get(port, "/ready").ends_with("ok\n"));
}

#[test]
fn sentinels_log_in_to_servers_and_to_each_other() {
    let rules = "&__sentinel__:hello +multi +slaveof +ping +exec +subscribe +config|rewrite \
        +publish +info +client|setname +client|kill +script|kill";
    let users = format!("requirepass other\nuser watcher on >pw {rules}\n");
    let primary = Launch::minium(1).config(users).start();
    let config = watching(primary.port(), 2, 600_000)
        + "sentinel auth-user main watcher\nsentinel auth-pass main wrong\nrequirepass among\n";
    let sentinels = [(); 2].map(|()| Launch::sentinel().config(&config).start());
    let clients = sentinels.each_ref().map(|sentinel| {
        let mut client = sentinel.connect();
        client.check("SENTINEL MASTERS", "-NOAUTH Authentication required.\r\n");
        client.check("AUTH among", OK);
        eventually("it complains", || sentinel.log().contains("AUTH with the error WRONGPASS"));
        client.check("SENTINEL SET main auth-pass pw", OK);
        client
    });
    let [mut client, _] = clients;
    eventually("they meet", || client.info("master0").ends_with("sentinels=2"));
    eventually("the other has taken this one's own password, and answers pings", || {
        client.call("SENTINEL SENTINELS main").items()[0].field("last-ping-sent").text() == "0"
            && client.call("SENTINEL SENTINELS main").items()[0].field("flags").text() == "sentinel"
    });
}

#[test]
fn host_names_are_resolved_and_announced() {
    let named = || Launch::minium(1).flags(&["--replica-announce-ip", "localhost"]);
    let servers = start_servers([named(), named()]);
    let config = watching(servers[0].port(), 1, 600_000).replace("127.0.0.1", "localhost")
        + "sentinel resolve-hostnames yes\nsentinel announce-hostnames yes\n";
    let sentinel = Launch::sentinel().config(config).start();
    let (mut events, mut client) = (Events::of(&sentinel), sentinel.connect());
    eventually("it may fail over", || !client.call("SENTINEL FAILOVER main").is_error());
    let [old, new] = [0, 1].map(|index| servers[index].port());
    assert_eq!(events.next("+switch-master"), format!("main localhost {old} localhost {new}"));
    let file = || read_file(&servers[0]);
    eventually("it follows by name", || file().contains(&format!("replicaof localhost {new}")));
    client.check("SENTINEL CONFIG SET announce-hostnames no", OK);
    assert_eq!(client.call("SENTINEL GET-MASTER-ADDR-BY-NAME main").texts()[0], "127.0.0.1");
}

#[test]
fn scripts_hear_of_a_failover_and_are_retried_or_killed() {
    let servers = start_servers([Launch::minium(1), Launch::minium(1)]);
    let config = watching(servers[0].port(), 1, 600_000) + "sentinel deny-scripts-reconfig no\n";
    let notify =
        "#!/bin/sh\necho \"$1|$2\" >>events\n[ \"$1\" != +reset-master ] || exec sleep 30\n";
    let reconfigure =
        "#!/bin/sh\necho \"$*\" >>switches\n[ $(wc -l <switches) = 2 ] && exit 3; exit 1\n";
    let launch = Launch::sentinel().file("notify", notify).file("reconfigure", reconfigure);
    let sentinel = launch.config(config).start();
    for name in ["notify", "reconfigure"] {
        fs::set_permissions(sentinel.dir().join(name), Permissions::from_mode(0o755)).unwrap();
    }
    let (mut events, mut client) = (Events::of(&sentinel), sentinel.connect());
    client.check("SENTINEL DEBUG script-retry-delay 1", OK);
    client.check(
        "SENTINEL SET main notification-script notify client-reconfig-script reconfigure",
        OK,
    );
    eventually("it may fail over", || !client.call("SENTINEL FAILOVER main").is_error());
    assert_eq!(events.next("-script-error"), "reconfigure 0 3");
    let read = |name| fs::read_to_string(sentinel.dir().join(name)).unwrap_or_default();
    let ends = format!("127.0.0.1 {} 127.0.0.1 {}", servers[0].port(), servers[1].port());
    assert_eq!(read("switches"), format!("main leader start {ends}\n").repeat(2));
    eventually("it has heard", || {
        read("events").contains(&format!("+switch-master|main {ends}\n"))
    });

    eventually("all have ended", || client.info("sentinel_scripts_queue_length") == "0");
    client.check("SENTINEL DEBUG script-max-runtime 200 script-retry-delay 600000", OK);
    client.check("SENTINEL RESET m*", ":1\r\n");
    assert!(events.next("-script-timeout").starts_with("notify "));
    eventually("it waits for another try", || {
        client.call("SENTINEL PENDING-SCRIPTS").items()[0].field("flags").text() == "scheduled"
    });
}
