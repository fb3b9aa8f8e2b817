//! Which keys and channels a selector allows.

use super::grammar::Cause;
use minium_base::glob;

/// What a command needs of a key, or what a pattern grants. A command that only asks after a key,
/// such as EXISTS, needs neither, and so any pattern that matches will do.
#[derive(Clone, Copy, PartialEq)]
pub struct Access(u8);

impl Access {
    pub const READ: Self = Self::new(true, false);
    pub const WRITE: Self = Self::new(false, true);
    pub const BOTH: Self = Self::new(true, true);

    pub const fn new(reads: bool, writes: bool) -> Self {
        Self(reads as u8 | (writes as u8) << 1)
    }

    #[inline(always)]
    fn covers(self, needed: Self) -> bool {
        needed.0 & !self.0 == 0
    }
}

#[derive(Clone)]
struct KeyPattern {
    text: Box<[u8]>,
    access: Access,
    /// Up to eight literal bytes from its start, and their mask. They settle most keys.
    head: u64,
    mask: u64,
    shape: Shape,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// The head, and a star.
    Head,
    /// More literal bytes than that, and a star.
    Prefix,
    Other,
}

impl KeyPattern {
    fn new(text: &[u8], access: Access) -> Self {
        let literal = text.iter().take_while(|byte| !b"*?[\\".contains(byte)).count();
        let (mut head, mut mask, len) = ([0; 8], [0; 8], literal.min(8));
        head[..len].copy_from_slice(&text[..len]);
        mask[..len].fill(0xff);
        let shape = match &text[literal..] {
            b"*" if literal <= 8 => Shape::Head,
            b"*" => Shape::Prefix,
            _ => Shape::Other,
        };
        let (head, mask) = (u64::from_ne_bytes(head), u64::from_ne_bytes(mask));
        Self { text: text.into(), access, head, mask, shape }
    }

    #[inline(always)]
    fn matches(&self, key: &[u8]) -> bool {
        match key.first_chunk() {
            Some(&head) if u64::from_ne_bytes(head) & self.mask != self.head => false,
            Some(_) if self.shape == Shape::Head => true,
            _ => self.matches_in_full(key),
        }
    }

    #[cold]
    #[inline(never)]
    fn matches_in_full(&self, key: &[u8]) -> bool {
        match self.text.split_last() {
            Some((_, prefix @ [_, ..])) if self.shape != Shape::Other => key.starts_with(prefix),
            _ => glob::matches(&self.text, key),
        }
    }

    fn describe(&self) -> Vec<u8> {
        let opening = match self.access {
            Access::READ => "%R~",
            Access::WRITE => "%W~",
            _ => "~",
        };
        [opening.as_bytes(), &self.text].concat()
    }
}

#[derive(Clone, Default)]
pub struct Keys {
    are_all: bool,
    patterns: Vec<KeyPattern>,
}

impl Keys {
    pub fn all() -> Self {
        Self { are_all: true, patterns: Vec::new() }
    }

    /// `rule` starts with `~` or `%`.
    pub fn add(&mut self, rule: &[u8]) -> Result<(), Cause> {
        if self.are_all {
            return Err(Cause::AfterAllKeys);
        }
        let mut halves = rule.splitn(2, |&byte| byte == b'~');
        let (letters, text) =
            (halves.next().unwrap_or_default(), halves.next().unwrap_or_default());
        let access = match &letters.to_ascii_uppercase()[..] {
            [] => Access::BOTH,
            [_, letters @ ..]
                if !letters.is_empty() && letters.iter().all(|it| b"RW".contains(it)) =>
            {
                Access::new(letters.contains(&b'R'), letters.contains(&b'W'))
            }
            _ => return Err(Cause::Syntax),
        };
        let index = self.patterns.iter().position(|pattern| *pattern.text == *text);
        let pattern = match index {
            Some(index) => &mut self.patterns[index],
            None => self.patterns.push_mut(KeyPattern::new(text, access)),
        };
        pattern.access.0 |= access.0;
        // Written back it would be `~*`, after which no other pattern could be read.
        if pattern.access == Access::BOTH && text == b"*" {
            *self = Self::all();
        }
        Ok(())
    }

    #[inline(always)]
    pub fn allow(&self, key: &[u8], needed: Access) -> bool {
        // `any` would not be inlined, and this runs for every GET of a restricted user.
        for pattern in &self.patterns {
            if pattern.matches(key) && pattern.access.covers(needed) {
                return true;
            }
        }
        self.are_all
    }

    pub fn are_all(&self) -> bool {
        self.are_all
    }

    /// Whether keys may be read that no request names, as by the patterns of SORT.
    pub fn are_all_readable(&self) -> bool {
        self.are_all
            || self.patterns.iter().any(|it| it.access.covers(Access::READ) && *it.text == *b"*")
    }

    pub fn describe(&self) -> Vec<Vec<u8>> {
        let all = self.are_all.then(|| b"~*".to_vec());
        all.into_iter().chain(self.patterns.iter().map(KeyPattern::describe)).collect()
    }
}

#[derive(Clone)]
pub struct Channels {
    are_all: bool,
    patterns: Vec<Vec<u8>>,
}

impl Channels {
    pub fn new(are_all: bool) -> Self {
        Self { are_all, patterns: Vec::new() }
    }

    pub fn add(&mut self, pattern: &[u8]) -> Result<(), Cause> {
        if self.are_all {
            return Err(Cause::AfterAllChannels);
        }
        if !self.patterns.iter().any(|known| known == pattern) {
            self.patterns.push(pattern.to_vec());
        }
        Ok(())
    }

    pub fn allow(&self, channel: &[u8]) -> bool {
        self.are_all || self.patterns.iter().any(|pattern| glob::matches(pattern, channel))
    }

    /// A subscription to a pattern needs a rule with exactly that pattern.
    pub fn allow_pattern(&self, pattern: &[u8]) -> bool {
        self.are_all || self.patterns.iter().any(|known| known == pattern)
    }

    pub fn allow_all(&self) -> bool {
        self.are_all
    }

    pub fn describe(&self) -> Vec<Vec<u8>> {
        let all = self.are_all.then(|| b"&*".to_vec());
        all.into_iter().chain(self.patterns.iter().map(|it| [b"&", &it[..]].concat())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortcuts_agree_with_the_full_matcher() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..100_000 {
            let key: Vec<u8> =
                (0..random.usize(..12)).map(|_| b"aaaaaab\0"[random.usize(..8)]).collect();
            let mut text = vec![b'a'; random.usize(..11)];
            text.extend((0..random.usize(..3)).map(|_| b"***b?[\\"[random.usize(..7)]));
            let pattern = KeyPattern::new(&text, Access::BOTH);
            assert_eq!(pattern.matches(&key), glob::matches(&text, &key), "{text:?} {key:?}");
        }
    }
}
