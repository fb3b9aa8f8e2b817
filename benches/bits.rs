//! BITCOUNT, BITPOS and BITOP on strings that fit in the second-level cache.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use minium_types::encoding::bits::{self, Operation};
use std::hint::black_box;

const LEN: usize = 128 << 10;

fn scans(criterion: &mut Criterion) {
    let (zeros, mut noise) = (vec![0; LEN], vec![0; LEN]);
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let mut group = criterion.benchmark_group("bits");
    group.throughput(Throughput::Bytes(LEN as u64));
    group.bench_function("count", |b| b.iter(|| bits::count(black_box(&noise), 0..LEN * 8)));
    group.bench_function("position", |b| {
        b.iter(|| bits::position(black_box(&zeros), 0..LEN * 8, true))
    });
    group.bench_function("xor of two", |b| {
        b.iter(|| bits::combine(Operation::Xor, black_box(&[&noise, &zeros])))
    });
}

criterion_group!(benches, scans);
criterion_main!(benches);
