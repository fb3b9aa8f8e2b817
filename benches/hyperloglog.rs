//! The work behind PFADD, PFMERGE and PFCOUNT, in both encodings.

use criterion::{Criterion, criterion_group, criterion_main};
use minium_types::encoding::hyperloglog::{EMPTY, HyperLogLog, Registers};
use std::hint::black_box;

const SPARSE_LIMIT: usize = 3000;

fn operations(criterion: &mut Criterion) {
    for (name, len) in [("sparse", 1000), ("dense", 1_000_000u64)] {
        let mut string = EMPTY.to_vec();
        let mut log = HyperLogLog::new(&mut string).unwrap();
        for element in 0..len {
            log.add(&[&element.to_le_bytes()], SPARSE_LIMIT).unwrap();
        }
        let mut group = criterion.benchmark_group(format!("hyperloglog/{name}"));
        let mut elements = (0..len).cycle().map(u64::to_le_bytes);
        group.bench_function("add", |b| {
            b.iter(|| log.add(&[&elements.next().unwrap()], SPARSE_LIMIT))
        });
        let mut union = Registers::default();
        group.bench_function("merge", |b| b.iter(|| black_box(&mut union).merge(&log)));
        group.bench_function("estimate", |b| b.iter(|| black_box(&log).estimate()));
        group.bench_function("assign", |b| b.iter(|| log.assign(&union, SPARSE_LIMIT)));
    }
}

criterion_group!(benches, operations);
criterion_main!(benches);
