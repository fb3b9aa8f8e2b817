//! What no directive sets, but travels with the settings to every core and command.

#[derive(Clone, Default)]
pub struct Runtime {
    /// The working directory before any `dir`, from which the file's relative paths start.
    pub launch_dir: String,
    /// Expired keys stay until a command meets them.
    pub skips_active_expiry: bool,
}
