//! Any file is read or refused, and passing over a value ends just where building it does.

#![no_main]

use minium_base::config::Config;
use minium_types::rdb::file::{Format, Item, read_item};
use minium_types::rdb::{self, Input};
use std::sync::LazyLock;

static CONFIG: LazyLock<Config> = LazyLock::new(Config::default);

fn read(input: &mut Input<'_>) -> rdb::Result<u64> {
    let mut format = Format::read(input, &CONFIG)?;
    loop {
        match read_item(input, format.dialect)? {
            Item::Key(head) => {
                let mut built = *input;
                let skipped = format.skip_value(input, head.tag);
                if format.decode_value(&mut built, head.tag, &CONFIG).is_ok() {
                    assert_eq!((skipped, input.0.len()), (Ok(()), built.0.len()));
                }
                skipped?;
            }
            Item::Template(id, names) => format.templates.define(id, names)?,
            Item::End => return format.read_checksum(input),
            _ => {}
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    minium::commands::install();
    if let Err(fault) = read(&mut Input(input)) {
        assert!(!fault.to_string().is_empty());
    }
});
