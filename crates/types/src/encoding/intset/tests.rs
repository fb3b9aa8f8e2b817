use super::IntSet;
use minium_base::memory::footprint;
use std::collections::BTreeSet;

#[test]
fn an_intset_agrees_with_a_sorted_set_at_every_width() {
    for seed in 0..160 {
        let mut random = fastrand::Rng::with_seed(seed);
        let anywhere = random.i64(..);
        let centre = random.choice([0, i64::MIN, i64::MAX, 1 << 32, anywhere]).unwrap();
        let reach = i64::MAX >> (8 * (seed % 8));
        let (mut set, mut model) = (IntSet::default(), BTreeSet::new());
        for step in 0..500 {
            let nearby = centre.saturating_add(random.i64(-reach..=reach) >> random.u32(..12));
            let known = random.choice(Vec::from_iter(model.iter().copied())).unwrap_or(nearby);
            let number = random.choice([nearby, nearby, known, known.saturating_add(1)]).unwrap();
            match random.u32(..200) {
                0 => {
                    set.retain(|number| number % 3 != 0);
                    model.retain(|number| number % 3 != 0);
                }
                1 => set = IntSet::from_sorted(&Vec::from_iter(set.iter())),
                2 => set = set.clone(),
                3..8 => {
                    let some = model.iter().step_by(random.usize(1..20));
                    let near = some.flat_map(|one| [one.saturating_add(random.i64(-1..2)), nearby]);
                    let mut expected = Vec::from_iter(BTreeSet::from_iter(near));
                    let (mut sifted, are_members) = (expected.clone(), random.bool());
                    set.sift(&mut sifted, are_members);
                    expected.retain(|one| model.contains(one) == are_members);
                    assert_eq!(sifted, expected, "seed {seed}");
                }
                8..60 => assert_eq!(set.remove(number), model.remove(&number), "seed {seed}"),
                _ => assert_eq!(set.insert(number), model.insert(number), "seed {seed}"),
            }
            // A stranger may have the same low bytes as a member.
            let stranger = known.wrapping_add(1 << (8 * random.u32(..8)));
            for probe in [known, stranger, i64::MIN, i64::MAX] {
                assert_eq!(set.contains(probe), model.contains(&probe), "seed {seed}");
            }
            if step % 16 == 0 {
                assert!(set.iter().eq(model.iter().copied()), "seed {seed}");
            }
        }
    }
}

#[test]
fn vectors_and_bisection_find_the_same_place_at_every_length() {
    for len in 1..100 {
        for step in [2, 600, 160_000, 40_000_000] {
            let set = IntSet::from_sorted(&Vec::from_iter((0..len).map(|at| at * step - 77)));
            for offset in (0..=len * step).step_by(step as usize / 2).map(|offset| offset as u64) {
                let expected = (offset / step as u64).min(len as u64 - 1) as usize;
                assert_eq!([set.last_at_most(offset), set.bisect(offset, 1)], [expected; 2]);
            }
        }
    }
}

#[test]
fn large_integers_that_are_close_together_take_few_bytes() {
    let mut set = IntSet::default();
    for second in (0..60).rev() {
        set.insert(1_800_000_000_000 + second * 1000);
    }
    assert_eq!(set.heap_bytes(), footprint(16 + 60 * 2));
}
