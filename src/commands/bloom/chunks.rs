//! BF.SCANDUMP and BF.LOADCHUNK, which move a filter in pieces. RedisBloom rewrites its logs so too.
//!
//! The first piece is a header, little-endian. The others are the layers' bits, laid end to end,
//! and each comes with one more than the offset at which it ends.
//!
//! ```text
//! header   | items u64 | layers u32 | options u32 | expansion u32 | layer ... |
//! layer    | bytes u64 | bits u64 | items u64 | error rate f64 | bits per item f64 |
//!          | probes u32 | capacity u64 | log2 or 0 u8 |
//! ```

use super::commands::{NOT_FOUND, READ, WRITTEN, layer_limit};
use super::filter::Bloom;
use super::layer::Layer;
use super::stored::{expansion_from, is_whole_layer, options_and_expansion};
use crate::engine::prelude::*;
use minium_base::integer;

pub const COMMANDS: &[Command] = &[
    Command::new("bf.scandump", 3, "readonly fast @bloom", scandump)
        .keys(READ)
        .usage("<key> <iterator:int>")
        .about("1.0.0", "Reads a Bloom filter a piece at a time, from an iterator of 0."),
    Command::new("bf.loadchunk", 4, "write denyoom @bloom", loadchunk)
        .keys(WRITTEN)
        .usage("<key> <iterator:int> <data>")
        .about("1.0.0", "Builds a Bloom filter from the pieces that BF.SCANDUMP gave."),
];

const CHUNK_BYTES: usize = 1 << 20;
const LAYER_HEADER_BYTES: usize = 53;
const BAD_DATA: Error = Error::Fixed("ERR received bad data");

fn header_of(filter: &Bloom) -> Vec<u8> {
    let (mut header, (options, expansion)) = (Vec::new(), options_and_expansion(filter));
    let mut put = |number: u64, width| header.extend_from_slice(&number.to_le_bytes()[..width]);
    put(filter.items(), 8);
    [filter.layers().len() as u64, options, expansion.into()].into_iter().for_each(|it| put(it, 4));
    for layer in filter.layers() {
        let (bytes, rates) =
            (layer.bytes().len() as u64, [layer.error_rate(), layer.bits_per_item()]);
        [bytes, bytes * 8, layer.items()].into_iter().for_each(|it| put(it, 8));
        rates.into_iter().for_each(|rate| put(rate.to_bits(), 8));
        put(layer.probes(), 4);
        put(layer.capacity(), 8);
        put(0, 1);
    }
    header
}

fn take(bytes: &mut &[u8], width: usize) -> Option<u64> {
    Some(bytes.split_off(..width)?.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
}

/// An empty filter of the shape that `header` gives.
fn filter_from(mut header: &[u8], layer_limit: usize) -> Option<Bloom> {
    let [items, count, options, expansion] = [8, 4, 4, 4].map(|width| take(&mut header, width));
    if header.len() as u64 != count? * LAYER_HEADER_BYTES as u64 {
        return None;
    }
    // A short header must not ask for much more memory than one layer can. Layers that double
    // come to less than this.
    let mut allowance = 4 * layer_limit as u64;
    let layer_from = |mut fields: &[u8]| {
        let [bytes, bits, items, rate, _, probes, capacity, log2] =
            [8, 8, 8, 8, 8, 4, 8, 1].map(|width| take(&mut fields, width));
        let bytes = bytes.filter(|&bytes| bytes <= layer_limit as u64)?;
        allowance = allowance.checked_sub(bytes)?;
        let zeros = is_whole_layer(bytes, bits?, log2?).then(|| vec![0; bytes as usize].into())?;
        Layer::from_parts(zeros, probes?, f64::from_bits(rate?), capacity?, items?)
    };
    let layers = header.chunks(LAYER_HEADER_BYTES).map(layer_from).collect::<Option<_>>()?;
    Bloom::from_layers(layers, expansion_from(options?, expansion?).ok()?)
        .filter(|filter| Some(filter.items()) == items)
}

/// The layer that an iterator points into, and the offset there.
fn locate(filter: &Bloom, iterator: i64) -> Option<(usize, usize)> {
    let mut offset = usize::try_from(iterator).ok()?.checked_sub(1)?;
    for (index, layer) in filter.layers().iter().enumerate() {
        match offset.checked_sub(layer.bytes().len()) {
            Some(beyond) => offset = beyond,
            None => return Some((index, offset)),
        }
    }
    None
}

fn scandump(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let filter = db.get::<Bloom>(args.key(1))?.ok_or(NOT_FOUND)?;
    let iterator =
        integer::parse(args[2]).ok_or(Error::Fixed("Second argument must be numeric"))?;
    let mut write = |next, piece: &[u8]| {
        reply.array(2);
        reply.integer(next);
        reply.bulk(piece);
    };
    match locate(filter, iterator) {
        None if iterator == 0 => write(1, &header_of(filter)),
        None => write(0, b""),
        Some((layer, offset)) => {
            let rest = &filter.layers()[layer].bytes()[offset..];
            let piece = &rest[..rest.len().min(CHUNK_BYTES)];
            write(iterator + piece.len() as i64, piece);
        }
    }
    Ok(())
}

fn loadchunk(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let iterator =
        integer::parse(args[2]).ok_or(Error::Fixed("ERR Second argument must be numeric"))?;
    let (key, piece, limit) = (args.key(1), args[3], layer_limit(db));
    let mut slot = db.slot(key);
    match slot.get_mut::<Bloom>()? {
        None if iterator == 1 => slot.set(filter_from(piece, limit).ok_or(BAD_DATA)?, None),
        None => return Err(NOT_FOUND),
        Some(_) if iterator < piece.len().max(1) as i64 => return Err(BAD_DATA),
        Some(filter) => {
            let (layer, offset) = locate(filter, iterator - piece.len() as i64)
                .ok_or(Error::Fixed("ERR invalid offset - no link found"))?;
            (filter.overwrite(layer, offset, piece))
                .ok_or(Error::Fixed("ERR invalid chunk - Too big for current filter"))?;
        }
    }
    db.changed(key, Event::UNANNOUNCED);
    reply.ok();
    Ok(())
}
