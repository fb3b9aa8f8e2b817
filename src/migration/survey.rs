//! What a server has or uses that minium lacks.

use super::Findings;
use super::remote::{Remote, Value};
use crate::acl::Users;
use crate::engine::table;
use minium_base::config::{self, Config, Effect};
use minium_base::words::quote;
use minium_types::rdb::payload::Payload;
use std::collections::BTreeMap;
use std::io;

/// Whether these are in use shows in the commands and the key types. They do nothing else.
const PASSIVE_MODULES: [&str; 4] = ["lua", "vectorset", "bf", "ReJSON"];

pub fn run(source: &mut Remote, config: &Config, findings: &mut Findings<'_>) -> io::Result<()> {
    commands(source, findings)?;
    for module in list(source, "module", &[b"MODULE", b"LIST"], findings)?.items() {
        let name = module.field("name").text();
        if !PASSIVE_MODULES.contains(&&*name) {
            findings.problem(
                "module",
                format_args!("{name} is loaded: give minium a loadmodule line for it"),
            )?;
        }
    }
    let settings = list(source, "directive", &[b"CONFIG", b"GET", b"*"], findings)?;
    let settings = settings.items().as_chunks().0.iter().map(|[name, value]| (name.text(), value));
    for (name, value) in BTreeMap::from_iter(settings) {
        directive(&name, value.bytes(), findings)?;
    }
    for line in list(source, "user", &[b"ACL", b"LIST"], findings)?.items() {
        user(line.bytes(), findings)?;
    }
    key_types(source, config, findings)
}

/// A hosted server may refuse these commands, and what was not checked must not pass.
fn list(
    source: &mut Remote,
    kind: &str,
    words: &[&[u8]],
    findings: &mut Findings<'_>,
) -> io::Result<Value> {
    let reply = source.try_call(words)?;
    if let Value::Error(error) = &reply {
        findings.problem(kind, format_args!("not checked: {error}"))?;
    }
    Ok(reply)
}

fn commands(source: &mut Remote, findings: &mut Findings<'_>) -> io::Result<()> {
    for (field, figures) in BTreeMap::from_iter(source.info("commandstats")?) {
        let name = field.trim_start_matches("cmdstat_").to_ascii_lowercase();
        let calls = figures.split(',').find_map(|figure| figure.strip_prefix("calls="));
        if let Some(calls) = calls.filter(|&calls| calls != "0")
            && table::find_by_full_name(name.as_bytes()).is_none()
        {
            let name = name.replace('|', " ").to_ascii_uppercase();
            findings.problem("command", format_args!("minium lacks {name} (calls: {calls})"))?;
        }
    }
    Ok(())
}

fn directive(name: &str, value: &[u8], findings: &mut Findings<'_>) -> io::Result<()> {
    let Some(known) = config::find(name.as_bytes()) else {
        return findings.problem("directive", format_args!("minium lacks {name}"));
    };
    // That is a place on the other machine.
    if known.name() == "dir" {
        return Ok(());
    }
    let mut config = Config::default();
    match known.apply(&mut config, &[value]) {
        Err(cause) => findings.problem("directive", format_args!("{name}: {cause}")),
        Ok(())
            if known.effect == Effect::Dormant
                && known.value(&config) != known.default.as_bytes() =>
        {
            findings
                .problem("directive", format_args!("{name} is set, and has no effect in minium"))
        }
        Ok(()) => Ok(()),
    }
}

fn user(line: &[u8], findings: &mut Findings<'_>) -> io::Result<()> {
    let words = Vec::from_iter(line.split(|&byte| byte == b' '));
    let [_, name, rules @ ..] = &words[..] else { return Ok(()) };
    let config = Config::default();
    let users = Users::new(&config, table::catalogue()).map_err(io::Error::other)?;
    let Err(bad) = users.change(name, &[&[&b"reset"[..]], rules].concat(), &config) else {
        return Ok(());
    };
    let (name, rule) = (quote(name), quote(&bad.rule));
    findings.problem("user", format_args!("{name} has the rule {rule}: {}", bad.cause.text()))
}

/// A type is tried by loading one key of it.
fn key_types(source: &mut Remote, config: &Config, findings: &mut Findings<'_>) -> io::Result<()> {
    let mut types = BTreeMap::<String, (usize, Option<String>)>::new();
    for db in source.databases()? {
        source.scan(db, |source, keys| {
            source.send(keys.iter().map(|&key| [b"TYPE", key]))?;
            let names = keys.iter().map(|_| source.read().map(|name| name.text()));
            for (&key, name) in keys.iter().zip(names.collect::<io::Result<Vec<_>>>()?) {
                if let Some((count, _)) = types.get_mut(&name) {
                    *count += 1;
                } else if let Value::Text(payload) = source.call(&[b"DUMP", key])? {
                    let cause = match Payload::open(&payload, config).map(|it| it.value(config)) {
                        Some(loaded) => loaded.err().map(|fault| fault.to_string()),
                        None => Some("minium cannot read its version of the RDB format".into()),
                    };
                    let key = quote(key);
                    types.insert(
                        name,
                        (1, cause.map(|it| format!("such as {key} in db {db}): {it}"))),
                    );
                }
            }
            Ok(())
        })?;
    }
    for (name, (count, refusal)) in types {
        if let Some(refusal) = refusal {
            findings.problem("type", format_args!("{name} (keys: {count}, {refusal}"))?;
        }
    }
    Ok(())
}
