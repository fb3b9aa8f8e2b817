//! The table behind large sets and hashes, at a size that does not fit in the cache.

use criterion::{Criterion, criterion_group, criterion_main};
use minium_types::encoding::members::Members;
use std::hint::black_box;

const LEN: u64 = 1_000_000;

fn name(number: u64) -> [u8; 16] {
    u128::from(number).to_le_bytes()
}

fn members(criterion: &mut Criterion) {
    let mut members = Members::default();
    for number in 0..LEN {
        members.put(&name(number), &[b'v'; 32], None);
    }
    let mut rng = fastrand::Rng::with_seed(1);
    let mut group = criterion.benchmark_group("members");
    group.bench_function("find", |b| b.iter(|| members.contains(&name(rng.u64(..LEN)))));
    group.bench_function("find 16, prefetched", |b| {
        b.iter(|| {
            let names: [_; 16] = std::array::from_fn(|_| name(rng.u64(..LEN)));
            for round in [0, 1] {
                names.iter().for_each(|name| members.prefetch(name, round));
            }
            names.iter().filter(|name| members.contains(*name)).count()
        })
    });
    group.bench_function("random", |b| b.iter(|| members.random().map(|member| member.name()[0])));
    group.bench_function("scan 10", |b| {
        b.iter(|| members.scan(rng.u32(..).into(), 10, |member| _ = black_box(member)))
    });
    group.bench_function("insert and remove", |b| {
        b.iter(|| {
            let name = name(rng.u64(LEN..));
            members.insert(&name);
            members.remove(&name)
        })
    });
}

criterion_group!(benches, members);
criterion_main!(benches);
