//! Each type is read back as it was, under random changes between its slices.

use super::{Form, Freezable, Frozen, Part, Patches};
use crate::encoding::{members, quicklist, skiplist};
use crate::rdb::{self, FrozenSlices, Output};
use crate::value::array::Array;
use crate::value::hash::{self, Field, Hash};
use crate::value::list::{End, Limit, List};
use crate::value::set::Set;
use crate::value::sorted_set::SortedSet;
use crate::value::stream::{Id, Keep, Limits, Progress, References, Stream, Trim};
use crate::value::{Collection, Value};
use fastrand::Rng;
use minium_base::config::Config;

const ROUNDS: u64 = 24;

fn word(random: &mut Rng, kinds: u32) -> Vec<u8> {
    format!("element-{}", random.u32(..kinds)).into_bytes()
}

/// As a snapshot does it, or for an odd seed, with a walk such as a command uses.
fn freeze(value: &mut Value, seed: u64) -> Frozen {
    let (whole, random) = (Frozen::of(value).unwrap(), &mut Rng::with_seed(seed));
    let range = random.usize(..=whole.len / 3)..whole.len - random.usize(..=whole.len / 3);
    let (len, form) = match value {
        _ if seed.is_multiple_of(2) => return whole,
        Value::List(list) => {
            let walk = quicklist::frozen::Walk::new(range.clone());
            (range.len(), Form::List(list.large_mut().unwrap().start_walk(walk)))
        }
        Value::SortedSet(set) => {
            let walk = skiplist::frozen::Walk::new(range.clone(), random.bool());
            (range.len(), Form::SortedSet(set.large_mut().unwrap().start_walk(walk)))
        }
        Value::Hash(hash) => {
            let walk = members::frozen::Walk::new(true);
            (whole.len, Form::Hash(hash.large_mut().unwrap().start_walk(walk)))
        }
        _ => return whole,
    };
    Frozen { form, len, unread: len, ..whole }
}

/// A value's parts as text, with `change` called before each slice.
fn read(
    value: &mut Value,
    (seed, per_slice): (u64, usize),
    mut change: impl FnMut(&mut Value),
) -> Vec<String> {
    let (mut frozen, mut parts) = (Frozen { per_slice, ..freeze(value, seed) }, Vec::new());
    let mut note = |part: Part<'_>| match part {
        Part::Bytes(bytes) | Part::Element(bytes) => parts.push(bytes.escape_ascii().to_string()),
        Part::Scored(member, score) => parts.push(format!("{} {score}", member.escape_ascii())),
        Part::Field(field) => parts.push(format!("{field:?}")),
        Part::Indexed(index, value) => parts.push(format!("{index} {}", value.escape_ascii())),
        Part::Node(node) => parts
            .extend(node.entries_from(Id::ZERO).map(|it| format!("{}-{}", it.id.ms, it.id.seq))),
    };
    change(value);
    while !frozen.read(value, &mut note) {
        change(value);
    }
    value.thaw();
    if matches!(value, Value::Set(_)) || matches!(value, Value::Hash(_)) && seed.is_multiple_of(2) {
        parts.sort();
    }
    parts
}

/// `change` gets a number from 0 to 999, of which only the last should make a drastic change.
fn check<T: Collection>(make: impl Fn(&mut Rng) -> T, change: impl Fn(&mut T, &mut Rng, u32)) {
    for seed in 0..ROUNDS {
        let random = &mut Rng::with_seed(seed);
        let mut value: Value = make(random).into();
        let (expected, pace) =
            (read(&mut value, (seed, usize::MAX / 2), |_| {}), random.usize(1..30));
        let per_slice = if matches!(value, Value::Stream(_)) { 2 } else { random.usize(40..400) };
        let found = read(&mut value, (seed, per_slice), |value| {
            for _ in 0..pace {
                let choice = random.u32(..1000);
                change(T::of_mut(value).unwrap(), random, choice);
            }
        });
        assert!(found == expected, "seed {seed}");
    }
}

