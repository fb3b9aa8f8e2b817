use super::*;
use fastrand::Rng;

#[test]
fn the_self_test_passes() {
    assert_eq!((0..3).try_for_each(self_test), Ok(()));
}

#[test]
fn three_letters_leave_the_bytes_that_redis_stores() {
    let mut string = EMPTY.to_vec();
    assert_eq!(HyperLogLog(&mut string).add(&[b"a", b"b", b"c"], 3000), Ok(true));
    assert_eq!(&string[HEADER..], b"\x60\xf3\x80\x50\xb1\x84\x4b\xfb\x80\x42\x5a");
}

#[test]
fn registers_follow_a_plain_array_in_both_encodings() {
    for seed in 0..40 {
        let mut random = Rng::with_seed(seed);
        let (mut string, mut model) = (EMPTY.to_vec(), [0; REGISTERS]);
        let mut log = HyperLogLog(&mut string);
        // Crowded registers and few ranks make runs split and join.
        let spread = [30, 600, REGISTERS][random.usize(..3)];
        let start = if random.bool() { 0 } else { REGISTERS - spread };
        let (limit, highest) = (random.usize(..4000), [2, 32, 51][random.usize(..3)]);
        for _ in 0..1000 {
            let (index, rank) = (start + random.usize(..spread), random.u8(1..=highest));
            let is_raised = log.raise(index, rank, limit, &mut Bookmark::default());
            assert_eq!(is_raised, Ok(model[index] < rank), "seed {seed}");
            model[index] = model[index].max(rank);
            assert!(log.is_dense() || log.0.len() <= limit.max(EMPTY.len()), "seed {seed}");
        }
        let mut histogram = Histogram::default();
        model.iter().for_each(|&rank| histogram.add(rank, 1));
        assert!(log.registers().unwrap().ranks == model, "seed {seed}");
        assert_eq!(log.estimate(), Ok(histogram.estimate()), "seed {seed}");
    }
}

#[test]
fn a_union_leaves_the_bytes_that_raising_each_register_in_turn_would() {
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let (spread, limit) = ([40, 600, REGISTERS][seed as usize % 3], random.usize(..1000));
        let mut union = Registers::default();
        let [mut string, _] = [(); 2].map(|()| {
            let mut string = EMPTY.to_vec();
            let mut log = HyperLogLog(&mut string);
            for _ in 0..random.usize(..200) {
                let (index, rank) = (random.usize(..spread), random.u8(1..=3));
                log.raise(index, rank, 3000, &mut Bookmark::default()).unwrap();
            }
            union.merge(&log).unwrap();
            string
        });
        let mut model = string.clone();
        for (index, &rank) in union.ranks.iter().enumerate().filter(|(_, rank)| **rank > 0) {
            HyperLogLog(&mut model).raise(index, rank, limit, &mut Bookmark::default()).unwrap();
        }
        HyperLogLog(&mut string).assign(&union, limit).unwrap();
        assert!(string == model, "seed {seed}");
    }
}

#[test]
fn packing_and_merging_agree_with_raising_each_register() {
    let mut random = Rng::with_seed(1);
    let [ranks, before]: [[u8; REGISTERS]; 2] =
        [(); 2].map(|()| std::array::from_fn(|_| random.u8(..64)));
    let mut model = vec![0; dense::BYTES];
    (0..REGISTERS).for_each(|index| _ = dense::raise(&mut model, index, ranks[index]));
    for pack in [dense::pack, dense::pack_portably] {
        let mut packed = vec![0xff; dense::BYTES];
        pack(&ranks, &mut packed);
        assert!(packed == model);
    }
    for merge in [dense::merge, dense::merge_portably] {
        let mut merged = before;
        merge(&model, &mut merged);
        assert!(merged == std::array::from_fn(|index| before[index].max(ranks[index])));
    }
}

#[test]
fn a_damaged_string_is_either_edited_or_left_alone() {
    let mut refusals = 0;
    for seed in 0..2000 {
        let mut random = Rng::with_seed(seed);
        let numbers: [_; 40] = std::array::from_fn(|_| random.u64(..).to_le_bytes());
        let elements = numbers.each_ref().map(|number| &number[..]);
        let mut string = EMPTY.to_vec();
        HyperLogLog(&mut string).add(&elements[..30], 3000).unwrap();
        let at = random.usize(HEADER..string.len());
        match random.u8(..3) {
            0 => string.truncate(at),
            1 => string.insert(at + 1, random.u8(..)),
            _ => string[at] = random.u8(..),
        }
        let before = string.clone();
        let mut log = HyperLogLog(&mut string);
        assert_eq!(log.estimate().is_ok(), log.registers().is_ok(), "seed {seed}");
        if log.add(&elements[30..], random.usize(..200)).is_err() {
            refusals += 1;
            assert_eq!(string, before, "seed {seed}");
        }
    }
    assert!(refusals > 500);
}

#[test]
fn impossible_dense_ranks_still_give_an_estimate() {
    for byte in [0xff, 0xcf, 0x33] {
        let string = [b"HYLL", &[0; 12][..], &[byte; dense::BYTES]].concat();
        assert!(HyperLogLog::new(string).unwrap().estimate().unwrap() > 0);
    }
}
