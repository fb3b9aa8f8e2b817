//! What has to be known of a command to send it: where its key is, and how many replies it gets.

pub const SLOTS: usize = 16384;

pub fn is_among(names: &str, name: &[u8]) -> bool {
    names.split(' ').any(|known| known.as_bytes().eq_ignore_ascii_case(name))
}

/// The place of the first key. A wrong answer for a rare command only costs a redirection.
pub fn key_index(words: &[impl AsRef<[u8]>]) -> Option<usize> {
    const KEYLESS: &str = "ACL AUTH CLIENT CLUSTER COMMAND CONFIG DBSIZE DISCARD ECHO EXEC \
        FLUSHALL FLUSHDB FUNCTION HELLO INFO KEYS MULTI PING PSUBSCRIBE PUBSUB PUNSUBSCRIBE \
        RANDOMKEY SCAN SCRIPT SELECT TIME UNWATCH WAIT WAITAOF";
    const COUNT_FIRST: &str = "LMPOP SINTERCARD ZDIFF ZINTER ZINTERCARD ZMPOP ZUNION";
    const COUNT_SECOND: &str = "BLMPOP BZMPOP EVAL EVAL_RO EVALSHA EVALSHA_RO FCALL FCALL_RO";
    let index = match words.first()?.as_ref() {
        name if is_among(KEYLESS, name) => return None,
        name if is_among(COUNT_FIRST, name) => 2,
        name if is_among("BITOP MEMORY OBJECT XGROUP XINFO", name) => 2,
        name if is_among(COUNT_SECOND, name) => (words.get(2)?.as_ref() != b"0").then_some(3)?,
        name if is_among("XREAD XREADGROUP", name) => {
            words.iter().position(|word| is_among("STREAMS", word.as_ref()))? + 1
        }
        _ => 1,
    };
    (index < words.len()).then_some(index)
}

pub fn is_about_subscriptions(name: &[u8]) -> bool {
    is_among("SUBSCRIBE PSUBSCRIBE SSUBSCRIBE UNSUBSCRIBE PUNSUBSCRIBE SUNSUBSCRIBE", name)
}

pub fn replies_to(words: &[String]) -> usize {
    if is_about_subscriptions(words[0].as_bytes()) { (words.len() - 1).max(1) } else { 1 }
}

/// The CRC-16/XMODEM of the key, or of its hash tag.
pub fn slot_of(key: &[u8]) -> u16 {
    let tag = || {
        let rest = &key[key.iter().position(|&byte| byte == b'{')? + 1..];
        Some(&rest[..rest.iter().position(|&byte| byte == b'}')?]).filter(|tag| !tag.is_empty())
    };
    let add = |crc: u16, &byte: &u8| {
        let top = crc >> 8 ^ u16::from(byte);
        let top = top ^ top >> 4;
        crc << 8 ^ top << 12 ^ top << 5 ^ top
    };
    tag().unwrap_or(key).iter().fold(0, add) % SLOTS as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_found_and_hashed() {
        for (line, slot) in [
            ("GET 123456789", Some(0x31c3)),
            ("eval script 1 a{123456789}b", Some(0x31c3)),
            ("XREADGROUP GROUP g c STREAMS foo >", Some(12182)),
            ("EVAL script 0 argument", None),
            ("PING text", None),
            ("GET", None),
        ] {
            let words = Vec::from_iter(line.split(' '));
            assert_eq!(key_index(&words).map(|at| slot_of(words[at].as_bytes())), slot, "{line}");
        }
    }
}
