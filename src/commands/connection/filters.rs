//! The filters of CLIENT LIST and CLIENT KILL. A connection must pass them all.

use crate::engine::client_info::{Profile, Role};
use crate::engine::client_list::{self, is_subscribed};
use crate::engine::prelude::*;
use crate::engine::table::quotable;
use crate::engine::{Client, ClientInfo, Host};
use minium_base::UnixMs;
use std::collections::{BTreeMap, HashSet};

/// Every flag that Redis or Valkey may show, though minium has no use for some.
const KNOWN_FLAGS: &[u8] = b"OSMPxbtRBdcuAUreTIiEN";

type Test<'a> = Box<dyn Fn(&ClientInfo) -> bool + 'a>;

#[derive(Default)]
pub struct Filters<'a> {
    /// By name, since a filter that is given again replaces itself.
    tests: BTreeMap<Vec<u8>, Test<'a>>,
    pub skips_caller: Option<bool>,
}

impl<'a> Filters<'a> {
    pub fn parse(
        mut words: &'a [&'a [u8]],
        client: &Client<'a>,
        now: UnixMs,
    ) -> Result<Self, Error> {
        let mut filters = Self::default();
        while let [option, value, rest @ ..] = words {
            let name = option.to_ascii_lowercase();
            let (is_negated, kind) = (name.starts_with(b"not-"), name.strip_prefix(b"not-"));
            let is_further_id = |word: &&&[u8]| name.ends_with(b"id") && word.integer().is_ok();
            let (values, later) =
                words[1..].split_at(1 + rest.iter().take_while(is_further_id).count());
            words = later;
            let test = match (kind.unwrap_or(&name), is_negated) {
                (b"skipme", false) if value.is("yes") || value.is("no") => {
                    filters.skips_caller = Some(value.is("yes"));
                    continue;
                }
                (b"maxage", false) => older(value, "maxage", now, |it| it.origin.connected_at)?,
                (b"idle", false) => older(value, "idle", now, ClientInfo::last_active)?,
                (kind, _) => test(kind, values, is_negated, client)?,
            };
            filters.tests.insert(name, Box::new(move |it| test(it) != is_negated));
        }
        if words.is_empty() { Ok(filters) } else { Err(Error::SYNTAX) }
    }

    pub fn pass(&self, client_info: &ClientInfo) -> bool {
        self.tests.values().all(|test| test(client_info))
    }
}

fn older<'a>(
    word: &[u8],
    name: &str,
    now: UnixMs,
    since: fn(&ClientInfo) -> UnixMs,
) -> Result<Test<'a>, Error> {
    match word.integer() {
        Ok(seconds @ 1..) => Ok(Box::new(move |it| (now - since(it)) / 1000 >= seconds)),
        Ok(_) => Err(format!("ERR {name} should be greater than 0").into()),
        Err(_) => Err(format!("ERR {name} is not an integer or out of range").into()),
    }
}

fn of_profile<'a>(test: impl Fn(&Profile) -> bool + 'a) -> Test<'a> {
    Box::new(move |it| test(&it.profile.lock().unwrap()))
}

/// One of the filters that `NOT-` can turn round. Only ID has several values.
fn test<'a>(
    kind: &[u8],
    values: &[&'a [u8]],
    is_negated: bool,
    client: &Client<'a>,
) -> Result<Test<'a>, Error> {
    let (value, host) = (values[0], client.host);
    let quoted = quotable(value, usize::MAX);
    let check_letters = |what: &str, known: &[u8]| {
        let filter =
            if is_negated { format!("NOT-{}", what.to_uppercase()) } else { "provided".into() };
        let opening = format!("ERR Unknown {what} found in the {filter} filter: ");
        let are_known = value.iter().all(|letter| known.contains(letter));
        if are_known { Ok(()) } else { Err(Error::joined(&[opening.as_bytes(), quoted])) }
    };
    Ok(match kind {
        b"id" => {
            let id = |word: &&[u8]| {
                word.at_least(1, Error::Fixed("ERR client-id should be greater than 0"))
            };
            let ids = values.iter().map(id).collect::<Result<HashSet<usize>, _>>()?;
            Box::new(move |it| ids.contains(&(it.owner.id as usize)))
        }
        b"type" => of_type(value, host)?,
        b"addr" => Box::new(move |it| it.origin.address.as_bytes() == value),
        b"laddr" => Box::new(move |it| it.origin.local_address.as_bytes() == value),
        b"ip" => Box::new(move |it| {
            let ip = it.origin.address.rsplit_once(':').map_or("", |(ip, _)| ip);
            ip.trim_matches(['[', ']']).as_bytes() == value
        }),
        b"user" if host.users().get(value).is_none() => {
            return Err(Error::joined(&[b"ERR No such user '", quoted, b"'"]));
        }
        b"user" => Box::new(move |it| *it.login.lock().unwrap().user().name == *value),
        b"name" => of_profile(move |it| is_set_to(&it.name, value)),
        b"lib-name" => of_profile(move |it| is_set_to(&it.library_name, value)),
        b"lib-ver" => of_profile(move |it| is_set_to(&it.library_version, value)),
        b"db" => {
            let (name, last) =
                (if is_negated { "NOT-DB" } else { "DB" }, client.config.databases - 1);
            let db = value
                .integer()
                .map_err(|_| format!("ERR {name} is not an integer or out of range"))?;
            if !(0..=last as i64).contains(&db) {
                return Err(format!("ERR {name} number should be between 0 and {last}").into());
            }
            of_profile(move |it| it.db == db as usize)
        }
        b"flags" => {
            check_letters("flags", KNOWN_FLAGS)?;
            Box::new(move |it| {
                let flags = client_list::flags(it, host);
                value.iter().all(|flag| flags.as_bytes().contains(flag))
            })
        }
        b"capa" => {
            check_letters("capa", b"r")?;
            of_profile(move |it| it.follows_redirects || value.is_empty())
        }
        _ => return Err(Error::SYNTAX),
    })
}

fn is_set_to(text: &str, value: &[u8]) -> bool {
    !text.is_empty() && text.as_bytes() == value
}

fn of_type<'a>(name: &[u8], host: &'a dyn Host) -> Result<Test<'a>, Error> {
    Ok(match &name.to_ascii_lowercase()[..] {
        b"normal" => Box::new(move |it| {
            let role = it.profile.lock().unwrap().role;
            role == Role::Client && !is_subscribed(it, host)
        }),
        b"pubsub" => Box::new(move |it| is_subscribed(it, host)),
        b"master" | b"primary" => of_profile(|it| it.role == Role::Primary),
        b"replica" | b"slave" => of_profile(|it| it.role == Role::Replica),
        _ => {
            let quoted = quotable(name, usize::MAX);
            return Err(Error::joined(&[b"ERR Unknown client type '", quoted, b"'"]));
        }
    })
}
