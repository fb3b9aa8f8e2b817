//! The operations of BITOP that pick bits by how many sources have them.

use super::{PREFETCHED, prefetch_beyond};
use minium_base::vectorise::vectorise;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Selection {
    /// In the first source, and in no other.
    OnlyFirst,
    /// In another source, and not in the first.
    OnlyOthers,
    /// In the first source, and in another too.
    FirstAndOther,
    /// In exactly one source.
    Once,
}

/// There is at least one source. The result is as long as the longest.
pub fn select(selection: Selection, sources: &[&[u8]]) -> Vec<u8> {
    let len = sources.iter().map(|source| source.len()).max().unwrap_or(0);
    let (mut result, mut others) = (Vec::with_capacity(len), sources[1..].to_vec());
    let mut repeated = Vec::new();
    // The result is built a block at a time, which stays in the cache while every source passes.
    while result.len() < len {
        let start = result.len();
        result.resize(len.min(start + PREFETCHED), 0);
        others.retain(|source| source.len() > start);
        let (block, first) = (&mut result[start..], sources[0].get(start..).unwrap_or_default());
        let others = others.iter().map(|source| &source[start..]);
        others.clone().chain([first]).for_each(prefetch_beyond);
        vectorise(
            #[inline(always)]
            || {
                if selection == Selection::Once {
                    repeated.clear();
                    repeated.resize(block.len(), 0);
                    for source in others.chain([first]) {
                        tally(&mut repeated, block, source);
                    }
                    return merge(block, &repeated, |seen, repeated| seen & !repeated);
                }
                for source in others {
                    merge(block, source, |any, byte| any | byte);
                }
                match selection {
                    Selection::OnlyFirst => merge(block, first, |any, first| first & !any),
                    Selection::FirstAndOther => merge(block, first, |any, first| first & any),
                    _ => return merge(block, first, |any, first| any & !first),
                }
                block.iter_mut().skip(first.len()).for_each(|byte| *byte = 0);
            },
        );
    }
    result
}

#[inline(always)]
fn merge(block: &mut [u8], source: &[u8], combine: impl Fn(u8, u8) -> u8) {
    for (target, &byte) in block.iter_mut().zip(source) {
        *target = combine(*target, byte);
    }
}

/// Notes the bits of `source` as `seen`, and as `repeated` if they already were.
#[inline(always)]
fn tally(repeated: &mut [u8], seen: &mut [u8], source: &[u8]) {
    for ((repeated, seen), &byte) in repeated.iter_mut().zip(seen).zip(source) {
        *repeated |= *seen & byte;
        *seen |= byte;
    }
}
