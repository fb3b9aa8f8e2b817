//! Modules that judge AUTH and HELLO.
//!
//! The command runs twice. The first time it leaves its credentials here and fails. The modules are
//! then asked, which may block the client, and the second time it takes their verdict.

use super::blocking::{self, Terms};
use crate::block::{Block, DataFn};
use crate::context::{Context, Purpose};
use crate::ffi::{OK, Opaque, exports};
use crate::interface::{Ending, Failure, Server};
use crate::module::Module;
use crate::scope::{self, with_server};
use crate::string::{Held, Str};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

type Judge = extern "C" fn(Opaque, Str, Str, &mut Option<Str>) -> c_int;

#[derive(Clone)]
pub enum Verdict {
    /// A module has logged the client in.
    Accepted,
    /// With the module's own error, if it gave one.
    Refused(Option<Vec<u8>>),
    /// The password decides.
    Abstained,
}

#[derive(Clone)]
struct Case {
    credentials: [Vec<u8>; 2],
    /// Those that have yet to be asked, the next last.
    judges: Vec<(&'static Module, Judge)>,
    verdict: Option<Verdict>,
    nanos: u64,
}

static JUDGES: Mutex<Vec<(&Module, Judge)>> = Mutex::new(Vec::new());
static HAS_JUDGES: AtomicBool = AtomicBool::new(false);
static CASES: Mutex<BTreeMap<u64, Case>> = Mutex::new(BTreeMap::new());

#[inline]
pub fn has_judges() -> bool {
    HAS_JUDGES.load(SeqCst)
}

fn edit(edit: impl FnOnce(&mut Vec<(&'static Module, Judge)>)) {
    let judges = &mut *JUDGES.lock().unwrap();
    edit(judges);
    HAS_JUDGES.store(!judges.is_empty(), SeqCst);
}

pub fn forget(module: &Module) {
    edit(|judges| judges.retain(|(own, _)| *own != module));
}

pub fn drop_case(client: u64) {
    if has_judges() {
        CASES.lock().unwrap().remove(&client);
    }
}

/// With the time that modules have measured. `None` if they have yet to be asked, by `try_case`.
pub fn verdict(client: u64, credentials: [&[u8]; 2]) -> Option<(Verdict, u64)> {
    if !has_judges() {
        return Some((Verdict::Abstained, 0));
    }
    let cases = &mut *CASES.lock().unwrap();
    let case = cases.remove(&client).filter(|case| case.credentials == credentials);
    let case = case.unwrap_or_else(|| {
        let (credentials, judges) = (credentials.map(Vec::from), JUDGES.lock().unwrap().clone());
        Case { credentials, judges, verdict: None, nanos: 0 }
    });
    let verdict = case.verdict.clone().map(|verdict| (verdict, case.nanos));
    if verdict.is_none() {
        cases.insert(client, case);
    }
    verdict
}

pub enum Trial {
    Decided,
    /// With the block's id.
    Blocked(u64),
    Failed(Vec<u8>),
}

/// `None` if the client has no case that is open. Every shard is held.
pub fn try_case(server: &mut dyn Server, client: u64, may_block: bool) -> Option<Trial> {
    let case = CASES.lock().unwrap().remove(&client).filter(|case| case.verdict.is_none())?;
    Some(scope::enter(server, || go_on(case, client, may_block)))
}

fn ask(context: &Context<'_>, judge: Judge, case: &Case) -> Option<Verdict> {
    let ([name, password], mut error) = (case.credentials.each_ref().map(|it| Held::new(it)), None);
    let mut text = None;
    let is_handled = context.run(|opaque| {
        let is_handled = judge(opaque, name.0, password.0, &mut error) == OK;
        text = error.map(|error| {
            context.disown(error.opaque());
            Held(error).to_vec()
        });
        is_handled
    });
    let verdict =
        if context.has_logged_in.get() { Verdict::Accepted } else { Verdict::Refused(text) };
    (is_handled == Some(true)).then_some(verdict)
}

fn go_on(mut case: Case, client: u64, may_block: bool) -> Trial {
    while case.verdict.is_none() {
        let Some((module, judge)) = case.judges.pop() else { break };
        let mut context = Context::new(Some(module), 0);
        (context.purpose, context.client, context.may_block) =
            (Purpose::Authentication, client, may_block);
        let verdict = ask(&context, judge, &case);
        if let Some(block) = context.block.take() {
            CASES.lock().unwrap().insert(client, case);
            return Trial::Blocked(block.id);
        }
        if let Some(Failure::Own(text)) = context.output.take().failure {
            return Trial::Failed(text);
        }
        case.verdict = verdict;
    }
    case.verdict.get_or_insert(Verdict::Abstained);
    CASES.lock().unwrap().insert(client, case);
    Trial::Decided
}

/// The module has let the client go, which is then left to run its command again.
fn resume(block: &Arc<Block>, judge: Option<Judge>) {
    let case = CASES.lock().unwrap().remove(&block.client);
    if let Some(mut case) = case {
        let (context, is_aborted) =
            (blocking::context_for(block, Purpose::Authentication), block.state().is_aborted);
        case.verdict = judge.filter(|_| !is_aborted).and_then(|judge| ask(&context, judge, &case));
        case.nanos += block.state().nanos;
        CASES.lock().unwrap().insert(block.client, case);
    }
    let ending =
        Ending { client: block.client, block: block.id, reply: None, failure: None, nanos: 0 };
    with_server(|server| server.end_wait(ending));
}

extern "C" fn RegisterAuthCallback(context: &Context<'_>, judge: Judge) {
    edit(|judges| judges.extend(context.module.map(|module| (module, judge))));
}

extern "C" fn BlockClientOnAuth(
    context: &Context<'_>,
    judge: Option<Judge>,
    free_data: Option<DataFn>,
) -> Opaque {
    if context.purpose != Purpose::Authentication {
        context.write(|it| it.error(b"ERR Module blocking client on auth when not currently undergoing module authentication"));
        return Opaque::NULL;
    }
    blocking::block(context, Terms { free_data, ..Terms::default() }).map_or(
        Opaque::NULL,
        |block| {
            block.state().sequel = Some(Box::new(move |block| resume(block, judge)));
            Opaque::to(&*block)
        },
    )
}

exports![RegisterAuthCallback, BlockClientOnAuth];
