//! A safe interface to Lua's C one. mlua's safe callbacks cost ten times as much.
//!
//! Lua has three rules that types cannot state, and `overrides.h` keeps each of them:
//!
//! - An index must be valid, a table must be one, and a push must have room: 20 values, or what
//!   [`Lua::reserve`] made. Each call checks that, and a breach stops the process as a panic does.
//! - An error is a `longjmp`, which must skip no destructor. So nothing here raises: tables are read
//!   and written raw, and a native returns [`Raised`], to be thrown once its frames are gone. A throw
//!   from anywhere else under a native stops the process.
//! - A string may be freed once it leaves the stack. One whose bytes are borrowed is pinned until the
//!   native returns, or until [`State::end_run`], and the borrow can last no longer.
//!
//! Memory past the limit is refused by a throw where Lua's own code asks for it. A native cannot be
//! left that way, so it is marked as exhausted: large values are dropped from then on, and it ends
//! in an error whatever it returns.

mod attached;
mod overrides;
mod stack;
mod state;

pub use stack::{
    ALL_RESULTS, GLOBALS, Lua, NO_MEMORY, Native, REGISTRY, Raised, Returns, Type, native, upvalue,
};
pub use state::State;
