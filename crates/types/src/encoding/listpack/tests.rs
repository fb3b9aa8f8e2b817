use super::*;
use fastrand::Rng;

/// Few distinct bytes, so that elements repeat, and binary ones can look like framed elements.
fn element(rng: &mut Rng, alphabet: &[u8]) -> Vec<u8> {
    let len = match rng.u8(..20) {
        0 => rng.usize(124..131),
        1 => rng.usize(..400),
        _ => rng.usize(..4),
    };
    (0..len).map(|_| alphabet[rng.usize(..alphabet.len())]).collect()
}

#[test]
fn splices_and_searches_agree_with_a_vector() {
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let alphabet: &[u8] = if seed % 2 == 0 { b"ab" } else { b"a\x81\x82\xFF" };
        let (mut listpack, mut model) = (Listpack::default(), Vec::<Vec<u8>>::new());
        for _ in 0..150 {
            let position = |listpack: &Listpack, index| {
                (0..index).fold(0, |position, _| listpack.get(position).1)
            };
            let start = rng.usize(..=model.len());
            let end = model.len().min(start + if rng.u8(..40) == 0 { 99 } else { rng.usize(..3) });
            let added = Vec::from_iter((0..rng.u8(..4)).map(|_| element(rng, alphabet)));
            let positions = position(&listpack, start)..position(&listpack, end);
            listpack.splice(positions, end - start, &Vec::from_iter(added.iter().map(|e| &e[..])));
            model.splice(start..end, added);

            assert!(listpack.len() == model.len() && listpack.clone().iter().eq(&model), "{seed}");
            for stride in 1..=3 {
                let present = model.get(rng.usize(..=model.len())).cloned();
                for needle in present.into_iter().chain([element(rng, alphabet)]) {
                    let index = (0..model.len()).step_by(stride).find(|&at| model[at] == needle);
                    let expected = index.map(|index| position(&listpack, index));
                    assert_eq!(listpack.find(&needle, stride), expected, "seed {seed}");
                }
            }
        }
    }
}

#[test]
fn the_allocation_follows_the_content_both_ways() {
    let mut listpack = Listpack::default();
    listpack.push(&[&[b'x'; 13]]);
    assert_eq!(listpack.heap_bytes(), 16);
    listpack.push(&[&b""[..]; 200]);
    assert_eq!((listpack.len(), listpack.heap_bytes()), (201, 224));
    listpack.splice(14..listpack.end(), 200, &[]);
    assert_eq!(listpack.heap_bytes(), 16);
    listpack.splice(0..14, 1, &[]);
    assert!(listpack.is_empty() && listpack.heap_bytes() == 0);
}
