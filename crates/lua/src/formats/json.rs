//! JSON, with the leniencies and the complaints of the `cjson` in Redis.

use super::{Builder, DEEPEST, numbers};
use minium_base::hex;

#[derive(Clone, Copy)]
pub struct Options {
    pub deepest: usize,
    /// Hexadecimal, `inf`, `nan`, a leading `+` and leading zeros.
    pub allows_invalid_numbers: bool,
    pub marks_arrays: bool,
}

/// Builds the one value that `text` holds.
pub fn decode(text: &[u8], options: Options, builder: &mut impl Builder) -> Result<(), String> {
    if let [0, _, ..] | [_, 0, ..] = text {
        return Err("JSON parser does not support UTF-16 or UTF-32".into());
    }
    let mut decoder = Decoder { text, options, builder, at: 0, start: 0, unescaped: Vec::new() };
    let token = decoder.token();
    decoder.value(token, 0)?;
    match decoder.token() {
        Token::End => Ok(()),
        other => Err(decoder.unexpected("the end", other)),
    }
}

/// A string, number, boolean or null goes to the builder as soon as it is read.
#[derive(Clone, Copy, PartialEq)]
enum Token {
    ObjectBegin,
    ObjectEnd,
    ArrayBegin,
    ArrayEnd,
    String,
    Number,
    Boolean,
    Null,
    Colon,
    Comma,
    End,
    Invalid(&'static str),
}

struct Decoder<'a, B> {
    text: &'a [u8],
    options: Options,
    builder: &'a mut B,
    at: usize,
    /// Where the last token began, or where it went wrong.
    start: usize,
    unescaped: Vec<u8>,
}

impl<B: Builder> Decoder<'_, B> {
    #[cold]
    fn unexpected(&self, expected: &str, token: Token) -> String {
        let found = match token {
            Token::ObjectBegin => "T_OBJ_BEGIN",
            Token::ObjectEnd => "T_OBJ_END",
            Token::ArrayBegin => "T_ARR_BEGIN",
            Token::ArrayEnd => "T_ARR_END",
            Token::String => "T_STRING",
            Token::Number => "T_NUMBER",
            Token::Boolean => "T_BOOLEAN",
            Token::Null => "T_NULL",
            Token::Colon => "T_COLON",
            Token::Comma => "T_COMMA",
            Token::End => "T_END",
            Token::Invalid(complaint) => complaint,
        };
        format!("Expected {expected} but found {found} at character {}", self.start + 1)
    }

    fn value(&mut self, token: Token, depth: usize) -> Result<(), String> {
        match token {
            Token::String | Token::Number | Token::Boolean | Token::Null => Ok(()),
            Token::ObjectBegin | Token::ArrayBegin => {
                let (depth, at) = (depth + 1, self.at);
                if depth > self.options.deepest.min(DEEPEST) || !self.builder.has_room() {
                    return Err(format!(
                        "Found too many nested data structures ({depth}) at character {at}"
                    ));
                }
                self.builder.table();
                if token == Token::ArrayBegin { self.array(depth) } else { self.object(depth) }
            }
            other => Err(self.unexpected("value", other)),
        }
    }

    fn array(&mut self, depth: usize) -> Result<(), String> {
        if self.options.marks_arrays {
            self.builder.mark_array();
        }
        let mut token = self.token();
        if token == Token::ArrayEnd {
            return Ok(());
        }
        for position in 1.. {
            self.value(token, depth)?;
            self.builder.end_element(position);
            match self.separator() {
                Token::Comma => token = self.token(),
                Token::ArrayEnd => break,
                other => return Err(self.unexpected("comma or array end", other)),
            }
        }
        Ok(())
    }

    fn object(&mut self, depth: usize) -> Result<(), String> {
        let mut key = self.token();
        if key == Token::ObjectEnd {
            return Ok(());
        }
        loop {
            if key != Token::String {
                return Err(self.unexpected("object key string", key));
            }
            let token = match self.separator() {
                Token::Colon => self.token(),
                other => return Err(self.unexpected("colon", other)),
            };
            self.value(token, depth)?;
            self.builder.end_entry()?;
            match self.separator() {
                Token::Comma => key = self.token(),
                Token::ObjectEnd => return Ok(()),
                other => return Err(self.unexpected("comma or object end", other)),
            }
        }
    }

    /// `token`, where punctuation is expected.
    #[inline(always)]
    fn separator(&mut self) -> Token {
        let token = match self.text.get(self.at) {
            Some(b',') => Token::Comma,
            Some(b':') => Token::Colon,
            _ => return self.token(),
        };
        (self.start, self.at) = (self.at, self.at + 1);
        token
    }

    fn token(&mut self) -> Token {
        while let Some(b' ' | b'\t' | b'\n' | b'\r') = self.text.get(self.at) {
            self.at += 1;
        }
        self.start = self.at;
        let rest = &self.text[self.at..];
        let (token, len) = match rest {
            [] | [0, ..] => (Token::End, 0),
            [b'{', ..] => (Token::ObjectBegin, 1),
            [b'}', ..] => (Token::ObjectEnd, 1),
            [b'[', ..] => (Token::ArrayBegin, 1),
            [b']', ..] => (Token::ArrayEnd, 1),
            [b':', ..] => (Token::Colon, 1),
            [b',', ..] => (Token::Comma, 1),
            [b'"', ..] => {
                return self.string().map_or_else(Token::Invalid, |()| Token::String);
            }
            [b't', b'r', b'u', b'e', ..] => {
                self.builder.boolean(true);
                (Token::Boolean, 4)
            }
            [b'f', b'a', b'l', b's', b'e', ..] => {
                self.builder.boolean(false);
                (Token::Boolean, 5)
            }
            [b'n', b'u', b'l', b'l', ..] => {
                self.builder.null();
                (Token::Null, 4)
            }
            [b'-' | b'0'..=b'9', ..] => self.number(rest),
            _ if self.options.allows_invalid_numbers && is_beyond_json(rest) => self.number(rest),
            _ => (Token::Invalid("invalid token"), 0),
        };
        self.at += len;
        token
    }

    fn number(&mut self, text: &[u8]) -> (Token, usize) {
        let is_allowed = self.options.allows_invalid_numbers || !is_beyond_json(text);
        let Some((number, len)) = numbers::read(text).filter(|_| is_allowed) else {
            return (Token::Invalid("invalid number"), 0);
        };
        self.builder.number(number);
        (Token::Number, len)
    }

    fn string(&mut self) -> Result<(), &'static str> {
        self.unescaped.clear();
        self.at += 1;
        loop {
            let rest = &self.text[self.at..];
            let (plain, rest) = rest.split_at(plain_len(rest));
            self.at += plain.len();
            if let [b'"', ..] = rest {
                self.at += 1;
                if self.unescaped.is_empty() {
                    self.builder.string(plain);
                } else {
                    self.unescaped.extend(plain);
                    self.builder.string(&self.unescaped);
                }
                return Ok(());
            }
            let (character, len) = unescape(rest).inspect_err(|_| self.start = self.at)?;
            self.unescaped.extend(plain);
            self.unescaped.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
            self.at += len;
        }
    }
}

