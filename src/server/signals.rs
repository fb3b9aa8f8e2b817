//! Stopping on SIGTERM or SIGINT.

use crate::engine::Host;
use crate::persistence::shutdown::Stop;
use crate::worker::shared::Shared;
use minium_base::log;
use std::os::fd::OwnedFd;

/// Takes a signal from a descriptor that has one, and begins to stop as the settings say.
pub fn stop_on(shared: &Shared, signals: &OwnedFd) {
    let mut info = [0; size_of::<libc::signalfd_siginfo>()];
    _ = rustix::io::read(signals, &mut info);
    let (config, is_interrupt) = (shared.config(), info.starts_with(&libc::SIGINT.to_ne_bytes()));
    let options =
        if is_interrupt { &config.shutdown_on_sigint } else { &config.shutdown_on_sigterm };
    log::warning(format_args!("Received a signal to stop"));
    let stop = Stop::new(shared, &config, |option| options.contains(&option));
    if stop.is_immediate(shared) {
        shared.shut_down();
    } else {
        shared.run_everywhere(Box::new(move |host, db| _ = stop.begin(host, db)));
    }
}
