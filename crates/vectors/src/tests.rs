use crate::stored::are_links_sound;
use crate::{Quantization, Query, Shape, TYPE, VectorSet};
use fastrand::Rng;
use minium_base::resp::Reply;
use minium_types::module::{Cursor, ModuleValue, Progress, Writer};
use minium_types::rdb::{self, Input, Output};
use std::any::Any;
use std::collections::BTreeSet;
use std::ops::Bound;

fn new_set(dimensions: usize, quantization: Quantization, m: usize) -> VectorSet {
    VectorSet::new(Shape { dimensions, input_dimensions: None, quantization, m })
}

fn vector(random: &mut Rng, dimensions: usize) -> Vec<f32> {
    Vec::from_iter((0..dimensions).map(|_| random.f32() - 0.5))
}

/// Near one of 20 points that are far apart.
fn clustered(random: &mut Rng) -> Vec<f32> {
    let centre = vector(&mut Rng::with_seed(random.u64(..20)), 48);
    centre.iter().map(|component| component + 0.3 * (random.f32() - 0.5)).collect()
}

fn write(set: &dyn ModuleValue, mut save: impl FnMut(&mut dyn Writer) -> Progress) -> Vec<u8> {
    let (mut out, mut is_first) = (Output::new(false), true);
    while !rdb::module::encode_with(&mut out, set, std::mem::take(&mut is_first), &mut save) {}
    out.bytes
}

fn stored(set: &dyn ModuleValue) -> Vec<u8> {
    let mut cursor = Cursor::default();
    write(set, |out| set.save(out, &mut cursor))
}

fn loaded(bytes: &[u8]) -> Option<VectorSet> {
    minium_types::module::register([&TYPE]);
    let minium_types::value::Value::Module(module) = rdb::module::decode(&mut Input(bytes)).ok()?
    else {
        return None;
    };
    (module.0 as Box<dyn Any>).downcast().ok().map(|set| *set)
}

fn names(set: &mut VectorSet, query: Query) -> Vec<String> {
    let mut reply = Reply::new(false);
    if let Some(rest) = set.search(query, &mut reply).unwrap() {
        set.finish(rest, &mut reply).unwrap();
    }
    String::from_utf8_lossy(&reply.bytes).lines().skip(2).step_by(2).map(String::from).collect()
}

/// How many elements layer 0 leads to.
fn reachable(set: &VectorSet) -> usize {
    let (mut seen, mut pending) = (BTreeSet::from([0]), vec![0]);
    while let Some(slot) = pending.pop() {
        pending.extend(set.graph.links(slot, 0).iter().filter(|&&link| seen.insert(link)));
    }
    seen.len()
}

fn change(set: &mut VectorSet, random: &mut Rng, names: u32) {
    let name = random.u32(..names).to_string();
    match random.u8(..10) {
        0..3 if set.len() > 1 => _ = set.remove(name.as_bytes()),
        3 => _ = set.set_attributes(name.as_bytes(), &b"{}"[..random.usize(..3)]),
        _ => {
            let vector = vector(random, set.shape().dimensions);
            set.insert(name.as_bytes(), vector, None, random.usize(1..150));
        }
    }
}

#[test]
fn a_set_that_was_loaded_copied_or_moved_goes_on_as_the_original_does() {
    // The largest M puts more links on layer 0 than a row holds.
    for (seed, quantization, m) in
        [(1, Quantization::Byte, 4), (2, Quantization::Bit, 16), (3, Quantization::Float, 4096)]
    {
        let (mut random, mut set) = (Rng::with_seed(seed), new_set(9, quantization, m));
        set.insert(b"", vec![0.0; 9], None, 1);
        for _ in 0..6 {
            let before = stored(&set);
            let mut twin = loaded(&before).unwrap();
            let (mut frozen, copy) = (set.freeze().unwrap(), set.copy());
            let mut cursor = 0;
            for _ in 0..300 {
                change(&mut twin, &mut random.clone(), 500);
                change(&mut set, &mut random, 500);
                set.relocate_piece(&mut cursor);
            }
            assert!(are_links_sound(&set.graph) && stored(&twin) == stored(&set));
            assert!(
                write(&set, |out| frozen.save(&set, out)) == before && stored(&*copy) == before
            );
            assert_eq!(reachable(&set), set.len());
            let all = Vec::from_iter(set.names_from(Bound::Unbounded));
            assert!(
                all.len() == set.len() && all.iter().all(|it| set.get(it).unwrap().name() == *it)
            );
        }
    }
}

#[test]
fn recall_holds_as_most_elements_are_removed_and_their_memory_is_freed() {
    let (mut random, mut set) = (Rng::with_seed(1), new_set(48, Quantization::Byte, 16));
    for name in 0..5000 {
        set.insert(name.to_string().as_bytes(), clustered(&mut random), None, 100);
    }
    let full = set.heap_bytes();
    for removed in [0..0, 0..2500, 2500..4500] {
        removed.for_each(|name| assert!(set.remove(name.to_string().as_bytes())));
        let mut hits = 0;
        for query in (0..100).map(|_| clustered(&mut random)) {
            let truth = names(&mut set, Query { is_exact: true, ..Query::new(query.clone()) });
            let found = names(&mut set, Query { effort: Some(30), ..Query::new(query) });
            hits += found.iter().filter(|name| truth.contains(name)).count();
        }
        assert!(hits >= 970, "{hits} of 1000 among {}", set.len());
        assert_eq!(reachable(&set), set.len());
    }
    assert!(set.heap_bytes() < full / 8);
    let all = names(&mut set, Query { count: usize::MAX, ..Query::new(clustered(&mut random)) });
    assert_eq!(BTreeSet::from_iter(all).len(), 500);
}

#[test]
fn equal_and_senseless_vectors_stay_within_reach() {
    for quantization in Quantization::ALL {
        let mut set = new_set(2, quantization, 4);
        let components = [1.0, 1.0, 0.0, f32::NAN, f32::INFINITY, f32::MAX, 1e-30];
        for (name, component) in components.into_iter().cycle().take(700).enumerate() {
            set.insert(name.to_string().as_bytes(), vec![component; 2], None, 1 + name % 50);
        }
        assert!(are_links_sound(&set.graph));
        assert_eq!(reachable(&set), 700);
        assert_eq!(names(&mut set, Query::new(vec![f32::NAN, 1.0])).len(), 10);
    }
}

#[test]
fn whatever_loads_after_damage_can_be_used_and_emptied() {
    let (mut random, mut loads) = (Rng::with_seed(1), 0);
    let shape = Shape { input_dimensions: Some(3), ..new_set(2, Quantization::Byte, 4).shape() };
    let mut set = VectorSet::new(shape);
    for name in 0..40 {
        set.insert(&[name], vector(&mut random, 3), Some(b"{}"), 20);
    }
    let whole = stored(&set);
    assert!((0..whole.len()).all(|len| loaded(&whole[..len]).is_none()));
    for _ in 0..4000 {
        let mut bytes = whole.clone();
        bytes[random.usize(..whole.len())] = random.u8(..) >> random.u8(..8);
        let Some(mut set) = loaded(&bytes) else { continue };
        loads += 1;
        set.insert(b"new", vector(&mut random, 3), None, 20);
        names(&mut set, Query { count: 2, effort: Some(2), ..Query::new(vector(&mut random, 3)) });
        while !set.is_empty() {
            let name = set.at(random.usize(..set.len())).name().to_vec();
            assert!(set.remove(&name));
        }
    }
    assert!((100..3000).contains(&loads), "{loads}");
}
