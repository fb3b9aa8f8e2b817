//! Converting between places and scores, and planning a search.

use criterion::{Criterion, criterion_group, criterion_main};
use minium_types::encoding::geohash::{Area, Point, Shape};
use std::hint::black_box;

fn geohash(criterion: &mut Criterion) {
    let centre = Point { longitude: 10.75, latitude: 59.91 };
    let area = Area { centre, shape: Shape::Circle { radius: 5.0 }, unit: 1000.0 };
    let nearby = Point { longitude: 10.76, latitude: 59.92 }.score();

    criterion.bench_function("geohash/score", |bencher| bencher.iter(|| black_box(centre).score()));
    criterion.bench_function("geohash/plan a search", |bencher| {
        bencher.iter(|| black_box(area).score_ranges())
    });
    criterion.bench_function("geohash/test a place", |bencher| {
        bencher.iter(|| area.metres_to(Point::from_score(black_box(nearby))))
    });
}

criterion_group!(benches, geohash);
criterion_main!(benches);
