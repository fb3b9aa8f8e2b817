//! Where the server listens, and whom it lets in.

use crate::acl::Users;
use crate::engine::table;
use minium_base::config::{Config, set_failure};
use minium_net::listener::Listeners;
use minium_net::tls::{self, Fault};
use std::sync::{Arc, Mutex};

pub struct FrontEnd {
    /// A core's ring may watch them until the process ends.
    pub listeners: &'static Listeners,
    pub users: Users,
    tls: Mutex<Tls>,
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
    let users = Users::new(config, table::catalogue())?;
    Ok((users, load_tls(config).map_err(|fault| fault.to_string())?))
}

impl FrontEnd {
    /// Listens only once everything that guards the server is in place.
    pub fn open(config: &Config) -> Result<Self, String> {
        let (users, tls) = load_access_control(config)?;
        Ok(Self {
            listeners: Box::leak(Box::new(Listeners::open(config)?)),
            users,
            tls: Mutex::new(tls),
        })
    }

    pub fn tls(&self) -> Option<Arc<tls::Settings>> {
        self.tls.lock().unwrap().0.clone()
    }

    pub fn bus_tls(&self) -> Option<(Arc<tls::Settings>, Arc<tls::ClientSettings>)> {
        let (server, client) = self.tls.lock().unwrap().clone();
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
            *tls = reloaded;
        }
        Ok(())
    }
}
