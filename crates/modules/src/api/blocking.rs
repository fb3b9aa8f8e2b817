//! Blocking clients, and the contexts that a module's own threads use.

use crate::agenda::{self, Timer};
use crate::block::{Block, DataFn, Receiver, State};
use crate::context::{Context, Purpose, RUNNING};
use crate::definition::CommandFn;
use crate::ffi::{Array, ERR, Handle, OK, Opaque, exports, ok_if, require, status};
use crate::interface::Ending;
use crate::output::Output;
use crate::scope::{self, with_db, with_server};
use crate::stage::Stage;
use crate::string::{Held, Str};
use crate::waiting::{self, Signal, Waker};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Instant;

const ON_DELETION: c_int = 1;

/// Those that their modules have yet to let go of.
static BLOCKS: Mutex<BTreeMap<u64, Arc<Block>>> = Mutex::new(BTreeMap::new());

/// In order of arrival, from 1.
pub fn next_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, SeqCst) + 1
}

fn find(id: u64) -> Option<Arc<Block>> {
    BLOCKS.lock().unwrap().get(&id).cloned()
}

#[derive(Default)]
pub struct Terms {
    pub on_reply: Option<CommandFn>,
    pub on_timeout: Option<CommandFn>,
    pub free_data: Option<DataFn>,
    pub millis: i64,
    pub keys: Vec<Vec<u8>>,
    pub data: Opaque,
    pub flags: c_int,
}

/// Where the client cannot wait, it gets an error, and the module a block with no client.
pub fn block(context: &Context<'_>, terms: Terms) -> Option<Arc<Block>> {
    let may_block = context.may_block && context.block.borrow().is_none();
    let (module, resp3) = (context.module?, context.write(|output| output.reply.resp3));
    let block = Arc::new_cyclic(|this| Block {
        this: this.clone(),
        id: next_id(),
        module,
        command: context.command,
        words: context.words.iter().map(|word| Held::share(word.0)).collect(),
        client: context.client,
        db: context.db.get(),
        resp3,
        keys: if may_block { terms.keys } else { Vec::new() },
        minds_deletion: terms.flags & ON_DELETION != 0,
        on_reply: terms.on_reply,
        on_timeout: terms.on_timeout,
        free_data: terms.free_data,
        state: Mutex::new(State {
            data: terms.data,
            output: Output::new(resp3),
            is_over: !may_block,
            ..State::default()
        }),
    });
    module.blocks.fetch_add(1, SeqCst);
    BLOCKS.lock().unwrap().insert(block.id, Arc::clone(&block));
    if !may_block {
        let cause = match with_server(|server| server.nesting()).unwrap_or_default() {
            nesting if nesting.is_in_script => "called from Lua script",
            _ if module.is_shard_safe() => "in a module that is declared safe for shards",
            _ => "called from transaction",
        };
        context.write(|it| it.error(format!("ERR Blocking module command {cause}").as_bytes()));
        return Some(block);
    }
    let id = block.id;
    if terms.millis > 0 {
        let timer = Timer { owner: None, task: Box::new(move || time_out(id, false)) };
        // As in Redis, a timer of the module's own that is due at the same time comes first.
        block.state().timer = Some(agenda::add_timer(terms.millis.saturating_add(1), timer));
    }
    let waker: Waker = Arc::new(move |key, signal, exists| {
        find(id).inspect(|block| look_at_key(block, key, signal, exists));
    });
    waiting::add(id, block.db, &block.keys, &waker);
    context.block.replace(Some(Arc::clone(&block)));
    Some(block)
}

pub fn context_for(block: &Arc<Block>, purpose: Purpose) -> Context<'_> {
    let mut context = Context::new(Some(block.module), block.db);
    (context.purpose, context.client) = (purpose, block.client);
    (context.command, context.words) = (block.command, &block.words);
    (context.block, context.output) =
        (Some(Arc::clone(block)).into(), Output::new(block.resp3).into());
    context
}

fn call_back(context: &Context<'_>, callback: CommandFn) -> c_int {
    let (words, count) = (Array::of(context.words).opaque(), context.words.len() as c_int);
    context.run(|context| callback(context, words, count)).unwrap_or(ERR)
}

/// Whether anybody would take its reply.
pub fn is_awaited(block: &Block) -> bool {
    let (is_over, is_redirected) = {
        let state = block.state();
        (state.is_over, state.receiver.is_some())
    };
    let is_waiting = || with_server(|server| server.is_waiting(block.client, block.id));
    !is_over && (is_redirected || is_waiting() == Some(true))
}

fn stop_waiting(block: &Block) {
    let mut state = block.state();
    state.is_over = true;
    state.timer.take().map(agenda::take_timer);
    drop(state);
    waiting::remove(block.id, block.db, &block.keys);
}

