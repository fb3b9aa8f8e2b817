//! Lines of words with Redis's quoting, as in inline requests and configuration files.

#[derive(Debug, PartialEq)]
pub struct UnbalancedQuotes;

pub fn split(line: &[u8]) -> Result<Vec<Vec<u8>>, UnbalancedQuotes> {
    split_until(line, |_, _| false)
}

/// Stops before the first word at which `is_end`, given the words so far and the raw rest, says so.
pub fn split_until(
    line: &[u8],
    is_end: impl Fn(&[Vec<u8>], &[u8]) -> bool,
) -> Result<Vec<Vec<u8>>, UnbalancedQuotes> {
    let (mut words, mut rest) = (Vec::new(), line);
    loop {
        rest = rest.trim_ascii_start();
        if matches!(rest, [] | [0, ..]) || is_end(&words, rest) {
            return Ok(words);
        }
        let bare_len = rest.iter().position(|byte| b" \t\r\n\0\"'".contains(byte));
        let (bare, after) = rest.split_at(bare_len.unwrap_or(rest.len()));
        let mut word = bare.to_vec();
        rest = match after {
            [quote @ (b'"' | b'\''), inside @ ..] => unquote(inside, *quote, &mut word)?,
            _ => after,
        };
        words.push(word);
    }
}

/// Appends what stands before the closing `quote` to `word`, and returns what follows it.
fn unquote<'a>(
    mut rest: &'a [u8],
    quote: u8,
    word: &mut Vec<u8>,
) -> Result<&'a [u8], UnbalancedQuotes> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16).map(|digit| digit as u8);
    loop {
        let (byte, after) = match (quote, rest) {
            (_, [] | [0, ..]) => return Err(UnbalancedQuotes),
            (b'"', [b'\\', b'x', high, low, after @ ..])
                if let (Some(high), Some(low)) = (digit(high), digit(low)) =>
            {
                (high << 4 | low, after)
            }
            (b'"', [b'\\', letter, after @ ..]) => {
                let escape = ESCAPES.iter().find(|(name, _)| name == letter);
                (escape.map_or(*letter, |&(_, byte)| byte), after)
            }
            (b'\'', [b'\\', b'\'', after @ ..]) => (b'\'', after),
            (_, [byte, after @ ..]) if *byte == quote => {
                let ends_word =
                    after.first().is_none_or(|&next| next == 0 || next.is_ascii_whitespace());
                return if ends_word { Ok(after) } else { Err(UnbalancedQuotes) };
            }
            (_, [byte, after @ ..]) => (*byte, after),
        };
        word.push(byte);
        rest = after;
    }
}

const ESCAPES: [(u8, u8); 7] = [
    (b'n', b'\n'),
    (b'r', b'\r'),
    (b't', b'\t'),
    (b'a', 7),
    (b'b', 8),
    (b'"', b'"'),
    (b'\\', b'\\'),
];

/// `word` in double quotes and printable ASCII, such that `split` reads it back.
pub fn quote(word: &[u8]) -> String {
    let mut quoted = String::from('"');
    for &byte in word {
        match ESCAPES.iter().find(|(_, escaped)| *escaped == byte) {
            Some(&(letter, _)) => quoted.extend(['\\', letter.into()]),
            None if (b' '..=b'~').contains(&byte) => quoted.push(byte.into()),
            None => quoted += &format!("\\x{byte:02x}"),
        }
    }
    quoted + "\""
}

/// Whether a host's name can stand as it is in INFO, in a redirection and in any of our files.
pub fn is_plain_name(name: &[u8]) -> bool {
    name.len() < 256
        && name.iter().all(|byte| byte.is_ascii_alphanumeric() || b".-_:".contains(byte))
}

/// Whether Redis both accepts this as a node's name and can read it back from `nodes.conf`.
pub fn is_node_name(name: &[u8]) -> bool {
    name.iter()
        .all(|byte| !byte.is_ascii_control() && !b" !\"#$%&'()*+,:;<=>?@[]^{|}~".contains(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_escapes_are_read() {
        let words = split(br#" a "b c\x41\n" 'it\'s\n' x"y z" "" "#).unwrap();
        assert_eq!(words, [&b"a"[..], b"b cA\n", b"it's\\n", b"xy z", b""]);
        for line in ["\"open", "'open", "\"a\"b", "\"a\\"] {
            assert_eq!(split(line.as_bytes()), Err(UnbalancedQuotes), "{line}");
        }
    }

    #[test]
    fn any_word_survives_quoting() {
        let word = Vec::from_iter(0..=255);
        assert_eq!(split(quote(&word).as_bytes()), Ok(vec![word]));
    }
}
