//! The order of texts in a locale, for `locale-collate`.

use std::ffi::{CString, c_char};
use std::sync::Arc;

unsafe extern "C" {
    fn strxfrm_l(to: *mut c_char, from: *const c_char, room: usize, _: libc::locale_t) -> usize;
}

#[derive(Clone, Default)]
pub struct Collation {
    /// As it was configured.
    pub name: String,
    /// `None` orders by bytes.
    pub locale: Option<Arc<Locale>>,
}

impl Collation {
    /// `None` if the system has no such locale. The empty name stands for the environment's, and for
    /// the order of bytes if that one is missing.
    pub fn named(name: &str) -> Option<Self> {
        let inherited = ["LC_ALL", "LC_COLLATE", "LANG"].into_iter().flat_map(std::env::var);
        let chosen = [name.to_owned()].into_iter().chain(inherited).find(|it| !it.is_empty());
        let locale = match chosen.as_deref() {
            None | Some("C" | "POSIX" | "C.UTF-8" | "C.utf8") => None,
            Some(chosen) if name.is_empty() => Locale::open(chosen),
            Some(chosen) => Some(Locale::open(chosen)?),
        };
        Some(Self { name: name.into(), locale: locale.map(Arc::new) })
    }
}

pub struct Locale(libc::locale_t);

// SAFETY: a locale is never changed after `newlocale`, and belongs to no thread.
unsafe impl Send for Locale {}
// SAFETY: as above.
unsafe impl Sync for Locale {}

impl Locale {
    fn open(name: &str) -> Option<Self> {
        let name = CString::new(name).ok()?;
        // SAFETY: the name ends in a zero, and there is no locale to build on.
        let locale =
            unsafe { libc::newlocale(libc::LC_COLLATE_MASK, name.as_ptr(), std::ptr::null_mut()) };
        (!locale.is_null()).then(|| Self(locale))
    }

    /// Bytes that sort as `text` does here, up to its first zero. Unlike `strcoll`, that is a total
    /// order whatever the texts hold.
    pub fn sort_key(&self, text: &[u8]) -> Vec<u8> {
        let (text, mut key) = ([text, b"\0"].concat(), vec![0u8; 8 * text.len() + 8]);
        loop {
            // SAFETY: `text` ends in a zero, and the call is told the size of `key`.
            let len = unsafe {
                strxfrm_l(key.as_mut_ptr().cast(), text.as_ptr().cast(), key.len(), self.0)
            };
            if len < key.len() {
                key.truncate(len);
                return key;
            }
            key.resize(len + 1, 0);
        }
    }
}

impl Drop for Locale {
    fn drop(&mut self) {
        // SAFETY: it came from `newlocale`, and nothing else has it.
        unsafe { libc::freelocale(self.0) }
    }
}
