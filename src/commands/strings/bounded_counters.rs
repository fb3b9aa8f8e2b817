//! INCREX: a counter with bounds and a deadline, as a rate limiter needs.

use super::options::Unit;
use crate::engine::prelude::*;
use minium_base::float::Extended;
use minium_base::{UnixMs, integer};
use minium_keyspace::Slot;

pub const COMMANDS: &[Command] =
    &[Command::new("increx", -2, "write denyoom fast @string", increx)
        .keys(&[KeySpec::at(1, "RW access update")])
        .journaled(Journaled::After(record_counter))
        .usage(
            "<key> [BYFLOAT <float:float> | BYINT <integer:int>] [SATURATE] [LBOUND <lowerbound>] \
         [UBOUND <upperbound>] [EX <seconds:int> | PX <milliseconds:int> | EXAT \
         <unix-time-seconds:time> | PXAT <unix-time-milliseconds:time> | PERSIST] [ENX]",
        )
        .about("8.8.0", "Adds to a number within bounds, and changes its deadline.")];

/// What BYINT and BYFLOAT do differently.
trait Number: Copy + PartialOrd {
    const ZERO: Self;
    const EVENT: Event;
    /// Ends the complaint about a word that is no such number.
    const COMPLAINT: &str;

    fn bounds() -> [Self; 2];
    fn parse(word: &[u8]) -> Option<Self>;
    fn stored(string: &[u8]) -> Result<Self, Error>;
    /// `None` if the sum is beyond `bounds`.
    fn plus(self, step: Self) -> Option<Self>;
    fn minus(self, other: Self) -> Result<Self, Error>;
    fn store(self, slot: &mut Slot<'_>, deadline: Option<UnixMs>);
    fn write(self, reply: &mut Reply);

    fn argument(name: &str, word: &[u8]) -> Result<Self, Error> {
        Self::parse(word).ok_or_else(|| format!("ERR {name} is not {}", Self::COMPLAINT).into())
    }
}

impl Number for i64 {
    const ZERO: Self = 0;
    const EVENT: Event = Event(Class::String, "incrby");
    const COMPLAINT: &str = "an integer or out of range";

    fn bounds() -> [Self; 2] {
        [Self::MIN, Self::MAX]
    }

    fn parse(word: &[u8]) -> Option<Self> {
        integer::parse(word)
    }

    fn stored(string: &[u8]) -> Result<Self, Error> {
        string.integer()
    }

    fn plus(self, step: Self) -> Option<Self> {
        self.checked_add(step)
    }

    fn minus(self, other: Self) -> Result<Self, Error> {
        self.checked_sub(other).ok_or(Error::Fixed("ERR applied increment would overflow"))
    }

    fn store(self, slot: &mut Slot<'_>, deadline: Option<UnixMs>) {
        slot.set_string(itoa::Buffer::new().format(self).as_bytes(), deadline);
    }

    fn write(self, reply: &mut Reply) {
        reply.integer(self);
    }
}

impl Number for Extended {
    const ZERO: Self = Self::ZERO;
    const EVENT: Event = Event(Class::String, "incrbyfloat");
    const COMPLAINT: &str = "a valid float";

    fn bounds() -> [Self; 2] {
        Self::finite_bounds()
    }

    fn parse(word: &[u8]) -> Option<Self> {
        Self::parse(word)
    }

    fn stored(string: &[u8]) -> Result<Self, Error> {
        let number = Self::parse(string).ok_or(Error::NOT_FLOAT)?;
        number.is_finite().then_some(number).ok_or(Error::Fixed("ERR value cannot be Infinity"))
    }

    fn plus(self, step: Self) -> Option<Self> {
        self.checked_add(step)
    }

    fn minus(self, other: Self) -> Result<Self, Error> {
        self.checked_add(-other).ok_or(Error::Fixed("ERR applied increment would be Infinity"))
    }

    fn store(self, slot: &mut Slot<'_>, deadline: Option<UnixMs>) {
        slot.set_text(&self.to_text(), deadline);
    }

