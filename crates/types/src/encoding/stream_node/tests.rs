use super::{Entry, Id, Node};
use fastrand::Rng;
use std::collections::BTreeMap;

type Words = Vec<Vec<u8>>;

fn owned(entry: Entry<'_>) -> (Id, Words) {
    let words: Words =
        entry.fields().flat_map(|(name, value)| [name.into(), value.into()]).collect();
    assert_eq!(entry.fields().len() * 2, words.len());
    (entry.id, words)
}

fn id_after(id: Id, random: &mut Rng) -> Id {
    match random.u8(..10) {
        0 => Id { ms: id.ms + (1 << random.u32(..50)), seq: random.u64(..) },
        1..4 => Id { ms: id.ms + 1, seq: 0 },
        _ => id.next().unwrap(),
    }
}

fn random_words(random: &mut Rng) -> Words {
    let pairs = random.choice([1, 2, 2, 2, 2, 130]).unwrap();
    let pair = |_| {
        let name = if random.u8(..20) == 0 { &b""[..] } else { b"name" };
        let len = if pairs > 2 { 1 } else { random.choice([0, 5, 60, 127, 128, 9000]).unwrap() };
        [name.to_vec(), vec![random.u8(..); len]]
    };
    (0..pairs).flat_map(pair).collect()
}

#[test]
fn a_node_behaves_as_an_ordered_map() {
    for seed in 0..40 {
        let random = &mut Rng::with_seed(seed);
        let (mut node, mut model) = (Node::default(), BTreeMap::new());
        let mut ids = vec![Id::ZERO];
        for _ in 0..80 {
            let known = ids[random.usize(..ids.len())];
            let id = random.choice([known, known, known.next().unwrap(), Id::MAX]).unwrap();
            match random.u8(..20) {
                0 => {
                    let before = model.len();
                    model.retain(|&kept, _| kept >= known);
                    assert_eq!(node.remove_while(|id| id < known), before - model.len());
                }
                1 => node = node.seal(),
                2..8 => assert_eq!(node.remove(id), model.remove(&id).is_some(), "seed {seed}"),
                _ => {
                    let (id, words) = (id_after(node.last_id(), random), random_words(random));
                    node.push(id, &Vec::from_iter(words.iter().map(Vec::as_slice)));
                    model.insert(id, words);
                    ids.push(id);
                }
            }
            let cloned = |(id, words): (&Id, &Words)| (*id, words.clone());
            let (after, before) = (model.range(id..), model.range(..=id).rev());
            assert!(node.entries_from(id).map(owned).eq(after.map(cloned)), "seed {seed}");
            assert!(node.entries_back_from(id).map(owned).eq(before.map(cloned)), "seed {seed}");
            assert_eq!(node.get(id).map(owned), model.get_key_value(&id).map(cloned));
            assert_eq!(node.len(), model.len(), "seed {seed}");
        }
    }
}

#[test]
fn an_entry_with_the_usual_names_takes_six_bytes_more_than_its_value() {
    let mut node = Node::default();
    let ms = 1_800_000_000_000;
    node.push(Id { ms, seq: 0 }, &[b"temperature", b"19.5"]);
    let before = node.bytes.len();
    node.push(Id { ms: ms + 100, seq: 3 }, &[b"temperature", b"19.6"]);
    assert_eq!(node.bytes.len() - before, 6 + 4);
}
