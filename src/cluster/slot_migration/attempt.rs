//! What both ends of a migration do: check that it still makes sense, and end it.

use crate::cluster::decisions::data_address;
use crate::engine::membership::Membership;
use crate::engine::slot_migrations::{Phase, SlotMigration};
use crate::engine::{BackgroundHost, Host};
use minium_base::log;
use minium_cluster::{Cluster, NodeId};
use minium_keyspace::AllShards;
use std::sync::{Arc, MutexGuard};

pub struct Failure {
    pub cause: String,
    /// Another attempt would do no better.
    pub is_final: bool,
}

pub type Outcome<T = ()> = Result<T, Failure>;

pub fn passing(cause: impl ToString) -> Failure {
    Failure { cause: cause.to_string(), is_final: false }
}

pub fn lasting(cause: impl ToString) -> Failure {
    Failure { cause: cause.to_string(), is_final: true }
}

#[derive(Clone)]
pub struct Attempt {
    pub host: Arc<dyn BackgroundHost>,
    pub migration: Arc<SlotMigration>,
}

impl Attempt {
    pub fn membership(&self) -> &Membership {
        self.host.server_state().cluster.as_ref().expect("it is a cluster node")
    }

    pub fn cluster(&self) -> MutexGuard<'_, Cluster> {
        self.membership().lock(&*self.host)
    }

    /// The source and the target.
    pub fn nodes(&self) -> (NodeId, NodeId) {
        let progress = self.migration.progress();
        (progress.source, progress.target)
    }

    pub fn address_of(&self, id: NodeId) -> Outcome<(String, u16)> {
        let cluster = self.cluster();
        let node = cluster.node(id).ok_or_else(|| passing("the other node has been forgotten"))?;
        Ok(data_address(&cluster, node))
    }

    /// Fails if it has been cancelled.
    pub fn enter(&self, phase: Phase) -> Outcome {
        let is_on = self.migration.enter(phase, None, self.host.now());
        if is_on { Ok(()) } else { Err(lasting("it was cancelled")) }
    }

    pub fn check(&self) -> Outcome {
        self.check_against(&self.cluster())
    }

    pub fn check_against(&self, cluster: &Cluster) -> Outcome {
        let ((source, target), me) = (self.nodes(), cluster.myself());
        if self.migration.progress().phase.is_over() || self.host.is_stopping() {
            Err(lasting("it was cancelled"))
        } else if me.is_replica || ![source, target].contains(&me.id) {
            Err(lasting("this node is no longer the primary that it was"))
        } else if !cluster.owns_all(source, &self.migration.slots) {
            Err(passing("the slots are no longer the source's"))
        } else if cluster.node(target).is_none_or(|node| node.is_replica) {
            Err(passing("the target is no longer a primary"))
        } else {
            Ok(())
        }
    }

    /// Holds every shard for `work`, unless a database has been emptied since it had `flush_count`.
    pub fn hold<T: Send + 'static>(
        &self,
        flush_count: u64,
        work: impl FnOnce(&dyn Host, &mut AllShards<'_>) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        self.host.hold_every_shard(move |host, db| match db.flush_count() == flush_count {
            true => work(host, db),
            false => Err(lasting("the data was flushed")),
        })
    }

    pub fn log(&self, news: &str) {
        let SlotMigration { id, slots, is_import, .. } = &*self.migration;
        let kind = if *is_import { "import" } else { "export" };
        log::notice(format_args!(
            "The {kind} {id} of the slots {:.200} {news}",
            slots.to_text(" ")
        ));
    }

    pub fn end(&self, outcome: Outcome) {
        let (phase, error) = match outcome {
            Ok(()) => (Phase::Completed, None),
            Err(failure) => (Phase::Failed, Some(failure.cause)),
        };
        self.migration.enter(phase, error, self.host.now());
        let (phase, error) = {
            let progress = &mut *self.migration.progress();
            (progress.awaits_connection, progress.unsent_bytes) = (None, 0);
            (progress.phase, progress.error.clone())
        };
        match phase {
            Phase::Completed => self.log("is complete"),
            _ => self.log(&format!("has stopped: {error}")),
        }
    }
}
