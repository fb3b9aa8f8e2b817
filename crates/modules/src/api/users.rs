//! A module's own users, checks of access rules, and logging clients in.

use crate::agenda;
use crate::context::{Context, MaybeContext, Purpose, new_string};
use crate::ffi::{Array, Buffer, ERR, Handle, OK, Opaque, Out, Text, exports, ok_if, put, status};
use crate::interface::{Permission, User, host};
use crate::module::Module;
use crate::string::Str;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

type ChangeFn = extern "C" fn(u64, Opaque);

struct ModuleUser {
    name: Vec<u8>,
    /// `None` for one of the server's.
    rules: Mutex<Option<Vec<Vec<u8>>>>,
}

/// How a module has logged a client in.
struct Login {
    module: &'static Module,
    /// The `ModuleUser`, if it is one of the module's.
    user: Opaque,
    on_change: Option<(ChangeFn, Opaque)>,
}

static LOGINS: Mutex<BTreeMap<u64, Login>> = Mutex::new(BTreeMap::new());
static HAS_LOGINS: AtomicBool = AtomicBool::new(false);

impl ModuleUser {
    /// It is made anew, so that it knows the commands that there are now.
    fn current(&self) -> Option<User> {
        match &*self.rules.lock().unwrap() {
            Some(rules) => host().make_user(&self.name, rules).ok(),
            None => host().find_user(&self.name),
        }
    }

    fn add_rules(&self, more: impl Iterator<Item = Vec<u8>>) -> Result<(), String> {
        let own = &mut *self.rules.lock().unwrap();
        let old = own.as_ref().ok_or("The user is not the module's own")?;
        let rules = Vec::from_iter(old.iter().cloned().chain(more));
        let user = host().make_user(&self.name, &rules)?;
        *own = Some(rules);
        for client in clients_where(|login| login.user == Opaque::to(self)) {
            if !host().log_in(client, &user, false) {
                host().disconnect(client);
            }
        }
        Ok(())
    }

    fn permits(&self, permission: Permission<'_>) -> c_int {
        status(|| host().permits(&self.current().ok_or(libc::EACCES)?, permission))
    }
}

fn clients_where(test: impl Fn(&Login) -> bool) -> Vec<u64> {
    LOGINS.lock().unwrap().iter().filter(|(_, login)| test(login)).map(|(id, _)| *id).collect()
}

/// A client has gone, or has become another user.
#[inline]
pub fn end_login(client: u64) {
    if HAS_LOGINS.load(SeqCst)
        && let Some(login) = LOGINS.lock().unwrap().remove(&client)
        && let Login { module, on_change: Some((callback, data)), .. } = login
    {
        agenda::post(move || _ = module.run(|| callback(client, data)));
    }
}

fn log_in(
    context: &Context<'_>,
    user: Option<User>,
    login: Option<Login>,
    id: Out<'_, u64>,
) -> c_int {
    let (client, is_awaited) = (context.client, context.purpose == Purpose::Authentication);
    let Some(login) =
        login.filter(|_| user.is_some_and(|it| host().log_in(client, &it, is_awaited)))
    else {
        return ERR;
    };
    end_login(client);
    HAS_LOGINS.store(true, SeqCst);
    LOGINS.lock().unwrap().insert(client, login);
    context.has_logged_in.set(true);
    put(id, client);
    OK
}

extern "C" fn AuthenticateClientWithUser(
    context: &Context<'_>,
    user: &ModuleUser,
    on_change: Option<ChangeFn>,
    data: Opaque,
    id: Out<'_, u64>,
) -> c_int {
    let on_change = on_change.zip(Some(data));
    let login = context.module.map(|module| Login { module, user: Opaque::to(user), on_change });
    log_in(context, user.current(), login, id)
}

extern "C" fn AuthenticateClientWithACLUser(
    context: &Context<'_>,
    name: Buffer,
    len: usize,
    on_change: Option<ChangeFn>,
    data: Opaque,
    id: Out<'_, u64>,
) -> c_int {
    let on_change = on_change.zip(Some(data));
    let login = context.module.map(|module| Login { module, user: Opaque::NULL, on_change });
    log_in(context, host().find_user(name.take(len)), login, id)
}

