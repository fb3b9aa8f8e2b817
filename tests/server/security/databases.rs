//! Rules that name databases.

use super::{OK, assert_error, connect_as};
use crate::support::at_1_and_4_shards;

const NO_DATABASE: &str = "-NOPERM No permissions to access database\r\n";

#[test]
fn a_user_reaches_no_other_database_by_any_way() {
    at_1_and_4_shards(|server| {
        let (mut admin, mut user) =
            (server.connect(), connect_as(server, "u", "~* &* +@all db=3,1"));
        admin.check("SET secret 1", OK);
        for line in [
            "GET secret",
            "MGET a b",
            "KEYS *",
            "MOVE secret 1",
            "COPY secret c DB 1",
            "EVAL \"\" 0",
            "WATCH a",
            "SELECT 2",
        ] {
            user.check(line, NO_DATABASE);
        }
        user.check("PING", "+PONG\r\n");
        user.check("SELECT 1", OK);
        user.check("SET a 1", OK);
        for line in ["MOVE a 0", "COPY a b DB 3 DB 0", "SWAPDB 1 0", "FLUSHALL"] {
            user.check(line, NO_DATABASE);
        }
        user.check("SWAPDB 1 3", OK);
        assert_error(&user.call("EVAL redis.call('SELECT',0) 0"), &["access database"]);
        assert_error(&user.pipeline(&["MULTI", "SELECT 0", "EXEC"])[2], &["EXECABORT"]);
        assert_eq!(admin.call("ACL LOG 1").items()[0].field("reason").text(), "database");

        user.pipeline(&["MULTI", "SET queued 1"]);
        admin.check("ACL SETUSER u db=3", OK);
        assert_error(&user.call("EXEC").items()[0], &["NOPERM", "database"]);
        assert_eq!(user.pipeline(&["MULTI", "SELECT 3", "GET a", "EXEC"])[3].texts(), ["OK", "1"]);
        user.send(&["BLPOP list 0"]);
        admin.check("ACL SETUSER u resetdbs (db=1 +get ~*)", OK);
        user.expect(NO_DATABASE);
        let rules = admin.call("ACL LIST").texts()[1].to_owned();
        assert!(rules.ends_with("resetdbs +@all (~* resetchannels db=1 -@all +get)"), "{rules}");
        admin.check("GET secret", "$1\r\n1\r\n");
    });
}
