//! The C interface that Redis and Valkey give their modules.
//!
//! The crate knows keys and values, and nothing of connections or the command table. It reaches
//! those through [`Server`], where shards are held, and [`Host`], from anywhere. `scope` says who
//! may run a module's code, and `ffi` what is assumed of a module.

mod agenda;
mod api;
mod block;
mod context;
pub mod definition;
mod ffi;
mod hooks;
mod interface;
mod loader;
#[allow(non_snake_case)]
mod memory;
mod missing;
mod module;
mod output;
mod scope;
mod stage;
mod string;
mod waiting;

pub use agenda::run_due;
pub use api::commands::{Ran, categories, definitions};
pub use api::events::{Event, Loading, Saving};
pub use api::filters::filter;
pub use api::functions;
pub use api::notifications::{is_unsettled, notify, settle};
pub use api::types::{load_auxiliary, prefetch, save_auxiliary};
pub use hooks::{interest, subscribed};
pub use interface::{Call, Called, Client, Ending, Failure, Host, Job, Link, Nesting};
pub use interface::{Permission, Server, Standing, User, attach};
pub use loader::{load, offer_settings, unload};
pub use module::{Module, has_types, loaded};
pub use scope::enter;
pub use stage::Stage;

/// Clients that modules have blocked, by their blocks' ids.
pub mod blocks {
    pub use crate::api::blocking::{abandon, can_time_out, time_out_now};
}

pub mod authentication {
    pub use crate::api::authentication::{
        Trial, Verdict, drop_case, has_judges, try_case, verdict,
    };
    pub use crate::api::users::end_login;
}

pub mod events {
    pub use crate::api::events::{fire, pause, post, wants_clients};
}

pub mod info {
    pub use crate::api::info::{sections, summary};
}

pub mod settings {
    pub use crate::api::settings::{Assignment, changed, get, is_secret, is_setting, set};
}

/// Tells modules of an event now. Every shard is held.
pub fn fire(server: &mut dyn Server, event: &Event<'_>) {
    use waiting::{Signal, signal_all};
    match *event {
        Event::Swap(first, second) => {
            api::types::swap_databases(first, second);
            signal_all(|db| db == first || db == second, Signal::Ready);
        }
        Event::Flush { db, has_ended: true, .. } => {
            signal_all(|own| db.is_none_or(|db| db == own), Signal::Removed)
        }
        // There was no file, or a sync failed before its snapshot came.
        Event::Loading(Loading::Ended | Loading::Failed) if !Stage::Loading.is_now() => {
            return Stage::Serving.begin();
        }
        Event::Loading(Loading::Ended | Loading::Failed) => Stage::Serving.begin(),
        Event::Loading(_) => Stage::Loading.begin(),
        _ => {}
    }
    enter(server, || {
        if matches!(event, Event::Loading(Loading::Ended)) {
            api::notifications::tell_loaded();
        }
        api::events::fire(event);
    });
    if is_unsettled() {
        server.db(0).effects.unsettled.set(true);
    }
}

/// What clients are told in place of a script's -BUSY, while it is a module that is busy.
pub fn busy_text() -> &'static std::sync::Mutex<Option<String>> {
    &api::server::BUSY_TEXT
}
