//! Redis 8.10's compact hashes, which share a list of field names, their *template*. They become
//! ordinary hashes here.
//!
//! ```text
//! template     | id | count | name ... |          once in a file, before the keys
//! by id        | listpack of: id, value ... |  or  | id | value ... |
//! with names   | names | listpack of: id, value ... |  or  | names | value ... |
//! names        | 0 | listpack |  or  | 1 | count | name ... |
//! ```

use super::{Fault, Input, Result, Text, ensure, listpack, tag};
use std::collections::HashMap;
use std::sync::Arc;

pub type Names = Arc<[Vec<u8>]>;

/// Those that a file has defined so far.
#[derive(Clone, Default)]
pub struct Templates(Arc<HashMap<u64, Names>>);

impl Templates {
    pub fn define(&mut self, id: u64, names: Names) -> Result<()> {
        ensure(Arc::make_mut(&mut self.0).insert(id, names).is_none(), "a template comes twice")
    }

    fn get(&self, id: u64) -> Result<Names> {
        self.0.get(&id).cloned().ok_or(Fault::Damaged("a hash has an unknown template"))
    }
}

#[inline]
pub fn is_compact(tag: u8) -> bool {
    (tag::COMPACT_HASH_LISTPACK..=tag::COMPACT_HASH_BY_ID).contains(&tag)
}

pub fn read_names(input: &mut Input<'_>) -> Result<Names> {
    (0..input.count()?).map(|_| input.string().map(Text::into_vec)).collect()
}

fn own_names(input: &mut Input<'_>) -> Result<Names> {
    match input.length()? {
        0 => Ok(listpack::elements(&input.string()?)?.into_iter().map(Text::into_vec).collect()),
        1 => read_names(input),
        _ => Err(Fault::Damaged("a hash's field names have an unknown form")),
    }
}

/// Hands `build` the names, and as many values.
pub fn read<T>(
    input: &mut Input<'_>,
    tag: u8,
    templates: &Templates,
    build: impl FnOnce(&[Vec<u8>], &[Text<'_>]) -> Result<T>,
) -> Result<T> {
    let names = match tag {
        tag::COMPACT_HASH_LISTPACK_BY_ID => None,
        tag::COMPACT_HASH_BY_ID => Some(templates.get(input.length()?)?),
        _ => Some(own_names(input)?),
    };
    if let (Some(names), tag::COMPACT_HASH | tag::COMPACT_HASH_BY_ID) = (&names, tag) {
        return build(names, &names.iter().map(|_| input.string()).collect::<Result<Vec<_>>>()?);
    }
    let bytes = input.string()?;
    let elements = listpack::elements(&bytes)?;
    let (id, values) = elements.split_first().ok_or(Fault::Damaged("a hash has no template"))?;
    let id = id.integer()? as u64;
    let names = names.map_or_else(|| templates.get(id), Ok)?;
    ensure(names.len() == values.len(), "a hash's values do not match its template")?;
    build(&names, values)
}

pub fn skip(input: &mut Input<'_>, tag: u8, templates: &Templates) -> Result<()> {
    let strings = match tag {
        tag::COMPACT_HASH_LISTPACK_BY_ID => 1,
        tag::COMPACT_HASH_BY_ID => templates.get(input.length()?)?.len(),
        tag::COMPACT_HASH_LISTPACK => own_names(input).map(|_| 1)?,
        _ => own_names(input)?.len(),
    };
    (0..strings).try_for_each(|_| input.skip_string())
}
