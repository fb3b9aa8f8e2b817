//! Walks the command table, so that no command, present or future, can escape the checks.

use super::{NO_AUTH, NO_KEY, OK, assert_error, connect_as};
use crate::support::{Server, Value, at_1_and_4_shards};
use minium::engine::Command;
use minium::engine::table::flags::{COMMAND_FLAGS, KEY_FLAGS};
use minium::engine::table::key_spec::{Begin, Find};
use minium::engine::table::with_subcommands;

const FOR_ANYBODY: [&str; 4] = ["auth", "hello", "quit", "reset"];
const KEY: &str = "KEY";

/// A request with the right number of words, and `KEY` in each kind of place where a key can stand.
fn sample(command: &Command) -> Vec<&'static str> {
    // Its two forms exclude each other. The shorter is tried by hand.
    if command.name == "migrate" {
        return vec!["migrate", "127.0.0.1", "0", "\"\"", "0", "1", "keys", KEY, KEY];
    }
    let mut words: Vec<_> = command.name.split('|').collect();
    let mut put = |position: usize, these: &[&'static str]| {
        words.resize(words.len().max(position + these.len()), "1");
        words[position..][..these.len()].copy_from_slice(these);
        words.len()
    };
    let mut len = put(command.arity.unsigned_abs() as usize, &[]);
    for spec in command.keys.iter().filter(|spec| spec.flags & KEY_FLAGS.parse("not_key") == 0) {
        len = match (spec.begin, spec.find) {
            (Begin::Index(first), Find::Counted { step: 1 }) => put(first, &["2", KEY, KEY]),
            (Begin::Index(first), Find::Counted { step: 2 }) => {
                put(first, &["2", KEY, "1", KEY, "1"])
            }
            (Begin::Index(first), Find::Range { last: last @ 0.., .. }) => {
                put(first, &vec![KEY; last as usize + 1])
            }
            (Begin::Index(first), Find::Range { last: -1, step: 1, .. }) => put(first, &[KEY, KEY]),
            (Begin::Index(first), Find::Range { last: -1, step: 2, .. }) => {
                put(first, &[KEY, "1", KEY, "1"])
            }
            (Begin::Index(first), Find::Range { last: -1, step: 3, .. }) => {
                put(first, &[KEY, "1", "1", KEY, "1", "1"])
            }
            (Begin::Index(first), Find::Range { last: -2, .. }) => put(first, &[KEY, KEY, "1"]),
            (Begin::Keyword { keyword, .. }, Find::Range { limit: 2, .. }) => {
                if command.name == "xreadgroup" {
                    put(1, &["group"]);
                }
                put(len - 3, &[keyword, KEY, KEY, "0", "0"])
            }
            // Only the last of STORE and STOREDIST counts.
            (Begin::Keyword { keyword: "storedist", .. }, _) => len,
            (Begin::Keyword { keyword, .. }, _) => put(len, &[keyword, KEY]),
            (Begin::Unknown, _) if spec.flags & KEY_FLAGS.parse("OW") != 0 => {
                put(len, &["store", KEY])
            }
            // SORT's patterns, which have a test of their own.
            (Begin::Unknown, _) => len,
            _ => panic!("teach this test where the keys of {} are", command.name),
        };
    }
    words
}

/// A container cannot be named without one of its subcommands.
fn runnable() -> impl Iterator<Item = &'static Command> {
    minium::commands::install();
    with_subcommands().filter(|command| command.subcommands.is_empty() || command.accepts(1))
}

#[test]
fn every_command_is_refused_before_auth() {
    for shards in [1, 4] {
        let server =
            Server::with_flags(shards, &["--requirepass", "pw", "--enable-debug-command", "yes"]);
        let mut client = server.connect();
        for command in runnable().filter(|command| !FOR_ANYBODY.contains(&command.name)) {
            let request = sample(command).join(" ");
            match command.name {
                "exec" => assert_error(&client.call(&request), &["EXECABORT", "NOAUTH"]),
                // Its shortest form has more words than are read before AUTH.
                _ if command.arity.abs() > 10 => {
                    assert_error(&server.connect().call(&request), &["unauthenticated"])
                }
                _ => client.check(&request, NO_AUTH),
            }
        }
        client.check("AUTH pw", OK);
        client.check("DBSIZE", ":0\r\n");
    }
}

#[test]
fn every_command_is_refused_to_a_user_who_lacks_only_that_one() {
    let server = Server::with_flags(2, &["--enable-debug-command", "yes"]);
    let (mut client, mut admin) = (connect_as(&server, "u", "~* &*"), server.connect());
    for command in runnable().filter(|command| !FOR_ANYBODY.contains(&command.name)) {
        admin.check(&format!("ACL SETUSER u +@all -{}", command.name), OK);
        let cause =
            format!("NOPERM User u has no permissions to run the '{}' command", command.name);
        assert_error(&client.call_args(&sample(command)), &[&cause]);
    }
}

#[test]
fn every_key_of_every_command_is_checked() {
    at_1_and_4_shards(|server| {
        let (mut client, mut admin) = (connect_as(server, "u", "+@all ~ours:*"), server.connect());
        let mut checked = 0;
        for command in runnable() {
            let sample = sample(command);
            let with_theirs_at = |position| {
                let key = |at| if Some(at) == position { "theirs:key" } else { "ours:long-key" };
                let words = sample.iter().enumerate();
                words
                    .map(|(at, &word)| if word == KEY { key(at) } else { word })
                    .collect::<Vec<_>>()
                    .join(" ")
            };
            for position in (0..sample.len()).filter(|&position| sample[position] == KEY) {
                let request = with_theirs_at(Some(position));
                client.check(&request, NO_KEY);
                client.send(&["MULTI", &request, "DISCARD"]);
                client.expect([OK, NO_KEY, OK].concat());
                admin.check(&format!("ACL DRYRUN u {}", with_theirs_at(None)), OK);
                checked += 1;
            }
        }
        client.check("MIGRATE 127.0.0.1 0 theirs:key 0 1", NO_KEY);
        assert!(checked > 200, "{checked}");
        assert_eq!(admin.call("DBSIZE"), Value::Integer(0));
    });
}

/// A command whose entry forgot its keys would pass the test above.
#[test]
fn only_commands_on_a_whole_database_touch_data_without_naming_a_key() {
    let touches_data =
        |command: &&Command| command.flags & COMMAND_FLAGS.parse("readonly write") != 0;
    let keyless = runnable().filter(touches_data).filter(|command| !sample(command).contains(&KEY));
    let mut names: Vec<_> = keyless.map(|command| command.name).collect();
    names.retain(|name| !name.starts_with("function|"));
    names.sort();
    let readers = ["clusterscan", "dbsize", "keys", "lolwut", "randomkey", "scan"];
    let writers = ["cluster|flushslot", "flushall", "flushdb", "swapdb", "trimslots"];
    let mut expected = [&readers[..], &writers].concat();
    expected.sort();
    assert_eq!(names, expected);

    // Key patterns do not hold the writers back, so the usual rule for an application must.
    let server = Server::with_shards(1);
    let mut client = connect_as(&server, "u", "+@all -@dangerous ~*");
    for command in runnable().filter(|command| writers.contains(&command.name)) {
        assert_error(&client.call_args(&sample(command)), &["NOPERM", command.name]);
    }
}
