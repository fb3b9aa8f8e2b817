//! A merging t-digest (Dunning and Ertl), which estimates quantiles, and best the extreme ones.
//!
//! Observations are kept as centroids of weight 1 until there are `6 * compression + 9` centroids.
//! Neighbours are then merged, as far as `Summary` allows.
//!
//! In RedisBloom a read or a save merges them too, which changes later answers. Here a read works on a
//! merged copy, and a save writes every centroid. So answers depend on the writes alone.
//!
//! ```text
//! stored   | compression | min | max | capacity | centroids | unsorted ones | merges |
//!          | weight | unsorted weight | mean ... | weight ... |
//! ```

mod summary;

pub use summary::Summary;

use minium_base::memory::footprint;
use minium_types::module::{Cursor, ModuleType, ModuleValue, Progress, Reader, Writer};
use std::sync::OnceLock;

pub static TYPE: ModuleType = ModuleType {
    name: "TDIS-TYPE",
    versions: 0..=0,
    load: |input, _| Ok(Box::new(load(input).ok_or("a t-digest is damaged")?)),
    logged_errors: &[],
};

/// Merging takes a sort of six times as many centroids, in one go.
pub const MAX_COMPRESSION: u64 = 100_000;
/// Weights are stored as doubles.
const MAX_WEIGHT: u64 = 1 << 53;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Centroid {
    mean: f64,
    weight: u64,
}

#[derive(Clone)]
pub struct TDigest {
    compression: u64,
    /// In any order.
    centroids: Vec<Centroid>,
    weight: u64,
    min: f64,
    max: f64,
    merges: u64,
    /// Made by the first read after a write.
    summary: OnceLock<Summary>,
}

/// The number of observations would be above 2^53.
#[derive(Debug)]
pub struct Overflow;

fn sort(centroids: &mut [Centroid]) {
    centroids.sort_by(|left, right| {
        left.mean.total_cmp(&right.mean).then(left.weight.cmp(&right.weight))
    });
}

impl TDigest {
    pub fn new(compression: u64) -> Option<Self> {
        (1..=MAX_COMPRESSION).contains(&compression).then(|| Self::empty(compression))
    }

    fn empty(compression: u64) -> Self {
        let (centroids, summary) = (Vec::new(), OnceLock::new());
        Self { compression, centroids, weight: 0, min: f64::MAX, max: f64::MIN, merges: 0, summary }
    }

    pub fn reset(&mut self) {
        *self = Self::empty(self.compression);
    }

    pub fn compression(&self) -> u64 {
        self.compression
    }

    /// In centroids.
    pub fn capacity(&self) -> usize {
        6 * self.compression as usize + 10
    }

    pub fn observations(&self) -> u64 {
        self.weight
    }

    /// How many centroids stand for one observation, and how many for more.
    pub fn centroid_counts(&self) -> (usize, usize) {
        let single = self.centroids.iter().filter(|centroid| centroid.weight == 1).count();
        (single, self.centroids.len() - single)
    }

    pub fn merges(&self) -> u64 {
        self.merges
    }

    /// The least and the greatest observation, which are NaN without any.
    pub fn range(&self) -> [f64; 2] {
        if self.weight == 0 { [f64::NAN; 2] } else { [self.min, self.max] }
    }

    /// The values are finite.
    pub fn add(&mut self, values: &[f64]) -> Result<(), Overflow> {
        self.make_ready(values.len() as u64)?;
        values.iter().for_each(|&mean| self.push(Centroid { mean, weight: 1 }));
        Ok(())
    }

    /// Adds all that `other` has seen.
    pub fn absorb(&mut self, other: &Self) -> Result<(), Overflow> {
        self.make_ready(other.weight)?;
        self.merge();
        other.summary().centroids.iter().for_each(|&centroid| self.push(centroid));
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
        Ok(())
    }

    fn make_ready(&mut self, new_weight: u64) -> Result<(), Overflow> {
        if self.weight + new_weight > MAX_WEIGHT {
            return Err(Overflow);
        }
        // While reads and writes alternate, this leaves each read little to sort.
        if self.summary.take().is_some() {
            sort(&mut self.centroids);
        }
        Ok(())
    }

    fn push(&mut self, centroid: Centroid) {
        let (len, most) = (self.centroids.len(), self.capacity() - 1);
        if len >= most {
            self.merge();
        } else if len == self.centroids.capacity() {
            self.centroids.reserve_exact(len.max(8).min(most - len));
        }
        self.centroids.push(centroid);
        self.weight += centroid.weight;
        (self.min, self.max) = (self.min.min(centroid.mean), self.max.max(centroid.mean));
    }

    fn merge(&mut self) {
        if !self.centroids.is_empty() {
            summary::merge_neighbours(&mut self.centroids, self.weight, self.compression);
            self.merges = self.merges.wrapping_add(1);
        }
    }

    pub fn summary(&self) -> &Summary {
        self.summary.get_or_init(|| {
            let mut centroids = self.centroids.clone();
            summary::merge_neighbours(&mut centroids, self.weight, self.compression);
            Summary::new(&centroids, self.range())
        })
    }
}

/// As in RedisBloom, it adds nothing to a digest.
impl ModuleValue for TDigest {
    fn module_type(&self) -> &'static ModuleType {
        &TYPE
    }

    fn heap_bytes(&self) -> usize {
        let own = footprint(self.centroids.capacity() * size_of::<Centroid>());
        own + self.summary.get().map_or(0, Summary::heap_bytes)
    }

    fn allocations(&self) -> usize {
        3
    }

    fn copy(&self) -> Box<dyn ModuleValue> {
        Box::new(self.clone())
    }

    fn save(&self, out: &mut dyn Writer, _: &mut Cursor) -> Progress {
        let mut centroids = self.centroids.clone();
        sort(&mut centroids);
        [self.compression as f64, self.min, self.max].into_iter().for_each(|it| out.double(it));
        let capacity = self.capacity().max(centroids.len() + 1);
        [capacity as u64, centroids.len() as u64, 0, self.merges]
            .into_iter()
            .for_each(|it| out.unsigned(it));
        [self.weight as f64, 0.0].into_iter().for_each(|it| out.double(it));
        centroids.iter().for_each(|centroid| out.double(centroid.mean));
        centroids.iter().for_each(|centroid| out.double(centroid.weight as f64));
        Progress::Done
    }
}

fn load(input: &mut dyn Reader) -> Option<TDigest> {
    let compression = input.double().filter(|it| (1.0..=f64::from(i32::MAX)).contains(it))?;
    let mut digest = TDigest::empty(compression as u64);
    let [min, max] = [(); 2].map(|()| input.double().filter(|it| it.is_finite()));
    let [capacity, count, unsorted, merges] = [(); 4].map(|()| input.unsigned());
    let _weights = (input.double()?, input.double()?);
    let means = (0..count.filter(|_| count <= capacity)?)
        .map(|_| input.double().filter(|it| it.is_finite()));
    for mean in means.collect::<Option<Vec<_>>>()? {
        let weight = input.double().filter(|it| (1.0..=MAX_WEIGHT as f64).contains(it))? as u64;
        digest.centroids.push(Centroid { mean, weight });
        digest.weight = Some(digest.weight + weight).filter(|&sum| sum <= MAX_WEIGHT)?;
    }
    (digest.min, digest.max, digest.merges) = (min?, max?, merges?);
    // RedisBloom leaves a lone observation out of the centroids that it writes.
    if (count?, unsorted?) == (0, 1) {
        digest.push(Centroid { mean: digest.min, weight: 1 });
    }
    digest.centroids.shrink_to_fit();
    Some(digest)
}
