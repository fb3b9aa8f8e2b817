//! Splits source that Lua has already compiled into tokens.

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Token<'a> {
    Name(&'a [u8]),
    /// A keyword, an operator or punctuation.
    Symbol(&'static str),
    /// Its value, if that is spelled plainly.
    String(Option<&'a [u8]>),
    /// Its digits, if it is a small integer that is spelled plainly.
    Number(Option<&'a [u8]>),
    End,
}

const KEYWORDS: [&str; 21] = [
    "and", "break", "do", "else", "elseif", "end", "false", "for", "function", "if", "in", "local",
    "nil", "not", "or", "repeat", "return", "then", "true", "until", "while",
];
/// Each comes before its own prefixes.
const SYMBOLS: [&str; 26] = [
    "(", ")", ",", "[", "]", "...", "..", ".", "==", "=", "~=", "<=", ">=", "<", ">", "{", "}",
    ";", ":", "+", "-", "*", "/", "%", "^", "#",
];

/// Takes the next token from the start of `source`. `None` if there is no telling what it is.
pub fn next<'a>(source: &mut &'a [u8]) -> Option<Token<'a>> {
    loop {
        let (token, len) = match *source {
            [] => (Some(Token::End), 0),
            [b' ' | b'\t'..=b'\r', ..] => (None, 1),
            [b'-', b'-', comment @ ..] => {
                let line = || memchr::memchr2(b'\n', b'\r', comment).unwrap_or(comment.len());
                (None, 2 + long_bracket(comment).unwrap_or_else(line))
            }
            [b'[', b'[' | b'=', ..] => (Some(Token::String(None)), long_bracket(source)?),
            [quote @ (b'"' | b'\''), inside @ ..] => {
                let mut len = 0;
                while inside.get(len)? != quote {
                    len += if inside[len] == b'\\' { 2 } else { 1 };
                }
                let value = Some(&inside[..len]).filter(|value| !value.contains(&b'\\'));
                (Some(Token::String(value)), len + 2)
            }
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
                let digits = &source[..numeral_len(source)];
                let is_plain = digits.len() < 10 && minium_base::integer::parse(digits).is_some();
                (Some(Token::Number(is_plain.then_some(digits))), digits.len())
            }
            [first, ..] if is_in_name(first) => {
                let name = &source[..source.iter().take_while(|byte| is_in_name(byte)).count()];
                let keyword = KEYWORDS.iter().find(|keyword| keyword.as_bytes() == name);
                (Some(keyword.map_or(Token::Name(name), |word| Token::Symbol(word))), name.len())
            }
            _ => {
                let symbol = SYMBOLS.iter().find(|symbol| source.starts_with(symbol.as_bytes()))?;
                (Some(Token::Symbol(symbol)), symbol.len())
            }
        };
        *source = &source[len..];
        if token.is_some() {
            return token;
        }
    }
}

fn is_in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

/// The length of the `[[...]]` or `[==[...]==]` at the start of `source`, if there is one.
fn long_bracket(source: &[u8]) -> Option<usize> {
    let level = source.strip_prefix(b"[")?.iter().take_while(|&&byte| byte == b'=').count();
    let inside = source[level + 1..].strip_prefix(b"[")?;
    let closing = [b"]", &source[1..=level], b"]"].concat();
    Some(memchr::memmem::find(inside, &closing)? + 2 * closing.len())
}

fn numeral_len(source: &[u8]) -> usize {
    let mut len = source.iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b'.')).count();
    if let [b'e' | b'E', b'+' | b'-', ..] = source[len..] {
        len += 2;
    }
    len + source[len..].iter().take_while(|byte| is_in_name(byte)).count()
}
