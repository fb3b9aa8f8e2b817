//! Small files that people write, such as certificates and lists of users.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

const LARGEST: u64 = 64 << 20;

/// The text of a file, less any byte order mark. A pipe or a device, which could keep the server
/// waiting for ever, is refused.
pub fn read_text(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > LARGEST {
        return Err(io::Error::other("it is larger than 64 MB"));
    }
    let mut content = Vec::new();
    file.read_to_end(&mut content)?;
    if content.contains(&0) {
        return Err(io::Error::other("it has NUL bytes, as UTF-16 and binary files do"));
    }
    if content.starts_with("\u{feff}".as_bytes()) {
        content.drain(..3);
    }
    Ok(content)
}

/// Replaces a file, or what it links to, in one step that a crash cannot leave half done.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let temporary = path.with_added_extension(format!("{:08x}.tmp", fastrand::u32(..)));
    // It may hold passwords, so it is private until it takes on the old file's mode.
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&temporary)?;
    let mut fill = || {
        file.write_all(content)?;
        if let Ok(old) = fs::metadata(&path) {
            // Only a privileged process can give a file away.
            _ = std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid()));
            file.set_permissions(old.permissions())?;
        }
        file.sync_all()?;
        fs::rename(&temporary, &path)
    };
    fill().inspect_err(|_| _ = fs::remove_file(&temporary))?;
    path.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())
}
