use super::{Delivery, Id, IdMap, Keep, Limits, Log, Progress, Stream, Trim};
use fastrand::Rng;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included};

fn id(ms: u64) -> Id {
    Id { ms, seq: 0 }
}

#[test]
fn a_log_behaves_as_an_ordered_set_even_when_its_last_id_goes_back() {
    for seed in 0..100 {
        let random = &mut Rng::with_seed(seed);
        let limits = Limits { bytes: random.usize(..200), entries: random.usize(..6) };
        let (mut log, mut model) = (Log::default(), BTreeSet::new());
        for _ in 0..300 {
            let near = id(log.last_id.ms.saturating_sub(random.u64(..16)));
            let len = model.len();
            match random.u8(..20) {
                0 => {
                    model.retain(|&id| id >= near);
                    assert_eq!(log.trim(Keep::From(near), Trim::Exact), len - model.len());
                }
                1 => {
                    let (keep, most) = (random.usize(..12), random.usize(..12));
                    let trim = random.choice([Trim::Exact, Trim::Nodes { most }]).unwrap();
                    let (removed, surplus) =
                        (log.trim(Keep::Newest(keep), trim), len - keep.min(len));
                    match trim {
                        Trim::Exact => assert_eq!(removed, surplus, "seed {seed}"),
                        Trim::Nodes { .. } => assert!(removed <= surplus.min(most), "seed {seed}"),
                    }
                    model = model.into_iter().skip(removed).collect();
                }
                2 => log.last_id = model.last().copied().unwrap_or_default(),
                3 => log = log.clone(),
                4..12 => assert_eq!(log.remove(near), model.remove(&near), "seed {seed}"),
                _ => {
                    let next = id(log.last_id.ms + random.u64(1..3));
                    log.push(next, &[b"field", b"value"], limits);
                    model.insert(next);
                }
            }
            let (least, most) = (id(near.ms.saturating_sub(random.u64(..30))), id(near.ms + 9));
            let expected = model.range(least..=most).copied();
            assert!(log.range(least, most).map(|it| it.id).eq(expected.clone()), "seed {seed}");
            assert!(log.range_back(least, most).map(|it| it.id).eq(expected.rev()), "seed {seed}");
            assert_eq!(log.get(near).is_some(), model.contains(&near), "seed {seed}");
            assert_eq!(log.first().map(|it| it.id), model.first().copied(), "seed {seed}");
            assert_eq!(log.len(), model.len(), "seed {seed}");
            if let Some(first) = log.nodes().next().map(|node| node.len()) {
                let all_but_first = Keep::Newest(log.len() - first);
                let removed = log.clone().trim(all_but_first, Trim::Nodes { most: usize::MAX });
                assert_eq!(removed, first, "seed {seed}");
            }
        }
        log.trim(Keep::From(Id::MAX), Trim::Exact);
        assert_eq!((log.node_count(), log.heap_bytes()), (0, 0), "seed {seed}");
    }
}

#[test]
fn each_pending_entry_belongs_to_exactly_one_consumer() {
    let random = &mut Rng::with_seed(1);
    let (mut stream, mut model) = (Stream::default(), BTreeMap::new());
    let group = stream.create_group(b"group", Progress::default()).unwrap();
    for _ in 0..2000 {
        let (id, name) = (id(random.u64(..30)), [random.u8(..4)]);
        match random.u8(..20) {
            0 => {
                let owned = model.extract_if(.., |_, owner| *owner == name).count();
                assert_eq!(group.remove_consumer(&name).unwrap_or(0), owned);
            }
            1..7 => assert_eq!(group.acknowledge(id), model.remove(&id).is_some()),
            _ => {
                let (consumer, _) = group.find_or_create_consumer(&name, 0);
                group.assign(id, Delivery::to(consumer, 0, 1));
                model.insert(id, name);
            }
        }
        let owners = group.pending().iter().map(|(id, it)| (id, group.owner_of(it)));
        assert!(owners.eq(model.iter().map(|(id, name)| (id, &name[..]))));
        for consumer in group.consumers() {
            let owned = model.iter().filter(|(_, name)| *name == consumer.name());
            assert!(consumer.pending().iter().eq(owned.map(|(id, _)| id)));
        }
    }
}

#[test]
fn an_id_map_behaves_as_an_ordered_map() {
    for seed in 0..10 {
        let random = &mut Rng::with_seed(seed);
        let (mut map, mut model) = (IdMap::default(), BTreeMap::new());
        for step in 0..6000 {
            let near = id(if random.u8(..4) == 0 { step / 4 } else { random.u64(..=step / 4) });
            let is_growing = step / 1500 % 2 == 0;
            if random.u8(..10) < if is_growing { 9 } else { 1 } {
                assert_eq!(map.insert(near, step), model.insert(near, step), "seed {seed}");
            } else {
                assert_eq!(map.remove(&near), model.remove(&near), "seed {seed}");
            }
            let least = id(random.u64(..=step / 4));
            let start = if random.bool() { Included(least) } else { Excluded(least) };
            let bounds = (start, Included(id(least.ms + random.u64(..80))));
            assert!(map.range(bounds).eq(model.range(bounds)), "seed {seed}");
            assert_eq!(map.get(&least), model.get(&least), "seed {seed}");
            assert_eq!(map.last_key_value(), model.last_key_value(), "seed {seed}");
            assert_eq!(map.len(), model.len(), "seed {seed}");
        }
        assert!(map.iter().eq(&model), "seed {seed}");
    }
}

#[test]
fn pending_entries_stay_compact_in_whatever_order_they_are_acknowledged() {
    const DELIVERED: u64 = 50_000;
    let rising = Vec::from_iter(0..DELIVERED);
    let (falling, mut shuffled) = (rising.iter().rev().copied().collect(), rising.clone());
    Rng::with_seed(1).shuffle(&mut shuffled);
    for order in [rising, falling, shuffled] {
        let mut stream = Stream::default();
        let group = stream.create_group(b"group", Progress::default()).unwrap();
        let (consumer, _) = group.find_or_create_consumer(b"reader", 0);
        (0..DELIVERED).for_each(|ms| group.assign(id(ms), Delivery::to(consumer, 0, 1)));
        assert!(group.heap_bytes() / group.pending().len() <= 60);
        for &ms in order.iter().filter(|&&ms| ms % 50 != 0) {
            assert!(group.acknowledge(id(ms)));
        }
        assert!(group.heap_bytes() / group.pending().len() <= 85);
    }
}
