//! Keeps glommio's panics from stopping the server.
//!
//! glommio panics where it could fail: if it cannot start a thread, call `statfs`, read `/sys` or enter
//! a ring. A panic cannot be caught in a release build, but it aborts only once the hook returns. So
//! a thread that is inside glommio has a fallback, which the hook calls and which never returns.

use std::cell::Cell;
use std::fmt::Display;
use std::rc::Rc;

/// It is told the cause. Nothing on the thread's stack is dropped, so no guard there is released.
pub type Fallback = Rc<dyn Fn(&dyn Display)>;

thread_local! {
    static FALLBACK: Cell<Option<Fallback>> = const { Cell::new(None) };
}

/// For the panic hook to call first. It returns unless the panic is glommio's.
pub fn contain_panic(panic: &dyn Display) {
    if let Ok(Some(fallback)) = FALLBACK.try_with(Cell::take) {
        fallback(panic);
    }
}

pub fn with_fallback<T>(fallback: &Fallback, work: impl FnOnce() -> T) -> T {
    FALLBACK.set(Some(Rc::clone(fallback)));
    let result = work();
    FALLBACK.take();
    result
}
