use super::*;
use std::collections::{BTreeMap, BTreeSet};

type Model = BTreeMap<Vec<u8>, (Vec<u8>, Option<UnixMs>)>;

fn content(hash: &Hash) -> Model {
    hash.iter().map(|field| (field.name.to_vec(), (field.value.to_vec(), field.deadline))).collect()
}

#[test]
fn a_hash_behaves_as_a_map_in_every_encoding() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut encodings = BTreeSet::new();
    for round in 0..40 {
        let limits = Limits { fields: rng.usize(..30), len: rng.usize(10..200) };
        let (mut hash, mut model) = (Hash::default(), Model::new());
        let start = LAST_DEADLINE - 1000;
        for now in start..start + 500 {
            let name = vec![b'a'; rng.usize(..20)];
            let value = vec![rng.u8(b'a'..=130); rng.choice([0, 1, 5, 9, 130]).unwrap()];
            let deadline = (round % 4 > 0 && rng.bool()).then(|| now + rng.i64(0..40));
            let live = model.get(&name).filter(|entry| is_live(entry.1, now)).cloned();
            let found = hash.get(&name, now).map(|field| (field.value.to_vec(), field.deadline));
            assert_eq!(found, live);
            match rng.u8(..8) {
                0 => {
                    assert_eq!(hash.remove(&name, now), live.is_some());
                    model.remove(&name);
                }
                1 if round % 4 > 0 => {
                    hash.set_deadline(&name, deadline);
                    model.entry(name).and_modify(|entry| entry.1 = deadline);
                }
                2 => {
                    let (before, most) = (model.len(), rng.usize(..4));
                    let lapsed = model.values().filter(|entry| !is_live(entry.1, now)).count();
                    assert_eq!(hash.expire_fields(now, most, |_| {}), lapsed.min(most));
                    let left = content(&hash);
                    model.retain(|name, entry| is_live(entry.1, now) || left.contains_key(name));
                    assert_eq!(model.len(), before - lapsed.min(most));
                }
                _ => {
                    let field = Field { name: &name, value: &value, deadline };
                    assert_eq!(hash.set(field, limits, now), live.is_none());
                    model.insert(name, (value, deadline));
                }
            }
            assert_eq!(hash.len(), model.len());
            assert_eq!(hash.next_deadline(), model.values().filter_map(|entry| entry.1).min());
            encodings.insert(hash.encoding());
        }
        assert_eq!(content(&hash.clone()), model);
    }
    assert_eq!(encodings.len(), 3);
}
