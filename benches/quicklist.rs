//! Queueing, indexing and searching in a quicklist of 100,000 elements.

use criterion::{Criterion, criterion_group, criterion_main};
use minium_base::config::Config;
use minium_types::encoding::quicklist::{End, Limit, Quicklist};
use std::hint::black_box;

const LEN: usize = 100_000;

fn quicklist(criterion: &mut Criterion) {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut list, limit, element) =
        (Quicklist::default(), Limit::of(&Config::default()), [b'v'; 32]);
    (0..LEN).for_each(|_| list.push(End::Back, &element, limit));

    criterion.bench_function("quicklist/push and pop", |bencher| {
        bencher.iter(|| {
            list.push(End::Front, black_box(&element), limit);
            list.pop(End::Back, 1, limit, |popped| _ = black_box(popped));
        })
    });
    criterion.bench_function("quicklist/range of 100", |bencher| {
        bencher.iter(|| {
            let start = random.usize(..LEN - 100);
            list.visit(start..start + 100, |element| _ = black_box(element));
        })
    });
    criterion.bench_function("quicklist/search in vain", |bencher| {
        bencher.iter(|| list.nodes().any(|node| node.may_hold(black_box(b"absent"))))
    });
}

criterion_group!(benches, quicklist);
criterion_main!(benches);
