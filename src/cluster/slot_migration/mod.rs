//! Atomic slot migration. Each migration has a thread on either node.
//!
//! Redis's protocol and Valkey's carry the same stream of commands, and differ in who calls whom. Each
//! word below follows `CLUSTER SYNCSLOTS`.
//!
//! ```text
//!          Redis: the target pulls                  Valkey: the source pushes
//!   source                          target   source                          target
//!     <-- SYNC id ranges ----------------      ---- ESTABLISH ... ranges ------>
//!     <== RDBCHANNEL id =================      ---- keys, SNAPSHOT-EOF -------->
//!     === keys, SNAPSHOT-EOF ===========>      ---- writes -------------------->
//!     --- writes ----------------------->      <--- REQUEST-PAUSE --------------
//!     <-- ACK state offset --------------      ---- last writes, PAUSED ------->
//!     --- last writes, STREAM-EOF ------>      <--- REQUEST-FAILOVER -----------
//!                                              ---- FAILOVER-GRANTED ---------->
//! ```
//!
//! The target then claims the slots on the bus. `===` is a second connection.

mod apply;
mod attempt;
mod export;
mod import;
mod safekeeping;
mod wire;

use crate::engine::slot_migrations::{Part, SlotMigration};
use crate::engine::{BackgroundHost, command_timer};
use attempt::{Attempt, lasting};
use minium_base::memory::Account;
use std::sync::Arc;

/// What a minium target says of itself, with `CONF CAPA`.
pub const MINIUM: &str = "minium";

/// No worker may call it, since the new thread would share that one's processor.
pub fn spawn(host: &Arc<dyn BackgroundHost>, migration: Arc<SlotMigration>, part: Part) {
    let attempt = Attempt { host: Arc::clone(host), migration };
    let own = attempt.clone();
    let run = move || {
        let _account = Account::Journal.enter();
        command_timer::attach(own.host.server_state());
        own.log("has begun");
        own.end(match part {
            Part::Pull => import::pull(&own),
            Part::Serve { arrivals, is_to_minium } => export::serve(&own, arrivals, is_to_minium),
            Part::Push => export::push(&own),
            Part::Accept { arrivals, user } => import::accept(&own, arrivals, user),
        });
    };
    if let Err(error) = std::thread::Builder::new().name("slot-migration".into()).spawn(run) {
        attempt.end(Err(lasting(error)));
    }
}
