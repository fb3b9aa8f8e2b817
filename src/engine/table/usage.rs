//! The notation for a command's arguments, which HELP and COMMAND DOCS read. It is a manual's:
//!
//! ```text
//! WORD           a keyword
//! <name>         any string; <name:int>, :float, :time and :pattern are of that type
//! <key>          a key of the first key spec; so is <name:key>, and <name:key2> is of the second
//! [a | b]        optional, with alternatives; (a | b) is required
//! WORD, <name>   a keyword that COMMAND DOCS lists apart from the value after it
//! a...           one or more
//! ```

/// The usage as people read it, without types.
pub fn synopsis(usage: &'static str) -> String {
    let untyped = |piece: &'static str| match piece.strip_suffix('>') {
        Some(value) => format!("{}>", split_type(value).0),
        None => piece.into(),
    };
    usage.split_inclusive('>').map(untyped).collect::<String>().replace(", ", " ")
}

/// A value's name, its type in COMMAND DOCS, and its key spec.
pub fn split_type(value: &str) -> (&str, &'static str, Option<usize>) {
    match value.rsplit_once(':') {
        None if value == "key" => (value, "key", Some(0)),
        Some((name, "key")) => (name, "key", Some(0)),
        Some((name, "key2")) => (name, "key", Some(1)),
        Some((name, "key3")) => (name, "key", Some(2)),
        Some((name, "string")) => (name, "string", None),
        Some((name, "int")) => (name, "integer", None),
        Some((name, "float")) => (name, "double", None),
        Some((name, "time")) => (name, "unix-time", None),
        Some((name, "pattern")) => (name, "pattern", None),
        Some((name, "pattern2")) => (name, "pattern", Some(1)),
        _ => (value, "string", None),
    }
}
