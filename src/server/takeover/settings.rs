//! Gives the new process what was changed in the old one at run time, and never saved.

use crate::engine::Host;
use crate::engine::unsaved::{self, MODULES, Settings, USER, Unsaved};
use minium_base::config::{self, Config};
use minium_base::{log, words};

pub struct Carried {
    /// Those that were put in the settings.
    applied: Vec<Unsaved>,
    users: Vec<Unsaved>,
}

/// Where the files have been edited since, they have their way.
fn still_holds(change: &Unsaved, own: &Settings) -> bool {
    let (name, own) = (&change.name, own.get(&change.name).map_or("", String::as_str));
    if own == change.saved {
        log::notice(format_args!("Keeping {name} as it was set at run time"));
    } else if own != change.current {
        log::warning(format_args!("The new settings override {name}, which was set at run time"));
    }
    own == change.saved
}

fn split(spelled: impl AsRef<[u8]>) -> Result<Vec<Vec<u8>>, String> {
    words::split(spelled.as_ref()).map_err(|_| "it is malformed".into())
}

fn could_not_keep(name: &str, cause: &str) -> String {
    format!("{name} was set at run time, and cannot be kept: {cause}")
}

fn apply(Unsaved { name, current, .. }: &Unsaved, config: &mut Config) -> Result<(), String> {
    let words = split(current)?;
    if name == MODULES {
        config.source.modules = words.iter().map(split).collect::<Result<_, _>>()?;
    } else if name.contains('.') {
        let settings = &mut config.source.module_settings;
        settings.retain(|(other, _)| !other.eq_ignore_ascii_case(name.as_bytes()));
        settings.extend(words.into_iter().map(|value| (name.clone().into(), value)));
    } else {
        config::find(name.as_bytes())
            .ok_or("no such directive")?
            .apply(config, &[&words.concat()])?;
    }
    Ok(())
}

impl Carried {
    /// All but the users, whose rules may name commands that modules have yet to bring.
    pub fn apply_to(config: &mut Config, changes: Vec<Unsaved>) -> Result<Self, String> {
        let own = unsaved::settings_of(config);
        let (users, mut applied): (Vec<_>, Vec<_>) =
            changes.into_iter().partition(|change| unsaved::is_user(&change.name));
        applied.retain(|change| still_holds(change, &own));
        for change in &applied {
            apply(change, config).map_err(|cause| could_not_keep(&change.name, &cause))?;
        }
        Ok(Self { applied, users })
    }

    /// Call it with every shard held, once modules are loaded.
    pub fn finish(self, host: &dyn Host) -> Result<(), String> {
        let (users, config) = (host.users(), host.config());
        // The users are compared as the files give them.
        if let Some(change) = self.applied.iter().find(|change| change.name == "requirepass") {
            users.load(&Config {
                requirepass: split(&change.saved)?.concat(),
                ..Config::clone(&config)
            })?;
        }
        unsaved::note_saved(host, |_| true);
        let saved = &mut *host.server_state().saved_settings.lock().unwrap();
        saved.extend(self.applied.into_iter().map(|change| (change.name, change.saved)));
        for change in self.users.iter().filter(|change| still_holds(change, saved)) {
            let (name, rules) =
                (split(&change.name[USER.len()..])?.concat(), split(&change.current)?);
            if rules.is_empty() {
                users.delete(&name);
                continue;
            }
            let rules =
                Vec::from_iter([&b"reset"[..]].into_iter().chain(rules.iter().map(Vec::as_slice)));
            let changed = users.change(&name, &rules, &config);
            changed.map_err(|bad| could_not_keep(&change.name, bad.cause.text()))?;
        }
        Ok(())
    }
}
