//! Searches and edits in a listpack of 100 fields and their values.

use criterion::{Criterion, criterion_group, criterion_main};
use minium_types::encoding::listpack::Listpack;

const FIELDS: usize = 100;

fn listpack(criterion: &mut Criterion) {
    let mut random = fastrand::Rng::with_seed(1);
    let fields = Vec::from_iter((0..FIELDS).map(|number| format!("field:{number}").into_bytes()));
    let filled_with = |value: &[u8]| {
        let mut listpack = Listpack::default();
        fields.iter().for_each(|field| listpack.push(&[field, value]));
        listpack
    };
    for (name, listpack) in [("text", filled_with(b"value")), ("binary", filled_with(&[0xFE; 5]))] {
        criterion.bench_function(&format!("listpack/find among {name}"), |bencher| {
            bencher.iter(|| listpack.find(&fields[random.usize(..FIELDS)], 2))
        });
    }
    criterion.bench_function("listpack/fill", |bencher| bencher.iter(|| filled_with(b"value")));
}

criterion_group!(benches, listpack);
criterion_main!(benches);
