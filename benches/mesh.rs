//! What the order costs: one empty batch's trip through the mesh, on one thread.

use criterion::{Criterion, criterion_group, criterion_main};
use minium_mesh::{Port, Stop, Ticket};

fn run(_: &(), last: &mut Ticket, ticket: Ticket) {
    *last = ticket;
}

fn mesh(criterion: &mut Criterion) {
    for (shards, touched, reserves) in
        [(1, 1, false), (4, 4, false), (64, 1, false), (64, 64, false), (4, 2, true)]
    {
        let port = Port::connect(vec![0; shards], |_| {}).swap_remove(0);
        let (batch, stops) = (
            port.new_batch(()),
            Vec::from_iter((0..touched).map(|shard| Stop { shard, reserves })),
        );
        let title =
            format!("mesh/{} {touched} of {shards}", if reserves { "gathered" } else { "split" });
        criterion.bench_function(&title, |bencher| {
            bencher.iter(|| {
                port.submit(&batch, &stops, 0, || ());
                stops.iter().for_each(|stop| port.visit(stop.shard, &mut run));
                assert!(batch.has_arrived());
                if reserves {
                    port.run_section(&batch, |_, _| {});
                    port.resume(&mut run);
                }
            })
        });
    }
}

criterion_group!(benches, mesh);
criterion_main!(benches);
