//! CLUSTER FLUSHSLOT and TRIMSLOTS, which delete the keys of whole slots.

use super::{membership, parse_slot, parse_slots, refusal};
use crate::cluster::decisions::install;
use crate::engine::Client;
use crate::engine::prelude::*;
use minium_base::slots::{SLOTS, SlotSet};

pub fn flush_slot(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    membership(client)?;
    if args.len() > 4 {
        return Err(Error::subcommand_syntax(args));
    }
    let slot = parse_slot(args[2])?;
    if args.get(3).is_some_and(|mode| !mode.is("sync") && !mode.is("async")) {
        return Err(Error::SYNTAX);
    }
    let slots = SlotSet::from_iter([slot]);
    cancel_imports(client, &slots)?;
    db.empty_slots(&slots, Event::DEL);
    reply.ok();
    Ok(())
}

pub fn trim_slots(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    membership(client)?;
    if !args[1].is("ranges") {
        return Err(Error::Fixed("ERR missing ranges argument"));
    }
    let count = args[2].integer()?;
    if !(1..=SLOTS as i64).contains(&count) || args.len() != 3 + 2 * count as usize {
        return Err(Error::Fixed("ERR invalid number of ranges"));
    }
    let slots = parse_slots(args.from(3), 2)?;
    // A primary's stream, or a log, tells of a time when the slots may have been another's.
    if let Some(map) = db.slot_map().filter(|_| !db.is_replaying())
        && let Some(slot) = slots.iter().find(|&it| map.serves(it) || map.importing.contains(it))
    {
        return Err(refusal(format!("the slot {slot} is served by this node")));
    }
    cancel_imports(client, &slots)?;
    if db.is_replaying() || db.is_following() {
        // What comes next in the stream may be new keys of the same slots.
        db.empty_slots(&slots, Event::LOST_WITH_SLOT);
    } else {
        let in_use = &slots & &db.slots_in_use();
        membership(client)?.lock(client.host).mark_lost(&in_use);
        install(client.host, db);
        client.host.wake_bus();
    }
    reply.ok();
    Ok(())
}

fn cancel_imports(client: &Client<'_>, slots: &SlotSet) -> Outcome {
    for migration in membership(client)?.migrations.active() {
        if migration.is_import && migration.slots.overlaps(slots) {
            migration.cancel("the deletion of its keys", client.host.now());
        }
    }
    Ok(())
}
