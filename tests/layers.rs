//! The shape of the source: imports point down the layers, and only the table knows commands by name.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// The modules of `src`, from the lowest up. Cargo keeps the crates in order.
const LAYERS: [&[&str]; 7] = [
    &["acl", "pubsub"],
    &["engine"],
    &["cluster", "replication", "persistence", "sentinel"],
    &["commands"],
    &["batch"],
    &["worker"],
    &["migration", "server"],
];

type Module = Vec<String>;
/// Each file's code, without its comments and its tests.
type Sources = BTreeMap<Module, String>;

fn crate_roots() -> Vec<PathBuf> {
    let crates = fs::read_dir("crates").unwrap().map(|entry| entry.unwrap().path().join("src"));
    crates.chain(["src".into(), "loadgen/src".into()]).collect()
}

fn read_sources(directory: &Path, module: &Module, sources: &mut Sources) {
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let is_root = ["mod", "lib", "main"].contains(&&*name);
        let own = [module.clone(), Vec::from_iter((!is_root).then(|| name.clone()))].concat();
        if path.is_dir() {
            read_sources(&path, &own, sources);
        } else if path.extension().unwrap() == "rs" && name != "tests" {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.lines().take_while(|line| *line != "mod tests {");
            let code = lines.filter(|line| !line.trim_start().starts_with("//"));
            sources.entry(own).or_default().extend(code.flat_map(|line| [line, "\n"]));
        }
    }
}

fn sources_of(root: &Path) -> Sources {
    let mut sources = Sources::new();
    read_sources(root, &Module::new(), &mut sources);
    sources
}

/// Every path of two or more words in `code`, with the groups of `use` spelled out.
fn paths_in(code: &str) -> Vec<Module> {
    let (mut paths, mut path, mut groups) = (Vec::new(), Module::new(), Vec::<Module>::new());
    let code = format!("{code};");
    let (mut rest, mut is_joined) = (code.as_str(), false);
    while let Some(first) = rest.chars().next() {
        let word_len = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
        let len = if rest.starts_with("::") { 2 } else { word_len.max(first.len_utf8()) };
        let token;
        (token, rest) = rest.split_at(len);
        if token == "::" {
            is_joined = true;
            continue;
        }
        if token == "{" && is_joined {
            groups.push(std::mem::take(&mut path));
        } else if !is_joined {
            paths.extend(Some(std::mem::take(&mut path)).filter(|path| path.len() > 1));
            path.extend(groups.last().filter(|_| word_len > 0).into_iter().flatten().cloned());
            groups.pop_if(|_| token == "}");
        }
        path.extend((word_len > 0).then(|| token.to_owned()));
        is_joined = false;
    }
    paths
}

/// The module that `path` leads into from `from`, through any re-exports.
fn resolve(sources: &Sources, from: &Module, path: &[String]) -> Option<Module> {
    let child = |module: &Module, name: &String| {
        Some([module.clone(), vec![name.clone()]].concat()).filter(|it| sources.contains_key(it))
    };
    let mut module = match path[0].as_str() {
        "crate" => Module::new(),
        "super" => from.split_last()?.1.to_vec(),
        _ => child(from, &path[0])?,
    };
    for (index, word) in path.iter().enumerate().skip(1) {
        if word == "super" {
            module.pop();
        } else if let Some(child) = child(&module, word) {
            module = child;
        } else {
            let code = &sources[&module];
            let imports =
                code.split(';').filter(|it| it.trim().split(' ').take(2).any(|w| w == "use"));
            let origin = imports.flat_map(paths_in).find(|it| it.last() == Some(word));
            let onward = origin.map(|origin| [&origin[..], &path[index + 1..]].concat());
            return onward.and_then(|path| resolve(sources, &module, &path)).or(Some(module));
        }
    }
    Some(module)
}

/// Which modules import which of their siblings, each with a file that does so. A module and its own
/// parts are one unit.
fn imports(sources: &Sources) -> BTreeMap<(Module, Module), String> {
    let mut imports = BTreeMap::new();
    for (from, code) in sources {
        for to in paths_in(code).iter().filter_map(|path| resolve(sources, from, path)) {
            if let Some(fork) = from.iter().zip(&to).position(|(one, other)| one != other) {
                let witness = format!("{} -> {}", from.join("::"), to.join("::"));
                imports.insert((from[..=fork].to_vec(), to[..=fork].to_vec()), witness);
            }
        }
    }
    imports
}

fn imports_in_circles(sources: &Sources) -> Vec<String> {
    let imports = imports(sources);
    let reaches = |start: &Module, goal: &Module| {
        let (mut seen, mut pending) = (BTreeSet::new(), vec![start]);
        while let Some(module) = pending.pop() {
            let next = imports.keys().filter(|(from, _)| from == module).map(|(_, to)| to);
            pending.extend(next.filter(|to| seen.insert(*to)));
        }
        seen.contains(goal)
    };
    let circular = imports.iter().filter(|((from, to), _)| reaches(to, from));
    circular.map(|(_, witness)| witness.clone()).collect()
}

#[test]
fn a_circle_is_found_through_groups_and_re_exports() {
    let sources = |last: &str| {
        let files = [
            ("", "mod a; mod b;"),
            ("a", "mod inner;\npub use inner::Thing;"),
            ("a::inner", "use crate::{b::{self, Other}};"),
            ("b", last),
        ];
        let module = |name: &str| name.split_terminator("::").map(String::from).collect();
        Sources::from_iter(files.map(|(name, code)| (module(name), code.to_owned())))
    };
    assert_eq!(imports_in_circles(&sources("use std::io;")), [""; 0]);
    let circle = ["a::inner -> b", "b -> a::inner"];
    assert_eq!(imports_in_circles(&sources("fn f(_: super::a::Thing) {}")), circle);
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let in_crate = |root: PathBuf| {
        let circles = imports_in_circles(&sources_of(&root)).into_iter();
        circles.map(move |import| format!("{}: {import}", root.display()))
    };
    let circles = Vec::from_iter(crate_roots().into_iter().flat_map(in_crate));
    assert!(circles.is_empty(), "{}", circles.join("\n"));
}

#[test]
fn imports_point_down_the_layers() {
    let layer = |module: &Module| LAYERS.iter().position(|it| it.contains(&&*module[0])).unwrap();
    let sources = sources_of(Path::new("src"));
    let mut upward = BTreeSet::new();
    for (from, code) in sources.iter().filter(|(module, _)| !module.is_empty()) {
        let targets = paths_in(code).into_iter().filter_map(|path| resolve(&sources, from, &path));
        let above = targets.filter(|to| !to.is_empty() && layer(to) > layer(from));
        upward.extend(above.map(|to| format!("{} -> {}", from.join("::"), to.join("::"))));
    }
    assert!(upward.is_empty(), "{}", Vec::from_iter(upward).join("\n"));
}
