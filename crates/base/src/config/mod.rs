//! The settings, and the three ways of giving them: a file, flags, and CONFIG SET.

mod file;
mod invocation;
mod rewrite;
mod save_rules;
mod sentinel;
mod slot_metrics;
mod source;
mod syntax;
mod table;
mod title;
mod title_template;
mod values;

pub use file::is_secret;
pub use invocation::{Invocation, USAGE};
pub use rewrite::rewrite_sentinel_lines;
pub use source::{LineOrigin, Rename, SentinelLine, Source};
pub use syntax::parse_size;
pub use table::{Change, Config, DIRECTIVES, Directive, Effect};
pub use values::{CorePacking, IoDriver, KeyspaceEvents, OutputLimit, Policy, Victims};

use crate::{glob, log};
use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

/// The directive called `name`, or that also goes by it, in any letter case.
pub fn find(name: &[u8]) -> Option<&'static Directive> {
    static BY_NAME: LazyLock<HashMap<Vec<u8>, &Directive>> = LazyLock::new(|| {
        DIRECTIVES
            .iter()
            .flat_map(|entry| entry.names().map(move |name| (name.into(), entry)))
            .collect()
    });
    BY_NAME.get(&name.to_ascii_lowercase()).copied()
}

impl Default for Config {
    fn default() -> Self {
        let mut config = Self::blank();
        // Only `dir` can fail, when the working directory is gone. Start-up then says so.
        for directive in DIRECTIVES {
            _ = directive.apply(&mut config, &[directive.default.as_bytes()]);
        }
        config.source.launch_dir = config.dir.clone();
        config.shards =
            std::thread::available_parallelism().map_or(1, |cores| cores.get().min(256));
        config.source.default_shards = config.shards;
        config
    }
}

impl Config {
    #[inline]
    pub fn is_replica(&self) -> bool {
        self.primary().is_some()
    }

    #[inline]
    pub fn primary(&self) -> Option<(&str, u16)> {
        let [host, port] = &self.replicaof[..] else { return None };
        Some((host, port.parse().ok()?))
    }

    /// `None` if the client port is too high to have one 10,000 above it.
    pub fn bus_port(&self) -> Option<u16> {
        let port = if self.tls_cluster { self.tls_port } else { self.port };
        Some(self.cluster_port).filter(|&port| port != 0).or(port.checked_add(10_000))
    }