fn answer(block: &Block, mut output: Output) {
    stop_waiting(block);
    let mut state = block.state();
    state.stop_measuring();
    let (receiver, nanos) = (state.receiver.take(), state.nanos);
    drop(state);
    if output.reply.bytes.is_empty() {
        output.reply.null();
    }
    match receiver {
        Some(receiver) => receiver(output),
        None => {
            let (reply, failure) = (Some(output.reply.bytes), output.failure);
            let ending = Ending { client: block.client, block: block.id, reply, failure, nanos };
            with_server(|server| server.end_wait(ending));
        }
    }
}

/// The module is done with it.
fn retire(block: &Arc<Block>) {
    if BLOCKS.lock().unwrap().remove(&block.id).is_some() {
        stop_waiting(block);
        let data = block.state().data;
        if let Some(free) = block.free_data.filter(|_| !data.is_null()) {
            context_for(block, Purpose::Other).run(|context| free(context, data));
        }
        block.module.blocks.fetch_sub(1, SeqCst);
    }
}

fn look_at_key(block: &Arc<Block>, key: &[u8], signal: Signal, exists: bool) {
    let is_news = if exists { signal == Signal::Ready } else { block.minds_deletion };
    if let Some(callback) = block.on_reply.filter(|_| is_news && is_awaited(block)) {
        let (key, mut context) = (Held::new(key), context_for(block, Purpose::BlockedReply));
        context.ready_key = Some(key.0);
        if call_back(&context, callback) == OK {
            answer(block, context.output.take());
            retire(block);
        }
    }
}

fn time_out(id: u64, is_asked_for: bool) {
    let Some(block) = find(id) else { return };
    if (is_asked_for || !block.state().is_released) && is_awaited(&block) {
        let context = context_for(&block, Purpose::BlockedTimeout);
        block.on_timeout.map(|callback| call_back(&context, callback));
        answer(&block, context.output.take());
    }
    if !block.keys.is_empty() {
        retire(&block);
    }
}

/// Whether CLIENT UNBLOCK may end it.
pub fn can_time_out(id: u64) -> bool {
    find(id).is_some_and(|block| block.on_timeout.is_some())
}

pub fn time_out_now(id: u64) {
    agenda::post(move || time_out(id, true));
}

/// Its client has gone, or has been answered by the server.
pub fn abandon(id: u64) {
    agenda::post(move || {
        let Some(block) = find(id).filter(|block| !block.state().is_over) else { return };
        stop_waiting(&block);
        let mut state = block.state();
        state.is_disconnected = true;
        let callback = state.on_disconnect.take().filter(|_| !state.is_released);
        drop(state);
        if let Some(callback) = callback {
            context_for(&block, Purpose::Other)
                .run(|context| callback(context, Opaque::to(&*block)));
        }
        if !block.keys.is_empty() {
            retire(&block);
        }
    });
}

pub fn redirect(id: u64, receiver: Receiver) {
    if let Some(block) = find(id) {
        block.state().receiver = Some(receiver);
    }
}

fn finish(block: &Arc<Block>) {
    let sequel = block.state().sequel.take();
    match (is_awaited(block), sequel) {
        (false, _) => {}
        (true, Some(sequel)) => sequel(block),
        (true, None) => {
            let (context, is_aborted) =
                (context_for(block, Purpose::BlockedReply), block.state().is_aborted);
            block.on_reply.filter(|_| !is_aborted).map(|callback| call_back(&context, callback));
            let mut output = context.output.take();
            output.append(std::mem::take(&mut block.state().output));
            answer(block, output);
        }
    }
    retire(block);
}

fn handle(block: Option<Arc<Block>>) -> Opaque {
    block.map_or(Opaque::NULL, |block| Opaque::to(&*block))
}

extern "C" fn BlockClient(
    context: &Context<'_>,
    on_reply: Option<CommandFn>,
    on_timeout: Option<CommandFn>,
    free_data: Option<DataFn>,
    millis: i64,
) -> Opaque {
    handle(block(context, Terms { on_reply, on_timeout, free_data, millis, ..Terms::default() }))
}

extern "C" fn BlockClientOnKeys(
    context: &Context<'_>,
    on_reply: Option<CommandFn>,
    on_timeout: Option<CommandFn>,
    free_data: Option<DataFn>,
    millis: i64,
    keys: Array<Str>,
    count: c_int,
    data: Opaque,
) -> Opaque {
    BlockClientOnKeysWithFlags(
        context, on_reply, on_timeout, free_data, millis, keys, count, data, 0,
    )
}

extern "C" fn BlockClientOnKeysWithFlags(
    context: &Context<'_>,
    on_reply: Option<CommandFn>,
    on_timeout: Option<CommandFn>,
    free_data: Option<DataFn>,
    millis: i64,
    keys: Array<Str>,
    count: c_int,
    data: Opaque,
    flags: c_int,
) -> Opaque {
    let keys = keys.take(count).iter().map(|key| key.to_vec()).collect();
    let block =
        block(context, Terms { on_reply, on_timeout, free_data, millis, keys, data, flags });
    // No key will ever end one that was refused.
    if let Some(refused) = block.clone().filter(|block| block.state().is_over) {
        agenda::post(move || retire(&refused));
    }
    handle(block)
}

