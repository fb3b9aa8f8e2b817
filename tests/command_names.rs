//! A fact about a command belongs in its table entry, so no other code tests a command's name.

use std::fs;
use std::path::{Path, PathBuf};

const TESTS_OF_A_NAME: &[&str] = &[
    "matchcommand.name{",
    "matches!(command.name,",
    "command.name.starts_with(",
    "command.name.ends_with(",
];
/// These count only if the literal after them is a command's name.
const BEFORE_A_NAME: &[&str] = &[
    ".name==",
    ".name!=",
    "command==",
    "command!=",
    "words[0].is(",
    "args[0].is(",
    "::find(b",
    "::find_original(b",
];

fn sources(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

/// Each place where `code` decides by one of `names`, without its white space.
fn decisions(code: &str, names: &[&str]) -> Vec<String> {
    let code: String = code.split_whitespace().collect();
    let tests = TESTS_OF_A_NAME.iter().filter(|test| code.contains(**test));
    let mut found = Vec::from_iter(tests.map(|test| test.to_string()));
    for opening in BEFORE_A_NAME {
        let literals = code
            .split(opening)
            .skip(1)
            .filter_map(|rest| rest.strip_prefix('"')?.split('"').next());
        found.extend(
            literals.filter(|it| names.contains(it)).map(|name| format!("{opening}{name}")),
        );
    }
    found
}

#[test]
fn the_scan_finds_each_way_to_decide_by_name() {
    for code in [
        r#"if op.command.name == "exec" {"#,
        r#"matches!(command.name, "get" | "set")"#,
        "match command.name {",
        r#"words[0].is("exec")"#,
        r#"table::find_original(b"exec")"#,
    ] {
        assert_eq!(decisions(code, &["exec"]).len(), 1, "{code}");
    }
    assert!(decisions(r#"words[0].is("fields"); error.text(command.name)"#, &["exec"]).is_empty());
}

#[test]
fn no_code_decides_by_a_commands_name() {
    minium::commands::install();
    let names = Vec::from_iter(minium::engine::table::with_subcommands().map(|it| it.name));
    for path in sources(Path::new("src")) {
        let found = decisions(&fs::read_to_string(&path).unwrap(), &names);
        assert!(found.is_empty(), "{}: put this in the command's entry: {found:?}", path.display());
    }
}

#[test]
fn a_command_that_holds_every_shard_can_do_without_them_if_it_runs_while_busy() {
    use minium::engine::table::{Run, flags::COMMAND_FLAGS, with_subcommands};
    minium::commands::install();
    for command in with_subcommands() {
        let is_allowed = command.flags & COMMAND_FLAGS.parse("allow_busy") != 0;
        let needs_one = is_allowed && matches!(command.run, Run::Server(_));
        assert_eq!(command.while_busy.is_some(), needs_one, "{}", command.name);
    }
}
