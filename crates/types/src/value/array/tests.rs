use super::{Array, LAST_INDEX};
use std::collections::BTreeMap;

#[test]
fn an_array_agrees_with_a_map() {
    let mut random = fastrand::Rng::with_seed(1);
    for base in [0, 1 << 40, LAST_INDEX - 299] {
        let (mut array, mut model) = (Array::default(), BTreeMap::<u64, Vec<u8>>::new());
        for _ in 0..1500 {
            let first = base + random.u64(..300);
            let last = first.saturating_add(random.u64(..80)).min(base + 299);
            match random.u8(..10) {
                0..=3 => {
                    let mut value = || {
                        let longest = [1, 9, 200][random.usize(..3)];
                        vec![random.u8(..); random.usize(..longest)]
                    };
                    let values = Vec::from_iter((first..=last).map(|_| value()));
                    let count_before = model.len();
                    model.extend((first..=last).zip(values.clone()));
                    assert_eq!(array.set(first, &values), model.len() - count_before);
                }
                4..=6 => assert_eq!(array.remove(first), model.remove(&first).is_some()),
                7..=8 => {
                    array.remove_range(first..=last, &mut Vec::new());
                    model.retain(|index, _| !(first..=last).contains(index));
                }
                _ => {
                    let mut cursor = 0;
                    while array.relocate_piece(&mut cursor).is_some() {}
                    assert_eq!(array.heap_bytes(), array.clone().heap_bytes());
                }
            }
            let ends = [base + random.u64(..300), base + random.u64(..300)];
            let indexes = ends[0].min(ends[1])..=ends[0].max(ends[1]);
            let expected = model.range(indexes.clone()).map(|(&index, value)| (index, &value[..]));
            assert!(array.range(indexes.clone()).eq(expected.clone()));
            assert!(array.range(indexes.clone()).rev().eq(expected.clone().rev()));
            assert_eq!(array.count_in(indexes), expected.count());
            assert_eq!(array.get(ends[0]), model.get(&ends[0]).map(|value| &value[..]));
            assert_eq!(array.count(), model.len());
            assert_eq!(array.len(), model.last_key_value().map_or(0, |(index, _)| index + 1));
        }
        array.remove_range(0..=LAST_INDEX, &mut Vec::new());
        assert_eq!(array.heap_bytes(), Array::default().heap_bytes());
    }
}
