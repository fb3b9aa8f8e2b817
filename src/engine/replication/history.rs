//! Which stream the data is the result of. Two servers at one offset of one history have equal data.

use minium_base::{integer, random_id};

pub struct History {
    pub id: String,
    /// The history that this one branched from, and the offset up to which they are the same.
    pub former: Option<(String, u64)>,
}

impl Default for History {
    fn default() -> Self {
        Self { id: random_id(), former: None }
    }
}

impl History {
    pub fn branch(&mut self, id: String, offset: u64) {
        self.former = Some((std::mem::replace(&mut self.id, id), offset));
    }

    /// Whether data that stands at `offset` of the history `id` can go on with this one.
    pub fn continues(&self, id: &[u8], offset: u64) -> bool {
        let is = |own: &String| own.as_bytes().eq_ignore_ascii_case(id);
        is(&self.id) || self.former.as_ref().is_some_and(|(own, end)| is(own) && offset <= *end)
    }
}

/// A place in a stream, and the database that is selected there.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub offset: u64,
    pub db: usize,
}

impl Position {
    /// As a snapshot records it.
    pub fn to_notes(self, id: &str) -> [(&'static str, String); 3] {
        let (db, offset) = (self.db.to_string(), self.offset.to_string());
        [("repl-stream-db", db), ("repl-id", id.into()), ("repl-offset", offset)]
    }

    pub fn from_notes(notes: &[(Vec<u8>, Vec<u8>)]) -> Option<(String, Self)> {
        let find = |name: &str| Some(&notes.iter().find(|note| note.0 == name.as_bytes())?.1);
        let number = |name| u64::try_from(integer::parse(find(name)?)?).ok();
        let (offset, db) = (number("repl-offset")?, number("repl-stream-db")? as usize);
        Some((parse_id(find("repl-id")?)?, Self { offset, db }))
    }
}

pub fn parse_id(word: &[u8]) -> Option<String> {
    let is_id = word.len() == 40 && word.iter().all(u8::is_ascii_hexdigit);
    is_id.then(|| String::from_utf8_lossy(word).into())
}
