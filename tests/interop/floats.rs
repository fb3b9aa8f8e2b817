//! The reading and writing of floats, against stock Redis, over their whole range.

use minium_base::float::{self, Extended};

use crate::differential::{self, Picker};
use crate::support::{Server, Value, encode};

fn spelling(pick: &Picker) -> String {
    let digits = |alphabet: &[u8], most| -> String {
        pick.several(0..=most, || char::from(pick.one_of(alphabet))).into_iter().collect()
    };
    let sign = pick.one_of(&["", "", "-", "+"]);
    let reach = pick.one_of(&[5, 25, 330, 1100, 5000, 16500]);
    let exponent = pick.between(-reach..=reach);
    match pick.below(9) {
        6 => format!("0x1p{}", pick.between(-1080..=1030)),
        0 => pick.float(),
        1 => digits(b"0011.eExXpP+-finaN ", 7),
        2 => format!("{:e}", f64::from_bits(pick.between(i64::MIN..=i64::MAX) as u64)),
        3 => (pick.fraction() * 10f64.powi(pick.between(-9..=25) as i32)).to_string(),
        4 => format!("{sign}0x{}.{}p{exponent}", digits(b"018f", 20), digits(b"00008aF", 30)),
        5 => format!("{sign}{}e{}", digits(b"0123456789", 5), pick.between(-12..=25)),
        _ => format!("{sign}{}.{}e{exponent}", digits(b"0123456789", 9), digits(b"0459", 25)),
    }
}

#[test]
fn scores_are_read_and_written_as_redis_does() {
    let (seed, redis) = (differential::seed(), Server::redis());
    let (pick, mut client) = (Picker::new(seed, vec![""]), redis.connect());
    for _ in 0..differential::commands_per_round() * 4 {
        let text = spelling(&pick);
        let add = encode(&["ZADD", "z", "INCR", &text, "m"]);
        client.send_raw([add, encode(&["DEL", "z"])].concat());
        let theirs = Some(client.read()).filter(|reply| !reply.is_error());
        client.read();
        let ours = float::parse(text.as_bytes()).map(|score| Value::bulk(&*float::format(score)));
        assert_eq!(ours, theirs, "{text:?} with MINIUM_SEED={seed}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn extended_sums_are_those_of_redis() {
    let (seed, redis) = (differential::seed(), Server::redis());
    let (pick, mut client) = (Picker::new(seed, vec![""]), redis.connect());
    for _ in 0..differential::commands_per_round() {
        let [start, step] = [spelling(&pick), spelling(&pick)];
        client.send_raw(
            [encode(&["SET", "n", &start]), encode(&["INCRBYFLOAT", "n", &step])].concat(),
        );
        client.expect("+OK\r\n");
        let ours = match Extended::parse(start.as_bytes()).zip(Extended::parse(step.as_bytes())) {
            Some((start, step)) => match start.checked_add(step) {
                Some(sum) => sum.to_text(),
                None => b"ERR increment would produce NaN or Infinity".to_vec(),
            },
            None => b"ERR value is not a valid float".to_vec(),
        };
        let theirs = Value::bulk(client.read().bytes());
        assert_eq!(Value::bulk(ours), theirs, "{start:?} + {step:?} with MINIUM_SEED={seed}");
    }
}
