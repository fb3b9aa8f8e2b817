//! The `save` directive.

use super::syntax::{Cause, Syntax};
use crate::integer;

/// Save when this much has changed, and this long has passed since the last save.
#[derive(Clone, Copy)]
pub struct SaveRule {
    pub seconds: u64,
    pub changes: u64,
}

pub struct SaveRules;

impl Syntax<Vec<SaveRule>> for SaveRules {
    const IS_LIST: bool = true;

    fn read(&self, words: &[&[u8]], value: &mut Vec<SaveRule>) -> Result<(), Cause> {
        let count = |word: &[u8]| u64::try_from(integer::parse(word)?).ok();
        let rule = |pair: &[&[u8]]| {
            let seconds = count(pair[0]).filter(|&seconds| seconds > 0)?;
            Some(SaveRule { seconds, changes: count(pair.get(1)?)? })
        };
        *value =
            words.chunks(2).map(rule).collect::<Option<_>>().ok_or("Invalid save parameters")?;
        Ok(())
    }

    fn show(&self, value: &Vec<SaveRule>) -> Vec<u8> {
        let rules = value.iter().map(|rule| format!("{} {}", rule.seconds, rule.changes));
        Vec::from_iter(rules).join(" ").into()
    }
}
