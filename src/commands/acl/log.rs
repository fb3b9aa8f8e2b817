//! ACL LOG: the latest refusals.

use crate::acl::Refusal;

use crate::engine::Client;
use crate::engine::prelude::*;

pub fn log(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let entries = &mut client.host.server_state().refusals.lock().unwrap().entries;
    let wanted = match args.from(2) {
        [] => 10,
        [word] if word.is("reset") => {
            entries.clear();
            reply.ok();
            return Ok(());
        }
        [count] => count.integer()?.try_into().unwrap_or(0),
        _ => return Err(Error::subcommand_syntax(args)),
    };
    reply.array(entries.len().min(wanted));
    for entry in entries.iter().take(wanted) {
        let Refusal { reason, context, object, username } = &entry.refusal;
        reply.map(10);
        reply.text("count");
        reply.count(entry.count);
        ["reason", reason.name(), "context", context.name()]
            .into_iter()
            .for_each(|it| reply.text(it));
        [&b"object"[..], object, b"username", username].into_iter().for_each(|it| reply.bulk(it));
        reply.text("age-seconds");
        reply.double((client.host.now() - entry.last_at) as f64 / 1000.0);
        ["client-info", &entry.client].into_iter().for_each(|text| reply.text(text));
        for (name, number) in [
            ("entry-id", entry.id as i64),
            ("timestamp-created", entry.first_at),
            ("timestamp-last-updated", entry.last_at),
        ] {
            reply.text(name);
            reply.integer(number);
        }
    }
    Ok(())
}
