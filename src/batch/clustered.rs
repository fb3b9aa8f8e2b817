//! The check that an operation's keys are this cluster node's to serve.

use super::{Common, NO_COMMAND, Op};
use crate::engine::redirection::{check, is_plainly_served};
use crate::engine::table::Run;
use crate::engine::transaction::Job;
use crate::engine::{Host, command_timer};
use minium_base::resp::Reply;
use minium_keyspace::Db;

/// Replies with the redirection if they are not.
#[inline]
pub fn admits(
    host: &dyn Host,
    op: &Op,
    common: &Common,
    db: &mut Db<'_>,
    reply: &mut Reply,
) -> bool {
    let Some(map) = db.slot_map() else { return true };
    let words = common.requests.words(op.first_word as usize..op.end_word as usize);
    if is_plainly_served(map, op.command, words) || std::ptr::eq(op.command, &NO_COMMAND) {
        return true;
    }
    let job = matches!(op.command.run, Run::Prepared(_)).then(|| common.job_of(op));
    let cluster_flags = common.runs[usize::from(op.run)].cluster_flags;
    let outcome = check(host, map, db.config(), cluster_flags, Some(db), |visit| match job {
        Some(Job::Exec(transaction, _)) => transaction.for_each(visit),
        _ => visit(op.command, words),
    });
    let Err(error) = outcome else { return true };
    if let Some(Job::Exec(_, Some(watch))) = job {
        db.forget_watch(watch);
    }
    command_timer::rejected(Some(op.command), &error.text(op.command.name));
    error.write(op.command.name, reply);
    false
}
