//! Parsing a pipeline of 64 requests, with the copy into the batch.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use minium_base::resp::Requests;

const GET: &str = "*2\r\n$3\r\nGET\r\n$16\r\nkey:000000123456\r\n";
const SET: &str =
    "*3\r\n$3\r\nSET\r\n$16\r\nkey:000000123456\r\n$32\r\n0123456789abcdef0123456789abcdef\r\n";

fn parser(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("parser");
    group.throughput(Throughput::Elements(64));
    for (name, request) in [("get", GET), ("set", SET), ("inline", "GET key:000000123456\r\n")] {
        let (pipeline, mut requests) = (request.repeat(64), Requests::default());
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                requests.clear();
                requests.load(pipeline.as_bytes());
                std::iter::from_fn(|| requests.next(1 << 20).unwrap()).count()
            })
        });
    }
}

criterion_group!(benches, parser);
criterion_main!(benches);
