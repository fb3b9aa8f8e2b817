//! What a sentinel tells its clients. The fields, and their order, are those of Redis.

use crate::Sentinel;
use crate::address;
use crate::context::Name;
use crate::group::{Cause, Group, Stage};
use crate::probe::Probe;
use crate::server::{Repointing, Server};
use crate::settings::Millis;

#[derive(Default)]
pub struct Fields(pub Vec<(&'static str, String)>);

impl Fields {
    fn add(&mut self, name: &'static str, value: impl ToString) {
        self.0.push((name, value.to_string()));
    }

    fn add_some(&mut self, name: &'static str, value: Option<impl ToString>) {
        value.into_iter().for_each(|value| self.add(name, value));
    }
}

/// A primary's state in a few figures, for INFO and the metrics.
pub struct Summary {
    pub name: Name,
    pub address: String,
    /// `ok`, `sdown` or `odown`.
    pub status: &'static str,
    pub replicas: usize,
    pub usable_replicas: usize,
    /// Both counts include this sentinel.
    pub sentinels: usize,
    pub usable_sentinels: usize,
    pub quorum: usize,
    /// Enough sentinels answer for both the quorum and a majority.
    pub can_fail_over: bool,
    pub is_failing_over: bool,
    pub config_epoch: u64,
}

pub struct PendingScript<'a> {
    pub words: &'a [String],
    pub is_running: bool,
    pub pid: u32,
    /// For how long it has run, or else how long until it does.
    pub time: Millis,
    pub runs: u32,
}

/// What the three kinds of instance have in common.
struct Instance<'a> {
    name: String,
    run_id: &'a str,
    probe: &'a Probe,
    flags: &'a [(bool, &'static str)],
    link_sharers: usize,
    stage: Option<Stage>,
    down_since: [Option<Millis>; 2],
}

type Found<T> = Result<T, &'static str>;

impl Sentinel {
    pub fn id(&self) -> &str {
        &self.cx.my_id
    }

    pub fn names(&self) -> Vec<Name> {
        self.groups.keys().cloned().collect()
    }

    pub fn primary_address(&self, name: &[u8]) -> Option<(String, u16)> {
        let address = self.group(name).ok()?.primary.address();
        Some((self.cx.settings.host_of(address), address.port))
    }

    fn common_fields(&self, group: &Group, instance: &Instance<'_>) -> Fields {
        let (cx, mut fields) = (&self.cx, Fields::default());
        let Instance { probe, down_since: [alone, agreed], .. } = *instance;
        let flags = [(alone.is_some(), "s_down"), (agreed.is_some(), "o_down")];
        let flags = flags.iter().chain(instance.flags).filter(|(is_set, _)| *is_set);
        fields.add("name", &instance.name);
        fields.add("ip", cx.settings.host_of(&probe.address));
        fields.add("port", probe.address.port);
        fields.add("runid", instance.run_id);
        fields.add("flags", Vec::from_iter(flags.map(|(_, flag)| *flag)).join(","));
        fields.add("link-pending-commands", cx.pending(probe.link));
        fields.add("link-refcount", instance.link_sharers);
        let stage = instance.stage.map(|stage| match stage {
            Stage::Election => "wait_start",
            Stage::Selection => "select_slave",
            Stage::Handover => "send_slaveof_noone",
            Stage::Promotion => "wait_promotion",
            Stage::Repointing => "reconf_slaves",
        });
        fields.add_some("failover-state", stage);
        fields.add("last-ping-sent", probe.waiting_since.map_or(0, |at| cx.since(at)));
        fields.add("last-ok-ping-reply", cx.since(probe.answered_well_at));
        fields.add("last-ping-reply", cx.since(probe.answered_at));
        fields.add_some("s-down-time", alone.map(|at| cx.since(at)));
        fields.add_some("o-down-time", agreed.map(|at| cx.since(at)));
        fields.add("down-after-milliseconds", group.options.down_after);
        fields
    }

    fn info_age(&self, server: &Server) -> Millis {
        server.report.text.as_ref().map_or(0, |_| self.cx.since(server.report.received_at))
    }

    fn add_role(&self, server: &Server, fields: &mut Fields) {
        fields.add("info-refresh", self.info_age(server));
        fields.add("role-reported", if server.report.is_replica { "slave" } else { "master" });
        fields.add("role-reported-time", self.cx.since(server.report.role_since));
    }

    pub fn describe_primary(&self, name: &[u8]) -> Found<Fields> {
        let group @ Group { primary, options, failover, .. } = self.group(name)?;
        let instance = Instance {
            name: group.name.to_string(),
            run_id: &primary.report.run_id,
            probe: &primary.probe,
            flags: &[
                (true, "master"),
                (!primary.is_connected(&self.cx), "disconnected"),
                (failover.is_some(), "failover_in_progress"),
                (failover.as_ref().is_some_and(|it| it.cause != Cause::Failure), "force_failover"),
                (primary.is_script_kill_sent, "script_kill_sent"),
                (primary.rebooted_at.is_some() && options.reboot_down_after > 0, "master_reboot"),
            ],
            link_sharers: 1,
            stage: group.stage(),
            down_since: [primary.down_since, group.agreed_down_since],
        };
        let mut fields = self.common_fields(group, &instance);
        self.add_role(primary, &mut fields);
        fields.add("config-epoch", group.config_epoch);
        fields.add("num-slaves", group.replicas.len());
        fields.add("num-other-sentinels", group.watchers.len());
        fields.add("quorum", options.quorum);
        fields.add("failover-timeout", options.failover_timeout);
        fields.add("parallel-syncs", options.parallel_syncs);
        for (name, path) in [
            ("notification-script", &options.notification_script),
            ("client-reconfig-script", &options.reconfig_script),
        ] {
            fields.add_some(name, Some(path).filter(|path| !path.is_empty()));
        }
        Ok(fields)
    }

