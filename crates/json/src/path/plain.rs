//! Reads the commonest paths as they are followed, which is much quicker than compiling them.

use super::syntax::is_name_byte;
use crate::packed::Step;

/// Gives `Step::Nowhere` on meeting anything but `.name` or `[index]`.
pub struct PlainSteps<'p> {
    rest: &'p [u8],
    /// A legacy path may start with a name.
    lacks_dot: bool,
}

impl<'p> PlainSteps<'p> {
    #[inline(always)]
    pub fn new(text: &'p [u8]) -> Self {
        match text {
            [b'$' | b'.'] => Self { rest: &[], lacks_dot: false },
            [b'$', b'.' | b'[', ..] => Self { rest: &text[1..], lacks_dot: false },
            _ => Self { rest: text, lacks_dot: !text.starts_with(b".") },
        }
    }

    fn index(&mut self) -> Option<Step<'p>> {
        let end = self.rest.iter().take(12).position(|&byte| byte == b']')?;
        let digits = &self.rest.split_off(..=end)?[1..end];
        minium_base::integer::parse(digits)?.try_into().ok().map(Step::Index)
    }
}

impl<'p> Iterator for PlainSteps<'p> {
    type Item = Step<'p>;

    #[inline(always)]
    fn next(&mut self) -> Option<Step<'p>> {
        if !std::mem::take(&mut self.lacks_dot) {
            match self.rest.first()? {
                b'.' => self.rest = &self.rest[1..],
                b'[' => return Some(self.index().unwrap_or(Step::Nowhere)),
                _ => return Some(Step::Nowhere),
            }
        }
        let len = self.rest.iter().position(|&byte| !is_name_byte(byte)).unwrap_or(self.rest.len());
        let name;
        (name, self.rest) = self.rest.split_at(len);
        Some(if name.is_empty() { Step::Nowhere } else { Step::Name(name) })
    }
}
