//! Calling commands, and recording them for replicas and the append-only file.

use super::call_replies::CallReply;
use super::variadic::{Arguments, slices};
use super::{blocking, filters};
use crate::agenda::{self, Timer};
use crate::context::{Context, new_handle};
use crate::ffi::{ERR, Handle, OK, Opaque, Out, Text, exports, ok_if, put, set_errno};
use crate::interface::{Call, Called, host};
use crate::module::Module;
use crate::scope::{with_db, with_server};
use crate::waiting::{self, Waker};
use minium_base::Targets;
use minium_base::resp::Reply;
use minium_keyspace::waiters::Wait;
use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

type Handler = extern "C" fn(Opaque, Handle<CallReply>, Opaque);

fn targets_of(format: &[u8]) -> Targets {
    let has = |letter| format.contains(&letter);
    Targets::ALL.with(Targets::FILE, !has(b'A')).with(Targets::REPLICAS, !has(b'R'))
}

impl<'a> Call<'a> {
    /// One that is checked for nothing, and is not recorded.
    pub(crate) fn plain(words: &'a [&'a [u8]], db: usize) -> Self {
        Self {
            words,
            db,
            targets: Targets::default(),
            user: None,
            client: 0,
            is_scripted: false,
            is_read_only: false,
            obeys_maxmemory: false,
            is_dry_run: false,
            may_block: false,
        }
    }
}

/// Calls a command on the server's own behalf.
pub fn ask(call: &Call<'_>) -> Option<CallReply> {
    let mut reply = Reply::new(false);
    let called = with_server(|server| server.call(call, &mut reply))?;
    matches!(called, Called::Replied).then(|| CallReply::new(reply.bytes, None))
}

#[unsafe(no_mangle)]
extern "C" fn minium_call(
    context: &Context<'_>,
    name: Text,
    format: Text,
    arguments: Arguments,
) -> Option<Handle<CallReply>> {
    let has = |letter| format.bytes().contains(&letter);
    let refuse = |code, text: &[u8]| {
        let handle = (has(b'E') || has(b'D')).then(|| {
            let mut error = Reply::default();
            error.error(text);
            let mut reply = CallReply::new(error.bytes, Some(context));
            reply.is_refusal = true;
            new_handle(Some(context), reply)
        });
        set_errno(code);
        handle
    };
    let Some(mut words) = arguments.words(name, format) else {
        set_errno(libc::EBADF);
        return None;
    };
    let client_user = || Some(host().client(context.client)?.user);
    let user = has(b'C').then(|| context.user.borrow().clone().or_else(client_user));
    if let Some(None) = user {
        return refuse(
            libc::ENOTSUP,
            b"ERR cannot run as user, no user directly attached to context or context's client",
        );
    }
    // A count that every core wrote would keep a shard-safe module from scaling.
    let counted = context.module.filter(|module| !module.is_shard_safe());
    counted.inspect(|module| _ = module.calls.fetch_add(1, SeqCst));
    let filtered = filters::filter(&slices(&words), context.client);
    if let Some(filtered) = filtered {
        words = filtered.into_iter().map(Into::into).collect();
    }
    let call = Call {
        words: &slices(&words),
        db: context.db.get(),
        targets: if has(b'!') { targets_of(format.bytes()) } else { Targets::default() },
        user: user.flatten(),
        client: if context.is_thread_safe { 0 } else { context.client },
        is_scripted: has(b'S'),
        is_read_only: has(b'W'),
        obeys_maxmemory: has(b'M'),
        is_dry_run: has(b'D'),
        may_block: has(b'K') && counted.is_some(),
    };
    let mut reply = Reply::new(has(b'3') || has(b'0') && context.write(|it| it.reply.resp3));
    let called = with_server(|server| server.call(&call, &mut reply));
    counted.inspect(|module| _ = module.calls.fetch_sub(1, SeqCst));
    let reply = match (called, counted) {
        (Some(Called::Replied), _) => Some(CallReply::new(reply.bytes, Some(context))),
        (Some(Called::Allowed), _) => None,
        (Some(Called::Refused(code, text)), _) => return refuse(code, &text),
        (Some(Called::Blocked(wait)), Some(module)) => {
            Some(CallReply::promised(Promise::begin(module, &call, *wait, reply.resp3), context))
        }
        _ => return refuse(libc::ENOTSUP, b"ERR No command can be called from this callback"),
    };
    let handle = reply.map(|reply| new_handle(Some(context), reply));
    set_errno(0);
    handle
}

/// A call that has blocked. It is tried again whenever one of its keys changes.
struct Promise {
    id: u64,
    module: &'static Module,
    words: Vec<Vec<u8>>,
    keys: Vec<Vec<u8>>,
    db: usize,
    targets: Targets,
    resp3: bool,
    /// `None` once it is over.
    pending: Mutex<Option<Pending>>,
}

#[derive(Default)]
struct Pending {
    handler: Option<(Handler, Opaque)>,
    timer: Option<u64>,
    /// The command is a module's, which has blocked in its turn.
    block: Option<u64>,
}

