//! Each sketch beside exact counts, on seeded streams.

use crate::count_min::{self, CountMin};
use crate::cuckoo::{self, Cuckoo, Full};
use crate::t_digest::{self, TDigest};
use crate::top_k::{self, TopK};
use fastrand::Rng;
use minium_base::config::Config;
use minium_types::module::{self, ModuleValue};
use minium_types::rdb::payload::{self, Payload};
use minium_types::rdb::{self, Decoded, FrozenSlices, Output};
use minium_types::value::{Collection, Value};

const LIMIT: usize = 1 << 24;

/// Numbers below 5000, of which the small ones are far more frequent, and how often each comes.
fn skewed(random: &mut Rng, len: usize) -> (Vec<usize>, Vec<u32>) {
    let stream = Vec::from_iter((0..len).map(|_| 5000f64.powf(random.f64()) as usize));
    let mut counts = vec![0; 5000];
    stream.iter().for_each(|&item| counts[item] += 1);
    (stream, counts)
}

fn bytes(item: usize) -> Vec<u8> {
    format!("item:{item}").into()
}

fn stored(value: &Value) -> Vec<u8> {
    let mut out = Output::new(false);
    rdb::encode(&mut out, Some(value), &[]);
    out.bytes
}

fn load(payload: &[u8]) -> Option<Value> {
    module::register([&count_min::TYPE, &cuckoo::TYPE, &t_digest::TYPE, &top_k::TYPE]);
    let config = Config::default();
    match Payload::open(payload, &config)?.value(&config) {
        Ok(Decoded::Value(value)) => Some(value),
        _ => None,
    }
}

fn dump(sketch: &(impl ModuleValue + Clone)) -> Vec<u8> {
    payload::of_value(Some(&sketch.clone().into()), &[], &Config::default())
}

fn reloaded<T: ModuleValue + Clone>(sketch: &T) -> T {
    T::of(&load(&dump(sketch)).unwrap()).unwrap().clone()
}

#[test]
fn a_count_min_sketch_is_never_low_and_seldom_beyond_its_error() {
    for (seed, error, chance) in [(1, 0.01, 0.1), (2, 0.001, 0.01), (3, 0.005, 0.5)] {
        let (stream, counts) = skewed(&mut Rng::with_seed(seed), 10_000);
        let (width, depth) = CountMin::dimensions(error, chance);
        let mut halves = [(); 2].map(|()| CountMin::new(width, depth, LIMIT).unwrap());
        for (index, &item) in stream.iter().enumerate() {
            halves[index % 2].add(&bytes(item), 1);
        }
        let sketch = CountMin::sum(&[(&halves[0], 1), (&reloaded(&halves[1]), 1)]).unwrap();
        let excess = |item: usize| sketch.estimate(&bytes(item)).checked_sub(counts[item]).unwrap();
        let beyond = (0..5000).filter(|&it| f64::from(excess(it)) > error * 10_000.0).count();
        assert!(sketch.total() == 10_000 && beyond as f64 <= chance * 5000.0, "{beyond}");
        assert!(CountMin::sum(&[(&halves[0], 1), (&sketch, -1)]).is_none());
    }
}

#[test]
fn a_cuckoo_filter_forgets_nothing_and_errs_within_its_bound_as_it_grows_and_shrinks() {
    for (capacity, bucket_size, expansion) in [(8192, 1, 1), (1000, 2, 1), (300, 4, 3)] {
        let shape = cuckoo::Shape { bucket_size, expansion, max_moves: 20 };
        let mut filter = Cuckoo::new(capacity, shape, LIMIT).unwrap();
        (0..4000).for_each(|item| filter.insert(&bytes(item), LIMIT).unwrap());
        let (layers, mut filter) = (filter.layers(), reloaded(&filter));
        assert!((0..4000).all(|item| filter.contains(&bytes(item))));
        let errors = (4000..14_000).filter(|&item| filter.contains(&bytes(item))).count();
        assert!(errors <= 10_000 * layers * 2 * usize::from(bucket_size) / 255, "{errors}");
        assert!((50..4000).rev().all(|item| filter.remove(&bytes(item))));
        assert!((0..50).all(|item| filter.count(&bytes(item)) > 0));
        assert!(filter.items() == 50 && filter.layers() <= layers.div_ceil(2));
    }
}

