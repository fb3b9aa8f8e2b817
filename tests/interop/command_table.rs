//! What COMMAND says about each command, which clients use for routing.

use std::collections::BTreeMap;

use crate::support::{Peer, Server, Value};

const FIELDS: [&str; 9] =
    ["name", "arity", "flags", "first key", "last key", "step", "categories", "tips", "key specs"];

/// These are built in here, and come from modules that the peers lack.
fn is_a_modules(name: &str) -> bool {
    ["bf.", "cf.", "cms.", "topk.", "tdigest.", "json."]
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

/// Every command and subcommand that is not minium's own, with all of its fields but the subcommands.
fn table_of(server: &Server) -> BTreeMap<String, Vec<Value>> {
    const OWN: [&str; 4] = ["lease.", "memory|bigkeys", "memory|curve", "memory|prefixes"];
    let mut table = BTreeMap::<String, _>::new();
    let mut pending = server.connect_resp3().call("COMMAND").items().to_vec();
    while let Some(entry) = pending.pop() {
        let mut fields = entry.items().to_vec();
        pending.extend_from_slice(fields.pop().expect("subcommands").items());
        fields[8].items_mut().expect("key specs").iter_mut().for_each(remove_notes);
        table.insert(fields[0].text().to_owned(), fields);
    }
    table.retain(|name, _| !OWN.iter().any(|own| name.starts_with(own)));
    table
}

/// A key spec may open with a remark in prose, which no client acts on.
fn remove_notes(spec: &mut Value) {
    let fields = spec.items_mut().expect("a map");
    if fields[0].text() == "notes" {
        fields.drain(..2);
    }
}

#[test]
fn every_command_is_described_as_a_peer_describes_it() {
    let (ours, peers) =
        (table_of(&Server::with_shards(1)), Peer::CURRENT.map(|peer| table_of(&peer.start())));
    assert!(ours.contains_key("get") && ours.contains_key("config|get"));
    // Redis has the vector sets' commands in capitals, and states little more than their arity.
    let (vector_sets, ours): (BTreeMap<_, _>, BTreeMap<_, _>) =
        ours.into_iter().partition(|(name, _)| peers[0].contains_key(&name.to_uppercase()));
    assert_eq!(vector_sets.len(), 13);
    for (name, fields) in vector_sets {
        let theirs = &peers[0][&name.to_uppercase()];
        assert_eq!((&fields[1], &fields[3..6]), (&theirs[1], &theirs[3..6]), "{name}");
    }
    let mut differences = Vec::new();
    for (name, our_fields) in ours.iter().filter(|(name, _)| !is_a_modules(name)) {
        for (index, (field, our)) in FIELDS.iter().zip(our_fields).enumerate() {
            // Valkey's is right where it accepts more.
            let their = peers.each_ref().map(|table| table.get(name).map(|it| &it[index]));
            if !their.contains(&Some(our)) {
                differences
                    .push(format!("{name}, {field}:\n  minium: {our:?}\n  peers:  {their:?}"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

/// The grammar of a command or an argument in COMMAND DOCS, without its prose.
fn grammar(entry: &Value) -> String {
    let is_keyword = entry.items().get(3).is_some_and(|kind| *kind == Value::bulk("pure-token"));
    let describe = |pair: &[Value]| match pair[0].text() {
        "arguments" => format!("({})", pair[1].items().iter().map(grammar).collect::<String>()),
        // Valkey gives HSETEX's count of fields a key spec.
        "key_spec_index" if entry.items()[3] == Value::bulk("integer") => String::new(),
        "type" | "token" | "flags" | "key_spec_index" => format!("{:?} ", pair[1]),
        "display_text" if !is_keyword => format!("{:?} ", pair[1]),
        _ => String::new(),
    };
    entry.items().chunks(2).map(describe).collect()
}

#[test]
fn every_command_has_the_arguments_that_redis_documents() {
    let servers = [Server::with_shards(1), Peer::Redis8.start(), Peer::Valkey.start()];
    let mut clients = servers.each_ref().map(Server::connect_resp3);
    let is_shared = |name: &&String| !is_a_modules(name) && *name != "debug";
    let mut differences = Vec::new();
    for name in table_of(&servers[0]).keys().filter(is_shared) {
        let [ours, redis, valkey] = clients
            .each_mut()
            .map(|client| client.call(&format!("COMMAND DOCS {name}")).items().get(1).map(grammar));
        // Valkey's is right where it has options of its own.
        // Redis's grammars for these two leave out the count after VALUES.
        if ours != redis && ours != valkey && !["vadd", "vsim"].contains(&&**name) {
            differences.push(format!(
                "{name}:\n  minium: {ours:?}\n  Redis:  {redis:?}\n  Valkey: {valkey:?}"
            ));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
