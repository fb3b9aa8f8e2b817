//! Bloom filters, as values of RedisBloom's module type `MBbloom--`, version 4.
//!
//! ```text
//! filter   | type ID | items | layers | options | expansion | layer ... | end |
//! layer    | capacity | error rate | probes | bits per item | bits | log2 or 0 | bytes | items |
//! ```
//!
//! Every part after the ID has a marker before it, which says what kind of part it is.

use super::{Fault, Input, Output, Result, ensure};
use crate::encoding::bloom_layer::Layer;
use crate::value::bloom::Bloom;
use std::f64::consts::LN_2;
use std::num::NonZeroU16;
use std::ops::Range;

/// A type's ID is its nine letters, at six bits each, and ten bits of version.
const LETTERS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
const TYPE_ID: u64 = 0x3016_e5a2_89be_f804;

const END: u64 = 0;
const SIGNED: u64 = 1;
const UNSIGNED: u64 = 2;
const FLOAT: u64 = 3;
const DOUBLE: u64 = 4;
const STRING: u64 = 5;

const UNROUNDED_SIZES: u64 = 1;
const WIDE_HASHES: u64 = 4;
const NOT_SCALABLE: u64 = 8;

/// The name and version in a module type's ID.
pub fn module_type(id: u64) -> (String, u64) {
    let letter = |index| char::from(LETTERS[(id >> (58 - 6 * index)) as usize & 63]);
    ((0..9).map(letter).collect(), id & 1023)
}

/// Passes over any module's data, and returns its type's ID.
pub fn skip_module_data(input: &mut Input<'_>) -> Result<u64> {
    let id = input.length()?;
    loop {
        match input.length()? {
            END => return Ok(id),
            SIGNED | UNSIGNED => _ = input.length()?,
            FLOAT => _ = input.take(4)?,
            DOUBLE => _ = input.take(8)?,
            STRING => input.skip_string()?,
            _ => return Err(Fault::Damaged("a module's data has an unknown marker")),
        }
    }
}

/// Writes the bytes at `window` of all the layers' bits laid end to end, with whatever goes before
/// and after them. Says whether that reached the end.
pub fn encode(out: &mut Output, filter: &Bloom, window: Range<usize>) -> bool {
    let unsigned = |out: &mut Output, numbers: &[u64]| {
        numbers.iter().flat_map(|&number| [UNSIGNED, number]).for_each(|part| out.length(part));
    };
    if window.start == 0 {
        let (scaling, expansion) = filter.expansion().map_or((NOT_SCALABLE, 2), |by| (0, by.get()));
        let options = UNROUNDED_SIZES | WIDE_HASHES | scaling;
        out.length(TYPE_ID);
        unsigned(out, &[filter.items(), filter.layers().len() as u64, options, expansion.into()]);
    }
    let mut start = 0;
    for layer in filter.layers() {
        let (bytes, rate) = (layer.bytes(), layer.error_rate());
        if window.contains(&start) {
            unsigned(out, &[layer.capacity()]);
            out.tagged(DOUBLE as u8, &rate.to_le_bytes());
            unsigned(out, &[layer.probes()]);
            out.tagged(DOUBLE as u8, &(-rate.ln() / (LN_2 * LN_2)).to_le_bytes());
            unsigned(out, &[bytes.len() as u64 * 8, 0]);
            out.length(STRING);
            out.count(bytes.len());
        }
        let inside = |offset: usize| offset.saturating_sub(start).min(bytes.len());
        out.raw(&bytes[inside(window.start)..inside(window.end)]);
        start += bytes.len();
        if window.contains(&(start - 1)) {
            unsigned(out, &[layer.items()]);
        }
    }
    if start <= window.end {
        out.length(END);
    }
    start <= window.end
}

pub fn decode(input: &mut Input<'_>) -> Result<Bloom> {
    const DAMAGED: &str = "a Bloom filter is damaged";
    let marker = |input: &mut Input<'_>, marker| ensure(input.length()? == marker, DAMAGED);
    let unsigned = |input: &mut Input<'_>| marker(input, UNSIGNED).and(input.length());
    let double = |input: &mut Input<'_>| marker(input, DOUBLE).and(input.double());
    let id = input.length()?;
    if id != TYPE_ID {
        return Err(Fault::UnknownModule(id));
    }
    let (_items, layer_count) = (unsigned(input)?, unsigned(input)?);
    let (options, expansion) = (unsigned(input)?, unsigned(input)?);
    ensure(options & WIDE_HASHES != 0, "a Bloom filter has 32-bit hashes, which minium lacks")?;
    let expansion = u16::try_from(expansion).map_err(|_| Fault::Damaged(DAMAGED))?;
    let expansion = NonZeroU16::new(expansion).filter(|_| options & NOT_SCALABLE == 0);
    let mut layers = Vec::new();
    for _ in 0..layer_count {
        let (capacity, rate, probes) = (unsigned(input)?, double(input)?, unsigned(input)?);
        let (_bits_per_item, bits, log2) = (double(input)?, unsigned(input)?, unsigned(input)?);
        let (bytes, items) = (marker(input, STRING).and(input.string())?, unsigned(input)?);
        let fits = bits == bytes.len() as u64 * 8 && (log2 == 0 || log2 < 64 && bits == 1 << log2);
        let layer = Layer::from_parts(bytes.into_vec().into(), probes, rate, capacity, items);
        layers.push(layer.filter(|_| fits).ok_or(Fault::Damaged(DAMAGED))?);
    }
    marker(input, END)?;
    Bloom::from_layers(layers, expansion).ok_or(Fault::Damaged(DAMAGED))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_type_id_spells_redisblooms_name() {
        assert_eq!(super::module_type(super::TYPE_ID), ("MBbloom--".into(), 4));
    }
}