#[test]
fn a_cuckoo_filter_that_is_full_stays_as_it_was() {
    for (expansion, full) in [(0, Full::NotScalable), (2, Full::TooLarge)] {
        let shape = cuckoo::Shape { expansion, ..Default::default() };
        let mut filter = Cuckoo::new(64, shape, 64).unwrap();
        let refused = (0..).map(bytes).find(|item| filter.insert(item, 64).is_err()).unwrap();
        let before = dump(&filter);
        assert_eq!(filter.insert(&refused, 64), Err(full));
        assert!(dump(&filter) == before);
    }
}

#[test]
fn a_small_cuckoo_filter_does_not_gain_layers_without_end() {
    let mut filter = Cuckoo::new(4, Default::default(), LIMIT).unwrap();
    assert!((0..2000).any(|item| filter.insert(&bytes(item), LIMIT) == Err(Full::TooLarge)));
    assert_eq!(filter.layers(), 256);
}

#[test]
fn a_top_k_list_finds_the_frequent_and_never_counts_too_many() {
    for (seed, times) in [(1, 1), (2, 1), (3, 50)] {
        let (stream, counts) = skewed(&mut Rng::with_seed(seed), 10_000);
        let mut list =
            TopK::new(top_k::Shape { k: 20, width: 200, depth: 4, decay: 0.9 }, LIMIT).unwrap();
        stream[..9000].iter().for_each(|&item| drop(list.add(&bytes(item), times)));
        let mut copy = reloaded(&list);
        for &item in &stream[9000..] {
            assert_eq!(list.add(&bytes(item), times), copy.add(&bytes(item), times));
        }
        assert!(dump(&list) == dump(&copy));
        assert!((0..5000).all(|item| list.estimate(&bytes(item)) <= counts[item] * times));
        for (item, count) in (1..=10).zip(&counts[1..]) {
            let is_close = list.estimate(&bytes(item)) >= count * times * 9 / 10;
            assert!(list.is_listed(&bytes(item)) && is_close, "seed {seed}, item {item}");
        }
    }
}

#[test]
fn one_large_increment_decays_a_count_as_many_small_ones_do() {
    let left_after = |times: u32| -> u32 {
        let one = |trial: u32| {
            let mut list =
                TopK::new(top_k::Shape { k: 2, width: 1, depth: 1, decay: 0.9 }, LIMIT).unwrap();
            list.add(b"old", 30 + trial % 20);
            (0..120 / times).for_each(|_| drop(list.add(b"new", times)));
            30 + trial % 20 - list.estimate(b"old")
        };
        (0..20).map(one).sum()
    };
    let (singly, at_once) = (left_after(1), left_after(120));
    assert!(singly > 20 && singly.abs_diff(at_once) < singly / 2, "{singly}, {at_once}");
}

#[test]
fn a_t_digest_errs_by_less_than_a_centroid_at_each_quantile() {
    const LEN: usize = 20_000;
    let shapes: [fn(f64, usize) -> f64; 4] = [
        |it, _| it,
        |it, _| -it.ln().powi(3),
        |_, index| index as f64,
        |it, _| (it - 0.5) * f64::MAX,
    ];
    for (seed, shape) in (0..).zip(shapes) {
        let random = &mut Rng::with_seed(seed);
        let mut values = Vec::from_iter((0..LEN).map(|index| shape(random.f64(), index)));
        let [mut digest, mut other] = [(); 2].map(|()| TDigest::new(100).unwrap());
        digest.add(&values[..LEN / 2]).unwrap();
        other.add(&values[LEN / 2..]).unwrap();
        digest.absorb(&other).unwrap();
        values.sort_by(f64::total_cmp);
        assert_eq!(digest.range(), [values[0], values[LEN - 1]]);
        for share in [0.0001, 0.001, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.999] {
            let largest = std::f64::consts::TAU * (LEN as f64).ln() * share * (1.0 - share) / 100.0;
            let bound = largest / 2.0 + 1.0 / LEN as f64;
            let estimate = digest.summary().quantile(share);
            let truth = values.partition_point(|&it| it < estimate) as f64 / LEN as f64;
            let below = digest.summary().share_below(values[(share * LEN as f64) as usize]);
            assert!((truth - share).abs() <= bound, "seed {seed}: {truth} for {share}");
            assert!((below - share).abs() <= bound, "seed {seed}: {below} below {share}");
        }
    }
}

