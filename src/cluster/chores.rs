//! The `slots` thread.

use super::{commands, slot_migration, trim};
use crate::engine::membership::Chore;
use crate::engine::{BackgroundHost, command_timer};
use std::sync::Arc;

pub fn run(host: &Arc<dyn BackgroundHost>) {
    let membership = host.server_state().cluster.as_ref().expect("it was prepared");
    command_timer::attach(host.server_state());
    let mut trim = None;
    loop {
        match membership.next_chore(trim::advance(&**host, &mut trim)) {
            None | Some(Chore::Trim) => {}
            Some(Chore::CountMemory(waiter)) => commands::count_memory(&**host, &waiter),
            Some(Chore::Migrate(migration, part)) => slot_migration::spawn(host, migration, part),
        }
    }
}
