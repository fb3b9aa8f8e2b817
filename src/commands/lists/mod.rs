//! The list commands.

mod ends;
mod inside;
mod moves;

use crate::engine::prelude::*;
use minium_base::UnixMs;
use minium_keyspace::waiters::Wait;
use minium_types::value::list::{End, LONGEST_ELEMENT, Limit, List};
use minium_types::value::{Collection, Kind, Value};
use std::ops::Range;

pub const COMMANDS: &[&[Command]] = &[ends::COMMANDS, inside::COMMANDS, moves::COMMANDS];

const POPPED: &str = "RW access delete";
const ENDS: [(&str, End); 2] = [("left", End::Front), ("right", End::Back)];

/// An end, as a const parameter.
const LEFT: bool = true;
const RIGHT: bool = false;

const fn end(is_left: bool) -> End {
    if is_left { End::Front } else { End::Back }
}

const fn event(name: &'static str) -> Event {
    Event(Class::List, name)
}

fn pushed(end: End) -> Event {
    event(if end == End::Front { "lpush" } else { "rpush" })
}

fn popped(end: End) -> Event {
    event(if end == End::Front { "lpop" } else { "rpop" })
}

#[inline(always)]
fn limit(db: &Db<'_>) -> Limit {
    Limit::of(db.config())
}

#[inline(always)]
pub(super) fn storable(element: &[u8]) -> Result<&[u8], Error> {
    if element.len() > LONGEST_ELEMENT {
        Err(Error::Fixed("ERR Element too large"))
    } else {
        Ok(element)
    }
}

fn wait(keys: Range<usize>, deadline: Option<UnixMs>) -> Outcome {
    Err(Wait::new(keys, Kind::List, deadline).into())
}

fn prefetch<const IS_LEFT: bool>(value: &Value, _: &[&[u8]], round: u8) {
    if let Some(list) = List::of(value) {
        list.prefetch(end(IS_LEFT), round);
    }
}
