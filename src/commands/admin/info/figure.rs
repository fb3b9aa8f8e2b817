//! The value of one of INFO's fields. There are hundreds, and `Display` costs several times what copying does.

use minium_base::float::decimal::TwoPlaces;
use std::borrow::Cow;
use std::fmt::{Arguments, Write};
use std::time::Duration;

pub trait Figure {
    fn write(&self, text: &mut String);
}

macro_rules! figures {
    ($($type:ty),+ => |$value:ident, $text:ident| $write:expr) => {
        $(impl Figure for $type {
            fn write(&self, $text: &mut String) {
                let $value = self;
                $write
            }
        })+
    };
}

figures!(u8, u16, u32, u64, usize, i32, i64, isize, u128 => |number, text| {
    text.push_str(itoa::Buffer::new().format(*number))
});
figures!(str, String, Cow<'_, str> => |words, text| text.push_str(words));
figures!(Arguments<'_>, TwoPlaces => |value, text| {
    write!(text, "{value}").expect("a string takes any text")
});
// In seconds, to six places.
figures!(Duration => |time, text| {
    let mut digits = itoa::Buffer::new();
    time.as_secs().write(text);
    text.extend([".", &digits.format(1_000_000 + time.subsec_micros())[1..]])
});

impl<T: Figure + ?Sized> Figure for &T {
    fn write(&self, text: &mut String) {
        (**self).write(text)
    }
}

/// Several, end to end.
impl<const N: usize> Figure for [&dyn Figure; N] {
    fn write(&self, text: &mut String) {
        self.iter().for_each(|piece| piece.write(text))
    }
}

macro_rules! joined {
    ($($piece:expr),+ $(,)?) => {
        [$(&$piece as &dyn $crate::commands::admin::info::figure::Figure),+]
    };
}
pub(super) use joined;
