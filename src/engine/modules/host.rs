//! What the server does for modules from any thread, and the loading of those in its settings.

use crate::acl::{Access, Context, Login, Reason, Refusal, User};
use crate::engine::replication::Stage;
use crate::engine::restrictions::Restrictions;
use crate::engine::table::flags::COMMAND_FLAGS;
use crate::engine::{BackgroundHost, Caller, ClientInfo, Host, Origin, StreamChunk};
use crate::engine::{client_list, permission, table};
use minium_base::config::Config;
use minium_keyspace::{Db, ShardSet};
use minium_modules::{self as modules, Event, Link, Permission, Standing, authentication};
use minium_types::rdb::module::AUXILIARY_LOADER;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock, mpsc};

type Work = Box<dyn FnOnce(&mut Caller<'_>, &mut Db<'_>) + Send>;

/// Work that needs a `Caller` and every shard.
struct Section(Mutex<Option<Work>>);

impl StreamChunk for Section {
    fn shards(&self) -> ShardSet {
        ShardSet::default()
    }

    fn has_section(&self) -> bool {
        true
    }

    fn apply(self: Arc<Self>, caller: &mut Caller<'_>, db: &mut Db<'_>) {
        let work = self.0.lock().unwrap().take().expect("a section runs once");
        work(caller, db);
    }
}

static SERVER: OnceLock<Arc<dyn BackgroundHost>> = OnceLock::new();

/// Modules' timers and threads wait out a take-over's pause, since their writes would reach only one
/// of the two processes.
static HELD_JOBS: Mutex<Vec<modules::Job>> = Mutex::new(Vec::new());

fn post_job(job: modules::Job) {
    post(|caller, db| match caller.host().server_state().mode().pause.is_for_takeover {
        true => HELD_JOBS.lock().unwrap().push(job),
        false => caller.run_job(db, job),
    });
}

/// Call it once that pause is over.
pub fn resume_jobs() {
    let jobs = std::mem::take(&mut *HELD_JOBS.lock().unwrap());
    jobs.into_iter().for_each(post_job);
}

pub(super) fn post(work: impl FnOnce(&mut Caller<'_>, &mut Db<'_>) + Send + 'static) {
    SERVER.wait().apply_chunk(Arc::new(Section(Mutex::new(Some(Box::new(work))))));
}

/// Whom a module's calls come from, where they need a connection and have none.
pub(super) fn stand_in(host: &dyn Host) -> Arc<ClientInfo> {
    let totals = &host.server_state().client_totals;
    Arc::new(ClientInfo::new(Origin::nowhere(host.now()), 0, Login::new(host.users()), totals))
}

/// What can be found wrong with the modules' lines without running their code.
pub fn check(config: &Config) -> Result<(), String> {
    let source = &config.source;
    if config.is_sentinel() && !source.modules.is_empty() {
        return Err("A sentinel cannot load modules".into());
    }
    if let Some((name, _)) = source.module_settings.first().filter(|_| source.modules.is_empty()) {
        return Err(unclaimed(name));
    }
    // The system's loader searches for a name with no slash.
    let paths = source.modules.iter().map(|line| &line[0]).filter(|path| path.contains(&b'/'));
    paths.map(|path| Path::new(OsStr::from_bytes(path))).try_for_each(|path| {
        let failure = |error| format!("Could not load the module {}: {error}", path.display());
        path.metadata().map(drop).map_err(failure)
    })
}

fn unclaimed(name: &[u8]) -> String {
    format!("'{}' is no directive, and no loaded module has such a setting", name.escape_ascii())
}

/// Call it once the workers run, and before any data is loaded.
pub fn start(host: Arc<dyn BackgroundHost>) -> Result<(), String> {
    let host = SERVER.get_or_init(|| host);
    modules::attach(Box::new(Attached(&**host)));
    AUXILIARY_LOADER.get_or_init(|| modules::load_auxiliary);
    let (config, (report, outcome)) = (host.config(), mpsc::channel());
    check(&config)?;
    if config.source.modules.is_empty() {
        return Ok(());
    }
    modules::Stage::Starting.begin();
    post(move |caller, db| {
        let mut load_all = || {
            modules::offer_settings(config.source.module_settings.clone());
            config
                .source
                .modules
                .iter()
                .try_for_each(|line| super::load(caller, db, line, false))?;
            if let Some((name, _)) = modules::offer_settings(Vec::new()).first() {
                return Err(unclaimed(name));
            }
            super::follow_changes(caller.host());
            caller.host().users().load(&config).inspect(|()| caller.host().spread_new_rules())
        };
        _ = report.send(load_all());
    });
    outcome.recv().expect("the workers are running")
}

fn describe(host: &dyn Host, client_info: &ClientInfo) -> modules::Client {
    let (flags, user) = (
        client_list::flags(client_info, host),
        Arc::clone(client_info.login.lock().unwrap().user()),
    );
    let (origin, profile) = (&client_info.origin, client_info.profile.lock().unwrap());
    modules::Client {
        name: profile.name.clone(),
        address: origin.address.clone(),
        db: profile.db,
        user_name: user.name.to_vec(),
        user,
        flags,
        is_tls: origin.is_tls,
    }
}

