//! The TDIGEST commands.

use super::{MERGED, READ, WRITTEN, changed_ok, write_facts};
use crate::engine::prelude::*;
use minium_base::{float, integer};
use minium_sketches::t_digest::{Overflow, Summary, TDigest};
use smallvec::SmallVec;

const QUICK_READ: &str = "readonly fast @tdigest";

pub const COMMANDS: &[Command] = &[
    Command::new("tdigest.create", -2, "write denyoom fast @tdigest", create)
        .keys(WRITTEN)
        .usage("<key> [COMPRESSION <compression:int>]")
        .about("2.4.0", "Makes an empty t-digest."),
    Command::new("tdigest.reset", 2, "write denyoom fast @tdigest", reset)
        .keys(WRITTEN)
        .usage("<key>")
        .about("2.4.0", "Empties a t-digest."),
    Command::new("tdigest.add", -3, "write denyoom @tdigest", add)
        .keys(WRITTEN)
        .usage("<key> <value:float>...")
        .about("2.4.0", "Puts observations in a t-digest."),
    Command::new("tdigest.merge", -4, "write denyoom @tdigest", merge)
        .keys(MERGED)
        .usage("<destination:key> <numkeys:int> <source:key2>... [COMPRESSION <compression:int>] [OVERRIDE]")
        .about("2.4.0", "Adds the observations of some t-digests to another."),
    Command::new("tdigest.min", 2, QUICK_READ, extreme::<0>)
        .keys(READ)
        .usage("<key>")
        .about("2.4.0", "Gives the least observation in a t-digest."),
    Command::new("tdigest.max", 2, QUICK_READ, extreme::<1>)
        .keys(READ)
        .usage("<key>")
        .about("2.4.0", "Gives the greatest observation in a t-digest."),
    Command::new("tdigest.quantile", -3, QUICK_READ, quantile)
        .keys(READ)
        .usage("<key> <quantile:float>...")
        .about("2.4.0", "Estimates the values below which some shares of the observations lie."),
    Command::new("tdigest.cdf", -3, QUICK_READ, cdf)
        .keys(READ)
        .usage("<key> <value:float>...")
        .about("2.4.0", "Estimates the shares of the observations that lie below some values."),
    Command::new("tdigest.rank", -3, QUICK_READ, rank::<false>)
        .keys(READ)
        .usage("<key> <value:float>...")
        .about("2.4.0", "Estimates how many observations lie below some values."),
    Command::new("tdigest.revrank", -3, QUICK_READ, rank::<true>)
        .keys(READ)
        .usage("<key> <value:float>...")
        .about("2.4.0", "Estimates how many observations lie above some values."),
    Command::new("tdigest.byrank", -3, QUICK_READ, by_rank::<false>)
        .keys(READ)
        .usage("<key> <rank:int>...")
        .about("2.4.0", "Estimates the observations at some ranks from the least."),
    Command::new("tdigest.byrevrank", -3, QUICK_READ, by_rank::<true>)
        .keys(READ)
        .usage("<key> <rank:int>...")
        .about("2.4.0", "Estimates the observations at some ranks from the greatest."),
    Command::new("tdigest.trimmed_mean", 4, "readonly @tdigest", trimmed_mean)
        .keys(READ)
        .usage("<key> <low:float> <high:float>")
        .about("2.4.0", "Estimates the mean of the observations between two quantiles."),
    Command::new("tdigest.info", 2, QUICK_READ, info)
        .keys(READ)
        .usage("<key>")
        .about("2.4.0", "Describes the size and fullness of a t-digest."),
];

const DEFAULT_COMPRESSION: u64 = 100;
const NO_KEY: Error = Error::Fixed("ERR T-Digest: key does not exist");
const WRONG_KEYWORD: Error = Error::Fixed("ERR T-Digest: wrong keyword");

impl From<Overflow> for Error {
    fn from(_: Overflow) -> Self {
        complaint("overflow detected")
    }
}

#[cold]
fn complaint(text: &str) -> Error {
    format!("ERR T-Digest: {text}").into()
}

fn number(word: &[u8], name: &str) -> Result<f64, Error> {
    float::parse(word).ok_or_else(|| complaint(&format!("error parsing {name}")))
}

fn positive(word: &[u8], name: &str) -> Result<u64, Error> {
    match integer::parse(word) {
        Some(number @ 1..) => Ok(number as u64),
        Some(_) => Err(complaint(&format!("{name} needs to be a positive integer"))),
        None => Err(complaint(&format!("error parsing {name}"))),
    }
}

fn digest<'d>(db: &'d Db<'_>, key: Key<'_>) -> Result<&'d TDigest, Error> {
    db.get(key)?.ok_or(NO_KEY)
}

fn create(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    if !matches!(args.len(), 2 | 4) {
        return Err(Error::Arity);
    }
    let mut slot = db.slot(args.key(1));
    if slot.get_mut::<TDigest>()?.is_some() {
        return Err(complaint("key already exists"));
    }
    let compression = match args.from(2) {
        [] => DEFAULT_COMPRESSION,
        [option, word] if option.is("compression") => positive(word, "compression parameter")?,
        _ => return Err(WRONG_KEYWORD),
    };
    slot.set(TDigest::new(compression).ok_or_else(|| complaint("allocation failed"))?, None);
    changed_ok(db, args.key(1), reply)
}

