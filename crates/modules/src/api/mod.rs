//! The interface's functions, a file for each area, under the names that modules ask for.

#![allow(non_snake_case, clippy::too_many_arguments)]

pub mod authentication;
pub mod blocking;
mod call_replies;
mod calls;
mod clients;
mod cluster;
mod collections;
mod command_info;
pub mod commands;
mod declined;
mod dictionaries;
pub mod events;
pub mod filters;
pub mod info;
mod io;
mod keys;
pub mod notifications;
mod replies;
mod scans;
pub mod server;
pub mod settings;
mod streams;
mod strings;
pub mod types;
pub mod users;
mod variadic;

use crate::ffi::Opaque;
use crate::module::Module;

const WORKING: &[&[(&str, Opaque)]] = &[
    authentication::FUNCTIONS,
    blocking::FUNCTIONS,
    call_replies::FUNCTIONS,
    calls::FUNCTIONS,
    clients::FUNCTIONS,
    cluster::FUNCTIONS,
    collections::FUNCTIONS,
    command_info::FUNCTIONS,
    commands::FUNCTIONS,
    dictionaries::FUNCTIONS,
    events::FUNCTIONS,
    filters::FUNCTIONS,
    info::FUNCTIONS,
    io::FUNCTIONS,
    keys::FUNCTIONS,
    crate::memory::FUNCTIONS,
    notifications::FUNCTIONS,
    replies::FUNCTIONS,
    scans::FUNCTIONS,
    server::FUNCTIONS,
    settings::FUNCTIONS,
    streams::FUNCTIONS,
    strings::FUNCTIONS,
    types::FUNCTIONS,
    users::FUNCTIONS,
    variadic::FUNCTIONS,
];

/// The names, without their prefix, of the functions that work and of those that decline.
pub fn functions() -> [Vec<&'static str>; 2] {
    [WORKING.concat(), declined::FUNCTIONS.into()].map(|all| all.iter().map(|it| it.0).collect())
}

pub fn find(name: &[u8]) -> Option<Opaque> {
    let mut all = WORKING.iter().copied().flatten().chain(declined::FUNCTIONS);
    all.find(|(own, _)| own.as_bytes() == name).map(|(_, function)| *function)
}

/// Drops all that a module has registered.
pub fn forget(module: &Module) {
    let areas = [
        authentication::forget,
        commands::forget,
        events::forget,
        filters::forget,
        info::forget,
        notifications::forget,
        server::forget,
        settings::forget,
        types::forget,
    ];
    areas.into_iter().for_each(|forget| forget(module));
}