/// A connection has begun, or `has_left`.
#[inline]
pub fn note_client(host: &dyn Host, client_info: &ClientInfo, has_left: bool) {
    let id = client_info.owner.id;
    if has_left {
        authentication::end_login(id);
        authentication::drop_case(id);
    }
    if modules::events::wants_clients() {
        modules::events::post(Event::Client { id, client: describe(host, client_info), has_left });
    }
}

pub(super) fn user_of(user: &modules::User) -> Arc<User> {
    Arc::clone(user).downcast().expect("a module has its users from here")
}

pub(super) fn find_client(host: &dyn Host, id: u64) -> Option<Arc<ClientInfo>> {
    host.server_state().clients.lock().unwrap().get(&id).cloned()
}

struct Attached(&'static dyn BackgroundHost);

impl modules::Host for Attached {
    fn post(&self, job: modules::Job) {
        post_job(job);
    }

    fn config(&self) -> Arc<Config> {
        self.0.config()
    }

    fn standing(&self) -> Standing {
        let (state, config) = (self.0.server_state(), self.0.config());
        let link = state.mode().is_replica().then(|| match state.replication.state().link.stage {
            Stage::Up => Link::Online,
            Stage::Syncing => Link::Transferring,
            _ => Link::Connecting,
        });
        Standing {
            is_loading: state.persistence.is_loading(),
            is_saving: state.persistence.is_saving(),
            is_full: config.maxmemory > 0 && state.keyspace.memory_limit.is_full(&config),
            is_paused: state.mode().pause.is_on(),
            link,
        }
    }

    fn set_filtered(&self, is_filtered: bool) {
        self.0.server_state().restrictions.set(Restrictions::FILTERED, is_filtered);
    }

    fn has_command(&self, name: &[u8]) -> bool {
        table::find(name).or_else(|| table::find_original(name)).is_some()
    }

    fn categories(&self) -> (Vec<&'static str>, usize) {
        let names = COMMAND_FLAGS.0.iter().filter_map(|flag| flag.strip_prefix('@'));
        (names.collect(), u64::BITS as usize - COMMAND_FLAGS.0.len())
    }

    fn keys_of(&self, words: &[&[u8]]) -> Result<Vec<(usize, u64)>, i32> {
        let (command, mut keys) = (resolve(words)?, Vec::new());
        command.for_each_key(words, |at| keys.push((at, command.key_flags(words, at))));
        Ok(keys)
    }

    fn client(&self, id: u64) -> Option<modules::Client> {
        find_client(self.0, id).map(|client_info| describe(self.0, &client_info))
    }

    fn name_client(&self, id: u64, name: &str) -> bool {
        find_client(self.0, id).map(|it| it.profile.lock().unwrap().name = name.into()).is_some()
    }

    fn disconnect(&self, id: u64) -> bool {
        let dismiss = |client_info: Arc<ClientInfo>| {
            client_info.is_dismissed.store(true, SeqCst);
            self.0.spread_new_rules();
        };
        find_client(self.0, id).map(dismiss).is_some()
    }

    fn log_in(&self, client: u64, user: &modules::User, is_awaited: bool) -> bool {
        let user = user_of(user);
        let Some(client_info) = find_client(self.0, client).filter(|_| user.is_enabled()) else {
            return false;
        };
        *client_info.login.lock().unwrap() = Login::vouched_for(user);
        if !is_awaited {
            self.0.spread_new_rules();
        }
        true
    }

    fn find_user(&self, name: &[u8]) -> Option<modules::User> {
        Some(self.0.users().get(name)?)
    }

    fn make_user(&self, name: &[u8], rules: &[Vec<u8>]) -> Result<modules::User, String> {
        match self.0.users().unlisted(name, rules, &self.0.config()) {
            Ok(user) => Ok(Arc::new(user)),
            Err(bad) => Err(format!(
                "Error in ACL SETUSER modifier '{}': {}",
                bad.rule.escape_ascii(),
                bad.cause.text()
            )),
        }
    }

    fn describe_user(&self, user: &modules::User) -> Vec<u8> {
        user_of(user).describe()[2..].join(&b' ')
    }

    fn permits(&self, user: &modules::User, permission: Permission<'_>) -> Result<(), i32> {
        let user = user_of(user);
        let is_allowed = match permission {
            Permission::Command(words) => {
                permission::check(&user, 0, resolve(words)?, words).is_ok()
            }
            Permission::Key { name, reads, writes } => {
                user.selectors().any(|it| it.keys.allow(name, Access::new(reads, writes)))
            }
            Permission::Channel { name, is_pattern: true } => {
                user.selectors().any(|it| it.channels.allow_pattern(name))
            }
            Permission::Channel { name, .. } => user.selectors().any(|it| it.channels.allow(name)),
        };
        if is_allowed { Ok(()) } else { Err(libc::EACCES) }
    }

    fn log_refusal(&self, client: u64, user: &[u8], object: &[u8], reason: i32) {
        let reason = [Reason::Auth, Reason::Command, Reason::Key, Reason::Channel][reason as usize];
        let client_info = find_client(self.0, client).unwrap_or_else(|| stand_in(self.0));
        permission::record_refusal(
            self.0,
            &client_info,
            Refusal::new(reason, Context::Module, object, user),
        );
    }
}

fn resolve(words: &[&[u8]]) -> Result<&'static table::Command, i32> {
    let command = words.first().and_then(|_| table::resolve(words).ok()).ok_or(libc::ENOENT)?;
    if command.accepts(words.len()) { Ok(command) } else { Err(libc::EINVAL) }
}
