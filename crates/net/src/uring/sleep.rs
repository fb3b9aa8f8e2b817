//! Waiting for completions without being counted as waiting for a disk.
//!
//! Linux counts a thread that sleeps in `io_uring_enter` as iowait if it has any operation pending,
//! and a core always has. From 6.15 a flag prevents that. On older kernels, a core that has had
//! nothing to do for `GRACE` sleeps on in `epoll_wait`. A busy core never gets that far.

use super::check;
use crate::Sleep;
use io_uring::types::{SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

const GRACE: Duration = Duration::from_millis(10);
/// Longer timeouts do not fit `epoll_wait`. Waking early does no harm.
const MAX_EPOLL_WAIT: Duration = Duration::from_secs(24 * 3600);

pub enum Sleeper {
    InRing,
    /// Polling the ring itself would miss deferred work, of which only an eventfd is told.
    InEpoll {
        epoll: OwnedFd,
        ring_events: OwnedFd,
    },
}

impl Sleeper {
    pub fn new(ring: &IoUring, waker: BorrowedFd<'_>) -> io::Result<Self> {
        if ring.params().is_feature_no_iowait() { Ok(Self::InRing) } else { Self::in_epoll(waker) }
    }

    fn in_epoll(waker: BorrowedFd<'_>) -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        let ring_events = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        // The waker is watched too, since the kernel is slow to signal one eventfd from another.
        for fd in [ring_events.as_fd(), waker] {
            epoll::add(&epoll, fd, EventData::new_u64(0), EventFlags::IN | EventFlags::ET)?;
        }
        Ok(Self::InEpoll { epoll, ring_events })
    }

    /// Submits what is queued, and waits for completions. It may return early.
    #[inline]
    pub fn wait(&self, ring: &mut IoUring, sleep: Sleep) {
        let Self::InEpoll { epoll, ring_events } = self else {
            return enter(ring, sleep, EnterFlags::NO_IOWAIT);
        };
        let timeout = sleep.timeout.unwrap_or(Duration::MAX).min(MAX_EPOLL_WAIT);
        enter(ring, Sleep { timeout: Some(timeout.min(GRACE)), ..sleep }, EnterFlags::empty());
        if timeout > GRACE && ring.completion().is_empty() {
            wait_in_epoll(ring, epoll, ring_events, timeout - GRACE);
        }
    }
}

#[inline]
fn enter(ring: &mut IoUring, Sleep { timeout, events }: Sleep, flags: EnterFlags) {
    let timeout = timeout.map(Timespec::from);
    let arguments = timeout.as_ref().map_or(SubmitArgs::new(), |it| SubmitArgs::new().timespec(it));
    check(ring.submitter().submit_with_args_and_flags(events, &arguments, flags));
}

#[cold]
fn wait_in_epoll(ring: &mut IoUring, epoll: &OwnedFd, ring_events: &OwnedFd, timeout: Duration) {
    // Registered only for now, so that it costs a busy core nothing.
    if ring.submitter().register_eventfd(ring_events.as_raw_fd()).is_err() {
        return;
    }
    let sleep = |timeout: Duration| {
        let timeout = timeout.try_into().expect("at most a day");
        // An interruption is only an early return.
        _ = epoll::wait(epoll, &mut [MaybeUninit::uninit(); 2], Some(&timeout));
    };
    // Old edges are dropped first. Whatever they stood for is then found in the ring.
    sleep(Duration::ZERO);
    enter(ring, Sleep::NONE, EnterFlags::empty());
    if ring.completion().is_empty() {
        sleep(timeout);
        enter(ring, Sleep::NONE, EnterFlags::empty());
    }
    _ = ring.submitter().unregister_eventfd();
}

#[cfg(test)]
mod tests {
    use super::super::{Event, Socket, Transport, Uring};
    use super::*;
    use std::io::Write;
    use std::os::unix::net::UnixStream;
    use std::sync::mpsc;

    #[test]
    fn on_an_older_kernel_an_idle_core_leaves_the_ring_and_still_wakes() {
        let waker: &OwnedFd = Box::leak(Box::new(eventfd(0, EventfdFlags::NONBLOCK).unwrap()));
        let mut driver = match Uring::new(waker.as_fd()) {
            Ok(driver) => driver,
            Err(error) => {
                let refusals = [libc::EPERM, libc::ENOSYS, libc::EINVAL].map(Some);
                return assert!(refusals.contains(&error.raw_os_error()), "{error}");
            }
        };
        driver.sleeper = Sleeper::in_epoll(waker.as_fd()).unwrap();
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        driver.attach(Socket::new(ours.into()));
        driver.flush();
        let call = format!("/proc/self/task/{}/syscall", rustix::thread::gettid().as_raw_nonzero());
        let (next, rounds) = mpsc::channel();
        std::thread::spawn(move || {
            for uses_socket in rounds {
                let is_in_epoll = || {
                    let call = std::fs::read_to_string(&call).unwrap();
                    let number = call.split(' ').next().and_then(|number| number.parse().ok());
                    matches!(number, Some(libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2))
                };
                while !is_in_epoll() {
                    std::thread::sleep(GRACE);
                }
                match uses_socket {
                    true => theirs.write_all(b"x").unwrap(),
                    false => _ = rustix::io::write(waker, &1u64.to_ne_bytes()).unwrap(),
                }
            }
        });
        for uses_socket in [true, false, false, true, true] {
            next.send(uses_socket).unwrap();
            while driver.ring.completion().is_empty() {
                driver.wait(Sleep::until_event(None));
            }
            assert_eq!(matches!(driver.next_event(), Some(Event::Received(_, b"x"))), uses_socket);
            assert!(driver.next_event().is_none());
        }
    }
}
