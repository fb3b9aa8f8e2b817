//! The modules that MODULE LIST and INFO name.

use minium_base::resp::Reply;

/// The name and version of each of Redis's modules whose commands minium has built in. Clients look
/// for these before they use those commands.
const BUILT_IN: &[(&str, i32)] = &[("bf", 80800), ("ReJSON", 80800), ("vectorset", 1)];

pub fn is_built_in(name: &[u8]) -> bool {
    BUILT_IN.iter().any(|(own, _)| own.as_bytes() == name)
}

/// As MODULE LIST has them. HELLO leaves out those that are built in.
pub fn write(has_built_in: bool, reply: &mut Reply) {
    let (built_in, loaded) = (if has_built_in { BUILT_IN } else { &[] }, minium_modules::loaded());
    reply.array(built_in.len() + loaded.len());
    let mut write = |name: &str, version: i32, path: &[u8], arguments: &[Vec<u8>]| {
        reply.map(4);
        ["name", name, "ver"].into_iter().for_each(|text| reply.text(text));
        reply.integer(version.into());
        [b"path", path, b"args"].into_iter().for_each(|text| reply.bulk(text));
        reply.bulks(arguments);
    };
    loaded.iter().for_each(|it| write(it.name(), it.version(), &it.path, &it.arguments));
    built_in.iter().for_each(|&(name, version)| write(name, version, b"", &[]));
}

/// The lines of INFO's section `Modules`.
pub fn summary() -> String {
    let line = |(name, version): &(&str, i32)| {
        format!(
            "module:name={name},ver={version},api=1,filters=0,usedby=[],using=[],options=[]\r\n"
        )
    };
    minium_modules::info::summary() + &BUILT_IN.iter().map(line).collect::<String>()
}
