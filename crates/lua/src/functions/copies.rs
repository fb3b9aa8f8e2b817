//! A thread's own copies of the libraries that keep no state, so that their functions run in parallel.

use super::Function;
use super::engine::Engine;
use crate::budget::SpareSlot;
use crate::context::Origin;
use crate::interface::{Dispatcher, Failure, Inputs};
use crate::interpreter::IDLE_HEAP;
use minium_base::memory::Account;
use minium_base::resp::Reply;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

struct Copies {
    engine: Engine,
    /// Each library, with its slot in that engine.
    libraries: Vec<(Arc<Origin>, i32)>,
}

thread_local! {
    static COPIES: Cell<Option<Box<Copies>>> = const { Cell::new(None) };
    /// Where they wait instead, if their heap has grown. They are loaded again if they have gone.
    static SPARE_COPIES: SpareSlot<Box<Copies>> = SpareSlot::new();
}

/// Like `Functions::run`, for a function whose traits say that it is confined.
pub fn run_in_copy(
    function: &Function,
    inputs: Inputs<'_>,
    dispatcher: &mut dyn Dispatcher,
    reply: &mut Reply,
) -> Result<(), Failure> {
    let copies = COPIES.take().or_else(|| SPARE_COPIES.with(SpareSlot::take));
    let is_own = |(origin, _): &&(Arc<Origin>, i32)| Arc::ptr_eq(origin, &function.origin);
    let found = copies.iter().flat_map(|it| &it.libraries).find(is_own).map(|&(_, slot)| slot);
    let (mut copies, slot) = match (copies, found) {
        (Some(copies), Some(slot)) => (copies, slot),
        (copies, _) => load(copies, &function.origin)?,
    };
    let outcome = copies.engine.run(function, slot, inputs, dispatcher, reply);
    if copies.engine.interpreter.lua().heap_bytes() <= IDLE_HEAP {
        COPIES.set(Some(copies));
    } else {
        SPARE_COPIES.with(|spare| spare.put(copies));
    }
    outcome
}

/// Begins anew if any of the copies is of a library that has gone.
#[cold]
fn load(old: Option<Box<Copies>>, origin: &Arc<Origin>) -> Result<(Box<Copies>, i32), Failure> {
    let _account = Account::Scripts.enter();
    let mut copies = match old {
        Some(old) if old.libraries.iter().all(|(it, _)| it.is_loaded.load(Relaxed)) => old,
        stale => {
            stale.into_iter().for_each(|stale| stale.engine.interpreter.retire());
            Box::new(Copies {
                engine: Engine::new(Arc::clone(&origin.json)),
                libraries: Vec::new(),
            })
        }
    };
    let slot = copies.engine.load(&origin.source, origin.code_start)?.slot;
    copies.libraries.push((Arc::clone(origin), slot));
    Ok((copies, slot))
}
