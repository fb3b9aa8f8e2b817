//! The set commands.

mod algebra;
mod membership;
mod random;

use crate::engine::prelude::*;
use minium_types::value::set::{Element, Set};

pub const COMMANDS: &[&[Command]] = &[membership::COMMANDS, random::COMMANDS, algebra::COMMANDS];

const fn event(name: &'static str) -> Event {
    Event(Class::Set, name)
}

#[inline(always)]
fn write_member(reply: &mut Reply, member: Element<'_>) {
    match member {
        Element::Integer(number) => reply.bulk_i64(number),
        Element::Text(text) => reply.bulk(text),
    }
}

fn write_set(reply: &mut Reply, set: &Set) {
    reply.set(set.len());
    set.iter().for_each(|member| write_member(reply, member));
}
