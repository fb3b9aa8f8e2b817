//! The command line.

use super::syntax::Cause;
use super::{Config, file};
use crate::base::words;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;

pub const USAGE: &str = "\
Usage: minium [redis.conf] [--directive value ...]

A Redis-compatible server in which each core owns a shard of the keyspace.

Any directive of redis.conf can be given as a flag, and flags override the file.
A file named - is read from standard input.

  --shards N          how many cores serve (default: all that are available)
  --io-driver NAME    auto, io_uring or epoll (default: auto)
  --port N            the TCP port (default: 6379)
  -h, --help          print this text
  -v, --version       print the version

Example: minium /etc/redis/redis.conf --port 6380 --loglevel verbose
";

pub enum Invocation {
    Help,
    Version,
    Serve(Box<Config>),
}

impl Invocation {
    pub fn parse(arguments: impl Iterator<Item = OsString>) -> Result<Self, Cause> {
        let mut arguments = arguments.peekable();
        let mut config = Box::<Config>::default();
        match arguments.next_if(|first| first == "-" || !first.as_encoded_bytes().starts_with(b"-"))
        {
            Some(path) if path == "-" => {
                let mut content = Vec::new();
                std::io::stdin().read_to_end(&mut content).map_err(|error| error.to_string())?;
                config.read_text(&content, "standard input", 0)?;
            }
            Some(path) => {
                config.file = std::path::absolute(&path).ok();
                config.read_file(path.as_ref(), 0)?;
            }
            None => {}
        }
        let mut arguments = arguments.map(OsString::into_vec).peekable();
        while let Some(flag) = arguments.next() {
            let mut line = match &flag[..] {
                b"-h" | b"--help" => return Ok(Self::Help),
                b"-v" | b"--version" => return Ok(Self::Version),
                [b'-', b'-', line @ ..] => {
                    words::split(line).map_err(|_| "unbalanced quotes in a flag")?
                }
                _ => {
                    return Err(format!(
                        "unexpected argument '{}': see --help",
                        file::quotable(&flag)
                    ));
                }
            };
            if line == [b"save"] {
                line.push(arguments.next_if(|next| !next.starts_with(b"--")).unwrap_or_default());
            }
            // A first value may itself start with two hyphens.
            while let Some(value) =
                arguments.next_if(|next| line.len() == 1 || !next.starts_with(b"--"))
            {
                line.push(value);
            }
            let read = config.read_line(&line, 0);
            read.map_err(|cause| format!("'--{}': {cause}", file::quotable(&line.join(&b' '))))?;
        }
        Ok(Self::Serve(config))
    }
}
