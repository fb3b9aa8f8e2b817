//! What operators ask for. Each error is the whole text of the reply.

use crate::Sentinel;
use crate::address::Address;
use crate::context::{Context, Crashes, Name};
use crate::group::{Cause, Group};
use crate::settings::{IsExecutable, Options, Rejection, Settings, Timings, keyword, text};
use minium_base::glob;
use minium_base::log::Level;
use std::collections::BTreeMap;

pub(crate) const NO_SUCH_PRIMARY: &str = "ERR No such master with that name";

/// A name stands between commas in a hello, and between spaces in an event.
pub(crate) fn group_name(word: &[u8]) -> Option<Name> {
    let is_odd = |it: char| it == ',' || it.is_whitespace() || it.is_control();
    str::from_utf8(word).ok().filter(|it| !it.is_empty() && !it.contains(is_odd)).map(Name::from)
}

fn find_mut<'a>(
    groups: &'a mut BTreeMap<Name, Group>,
    name: &[u8],
) -> Result<&'a mut Group, &'static str> {
    groups.get_mut(&*text(name)).ok_or(NO_SUCH_PRIMARY)
}

impl Sentinel {
    pub fn settings(&self) -> &Settings {
        &self.cx.settings
    }

    pub fn change_settings(&mut self, settings: Settings) {
        if settings.credentials != self.cx.settings.credentials {
            self.peers.values().for_each(|peer| self.cx.close(peer.link));
        }
        (self.cx.settings, self.cx.must_save) = (settings, true);
    }

    pub fn timings(&mut self) -> &mut Timings {
        &mut self.cx.timings
    }

    pub fn simulate(&mut self, crashes: Crashes) {
        self.cx.crashes = crashes;
    }

    pub fn monitor(&mut self, name: &[u8], address: Address, quorum: usize) -> Result<(), String> {
        let name = group_name(name).ok_or(
            "ERR A master's name cannot be empty, or have spaces, commas or control characters",
        )?;
        if self.groups.contains_key(&name) {
            return Err("ERR Duplicate master name.".into());
        }
        let options = Options::new(quorum, &self.cx.timings);
        let group = Group::new(name.clone(), address, options, self.cx.now);
        group.announce_monitoring(&mut self.cx);
        self.groups.insert(name, group);
        self.cx.must_save = true;
        Ok(())
    }

    pub fn remove(&mut self, name: &[u8]) -> Result<(), String> {
        let (cx, mut group) =
            (&mut self.cx, self.groups.remove(&*text(name)).ok_or(NO_SUCH_PRIMARY)?);
        group.emit(cx, Level::Warning, "-monitor", group.describe_primary(cx));
        group.end_failover(cx);
        group.servers().for_each(|server| server.disconnect(cx));
        cx.must_save = true;
        self.drop_unused_peers();
        Ok(())
    }

    /// Forgets all that was learned about the matching primaries, but for their epochs and votes.
    pub fn reset(&mut self, pattern: &[u8]) -> usize {
        let (cx, mut count) = (&mut self.cx, 0);
        for group in
            self.groups.values_mut().filter(|it| glob::matches(pattern, it.name.as_bytes()))
        {
            group.end_failover(cx);
            group.servers().for_each(|server| server.disconnect(cx));
            let (address, options) = (group.primary.address().clone(), group.options.clone());
            let blank = Group::new(group.name.clone(), address, options, cx.now);
            *group = Group { config_epoch: group.config_epoch, vote: group.vote.clone(), ..blank };
            group.emit(cx, Level::Warning, "+reset-master", group.describe_primary(cx));
            (cx.must_save, count) = (true, count + 1);
        }
        self.drop_unused_peers();
        count
    }

    pub(crate) fn drop_unused_peers(&mut self) {
        let is_used = |id: &Name| self.groups.values().any(|it| it.watchers.contains_key(id));
        let unused = self.peers.extract_if(.., |id, _| !is_used(id));
        unused.for_each(|(_, peer)| self.cx.close(peer.link));
    }

