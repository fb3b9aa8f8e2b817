//! The stock servers that minium is tested against.

use std::path::{Path, PathBuf};

use super::{Launch, Server};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    /// The `redis-server` on PATH, beside the stock tools.
    Redis7,
    Redis8,
    Valkey,
}

impl Peer {
    /// Those that users move from today.
    pub const CURRENT: [Self; 2] = [Self::Redis8, Self::Valkey];

    /// The field of INFO that has its version, and how that must begin.
    fn version(self) -> (&'static str, &'static str) {
        match self {
            Self::Redis7 => ("redis_version", "7.4."),
            Self::Redis8 => ("redis_version", "8.8."),
            Self::Valkey => ("valkey_version", "9.1."),
        }
    }

    #[track_caller]
    pub fn program(self) -> String {
        let (variable, what) = match self {
            Self::Redis7 => return "redis-server".to_owned(),
            Self::Redis8 => ("MINIUM_REDIS8", "Redis 8.8's redis-server"),
            Self::Valkey => ("MINIUM_VALKEY", "Valkey 9.1's valkey-server"),
        };
        let path = std::env::var(variable).ok().filter(|path| Path::new(path).is_file());
        path.unwrap_or_else(|| panic!("set {variable} to the path of {what}: see docs/testing.md"))
    }

    /// One of the programs that come with it, such as `redis-check-rdb`. Valkey has them under
    /// these names too.
    #[track_caller]
    pub fn tool(self, name: &str) -> PathBuf {
        Path::new(&self.program()).with_file_name(name)
    }

    #[track_caller]
    pub fn launch(self) -> Launch {
        Launch::of(self.program()).flags(&["--save", ""])
    }

    /// Starts it with its defaults, and makes sure that it is the version that the tests are for.
    #[track_caller]
    pub fn start(self) -> Server {
        let (server, (field, expected)) = (self.launch().start(), self.version());
        let version = server.connect().info(field);
        assert!(version.starts_with(expected), "{} is {version}, not {expected}x", self.program());
        server
    }
}
