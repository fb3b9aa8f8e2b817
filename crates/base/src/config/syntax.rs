//! The kinds of value that directives take, and how each is read and shown.

use crate::collation::Collation;
use crate::integer;
use std::ops::RangeInclusive;

pub type Cause = String;

pub trait Syntax<T> {
    /// Whether it takes any number of words, which may also be given as one.
    const IS_LIST: bool = false;

    /// There is exactly one word, unless this is a list.
    fn read(&self, words: &[&[u8]], value: &mut T) -> Result<(), Cause>;

    /// The value as CONFIG GET gives it.
    fn show(&self, value: &T) -> Vec<u8>;
}

fn text(word: &[u8]) -> Result<&str, Cause> {
    str::from_utf8(word).map_err(|_| "argument must be UTF-8 text".into())
}

pub struct YesNo;

impl Syntax<bool> for YesNo {
    fn read(&self, words: &[&[u8]], value: &mut bool) -> Result<(), Cause> {
        let read = Choice(&[("yes", true), ("no", false)]).read(words, value);
        read.map_err(|_| "argument must be 'yes' or 'no'".into())
    }

    fn show(&self, value: &bool) -> Vec<u8> {
        if *value { "yes" } else { "no" }.into()
    }
}

fn within<T: TryFrom<i128>>(number: i128, bounds: &RangeInclusive<i128>) -> Result<T, Cause> {
    let number = Some(number).filter(|number| bounds.contains(number));
    number.and_then(|number| number.try_into().ok()).ok_or_else(|| {
        format!("argument must be between {} and {} inclusive", bounds.start(), bounds.end())
    })
}

pub struct Number(pub RangeInclusive<i128>);

impl<T: TryFrom<i128> + ToString> Syntax<T> for Number {
    fn read(&self, words: &[&[u8]], value: &mut T) -> Result<(), Cause> {
        let number =
            integer::parse(words[0]).ok_or("argument couldn't be parsed into an integer")?;
        *value = within(number.into(), &self.0)?;
        Ok(())
    }

    fn show(&self, value: &T) -> Vec<u8> {
        value.to_string().into()
    }
}

/// A number of bytes. `k`, `m` and `g` are powers of 1000, and `kb`, `mb` and `gb` of 1024.
pub struct Size(pub RangeInclusive<i128>);

