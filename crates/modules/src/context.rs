//! The context that nearly every function of the interface takes.

use crate::block::Block;
use crate::definition::Definition;
use crate::ffi::{Handle, Opaque};
use crate::interface::User;
use crate::module::Module;
use crate::output::Output;
use crate::string::{Held, Str};
use minium_base::log;
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Instant;

/// Why the module is being called.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Command,
    KeyPositions,
    ChannelPositions,
    BlockedReply,
    BlockedTimeout,
    Authentication,
    Other,
}

/// An object, and what frees it.
type Owned = (Opaque, fn(Opaque));

#[repr(C)]
pub struct Context<'a> {
    /// A module finds every other function through the first word of its first context.
    get_api: Opaque,
    /// A thread-safe context can be made without one.
    pub module: Option<&'static Module>,
    pub purpose: Purpose,
    pub db: Cell<usize>,
    /// 0 for none.
    pub client: u64,
    pub may_block: bool,
    pub command: Option<&'static Definition>,
    pub words: &'a [Held],
    /// The one that it has made, or is for.
    pub block: RefCell<Option<Arc<Block>>>,
    /// Replies go to the block's output, and not to this one's.
    pub is_thread_safe: bool,
    pub output: RefCell<Output>,
    pub ready_key: Option<Str>,
    /// Whose rules its calls are checked by, in place of the client's.
    pub user: RefCell<Option<User>>,
    /// What a request for positions has found, each with its flags.
    pub positions: RefCell<Vec<(usize, u64)>>,
    pub has_logged_in: Cell<bool>,
    pub yielding_since: Cell<Option<Instant>>,
    pub frees_automatically: Cell<bool>,
    owned: RefCell<SmallVec<[Owned; 4]>>,
}

thread_local! {
    /// The module whose callback has the newest context on this thread.
    pub static RUNNING: Cell<Option<&'static Module>> = const { Cell::new(None) };
}

impl Context<'_> {
    #[inline]
    pub fn new(module: Option<&'static Module>, db: usize) -> Self {
        Self {
            get_api: module.map_or(Opaque::NULL, |module| module.get_api),
            module,
            purpose: Purpose::Other,
            db: db.into(),
            client: 0,
            may_block: false,
            command: None,
            words: &[],
            block: RefCell::new(None),
            is_thread_safe: false,
            output: RefCell::default(),
            ready_key: None,
            user: RefCell::new(None),
            positions: RefCell::default(),
            has_logged_in: false.into(),
            yielding_since: None.into(),
            frees_automatically: false.into(),
            owned: RefCell::default(),
        }
    }

    /// Calls into its module, unless that has been unloaded.
    #[inline]
    pub fn run<T>(&self, callback: impl FnOnce(Opaque) -> T) -> Option<T> {
        let outer = RUNNING.replace(self.module);
        let outcome = self.module.and_then(|module| {
            module.run(|| {
                let outcome = callback(Opaque::to(self));
                self.free_owned();
                outcome
            })
        });
        RUNNING.set(outer);
        outcome
    }

    #[inline]
    pub fn write<T>(&self, write: impl FnOnce(&mut Output) -> T) -> T {
        if self.is_thread_safe
            && let Some(block) = &*self.block.borrow()
        {
            return write(&mut block.state().output);
        }
        write(&mut self.output.borrow_mut())
    }

    /// Its module, if that is being loaded.
    pub fn loading(&self) -> Option<&'static Module> {
        self.module.filter(|module| module.is_loading())
    }

    /// Has an object freed with the context, if the module has asked for that.
    #[inline]
    pub fn adopt(&self, object: Opaque, free: fn(Opaque)) {
        if self.frees_automatically.get() {
            self.own(object, free);
        }
    }

    /// Has an object freed with the context.
    #[inline]
    pub fn own(&self, object: Opaque, free: fn(Opaque)) {
        self.owned.borrow_mut().push((object, free));
    }

    /// Takes an object off those that it frees, and says whether it was among them.
    #[inline]
    pub fn disown(&self, object: Opaque) -> bool {
        // Several threads may use one context that owns nothing.
        if !self.frees_automatically.get() {
            return false;
        }
        let owned = &mut *self.owned.borrow_mut();
        // Modules free the newest or the oldest, so the search comes in from both ends.
        let ends = (0..owned.len().div_ceil(2)).flat_map(|index| [owned.len() - 1 - index, index]);
        let found = ends.into_iter().find(|&index| owned[index].0 == object);
        found.map(|index| owned.swap_remove(index)).is_some()
    }

    #[inline]
    fn free_owned(&self) {
        let next = || self.owned.borrow_mut().pop();
        while let Some((object, free)) = next() {
            free(object);
        }
    }

    pub fn warn(&self, message: &str) {
        log::warning(format_args!("<{}> {message}", self.module.map_or("module", Module::name)));
    }
}

impl Drop for Context<'_> {
    #[inline]
    fn drop(&mut self) {
        self.free_owned();
    }
}

/// Some functions take null for a context.
pub type MaybeContext<'a> = Option<&'a Context<'a>>;

/// Gives the module a reference that it must free, unless the context does.
#[inline]
pub fn give(context: MaybeContext<'_>, string: Str) -> Str {
    context.inspect(|it| it.adopt(string.opaque(), |string| Str::recover(string).release()));
    string
}

#[inline]
pub fn new_string(context: MaybeContext<'_>, text: &[u8]) -> Str {
    give(context, Str::new(text))
}

/// Likewise for any other object.
#[inline]
pub fn new_handle<T>(context: MaybeContext<'_>, value: T) -> Handle<T> {
    let handle = Handle::new(value);
    context.inspect(|it| it.adopt(handle.opaque(), |object| Handle::<T>::recover(object).free()));
    handle
}

#[inline]
pub fn free_handle<T>(context: MaybeContext<'_>, handle: Handle<T>) {
    context.inspect(|it| _ = it.disown(handle.opaque()));
    handle.free();
}