#[test]
fn neither_reading_nor_saving_a_t_digest_changes_its_later_answers() {
    let random = &mut Rng::with_seed(1);
    let [mut quiet, mut busy] = [(); 2].map(|()| TDigest::new(10).unwrap());
    for round in 0..600 {
        let value = [f64::from(random.u8(..40))];
        [&mut quiet, &mut busy].into_iter().for_each(|digest| digest.add(&value).unwrap());
        assert!(busy.summary().quantile(random.f64()).is_finite());
        if round % 50 == 0 {
            busy = reloaded(&busy);
        }
    }
    assert!(dump(&quiet) == dump(&busy));
}

#[test]
fn a_frozen_sketch_is_saved_as_it_was() {
    fn check<T: ModuleValue>(sketch: T, change: impl Fn(&mut T, usize)) {
        let (mut value, mut out) = (Value::from(sketch), Output::new(false));
        (0..100).for_each(|round| change(T::of_mut(&mut value).unwrap(), round));
        let before = stored(&value);
        let mut slices = FrozenSlices::of(&mut value, &mut out).unwrap();
        for slice in 1.. {
            (0..100).for_each(|round| change(T::of_mut(&mut value).unwrap(), 100 * slice + round));
            if slices.write_next(&mut out, &value, drop) {
                assert!(slice > 1 && out.bytes == before && stored(&value) != before);
                break;
            }
        }
    }
    check(CountMin::new(50_000, 2, LIMIT).unwrap(), |it, round| _ = it.add(&bytes(round), 1));
    let shape = top_k::Shape { k: 5, width: 30_000, depth: 2, decay: 0.9 };
    check(TopK::new(shape, LIMIT).unwrap(), |it, round| _ = it.add(&bytes(round), 1));
    // Repeats of an item add layers, and its removal drops them.
    check(Cuckoo::new(100_000, Default::default(), LIMIT).unwrap(), |it, round| match round {
        90..95 | 290.. => it.insert(b"repeated", LIMIT / 64).unwrap_or(()),
        200 => it.compact(true),
        150 => _ = it.remove(b"repeated"),
        _ => it.insert(&bytes(round), LIMIT).unwrap(),
    });
}

#[test]
fn a_damaged_sketch_is_refused_or_works() {
    let mut digest = TDigest::new(1).unwrap();
    digest.add(&Vec::from_iter((0..17).map(f64::from))).unwrap();
    let mut list = TopK::new(top_k::Shape { k: 2, width: 2, depth: 2, decay: 0.9 }, LIMIT).unwrap();
    list.add(b"a", 3);
    let (filter, counts) = (Cuckoo::new(4, Default::default(), LIMIT), CountMin::new(2, 2, LIMIT));
    let config = Config::default();
    for whole in [dump(&digest), dump(&list), dump(&filter.unwrap()), dump(&counts.unwrap())] {
        let body = &whole[..whole.len() - 10];
        for (at, byte) in (0..body.len()).flat_map(|at| [0, 3, 0x7f, 0xff].map(|byte| (at, byte))) {
            let damaged = payload::seal([&body[..at], &[byte], &body[at + 1..]].concat(), 12);
            let Some(mut value) = load(&damaged) else { continue };
            for item in (0..9).map(bytes) {
                CountMin::of_mut(&mut value).map(|it| it.add(&item, 1));
                TopK::of_mut(&mut value).map(|it| it.add(&item, 9));
                Cuckoo::of_mut(&mut value).map(|it| (it.insert(&item, 4096), it.remove(b"item:0")));
            }
            if let Some(digest) = TDigest::of(&value) {
                for share in (0..=34).map(|it| f64::from(it) / 34.0) {
                    digest.summary().rank(digest.summary().quantile(share), false);
                }
            }
            assert!(load(&payload::of_value(Some(&value), &[], &config)).is_some());
        }
    }
}