extern "C" fn CreateModuleUser(name: Text) -> Handle<ModuleUser> {
    Handle::new(ModuleUser { name: name.bytes().into(), rules: Some(Vec::new()).into() })
}

extern "C" fn GetModuleUserFromUserName(name: Str) -> Option<Handle<ModuleUser>> {
    host()
        .find_user(&name)
        .map(|_| Handle::new(ModuleUser { name: name.to_vec(), rules: None.into() }))
}

extern "C" fn FreeModuleUser(user: Handle<ModuleUser>) -> c_int {
    if user.rules.lock().unwrap().is_some() {
        for client in clients_where(|login| login.user == user.opaque()) {
            end_login(client);
            host().disconnect(client);
        }
    }
    user.free();
    OK
}

extern "C" fn SetModuleUserACL(user: &ModuleUser, rule: Text) -> c_int {
    ok_if(user.add_rules([rule.bytes().into()].into_iter()).is_ok())
}

extern "C" fn SetModuleUserACLString(
    context: MaybeContext<'_>,
    user: &ModuleUser,
    rules: Text,
    error: Out<'_, Str>,
) -> c_int {
    let outcome = user.add_rules(rules.bytes().split(|&byte| byte == b' ').map(Vec::from));
    if let (Err(cause), Some(error)) = (&outcome, error) {
        error.write(new_string(context, cause.as_bytes()));
    }
    ok_if(outcome.is_ok())
}

extern "C" fn GetModuleUserACLString(user: &ModuleUser) -> Option<Str> {
    Some(Str::new(&host().describe_user(&user.current()?)))
}

extern "C" fn SetContextUser(context: &Context<'_>, user: Option<&ModuleUser>) {
    // One that has been deleted may do nothing.
    let nobody = |user: &ModuleUser| host().make_user(&user.name, &[]).ok();
    context.user.replace(user.and_then(|user| user.current().or_else(|| nobody(user))));
}

extern "C" fn ACLCheckCommandPermissions(
    user: &ModuleUser,
    words: Array<Str>,
    count: c_int,
) -> c_int {
    user.permits(Permission::Command(&Vec::from_iter(
        words.take(count).iter().map(|it| it.bytes()),
    )))
}

extern "C" fn ACLCheckKeyPermissions(user: &ModuleUser, name: Str, flags: c_int) -> c_int {
    const READS: c_int = 0b0001_0000;
    const WRITES: c_int = 0b1110_0000;
    if flags & !(READS | WRITES) != 0 {
        return status(|| Err(libc::EINVAL));
    }
    user.permits(Permission::Key {
        name: &name,
        reads: flags & READS != 0,
        writes: flags & WRITES != 0,
    })
}

extern "C" fn ACLCheckChannelPermissions(user: &ModuleUser, name: Str, flags: c_int) -> c_int {
    const PATTERN: c_int = 1;
    const UNSUBSCRIBE: c_int = 8;
    match flags {
        ..0 | 16.. => status(|| Err(libc::EINVAL)),
        _ if flags & UNSUBSCRIBE != 0 => OK,
        _ => user.permits(Permission::Channel { name: &name, is_pattern: flags & PATTERN != 0 }),
    }
}

fn log_refusal(context: &Context<'_>, user: &[u8], object: Str, reason: c_int) -> c_int {
    let is_known = (0..4).contains(&reason);
    ok_if(is_known.then(|| host().log_refusal(context.client, user, &object, reason)).is_some())
}

extern "C" fn ACLAddLogEntry(
    context: &Context<'_>,
    user: &ModuleUser,
    object: Str,
    reason: c_int,
) -> c_int {
    log_refusal(context, &user.name, object, reason)
}

extern "C" fn ACLAddLogEntryByUserName(
    context: &Context<'_>,
    user: Str,
    object: Str,
    reason: c_int,
) -> c_int {
    log_refusal(context, &user, object, reason)
}

exports![
    AuthenticateClientWithUser,
    AuthenticateClientWithACLUser,
    CreateModuleUser,
    GetModuleUserFromUserName,
    FreeModuleUser,
    SetModuleUserACL,
    SetModuleUserACLString,
    GetModuleUserACLString,
    SetContextUser,
    ACLCheckCommandPermissions,
    ACLCheckKeyPermissions,
    ACLCheckChannelPermissions,
    ACLAddLogEntry,
    ACLAddLogEntryByUserName,
];
