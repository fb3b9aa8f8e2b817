//! A RESTORE payload is refused, or gives a value in proportion to it that can be dumped again.

#![no_main]

use minium_base::config::Config;
use minium_types::rdb::Decoded;
use minium_types::rdb::payload::{Payload, of_value, seal};
use std::sync::LazyLock;

/// LZF expands at most 88 times, and then a byte or two may stand for a member of a table.
const MAX_BYTES_PER_BYTE: usize = 88 * 64;

static CONFIGS: LazyLock<[Config; 2]> = LazyLock::new(|| {
    let unpacked = Config {
        hash_max_listpack_entries: 1,
        set_max_listpack_entries: 1,
        set_max_intset_entries: 1,
        zset_max_listpack_entries: 1,
        list_max_listpack_size: 1,
        ..Config::default()
    };
    [Config::default(), unpacked]
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    minium::commands::install();
    let [choices, body @ ..] = input else { return };
    let config = &CONFIGS[usize::from(choices & 1)];
    let sealed = seal(body.into(), if choices & 2 == 0 { 12 } else { 80 });
    _ = Payload::open(&sealed, config).expect("it was just sealed").libraries();
    let decoded = Payload::open(&sealed, config).expect("it was just sealed").value(config);
    if let Ok(Decoded::Value(value)) = decoded {
        assert!(value.heap_bytes() <= 4096 + body.len() * MAX_BYTES_PER_BYTE);
        let again = of_value(Some(&value), &[], config);
        let again = Payload::open(&again, config).expect("a good payload").value(config);
        assert!(matches!(again, Ok(Decoded::Value(again)) if again.kind() == value.kind()));
    }
});
