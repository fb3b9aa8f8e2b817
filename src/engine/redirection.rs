//! Whether this node serves a command's keys, and where the client is sent if not.
//!
//! It is decided where the command runs, with its shards held. A slot or a key can move at any
//! ticket, so nothing that was true when the command was parsed would do.

use super::Host;
use super::prelude::*;
use super::session::ClusterFlags;

use super::table::flags::COMMAND_FLAGS;

use minium_base::config::Config;
use minium_base::slots::{Endpoint, Slot, SlotMap, slot_of};
use minium_cluster::Approach;

const CROSS_SLOT: &str = "CROSSSLOT Keys in request don't hash to the same slot";
const TRY_AGAIN: Error = Error::Fixed("TRYAGAIN Multiple keys request during rehashing of slot");

/// Is shown each command of a request: the one, or those of a transaction.
pub type Visit<'a> = dyn FnMut(&'static Command, &[&[u8]]) + 'a;

#[derive(Default)]
struct Survey {
    slot: Option<Slot>,
    is_cross_slot: bool,
    names_keys: bool,
    writes: bool,
    is_asking: bool,
    is_migrate: bool,
    /// The database that a transaction has selected so far, if it has.
    selected: Option<usize>,
    /// The rest are found only for a slot that is moving.
    crosses_databases: bool,
    first_key: Option<Box<[u8]>>,
    has_other_keys: bool,
    has_present: bool,
    has_missing: bool,
}

/// Whether a command plainly is this node's to run.
#[inline]
pub fn is_plainly_served(map: &SlotMap, command: &Command, words: &[&[u8]]) -> bool {
    matches!(command.route, Route::FirstKey) && map.is_up && {
        let slot = slot_of(words[1]);
        map.owners[usize::from(slot)] == Some(map.myself) && !map.migrating.contains_key(&slot)
    }
}

/// Without `db`, every key is taken to be here.
pub fn check(
    host: &dyn Host,
    map: &SlotMap,
    config: &Config,
    cluster_flags: ClusterFlags,
    db: Option<&Db<'_>>,
    commands: impl FnOnce(&mut Visit<'_>),
) -> Outcome {
    let mut survey = Survey::default();
    commands(&mut |command, words| survey.add(host, map, db, command, words));
    let Some(slot) = survey.slot else { return Ok(()) };
    let owner =
        map.owners[usize::from(slot)].ok_or(Error::Fixed("CLUSTERDOWN Hash slot not served"))?;
    if survey.is_cross_slot {
        return Err(Error::Fixed(CROSS_SLOT));
    }
    let may_read = if survey.names_keys {
        config.cluster_allow_reads_when_down
    } else {
        config.cluster_allow_pubsubshard_when_down
    };
    if !map.is_up && !may_read {
        return Err(Error::Fixed("CLUSTERDOWN The cluster is down"));
    } else if !map.is_up && survey.writes {
        return Err(Error::Fixed("CLUSTERDOWN The cluster is down and only accepts read commands"));
    }
    let redirect = |kind: &str, node: u16| {
        let Endpoint { hosts, port, tls_port } = &map.endpoints[usize::from(node)];
        let Approach { is_tls, is_ipv6 } = cluster_flags.approach;
        let (host, port) = (&hosts[usize::from(is_ipv6)], if is_tls { tls_port } else { port });
        Err(format!("{kind} {slot} {host}:{port}").into())
    };
    let (is_importing, is_partial) = (map.importing.contains(slot), survey.has_missing);
    match map.migrating.get(&slot).filter(|_| owner == map.myself) {
        Some(_) if survey.crosses_databases => Err(TRY_AGAIN),
        Some(_) if !is_partial || survey.is_migrate => Ok(()),
        Some(_) if survey.has_present => Err(TRY_AGAIN),
        Some(&destination) => redirect("ASK", destination),
        None if owner == map.myself || is_importing && survey.is_migrate => Ok(()),
        None if is_importing && (cluster_flags.is_asking || survey.is_asking) => {
            if survey.crosses_databases || is_partial && survey.has_other_keys {
                Err(TRY_AGAIN)
            } else {
                Ok(())
            }
        }
        None if Some(owner) == map.my_primary
            && !survey.writes
            && (cluster_flags.reads_replica || !survey.names_keys) =>
        {
            Ok(())
        }
        None => redirect("MOVED", owner),
    }
}

impl Survey {
    fn add(
        &mut self,
        host: &dyn Host,
        map: &SlotMap,
        db: Option<&Db<'_>>,
        command: &'static Command,
        words: &[&[u8]],
    ) {
        let is = |flags: u64| command.flags & flags != 0;

        self.writes |=
            is(const { COMMAND_FLAGS.parse("write") }) || command.declares_writes(host, words);
        self.is_asking |= is(const { COMMAND_FLAGS.parse("asking") });
        self.is_migrate |= command.has(Property::MigratesKeys);
        if command.has(Property::SelectsDatabase) {
            let last = db.map_or(0, |db| db.config().databases as i64 - 1);
            self.selected = words[1].integer_in(0..=last).ok().map(|it| it as _).or(self.selected);
        }
        let mut visit = |position: usize, is_key: bool| {
            let (name, slot) = (words[position], slot_of(words[position]));
            self.is_cross_slot |= *self.slot.get_or_insert(slot) != slot;
            self.names_keys |= is_key || is(const { COMMAND_FLAGS.parse("readonly") });
            let is_moving = map.importing.contains(slot) || map.migrating.contains_key(&slot);
            if let Some(db) = db.filter(|_| is_key && is_moving) {
                self.has_other_keys |= **self.first_key.get_or_insert_with(|| name.into()) != *name;
                self.crosses_databases |=
                    command.has(Property::CrossesDatabases) && db.config().databases > 1;
                let is_here = db.exists_in(self.selected.unwrap_or(db.index()), Key::new(name));
                *(if is_here { &mut self.has_present } else { &mut self.has_missing }) = true;
            }
        };
        if command.has_keys() {
            command.for_each_key(words, |position| visit(position, true));
        } else {
            command
                .keys
                .iter()
                .flat_map(|spec| spec.positions(words))
                .for_each(|position| visit(position, false));
        }
    }
}
