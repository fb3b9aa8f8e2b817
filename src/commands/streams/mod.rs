//! The stream commands, and the replies and errors that several of them share.

mod claim;
mod delete;
mod entries;
mod groups;
mod ids;
mod info;
mod producers;
mod read;
mod release;
mod visit;
mod write;

use crate::engine::prelude::*;
use crate::engine::table::quotable;
use minium_types::value::stream::{Entry, Group, Log, Stream};
use visit::Visit;

pub const COMMANDS: &[&[Command]] = &[
    write::COMMANDS,
    entries::COMMANDS,
    read::COMMANDS,
    groups::COMMANDS,
    claim::COMMANDS,
    release::COMMANDS,
    delete::COMMANDS,
    producers::COMMANDS,
    info::COMMANDS,
];

const CREATE_CONSUMER: Event = Event(Class::StreamState, "xgroup-createconsumer");

#[inline]
fn reply_entry(reply: &mut Reply, entry: Entry<'_>) {
    reply.array(2);
    reply_id_and_fields(reply, entry);
}

#[inline(always)]
fn reply_id_and_fields(reply: &mut Reply, entry: Entry<'_>) {
    let fields = entry.fields();
    ids::reply(reply, entry.id);
    reply.array(2 * fields.len());
    for (name, value) in fields {
        reply.bulk(name);
        reply.bulk(value);
    }
}

/// Writes an array with an element for each of `items`, and returns its length.
fn reply_each<T>(
    reply: &mut Reply,
    items: impl Iterator<Item = T>,
    mut write: impl FnMut(&mut Reply, T),
) -> usize {
    let (start, mut len) = (reply.mark(), 0);
    items.for_each(|item| {
        write(reply, item);
        len += 1;
    });
    reply.insert_at(start, |reply| reply.array(len));
    len
}

/// A COUNT or a LIMIT for which zero or less means no limit.
fn limit_from(count: i64) -> usize {
    if count > 0 { count as usize } else { usize::MAX }
}

/// Looks up a group to be changed. As in Redis, this counts as a read of the key.
fn group_mut<'a>(
    db: &'a mut Db<'_>,
    key: Key<'a>,
    name: &[u8],
) -> Result<Option<(&'a mut Group, &'a Log)>, Error> {
    db.inspect(key);
    Ok(db.get_mut::<Stream>(key)?.and_then(|stream| stream.group_mut(name)))
}

fn quoted(word: &[u8]) -> &[u8] {
    quotable(word, usize::MAX)
}

fn no_key_or_group(key: &[u8], group: &[u8], context: &str) -> Error {
    let (key, group, context) = (quoted(key), quoted(group), context.as_bytes());
    Error::joined(&[b"NOGROUP No such key '", key, b"' or consumer group '", group, b"'", context])
}

/// For a subcommand, whose key and group follow its name.
fn no_group(args: &Args<'_>) -> Error {
    let (key, group) = (quoted(args[2]), quoted(args[3]));
    Error::joined(&[b"NOGROUP No such consumer group '", group, b"' for key name '", key, b"'"])
}

fn subcommand_syntax(args: &Args<'_>) -> Error {
    Error::joined(&[
        b"ERR unknown subcommand or wrong number of arguments for '",
        args[1],
        b"'. Try ",
        &args[0].to_ascii_uppercase(),
        b" HELP.",
    ])
}