    fn write(self, reply: &mut Reply) {
        reply.double_text(&self.to_text());
    }
}

#[derive(Clone, Copy)]
enum Step {
    Integer(i64),
    Float(Extended),
}

#[derive(Clone, Copy)]
enum Expiry<'a> {
    After(Unit, &'a [u8]),
    Persist,
}

#[derive(Default)]
struct Options<'a> {
    step: Option<Step>,
    saturates: bool,
    bounds: [Option<&'a [u8]>; 2],
    expiry: Option<Expiry<'a>>,
    /// ENX: a key that has a deadline keeps it.
    keeps_deadline: bool,
}

impl<'a> Options<'a> {
    /// Unlike SET's, none may be repeated.
    fn parse(mut words: &[&'a [u8]]) -> Result<Self, Error> {
        let mut options = Self::default();
        while let Some(word) = words.split_off_first() {
            let mut operand = || words.split_off_first().copied().ok_or(Error::SYNTAX);
            let persists = matches!(options.expiry, Some(Expiry::Persist));
            if word.is("byint") && options.step.is_none() {
                options.step = Some(Step::Integer(i64::argument("Increment", operand()?)?));
            } else if word.is("byfloat") && options.step.is_none() {
                let step = Extended::argument("Increment", operand()?)?;
                if !step.is_finite() {
                    return Err(Error::Fixed("ERR BYFLOAT increment cannot be Infinity"));
                }
                options.step = Some(Step::Float(step));
            } else if word.is("lbound") && options.bounds[0].is_none() {
                options.bounds[0] = Some(operand()?);
            } else if word.is("ubound") && options.bounds[1].is_none() {
                options.bounds[1] = Some(operand()?);
            } else if word.is("saturate") && !options.saturates {
                options.saturates = true;
            } else if word.is("enx") && !options.keeps_deadline && !persists {
                options.keeps_deadline = true;
            } else if word.is("persist") && options.expiry.is_none() && !options.keeps_deadline {
                options.expiry = Some(Expiry::Persist);
            } else {
                let unit = Unit::named(word).filter(|_| options.expiry.is_none());
                options.expiry = Some(Expiry::After(unit.ok_or(Error::SYNTAX)?, operand()?));
            }
        }
        Ok(options)
    }

    fn bounds<N: Number>(&self) -> Result<[N; 2], Error> {
        let bound = |side: usize, name| {
            self.bounds[side].map_or(Ok(N::bounds()[side]), |word| N::argument(name, word))
        };
        match [bound(0, "LBOUND")?, bound(1, "UBOUND")?] {
            [least, most] if least > most => {
                Err(Error::Fixed("ERR LBOUND can't be greater than UBOUND"))
            }
            bounds => Ok(bounds),
        }
    }

    fn deadline(&self, now: UnixMs) -> Result<Option<UnixMs>, Error> {
        match self.expiry {
            Some(Expiry::After(unit, amount)) => unit.deadline(amount, now, "increx").map(Some),
            _ if self.keeps_deadline => Err(Error::Fixed("ERR ENX flag requires an expiration")),
            _ => Ok(None),
        }
    }
}

fn increx(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let options = Options::parse(args.from(2))?;
    match options.step.unwrap_or(Step::Integer(1)) {
        Step::Integer(step) => add(db, args.key(1), step, &options, reply),
        Step::Float(step) => add(db, args.key(1), step, &options, reply),
    }
}

/// Replies with the number as it is left, and how much it has moved.
fn add<N: Number>(
    db: &mut Db<'_>,
    key: Key<'_>,
    step: N,
    options: &Options<'_>,
    reply: &mut Reply,
) -> Outcome {
    let ([least, most], now) = (options.bounds::<N>()?, db.now());
    let asked = options.deadline(db.wall_clock())?;
    let mut slot = db.slot(key);
    let old = slot.string()?.map_or(Ok(N::ZERO), N::stored)?;
    reply.array(2);
    let new = match old.plus(step) {
        Some(sum) if least <= sum && sum <= most => sum,
        _ if !options.saturates => {
            old.write(reply);
            N::ZERO.write(reply);
            return Ok(());
        }
        sum if sum.map_or(step > N::ZERO, |sum| sum > most) => most,
        _ => least,
    };
    let applied = new.minus(old)?;
    new.write(reply);
    applied.write(reply);

    let (deadline, event) = match (slot.deadline(), options.expiry) {
        (kept, None) => (kept, None),
        (kept @ Some(_), _) if options.keeps_deadline => (kept, None),
        (had, Some(Expiry::Persist)) => (None, had.map(|_| Event::PERSIST)),
        _ if asked.is_some_and(|asked| asked <= now) => {
            db.delete(key);
            return Ok(());
        }
        _ => (asked, Some(Event::EXPIRE)),
    };
    new.store(&mut slot, deadline);
    db.changed(key, N::EVENT);
    event.into_iter().for_each(|event| db.changed(key, event));
    Ok(())
}

fn record_counter(db: &mut Db<'_>, _: &Command, words: &[&[u8]]) {
    let key = Key::new(words[1]);
    if db.stored(key).is_none() {
        return db.record(&[b"DEL", key.bytes], &[]);
    }
    db.record_from(key, |record, write| {
        let number = record.string().expect("it was just set");
        match record.deadline() {
            None => write(&[b"SET", key.bytes, number]),
            Some(time) => {
                let mut digits = itoa::Buffer::new();
                write(&[b"SET", key.bytes, number, b"PXAT", digits.format(time).as_bytes()]);
            }
        }
    });
}
