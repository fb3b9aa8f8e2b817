//! FAILOVER and SHUTDOWN, each of which pauses writes until a replica has them all.

use super::commands::end_failover;
use crate::engine::BackgroundHost;
use crate::engine::mode_change::set_primary;
use crate::engine::replication::{Failover, Replica};
use crate::persistence::shutdown;
use std::sync::Arc;

pub fn advance(host: &Arc<dyn BackgroundHost>) {
    let replication = &host.server_state().replication;
    if !host.server_state().mode().pause.is_for_handover() {
        return;
    }
    host.drain_writes();
    let (state, now) = (replication.state(), host.now());
    let has_all = |replica: &Replica| replica.is_online() && replica.acked >= state.backlog.end();
    let have_all = state.replicas.iter().filter(|replica| replica.is_online()).all(has_all);
    let failover = state.failover.clone().filter(|failover| !failover.is_in_progress);
    let next_step = failover.and_then(|Failover { target, deadline, is_forced, .. }| {
        let address = |replica: &Replica| (replica.greeting.host.clone(), replica.greeting.port);
        let is_wanted = |found: &(String, u16)| {
            target
                .as_ref()
                .is_none_or(|(host, port)| found.0.eq_ignore_ascii_case(host) && found.1 == *port)
        };
        let successor = state.replicas.iter().filter(|it| has_all(it)).map(address).find(is_wanted);
        let is_late = deadline.is_some_and(|deadline| now >= deadline);
        (successor.is_some() || is_late).then(|| successor.or(target.filter(|_| is_forced)))
    });
    let offset = state.backlog.end();
    drop(state);

    host.hold_every_shard(move |host, db| {
        // The pause may have been lifted and made again since the stream settled.
        let mut state = host.server_state().replication.state();
        if state.backlog.end() != offset || !state.mode.pause.is_for_handover() {
            return;
        }
        state.is_settled = !db.is_following();
        drop(state);
        shutdown::finish_if_due(host, db, have_all);
        match next_step {
            Some(None) => end_failover(host, db, false),
            Some(successor) => {
                let mut state = host.server_state().replication.state();
                let Some(failover) = &mut state.failover else { return };
                failover.is_in_progress = true;
                drop(state);
                set_primary(host, db, successor);
            }
            None => {}
        }
    });
}
