//! What the file, the flags and CONFIG SET have said, apart from the directives' values.

#[derive(Clone, Default)]
pub struct Source {
    /// The working directory before any `dir`, from which the file's relative paths start.
    pub launch_dir: String,
    /// Counted at launch, since a pinned thread sees only its own processor.
    pub(super) default_shards: usize,
    /// Directives by name, with what was asked for, where the server had to use another value.
    pub(super) overruled: Vec<(String, Vec<u8>)>,
    /// What the process had before `oom-score-adj` changed it.
    pub initial_oom_score: i32,
    /// `--take-over` was given.
    pub takes_over: bool,
    pub(super) has_save_line: bool,
    /// The words of each `user` line, from the name on.
    pub users: Vec<Vec<Vec<u8>>>,
    pub renames: Vec<Rename>,
    /// The words of each `loadmodule` line, from the path on.
    pub modules: Vec<Vec<Vec<u8>>>,
    /// The names and values of the lines that are modules' settings.
    pub module_settings: Vec<(Vec<u8>, Vec<u8>)>,
    /// The `sentinel` lines, if this process is a sentinel.
    pub sentinel: Option<Vec<SentinelLine>>,
    /// The directives that the latest CONFIG SET named, even if it left them as they were.
    pub just_set: Vec<String>,
}

/// A `rename-command` line. An empty new name removes the command.
#[derive(Clone)]
pub struct Rename {
    pub from: Vec<u8>,
    pub to: Vec<u8>,
}

/// A `sentinel` line.
#[derive(Clone)]
pub struct SentinelLine {
    /// From the second on.
    pub words: Vec<Vec<u8>>,
    /// Where it is and what it says, to open an error with.
    pub place: String,
    pub origin: LineOrigin,
}

/// Where two lines disagree, the later of these has its way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LineOrigin {
    Included,
    File,
    Flag,
}
