//! DUMP and RESTORE: one value in Redis's stored form.

use crate::engine::prelude::*;
use minium_base::UnixMs;
use minium_types::rdb::Decoded;
use minium_types::rdb::file::Usage;
use minium_types::rdb::payload::{self, Payload};

pub const COMMANDS: &[Command] = &[
    Command::new("dump", 2, "readonly @keyspace", dump)
        .keys(&[KeySpec::at(1, "RO access")])
        .tips("nondeterministic_output")
        .usage("<key>")
        .about("2.6.0", "Gives a key's value in the form that RESTORE takes."),
    Command::new("restore", -4, "write denyoom @keyspace @dangerous", restore)
        .keys(&[KeySpec::at(1, "OW update")])
        .journaled(Journaled::After(record_restore))
        .usage(
            "<key> <ttl:int> <serialized-value> [REPLACE] [ABSTTL] [IDLETIME \
             <seconds:int>] [FREQ <frequency:int>]",
        )
        .about("2.6.0", "Makes a key from what DUMP gave."),
];

pub const RESTORE_ASKING: &[Command] =
    &[Command::new("restore-asking", -4, "write denyoom asking @keyspace @dangerous", restore)
        .keys(&[KeySpec::at(1, "OW update")])
        .journaled(Journaled::After(record_restore))
        .usage(
            "<key> <ttl:int> <serialized-value> [REPLACE] [ABSTTL] [IDLETIME \
             <seconds:int>] [FREQ <frequency:int>]",
        )
        .about("3.0.0", "RESTORE, for a slot that is being imported.")];

fn dump(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let payload = db.read(args.key(1)).map(|record| {
        payload::of_value(record.value(), record.string().unwrap_or_default(), db.config())
    });
    reply.bulk_or_null(payload.as_deref());
    Ok(())
}

#[derive(Default)]
struct Options {
    replaces: bool,
    is_absolute: bool,
    usage: Option<Usage>,
}

fn options(mut words: &[&[u8]]) -> Result<Options, Error> {
    let mut options = Options::default();
    while let Some(word) = words.split_off_first() {
        let mut number = || words.split_off_first().ok_or(Error::SYNTAX)?.integer();
        if word.is("replace") {
            options.replaces = true;
        } else if word.is("absttl") {
            options.is_absolute = true;
        } else if word.is("idletime") && !matches!(options.usage, Some(Usage::Frequency(_))) {
            let invalid = Error::Fixed("ERR Invalid IDLETIME value, must be >= 0");
            options.usage = Some(Usage::IdleSeconds(number()?.try_into().or(Err(invalid))?));
        } else if word.is("freq") && !matches!(options.usage, Some(Usage::IdleSeconds(_))) {
            let invalid = Error::Fixed("ERR Invalid FREQ value, must be >= 0 and <= 255");
            options.usage = Some(Usage::Frequency(number()?.try_into().or(Err(invalid))?));
        } else {
            return Err(Error::SYNTAX);
        }
    }
    Ok(options)
}

fn restore(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, options, now) = (args.key(1), options(args.from(4))?, db.now());
    if !options.replaces && db.slot(key).exists() {
        return Err(Error::Fixed("BUSYKEY Target key name already exists."));
    }
    let deadline: Option<UnixMs> = match args[2].integer()? {
        ..0 => return Err(Error::Fixed("ERR Invalid TTL value, must be >= 0")),
        0 => None,
        time if options.is_absolute => Some(time),
        millis => Some(db.wall_clock().saturating_add(millis)),
    };
    let payload = Payload::open(args[3], db.config())
        .ok_or(Error::Fixed("ERR DUMP payload version or checksum are wrong"))?;
    if payload.is_of_module() {
        minium_types::module::note_key(db.index(), key.bytes);
    }
    let value = payload.value(db.config()).ok().filter(|value| !matches!(value, Decoded::Empty));
    let value = value.ok_or(Error::Fixed("ERR Bad data format"))?;

    if deadline.is_some_and(|deadline| deadline <= now) {
        db.delete(key);
    } else {
        let config = db.config();
        db.slot(key).restore(value, deadline, options.usage, (config, now));
        db.arrived(key, Event::RESTORE, |_| {});
    }
    reply.ok();
    Ok(())
}

fn record_restore(db: &mut Db<'_>, _: &Command, words: &[&[u8]]) {
    match db.stored(Key::new(words[1])).map(|record| record.deadline().unwrap_or(0).to_string()) {
        None => db.record(&[b"DEL", words[1]], &[]),
        Some(time) => {
            db.record(&[b"RESTORE", words[1], time.as_bytes(), words[3], b"ABSTTL"], &words[4..])
        }
    }
}
