//! The Debian package's `postinst`, run on a directory tree of its own.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

const CONFIG: &str = "etc/minium/minium.conf";

fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn modes(root: &Path) -> [u32; 3] {
    [CONFIG, "etc/minium", "var/lib/minium"]
        .map(|path| fs::metadata(root.join(path)).unwrap().permissions().mode() & 0o777)
}

fn unpacked() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for directory in ["etc/minium", "var/lib"].map(|path| root.path().join(path)) {
        fs::create_dir_all(&directory).unwrap();
        set_mode(directory, 0o755);
    }
    fs::write(root.path().join(CONFIG), "").unwrap();
    set_mode(root.path().join(CONFIG), 0o644);
    root
}

/// Returns the calls of `chown`. Shell functions stand in for it, and for all else that needs root.
fn configure(root: &Path, old_version: &str) -> String {
    let script = include_str!("../../scripts/package/postinst");
    let script = script.replace("dpkg-statoverride", "false");
    let script = format!("getent() {{ :; }}; chown() {{ echo \"$@\"; }}\n{script}");
    let mut shell = Command::new("sh");
    shell.args(["-c", &script, "postinst", "configure", old_version]).env("DPKG_ROOT", root);
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn an_install_makes_the_files_private_and_an_upgrade_leaves_them_alone() {
    let root = unpacked();
    let root = root.path();
    assert_eq!(configure(root, "").matches("-h minium:minium").count(), 3);
    assert_eq!(modes(root), [0o640, 0o750, 0o750]);
    for (path, mode) in [(CONFIG, 0o644), ("etc/minium", 0o700), ("var/lib/minium", 0o770)] {
        set_mode(root.join(path), mode);
    }
    assert_eq!(configure(root, "0.1.0"), "");
    assert_eq!(modes(root), [0o644, 0o700, 0o770]);
}

#[test]
fn a_link_in_place_of_the_settings_is_not_followed() {
    for old_version in ["", "0.1.0"] {
        let root = unpacked();
        let root = root.path();
        fs::rename(root.join(CONFIG), root.join("other")).unwrap();
        symlink(root.join("other"), root.join(CONFIG)).unwrap();
        assert!(!configure(root, old_version).contains("minium.conf"));
        assert_eq!(modes(root)[0], 0o644);
    }
}

#[test]
fn the_sentinels_settings_are_valid_with_their_examples_turned_on() {
    let settings = include_str!("../../scripts/package/sentinel.conf");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, settings.replace("# sentinel ", "sentinel ")).unwrap();
    let mut check = Command::new(env!("CARGO_BIN_EXE_minium"));
    let output = check.args(["--sentinel", "--check-config"]).arg(file.path()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}