/// How many bytes come before the first quote, backslash or NUL.
#[inline(always)]
fn plain_len(text: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 0xff;
    // Most strings end within a word or two, sooner than a call to `memchr3` would pay.
    for (index, word) in text.as_chunks().0.iter().take(2).enumerate() {
        let ends = [b'"', b'\\', 0].iter().fold(0, |ends, &end| {
            let others = u64::from_le_bytes(*word) ^ (ONES * u64::from(end));
            ends | others.wrapping_sub(ONES) & !others & ONES << 7
        });
        if ends != 0 {
            return 8 * index + ends.trailing_zeros() as usize / 8;
        }
    }
    memchr::memchr3(b'"', b'\\', 0, text).unwrap_or(text.len())
}

/// Whether `text` starts with a number that C reads and JSON does not have.
fn is_beyond_json(text: &[u8]) -> bool {
    match text.strip_prefix(b"-").unwrap_or(text) {
        [b'0', b'x' | b'X' | b'0'..=b'9', ..] => true,
        [b'+', ..] => text[0] == b'+',
        word => word.get(..3).is_some_and(|word| {
            word.eq_ignore_ascii_case(b"inf") || word.eq_ignore_ascii_case(b"nan")
        }),
    }
}

/// The character of the escape at the start of `text`, and the escape's length.
fn unescape(text: &[u8]) -> Result<(char, usize), &'static str> {
    let character = match text {
        [b'\\', b'u', ..] => {
            let units = text.chunks(6).map_while(|escape| {
                let digits: &[u8; 4] = escape.strip_prefix(b"\\u")?.try_into().ok()?;
                let digit = |digit: &u8| char::from(*digit).to_digit(16);
                digits.iter().try_fold(0, |unit, next| Some(unit << 4 | digit(next)? as u16))
            });
            let character = char::decode_utf16(units).next().and_then(Result::ok);
            let character = character.ok_or("invalid unicode escape code")?;
            return Ok((character, 6 * character.len_utf16()));
        }
        [b'\\', same @ (b'"' | b'\\' | b'/'), ..] => char::from(*same),
        [b'\\', b'b', ..] => '\x08',
        [b'\\', b'f', ..] => '\x0c',
        [b'\\', b'n', ..] => '\n',
        [b'\\', b'r', ..] => '\r',
        [b'\\', b't', ..] => '\t',
        [b'\\', ..] => return Err("invalid escape code"),
        _ => return Err("unexpected end of string"),
    };
    Ok((character, 2))
}

fn is_special(byte: &u8) -> bool {
    matches!(byte, ..b' ' | b'"' | b'\\' | b'/' | 0x7f)
}

/// No less than `write_string` appends.
#[inline]
pub fn max_written_len(string: &[u8]) -> usize {
    let escapes = match string.len() {
        len @ ..4096 => len,
        _ => string.iter().filter(|byte| is_special(byte)).count(),
    };
    string.len() + 5 * escapes + 2
}

/// Appends `string` in quotes. Bytes past ASCII are copied as they are.
pub fn write_string(mut string: &[u8], text: &mut Vec<u8>) {
    text.push(b'"');
    while let Some(plain) = string.iter().position(is_special) {
        text.extend(&string[..plain]);
        match string[plain] {
            same @ (b'"' | b'\\' | b'/') => text.extend([b'\\', same]),
            0x08 => text.extend(b"\\b"),
            0x0c => text.extend(b"\\f"),
            b'\n' => text.extend(b"\\n"),
            b'\r' => text.extend(b"\\r"),
            b'\t' => text.extend(b"\\t"),
            byte => {
                text.extend(b"\\u00");
                text.extend(hex::digits(byte));
            }
        }
        string = &string[plain + 1..];
    }
    minium_base::bytes::append(text, [string, b"\""]);
}