fn reset(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    db.slot(args.key(1)).into_mut::<TDigest>()?.ok_or(NO_KEY)?.reset();
    changed_ok(db, args.key(1), reply)
}

fn add(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let digest = db.slot(args.key(1)).into_mut::<TDigest>()?.ok_or(NO_KEY)?;
    let values = args.from(2).iter().map(|word| match number(word, "val parameter")? {
        value if value.is_finite() => Ok(value),
        _ => Err(complaint("val parameter needs to be a finite number")),
    });
    digest.add(&values.collect::<Result<SmallVec<[f64; 16]>, _>>()?)?;
    changed_ok(db, args.key(1), reply)
}

/// As in the module, the destination is a new key, and so has no deadline.
fn merge(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let key = args.key(1);
    let old = db.get::<TDigest>(key)?;
    let count = positive(args[2], "numkeys")? as usize;
    let (names, options) = args.from(3).split_at_checked(count).ok_or(Error::Arity)?;
    let old = old.filter(|_| !options.iter().any(|word| word.is("override")));
    let compression = match options.iter().position(|word| word.is("compression")) {
        Some(at) => {
            Some(positive(options.get(at + 1).ok_or(Error::Arity)?, "compression parameter")?)
        }
        None if options.is_empty() || options.iter().any(|word| word.is("override")) => {
            old.map(TDigest::compression)
        }
        None => return Err(WRONG_KEYWORD),
    };
    let sources =
        names.iter().map(|name| digest(db, Key::new(name))).collect::<Result<Vec<_>, _>>()?;
    let compression = compression.or(sources.iter().map(|source| source.compression()).max());
    let merged = compression.and_then(TDigest::new);
    let mut merged = merged.ok_or_else(|| complaint("allocation of destination digest failed"))?;
    old.into_iter().chain(sources).try_for_each(|source| merged.absorb(source))?;
    db.slot(key).set(merged, None);
    changed_ok(db, key, reply)
}

fn extreme<const END: usize>(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.double(digest(db, args.key(1))?.range()[END]);
    Ok(())
}

/// Replies with an array, in which `answer` writes an element for each word after the key.
fn estimates(
    db: &Db<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
    answer: impl Fn(&Summary, &[u8], &mut Reply) -> Outcome,
) -> Outcome {
    let summary = digest(db, args.key(1))?.summary();
    reply.array(args.from(2).len());
    args.from(2).iter().try_for_each(|word| answer(summary, word, reply))
}

fn quantile(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    estimates(db, args, reply, |summary, word, reply| {
        let share = Some(number(word, "quantile")?).filter(|share| (0.0..=1.0).contains(share));
        reply.double(
            summary.quantile(share.ok_or_else(|| complaint("quantile should be in [0,1]"))?),
        );
        Ok(())
    })
}

fn cdf(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    estimates(db, args, reply, |summary, word, reply| {
        number(word, "cdf").map(|value| reply.double(summary.share_below(value)))
    })
}

fn rank<const REVERSED: bool>(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    estimates(db, args, reply, |summary, word, reply| {
        number(word, "value").map(|value| reply.integer(summary.rank(value, REVERSED)))
    })
}

fn by_rank<const REVERSED: bool>(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    estimates(db, args, reply, |summary, word, reply| {
        let rank = integer::parse(word).ok_or_else(|| complaint("error parsing rank"))?;
        let rank = rank.try_into().map_err(|_| complaint("rank needs to be non negative"))?;
        reply.double(summary.at_rank(rank, REVERSED));
        Ok(())
    })
}

fn trimmed_mean(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let digest = digest(db, args.key(1))?;
    let (low, high) =
        (number(args[2], "low_cut_percentile")?, number(args[3], "high_cut_percentile")?);
    if ![low, high].iter().all(|share| (0.0..=1.0).contains(share)) {
        return Err(complaint("low_cut_percentile and high_cut_percentile should be in [0,1]"));
    } else if low >= high {
        return Err(complaint("low_cut_percentile should be lower than high_cut_percentile"));
    }
    reply.double(digest.summary().trimmed_mean(low, high));
    Ok(())
}

/// A node is unmerged while it stands for one observation. Its memory is what the module reports: 80
/// bytes, and 16 for each node that there is room for.
fn info(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let digest = digest(db, args.key(1))?;
    let (single, merged) = digest.centroid_counts();
    let facts = [
        ("Compression", digest.compression()),
        ("Capacity", digest.capacity() as u64),
        ("Merged nodes", merged as u64),
        ("Unmerged nodes", single as u64),
        ("Merged weight", digest.observations() - single as u64),
        ("Unmerged weight", single as u64),
        ("Observations", digest.observations()),
        ("Total compressions", digest.merges()),
        ("Memory usage", 80 + 16 * digest.capacity() as u64),
    ];
    reply.map(facts.len());
    write_facts(reply, &facts);
    Ok(())
}