extern "C" fn UnblockClient(block: &Block, data: Opaque) -> c_int {
    if !block.keys.is_empty() {
        return ok_if(block.on_timeout.map(|_| time_out_now(block.id)).is_some());
    }
    let (block, mut state) = (block.share(), block.state());
    if !std::mem::replace(&mut state.is_released, true) {
        state.data = data;
        drop(state);
        agenda::post(move || finish(&block));
    }
    OK
}

extern "C" fn AbortBlock(block: &Block) -> c_int {
    block.state().is_aborted = true;
    UnblockClient(block, Opaque::NULL)
}

extern "C" fn SetDisconnectCallback(block: &Block, callback: Option<DataFn>) {
    block.state().on_disconnect = callback;
}

extern "C" fn BlockClientGetPrivateData(block: &Block) -> Opaque {
    block.state().data
}

extern "C" fn BlockClientSetPrivateData(block: &Block, data: Opaque) {
    block.state().data = data;
}

extern "C" fn BlockedClientMeasureTimeStart(block: &Block) -> c_int {
    block.state().measured_since = Some(Instant::now());
    OK
}

extern "C" fn BlockedClientMeasureTimeEnd(block: &Block) -> c_int {
    ok_if(block.state().stop_measuring())
}

extern "C" fn IsBlockedReplyRequest(context: &Context<'_>) -> c_int {
    (context.purpose == Purpose::BlockedReply).into()
}

extern "C" fn IsBlockedTimeoutRequest(context: &Context<'_>) -> c_int {
    (context.purpose == Purpose::BlockedTimeout).into()
}

extern "C" fn GetBlockedClientPrivateData(context: &Context<'_>) -> Opaque {
    context.block.borrow().as_ref().map_or(Opaque::NULL, |block| block.state().data)
}

extern "C" fn GetBlockedClientHandle(context: &Context<'_>) -> Opaque {
    handle(context.block.borrow().clone())
}

extern "C" fn GetBlockedClientReadyKey(context: &Context<'_>) -> Option<Str> {
    context.ready_key
}

extern "C" fn BlockedClientDisconnected(context: &Context<'_>) -> c_int {
    context.block.borrow().as_ref().is_some_and(|block| block.state().is_disconnected).into()
}

extern "C" fn SignalKeyAsReady(context: &Context<'_>, key: Str) {
    if waiting::signal(context.db.get(), &key, Signal::Ready) {
        with_db(0, |db| db.effects.unsettled.set(true));
    }
}

extern "C" fn GetThreadSafeContext(block: Option<&Block>) -> Handle<Context<'static>> {
    let mut context = match block {
        Some(block) => Context::new(Some(block.module), block.db),
        None => Context::new(RUNNING.get(), 0),
    };
    (context.is_thread_safe, context.client) = (true, block.map_or(0, |block| block.client));
    context.block = block.map(Block::share).into();
    Handle::new(context)
}

extern "C" fn GetDetachedThreadSafeContext(other: &Context<'_>) -> Handle<Context<'static>> {
    let mut context = Context::new(other.module, 0);
    context.is_thread_safe = true;
    Handle::new(context)
}

extern "C" fn FreeThreadSafeContext(context: Handle<Context<'static>>) {
    context.free();
}

extern "C" fn ThreadSafeContextLock(_: Opaque) {
    scope::begin_lease();
}

extern "C" fn ThreadSafeContextTryLock(_: Opaque) -> c_int {
    let is_inside = with_db(0, |_| ()).is_some();
    status(|| {
        let is_free = !is_inside && !scope::is_leased() && Stage::Serving.is_now();
        require(is_free, libc::EBUSY).map(|()| scope::begin_lease())
    })
}

extern "C" fn ThreadSafeContextUnlock(_: Opaque) {
    scope::end_lease();
}

exports![
    BlockClient,
    BlockClientOnKeys,
    BlockClientOnKeysWithFlags,
    UnblockClient,
    AbortBlock,
    SetDisconnectCallback,
    BlockClientGetPrivateData,
    BlockClientSetPrivateData,
    BlockedClientMeasureTimeStart,
    BlockedClientMeasureTimeEnd,
    IsBlockedReplyRequest,
    IsBlockedTimeoutRequest,
    GetBlockedClientPrivateData,
    GetBlockedClientHandle,
    GetBlockedClientReadyKey,
    BlockedClientDisconnected,
    SignalKeyAsReady,
    GetThreadSafeContext,
    GetDetachedThreadSafeContext,
    FreeThreadSafeContext,
    ThreadSafeContextLock,
    ThreadSafeContextTryLock,
    ThreadSafeContextUnlock,
];
