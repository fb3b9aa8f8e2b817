//! Whether a command in a script's source can touch only keys from KEYS, whatever its other words.

use crate::engine::table::key_spec::{Begin, Find, KeySpec};
use crate::engine::table::{self, Command, Run};
use minium_base::integer;
use minium_lua::key_analysis::{Call, Word};

pub fn stays_with_keys(call: &Call<'_>) -> bool {
    let Some(command) = command_of(call) else { return false };
    match (command.run, command.route) {
        (_, route) if !route.goes_by_keys() => false,
        (Run::Data(_) | Run::Hosted(_), _) => {
            command.key_finder.is_none()
                && (!command.has_keys() || command.keys.iter().all(|spec| finds_keys(spec, call)))
        }
        // SELECT is among these, and a key is on the same shard in every database.
        (Run::Client(_), _) => true,
        _ => false,
    }
}

/// Whether a script's call of that name reports on its connection's earlier writes.
pub fn counts_acks(name: &[u8]) -> bool {
    table::find(name).is_some_and(|command| command.start_wait.is_some())
}

fn literal<'a>(call: &Call<'a>, position: usize) -> Option<&'a [u8]> {
    match call.words.get(position) {
        Some(Word::Literal(text)) => Some(text),
        _ => None,
    }
}

fn command_of(call: &Call<'_>) -> Option<&'static Command> {
    let command = table::find(literal(call, 0)?)?;
    if command.subcommands.is_empty() {
        Some(command)
    } else {
        command.subcommand(literal(call, 1)?)
    }
}

/// Whether every word that `spec` could pick is one of KEYS.
fn finds_keys(spec: &KeySpec, call: &Call<'_>) -> bool {
    let len = call.words.len();
    let Begin::Index(first) = spec.begin else { return false };
    let (positions, step) = match spec.find {
        Find::Range { last: last @ 0.., step, .. } => (first..first + last as usize + 1, step),
        Find::Range { step, .. } if call.rest.is_some() => (first..len.max(first) + step, step),
        Find::Range { last, step, .. } => (first..len.saturating_add_signed(last + 1), step),
        Find::Counted { step } => match literal(call, first).and_then(integer::parse) {
            Some(count @ 0..) => (first + 1..first + 1 + (count as usize).min(len) * step, step),
            _ => return false,
        },
        Find::Unknown => return false,
    };
    positions
        .step_by(step)
        .all(|at| call.words.get(at).or(call.rest.as_ref()).is_none_or(|word| *word == Word::Key))
}

#[cfg(test)]
mod tests {
    use super::stays_with_keys;
    use minium_lua::key_analysis::analyse;

    fn is_confined(arguments: &str) -> bool {
        crate::commands::install();
        let code = format!("redis.call({arguments})");
        analyse(code.as_bytes()).unwrap().calls.iter().all(stays_with_keys)
    }

    #[test]
    fn a_command_is_confined_if_each_of_its_keys_is_declared() {
        for arguments in [
            "'SET', KEYS[1], ARGV[1], unpack(ARGV)",
            "'mset', KEYS[1], 1, KEYS[2], 'x'",
            "'del', KEYS[1], unpack(KEYS)",
            "'lmove', KEYS[1], KEYS[2], 'left', ARGV[1]",
            "'blpop', KEYS[1], KEYS[2], 0",
            "'zunionstore', KEYS[1], 2, KEYS[2], KEYS[3], 'weights', 1, 2",
            "'object', 'encoding', KEYS[1]",
            "'time'",
        ] {
            assert!(is_confined(arguments), "{arguments}");
        }
        for arguments in [
            "'get', 'x'",
            "'get', f()",
            "ARGV[1], KEYS[1]",
            "unpack(KEYS)",
            "'mset', KEYS[1], 1, ARGV[1], 2",
            "'mset', KEYS[1], unpack(ARGV)",
            "'del', KEYS[1], unpack(ARGV)",
            "'lmove', KEYS[1], ARGV[1], 'left', 'left'",
            "'blpop', KEYS[1], 'x', f()",
            "'zunionstore', KEYS[1], 2, KEYS[2], 'x'",
            "'zunionstore', KEYS[1], #KEYS, KEYS[2], 'x'",
            "'zunionstore', KEYS[1], 999, KEYS[2], f()",
            "'object', ARGV[1], KEYS[1]",
            "'sort', KEYS[1], 'by', 'w*'",
            "'georadius', KEYS[1], 0, 0, 1, 'm', 'store', 'x'",
            "'xread', 'streams', 'x', 0",
            "'keys', '*'",
            "'dbsize'",
            "'flushall'",
            "'info'",
        ] {
            assert!(!is_confined(arguments), "{arguments}");
        }
    }
}
