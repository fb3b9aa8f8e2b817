//! What a handler is given, beside its words and its data.

use super::client_info::ClientInfo;
use super::host::Host;
use super::output_limits::ReplyCharges;
use super::restrictions::Busy;
use super::server_state::ServerState;
use super::session::{ClusterFlags, Session};
use crate::acl::User;
use crate::pubsub::Pushes;
use minium_base::config::Config;
use std::sync::Arc;

/// For commands that run on their connection's own worker.
pub struct Client<'a> {
    pub session: &'a mut Session,
    pub config: &'a Config,
    pub host: &'a dyn Host,
}

/// Where a request comes from, which decides the wording of its refusal.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Client,
    /// After MULTI, to be queued.
    Queueing,
    /// Queued earlier, perhaps under other rules.
    Exec,
    Script,
    Module,
}

/// The core that a command happens to run on.
pub trait LocalWorker {
    /// Only for a command in a section, which runs on its connection's own core.
    fn session(&mut self, client_info: &ClientInfo) -> &mut Session;
    /// Answers this core's sockets once, without waiting.
    fn serve_while_busy(&mut self);
}

/// Stands where a connection's core would.
pub struct NoWorker;

impl LocalWorker for NoWorker {
    fn session(&mut self, _: &ClientInfo) -> &mut Session {
        unreachable!("the command has no connection")
    }

    fn serve_while_busy(&mut self) {}
}

pub struct FailedCall {
    pub name: Vec<u8>,
    pub error: Vec<u8>,
}

/// For commands that run where their shards are held. `caller` has its methods.
pub struct Caller<'a> {
    pub(super) host: &'a dyn Host,
    pub(super) server_state: &'a ServerState,
    pub(super) local_worker: &'a mut dyn LocalWorker,
    pub pushes: &'a mut Pushes,
    pub(super) client_info: Option<&'a Arc<ClientInfo>>,
    /// Only if their rules could refuse something.
    pub(super) user: Option<Arc<User>>,
    /// Of the commands that it is asked to call.
    pub(super) source: Source,
    /// The keys that it reads are remembered, for CLIENT TRACKING.
    pub is_tracked: bool,
    /// The connection's, which a script's commands go by.
    pub cluster_flags: ClusterFlags,
    /// It repeats what has happened elsewhere, and so is refused nothing.
    pub(super) is_replaying: bool,
    /// While it does, the error of each command that a script has called in vain.
    pub failed_calls: Vec<FailedCall>,
    pub(super) busy: Option<Busy>,
    pub charges: ReplyCharges,
    pub(super) modules: ModuleCalls,
}

/// How far inside modules a `Caller` is.
#[derive(Clone, Copy, Default)]
pub(super) struct ModuleCalls {
    /// The client whose command has just blocked, so that its later ones must not run.
    pub waiting_client: u64,
    pub depth: u8,
    /// That of the outermost.
    pub is_in_transaction: bool,
    /// The command that a module is calling may block.
    pub may_block: bool,
}
