//! What no directive sets, but travels with the settings to every core and command.

#[derive(Clone, Default)]
pub struct Runtime {
    /// The working directory before any `dir`, from which the file's relative paths start.
    pub launch_dir: String,
    /// Expired keys stay until a command meets them.
    pub skips_active_expiry: bool,
    /// The words of each `user` line, from the name on.
    pub users: Vec<Vec<Vec<u8>>>,
    pub renames: Vec<Rename>,
    /// The directives that the latest CONFIG SET named, even if it left them as they were.
    pub just_set: Vec<String>,
}

/// A `rename-command` line. An empty new name removes the command.
#[derive(Clone)]
pub struct Rename {
    pub from: Vec<u8>,
    pub to: Vec<u8>,
}
