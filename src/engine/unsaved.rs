//! What has been changed at run time and is not in the server's files: directives, users and modules.
//! A process that takes over keeps such a change, unless its own files have changed the same thing.

use super::{Host, modules};
use minium_base::config::{Change, Config, DIRECTIVES};
use minium_base::words;
use std::collections::BTreeMap;

/// The name under which all the `loadmodule` lines are one setting.
pub const MODULES: &str = "loadmodule";
/// The name of a user's setting is this, and then its own in quotes.
pub const USER: &str = "user ";

/// Values by name, each as words in quotes.
pub type Settings = BTreeMap<String, String>;

/// A value is empty where there was no such user, or the like.
#[derive(Clone, PartialEq)]
pub struct Unsaved {
    pub name: String,
    pub saved: String,
    pub current: String,
}

fn spell(words: &[impl AsRef<[u8]>]) -> String {
    Vec::from_iter(words.iter().map(|word| words::quote(word.as_ref()))).join(" ")
}

/// Those that `config` gives, which is all but the users.
pub fn settings_of(config: &Config) -> Settings {
    // The role passes on by itself.
    let may_change =
        DIRECTIVES.iter().filter(|it| it.change != Change::AtStart && it.name() != "replicaof");
    let mut settings =
        Settings::from_iter(may_change.map(|it| (it.name(), spell(&[it.value(config)]))));
    let lines = Vec::from_iter(config.source.modules.iter().map(|line| spell(line)));
    settings.insert(MODULES.into(), spell(&lines));
    for (name, value) in &config.source.module_settings {
        settings.insert(String::from_utf8_lossy(name).to_ascii_lowercase(), spell(&[value]));
    }
    settings
}

/// Call it, and those below, with every shard held, since it runs modules' code.
fn current(host: &dyn Host) -> Settings {
    let mut config = Config::clone(&host.config());
    (config.source.modules, config.source.module_settings) =
        (modules::lines(), minium_modules::settings::changed());
    let mut settings = settings_of(&config);
    for user in host.users().all() {
        let name = format!("{USER}{}", words::quote(&user.name));
        settings.insert(name, spell(&user.describe()[2..]));
    }
    settings
}

/// The files now have the settings whose names pass `is_saved`.
pub fn note_saved(host: &dyn Host, is_saved: impl Fn(&str) -> bool) {
    if !host.config().takeover_socket.is_empty() {
        let current = current(host).into_iter().filter(|(name, _)| is_saved(name));
        let saved = &mut *host.server_state().saved_settings.lock().unwrap();
        saved.retain(|name, _| !is_saved(name));
        saved.extend(current);
    }
}

pub fn is_user(name: &str) -> bool {
    name.starts_with(USER)
}

pub fn changes(host: &dyn Host) -> Vec<Unsaved> {
    let (current, saved) = (current(host), host.server_state().saved_settings.lock().unwrap());
    let gone = saved.keys().filter(|name| !current.contains_key(*name));
    let changed = current.keys().chain(gone).map(|name| {
        let [saved, current] = [&*saved, &current].map(|it| it.get(name).cloned());
        Unsaved {
            name: name.clone(),
            saved: saved.unwrap_or_default(),
            current: current.unwrap_or_default(),
        }
    });
    changed.filter(|it| it.saved != it.current).collect()
}