#[test]
fn a_list_is_read_as_it_was() {
    for compress_depth in [0, 1] {
        let limit = Limit { bytes: 8192, elements: 20, compress_depth };
        let make = |random: &mut Rng| {
            let mut list = List::default();
            (0..2000).for_each(|_| list.push(End::Back, &[&word(random, 300)], limit));
            list
        };
        check(make, |list, random, choice| {
            let (len, element) = (list.len(), word(random, 300));
            let end = if random.bool() { End::Front } else { End::Back };
            let mut few = || random.usize(..=len.min(90) / 2);
            match choice {
                _ if len == 0 => list.push(end, &[&element], limit),
                0..200 => list.push(end, &[&element], limit),
                200..400 => list.pop(end, 1 + few() / 16, limit, |_| {}),
                400..600 => list.set(random.usize(..len), &element, limit),
                600..800 => list.insert(random.usize(..=len), &element, limit),
                800..950 => _ = list.remove_equal(end, &element, random.usize(1..9), limit),
                950..999 => list.trim(few()..len - few(), limit),
                _ => list.trim(len / 2..len / 2 + 1, limit),
            }
        });
    }
}

#[test]
fn an_array_is_read_as_it_was() {
    let make = |random: &mut Rng| {
        let mut array = Array::default();
        (0..1000).for_each(|_| _ = array.set(random.u64(..40_000), &[word(random, 99)]));
        array
    };
    check(make, |array, random, choice| match (choice, random.u64(..50_000)) {
        (0..300, index) => {
            let present = array.range(index..=u64::MAX).next().map_or(0, |it| it.0);
            array.remove(present);
        }
        (300..500, index) => array.remove_range(index..=index + 200, &mut Vec::new()),
        (999, _) => _ = array.replace(Array::default()),
        (_, index) => _ = array.set(index, &[word(random, 99), word(random, 99)]),
    });
}

#[test]
fn a_set_is_read_as_it_was() {
    let config = Config::default();
    let make = |random: &mut Rng| {
        let mut set = Set::default();
        (0..3000).for_each(|_| _ = set.insert(&word(random, 5000)[..], &config));
        set
    };
    check(make, |set, random, choice| match choice {
        0..400 => _ = set.remove(&word(random, 5000)[..]),
        400..500 if !set.is_empty() => set.pop(|_| {}),
        999 => set.retain(&config, |_| random.u8(..) == 0),
        _ => _ = set.insert(&word(random, 5000)[..], &config),
    });
}

#[test]
fn a_hash_is_read_as_it_was() {
    let set = |hash: &mut Hash, random: &mut Rng| {
        let (name, value) = (word(random, 3000), word(random, 99));
        let field = Field { name: &name, value: &value, deadline: random.bool().then_some(7) };
        hash.set(field, hash::Limits { fields: 8, len: 64 }, 0);
    };
    let make = |random: &mut Rng| {
        let mut hash = Hash::default();
        (0..2000).for_each(|_| set(&mut hash, random));
        hash
    };
    check(make, |hash, random, choice| match choice {
        0..300 => _ = hash.remove(&word(random, 3000), 0),
        300..500 => hash.set_deadline(&word(random, 3000), random.bool().then_some(9)),
        500..550 => _ = hash.expire_fields(8, 5, |_| {}),
        _ => set(hash, random),
    });
}

#[test]
fn a_sorted_set_is_read_as_it_was() {
    let config = Config::default();
    let add = |set: &mut SortedSet, random: &mut Rng| {
        set.insert(&word(random, 2000), random.u8(..).into(), &config)
    };
    let make = |random: &mut Rng| {
        let mut set = SortedSet::default();
        (0..1500).for_each(|_| add(&mut set, random));
        set
    };
    check(make, |set, random, choice| match (choice, random.usize(..=set.len())) {
        (0..300, _) => _ = set.remove(&word(random, 2000)),
        (300..350, start) => set.remove_range(start..set.len().min(start + 9)),
        (999, end) => set.remove_range(0..end),
        _ => add(set, random),
    });
}

