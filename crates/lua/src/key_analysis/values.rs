//! What is known of a script's expressions and calls.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Word<'a> {
    Literal(&'a [u8]),
    /// One of KEYS, or nil.
    Key,
    Unknown,
}

/// One `redis.call` or `redis.pcall` in the source.
#[derive(Debug, PartialEq)]
pub struct Call<'a> {
    pub words: Vec<Word<'a>>,
    /// What any number of further words are, if the last argument may expand into several.
    pub rest: Option<Word<'a>>,
}

/// What is known of an expression.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Value<'a> {
    Single(Word<'a>),
    /// The results of a call, or `...`.
    Several(Word<'a>),
    Keys,
    Redis,
    /// `redis.call` or `redis.pcall`.
    Dispatch,
    Json,
    Unpack,
    /// `ipairs` or `pairs`.
    Iterate,
    /// Their results for KEYS.
    KeysIterator,
    /// Their results for any other table.
    TableIterator,
    /// Of `#`.
    Length,
    /// `redis.register_function`.
    Register,
    /// By the order of their definitions.
    Function(usize),
}

pub(super) const UNKNOWN: Value<'static> = Value::Single(Word::Unknown);

impl<'a> Value<'a> {
    pub fn of_global(name: &[u8]) -> Option<Self> {
        Some(match name {
            b"KEYS" => Self::Keys,
            b"redis" | b"server" => Self::Redis,
            b"cjson" => Self::Json,
            b"unpack" => Self::Unpack,
            b"ipairs" | b"pairs" => Self::Iterate,
            b"_G" | b"load" | b"loadstring" => return None,
            _ => UNKNOWN,
        })
    }

    /// The value goes where it cannot be followed.
    pub fn release(self) -> Option<Word<'a>> {
        match self {
            Self::Single(word) | Self::Several(word) => Some(word),
            Self::Unpack | Self::Iterate | Self::TableIterator => Some(Word::Unknown),
            Self::Length | Self::Function(_) => Some(Word::Unknown),
            Self::Keys | Self::Redis | Self::Dispatch | Self::Json | Self::KeysIterator => None,
            Self::Register => None,
        }
    }

    /// The value where only one is taken.
    pub fn first(self) -> Option<Self> {
        match self {
            Self::Several(word) => Some(Self::Single(word)),
            Self::KeysIterator => None,
            Self::TableIterator => Some(UNKNOWN),
            other => Some(other),
        }
    }

    pub fn index(self, key: Self) -> Option<Self> {
        match (self, key.release()?) {
            (Self::Keys, _) => Some(Self::Single(Word::Key)),
            (Self::Redis, Word::Literal(b"call" | b"pcall")) => Some(Self::Dispatch),
            (Self::Redis, Word::Literal(b"register_function")) => Some(Self::Register),
            (Self::Redis, Word::Literal(_)) => Some(UNKNOWN),
            (Self::Json, Word::Literal(b"encode" | b"decode" | b"null" | b"new")) => Some(UNKNOWN),
            _ => self.release().map(|_| UNKNOWN),
        }
    }

    pub fn call(self, arguments: &[Self], calls: &mut Vec<Call<'a>>) -> Option<Self> {
        let (result, released) = match (self, arguments) {
            (Self::Unpack, [Self::Keys, bounds @ ..]) => (Self::Several(Word::Key), bounds),
            (Self::Iterate, [Self::Keys]) => return Some(Self::KeysIterator),
            (Self::Iterate, _) => (Self::TableIterator, arguments),
            _ => (Self::Several(Word::Unknown), arguments),
        };
        let mut words: Vec<_> =
            released.iter().map(|value| value.release()).collect::<Option<_>>()?;
        if self == Self::Dispatch {
            let expands = matches!(arguments.last(), Some(Self::Several(_) | Self::TableIterator));
            let rest = words.pop_if(|_| expands);
            calls.push(Call { words, rest });
        } else {
            self.release()?;
        }
        Some(result)
    }
}
