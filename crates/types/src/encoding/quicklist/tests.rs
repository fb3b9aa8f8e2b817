use super::*;
use fastrand::Rng;

fn element(rng: &mut Rng) -> Vec<u8> {
    match rng.u8(..40) {
        0 => vec![0xFF; rng.usize(253..258)],
        1 => vec![b'x'; rng.usize(..6000)],
        2..10 => (rng.i64(..) >> rng.u32(..64)).to_string().into(),
        // These look like frames.
        _ => Vec::from_iter((0..rng.u8(..4)).map(|_| rng.u8(1..3))),
    }
}

fn assert_sound(list: &Quicklist, limit: Limit) {
    let (mut totals, origin) = (Totals::default(), list.links.front().map_or(0, |link| link.first));
    for Link { first, node } in &list.links {
        assert_eq!(first - origin, totals.len as isize);
        assert!(node.len() == 1 || (node.len() > 1 && limit.allows(node.size(), node.len())));
        assert_eq!(node.weight(), node.plain().slice(0..node.len()).weight());
        assert_eq!(node.heap_bytes(), footprint(node.heap_bytes()));
        totals.add(node);
    }
    let depth = if limit.compress_depth == 0 { usize::MAX } else { limit.compress_depth };
    let mut outer = list.links.iter().take(depth).chain(list.links.iter().rev().take(depth));
    assert!(outer.all(|link| !link.node.is_compressed()));
    assert_eq!((totals.len, totals.weight), (list.len(), list.weight()));
    assert_eq!(totals.heap_bytes, list.totals.heap_bytes);
}

#[test]
fn every_edit_agrees_with_a_deque() {
    for seed in 0..24 {
        let rng = &mut Rng::with_seed(seed);
        let limit = Limit::new([1, 3, 20, -1][seed as usize % 4]);
        let limit = Limit { compress_depth: seed as usize % 3, ..limit };
        let (mut list, mut model) = (Quicklist::default(), VecDeque::<Vec<u8>>::new());
        for _ in 0..400 {
            let end = if rng.bool() { End::Front } else { End::Back };
            let (element, index, count) = (element(rng), rng.usize(..=model.len()), rng.usize(..5));
            let mut pop_model =
                || if end == End::Front { model.pop_front() } else { model.pop_back() };
            match rng.u8(..20) {
                0 => list.pop(end, count, limit, |popped| assert_eq!(popped, pop_model().unwrap())),
                1 => {
                    list.discard(end, count, limit);
                    (0..count).for_each(|_| drop(pop_model()));
                }
                2..4 => {
                    let mut places =
                        Vec::from_iter((0..model.len()).filter(|&at| model[at] == element));
                    let spared = places.len().saturating_sub(count);
                    places.drain(if end == End::Front {
                        places.len() - spared..places.len()
                    } else {
                        0..spared
                    });
                    assert_eq!(list.remove_equal(end, &element, count, limit), places.len());
                    places.into_iter().rev().for_each(|at| drop(model.remove(at)));
                }
                4..8 if index < model.len() => {
                    list.splice(index..index + 1, &element, limit);
                    model[index] = element;
                }
                4..12 => {
                    list.splice(index..index, &element, limit);
                    model.insert(index, element);
                }
                _ => {
                    list.push(end, &element, limit);
                    model.insert(if end == End::Front { 0 } else { model.len() }, element);
                }
            }
            assert_sound(&list, limit);
            let index = rng.usize(..=model.len());
            let mut expected = model.range(index..);
            list.visit(index..model.len(), |element| assert_eq!(element, expected.next().unwrap()));
            assert_eq!((list.len(), expected.len()), (model.len(), 0), "seed {seed}");
        }
    }
}

#[test]
fn memory_follows_the_content_up_and_down() {
    let (mut list, limit) = (Quicklist::default(), Limit::new(-2));
    for end in [End::Front, End::Back].repeat(20_000) {
        list.push(end, &[b'v'; 32], limit);
    }
    assert!(list.heap_bytes() < 40_000 * 35, "{}", list.heap_bytes());
    list.discard(End::Front, 39_999, limit);
    assert!(list.heap_bytes() < 256, "{}", list.heap_bytes());
}

#[test]
fn every_inner_node_stays_compressed_through_edits() {
    let rng = &mut Rng::with_seed(1);
    let (mut list, limit) = (Quicklist::default(), Limit { compress_depth: 2, ..Limit::new(4) });
    for _ in 0..1000 {
        let (end, element) = (rng.choice([End::Front, End::Back]).unwrap(), [rng.u8(..20); 200]);
        let index = rng.usize(..=list.len());
        match rng.u8(..10) {
            0 => list.discard(end, rng.usize(..6), limit),
            1 => _ = list.remove_equal(end, &element, 2, limit),
            2 if index < list.len() => list.splice(index..index + 1, &element, limit),
            2..6 => list.splice(index..index, &element, limit),
            _ => list.push(end, &element, limit),
        }
        let mut inner = list.links.iter().skip(2).rev().skip(2);
        assert!(inner.all(|link| link.node.is_compressed()));
    }
    assert!(list.links.len() > 20);
}