    /// Less those with `replica-announced no`.
    pub fn describe_replicas(&self, name: &[u8]) -> Found<Vec<Fields>> {
        let group = self.group(name)?;
        let shown = group.replicas.iter().filter(|replica| !replica.report.is_hidden);
        Ok(shown.map(|replica| self.describe_replica(group, replica)).collect())
    }

    fn describe_replica(&self, group: &Group, replica: &Server) -> Fields {
        let (Server { report, repointing, .. }, address) = (replica, replica.address());
        let chosen = group.failover.as_ref().and_then(|it| it.chosen.as_ref());
        let instance = Instance {
            name: address::join(&self.cx.settings.host_of(address), address.port),
            run_id: &report.run_id,
            probe: &replica.probe,
            flags: &[
                (true, "slave"),
                (!replica.is_connected(&self.cx), "disconnected"),
                (chosen.is_some_and(|it| it.is_same(address)), "promoted"),
                (matches!(repointing, Repointing::Sent { .. }), "reconf_sent"),
                (*repointing == Repointing::Syncing, "reconf_inprog"),
                (*repointing == Repointing::Done, "reconf_done"),
                (replica.is_script_kill_sent, "script_kill_sent"),
            ],
            link_sharers: 1,
            stage: None,
            down_since: [replica.down_since, None],
        };
        let mut fields = self.common_fields(group, &instance);
        self.add_role(replica, &mut fields);
        fields.add("master-link-down-time", report.link_down_for);
        fields.add("master-link-status", if report.is_link_up { "ok" } else { "err" });
        fields.add("master-host", report.following.as_ref().map_or("?", |it| &it.host));
        fields.add("master-port", report.following.as_ref().map_or(0, |it| it.port));
        fields.add("slave-priority", report.priority);
        fields.add("slave-repl-offset", report.offset);
        fields.add("replica-announced", u8::from(!report.is_hidden));
        fields
    }

    pub fn describe_sentinels(&self, name: &[u8]) -> Found<Vec<Fields>> {
        let (group, mut all) = (self.group(name)?, Vec::new());
        for (id, watcher) in &group.watchers {
            let probe = &self.peers[id];
            let instance = Instance {
                name: id.to_string(),
                run_id: id,
                probe,
                flags: &[
                    (true, "sentinel"),
                    (!self.cx.is_connected(probe.link), "disconnected"),
                    (watcher.agreed_at.is_some(), "master_down"),
                ],
                link_sharers: self
                    .groups
                    .values()
                    .filter(|it| it.watchers.contains_key(id))
                    .count(),
                stage: None,
                down_since: [watcher.down_since, None],
            };
            let mut fields = self.common_fields(group, &instance);
            fields.add("last-hello-message", self.cx.since(watcher.hello_heard_at));
            fields.add("voted-leader", watcher.vote.leader.as_deref().unwrap_or("?"));
            fields.add("voted-leader-epoch", watcher.vote.epoch);
            all.push(fields);
        }
        Ok(all)
    }

    /// The last INFO of the primary and of each replica, with its age.
    pub fn cached_info(&self, name: &[u8]) -> Found<Vec<(Millis, Option<&str>)>> {
        let servers = self.group(name)?.servers();
        Ok(servers.map(|it| (self.info_age(it), it.report.text.as_deref())).collect())
    }

    pub fn pending_scripts(&self) -> Vec<PendingScript<'_>> {
        let scripts = self.cx.scripts.iter().map(|script| {
            let age = self.cx.since(script.at);
            PendingScript {
                words: &script.words,
                is_running: script.is_running,
                pid: script.pid,
                time: if script.is_running { age } else { (-age).max(0) },
                runs: script.runs,
            }
        });
        scripts.collect()
    }

    pub fn summaries(&self) -> Vec<Summary> {
        let summary = |group: &Group| {
            let (address, usable_sentinels) = (group.primary.address(), group.usable_sentinels());
            Summary {
                name: group.name.clone(),
                address: format!("{}:{}", self.cx.settings.host_of(address), address.port),
                status: match (group.agreed_down_since, group.primary.down_since) {
                    (Some(_), _) => "odown",
                    (_, Some(_)) => "sdown",
                    _ => "ok",
                },
                replicas: group.replicas.len(),
                usable_replicas: group.replicas.iter().filter(|it| !it.is_down()).count(),
                sentinels: group.watchers.len() + 1,
                usable_sentinels,
                quorum: group.options.quorum,
                can_fail_over: usable_sentinels >= group.majority().max(group.options.quorum),
                is_failing_over: group.failover.is_some(),
                config_epoch: group.config_epoch,
            }
        };
        self.groups.values().map(summary).collect()
    }

    /// INFO's section, less its line for each primary.
    pub fn describe_self(&self) -> Fields {
        let (cx, mut fields) = (&self.cx, Fields::default());
        fields.add("sentinel_masters", self.groups.len());
        fields.add("sentinel_tilt", u8::from(cx.tilt_since.is_some()));
        let tilt_seconds = cx.tilt_since.map_or(-1, |since| cx.since(since) / 1000);
        fields.add("sentinel_tilt_since_seconds", tilt_seconds);
        fields.add("sentinel_total_tilt", self.tilts);
        fields.add("sentinel_running_scripts", cx.running_scripts());
        fields.add("sentinel_scripts_queue_length", cx.scripts.len());
        let flags = u8::from(cx.crashes.after_election) | u8::from(cx.crashes.after_promotion) << 1;
        fields.add("sentinel_simulate_failure_flags", flags);
        fields
    }
}
