//! What a thread asks of the kernel's scheduler.

/// Lets a core that wakes take the processor from the calling thread at once, which keeps its share.
/// From version 6.12, Linux does so for a thread with a shorter time slice. Older ones ignore this.
pub fn run_in_background() {
    /// The default is 3 ms at most.
    const SLICE_NANOS: u64 = 4_000_000;
    // SAFETY: the structure is all integers, and the kernel is told its size.
    unsafe {
        let mut settings: libc::sched_attr = std::mem::zeroed();
        let size = size_of::<libc::sched_attr>();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut settings, size, 0) == 0
            && settings.sched_policy == libc::SCHED_OTHER as u32
        {
            settings.sched_runtime = SLICE_NANOS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const settings, 0);
        }
    }
}
