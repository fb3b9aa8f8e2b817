//! Appending to a stream node, walking it, and finding one entry in it.

use criterion::{Criterion, criterion_group, criterion_main};
use minium_types::encoding::stream_node::{Id, Node};
use std::hint::black_box;

const ENTRIES: u64 = 100;

fn id(index: u64) -> Id {
    Id { ms: 1_800_000_000_000 + index / 2, seq: index % 2 }
}

fn fill(node: &mut Node) -> Node {
    for index in 0..ENTRIES {
        node.push(id(index), black_box(&[b"field", &[b'v'; 32]]));
    }
    node.seal()
}

fn stream_node(criterion: &mut Criterion) {
    let mut tail = Node::default();
    let node = fill(&mut tail);
    let mut group = criterion.benchmark_group("stream_node");
    group.bench_function("push 100", |bencher| bencher.iter(|| fill(&mut tail)));
    group.bench_function("walk 100", |bencher| {
        bencher.iter(|| {
            let fields = black_box(&node).entries_from(Id::ZERO).flat_map(|entry| entry.fields());
            fields.map(|(_, value)| value.len()).sum::<usize>()
        });
    });
    for (name, index) in [("get the middle", ENTRIES / 2), ("get the last", ENTRIES - 1)] {
        group.bench_function(name, |bencher| bencher.iter(|| node.get(black_box(id(index)))));
    }
}

criterion_group!(benches, stream_node);
criterion_main!(benches);
