//! Paths into a document: JSONPath in Redis 8.8's dialect, and legacy paths.
//!
//! A legacy path is one that does not start with `$.` or `$[`. It means the same as with `$.` before
//! it, and commands answer for only one of its matches.

mod plain;
mod search;
mod syntax;

pub(crate) use plain::PlainSteps;
pub(crate) use syntax::Segment;

use crate::error::{Budget, Error};
use crate::packed::Step;
use crate::view::Json;
use smallvec::SmallVec;

/// The positions that lead from the root to a value. In order, a value comes before those inside it.
pub(crate) type Location = SmallVec<[u32; 6]>;

pub type Matches<'a> = SmallVec<[Json<'a>; 2]>;

pub struct Path<'p> {
    pub(crate) segments: syntax::Segments<'p>,
}

#[inline]
pub fn is_legacy(text: &[u8]) -> bool {
    !matches!(text, [b'$'] | [b'$', b'.' | b'[', ..])
}

#[inline]
pub fn is_root(text: &[u8]) -> bool {
    matches!(text, [b'$' | b'.'])
}

/// The value at a path of only names and indexes, such as `$.a[0].b`, without compiling the path.
/// `None` tells nothing: the path may be of another kind, or wrong.
#[inline]
pub fn find_plain<'a>(root: Json<'a>, text: &[u8]) -> Option<Json<'a>> {
    PlainSteps::new(text).try_fold(root, |json, step| Some(json.child(step)?.1))
}

/// The values that the path in `text` matches, in order.
pub fn select<'a>(root: Json<'a>, text: &[u8], budget: &mut Budget) -> Result<Matches<'a>, Error> {
    match find_plain(root, text) {
        Some(json) => Ok(Matches::from_slice(&[json])),
        None => Path::new(text)?.select(root, budget),
    }
}

impl<'p> Path<'p> {
    pub fn new(text: &'p [u8]) -> Result<Self, Error> {
        syntax::parse(text, is_legacy(text)).map(|segments| Self { segments })
    }

    pub fn select<'a>(&self, root: Json<'a>, budget: &mut Budget) -> Result<Matches<'a>, Error> {
        let mut matches = Matches::new();
        search::run(&self.segments, root, budget, &mut |json, _| matches.push(json))?;
        Ok(matches)
    }
}

/// Like `Path::select`, with where each match is.
pub(crate) fn locate<'a>(
    segments: &[Segment<'_>],
    root: Json<'a>,
    budget: &mut Budget,
) -> Result<SmallVec<[(Location, Json<'a>); 1]>, Error> {
    let mut matches = SmallVec::new();
    search::run(segments, root, budget, &mut |json, at| {
        matches.push((Location::from_slice(at), json));
    })?;
    Ok(matches)
}

pub(crate) fn steps_to(location: &[u32]) -> impl Iterator<Item = Step<'static>> {
    location.iter().map(|&position| Step::Position(position as usize))
}
