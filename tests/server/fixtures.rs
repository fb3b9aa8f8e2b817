//! Files that earlier versions and other servers wrote, which every later version must open.
//! `tests/fixtures/README.md` says how each was made.

use crate::support::data::{self, Contents, run, wait_for_rewrite};
use crate::support::{Client, Launch, Server};
use std::fs;
use std::path::{Path, PathBuf};

/// Enough for every collection to leave its compact encoding.
const LARGE: usize = 600;

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

fn write_base(client: &mut Client) {
    data::write_sample(client, LARGE);
    data::write_library(client);
}

fn write_rest(client: &mut Client, has_filters: bool) {
    data::write_field_deadlines(client, LARGE);
    if has_filters {
        data::write_filters(client, 50);
    }
}

#[test]
fn every_fixture_holds_the_sample() {
    let mut count = 0;
    for directory in fs::read_dir(fixtures()).unwrap().flatten().filter(|it| it.path().is_dir()) {
        let reference = Server::with_shards(1);
        write_base(&mut reference.connect());
        let is_ours = directory.file_name().to_string_lossy().starts_with("minium");
        write_rest(&mut reference.connect(), is_ours);
        let expected = Contents::without_times(&mut reference.connect());
        let (snapshot, log) =
            (directory.path().join("dump.rdb"), directory.path().join("appendonlydir"));
        let mut launches = vec![Launch::minium(4).file("dump.rdb", fs::read(snapshot).unwrap())];
        if log.exists() {
            launches.push(Launch::minium(4).flags(&["--appendonly", "yes"]).directory(&log));
        }
        for server in launches.into_iter().map(Launch::start) {
            let context = directory.path().display().to_string();
            Contents::without_times(&mut server.connect()).assert_equals(&expected, &context);
            data::assert_has_library(&mut server.connect());
            count += 1;
        }
    }
    assert!(count >= 4);
}

#[test]
#[ignore = "it writes a new fixture"]
fn write_fixture() {
    let name = std::env::var("FIXTURE").expect("FIXTURE names the directory");
    let is_ours = name.starts_with("minium");
    let launch = if is_ours { Launch::minium(4) } else { Launch::redis() };
    let server = launch.flags(&["--appendonly", "yes"]).start();
    let client = &mut server.connect();
    write_base(client);
    run(client, "BGREWRITEAOF");
    wait_for_rewrite(client);
    write_rest(client, is_ours);
    run(client, "SAVE");
    let target = fixtures().join(name);
    fs::create_dir(&target).expect("a fixture is never replaced");
    fs::copy(server.dir().join("dump.rdb"), target.join("dump.rdb")).unwrap();
    if is_ours {
        fs::create_dir(target.join("appendonlydir")).unwrap();
        for entry in fs::read_dir(server.dir().join("appendonlydir")).unwrap().flatten() {
            fs::copy(entry.path(), target.join("appendonlydir").join(entry.file_name())).unwrap();
        }
    }
}

const STACK_FIXTURE: &str = "redis-stack-7.4.0.rdb";

fn write_module_types(client: &mut Client) {
    data::write_filters(client, 50);
    data::write_documents(client, LARGE);
    data::write_sketches(client, 50);
}

#[test]
fn what_redisjson_and_redisbloom_saved_is_what_the_same_commands_make_here() {
    let snapshot = fs::read(fixtures().join(STACK_FIXTURE)).unwrap();
    let servers = [Launch::minium(4).file("dump.rdb", snapshot).start(), Server::with_shards(1)];
    let [loaded, reference] = &mut servers.each_ref().map(Server::connect);
    write_module_types(reference);
    Contents::of(loaded).assert_equals(&Contents::of(reference), STACK_FIXTURE);
    let dumps = ["DUMP cuckoo:grown", "DUMP counts:large", "DUMP json:large"];
    assert!(loaded.pipeline(&dumps) == reference.pipeline(&dumps));
}

#[test]
#[ignore = "it needs Redis's modules, and writes a new fixture"]
fn write_stack_fixture() {
    let modules = std::env::var("MODULES").expect("MODULES names their files");
    let flags = Vec::from_iter(modules.split(' ').flat_map(|path| ["--loadmodule", path]));
    let server = Launch::redis().flags(&flags).start();
    write_module_types(&mut server.connect());
    run(&mut server.connect(), "SAVE");
    let mut target = fs::File::create_new(fixtures().join(STACK_FIXTURE)).unwrap();
    std::io::copy(&mut fs::File::open(server.dir().join("dump.rdb")).unwrap(), &mut target)
        .unwrap();
}
