//! What `rename-command` does to the journal. Commands are recorded under their own names, and leave
//! under their new ones, which are the only ones that a Redis with the same settings knows.

use super::request::{write_count, write_word};
use minium_base::integer;

/// In a file, this and a command's own name are the line before one that was renamed or removed.
/// Redis takes it for a remark. It lets the file load here whatever the settings are by then.
pub const OWN_NAME_MARK: &[u8] = b"#CMD:";

/// Each command that no longer answers to its own name, and its new name unless it was removed.
pub struct Aliases(pub Vec<(&'static str, Option<Vec<u8>>)>);

impl Aliases {
    /// The name that clients have for a command, or else its own.
    pub fn name_for<'a>(&'a self, own: &'a str) -> &'a [u8] {
        self.find(own.as_bytes()).map_or(own.as_bytes(), |(_, name)| name)
    }

    fn find(&self, word: &[u8]) -> Option<(&[u8], &[u8])> {
        let (own, new) =
            self.0.iter().find(|(own, _)| word.eq_ignore_ascii_case(own.as_bytes()))?;
        Some((own.as_bytes(), new.as_deref().unwrap_or(own.as_bytes())))
    }

    /// Passes on whole requests of the journal, under their new names.
    #[cold]
    pub fn apply(&self, mut requests: &[u8], is_for_file: bool, out: &mut impl FnMut(&[u8])) {
        let mut unsent = requests;
        while !requests.is_empty() {
            let start = requests;
            let (count, name) = (take_count(&mut requests), take_word(&mut requests));
            if let Some((own, new)) = self.find(name) {
                let mut head = Vec::new();
                if is_for_file {
                    head = [OWN_NAME_MARK, own, b"\r\n"].concat();
                }
                write_count(&mut head, b'*', count);
                write_word(&mut head, new);
                out(&unsent[..unsent.len() - start.len()]);
                out(&head);
                unsent = requests;
            }
            (1..count).for_each(|_| _ = take_word(&mut requests));
        }
        out(unsent);
    }
}

fn take_count(rest: &mut &[u8]) -> usize {
    let end = memchr::memchr(b'\r', rest).expect("the journal wrote it");
    let count = integer::parse(&rest[1..end]).expect("the journal wrote it");
    *rest = &rest[end + 2..];
    count as usize
}

fn take_word<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let len = take_count(rest);
    &rest.split_off(..len + 2).expect("the journal wrote it")[..len]
}
