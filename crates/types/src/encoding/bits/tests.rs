use super::*;
use fastrand::Rng;

/// Noise, or one filler with a few flipped bits, so that searches have far to go.
fn random_bytes(random: &mut Rng, longest: usize) -> Vec<u8> {
    let mut bytes = vec![if random.bool() { 0 } else { !0 }; random.usize(1..=longest)];
    if random.bool() {
        random.fill(&mut bytes);
    }
    for _ in 0..random.usize(..3) {
        let at = random.usize(..bytes.len());
        bytes[at] ^= 1 << random.u8(..8);
    }
    bytes
}

#[test]
fn counts_and_searches_agree_with_reading_each_bit() {
    let mut random = Rng::with_seed(1);
    for round in 0..900 {
        let bytes = random_bytes(&mut random, [2, 40, 2000][round % 3]);
        let end = random.usize(..=bytes.len() * 8);
        let bits = random.usize(..=end)..end;
        let ones = bits.clone().filter(|&offset| get(&bytes, offset)).count();
        assert_eq!(count(&bytes, bits.clone()), ones, "round {round}");
        for bit in [false, true] {
            let first = bits.clone().find(|&offset| get(&bytes, offset) == bit);
            assert_eq!(position(&bytes, bits.clone(), bit), first, "round {round}");
        }
    }
}

#[test]
fn combining_pads_short_sources_with_zeros() {
    let mut random = Rng::with_seed(2);
    for round in 0..60 {
        let owned = Vec::from_iter(
            (0..=round % 4).map(|_| random_bytes(&mut random, [9, 300, 20_000][round % 3])),
        );
        let sources = Vec::from_iter(owned.iter().map(Vec::as_slice));
        let model = |apply: fn(u8, u8) -> u8| {
            let column = |at| owned.iter().map(move |source| *source.get(at).unwrap_or(&0));
            let len = owned.iter().map(Vec::len).max().unwrap();
            Vec::from_iter((0..len).map(|at| column(at).reduce(apply).unwrap()))
        };
        assert!(combine(Operation::And, &sources) == model(|a, b| a & b), "round {round}");
        assert!(combine(Operation::Or, &sources) == model(|a, b| a | b), "round {round}");
        assert!(combine(Operation::Xor, &sources) == model(|a, b| a ^ b), "round {round}");
        let inverse = Vec::from_iter(sources[0].iter().map(|byte| !byte));
        assert!(combine(Operation::Not, &sources[..1]) == inverse, "round {round}");
    }
}

#[test]
fn a_field_is_written_to_its_own_bits_and_read_back() {
    let mut random = Rng::with_seed(3);
    for _ in 0..5000 {
        let signed = random.bool();
        let width = random.u32(1..=63 + u32::from(signed));
        let field = Field { offset: random.usize(..100), width, signed };
        let mut bytes = vec![0; field.end() + random.usize(..20)];
        random.fill(&mut bytes);
        let (number, mut model) = (random.i64(..), bytes.clone());
        for bit in 0..width {
            replace(&mut model, field.offset + bit as usize, number >> (width - 1 - bit) & 1 == 1);
        }
        field.write(&mut bytes, number);
        assert_eq!(bytes, model);
        assert_eq!(Some(field.read(&bytes)), field.fit(number.into(), Overflow::Wrap));
        assert!(field.bounds().contains(&field.read(&bytes)));
    }
}
