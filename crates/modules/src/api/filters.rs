//! Filters, which may rewrite any command before it is looked up.

use crate::context::Context;
use crate::ffi::{Opaque, exports, ok_if};
use crate::hooks::{self, Need};
use crate::interface::host;
use crate::module::Module;
use crate::string::{Held, Str};
use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

const NOT_ITS_OWN: c_int = 1;
/// The client id of a call that a script, a timer or a thread has made.
const NO_CONNECTION: u64 = u64::MAX - 1;

struct Filter {
    module: &'static Module,
    callback: extern "C" fn(&Request),
    flags: c_int,
}

struct Request {
    words: RefCell<Vec<Held>>,
    client: u64,
    is_changed: Cell<bool>,
}

static FILTERS: Mutex<Vec<Arc<Filter>>> = Mutex::new(Vec::new());
static HAS_FILTERS: AtomicBool = AtomicBool::new(false);

fn edit<T>(edit: impl FnOnce(&mut Vec<Arc<Filter>>) -> T) -> T {
    let filters = &mut *FILTERS.lock().unwrap();
    let outcome = edit(filters);
    HAS_FILTERS.store(!filters.is_empty(), SeqCst);
    hooks::set_need(Need::Filters, (!filters.is_empty()).into());
    host().set_filtered(!filters.is_empty());
    outcome
}

pub fn forget(module: &Module) {
    edit(|filters| filters.retain(|filter| filter.module != module));
}

pub fn count(module: &Module) -> usize {
    FILTERS.lock().unwrap().iter().filter(|filter| filter.module == module).count()
}

/// The words that are to run in place of these, if a filter has changed them.
#[inline]
pub fn filter(words: &[&[u8]], client: u64) -> Option<Vec<Vec<u8>>> {
    if HAS_FILTERS.load(SeqCst) { apply(words, client) } else { None }
}

#[cold]
fn apply(words: &[&[u8]], client: u64) -> Option<Vec<Vec<u8>>> {
    let words = RefCell::new(words.iter().map(|word| Held::new(word)).collect());
    let (request, filters) =
        (Request { words, client, is_changed: false.into() }, FILTERS.lock().unwrap().clone());
    for Filter { module, callback, flags } in filters.iter().map(|filter| &**filter) {
        if flags & NOT_ITS_OWN == 0 || module.calls.load(SeqCst) == 0 {
            module.run_anywhere(|| callback(&request));
        }
    }
    let words = request.words.into_inner();
    (request.is_changed.get() && !words.is_empty())
        .then(|| words.iter().map(|word| word.to_vec()).collect())
}

impl Request {
    /// `spare` says how far beyond the last word the position may be.
    fn edit(&self, at: c_int, spare: usize, edit: impl FnOnce(&mut Vec<Held>, usize)) -> c_int {
        let words = &mut *self.words.borrow_mut();
        let at = usize::try_from(at).ok().filter(|&at| at < words.len() + spare);
        self.is_changed.set(true);
        ok_if(at.map(|at| edit(words, at)).is_some())
    }
}

extern "C" fn RegisterCommandFilter(
    context: &Context<'_>,
    callback: extern "C" fn(&Request),
    flags: c_int,
) -> Opaque {
    let Some(module) = context.module else { return Opaque::NULL };
    let filter = Arc::new(Filter { module, callback, flags });
    edit(|filters| filters.push(Arc::clone(&filter)));
    Opaque::to(&*filter)
}

extern "C" fn UnregisterCommandFilter(context: &Context<'_>, filter: Opaque) -> c_int {
    let is_it =
        |it: &mut Arc<Filter>| Opaque::to(&**it) == filter && Some(it.module) == context.module;
    ok_if(edit(|filters| filters.extract_if(.., is_it).count()) > 0)
}

extern "C" fn CommandFilterArgsCount(request: &Request) -> c_int {
    request.words.borrow().len() as c_int
}

extern "C" fn CommandFilterArgGet(request: &Request, at: c_int) -> Option<Str> {
    Some(request.words.borrow().get(usize::try_from(at).ok()?)?.0)
}

extern "C" fn CommandFilterArgInsert(request: &Request, at: c_int, word: Str) -> c_int {
    request.edit(at, 1, |words, at| words.insert(at, Held(word)))
}

extern "C" fn CommandFilterArgReplace(request: &Request, at: c_int, word: Str) -> c_int {
    request.edit(at, 0, |words, at| words[at] = Held(word))
}

extern "C" fn CommandFilterArgDelete(request: &Request, at: c_int) -> c_int {
    request.edit(at, 0, |words, at| drop(words.remove(at)))
}

extern "C" fn CommandFilterGetClientId(request: &Request) -> u64 {
    // To a module, 0 means that there is no such client.
    if request.client == 0 { NO_CONNECTION } else { request.client }
}

exports![
    RegisterCommandFilter,
    UnregisterCommandFilter,
    CommandFilterArgsCount,
    CommandFilterArgGet,
    CommandFilterArgInsert,
    CommandFilterArgReplace,
    CommandFilterArgDelete,
    CommandFilterGetClientId,
];
