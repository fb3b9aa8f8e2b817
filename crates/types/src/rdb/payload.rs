//! What DUMP and FUNCTION DUMP give.
//!
//! ```text
//! | tag, value  or  libraries | version u16 | CRC-64 of all before it, or 0 |
//! ```

use super::file::{self, FUNCTION, Format};
use super::{
    Checksum, Decoded, Dialect, Fault, FrozenSlices, Input, Output, Result, VERSION, encode,
    tag_of, version_for,
};
use crate::value::Value;
use minium_base::config::Config;

const MAX_RESERVED: usize = 64 << 10;

/// The payload of a collection, or else of `string`.
pub fn of_value(value: Option<&Value>, string: &[u8], config: &Config) -> Vec<u8> {
    let tag = tag_of(value);
    let dialect = Dialect::to_write(version_for(tag), config);
    let mut out = Output::new(config.rdbcompression).in_dialect(dialect);
    // A value is seldom stored in many more bytes than it takes in memory.
    out.bytes.reserve(64 + value.map_or(string.len(), Value::heap_bytes).min(MAX_RESERVED));
    out.value_tag(tag);
    encode(&mut out, value, string);
    seal(out.bytes, dialect.version(version_for(tag)))
}

/// The payload that a large value had when it was frozen, a slice at a time.
pub struct FrozenPayload {
    slices: FrozenSlices,
    out: Output,
    checksum: Checksum,
    version: u16,
}

impl FrozenPayload {
    /// `None` unless it is of a module's type, and can be frozen. Call `Value::thaw` when it is over.
    pub fn of(value: &mut Value, config: &Config) -> Option<Self> {
        let Value::Module(_) = value else { return None };
        let tag = tag_of(Some(value));
        let dialect = Dialect::to_write(version_for(tag), config);
        let mut out = Output::new(config.rdbcompression).in_dialect(dialect);
        let slices = FrozenSlices::of(value, &mut out)?;
        out.value_tag(tag);
        Some(Self {
            slices,
            out,
            checksum: Checksum::default(),
            version: dialect.version(version_for(tag)),
        })
    }

    /// The next slice, and whether it is the last. See `FrozenSlices::write_next`.
    pub fn next_slice(
        &mut self,
        value: &Value,
        spent: impl FnOnce(Box<dyn Send>),
    ) -> (Vec<u8>, bool) {
        let is_last = self.slices.write_next(&mut self.out, value, spent);
        let mut bytes = std::mem::take(&mut self.out.bytes);
        bytes.extend(is_last.then_some(self.version.to_le_bytes()).into_iter().flatten());
        self.checksum.update(&bytes);
        bytes.extend(is_last.then(|| self.checksum.value().to_le_bytes()).into_iter().flatten());
        (bytes, is_last)
    }
}

pub fn of_libraries(sources: &[impl AsRef<[u8]>], config: &Config) -> Vec<u8> {
    let mut out = Output::new(config.rdbcompression);
    sources.iter().for_each(|source| file::write_library(&mut out, source.as_ref()));
    seal(out.bytes, VERSION)
}

/// Adds the version and the checksum.
pub fn seal(mut bytes: Vec<u8>, version: u16) -> Vec<u8> {
    bytes.extend(version.to_le_bytes());
    bytes.extend(Checksum::of(&bytes).to_le_bytes());
    bytes
}

/// A payload whose version and checksum are good.
pub struct Payload<'a>(Input<'a>, Dialect);

impl<'a> Payload<'a> {
    pub fn open(bytes: &'a [u8], config: &Config) -> Option<Self> {
        let (summed, checksum) = bytes.split_last_chunk()?;
        let (body, version) = summed.split_last_chunk()?;
        let dialect = Dialect::of(u16::from_le_bytes(*version), config)?;
        let checksum = u64::from_le_bytes(*checksum);
        (checksum == 0 || checksum == Checksum::of(summed)).then_some(Self(Input(body), dialect))
    }

    pub fn is_of_module(&self) -> bool {
        self.0.0.first() == Some(&super::tag::MODULE)
    }

    pub fn value(mut self, config: &Config) -> Result<Decoded<'a>> {
        let tag = self.0.byte()?;
        Format::new(self.1, true).decode_value(&mut self.0, tag, config)
    }

    /// Each library's source.
    pub fn libraries(mut self) -> Result<Vec<Vec<u8>>> {
        let mut sources = Vec::new();
        while let Ok(tag) = self.0.byte() {
            if tag != FUNCTION {
                return Err(Fault::UnknownType(tag));
            }
            sources.push(self.0.string()?.into_vec());
        }
        Ok(sources)
    }
}
