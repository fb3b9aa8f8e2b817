//! Reads the small files that people write, and makes the server's own, with safe modes.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

const LARGEST: u64 = 64 << 20;
/// The modes of new files and directories, before the umask.
const FILE_MODE: u32 = 0o644;
const PRIVATE_MODE: u32 = 0o600;
const DIRECTORY_MODE: u32 = 0o755;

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

/// For writing to a file, which is made if need be.
pub fn writing() -> OpenOptions {
    let mut options = File::options();
    options.write(true).create(true).mode(FILE_MODE);
    options
}

/// Makes an empty file that is to take the place of `predecessor`, with its owner and mode if it
/// exists.
pub fn create_successor(path: &Path, predecessor: &Path) -> io::Result<File> {
    open_successor(writing().truncate(true), path, predecessor)
}

pub fn open_successor(
    options: &mut OpenOptions,
    path: &Path,
    predecessor: &Path,
) -> io::Result<File> {
    let Some(old) = fs::metadata(predecessor).ok().filter(|old| old.is_file()) else {
        return options.open(path);
    };
    let file = options.mode(old.mode() & PRIVATE_MODE).open(path)?;
    if file.metadata()?.is_file() {
        // Only a privileged process can give a file away, though any may pick one of its groups.
        let chown = |owner| std::os::unix::fs::fchown(&file, owner, Some(old.gid()));
        _ = chown(Some(old.uid())).or_else(|_| chown(None));
        // Some file systems have no modes. A failure leaves the file more private, never less.
        _ = file.set_permissions(old.permissions());
    }
    Ok(file)
}

/// Makes a directory that will outlast a crash, unless it exists.
pub fn create_directory(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    DirBuilder::new().mode(DIRECTORY_MODE).create(path)?;
    sync_directory(&path.join(".."))
}

/// Puts a directory's names on disk, where that can be asked for. CIFS and some FUSE mounts have no
/// such call, and a directory that may not be listed cannot be opened for it.
pub fn sync_directory(path: &Path) -> io::Result<()> {
    use libc::{EACCES, EBADF, EINVAL, ENOSYS, EOPNOTSUPP};
    File::open(path).and_then(|it| it.sync_all()).or_else(|error| match error.raw_os_error() {
        Some(EINVAL | EBADF | ENOSYS | EOPNOTSUPP | EACCES) => Ok(()),
        _ => Err(error),
    })
}

/// Whether `path` leads to this very file.
pub fn is_at(file: &File, path: &Path) -> bool {
    let identity = |about: fs::Metadata| (about.dev(), about.ino());
    file.metadata().is_ok_and(|own| path.metadata().is_ok_and(|it| identity(it) == identity(own)))
}

/// Replaces a file, or what it links to, in one step that a crash cannot leave half done. A new
/// one is private, as it may hold passwords.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    replace_with(writing().mode(PRIVATE_MODE), path, path, content)
}

/// Like `replace`, for a file that holds no secret, and takes the mode of `predecessor`.
pub fn replace_after(predecessor: &Path, path: &Path, content: &[u8]) -> io::Result<()> {
    replace_with(&mut writing(), predecessor, path, content)
}

fn replace_with(
    options: &mut OpenOptions,
    predecessor: &Path,
    path: &Path,
    content: &[u8],
) -> io::Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let temporary = path.with_added_extension(format!("{:08x}.tmp", fastrand::u32(..)));
    let mut file = open_successor(options.create_new(true), &temporary, predecessor)?;
    let mut fill = || {
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(&temporary, &path)
    };
    fill().inspect_err(|_| _ = fs::remove_file(&temporary))?;
    path.parent().map_or(Ok(()), sync_directory)
}
