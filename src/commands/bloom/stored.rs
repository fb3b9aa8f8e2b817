//! A filter as RedisBloom stores it.
//!
//! ```text
//! filter   | items | layers | options | expansion | layer ... |
//! layer    | capacity | error rate | probes | bits per item | bits | log2 or 0 | bytes | items |
//! ```

use super::filter::Bloom;
use super::layer::Layer;
use minium_types::frozen::Patches;
use minium_types::module::{Progress, Reader, Writer};
use std::num::NonZeroU16;
use std::ops::Range;

const UNROUNDED_SIZES: u64 = 1;
const WIDE_HASHES: u64 = 4;
const NOT_SCALABLE: u64 = 8;

const DAMAGED: &str = "a Bloom filter is damaged";

pub fn options_and_expansion(filter: &Bloom) -> (u64, u16) {
    let (scaling, expansion) = filter.expansion().map_or((NOT_SCALABLE, 2), |by| (0, by.get()));
    (UNROUNDED_SIZES | WIDE_HASHES | scaling, expansion)
}

/// The inverse of `options_and_expansion`.
pub fn expansion_from(options: u64, expansion: u64) -> Result<Option<NonZeroU16>, &'static str> {
    if options & WIDE_HASHES == 0 {
        return Err("a Bloom filter has 32-bit hashes, which minium lacks");
    }
    let expansion = u16::try_from(expansion).or(Err(DAMAGED))?;
    Ok(NonZeroU16::new(expansion).filter(|_| options & NOT_SCALABLE == 0))
}

pub fn is_whole_layer(bytes: u64, bits: u64, log2: u64) -> bool {
    bytes.checked_mul(8) == Some(bits) && (log2 == 0 || log2 < 64 && bits == 1 << log2)
}

/// Writes the bytes at `window` of all the layers' bits laid end to end, with whatever goes before
/// and after them, as they were: with `patches` for each layer that there was.
pub fn save(
    out: &mut dyn Writer,
    filter: &Bloom,
    (newest_items, patches): (u64, &mut [Patches]),
    window: Range<usize>,
) -> Progress {
    let (layers, newest) = (&filter.layers()[..patches.len()], patches.len() - 1);
    if window.start == 0 {
        let (options, expansion) = options_and_expansion(filter);
        out.unsigned(layers[..newest].iter().map(Layer::items).sum::<u64>() + newest_items);
        out.unsigned(layers.len() as u64);
        out.unsigned(options);
        out.unsigned(expansion.into());
    }
    let mut start = 0;
    for (index, layer) in layers.iter().enumerate() {
        let (bytes, rate) = (layer.bytes(), layer.error_rate());
        if window.contains(&start) {
            out.unsigned(layer.capacity());
            out.double(rate);
            out.unsigned(layer.probes());
            out.double(layer.bits_per_item());
            out.unsigned(bytes.len() as u64 * 8);
            out.unsigned(0);
            out.begin_string(bytes.len());
        }
        let inside = |offset: usize| offset.saturating_sub(start).min(bytes.len());
        let piece = inside(window.start)..inside(window.end);
        out.string_piece(&patches[index].read(bytes, piece.len()));
        start += bytes.len();
        if window.contains(&(start - 1)) {
            out.unsigned(if index == newest { newest_items } else { layer.items() });
        }
    }
    if start <= window.end { Progress::Done } else { Progress::More }
}

pub fn load(input: &mut dyn Reader) -> Result<Bloom, &'static str> {
    let mut unsigned = || input.unsigned().ok_or(DAMAGED);
    let (_items, layer_count) = (unsigned()?, unsigned()?);
    let expansion = expansion_from(unsigned()?, unsigned()?)?;
    let layers = (0..layer_count).map(|_| load_layer(input)).collect::<Option<_>>();
    layers.and_then(|layers| Bloom::from_layers(layers, expansion)).ok_or(DAMAGED)
}

fn load_layer(input: &mut dyn Reader) -> Option<Layer> {
    let (capacity, rate, probes) = (input.unsigned()?, input.double()?, input.unsigned()?);
    let (_bits_per_item, bits, log2) = (input.double()?, input.unsigned()?, input.unsigned()?);
    let (bytes, items) = (input.string()?, input.unsigned()?);
    let fits = is_whole_layer(bytes.len() as u64, bits, log2);
    Layer::from_parts(bytes.into(), probes, rate, capacity, items).filter(|_| fits)
}
