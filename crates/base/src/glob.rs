//! Redis's patterns: `*`, `?`, `[a-z]`, `[^a]` and `\` to escape.

/// A pattern that needs more stars than this to match does not, as in Redis.
const MAX_STARS: usize = 1000;

pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    // As in Redis, not even a star matches the empty string.
    if text.is_empty() {
        return pattern.is_empty();
    }
    let (mut pattern, mut text) = (pattern, text);
    // Only the latest star ever needs to take more, so the work is never exponential.
    let (mut latest_star, mut stars) = (None, 0);
    loop {
        if let [b'*', rest @ ..] = pattern {
            if rest.is_empty() {
                return true;
            }
            stars += usize::from(rest[0] != b'*');
            if stars > MAX_STARS {
                return false;
            }
            (pattern, latest_star) = (rest, Some((rest, text)));
        } else if let [byte, rest_of_text @ ..] = text
            && let Some(rest) = take_one(pattern, *byte)
        {
            (pattern, text) = (rest, rest_of_text);
        } else if text.is_empty() {
            return pattern.is_empty();
        } else if let Some((after_star, [_, from @ ..])) = latest_star {
            (pattern, text, latest_star) = (after_star, from, Some((after_star, from)));
        } else {
            return false;
        }
    }
}

pub fn matches_ignoring_case(pattern: &[u8], text: &[u8]) -> bool {
    matches(&pattern.to_ascii_lowercase(), &text.to_ascii_lowercase())
}

/// The rest of `pattern`, if its first element matches `byte`.
#[inline]
fn take_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    match pattern {
        [] => None,
        [b'?', rest @ ..] => Some(rest),
        [b'[', b'^', class @ ..] => take_class(class, byte, false),
        [b'[', class @ ..] => take_class(class, byte, true),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte).then_some(rest),
    }
}

/// A class that is never closed runs to the end of the pattern.
fn take_class(mut class: &[u8], byte: u8, must_contain: bool) -> Option<&[u8]> {
    let mut contains = false;
    loop {
        let (from, to, rest) = match class {
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [b']', rest @ ..] | rest @ [] => return (contains == must_contain).then_some(rest),
            [from, b'-', to, rest @ ..] => (from.min(to), from.max(to), rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        contains |= (from..=to).contains(&&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn each_element_matches_what_it_should() {
        let cases = [
            ("h?llo", "hello", "hllo"),
            ("h*llo", "hllo", "hllos"),
            ("*a*b", "aabab", "abba"),
            ("h[ae]llo", "hallo", "hillo"),
            ("h[^e]llo", "hallo", "hello"),
            ("h[z-a]", "hb", "hB"),
            ("a\\*", "a*", "ab"),
            ("[\\]]", "]", "\\"),
            ("a[bc", "ac", "a["),
            ("a\\", "a\\", "a"),
            ("a**", "a", ""),
        ];
        for (pattern, matching, other) in cases {
            assert!(matches(pattern.as_bytes(), matching.as_bytes()), "{pattern} {matching}");
            assert!(!matches(pattern.as_bytes(), other.as_bytes()), "{pattern} {other}");
        }
    }

    #[test]
    fn many_stars_do_not_multiply_the_work() {
        assert!(!matches(format!("{}b", "a*".repeat(900)).as_bytes(), &[b'a'; 10_000]));
        assert!(matches("*?".repeat(1000).as_bytes(), &[b'a'; 10_000]));
        assert!(!matches("*?".repeat(1001).as_bytes(), &[b'a'; 10_000]));
    }
}
