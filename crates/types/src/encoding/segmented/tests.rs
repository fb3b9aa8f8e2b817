use super::*;
use std::collections::HashSet;

fn mix(number: &u64) -> u64 {
    minium_base::hash::hash(&number.to_le_bytes())
}

fn toggle(table: &mut Segmented<u64>, number: u64, present: bool) {
    match (table.locate(mix(&number), |held| *held == number), present) {
        (None, true) => drop(table.insert(mix(&number), number, mix)),
        (Some(place), false) => assert_eq!(table.remove(place, mix), number),
        _ => {}
    }
}

#[test]
fn it_matches_a_set_while_growing_churning_and_shrinking() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut table, mut model) = (Segmented::default(), HashSet::new());
    for percent_present in [90, 50, 50, 3, 70, 0, 0, 0] {
        for _ in 0..60_000 {
            let (number, present) = (random.u64(..15_000), random.u8(..100) < percent_present);
            toggle(&mut table, number, present);
            _ = if present { model.insert(number) } else { model.remove(&number) };
        }
        assert_eq!(table.len(), model.len());
        assert_eq!(table.iter().copied().collect::<HashSet<_>>(), model);
        assert!(model.iter().all(|n| table.find(mix(n), |held| held == n).is_some()));
        assert!(table.segments.iter().all(|s| s.buckets.num_buckets() <= SEGMENT_BUCKETS));
    }
    assert!(table.heap_bytes() < 512);
}

#[test]
fn a_scan_meets_each_stable_element_once_through_splits_and_merges() {
    let mut table = Segmented::default();
    (0..500).for_each(|number| toggle(&mut table, number, true));
    let (mut cursor, mut seen) = (0, Vec::new());
    for step in 0u64.. {
        cursor = table.scan(cursor, 40, mix, |&number| seen.push(number));
        if cursor == 0 {
            break;
        }
        let first = 1000 * (1 + step % 10);
        (first..first + 1000).for_each(|number| toggle(&mut table, number, step / 10 % 2 == 0));
    }
    seen.retain(|&number| number < 500);
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..500));
}

#[test]
fn a_scan_meets_each_element_once_however_its_count_changes() {
    let mut random = fastrand::Rng::with_seed(1);
    for len in [0, 1, 3, 20, 100, 1700, 9000] {
        let mut table = Segmented::default();
        (0..len).for_each(|number| toggle(&mut table, number, true));
        for most in [1, 10, 300, 20_000] {
            let (mut cursor, mut seen) = (0, Vec::new());
            loop {
                let (count, before) = (random.usize(1..=most), seen.len());
                cursor = table.scan(cursor, count, mix, |&number| seen.push(number));
                assert!(seen.len() - before <= 3 * count + 20, "a page for {count} of {len}");
                if cursor == 0 {
                    break;
                }
            }
            seen.sort_unstable();
            assert_eq!(seen, Vec::from_iter(0..len));
        }
        assert_eq!(table.scan(0, len as usize, mix, |_| {}), 0);
        (0..200).for_each(|_| _ = table.scan(random.u32(..), 10, mix, |_| {}));
    }
}

#[test]
fn a_cursor_tells_just_which_elements_its_scan_has_met() {
    let mut random = fastrand::Rng::with_seed(1);
    for (len, most) in [(20, 3), (300, 3), (1700, 64), (5000, 400)] {
        let (mut table, mut cursor, mut seen) = (Segmented::default(), 0, HashSet::new());
        (0..len).for_each(|number| toggle(&mut table, number, true));
        while cursor != 0 || seen.len() < len as usize {
            assert!(table.iter().all(|it| is_scanned(cursor, mix(it)) == seen.contains(it)));
            cursor = table.scan(cursor, random.usize(1..=most), mix, |&it| _ = seen.insert(it));
        }
    }
}

#[test]
fn a_page_of_a_scan_hashes_nothing() {
    let mut table = Segmented::default();
    (0..20_000).for_each(|number| toggle(&mut table, number, true));
    let (mut cursor, mut pages) = (0, 0);
    while cursor != 0 || pages == 0 {
        cursor = table.scan(cursor, 10, |_| panic!("an element was hashed"), |_| {});
        pages += 1;
    }
    assert!((1400..2600).contains(&pages), "{pages}");
}

#[test]
fn memory_per_element_is_steady_as_the_table_grows() {
    let mut table = Segmented::default();
    for number in 1..=200_000 {
        table.insert(mix(&number), number, mix);
        if number >= 100_000 && number % 10_000 == 0 {
            assert!((13..=16).contains(&(table.heap_bytes() / table.len())), "at {number}");
        }
    }
}

#[test]
fn elements_with_one_position_do_not_blow_up_the_directory() {
    let clashing = |number: &u64| mix(number) & !(u64::from(u32::MAX) << 24);
    let mut table = Segmented::default();
    for number in 0..20_000 {
        table.insert(clashing(&number), number, clashing);
    }
    assert!(table.directory.len() <= 256);
    assert!((0..20_000).all(|n| table.find(clashing(&n), |held| *held == n).is_some()));
}
