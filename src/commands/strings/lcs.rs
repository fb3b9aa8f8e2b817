//! The longest common subsequence of two strings.

use crate::engine::prelude::*;
use minium_base::bytes;

pub const COMMANDS: &[Command] = &[Command::new("lcs", -3, "readonly @string", lcs)
    .keys(&[KeySpec::range(1, 1, 1, "RO access")])
    .usage(
        "<key1:key> <key2:key> [LEN] [IDX] [MINMATCHLEN <min-match-len:int>] \
             [WITHMATCHLEN]",
    )
    .about("7.0.0", "Finds the longest subsequence that two strings share.")];

/// Bytes that stand side by side in both strings.
struct Run {
    starts: [usize; 2],
    len: usize,
}

#[derive(Default)]
struct Options {
    len: bool,
    idx: bool,
    with_match_len: bool,
    least_match: usize,
}

impl Options {
    fn parse(words: &[&[u8]]) -> Result<Self, Error> {
        let (mut options, mut words) = (Self::default(), words.iter());
        while let Some(word) = words.next() {
            match &word.to_ascii_lowercase()[..] {
                b"len" => options.len = true,
                b"idx" => options.idx = true,
                b"withmatchlen" => options.with_match_len = true,
                b"minmatchlen" => {
                    options.least_match =
                        words.next().ok_or(Error::SYNTAX)?.integer()?.max(0) as usize
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        if options.len && options.idx {
            return Err(Error::Fixed(
                "ERR If you want both the length and indexes, please just use IDX.",
            ));
        }
        Ok(options)
    }
}

fn lcs(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (Ok(left), Ok(right)) = (db.string(args.key(1)), db.string(args.key(2))) else {
        return Err(Error::Fixed("ERR The specified keys must contain string values"));
    };
    let (left, right) = (left.unwrap_or_default(), right.unwrap_or_default());
    let options = Options::parse(args.from(3))?;
    // Redis's table takes four bytes a cell. The same limit bounds the time that this takes.
    if (left.len() + 1).saturating_mul(right.len() + 1) > db.config().proto_max_bulk_len / 4 {
        return Err(Error::Fixed(
            "ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len",
        ));
    }
    let mut runs = common_runs(left, right);
    let len = runs.iter().map(|run| run.len).sum();
    if options.len {
        reply.count(len);
    } else if options.idx {
        runs.retain(|run| run.len >= options.least_match);
        reply.map(2);
        reply.text("matches");
        reply.array(runs.len());
        runs.iter().for_each(|run| write_run(run, options.with_match_len, reply));
        reply.text("len");
        reply.count(len);
    } else {
        let pieces = runs.iter().rev().map(|run| &left[run.starts[0]..][..run.len]);
        reply.bulk(&pieces.collect::<Vec<_>>().concat());
    }
    Ok(())
}

fn write_run(run: &Run, with_len: bool, reply: &mut Reply) {
    reply.array(2 + usize::from(with_len));
    for start in run.starts {
        reply.array(2);
        reply.count(start);
        reply.count(start + run.len - 1);
    }
    if with_len {
        reply.count(run.len);
    }
}

/// For each prefix of `left`, a row of bits: whether each byte of `right` leaves the length of the
/// longest common subsequence as it was. An addition works out 64 of them from the row before.
fn level_bits(left: &[u8], right: &[u8]) -> Vec<u8> {
    let row_len = right.len().div_ceil(8);
    let (mut rows, mut carries) = (vec![0; left.len() * row_len], vec![false; left.len()]);
    let mut places = [0u64; 256];
    for (index, strip) in right.chunks(64).enumerate() {
        (0..).zip(strip).for_each(|(bit, &byte)| places[usize::from(byte)] |= 1 << bit);
        let mut level = u64::MAX;
        for ((row, &byte), carry) in rows.chunks_exact_mut(row_len).zip(left).zip(&mut carries) {
            let equal = places[usize::from(byte)];
            let (sum, overflows) = level.carrying_add(level & equal, *carry);
            (level, *carry) = (sum | level & !equal, overflows);
            let width = strip.len().div_ceil(8);
            bytes::copy(&level.to_le_bytes()[..width], &mut row[8 * index..][..width]);
        }
        strip.iter().for_each(|&byte| places[usize::from(byte)] = 0);
    }
    rows
}

/// The runs of a longest common subsequence, the last first. Ties fall as they do in Redis.
fn common_runs(left: &[u8], right: &[u8]) -> Vec<Run> {
    let (level, row_len) = (level_bits(left, right), right.len().div_ceil(8));
    let (mut runs, mut ends) = (Vec::<Run>::new(), [left.len(), right.len()]);
    while let [Some(row), Some(column)] = ends.map(|end| end.checked_sub(1)) {
        if left[row] == right[column] {
            let len = runs.pop_if(|run| run.starts == ends).map_or(1, |run| run.len + 1);
            ends = [row, column];
            runs.push(Run { starts: ends, len });
        } else if level[row * row_len + column / 8] & 1 << (column % 8) == 0 {
            ends[0] = row;
        } else {
            ends[1] = column;
        }
    }
    runs
}
