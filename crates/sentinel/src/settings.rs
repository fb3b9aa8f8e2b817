//! What an operator can set: for the whole sentinel, for one primary, and for tests.

use crate::address::{Address, is_host};
use minium_base::integer;
use std::collections::BTreeMap;

pub type Millis = i64;

/// Longer times count as this, some thousands of years, so that no sum of them overflows.
const LONGEST_TIME: Millis = 1 << 48;

/// Says whether a path names a program that this process may run.
pub type IsExecutable<'a> = &'a dyn Fn(&str) -> bool;

pub(crate) fn text(word: &[u8]) -> String {
    String::from_utf8_lossy(word).into_owned()
}

pub(crate) fn keyword(word: &[u8]) -> String {
    text(word).to_ascii_lowercase()
}

fn time(word: &[u8], least: Millis) -> Option<Millis> {
    integer::parse(word).filter(|&millis| millis >= least).map(|millis| millis.min(LONGEST_TIME))
}

pub(crate) fn count(word: &[u8]) -> Option<usize> {
    integer::parse(word)?.try_into().ok().filter(|&count| count > 0)
}

pub(crate) fn port(word: &[u8]) -> Option<u16> {
    integer::parse(word)?.try_into().ok()
}

pub(crate) fn yes_or_no(word: &[u8]) -> Option<bool> {
    match &*keyword(word) {
        "yes" => Some(true),
        "no" => Some(false),
        _ => None,
    }
}

