//! A directive's entry in the table, and the macro that makes the table and `Config` from one list.

use super::Config;
use crate::config::syntax::{Cause, Syntax};
use crate::words;

/// What setting a directive does in minium.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Works,
    /// It tunes something that minium does differently, or has no need of.
    Meaningless,
    /// It tunes a feature that minium lacks. It is checked, and reads back.
    Dormant,
    /// It asks for a protection that minium lacks, so only its default is accepted.
    Refused,
}

/// When a directive can be set.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Anytime,
    AtStart,
    /// At run time only as `enable-protected-configs` allows.
    Protected,
}

pub struct Directive {
    /// With underscores for hyphens.
    pub(crate) field: &'static str,
    /// An old one, or Valkey's.
    pub old_name: &'static str,
    pub default: &'static str,
    pub effect: Effect,
    pub change: Change,
    pub(crate) is_list: bool,
    pub(crate) read: fn(&mut Config, &[&[u8]]) -> Result<(), Cause>,
    pub(crate) show: fn(&Config) -> Vec<u8>,
}

impl Directive {
    pub fn name(&self) -> String {
        self.field.replace('_', "-")
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        [self.name(), self.old_name.into()].into_iter().filter(|name| !name.is_empty())
    }

    pub fn value(&self, config: &Config) -> Vec<u8> {
        (self.show)(config)
    }

    pub fn apply(&self, config: &mut Config, arguments: &[&[u8]]) -> Result<(), Cause> {
        match arguments {
            [all] if self.is_list => {
                let words = words::split(all).map_err(|_| "unbalanced quotes")?;
                (self.read)(config, &words.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
            }
            [_] => (self.read)(config, arguments)?,
            [_, ..] if self.is_list => (self.read)(config, arguments)?,
            _ => return Err("wrong number of arguments".into()),
        }
        // `replicaof no one` is how a file says that there is no primary.
        if !config.is_replica() {
            config.replicaof.clear();
        }
        if self.effect == Effect::Refused && self.value(config) != self.default.as_bytes() {
            return Err(format!(
                "minium does not have what {} asks for, and will not pretend to",
                self.name()
            ));
        }
        Ok(())
    }
}

pub(super) const fn is_list<T, S: Syntax<T>>(_: &S) -> bool {
    S::IS_LIST
}

/// Each line is `field: Type = "default", syntax, Change, "old name";`, the last two optional.
macro_rules! directives {
    ($($effect:ident {
        $($field:ident: $type:ty = $default:literal, $syntax:expr $(, $change:ident)? $(, $old:literal)?;)*
    })*) => {
        /// The settings. Each field is the directive of that name.
        #[derive(Clone)]
        pub struct Config {
            $($(pub $field: $type,)*)*
            /// The file that was read at start-up, as an absolute path.
            pub file: Option<std::path::PathBuf>,
            pub source: Source,
        }

        impl Config {
            pub(super) fn blank() -> Self {
                Self { $($($field: Default::default(),)*)* file: None, source: Default::default() }
            }
        }

        pub static DIRECTIVES: &[Directive] = &[$($(Directive {
            field: stringify!($field),
            old_name: concat!($($old)?),
            default: $default,
            effect: Effect::$effect,
            change: [$(Change::$change,)? Change::Anytime][0],
            is_list: is_list::<$type, _>(&$syntax),
            read: |config, words| $syntax.read(words, &mut config.$field),
            show: |config| $syntax.show(&config.$field),
        },)*)*];
    };
}

pub(super) use directives;
