//! The processor time that the process, and each of its threads, has had.

use std::time::Duration;

/// One thread's time, in the kernel too. Any thread may read it.
#[derive(Clone, Copy)]
pub struct ThreadClock(libc::clockid_t);

impl ThreadClock {
    pub fn of_this_thread() -> Self {
        let mut clock = 0;
        // SAFETY: the thread is the caller, and the call writes one `clockid_t`.
        unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
        Self(clock)
    }

    pub fn nanos(self) -> u64 {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call writes one `timespec`.
        unsafe { libc::clock_gettime(self.0, &mut time) };
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    }
}

pub struct CpuTime {
    pub system: Duration,
    pub user: Duration,
}

impl CpuTime {
    pub fn of_the_process() -> Self {
        Self::of(libc::RUSAGE_SELF)
    }

    pub fn of_its_children() -> Self {
        Self::of(libc::RUSAGE_CHILDREN)
    }

    fn of(whose: libc::c_int) -> Self {
        // SAFETY: all zeros is a valid `rusage`, which the call fills in.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(whose, &mut usage);
            usage
        };
        let duration =
            |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
        Self { system: duration(usage.ru_stime), user: duration(usage.ru_utime) }
    }
}
