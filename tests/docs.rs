//! The references in `docs/` are generated from the tables. `UPDATE_DOCS=1 cargo test --test docs` rewrites them.

use minium_base::config::{Change, DIRECTIVES, Effect};

const MARKER: &str = "<!-- generated -->\n";

fn assert_ends_with(page: &str, generated: &str) {
    let path = format!("{}/docs/{page}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(&path).unwrap();
    let wanted = [text.split_once(MARKER).unwrap().0, MARKER, generated].concat();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &wanted).unwrap();
    }
    assert!(
        std::fs::read_to_string(&path).unwrap() == wanted,
        "{page} is stale: run this with UPDATE_DOCS=1"
    );
}

#[test]
fn the_directive_reference_is_current() {
    let mut page = String::new();
    for (effect, title, about) in [
        (Effect::Works, "In effect", "These mean what they do in Redis, or else in Valkey."),
        (
            Effect::Refused,
            "Refused",
            "minium lacks what these ask for, so only the default is accepted.",
        ),
        (
            Effect::Dormant,
            "For absent features",
            "These are checked and read back, and have no meaning here.",
        ),
        (
            Effect::Meaningless,
            "Not needed",
            "These tune what minium does differently, and have no meaning here.",
        ),
    ] {
        page += &format!(
            "\n### {title}\n\n{about}\n\n| Directive | Default | Other name |\n|---|---|---|\n"
        );
        for directive in DIRECTIVES.iter().filter(|directive| directive.effect == effect) {
            let mark = match directive.change {
                Change::Anytime => "",
                Change::AtStart => " †",
                Change::Protected => " ‡",
            };
            let code =
                |text: &str| if text.is_empty() { String::new() } else { format!("`{text}`") };
            let default = if directive.name() == "shards" {
                "all cores".into()
            } else {
                code(directive.default)
            };
            page += &format!(
                "| `{}`{mark} | {default} | {} |\n",
                directive.name(),
                code(directive.old_name)
            );
        }
    }
    assert_ends_with("configuration.md", &page);
}

#[test]
fn the_list_of_module_functions_is_current() {
    let [working, declined] = minium_modules::functions().map(|mut names| {
        names.sort_unstable();
        let line =
            |names: &[&str]| Vec::from_iter(names.iter().map(|it| format!("`{it}`"))).join(" ");
        Vec::from_iter(names.chunks(4).map(line)).join("\n")
    });
    let about = "These return their error or null, or else do nothing:";
    assert_ends_with(
        "modules.md",
        &format!("\nThese work:\n\n{working}\n\n{about}\n\n{declined}\n"),
    );
}

#[test]
fn the_sentinel_reference_is_current() {
    let mut page = String::from("\n| SENTINEL | What it does |\n|---|---|\n");
    let commands = minium::sentinel::COMMANDS.iter().copied().flatten();
    for command in commands.flat_map(|it| it.subcommands) {
        let name = command.name.trim_start_matches("sentinel|").to_uppercase();
        let usage = minium::engine::table::usage::synopsis(command.usage).replace('|', "\\|");
        page += &format!("| `{}` | {} |\n", format!("{name} {usage}").trim_end(), command.summary);
    }
    assert_ends_with("sentinel.md", &page);
}

#[test]
fn the_command_reference_is_current() {
    minium::commands::install();
    let mut groups = std::collections::BTreeMap::<_, Vec<_>>::new();
    for (group, command) in minium::engine::table::all() {
        let members = std::iter::once(command).chain(command.subcommands);
        let row = |it: &minium::engine::Command| {
            format!("| {} | {} |\n", it.name.replace('|', " ").to_uppercase(), it.summary)
        };
        groups
            .entry(group)
            .or_default()
            .extend(members.filter(|it| !it.name.ends_with("|help")).map(row));
    }
    let mut page = String::new();
    for (group, mut rows) in groups {
        rows.sort();
        page +=
            &format!("\n## {group}\n\n| Command | What it does |\n|---|---|\n{}", rows.concat());
    }
    assert_ends_with("commands.md", &page);
}
