//! Valkey's own commands and options about connections and the server.

use crate::support::{Launch, Peer, Server};

#[test]
fn its_own_commands_reply_as_valkey_does() {
    let lines = "
        CLIENT CAPA redirect other; CLIENT IMPORT-SOURCE on; CLIENT IMPORT-SOURCE off
        CONFIG SET import-mode yes; CLIENT IMPORT-SOURCE x; CLIENT IMPORT-SOURCE on
        SET k 1 PXAT 1; INCR k; TTL k; KEYS *; CLIENT IMPORT-SOURCE off; GET k; DBSIZE; INCR k
        CLIENT LIST ID 999 998 TYPE normal; CLIENT KILL ID 999 998; CLIENT LIST NOT-ID 0
        CLIENT LIST IDLE x; CLIENT LIST IDLE 0; CLIENT LIST MAXAGE 0; CLIENT LIST FLAGS z
        CLIENT LIST NOT-FLAGS z; CLIENT LIST DB 99; CLIENT KILL NOT-DB x; CLIENT LIST NOT-CAPA x
        CLIENT LIST NOT-USER x; CLIENT LIST NOT-TYPE x; CLIENT LIST SKIPME yes; CLIENT LIST NAME
        CLIENT LIST NOT-IDLE 1; CLIENT KILL TYPE primary; CLIENT KILL NOT-NAME x
        COMMANDLOG GET 1 x; COMMANDLOG GET -2 slow; COMMANDLOG LEN x; COMMANDLOG RESET large-reply
        COMMANDLOG LEN LARGE-REQUEST; COMMANDLOG GET -1 large-reply
        SCRIPT SHOW x; SCRIPT LOAD return(1); SCRIPT SHOW 930269F31393D0BE681588B6AB08DCCEE7D6BB67
        SCRIPT DEBUG no lua; SCRIPT DEBUG no x; SCRIPT DEBUG no lua x
        EVAL return{server.call('incr','n'),server.SERVER_NAME,server.VALKEY_VERSION_NUM>0} 0
        BGSAVE CANCEL; SHUTDOWN FAILOVER; SHUTDOWN SAFE ABORT
        ACL SETUSER u on nopass ~* &* +@all db=3,1; ACL GETUSER u; ACL SETUSER v db=; ACL SETUSER v db=1,
        ACL SETUSER v db=-1; ACL DRYRUN u get a; ACL DRYRUN u swapdb 1 2; ACL DRYRUN u flushall
        AUTH u x; GET a; DBSIZE; PUBLISH a b; SPUBLISH a b; MEMORY USAGE a; SELECT x; SELECT 2; SELECT 1
        MOVE a 2; MOVE a 3; COPY a b DB 2; SWAPDB 1 3; FLUSHDB; MULTI; SELECT 2; EXEC";
    let servers = [Server::with_shards(4), Peer::Valkey.start()];
    let mut clients = servers.each_ref().map(Server::connect_resp3);
    for line in lines.trim().split([';', '\n']) {
        let [ours, theirs] = clients.each_mut().map(|client| client.call(line.trim()));
        assert_eq!(ours, theirs, "{line}");
    }
}

#[test]
fn a_library_that_is_written_for_valkey_loads_from_its_snapshot() {
    let (valkey, body) = (Peer::Valkey.start(), "return server.call('GET', args[1])");
    let source =
        format!("#!lua name=l\nserver.register_function('f', function(_, args) {body} end)");
    valkey.connect().call_args(&["FUNCTION", "LOAD", &source]);
    valkey.connect().pipeline(&["MSET a 1 b 1 c 1 d 1", "SAVE"]);
    let snapshot = std::fs::read(valkey.dir().join("dump.rdb")).unwrap();
    let server = Launch::minium(4).file("dump.rdb", snapshot).start();
    for key in ["a", "b", "c", "d"] {
        server.connect().check(&format!("FCALL f 0 {key}"), "$1\r\n1\r\n");
    }
}
