//! `locale-collate`, with a locale that the system's `localedef` compiles.

use crate::support::Launch;
use std::process::Command;

#[test]
fn alpha_follows_the_locale_unless_the_result_is_stored() {
    let dir = tempfile::tempdir().unwrap();
    let mut compile = Command::new("localedef");
    compile.args(["-i", "en_US", "-f", "ISO-8859-1"]).arg(dir.path().join("english"));
    assert!(compile.status().unwrap().success(), "the locales package must be installed");
    let path = format!("LOCPATH={}", dir.path().display());
    let server = Launch::minium(4).under(&["env", &path, "LC_ALL=english"]).start();
    let client = &mut server.connect();
    client.pipeline(&["RPUSH list b A a B", "SORT list ALPHA STORE stored"]);
    assert_eq!(client.call("SORT list ALPHA").texts(), ["a", "A", "b", "B"]);
    assert_eq!(client.call("LRANGE stored 0 -1").texts(), ["A", "B", "a", "b"]);

    assert!(client.call("CONFIG SET locale-collate none").text().ends_with("Invalid locale name"));
    for (locale, first) in [("C", "A"), ("english", "a")] {
        client.check(&format!("CONFIG SET locale-collate {locale}"), "+OK\r\n");
        assert_eq!(client.call("SORT list ALPHA LIMIT 0 1").texts(), [first]);
    }
}
