//! The table's entries for the commands of loaded modules.
//!
//! Entries are never freed, as queued and blocked commands hold them. Each change makes a new index.

use super::flags::COMMAND_FLAGS;
use super::key_spec::{Begin, Find, KeySpec};
use super::numbers::{catalogue, set_catalogue};
use super::{Command, Journaled, Loaded, Property, Route, Run};
use crate::acl::{Catalogue, Entry};
use hashbrown::HashMap;
use minium_modules::definition::{self, Definition, NOT_KEY, VARIABLE_FLAGS};
use smallvec::SmallVec;
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex};

#[derive(Default)]
pub struct Index {
    pub commands: Vec<&'static Command>,
    by_name: HashMap<&'static [u8], &'static Command>,
    longest: usize,
}

static INDEX: LazyLock<Mutex<&Index>> = LazyLock::new(|| Mutex::new(Box::leak(Box::default())));
static VERSION: AtomicU64 = AtomicU64::new(0);

pub fn current() -> &'static Index {
    thread_local! {
        static LATEST: Cell<Option<(u64, &'static Index)>> = const { Cell::new(None) };
    }
    let version = VERSION.load(SeqCst);
    let latest = LATEST.get().filter(|(own, _)| *own == version);
    let latest = latest.unwrap_or_else(|| (version, *INDEX.lock().unwrap()));
    LATEST.set(Some(latest));
    latest.1
}

pub fn find(name: &[u8]) -> Option<&'static Command> {
    let index = Some(current()).filter(|index| name.len() <= index.longest)?;
    let mut lower = SmallVec::<[u8; 32]>::from_slice(name);
    lower.make_ascii_lowercase();
    index.by_name.get(&*lower).copied()
}

/// As COMMAND INFO prints them, with the categories that modules have added.
pub fn flag_names(flags: u64) -> Vec<String> {
    let added = catalogue()
        .categories
        .iter()
        .filter(|(_, bit)| flags & bit != 0 && bit >> COMMAND_FLAGS.0.len() != 0);
    COMMAND_FLAGS
        .names(flags)
        .map(String::from)
        .chain(added.map(|(name, _)| format!("@{name}")))
        .collect()
}

/// Brings the table and the catalogue up to date with the modules. Every shard is held.
pub fn refresh() {
    let (mut catalogue, old, mut index) = (catalogue().clone(), current(), Index::default());
    for (bit, name) in (COMMAND_FLAGS.0.len()..).zip(minium_modules::categories()) {
        if catalogue.category(name.as_bytes()).is_none() {
            catalogue.categories.push((name, 1 << bit));
        }
    }
    let is_gone =
        |command: &Command| command.loaded().is_some_and(|it| it.definition.module.is_gone());
    for command in old.commands.iter().copied().filter(|it| is_gone(it)) {
        for gone in command.subcommands.iter().chain([command]) {
            catalogue.commands[gone.number()] = Entry { name: " ", categories: 0 };
        }
    }
    for definition in minium_modules::definitions() {
        let known = old.by_name.get(definition.name.as_bytes()).copied().filter(|it| !is_gone(it));
        let command =
            known.unwrap_or_else(|| Box::leak(Box::new(entry(definition, &mut catalogue))));
        index.commands.push(command);
        index.by_name.insert(command.name.as_bytes(), command);
        index.longest = index.longest.max(command.name.len());
    }
    set_catalogue(Catalogue { is_open: false, ..catalogue });
    *INDEX.lock().unwrap() = Box::leak(Box::new(index));
    VERSION.fetch_add(1, SeqCst);
}

fn entry(definition: &'static Definition, catalogue: &mut Catalogue) -> Command {
    let (has_fixed_keys, details) = (definition.key_range().1, definition.details());
    let categories =
        details.categories.iter().filter_map(|name| catalogue.category(name.as_bytes()));
    let movable = if has_fixed_keys { 0 } else { COMMAND_FLAGS.parse("movablekeys") };
    let flags =
        categories.fold(COMMAND_FLAGS.parse(&definition.flags) | movable, |all, bit| all | bit);
    let loaded = Box::leak(Box::new(Loaded { definition, number: catalogue.commands.len() }));
    catalogue.commands.push(Entry { name: definition.name, categories: flags });

    let mut command = Command::bare(definition.name, details.arity, "", Run::Loaded(loaded));
    (command.flags, command.journaled) = (flags, Journaled::ByHandler);
    command.tips = details.tips.clone().leak();
    command.subcommands =
        Vec::from_iter(details.subcommands.iter().map(|it| entry(it, catalogue))).leak();
    let plain = details.key_specs.iter().map(plain_spec).collect::<Option<Vec<_>>>();
    match plain.filter(|_| !definition.finds_keys) {
        Some(specs) => command.keys = specs.leak(),
        None => {
            command.keys = const { &[KeySpec::unknown("RW access update variable_flags")] };
            command = command
                .find_keys_with(|words, visit| {
                    keys_of(words).into_iter().for_each(|(at, _)| visit(at))
                })
                .key_flags_from(|words, position| {
                    let own = keys_of(words).into_iter().filter(|(at, _)| *at == position);
                    own.fold(0, |all, (_, flags)| all | flags & !VARIABLE_FLAGS)
                });
        }
    }
    let is_confined = definition.module.is_shard_safe() && command.has_keys();
    let properties = definition.may_replicate.then_some(Property::MayReplicate);
    command
        .route(if is_confined { Route::Keys } else { Route::Everywhere })
        .secrets(|words, at| definition_of(words).is_some_and(|it| it.is_secret(at)))
        .prefetch(minium_modules::prefetch)
        .with(properties.as_slice())
}

/// The table's own form of a key spec, if it has one.
fn plain_spec(spec: &definition::KeySpec) -> Option<KeySpec> {
    let (&definition::Begin::Index(first @ 1..), definition::Find::Range { last, step, limit }) =
        (&spec.begin, spec.find)
    else {
        return None;
    };
    let find = Find::Range { last, step: step.max(1) as usize, limit: limit.max(0) as usize };
    (spec.flags & NOT_KEY == 0).then_some(KeySpec {
        flags: spec.flags,
        begin: Begin::Index(first as usize),
        find,
    })
}

fn definition_of(words: &[&[u8]]) -> Option<&'static Definition> {
    let top = find(words[0]);
    let command = top.and_then(|top| top.subcommand(words.get(1)?)).or(top);
    Some(command?.loaded()?.definition)
}

fn keys_of(words: &[&[u8]]) -> Vec<(usize, u64)> {
    definition_of(words).map_or(Vec::new(), |definition| definition.keys(words))
}