/// Why a setting was not taken.
#[derive(Debug, PartialEq)]
pub enum Rejection {
    /// There is none of that name, or it takes another number of values.
    Unknown,
    /// The value should have been as this says.
    Expected(&'static str),
    /// The value is not a program. This says which kind of script it was to be.
    NotExecutable(&'static str),
}

/// An empty password means that there is no need to log in.
#[derive(Clone, Default, PartialEq)]
pub struct Credentials {
    pub user: Vec<u8>,
    pub password: Vec<u8>,
}

/// What SENTINEL CONFIG reads and sets.
#[derive(Clone, Default)]
pub struct Settings {
    pub resolves_names: bool,
    pub announces_names: bool,
    pub announced_host: String,
    pub announced_port: u16,
    /// For other sentinels.
    pub credentials: Credentials,
}

impl Settings {
    /// `name` is in lower case.
    pub fn set(&mut self, name: &str, value: &[u8]) -> Result<(), Rejection> {
        let flag = || yes_or_no(value).ok_or(Rejection::Expected("yes or no"));
        match name {
            "resolve-hostnames" => self.resolves_names = flag()?,
            "announce-hostnames" => self.announces_names = flag()?,
            "announce-ip" => {
                let host = Some(text(value)).filter(|host| host.is_empty() || is_host(host));
                self.announced_host =
                    host.ok_or(Rejection::Expected("an address or a host name"))?
            }
            "announce-port" => {
                self.announced_port = port(value).ok_or(Rejection::Expected("from 0 to 65535"))?
            }
            "sentinel-user" => self.credentials.user = value.into(),
            "sentinel-pass" => self.credentials.password = value.into(),
            _ => return Err(Rejection::Unknown),
        }
        Ok(())
    }

    pub fn values(&self) -> [(&'static str, Vec<u8>); 6] {
        let flag = |is_on| if is_on { "yes" } else { "no" }.into();
        [
            ("resolve-hostnames", flag(self.resolves_names)),
            ("announce-hostnames", flag(self.announces_names)),
            ("announce-ip", self.announced_host.clone().into()),
            ("announce-port", self.announced_port.to_string().into()),
            ("sentinel-user", self.credentials.user.clone()),
            ("sentinel-pass", self.credentials.password.clone()),
        ]
    }

    /// The host as clients, servers and other sentinels are told it.
    pub fn host_of(&self, address: &Address) -> String {
        match address.ip {
            Some(ip) if !self.announces_names && address.has_name() => ip.to_string(),
            _ => address.host.clone(),
        }
    }

    /// `host port`, as events have it.
    pub(crate) fn spell(&self, address: &Address) -> String {
        format!("{} {}", self.host_of(address), address.port)
    }
}

/// What SENTINEL SET sets, for one primary and its replicas.
#[derive(Clone)]
pub struct Options {
    pub quorum: usize,
    pub down_after: Millis,
    pub failover_timeout: Millis,
    pub parallel_syncs: usize,
    /// How long a restarted primary may take to load. With 0, any time.
    pub reboot_down_after: Millis,
    pub notification_script: String,
    pub reconfig_script: String,
    pub credentials: Credentials,
    /// What the servers call each command that they have renamed, by its own name in capitals.
    pub renames: BTreeMap<String, Vec<u8>>,
}

impl Options {
    pub(crate) fn new(quorum: usize, timings: &Timings) -> Self {
        Self {
            quorum,
            down_after: timings.default_down_after,
            failover_timeout: timings.default_failover_timeout,
            parallel_syncs: 1,
            reboot_down_after: 0,
            notification_script: String::new(),
            reconfig_script: String::new(),
            credentials: Credentials::default(),
            renames: BTreeMap::new(),
        }
    }

    pub(crate) fn values_taken_by(name: &str) -> usize {
        if name == "rename-command" { 2 } else { 1 }
    }

    /// `name` is in lower case.
    pub(crate) fn set(
        &mut self,
        name: &str,
        values: &[&[u8]],
        is_executable: IsExecutable<'_>,
    ) -> Result<(), Rejection> {
        const POSITIVE: Rejection = Rejection::Expected("a whole number above 0");
        let script = |path, kind| {
            let path = Some(text(path)).filter(|path| path.is_empty() || is_executable(path));
            path.ok_or(Rejection::NotExecutable(kind))
        };
        match (name, values) {
            ("quorum", [value]) => self.quorum = count(value).ok_or(POSITIVE)?,
            ("parallel-syncs", [value]) => self.parallel_syncs = count(value).ok_or(POSITIVE)?,
            ("down-after-milliseconds", [value]) => {
                self.down_after = time(value, 1).ok_or(POSITIVE)?
            }
            ("failover-timeout", [value]) => {
                self.failover_timeout = time(value, 1).ok_or(POSITIVE)?
            }
            ("master-reboot-down-after-period" | "primary-reboot-down-after-period", [value]) => {
                self.reboot_down_after =
                    time(value, 0).ok_or(Rejection::Expected("a whole number, 0 or more"))?
            }
            ("notification-script", [path]) => {
                self.notification_script = script(path, "Notification")?
            }
            ("client-reconfig-script", [path]) => {
                self.reconfig_script = script(path, "Client reconfiguration")?
            }
            ("auth-user", [user]) => self.credentials.user = user.to_vec(),
            ("auth-pass", [password]) => self.credentials.password = password.to_vec(),
            ("rename-command", [own, new]) if own.is_empty() || new.is_empty() => {
                return Err(Rejection::Expected("two names"));
            }
            ("rename-command", [own, new]) if own.eq_ignore_ascii_case(new) => {
                self.renames.remove(&text(own).to_ascii_uppercase());
            }
            ("rename-command", [own, new]) => {
                self.renames.insert(text(own).to_ascii_uppercase(), new.to_vec());
            }
            _ => return Err(Rejection::Unknown),
        }
        Ok(())
    }
}

macro_rules! timings {
    ($($field:ident = $default:literal, $name:literal;)*) => {
        /// The protocol's periods, which SENTINEL DEBUG reads and sets. They are not saved.
        #[derive(Clone)]
        pub struct Timings {
            $(pub $field: Millis,)*
        }

        impl Default for Timings {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl Timings {
            pub fn values(&self) -> Vec<(&'static str, Millis)> {
                vec![$(($name, self.$field),)*]
            }

            pub fn set(&mut self, name: &[u8], value: &[u8]) -> Result<(), Rejection> {
                let field = match &*text(name).to_ascii_uppercase() {
                    $($name => &mut self.$field,)*
                    _ => return Err(Rejection::Unknown),
                };
                *field = time(value, 1).ok_or(Rejection::Expected("a whole number above 0"))?;
                Ok(())
            }
        }
    };
}

timings! {
    info_period = 10_000, "INFO-PERIOD";
    ping_period = 1000, "PING-PERIOD";
    ask_period = 1000, "ASK-PERIOD";
    hello_period = 2000, "PUBLISH-PERIOD";
    default_down_after = 30_000, "DEFAULT-DOWN-AFTER";
    default_failover_timeout = 180_000, "DEFAULT-FAILOVER-TIMEOUT";
    tilt_trigger = 2000, "TILT-TRIGGER";
    tilt_period = 30_000, "TILT-PERIOD";
    reconfiguration_timeout = 10_000, "SLAVE-RECONF-TIMEOUT";
    min_link_age = 15_000, "MIN-LINK-RECONNECT-PERIOD";
    election_timeout = 10_000, "ELECTION-TIMEOUT";
    script_max_runtime = 60_000, "SCRIPT-MAX-RUNTIME";
    script_retry_delay = 30_000, "SCRIPT-RETRY-DELAY";
}