fn append(stream: &mut Stream, random: &mut Rng) {
    let id = Id { ms: stream.log().last_id.ms + random.u64(1..4), seq: 0 };
    stream.log_mut().push(id, &[b"name", b"value"], Limits { bytes: 0, entries: 4 });
}

fn change_entries(stream: &mut Stream, random: &mut Rng, choice: u32) {
    let log = stream.log_mut();
    let last = log.last().map_or(Id::ZERO, |entry| entry.id);
    match choice {
        0..300 => _ = log.remove(Id { ms: random.u64(..=last.ms), seq: 0 }),
        300..600 => _ = log.remove(last),
        600..650 => log.last_id = last,
        650..700 => _ = log.trim(Keep::Newest(log.len().saturating_sub(3)), Trim::Exact),
        700..720 => _ = log.trim(Keep::Newest(log.len() * 9 / 10), Trim::Nodes { most: 99 }),
        720..750 => {
            let keep = Keep::Newest(log.len().saturating_sub(3));
            stream.trim(keep, Trim::Exact, References::Delete);
        }
        999 => _ = log.trim(Keep::Newest(0), Trim::Exact),
        _ => append(stream, random),
    }
}

#[test]
fn a_stream_is_read_as_it_was() {
    let make = |random: &mut Rng| {
        let mut stream = Stream::default();
        (0..400).for_each(|_| append(&mut stream, random));
        stream
    };
    check(make, change_entries);
}

#[test]
fn a_streams_groups_are_written_as_they_were() {
    let deliver = |stream: &mut Stream, random: &mut Rng, count: usize| {
        let name = word(random, 2);
        stream.create_group(&name, Progress { last_id: Id::ZERO, entries_read: Some(0) });
        let (group, log) = stream.group_mut(&name).unwrap();
        let consumer = group.find_or_create_consumer(&word(random, 2), 1).0;
        group.deliver(log, Some(consumer), random.i64(..1 << 40)).take(count).for_each(drop);
    };
    for seed in 0..4 {
        let (random, mut stream) = (&mut Rng::with_seed(seed), Stream::default());
        (0..9000).for_each(|_| append(&mut stream, random));
        (0..160).for_each(|_| deliver(&mut stream, random, 100));
        let (mut value, mut expected, mut found) =
            (Value::from(stream), Output::default(), Output::default());
        rdb::encode(&mut expected, Some(&value), &[]);
        let mut slices = FrozenSlices::of(&mut value, &mut found).unwrap();
        // These are freed on another thread, whenever that gets to them.
        let mut removed = Vec::new();
        while !slices.write_next(&mut found, &value, drop) {
            let stream = Stream::of_mut(&mut value).unwrap();
            for _ in 0..100 {
                let (name, choice) = (word(random, 2), random.u32(..1000));
                let id = Id { ms: random.u64(..20_000), seq: 0 };
                match (choice, stream.group_mut(&name)) {
                    (0..800, Some((group, _))) => _ = group.acknowledge(id),
                    (800..850, Some((group, _))) => group.progress.last_id = id,
                    (850, Some((group, _))) => _ = group.remove_consumer(&word(random, 2)),
                    (851, _) if seed > 1 => removed.push(stream.remove_group(&name)),
                    _ => deliver(stream, random, 5),
                }
            }
        }
        assert!(found.bytes == expected.bytes, "seed {seed}");
    }
}

#[test]
fn a_string_is_read_as_it_was() {
    for seed in 0..ROUNDS {
        let random = &mut Rng::with_seed(seed);
        let mut string = Vec::from_iter((0..random.usize(1..5000)).map(|at| at as u8));
        let (expected, mut patches, mut found) =
            (string.clone(), Patches::new(string.len()), Vec::new());
        while !patches.is_done() {
            let start = random.usize(..string.len() + 50);
            let changed = start..start + random.usize(..300);
            patches.keep(&string, changed.clone());
            string.resize(string.len().max(changed.end), 0);
            random.fill(&mut string[changed]);
            found.extend_from_slice(&patches.read(&string, random.usize(..200)));
        }
        assert_eq!(found, expected, "seed {seed}");
    }
}
