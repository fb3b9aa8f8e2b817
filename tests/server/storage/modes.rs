//! Who may read and write the files.

use super::logging;
use crate::support::cluster::Node;
use crate::support::data::{run, wait_for_rewrite};
use crate::support::replicas::catch_up;
use crate::support::{Launch, Server, eventually};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

fn with_umask(launch: Launch, umask: &str) -> Launch {
    launch.under(&["sh", "-c", &format!("umask {umask} && exec \"$0\" \"$@\"")])
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

fn data_files(server: &Server) -> Vec<PathBuf> {
    let log = fs::read_dir(server.dir().join("appendonlydir")).unwrap().flatten();
    let others = ["dump.rdb", "nodes.conf"].map(|name| server.dir().join(name));
    log.map(|entry| entry.path()).chain(others).collect()
}

#[test]
fn new_files_get_one_mode_and_replaced_ones_keep_theirs() {
    for (umask, file_mode, directory_mode) in [("0", 0o644, 0o755), ("077", 0o600, 0o700)] {
        let launch = with_umask(logging(2), umask).file("users.acl", "");
        let node = Node::start(launch.config("aclfile users.acl\npidfile pid\nlogfile log"));
        let (client, at) = (&mut node.connect(), |name: &str| node.dir().join(name));
        let mut write_all = || {
            for line in ["SAVE", "ACL SAVE", "CONFIG REWRITE", "CLUSTER SAVECONFIG", "BGREWRITEAOF"]
            {
                run(client, line);
            }
            wait_for_rewrite(client);
        };
        let secrets = ["users.acl", "test.conf"].map(at);
        secrets.iter().for_each(|path| fs::remove_file(path).unwrap());
        write_all();
        for path in data_files(&node).into_iter().chain(["pid", "log", "nodes.conf.lock"].map(at)) {
            assert_eq!(mode(&path), file_mode, "{path:?}");
        }
        assert_eq!(mode(&at("appendonlydir")), directory_mode);
        secrets.iter().for_each(|path| assert_eq!(mode(path), 0o600));

        let all = || data_files(&node).into_iter().chain(secrets.clone());
        all().for_each(|path| fs::set_permissions(path, Permissions::from_mode(0o660)).unwrap());
        write_all();
        all().for_each(|path| assert_eq!(mode(&path), 0o660, "{path:?}"));
    }
}

#[test]
fn a_snapshot_from_a_primary_gets_the_same_mode() {
    let primary = Launch::minium(1).prompt().start();
    let replica = with_umask(Launch::minium(1).replica_of(primary.port()), "0").start();
    catch_up(&primary, &replica);
    let snapshot = replica.dir().join("dump.rdb");
    eventually("the snapshot is kept", || snapshot.exists());
    assert_eq!(mode(&snapshot), 0o644);
}
