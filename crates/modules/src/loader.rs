//! Loading and unloading shared objects. Every shard is held.

use crate::api::events::{self, Event};
use crate::api::settings::{self, Assignment};
use crate::api::{self, commands, types};
use crate::context::Context;
use crate::definition::CommandFn;
use crate::ffi::{Array, ERR, OK, Opaque, Out, Text, c_string, put};
use crate::interface::Server;
use crate::module::{self, Module};
use crate::string::Held;
use crate::{agenda, missing, scope};
use minium_base::log;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::{ffi::OsStrExt, fs::MetadataExt};
use std::sync::atomic::Ordering::SeqCst;

extern "C" fn get_api(name: Text, function: Out<'_, Opaque>) -> c_int {
    let full = name.bytes();
    let own = full.strip_prefix(b"RedisModule_").or(full.strip_prefix(b"ValkeyModule_"));
    let found = own.and_then(api::find).or((own == Some(b"GetApi")).then_some(GET_API));
    put(function, found.unwrap_or_else(|| missing::stand_in_for(name.string())));
    if found.is_some() { OK } else { ERR }
}

const GET_API: Opaque = Opaque(get_api as *mut c_void);

fn open(path: &[u8]) -> Result<Opaque, String> {
    // No file that the server itself writes is executable, so no client can supply the code.
    let about = std::fs::metadata(OsStr::from_bytes(path));
    if about.is_ok_and(|about| about.mode() & 0o111 == 0) {
        return Err("it does not have execute permissions".into());
    }
    // SAFETY: the operator has chosen to run this code.
    let library =
        unsafe { libc::dlopen(c_string(path).as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
    if library.is_null() {
        // SAFETY: it takes no arguments, and gives null or a C string.
        return Err(Text::at(Opaque(unsafe { libc::dlerror() }.cast())).string());
    }
    Ok(Opaque(library))
}

/// An entry point, under either prefix. `OnUnload` takes only the first of the arguments.
fn entry(library: Opaque, names: [&CStr; 2]) -> Option<CommandFn> {
    names.into_iter().find_map(|name| {
        // SAFETY: the library is open, and the interface gives these names this type.
        unsafe {
            std::mem::transmute::<*mut c_void, Option<CommandFn>>(libc::dlsym(
                library.0,
                name.as_ptr(),
            ))
        }
    })
}

fn close(module: &'static Module) {
    api::forget(module);
    agenda::forget(module);
    module::edit_list(|list| list.retain(|other| *other != module));
    scope::exclusively(|| module.is_gone.store(true, SeqCst));
    // Values that it made while it failed to load keep it open, though they are never freed.
    if !module.has_types.load(SeqCst) {
        // SAFETY: nothing calls a module that is gone.
        unsafe { libc::dlclose(module.library.0) };
    }
}

/// Leaves settings for the modules that are about to be loaded, and returns those that were not taken.
pub fn offer_settings(settings: Vec<Assignment>) -> Vec<Assignment> {
    std::mem::replace(&mut settings::GIVEN.lock().unwrap(), settings)
}

/// With `takes_all`, it fails if it leaves any of the settings on offer.
pub fn load(
    server: &mut dyn Server,
    path: &[u8],
    arguments: &[Vec<u8>],
    takes_all: bool,
) -> Result<(), String> {
    agenda::start().map_err(|error| error.to_string())?;
    let (library, categories) = (open(path)?, commands::categories().len());
    let module: &Module = Box::leak(Box::new(Module {
        path: path.into(),
        arguments: arguments.into(),
        library,
        get_api: GET_API,
        is_loading: true.into(),
        ..Module::default()
    }));
    let outcome = scope::enter(server, || scope::exclusively(|| start(module, takes_all)));
    module.is_loading.store(false, SeqCst);
    if outcome.is_err() {
        commands::keep_categories(categories);
        close(module);
        return outcome;
    }
    module::edit_list(|list| list.push(module));
    types::publish(module);
    log::notice(format_args!("Module '{}' loaded from {}", module.name(), path.escape_ascii()));
    scope::enter(server, || events::fire(&Event::Module { module, has_gone: false }));
    Ok(())
}

fn start(module: &'static Module, takes_all: bool) -> Result<(), String> {
    let on_load = entry(module.library, [c"ValkeyModule_OnLoad", c"RedisModule_OnLoad"]);
    let on_load = on_load.ok_or("it has no RedisModule_OnLoad")?;
    let arguments = Vec::from_iter(module.arguments.iter().map(|word| Held::new(word)));
    let (words, count) = (Array::of(&arguments).opaque(), arguments.len() as c_int);
    let run = || Context::new(Some(module), 0).run(|context| on_load(context, words, count));
    let (status, lacked) = missing::watch(run);
    let is_incomplete = std::mem::take(&mut *settings::IS_INCOMPLETE.lock().unwrap());
    let left = settings::GIVEN.lock().unwrap().first().filter(|_| takes_all).cloned();
    Err(if let Some(name) = lacked {
        format!("it needs {name}, which minium lacks")
    } else if status != Some(OK) || module.name.get().is_none() {
        "it failed to start, or is loaded already".into()
    } else if is_incomplete {
        "it has settings, and did not call LoadConfigs".into()
    } else if let Some((name, _)) = left {
        format!("it has no setting '{}'", name.escape_ascii())
    } else {
        return Ok(());
    })
}

/// An error is worded as in Redis's reply.
pub fn unload(server: &mut dyn Server, name: &[u8]) -> Result<(), &'static str> {
    let module = module::find(name).ok_or("no such module with that name")?;
    let obstacles = [
        (
            module.has_types.load(SeqCst),
            "the module exports one or more module-side data types, can't unload",
        ),
        (
            !module.users().is_empty(),
            "the module exports APIs used by other modules. Please unload them first and try again",
        ),
        (
            module.blocks.load(SeqCst) > 0,
            "the module has blocked clients. Please wait for them to be unblocked and try again",
        ),
        (
            agenda::has_timer(module),
            "the module holds timer that is not fired. Please stop the timer or wait until it fires.",
        ),
        (module.calls.load(SeqCst) > 0, "the module is running"),
    ];
    if let Some((_, cause)) = obstacles.into_iter().find(|(applies, _)| *applies) {
        return Err(cause);
    }
    scope::enter(server, || {
        let on_unload = entry(module.library, [c"ValkeyModule_OnUnload", c"RedisModule_OnUnload"]);
        let run = |it: CommandFn| {
            Context::new(Some(module), 0).run(|context| it(context, Opaque::NULL, 0))
        };
        if on_unload.and_then(run) == Some(ERR) {
            return Err("operation not possible.");
        }
        close(module);
        log::notice(format_args!("Module '{}' unloaded", module.name()));
        events::fire(&Event::Module { module, has_gone: true });
        Ok(())
    })
}