impl Promise {
    fn begin(module: &'static Module, call: &Call<'_>, wait: Wait, resp3: bool) -> Arc<Self> {
        let mut words = Vec::from_iter(call.words.iter().map(|word| word.to_vec()));
        wait.rewrites.into_iter().for_each(|(at, word)| words[at] = word);
        let (id, keys, db) = (blocking::next_id(), words[wait.keys].to_vec(), call.db);
        let block = wait.module.map(|it| it.block);
        let pending = Mutex::new(Some(Pending { block, ..Pending::default() }));
        let promise =
            Arc::new(Self { id, module, words, keys, db, targets: call.targets, resp3, pending });
        module.blocks.fetch_add(1, SeqCst);
        let [first, second, third] = [(); _].map(|()| Arc::clone(&promise));
        if let Some(block) = block {
            blocking::redirect(block, Box::new(move |output| first.keep(output.reply.bytes)));
        }
        let waker: Waker = Arc::new(move |_, _, _| second.retry(true));
        waiting::add(id, db, &promise.keys, &waker);
        let left = wait.deadline.and_then(|deadline| with_db(db, |db| deadline - db.now()));
        let task = Box::new(move || third.retry(false));
        let timer = left.map(|millis| agenda::add_timer(millis, Timer { owner: None, task }));
        promise.pending.lock().unwrap().iter_mut().for_each(|pending| pending.timer = timer);
        promise
    }

    /// Unless it `may_block`, it gets the reply of a timeout.
    fn retry(&self, may_block: bool) {
        let words = Vec::from_iter(self.words.iter().map(Vec::as_slice));
        let call = Call { targets: self.targets, may_block, ..Call::plain(&words, self.db) };
        let mut reply = Reply::new(self.resp3);
        match with_server(|server| server.call(&call, &mut reply)) {
            Some(Called::Refused(_, text)) => reply.error(&text),
            Some(Called::Replied) => {}
            _ => return,
        }
        self.keep(reply.bytes);
    }

    fn end(&self) -> Option<Pending> {
        let pending = self.pending.lock().unwrap().take()?;
        waiting::remove(self.id, self.db, &self.keys);
        pending.timer.map(agenda::take_timer);
        self.module.blocks.fetch_sub(1, SeqCst);
        Some(pending)
    }

    fn keep(&self, reply: Vec<u8>) {
        if let Some((handler, data)) = self.end().and_then(|pending| pending.handler) {
            let reply = Handle::new(CallReply::new(reply, None));
            Context::new(Some(self.module), self.db).run(|context| handler(context, reply, data));
        }
    }

    fn of(reply: &CallReply) -> Option<&Self> {
        reply.promise.as_ref()?.downcast_ref()
    }
}

extern "C" fn CallReplyPromiseSetUnblockHandler(reply: &CallReply, handler: Handler, data: Opaque) {
    if let Some(promise) = Promise::of(reply)
        && let Some(pending) = &mut *promise.pending.lock().unwrap()
    {
        pending.handler = Some((handler, data));
    }
}

extern "C" fn CallReplyPromiseAbort(reply: &CallReply, data: Out<'_, Opaque>) -> c_int {
    let Some(pending) = Promise::of(reply).and_then(Promise::end) else { return ERR };
    put(data, pending.handler.map_or(Opaque::NULL, |(_, data)| data));
    pending.block.into_iter().for_each(blocking::abandon);
    OK
}

#[inline]
fn record(
    context: &Context<'_>,
    targets: Targets,
    words: impl FnOnce(&mut dyn FnMut(&[&[u8]])),
) -> c_int {
    let recorded = with_db(context.db.get(), |db| {
        db.effects.tally.changes += 1;
        if db.effects.journal.is_on() {
            // Keys that it found expired must be gone before it is run again.
            db.settle_reads();
            let muted = db.effects.journal.muted.get();
            db.effects.journal.muted.set(muted.with(Targets::ALL.with(targets, false), true));
            words(&mut |words| db.record(words, &[]));
            db.effects.journal.muted.set(muted);
        }
    });
    ok_if(recorded.is_some())
}

#[unsafe(no_mangle)]
extern "C" fn minium_replicate(
    context: &Context<'_>,
    name: Text,
    format: Text,
    arguments: Arguments,
) -> c_int {
    match arguments.words(name, format).filter(|_| host().has_command(name.bytes())) {
        Some(words) => {
            record(context, targets_of(format.bytes()), |record| record(&slices(&words)))
        }
        None => ERR,
    }
}

extern "C" fn ReplicateVerbatim(context: &Context<'_>) -> c_int {
    if context.words.is_empty() {
        return ERR;
    }
    record(context, Targets::ALL, |record| {
        record(&smallvec::SmallVec::<[_; 8]>::from_iter(context.words.iter().map(|word| &**word)))
    })
}

exports![CallReplyPromiseSetUnblockHandler, CallReplyPromiseAbort, ReplicateVerbatim];