    /// Makes all the changes that `words` name, or none.
    pub fn set(
        &mut self,
        name: &[u8],
        mut words: &[&[u8]],
        is_executable: IsExecutable<'_>,
    ) -> Result<(), String> {
        let (cx, group) = (&mut self.cx, find_mut(&mut self.groups, name)?);
        let (mut options, mut changes) = (group.options.clone(), Vec::new());
        while let [word, rest @ ..] = words {
            let (option, spelled) = (keyword(word), text(word));
            let values;
            (values, words) = rest.split_at(Options::values_taken_by(&option).min(rest.len()));
            if option.ends_with("-script") && !self.allows_script_changes {
                return Err("ERR Reconfiguration of scripts path is denied for security reasons. \
                    Check the deny-scripts-reconfig configuration directive in your Sentinel \
                    configuration"
                    .into());
            }
            let shown = Vec::from_iter(values.iter().map(|value| text(value))).join(" ");
            options.set(&option, values, is_executable).map_err(|rejection| match rejection {
                Rejection::Unknown => format!(
                    "ERR Unknown option or number of arguments for SENTINEL SET '{spelled}'"
                ),
                Rejection::Expected(_) => {
                    format!("ERR Invalid argument '{shown}' for SENTINEL SET '{spelled}'")
                }
                Rejection::NotExecutable(kind) => {
                    format!("ERR {kind} script seems non existing or non executable")
                }
            })?;
            let shown = if option == "auth-pass" { "******" } else { &shown };
            changes.push(format!("{} {spelled} {shown}", group.describe_primary(cx)));
        }
        if options.credentials != group.options.credentials {
            group.servers().for_each(|server| server.disconnect(cx));
        }
        (group.options, cx.must_save) = (options, true);
        changes.into_iter().for_each(|change| group.emit(cx, Level::Warning, "+set", change));
        Ok(())
    }

    pub fn fail_over(&mut self, name: &[u8], cause: Cause) -> Result<(), String> {
        let (cx, group) = (&mut self.cx, find_mut(&mut self.groups, name)?);
        if group.failover.is_some() {
            return Err("INPROG Failover already in progress".into());
        }
        let since = cx.now - 3 * cx.timings.info_period.max(cx.timings.ping_period);
        group.best_replica(cx, cause, since).ok_or("NOGOODSLAVE No suitable replica to promote")?;
        if cause == Cause::Coordinated && group.primary.is_down() {
            return Err("NOGOODPRIMARY The primary is down, and cannot hand over".into());
        }
        if cause == Cause::Coordinated && group.usable_sentinels() < group.majority() {
            return Err("NOQUORUM Too few Sentinels answer to authorize a failover".into());
        }
        group.start_failover(cx, cause);
        Ok(())
    }

    /// The text of either reply to SENTINEL CKQUORUM.
    pub fn check_quorum(&self, name: &[u8]) -> Result<String, String> {
        let group = self.group(name)?;
        let usable = group.usable_sentinels();
        let shortfalls = [
            (group.options.quorum, "the specified quorum for this master"),
            (group.majority(), "the majority and authorize a failover"),
        ];
        let shortfalls = shortfalls.iter().filter(|(needed, _)| usable < *needed);
        let shortfalls = Vec::from_iter(
            shortfalls.map(|(_, goal)| format!("Not enough available Sentinels to reach {goal}")),
        );
        if shortfalls.is_empty() {
            Ok(format!(
                "OK {usable} usable Sentinels. Quorum and failover authorization can be reached"
            ))
        } else {
            Err(format!("NOQUORUM {usable} usable Sentinels. {}", shortfalls.join(". ")))
        }
    }

    pub(crate) fn group(&self, name: &[u8]) -> Result<&Group, &'static str> {
        self.groups.get(&*text(name)).ok_or(NO_SUCH_PRIMARY)
    }
}

impl Group {
    pub fn announce_monitoring(&self, cx: &mut Context) {
        let message = format!("{} quorum {}", self.describe_primary(cx), self.options.quorum);
        self.emit(cx, Level::Warning, "+monitor", message);
    }
}
