use super::*;
use std::collections::BTreeMap;

type Model = BTreeMap<Vec<u8>, (Vec<u8>, Option<UnixMs>)>;

/// Lengths on both sides of each change of layout.
const LENGTHS: [usize; 10] = [0, 1, 2, 3, 5, 6, 16, 254, 255, 300];

fn assert_same(members: &Members, model: &Model) {
    let entry =
        |member: &Member| (member.name().to_vec(), (member.value().to_vec(), member.deadline()));
    assert_eq!(members.len(), model.len());
    assert_eq!(&members.iter().map(entry).collect::<Model>(), model);
    assert_eq!(members.member_bytes, members.iter().map(Member::heap_bytes).sum());
    let (mut cursor, mut scanned) = (0, Vec::new());
    loop {
        cursor = members.scan(cursor, 500, |member| scanned.push(member.name()));
        if cursor == 0 {
            break;
        }
    }
    scanned.sort();
    assert!(scanned.into_iter().eq(model.keys()));
}

#[test]
fn members_behave_as_a_map() {
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut members, mut model) = (Members::default(), Model::new());
    for _ in 0..30_000 {
        let mut name = rng.u16(..1000).to_le_bytes().to_vec();
        name.resize(rng.choice(LENGTHS).unwrap(), b'n');
        let value = vec![rng.u8(..); rng.choice(LENGTHS).unwrap()];
        let deadline = rng.bool().then(|| rng.i64(..3));
        let old = model.get(&name).map(|entry| entry.1);
        members.prefetch(&name, rng.u8(..2));
        assert_eq!(members.find(&name).map(Member::deadline), old);
        match rng.u8(..6) {
            0 => {
                assert_eq!(members.insert(&name), old.is_none());
                model.entry(name).or_default();
            }
            1 => {
                assert_eq!(members.set_deadline(&name, deadline), old);
                model.entry(name).and_modify(|entry| entry.1 = deadline);
            }
            2 => {
                let removed = match old.flatten() {
                    Some(due) if rng.bool() => members.remove_due(due, hash(&name)),
                    _ => members.remove(&name),
                };
                let value = removed.map(|member| member.value().to_vec());
                assert_eq!(value, model.remove(&name).map(|entry| entry.0));
            }
            _ => {
                assert_eq!(members.put(&name, &value, deadline), old);
                model.insert(name, (value, deadline));
            }
        }
    }
    assert_same(&members, &model);
    assert_same(&members.clone(), &model);
    while let Some(member) = members.remove_random() {
        assert!(model.remove(member.name()).is_some());
    }
    assert_same(&members, &model);
}

#[test]
fn a_member_costs_one_byte_more_than_its_content() {
    let cost = |name: &[u8], deadline| Member::new(name, b"", deadline).heap_bytes();
    assert_eq!([cost(&[0; 5], None), cost(&[0; 15], None), cost(&[0; 7], Some(1))], [0, 16, 16]);
}
