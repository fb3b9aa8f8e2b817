//! Comparing a string, or its digest, before it is replaced or removed.

use crate::engine::prelude::*;
use crate::engine::table::flags::KEY_FLAGS;
use minium_keyspace::reclaim::Cause;
use twox_hash::XxHash3_64;

const AS_DEL: Journaled = Journaled::After(|db, _, words| db.record(&[b"DEL", words[1]], &[]));

pub const COMMANDS: &[Command] = &[
    Command::new("digest", 2, "readonly fast @string", digest)
        .keys(&[KeySpec::at(1, "RO access")])
        .usage("<key>")
        .about("8.4.0", "Gives a string's 64-bit XXH3 hash, for IFDEQ and IFDNE."),
    Command::new("delex", -2, "write fast @string", delex)
        .keys(&[KeySpec::at(1, "RW delete variable_flags")])
        .key_flags_from(delex_key_flags)
        .journaled(AS_DEL)
        .usage(
            "<key> [IFEQ <ifeq-value> | IFNE <ifne-value> | IFDEQ <ifdeq-digest:int> | IFDNE \
             <ifdne-digest:int>]",
        )
        .about("8.4.0", "Removes a key, if its string or digest passes a comparison."),
    Command::new("delifeq", 3, "write fast @string", delifeq)
        .keys(&[KeySpec::at(1, "RM delete")])
        .journaled(AS_DEL)
        .usage("<key> <value>")
        .about("9.0.0", "Removes a key that holds the given string. It is Valkey's DELEX IFEQ."),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Test {
    Equal,
    Unequal,
    EqualDigest,
    UnequalDigest,
}

#[derive(Clone, Copy)]
pub struct Comparison<'a> {
    pub test: Test,
    operand: &'a [u8],
}

impl<'a> Comparison<'a> {
    pub fn parse(option: &[u8], operand: &'a [u8]) -> Option<Self> {
        let tests = [
            ("ifeq", Test::Equal),
            ("ifne", Test::Unequal),
            ("ifdeq", Test::EqualDigest),
            ("ifdne", Test::UnequalDigest),
        ];
        tests.into_iter().find(|(name, _)| option.is(name)).map(|(_, test)| Self { test, operand })
    }

    /// A missing key equals nothing.
    pub fn holds_for(self, string: Option<&[u8]>) -> Result<bool, Error> {
        let is_equal = match (string, self.test) {
            (None, _) => false,
            (Some(string), Test::Equal | Test::Unequal) => string == self.operand,
            _ if self.operand.len() != DIGITS => {
                return Err(Error::Fixed("ERR must be exactly 16 hexadecimal characters"));
            }
            (Some(string), _) => digest_of(string).eq_ignore_ascii_case(self.operand),
        };
        Ok(is_equal == matches!(self.test, Test::Equal | Test::EqualDigest))
    }
}

const DIGITS: usize = 16;

fn digest_of(string: &[u8]) -> [u8; DIGITS] {
    let hash = XxHash3_64::oneshot(string);
    std::array::from_fn(|at| b"0123456789abcdef"[(hash >> (60 - 4 * at)) as usize % 16])
}

fn digest(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    match db.string(args.key(1))? {
        Some(string) => reply.bulk(&digest_of(string)),
        None => reply.null(),
    }
    Ok(())
}

fn delex(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    const NOT_STRING: &str = "ERR Key should be of string type if conditions are specified";
    const NO_TEST: &str = "ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE";
    let key = args.key(1);
    let is_allowed = match args.from(2) {
        [] => true,
        [option, operand] => match db.string(key).or(Err(Error::Fixed(NOT_STRING)))? {
            None => false,
            string => Comparison::parse(option, operand)
                .ok_or(Error::Fixed(NO_TEST))?
                .holds_for(string)?,
        },
        _ => return Err(Error::Arity),
    };
    reply.flag(is_allowed && db.delete_for(key, Cause::Del));
    Ok(())
}

fn delex_key_flags(words: &[&[u8]], _: usize) -> u64 {
    if words[2..].iter().any(|word| Comparison::parse(word, b"").is_some()) {
        const { KEY_FLAGS.parse("RW delete") }
    } else {
        const { KEY_FLAGS.parse("RM delete") }
    }
}

fn delifeq(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let key = args.key(1);
    let mut slot = db.slot(key);
    let is_removed = slot.string()? == Some(args[2]) && slot.remove_for(Cause::Del);
    if is_removed {
        db.changed(key, Event::DEL);
    }
    reply.flag(is_removed);
    Ok(())
}
