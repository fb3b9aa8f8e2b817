//! Lookups and insertions in a Bloom filter of a million items.

use criterion::{Criterion, criterion_group, criterion_main};
use minium::commands::bloom::layer::{Fingerprint, Layer};

const CAPACITY: u64 = 1_000_000;

fn probes(criterion: &mut Criterion) {
    let items = |first: u64| {
        (first..first + CAPACITY).map(|number| Fingerprint::of(&number.to_le_bytes())).cycle()
    };
    let (mut present, mut absent) = (items(0), items(CAPACITY));
    let mut layer = Layer::new(CAPACITY, 0.01, usize::MAX).unwrap();
    present.by_ref().take(CAPACITY as usize).for_each(|item| layer.insert(item));
    let mut group = criterion.benchmark_group("bloom_layer");
    group.bench_function("hit", |b| b.iter(|| layer.contains(present.next().unwrap())));
    group.bench_function("miss", |b| b.iter(|| layer.contains(absent.next().unwrap())));
    group.bench_function("insert", |b| b.iter(|| layer.insert(present.next().unwrap())));
}

criterion_group!(benches, probes);
criterion_main!(benches);
