//! The `sentinel` lines of the configuration file, which hold both settings and what was learned.

use crate::Sentinel;
use crate::address::Address;
use crate::admin::group_name;
use crate::context::Name;
use crate::group::{Group, Watcher};
use crate::probe::Probe;
use crate::settings::{self, IsExecutable, Options, Rejection, Settings, keyword, text};
use crate::wire::is_id;
use minium_base::config::{LineOrigin, SentinelLine};
use std::collections::BTreeSet;

const ID_LEN: usize = 40;
const UNKNOWN: &str = "no such sentinel directive, or the wrong number of arguments";

/// A line's words, after `sentinel`.
pub type Words = Vec<Vec<u8>>;

fn explain(rejection: Rejection) -> String {
    match rejection {
        Rejection::Unknown => UNKNOWN.into(),
        Rejection::Expected(what) => format!("the value must be {what}"),
        Rejection::NotExecutable(_) => "the script does not exist, or is not executable".into(),
    }
}

fn epoch(word: &[u8]) -> Result<u64, &'static str> {
    text(word).parse().map_err(|_| "an epoch must be a whole number, 0 or more")
}

impl Sentinel {
    /// Takes the lines of a file, in any order. An error names the line and its fault.
    pub fn load(
        &mut self,
        lines: &[SentinelLine],
        is_executable: IsExecutable<'_>,
    ) -> Result<(), String> {
        // Addresses depend on the settings, and a primary's options on its being monitored.
        let phase = |line: &SentinelLine| match line.words.len() {
            ..=2 => 0,
            _ if keyword(&line.words[0]) == "monitor" => 1,
            _ => 2,
        };
        let mut lines = Vec::from_iter(lines);
        lines.sort_by_key(|line| (phase(line), line.origin));
        let mut monitored = BTreeSet::new();
        for line in lines {
            let words = Vec::from_iter(line.words.iter().map(Vec::as_slice));
            let outcome = match (words.first().map(|it| keyword(it)).as_deref(), &words[..]) {
                (Some("monitor"), [_, name, ..]) if !monitored.insert((line.origin, *name)) => {
                    Err("that name is already monitored".into())
                }
                (Some("monitor"), &[_, name, host, port, quorum]) => {
                    self.load_monitor(name, [host, port], quorum, line.origin)
                }
                (Some("monitor"), _) => Err("it takes a name, a host, a port and a quorum".into()),
                (Some(directive), [_, value]) => self.load_setting(directive, value),
                (Some(directive), [_, name, values @ ..]) => {
                    self.load_option(directive, name, values, is_executable)
                }
                _ => Err(UNKNOWN.into()),
            };
            outcome.map_err(|cause| format!("{}: {cause}", line.place))?;
        }
        for group in self.groups.values() {
            let highest = group.config_epoch.max(group.vote.epoch);
            self.cx.current_epoch = self.cx.current_epoch.max(highest);
            group.announce_monitoring(&mut self.cx);
        }
        Ok(())
    }

    fn load_setting(&mut self, directive: &str, value: &[u8]) -> Result<(), String> {
        match directive {
            "myid" => {
                let id = Some(text(value)).filter(|id| id.len() == ID_LEN && is_id(id));
                self.cx.my_id = id.ok_or("an id must be 40 letters and digits")?.into();
            }
            "current-epoch" => self.cx.current_epoch = self.cx.current_epoch.max(epoch(value)?),
            "deny-scripts-reconfig" => {
                let denies = settings::yes_or_no(value).ok_or("the value must be yes or no")?;
                self.allows_script_changes = !denies;
            }
            _ => self.cx.settings.set(directive, value).map_err(explain)?,
        }
        Ok(())
    }

