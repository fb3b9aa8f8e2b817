//! Searching and editing an intset.

use criterion::{Criterion, criterion_group, criterion_main};
use minium_types::encoding::intset::IntSet;

fn intset(criterion: &mut Criterion) {
    for (len, width) in [(16, 2), (100, 3), (512, 4), (512, 8)] {
        let step = (i64::MAX >> (64 - 8 * width)) / len;
        let numbers = Vec::from_iter((0..len).map(|index| index * step));
        let mut set = IntSet::from_sorted(&numbers);
        let mut random = fastrand::Rng::with_seed(1);
        let mut member = || random.i64(0..len) * step;

        let mut group = criterion.benchmark_group(format!("intset/{len} of {width} bytes"));
        group.bench_function("contains", |bencher| bencher.iter(|| set.contains(member())));
        group.bench_function("remove and insert", |bencher| {
            bencher.iter(|| {
                let number = member();
                set.remove(number) && set.insert(number)
            })
        });
    }
}

criterion_group!(benches, intset);
criterion_main!(benches);