pub fn parse_size(word: &[u8]) -> Option<usize> {
    let (digits, unit) =
        word.split_at(word.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let scale = match &unit.to_ascii_lowercase()[..] {
        b"" | b"b" => 1,
        b"k" => 1000,
        b"m" => 1_000_000,
        b"g" => 1_000_000_000,
        b"kb" => 1 << 10,
        b"mb" => 1 << 20,
        b"gb" => 1 << 30,
        _ => return None,
    };
    text(digits).ok()?.parse::<usize>().ok()?.checked_mul(scale)
}

impl Syntax<usize> for Size {
    fn read(&self, words: &[&[u8]], value: &mut usize) -> Result<(), Cause> {
        let size = parse_size(words[0]).ok_or("argument must be a memory value")?;
        *value = within(size as i128, &self.0)?;
        Ok(())
    }

    fn show(&self, value: &usize) -> Vec<u8> {
        value.to_string().into()
    }
}

/// A `Size`, or -1 for no limit.
pub struct SizeOrUnlimited;

impl Syntax<i64> for SizeOrUnlimited {
    fn read(&self, words: &[&[u8]], value: &mut i64) -> Result<(), Cause> {
        let size = integer::parse(words[0]).map(i128::from);
        let size = size.or(parse_size(words[0]).map(|size| size as i128));
        *value = within(size.ok_or("argument must be a memory value")?, &(-1..=i64::MAX.into()))?;
        Ok(())
    }

    fn show(&self, value: &i64) -> Vec<u8> {
        value.to_string().into()
    }
}

/// A file mode, in octal.
pub struct Mode;

impl Syntax<u32> for Mode {
    fn read(&self, words: &[&[u8]], value: &mut u32) -> Result<(), Cause> {
        let mode = u32::from_str_radix(text(words[0])?, 8).ok().filter(|&mode| mode <= 0o777);
        *value = mode.ok_or("argument must be an octal number up to 777")?;
        Ok(())
    }

    fn show(&self, value: &u32) -> Vec<u8> {
        format!("{value:o}").into()
    }
}

/// One of several names, each standing for a value.
pub struct Choice<T: 'static>(pub &'static [(&'static str, T)]);

fn choose<T>(
    word: &[u8],
    choices: impl Iterator<Item = (&'static str, T)> + Clone,
) -> Result<T, Cause> {
    let found = choices.clone().find(|(name, _)| word.eq_ignore_ascii_case(name.as_bytes()));
    found.map(|(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = choices.map(|(name, _)| name).collect();
        format!("argument(s) must be one of the following: {}", names.join(", "))
    })
}

impl<T: Copy + PartialEq> Syntax<T> for Choice<T> {
    fn read(&self, words: &[&[u8]], value: &mut T) -> Result<(), Cause> {
        *value = choose(words[0], self.0.iter().copied())?;
        Ok(())
    }

    fn show(&self, value: &T) -> Vec<u8> {
        self.0.iter().find(|(_, choice)| choice == value).map_or("", |(name, _)| name).into()
    }
}

/// One of the names that spaces separate here, kept as that name.
pub struct OneOf(pub &'static str);

impl Syntax<&'static str> for OneOf {
    fn read(&self, words: &[&[u8]], value: &mut &'static str) -> Result<(), Cause> {
        *value = choose(words[0], self.0.split(' ').map(|name| (name, name)))?;
        Ok(())
    }

    fn show(&self, value: &&'static str) -> Vec<u8> {
        (*value).into()
    }
}

/// Any of the names that spaces separate here.
pub struct SomeOf(pub &'static str);

impl Syntax<Vec<&'static str>> for SomeOf {
    const IS_LIST: bool = true;

    fn read(&self, words: &[&[u8]], value: &mut Vec<&'static str>) -> Result<(), Cause> {
        let names = self.0.split(' ').map(|name| (name, name));
        *value = words.iter().map(|word| choose(word, names.clone())).collect::<Result<_, _>>()?;
        Ok(())
    }

    fn show(&self, value: &Vec<&'static str>) -> Vec<u8> {
        value.join(" ").into()
    }
}

pub struct Text;

impl Syntax<String> for Text {
    fn read(&self, words: &[&[u8]], value: &mut String) -> Result<(), Cause> {
        *value = text(words[0])?.into();
        Ok(())
    }

    fn show(&self, value: &String) -> Vec<u8> {
        value.clone().into()
    }
}

impl Syntax<Vec<u8>> for Text {
    fn read(&self, words: &[&[u8]], value: &mut Vec<u8>) -> Result<(), Cause> {
        *value = words[0].into();
        Ok(())
    }

    fn show(&self, value: &Vec<u8>) -> Vec<u8> {
        value.clone()
    }
}

/// Text that the function accepts, or refuses with a cause.
pub struct Checked(pub fn(&str) -> Result<(), Cause>);

impl Syntax<String> for Checked {
    fn read(&self, words: &[&[u8]], value: &mut String) -> Result<(), Cause> {
        self.0(text(words[0])?)?;
        Text.read(words, value)
    }

    fn show(&self, value: &String) -> Vec<u8> {
        Text.show(value)
    }
}

/// A locale that the system has.
pub struct LocaleName;

impl Syntax<Collation> for LocaleName {
    fn read(&self, words: &[&[u8]], value: &mut Collation) -> Result<(), Cause> {
        *value = Collation::named(text(words[0])?).ok_or("Invalid locale name")?;
        Ok(())
    }

    fn show(&self, value: &Collation) -> Vec<u8> {
        Text.show(&value.name)
    }
}

/// An existing directory, made absolute. A relative one starts from the one before.
pub struct Directory;

impl Syntax<String> for Directory {
    fn read(&self, words: &[&[u8]], value: &mut String) -> Result<(), Cause> {
        let path = std::path::Path::new(value).join(text(words[0])?).join(".").canonicalize();
        Text.read(&[path.map_err(|error| error.to_string())?.as_os_str().as_encoded_bytes()], value)
    }

    fn show(&self, value: &String) -> Vec<u8> {
        Text.show(value)
    }
}

/// Words that the function accepts, or refuses with a cause.
pub struct List(pub fn(&[String]) -> Result<(), Cause>);

impl Syntax<Vec<String>> for List {
    const IS_LIST: bool = true;

    fn read(&self, words: &[&[u8]], value: &mut Vec<String>) -> Result<(), Cause> {
        *value = words.iter().map(|word| text(word).map(Into::into)).collect::<Result<_, _>>()?;
        self.0(value)
    }

    fn show(&self, value: &Vec<String>) -> Vec<u8> {
        value.join(" ").into()
    }
}
