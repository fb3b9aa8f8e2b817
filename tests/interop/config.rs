//! Tools that restore a server's settings write back all that CONFIG GET gave, but for what Redis refuses.

use std::collections::BTreeSet;

use crate::support::{Peer, Server};

fn refused_when_written_back(server: &Server) -> BTreeSet<String> {
    let mut client = server.connect();
    let settings = client.call("CONFIG GET *");
    let settings = settings.texts();
    let refused = settings
        .chunks(2)
        .filter(|it| client.call_args(&["CONFIG", "SET", it[0], it[1]]).is_error());
    refused.map(|it| it[0].to_owned()).collect()
}

#[test]
fn a_setting_can_be_written_back_unless_redis_refuses_that_too() {
    let mut refused = refused_when_written_back(&Server::with_shards(4));
    assert!(refused.contains("databases"));
    for redis in [Server::redis(), Peer::Redis8.start()] {
        refused = &refused - &refused_when_written_back(&redis);
    }
    assert_eq!(refused, BTreeSet::new());
}
