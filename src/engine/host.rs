//! How commands, and the threads beside them, reach the server above.

use super::restrictions::Busy;
use super::server_state::ServerState;
use crate::acl::Users;
use crate::pubsub::Subscriptions;
use minium_base::UnixMs;
use minium_base::config::Config;
use minium_base::resp::Progress;
use minium_keyspace::AllShards;
use minium_keyspace::waiters::{ClientHandle, Waiter};
use minium_keyspace::watch::Watch;
use std::any::Any;
use std::sync::Arc;

/// Work that no client asked for, and that needs every shard.
pub type Task = Box<dyn FnOnce(&dyn Host, &mut AllShards<'_>) + Send>;

/// The server, as commands see it.
pub trait Host {
    fn server_state(&self) -> &ServerState;
    fn subscriptions(&self) -> &Subscriptions;
    fn users(&self) -> &Users;
    /// Has every core bring its connections up to date with the users.
    fn spread_new_rules(&self);
    fn now(&self) -> UnixMs;
    /// The newest settings.
    fn config(&self) -> Arc<Config>;
    /// Puts new settings into effect, or says why they cannot be.
    fn reconfigure(&self, config: Config) -> Result<(), String>;
    /// Has every worker take new snapshots of the settings and the mode.
    fn refresh_workers(&self);
    fn disconnect(&self, owner: ClientHandle);
    /// Tells a connection's core that its wait has been served.
    fn tell_served(&self, owner: ClientHandle);
    /// What tells a connection's core of its command's late reply, and records the call once it ends.
    fn late_reply_listener(
        &self,
        owner: ClientHandle,
        command: &'static (dyn Any + Send + Sync),
        words: &[&[u8]],
    ) -> Box<dyn Fn(Progress) + Send + Sync>;
    /// Sends each the push that says so, whose first byte is left to its protocol.
    fn end_sharded_channels(&self, ended: Vec<(ClientHandle, Vec<u8>)>);
    /// The cluster's state machine has something to do.
    fn wake_bus(&self);
    /// Hands a MIGRATE to the thread that carries it out.
    fn start_migration(&self, waiter: &Arc<Waiter>);
    /// Ends a wait as its timeout would, once all that is being freed in the background has been.
    fn end_wait_once_freed(&self, waiter: &Arc<Waiter>);
    fn shut_down(&self);
    /// Has a connection's core take an ended watch off its keys.
    fn forget_watch(&self, owner: ClientHandle, watch: Arc<Watch>);
    /// Runs `task` soon, holding every shard. Any thread may ask.
    fn run_everywhere(&self, task: Task);
    fn set_busy(&self, busy: Busy, has_begun: bool);
}
