//! LOLWUT: a random maze of diagonals, and the version.

use crate::engine::prelude::*;
use crate::engine::server_state::REDIS_VERSION;

pub const COMMANDS: &[Command] = &[Command::new("lolwut", -1, "readonly fast", lolwut)
    .usage("[VERSION <version:int>]")
    .about("5.0.0", "Draws a picture, and tells the version.")];

const LONGEST_SIDE: i64 = 200;

/// There is one picture, whatever VERSION asks for. Further words are its columns and rows.
fn lolwut(_: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let sides = match args.from(1) {
        [option, version, sides @ ..] if option.is("version") => {
            version.integer().and(Ok(sides))?
        }
        sides => sides,
    };
    let side = |position: usize, default| {
        let side = sides.get(position).map_or(Ok(default), |word| word.integer());
        side.map(|side| side.clamp(1, LONGEST_SIDE))
    };
    let (columns, rows, mut picture) = (side(0, 60)?, side(1, 12)?, String::new());
    for _ in 0..rows {
        picture.extend((0..columns).map(|_| if fastrand::bool() { '╱' } else { '╲' }));
        picture.push('\n');
    }
    picture += &format!("minium {}, as Redis ver. {REDIS_VERSION}\n", env!("CARGO_PKG_VERSION"));
    reply.verbatim(picture.as_bytes());
    Ok(())
}