    /// As INFO and HELLO name it.
    pub fn server_mode(&self) -> &'static str {
        match (self.is_sentinel(), self.cluster_enabled) {
            (true, _) => "sentinel",
            (false, true) => "cluster",
            (false, false) => "standalone",
        }
    }

    /// A replica leaves eviction to its primary, unless it is told otherwise.
    pub fn obeys_maxmemory(&self) -> bool {
        !(self.replica_ignore_maxmemory && self.is_replica())
    }

    pub fn log_style(&self) -> log::Style {
        let (format, time) = (self.log_format, self.log_timestamp_format);
        let role = match (self.is_sentinel(), self.is_replica()) {
            (true, _) => log::Role::Sentinel,
            (false, true) => log::Role::Replica,
            (false, false) => log::Role::Primary,
        };
        log::Style { format, time, role, hides_user_data: self.hide_user_data_from_log }
    }

    #[inline]
    pub fn may_evict(&self) -> bool {
        self.maxmemory_policy.victims != Victims::None && !self.import_mode
    }

    /// The fewest bytes of a request that COMMANDLOG keeps. -1 becomes more than there can be.
    #[inline(always)]
    pub fn large_request(&self) -> usize {
        self.commandlog_request_larger_than as usize
    }

    /// Likewise for a reply.
    #[inline(always)]
    pub fn large_reply(&self) -> usize {
        self.commandlog_reply_larger_than as usize
    }

    /// The names that match any of `patterns`, with their values.
    pub fn get(&self, patterns: &[&[u8]]) -> BTreeMap<Vec<u8>, Vec<u8>> {
        let mut found = BTreeMap::new();
        for pattern in patterns {
            if let Some(directive) = find(pattern) {
                found.insert(pattern.to_vec(), directive.value(self));
                continue;
            }
            for directive in DIRECTIVES {
                let names = directive
                    .names()
                    .filter(|name| glob::matches_ignoring_case(pattern, name.as_bytes()));
                found.extend(names.map(|name| (name.into(), directive.value(self))));
            }
        }
        found
    }

    /// These settings with the changes of a CONFIG SET, or its error.
    pub fn with(&self, changes: &[[&[u8]; 2]], is_local_client: bool) -> Result<Self, String> {
        let mut directives: Vec<&Directive> = Vec::new();
        for [name, value] in changes {
            let name_as_text = String::from_utf8_lossy(name);
            let unknown = || {
                format!(
                    "ERR Unknown option or number of arguments for CONFIG SET - '{name_as_text}'"
                )
            };
            let directive = find(name).ok_or_else(unknown)?;
            let cause = match directive.change {
                Change::AtStart if !self.is_unknown_to_tools_and_equal(directive, value) => {
                    "can't set immutable config"
                }
                Change::Protected if !self.enable_protected_configs.admits(is_local_client) => {
                    "can't set protected config"
                }
                _ if directives.iter().any(|earlier| std::ptr::eq(*earlier, directive)) => {
                    "duplicate parameter"
                }
                _ => {
                    directives.push(directive);
                    continue;
                }
            };
            return Err(set_failure(&name_as_text, cause));
        }
        let mut config = self.clone();
        let is_set = |name: &str| directives.iter().any(|directive| directive.name() == name);
        config.source.overruled.retain(|(name, _)| !is_set(name));
        config.source.just_set = directives.iter().map(|directive| directive.name()).collect();
        for (directive, [name, value]) in directives.iter().zip(changes) {
            let failure = |cause: String| {
                set_failure(&String::from_utf8_lossy(name).to_ascii_lowercase(), &cause)
            };
            directive.apply(&mut config, &[value]).map_err(failure)?;
        }
        Ok(config)
    }

    /// Tools that write back all that CONFIG GET gave know to skip only Redis's fixed directives.
    fn is_unknown_to_tools_and_equal(&self, directive: &Directive, value: &[u8]) -> bool {
        const NOT_IN_REDIS: &str = "shards io-driver metrics-port metrics-bind takeover-socket \
            shard-safe-modules cluster-databases hash-seed mptcp repl-mptcp rdma-completion-vector rdma-rx-size \
            unixsocketgroup";
        NOT_IN_REDIS.split(' ').any(|name| name == directive.name())
            && directive.value(self) == value
    }

    /// How many cores have shards before there is any load.
    pub fn cores_at_start(&self) -> usize {
        if self.core_packing == CorePacking::On { 1 } else { self.shards }
    }

    /// A line for each directive that was changed from its default to no effect.
    pub fn warnings(&self) -> Vec<String> {
        let is_idle = |directive: &&Directive| {
            directive.effect != Effect::Works
                && directive.value(self) != directive.default.as_bytes()
        };
        let warning = |directive: &Directive| {
            format!("The directive {} has no effect in minium", directive.name())
        };
        DIRECTIVES.iter().filter(is_idle).map(warning).collect()
    }
}

/// The error of a CONFIG SET.
pub fn set_failure(name: &str, cause: &str) -> String {
    format!("ERR CONFIG SET failed (possibly related to argument '{name}') - {cause}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_reads_back_as_it_is_written() {
        let mut config = Config::blank();
        for directive in DIRECTIVES.iter().filter(|directive| directive.name() != "dir") {
            assert_eq!(directive.apply(&mut config, &[directive.default.as_bytes()]), Ok(()));
            assert_eq!(
                directive.value(&config),
                directive.default.as_bytes(),
                "{}",
                directive.name()
            );
        }
    }

    #[test]
    fn a_hash_sign_is_a_comment_except_where_a_value_must_stand() {
        let mut config = Config::default();
        let text = "masterauth #pw # note\rbind a b #c\rmasteruser \"x # y\"\t# it's\r";
        config.read_text(text.as_bytes(), "test", 0).unwrap();
        assert_eq!((&config.masterauth[..], &*config.masteruser), (&b"#pw"[..], "x # y"));
        assert_eq!(config.bind, ["a", "b"]);
    }

    #[test]
    fn an_error_does_not_repeat_a_secret() {
        let error = Config::default().read_text(b"\nmasterauth two words", "test", 0).unwrap_err();
        assert_eq!(error, "test, line 2: 'masterauth ...': wrong number of arguments");
    }
}
