//! Where the server listens, and whom it lets in.

use crate::acl::{Catalogue, Users};
use crate::engine::table;
use minium_base::config::{Config, set_failure};
use minium_base::log;
use minium_net::listener::{Inherited, Listeners};
use minium_net::tls::{self, Fault};
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

pub struct FrontEnd {
    /// A core's ring may watch them until the process ends.
    pub listeners: &'static Listeners,
    pub users: Users,
    tls: Mutex<LoadedTls>,
}

struct LoadedTls {
    settings: Tls,
    /// What they were read by, and when each of its files had last changed.
    config: Config,
    changed_at: Vec<Option<SystemTime>>,
    checked_at: Instant,
}

impl LoadedTls {
    fn new(settings: Tls, config: &Config) -> Self {
        let (changed_at, checked_at) = (tls_files_changed_at(config), Instant::now());
        Self { settings, config: config.clone(), changed_at, checked_at }
    }

    /// Only a new connection needs them, so `tls-auto-reload-interval` takes no timer.
    fn current(&mut self) -> Tls {
        let interval = self.config.tls_auto_reload_interval;
        if interval > 0 && self.checked_at.elapsed().as_secs() >= interval {
            self.checked_at = Instant::now();
            let changed_at = tls_files_changed_at(&self.config);
            match (changed_at != self.changed_at).then(|| load_tls(&self.config)) {
                Some(Ok(settings)) => {
                    log::notice(format_args!("Read the TLS files again, as they have changed"));
                    (self.settings, self.changed_at) = (settings, changed_at);
                }
                Some(Err(fault)) => {
                    log::warning(format_args!("Keeping the TLS files' old content: {fault}"))
                }
                None => {}
            }
        }
        self.settings.clone()
    }
}

fn tls_files_changed_at(config: &Config) -> Vec<Option<SystemTime>> {
    let own = [&config.tls_cert_file, &config.tls_key_file, &config.tls_ca_cert_file];
    let as_client = [&config.tls_client_cert_file, &config.tls_client_key_file];
    let authorities = fs::read_dir(&config.tls_ca_cert_dir).into_iter().flatten().flatten();
    let paths =
        own.into_iter().chain(as_client).map(PathBuf::from).chain(authorities.map(|it| it.path()));
    paths.map(|path| fs::metadata(path).and_then(|about| about.modified()).ok()).collect()
}

/// For connections that come in, and for those that the cluster bus opens.
type Tls = (Option<Arc<tls::Settings>>, Option<Arc<tls::ClientSettings>>);

fn load_tls(config: &Config) -> Result<Tls, Fault> {
    let server = (config.tls_port != 0 || config.tls_cluster).then(|| tls::server_settings(config));
    let client =
        (config.tls_replication || config.tls_cluster).then(|| tls::client_settings(config));
    Ok((server.transpose()?, client.transpose()?))
}

/// Reads the renamed commands, the users and the TLS files.
pub fn load_access_control(config: &Config) -> Result<(Users, Tls), String> {
    table::rename(&config.source.renames)?;
    if !config.source.modules.is_empty() {
        // The rules are read again once the modules have brought their commands.
        table::set_catalogue(Catalogue { is_open: true, ..table::catalogue().clone() });
    }
    let users = Users::new(config, table::catalogue())?;
    Ok((users, load_tls(config).map_err(|fault| fault.to_string())?))
}

impl FrontEnd {
    /// Listens only once everything that guards the server is in place.
    pub fn open(config: &Config, inherited: &mut Inherited) -> Result<Self, String> {
        let (users, tls) = load_access_control(config)?;
        Ok(Self {
            listeners: Box::leak(Box::new(Listeners::open(config, inherited)?)),
            users,
            tls: Mutex::new(LoadedTls::new(tls, config)),
        })
    }

    pub fn tls(&self) -> Option<Arc<tls::Settings>> {
        self.tls.lock().unwrap().current().0
    }

    pub fn bus_tls(&self) -> Option<(Arc<tls::Settings>, Arc<tls::ClientSettings>)> {
        let (server, client) = self.tls.lock().unwrap().current();
        server.zip(client)
    }

    /// Follows a CONFIG SET, or changes nothing and returns its error. Naming any `tls-` directive
    /// reads the files again, so that a certificate can be renewed in place.
    pub fn reconfigure(&self, old: &Config, new: &Config) -> Result<(), String> {
        let named = &new.source.just_set;
        let reloaded = named.iter().any(|name| name.starts_with("tls-")).then(|| load_tls(new));
        let reloaded = reloaded.transpose().map_err(|Fault { directive, cause }| {
            set_failure(directive, &format!("Unable to update TLS configuration: {cause}"))
        })?;
        // Held throughout, so that a connection to a new port finds its settings.
        let tls = &mut *self.tls.lock().unwrap();
        let listeners_own = ["bind", "port", "tls-port", "tcp-keepalive"];
        if let Some(name) = named.iter().find(|name| listeners_own.contains(&name.as_str())) {
            self.listeners.follow(new).map_err(|cause| {
                let lost = self.listeners.follow(old).err().map(|cause| format!(". {cause}"));
                let failure = match &**name {
                    "bind" => "Failed to bind to specified addresses",
                    _ => "Unable to listen on this port",
                };
                set_failure(name, &format!("{failure}. {cause}{}", lost.unwrap_or_default()))
            })?;
        }
        if let Some(reloaded) = reloaded {
            *tls = LoadedTls::new(reloaded, new);
        }
        Ok(())
    }
}
