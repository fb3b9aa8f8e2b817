//! A count-min sketch (Cormode and Muthukrishnan): rows of counters, of which an item has one in each.
//!
//! An estimate is never too low. It is too high by over `2 / width` of the total with a chance of at
//! most `2 ^ -depth`.
//!
//! ```text
//! stored   | width | depth | total | counters, as u32 LE, row by row |
//! ```

use crate::cells::{Cells, Part, Tabular, module_value};
use crate::murmur::cells_of;
use minium_types::module::{ModuleType, Reader};

pub static TYPE: ModuleType = ModuleType {
    name: "CMSk-TYPE",
    versions: 0..=0,
    load: |input, _| Ok(Box::new(load(input).ok_or("a count-min sketch is damaged")?)),
    logged_errors: &[],
};

#[derive(Clone)]
pub struct CountMin {
    width: u32,
    depth: u32,
    total: u64,
    counters: Cells,
}

impl CountMin {
    /// `None` if it would be larger than `byte_limit`, or empty.
    pub fn new(width: u64, depth: u64, byte_limit: usize) -> Option<Self> {
        let (width, depth) = (u32::try_from(width).ok()?, u32::try_from(depth).ok()?);
        let count = width as usize * depth as usize;
        (1..=byte_limit / 4).contains(&count).then(|| Self {
            width,
            depth,
            total: 0,
            counters: Cells::new(vec![0; 4 * count]),
        })
    }

    /// The width and the depth for an error, as a share of the total, and a chance of exceeding it.
    pub fn dimensions(error: f64, chance: f64) -> (u64, u64) {
        // RedisBloom's depth comes from single precision, and sketches merge only if theirs are equal.
        let depth = (chance as f32).log10() / 0.5f32.log10();
        ((2.0 / error).ceil() as u64, depth.ceil() as u64)
    }

    pub fn shape(&self) -> (u32, u32) {
        (self.width, self.depth)
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// Gives the new estimate. A counter stops at `u32::MAX`.
    pub fn add(&mut self, item: &[u8], count: u64) -> u32 {
        self.total = self.total.wrapping_add(count);
        let count = u32::try_from(count).unwrap_or(u32::MAX);
        cells_of(item, self.width, self.depth).fold(u32::MAX, |least, index| {
            let sum = self.counters.word(index).saturating_add(count);
            self.counters.set_word(index, sum);
            least.min(sum)
        })
    }

    pub fn estimate(&self, item: &[u8]) -> u32 {
        let counts = cells_of(item, self.width, self.depth).map(|index| self.counters.word(index));
        counts.fold(u32::MAX, u32::min)
    }

    /// The weighted sum of one or more sketches of one shape, unless a counter cannot hold its own.
    pub fn sum(sources: &[(&Self, i64)]) -> Option<Self> {
        const BLOCK: usize = 1024;
        let add = |sum: i64, count: i64, weight: i64| sum.checked_add(count.checked_mul(weight)?);
        let mut totals = sources.iter().map(|(source, weight)| (source.total, *weight));
        let total =
            totals.try_fold(0, |sum, (total, weight)| add(sum, total.try_into().ok()?, weight))?;
        let Self { width, depth, ref counters, .. } = *sources[0].0;
        let mut bytes = Vec::with_capacity(counters.len());
        while bytes.len() < counters.len() {
            let sums = &mut [0; BLOCK][..BLOCK.min((counters.len() - bytes.len()) / 4)];
            for &(source, weight) in sources {
                for (sum, count) in
                    sums.iter_mut().zip(source.counters[bytes.len()..].as_chunks().0)
                {
                    *sum = add(*sum, u32::from_le_bytes(*count).into(), weight)?;
                }
            }
            for &mut sum in sums {
                bytes.extend(u32::try_from(sum).ok()?.to_le_bytes());
            }
        }
        Some(Self { width, depth, total: total.try_into().ok()?, counters: Cells::new(bytes) })
    }

    fn other_memory(&self) -> (usize, usize) {
        (0, 0)
    }
}

impl Tabular for CountMin {
    fn cells(&self) -> &Cells {
        &self.counters
    }

    fn cells_mut(&mut self) -> &mut Cells {
        &mut self.counters
    }

    fn parts(&self) -> Vec<Part> {
        let head = [self.width.into(), self.depth.into(), self.total].map(Part::Unsigned);
        head.into_iter().chain([Part::Cells(self.counters.len())]).collect()
    }
}

module_value!(CountMin);

fn load(input: &mut dyn Reader) -> Option<CountMin> {
    let mut dimension = || u32::try_from(input.unsigned()?).ok().filter(|&it| it > 0);
    let (width, depth, total) = (dimension()?, dimension()?, input.unsigned()?);
    let len = (width as usize * depth as usize).checked_mul(4)?;
    let counters = Cells::new(input.string().filter(|bytes| bytes.len() == len)?);
    Some(CountMin { width, depth, total, counters })
}