    fn read_address(&self, [host, port]: [&[u8]; 2]) -> Result<Address, &'static str> {
        let port = settings::port(port).filter(|&port| port != 0);
        let address = Address::new(&text(host), port.ok_or("a port must be from 1 to 65535")?);
        match address.ok_or("that is neither an address nor a host name")? {
            it if it.ip.is_some() || self.cx.settings.resolves_names => Ok(it),
            _ => Err("a host name needs 'sentinel resolve-hostnames yes'"),
        }
    }

    fn load_monitor(
        &mut self,
        name: &[u8],
        address: [&[u8]; 2],
        quorum: &[u8],
        origin: LineOrigin,
    ) -> Result<(), String> {
        let name =
            group_name(name).ok_or("a name cannot have spaces, commas or control characters")?;
        let address = self.read_address(address)?;
        let quorum = settings::count(quorum).ok_or("the quorum must be 1 or greater")?;
        // The file itself has the outcome of failovers, which an included one or a flag cannot know.
        if origin == LineOrigin::File || !self.groups.contains_key(&name) {
            let options = Options::new(quorum, &self.cx.timings);
            self.groups.insert(name.clone(), Group::new(name, address, options, self.cx.now));
        }
        Ok(())
    }

    fn load_option(
        &mut self,
        directive: &str,
        name: &[u8],
        values: &[&[u8]],
        is_executable: IsExecutable<'_>,
    ) -> Result<(), String> {
        let address = values.first_chunk().map(|&words| self.read_address(words));
        let now = self.cx.now;
        let group = self.groups.get_mut(&*text(name));
        let group = group.ok_or("no 'sentinel monitor' line has that name")?;
        match (directive, values, address) {
            ("config-epoch", [value], _) => group.config_epoch = epoch(value)?,
            ("leader-epoch", [value], _) => group.vote.epoch = epoch(value)?,
            ("known-replica" | "known-slave", [_, _], Some(address)) => {
                group.add_replica(address?, now);
            }
            // Old versions wrote no id. Such a sentinel is found again by its hellos.
            ("known-sentinel", [_, _], _) => {}
            ("known-sentinel", [_, _, id], Some(address)) => {
                let id = Some(text(id)).filter(|id| is_id(id)).ok_or("that is not an id")?;
                let (id, address) = (Name::from(id), address?);
                let is_taken = self
                    .peers
                    .iter()
                    .any(|(other, peer)| *other != id && peer.address.is_same(&address));
                // A file that was copied from another sentinel can list this one.
                if id != self.cx.my_id && !is_taken {
                    self.peers.entry(id.clone()).or_insert_with(|| Probe::new(address, now));
                    group.watchers.insert(id, Watcher::new(now));
                }
            }
            _ => group.options.set(directive, values, is_executable).map_err(explain)?,
        }
        Ok(())
    }

    /// The lines from which `load` makes this sentinel again. Stock Sentinel reads them too.
    pub fn to_lines(&self) -> Vec<Words> {
        let mut lines = vec![line(&[&"myid", &self.cx.my_id])];
        let mut settings = self.cx.settings.clone();
        let servers = self.groups.values().flat_map(Group::servers).map(|it| &it.probe);
        let mut hosts = servers.chain(self.peers.values()).map(|it| &it.address);
        // Names can outlast the setting that let them in, and the file must still load.
        settings.resolves_names |= hosts.any(|it| it.has_name() && settings.host_of(it) == it.host);
        for ((name, value), (_, default)) in
            settings.values().into_iter().zip(Settings::default().values())
        {
            let is_usual = name.ends_with("-hostnames");
            lines.extend((is_usual || value != default).then(|| vec![name.into(), value]));
        }
        let denies = if self.allows_script_changes { "no" } else { "yes" };
        lines.push(line(&[&"deny-scripts-reconfig", &denies]));
        lines.push(line(&[&"current-epoch", &self.cx.current_epoch]));
        self.groups.values().for_each(|group| self.write_group(group, &mut lines));
        lines
    }

    fn write_group(&self, group: &Group, lines: &mut Vec<Words>) {
        let Group { name, options, .. } = group;
        let (host, primary) = (|it| self.cx.settings.host_of(it), group.primary.address());
        lines.extend([
            line(&[&"monitor", name, &host(primary), &primary.port, &options.quorum]),
            line(&[&"down-after-milliseconds", name, &options.down_after]),
            line(&[&"failover-timeout", name, &options.failover_timeout]),
            line(&[&"parallel-syncs", name, &options.parallel_syncs]),
            line(&[&"config-epoch", name, &group.config_epoch]),
            line(&[&"leader-epoch", name, &group.vote.epoch]),
        ]);
        if options.reboot_down_after > 0 {
            lines.push(line(&[
                &"master-reboot-down-after-period",
                name,
                &options.reboot_down_after,
            ]));
        }
        let optional = [
            ("notification-script", options.notification_script.as_bytes()),
            ("client-reconfig-script", options.reconfig_script.as_bytes()),
            ("auth-user", &options.credentials.user),
            ("auth-pass", &options.credentials.password),
        ];
        for (directive, value) in optional.into_iter().filter(|(_, value)| !value.is_empty()) {
            lines.push([line(&[&directive, name]), vec![value.into()]].concat());
        }
        for (own, new) in &options.renames {
            lines.push([line(&[&"rename-command", name, own]), vec![new.clone()]].concat());
        }
        for address in group.replicas.iter().map(|replica| replica.address()) {
            lines.push(line(&[&"known-replica", name, &host(address), &address.port]));
        }
        for id in group.watchers.keys() {
            let address = &self.peers[id].address;
            lines.push(line(&[&"known-sentinel", name, &host(address), &address.port, id]));
        }
    }
}

fn line(words: &[&dyn ToString]) -> Words {
    words.iter().map(|word| word.to_string().into()).collect()
}
