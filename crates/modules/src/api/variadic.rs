//! Rust's side of `variadic.c`: its functions' addresses, and its lists of arguments.

use crate::ffi::{Array, Buffer, Opaque, Text};
use crate::string::Str;
use smallvec::SmallVec;
use std::borrow::Cow;
use std::ffi::c_void;

macro_rules! written_in_c {
    ($($name:ident),* $(,)?) => {
        unsafe extern "C" {
            $(
                #[link_name = concat!("minium_", stringify!($name))]
                fn $name();
            )*
        }

        pub const FUNCTIONS: &[(&str, Opaque)] =
            &[$((stringify!($name), Opaque($name as *mut c_void))),*];
    };
}

written_in_c![
    Call,
    Replicate,
    EmitAOF,
    HashSet,
    HashGet,
    CreateStringPrintf,
    ReplyWithErrorFormat,
    Log,
    LogIOError,
    CreateStringFromLongDouble,
    ReplyWithLongDouble,
    SaveLongDouble,
    StringToLongDouble,
    LoadLongDouble,
];

/// The rest of a module's arguments, which are of the types that the contract says.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Arguments(*mut c_void);

unsafe extern "C" {
    #[link_name = "minium_next_pointer"]
    pub safe fn next_pointer(arguments: Arguments) -> Opaque;
    #[link_name = "minium_next_size"]
    safe fn next_size(arguments: Arguments) -> usize;
    #[link_name = "minium_next_integer"]
    safe fn next_integer(arguments: Arguments) -> i64;
}

pub type Words<'a> = SmallVec<[Cow<'a, [u8]>; 8]>;

impl Arguments {
    /// A command's words, unless the format has a letter that means nothing.
    pub fn words<'a>(self, name: Text, format: Text) -> Option<Words<'a>> {
        let mut words = Words::from_iter([name.bytes().into()]);
        for letter in format.bytes() {
            match letter {
                b'c' => words.push(Text::at(next_pointer(self)).bytes().into()),
                b's' => words.push(Str::recover(next_pointer(self)).bytes().into()),
                b'b' => words.push(Buffer::at(next_pointer(self)).take(next_size(self)).into()),
                b'l' => words.push(next_integer(self).to_string().into_bytes().into()),
                b'v' => {
                    let strings = Array::<Str>::at(next_pointer(self)).take(next_size(self));
                    words.extend(strings.iter().map(|string| string.bytes().into()));
                }
                _ if b"!AR30CSWMEDK".contains(letter) => {}
                _ => return None,
            }
        }
        Some(words)
    }
}

pub fn slices<'a>(words: &'a Words<'_>) -> SmallVec<[&'a [u8]; 8]> {
    words.iter().map(|word| &**word).collect()
}
