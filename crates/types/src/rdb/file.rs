//! The frame of an RDB file.
//!
//! ```text
//! | "REDIS0011" | item ... | 0xFF | CRC-64 of all before it, or 0 |
//!
//! item   | deadline, idle time or use count, each optional | tag | key | value |
//!        or an opcode with its operands, such as the database of the keys that follow
//! ```

use super::decode::{Decoded, decode, decode_compact_hash};
use super::template::{self, Names, Templates};
use super::version::VALKEY_VERSION;
use super::{Dialect, Fault, Input, Output, Result, Text, ensure, module, skip};
use minium_base::UnixMs;
use minium_base::config::Config;

pub const HEADER_LEN: usize = 9;

const TEMPLATE: u8 = 242;
/// Redis's for a module's data about the next key, and Valkey's for slots that are being imported.
const KEY_METADATA_OR_IMPORT: u8 = 243;
const SLOT_INFO: u8 = 244;
pub(super) const FUNCTION: u8 = 245;
const IDLE: u8 = 248;
const FREQUENCY: u8 = 249;
const NOTE: u8 = 250;
const SIZES: u8 = 251;
const DEADLINE_MS: u8 = 252;
const DEADLINE_SECONDS: u8 = 253;
const SELECT: u8 = 254;
pub const END: u8 = 255;

/// What eviction knows of a key.
#[derive(Clone, Copy)]
pub enum Usage {
    IdleSeconds(u64),
    Frequency(u8),
}

/// All that comes before a key's value.
pub struct Head<K> {
    pub deadline: Option<UnixMs>,
    pub usage: Option<Usage>,
    pub tag: u8,
    pub key: K,
}

impl<K> Head<K> {
    #[inline]
    pub fn is_of_module(&self) -> bool {
        self.tag == super::tag::MODULE
    }
}

pub enum Item<'a> {
    /// The value is left for `Format::decode_value` or `skip_value`.
    Key(Head<Text<'a>>),
    Select(u64),
    Library(Text<'a>),
    /// Field names for later hashes, to be given to `Format::templates`.
    Template(u64, Names),
    /// A module's own state, apart from any key.
    ModuleData(module::Auxiliary),
    /// A name and a value, about the server that wrote the file.
    Note(Text<'a>, Text<'a>),
    /// Something that has no bearing on the data.
    Remark,
    /// The checksum is left to be read.
    End,
}

#[derive(Clone)]
pub struct Format {
    pub dialect: Dialect,
    pub has_checksum: bool,
    pub templates: Templates,
}

impl Format {
    pub fn read(input: &mut Input<'_>, config: &Config) -> Result<Self> {
        let header: [u8; HEADER_LEN] = input.array()?;
        let digits = header.strip_prefix(b"REDIS").or(header.strip_prefix(b"VALKEY"));
        let version = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        let version = version.ok_or(Fault::Damaged("it is not an RDB file"))?;
        let dialect = Dialect::of(version, config).ok_or(Fault::UnknownVersion(version))?;
        Ok(Self::new(dialect, version >= 5))
    }

    pub(super) fn new(dialect: Dialect, has_checksum: bool) -> Self {
        Self { dialect, has_checksum, templates: Templates::default() }
    }

    /// Reads what follows `Item::End`. Zero stands for no checksum.
    pub fn read_checksum(&self, input: &mut Input<'_>) -> Result<u64> {
        if self.has_checksum { input.array().map(u64::from_le_bytes) } else { Ok(0) }
    }

    #[inline]
    pub fn skip_value(&self, input: &mut Input<'_>, tag: u8) -> Result<()> {
        if self.is_compact_hash(tag) {
            return template::skip(input, tag, &self.templates);
        }
        skip::value(input, tag, self.dialect)
    }

    #[inline]
    pub fn decode_value<'a>(
        &self,
        input: &mut Input<'a>,
        tag: u8,
        config: &Config,
    ) -> Result<Decoded<'a>> {
        if self.is_compact_hash(tag) {
            return decode_compact_hash(input, tag, &self.templates, config);
        }
        decode(input, tag, self.dialect, config)
    }

    #[inline]
    fn is_compact_hash(&self, tag: u8) -> bool {
        template::is_compact(tag) && self.dialect == Dialect::Redis
    }
}

#[inline]
pub fn read_item<'a>(input: &mut Input<'a>, dialect: Dialect) -> Result<Item<'a>> {
    let (mut deadline, mut usage) = (None, None);
    let item = loop {
        match input.byte()? {
            tag @ ..0x80 => {
                return Ok(Item::Key(Head { deadline, usage, tag, key: input.string()? }));
            }
            DEADLINE_MS => deadline = Some(input.signed(8)?),
            DEADLINE_SECONDS => deadline = Some(input.signed(4)? * 1000),
            IDLE => usage = Some(Usage::IdleSeconds(input.length()?)),
            FREQUENCY => usage = Some(Usage::Frequency(input.byte()?)),
            SELECT => break Item::Select(input.length()?),
            SIZES => break input.length().and(input.length()).map(|_| Item::Remark)?,
            FUNCTION => break Item::Library(input.string()?),
            module::MODULE_DATA => {
                let start = input.0;
                module::skip(input)?;
                break Item::ModuleData(module::Auxiliary(
                    start[..start.len() - input.0.len()].into(),
                ));
            }
            NOTE => break Item::Note(input.string()?, input.string()?),
            SLOT_INFO => {
                break input
                    .length()
                    .and(input.length())
                    .and(input.length())
                    .map(|_| Item::Remark)?;
            }
            END => break Item::End,
            TEMPLATE if dialect == Dialect::Redis => {
                break Item::Template(input.length()?, template::read_names(input)?);
            }
            KEY_METADATA_OR_IMPORT => {
                return Err(Fault::Unsupported(match dialect {
                    Dialect::Redis => "the metadata that a module has attached to a key",
                    Dialect::Valkey => "a snapshot that was taken while slots were being imported",
                }));
            }
            unknown => return Err(Fault::UnknownType(unknown)),
        }
    };
    ensure(deadline.is_none() && usage.is_none(), "a deadline or an idle time has no key")?;
    Ok(item)
}

pub fn header(version: u16) -> [u8; HEADER_LEN] {
    let text = match version {
        VALKEY_VERSION => format!("VALKEY{version:03}"),
        _ => format!("REDIS{version:04}"),
    };
    text.as_bytes().try_into().expect("a version that minium writes")
}

pub fn write_note(out: &mut Output, name: &str, value: impl ToString) {
    out.byte(NOTE);
    out.string(name.as_bytes());
    out.string(value.to_string().as_bytes());
}

pub fn write_library(out: &mut Output, source: &[u8]) {
    out.byte(FUNCTION);
    out.string(source);
}

pub fn write_select(out: &mut Output, db: usize) {
    out.byte(SELECT);
    out.count(db);
}

pub fn write_sizes(out: &mut Output, keys: usize, deadlines: usize) {
    out.byte(SIZES);
    out.count(keys);
    out.count(deadlines);
}

#[inline]
pub fn write_head(out: &mut Output, head: &Head<&[u8]>) {
    if let Some(deadline) = head.deadline {
        out.tagged(DEADLINE_MS, &deadline.to_le_bytes());
    }
    match head.usage {
        Some(Usage::IdleSeconds(seconds)) => {
            out.byte(IDLE);
            out.length(seconds);
        }
        Some(Usage::Frequency(count)) => out.tagged(FREQUENCY, &[count]),
        None => {}
    }
    out.value_tag(head.tag);
    out.string(head.key);
}
