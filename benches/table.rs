//! Reads and writes of 64 random keys among a million, with and without prefetching.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use minium_base::config::Config;
use minium_keyspace::{Db, Effects, Key, KeyspaceState, Shard};

const KEYS: usize = 1_000_000;

fn prefetch(db: &Db<'_>, keys: &[Key<'_>]) {
    let records = db.table_of(keys[0]).records();
    keys.iter().for_each(|key| records.prefetch(key.hash));
    keys.iter().filter_map(|key| records.likely(key.hash)).for_each(|record| record.prefetch());
}

fn table(criterion: &mut Criterion) {
    let (config, mut effects) = (Config { shards: 1, ..Config::default() }, Effects::default());
    let mut shards = [Shard::new(0, 1, &KeyspaceState::start(&config).unwrap())];
    let mut db = Db::new(&mut shards, &config, &mut effects, 0);
    let name =
        |number: usize| <[u8; 16]>::try_from(format!("key:{number:012}").as_bytes()).unwrap();
    (0..KEYS).for_each(|number| db.slot(Key::new(&name(number))).set_string(&[b'v'; 32], None));
    let mut random = fastrand::Rng::with_seed(1);
    let names = Vec::from_iter((0..KEYS).map(|_| name(random.usize(..KEYS))));
    let mut batches = names.as_chunks::<64>().0.iter().cycle();

    let mut group = criterion.benchmark_group("table");
    group.throughput(Throughput::Elements(64));
    for (title, prefetches, writes) in
        [("get", false, false), ("prefetched get", true, false), ("prefetched set", true, true)]
    {
        group.bench_function(title, |bencher| {
            bencher.iter(|| {
                let keys = batches.next().unwrap().each_ref().map(|name| Key::new(name));
                if prefetches {
                    prefetch(&db, &keys);
                }
                for key in keys {
                    if writes {
                        db.slot(key).set_string(&[b'w'; 32], None);
                    } else {
                        std::hint::black_box(db.string(key).unwrap());
                    }
                }
            })
        });
    }
}

criterion_group!(benches, table);
criterion_main!(benches);
