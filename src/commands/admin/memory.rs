//! MEMORY: where the bytes go.

use crate::commands::prelude::*;

/// A key's bucket and control byte in its table.
const INDEX_BYTES: usize = 9;

pub const COMMANDS: &[Command] = &[Command::container(
    "memory",
    &[
        Command::new("memory|usage", -3, "readonly", usage)
            .keys(&[KeySpec::at(2, "RO")])
            .about("4.0.0", "Counts the bytes that a key and its value take."),
        Command::help("memory|help", "loading stale", "4.0.0"),
    ],
)
.about("4.0.0", "Reports on memory.")];

/// Values keep count of their memory, so SAMPLES is checked but not needed.
fn usage(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    for option in args.from(3).chunks(2) {
        if !matches!(option, [name, samples] if name.is("samples") && samples.integer()? >= 0) {
            return Err(Error::SYNTAX);
        }
    }
    match db.peek(args.key(2)) {
        Some(record) => reply.count(record.footprint() + INDEX_BYTES),
        None => reply.null(),
    }
    Ok(())
}
