//! Lookups, changes of score and ranges in a skiplist of 100,000 members.

use criterion::{Criterion, criterion_group, criterion_main};
use minium_types::encoding::skiplist::Skiplist;

const MEMBERS: usize = 100_000;

fn skiplist(criterion: &mut Criterion) {
    let mut random = fastrand::Rng::with_seed(1);
    let names = Vec::from_iter((0..MEMBERS).map(|number| format!("player:{number}").into_bytes()));
    let mut list = Skiplist::default();
    names.iter().for_each(|name| list.update(name, |_| Some(random.f64())));

    criterion.bench_function("skiplist/rank", |bencher| {
        bencher.iter(|| list.rank(&names[random.usize(..MEMBERS)]))
    });
    criterion.bench_function("skiplist/rescore", |bencher| {
        bencher.iter(|| list.update(&names[random.usize(..MEMBERS)], |_| Some(random.f64())))
    });
    criterion.bench_function("skiplist/range of 100", |bencher| {
        bencher.iter(|| {
            let start = random.usize(..MEMBERS - 100);
            list.range(start..start + 100, false).map(|(name, _)| name.len()).sum::<usize>()
        })
    });
}

criterion_group!(benches, skiplist);
criterion_main!(benches);
