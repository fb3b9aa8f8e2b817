//! Direct I/O through glommio, on a thread that the server can do without.
//!
//! If glommio panics, the thread hangs up, and saves go on with plain writes.

use crate::executor;
use crate::panics::{Fallback, with_fallback};
use glommio_ng::io::{DmaFile, OpenOptions};
use minium_base::log;
use minium_base::memory::Account;
use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

enum Request {
    Open(String),
    /// With the offset.
    Write(Arc<Vec<u8>>, u64),
    Close,
}

/// How many bytes were written, or `None` for a failure.
type Answer = Option<usize>;

/// Has one file open at a time. Once its thread has given up, every call fails at once.
pub struct DirectIo {
    requests: Sender<Request>,
    answers: Receiver<Answer>,
    has_given_up: Cell<bool>,
}

impl DirectIo {
    pub fn start() -> io::Result<Self> {
        let ((requests, inbox), (outbox, answers)) = (channel(), channel());
        std::thread::Builder::new().name("direct-io".into()).spawn(move || {
            let _account = Account::Snapshot.enter();
            serve(inbox, outbox);
        })?;
        Ok(Self { requests, answers, has_given_up: false.into() })
    }

    fn ask(&self, request: Request) -> Answer {
        if self.has_given_up.get() {
            return None;
        }
        self.requests.send(request).ok()?;
        self.answers.recv().inspect_err(|_| self.has_given_up.set(true)).ok()?
    }

    /// Opens a second handle on `file`, and says whether it could.
    pub fn open(&self, file: &File) -> bool {
        // By descriptor, since the name is removed if the save is called off.
        self.ask(Request::Open(format!("/proc/self/fd/{}", file.as_raw_fd()))).is_some()
    }

    /// Returns how much it wrote.
    pub fn write(&self, block: &Arc<Vec<u8>>, offset: u64) -> usize {
        self.ask(Request::Write(Arc::clone(block), offset)).unwrap_or(0)
    }

    pub fn close(&self) {
        self.ask(Request::Close);
    }
}

fn serve(requests: Receiver<Request>, answers: Sender<Answer>) {
    let give_up =
        |cause: &dyn Display| log::notice(format_args!("Saving without direct I/O: {cause}"));
    let answers = Rc::new(RefCell::new(Some(answers)));
    let to_hang_up = Rc::clone(&answers);
    let fallback: Fallback = Rc::new(move |panic| {
        give_up(panic);
        to_hang_up.take();
        loop {
            std::thread::park();
        }
    });
    let executor = match executor::start(&fallback) {
        Ok(executor) => executor,
        Err(error) => return give_up(&error),
    };
    let mut open = None;
    for request in requests {
        let answer = with_fallback(&fallback, || executor.run(carry_out(request, &mut open)));
        answers.borrow().iter().for_each(|answers| _ = answers.send(answer));
    }
}

async fn carry_out(request: Request, open: &mut Option<DmaFile>) -> Answer {
    match request {
        Request::Open(path) => {
            *open = OpenOptions::new().write(true).dma_open(path).await.ok();
            open.as_ref().map(|_| 0)
        }
        Request::Write(block, offset) => {
            let file = open.as_ref()?;
            // The allocator takes a buffer that is aligned like this for data.
            Account::Data.transfer(Account::Snapshot, block.len() as isize);
            let mut buffer = file.alloc_dma_buffer(block.len());
            buffer.as_bytes_mut().copy_from_slice(&block);
            let written = file.write_at(buffer, offset).await.ok();
            Account::Snapshot.transfer(Account::Data, block.len() as isize);
            written
        }
        Request::Close => open.take()?.close().await.ok().map(|_| 0),
    }
}
