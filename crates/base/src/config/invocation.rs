//! The command line.

use super::syntax::Cause;
use super::{Config, LineOrigin, file};
use crate::words;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;

pub const USAGE: &str = "\
Usage: minium [redis.conf] [--directive value ...]
       minium --sentinel sentinel.conf [--directive value ...]

A Redis-compatible server in which each core owns a shard of the keyspace.

Any directive of redis.conf can be given as a flag, and flags override the file.
A file named - is read from standard input.

  --shards N          how many cores serve (default: all that are available)
  --io-driver NAME    auto, io_uring or epoll (default: auto)
  --port N            the TCP port (default: 6379)
  --sentinel          watch servers and fail over, as under the name minium-sentinel
  --take-over         replace the server at takeover-socket, keeping its data
  --check-config      check the settings and the files that they name, and exit
  --check-migration SOURCE [COPY]
                      name what minium lacks of the live server at SOURCE, which
                      is host:port, then each key that differs at COPY, and exit
  -h, --help          print this text
  -v, --version       print the version

Example: minium /etc/redis/redis.conf --port 6380 --loglevel verbose
";

pub enum Invocation {
    Help,
    Version,
    Check(Box<Config>),
    /// With the source's address, and perhaps its copy's.
    CheckMigration(Box<Config>, String, Option<String>),
    /// With the arguments as other users of the machine may see them.
    Serve(Box<Config>, Vec<Vec<u8>>),
}

const CHECK: &str = "--check-config";
const TAKE_OVER: &str = "--take-over";
const SENTINEL: &str = "--sentinel";

impl Invocation {
    pub fn parse(arguments: impl Iterator<Item = OsString>) -> Result<Self, Cause> {
        let (arguments, mut config) = (Vec::from_iter(arguments), Box::<Config>::default());
        if arguments.iter().any(|argument| argument == SENTINEL) {
            *config = config.into_sentinel();
        }
        let (mut arguments, mut only_checks) = (arguments.into_iter().peekable(), false);
        let is_mode = |first: &OsString| [CHECK, SENTINEL, TAKE_OVER].iter().any(|it| first == it);
        while let Some(mode) = arguments.next_if(is_mode) {
            config.source.takes_over |= mode == TAKE_OVER;
            only_checks |= mode == CHECK;
        }
        let path =
            arguments.next_if(|first| first == "-" || !first.as_encoded_bytes().starts_with(b"-"));
        let mut public = Vec::from_iter(path.clone().map(OsString::into_vec));
        match path {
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
        let mut migration = None;
        while let Some(flag) = arguments.next() {
            let mut line = match &flag[..] {
                b"-h" | b"--help" => return Ok(Self::Help),
                b"-v" | b"--version" => return Ok(Self::Version),
                flag if flag == CHECK.as_bytes() => {
                    only_checks = true;
                    continue;
                }
                flag if flag == TAKE_OVER.as_bytes() => {
                    config.source.takes_over = true;
                    continue;
                }
                b"--check-migration" => {
                    let [source, copy] = [(); 2].map(|()| {
                        let address = arguments.next_if(|next| !next.starts_with(b"-"));
                        address.map(|address| String::from_utf8_lossy(&address).into_owned())
                    });
                    migration = Some((
                        source.ok_or("--check-migration needs an address: see --help")?,
                        copy,
                    ));
                    continue;
                }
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
            let (words_in_flag, is_sentinel) = (line.len(), flag == SENTINEL.as_bytes());
            let may_be_bare = is_sentinel || line == [b"save"];
            // A first value may itself start with two hyphens.
            while let Some(value) = arguments
                .next_if(|next| line.len() == 1 && !may_be_bare || !next.starts_with(b"--"))
            {
                line.push(value);
            }
            match line.first().filter(|name| file::is_secret(name) || is_sentinel && line.len() > 1)
            {
                Some(name) => public.extend([[b"--", &name[..]].concat(), b"*".into()]),
                None => public.extend([&[flag], &line[words_in_flag..]].concat()),
            }
            if line == [b"save"] {
                line.push(Vec::new());
            }
            let place = || format!("'--{}'", file::quotable(&line.join(&b' ')));
            config.read_placed_line(&line, (LineOrigin::Flag, 0), place)?;
        }
        Ok(match migration {
            Some((source, copy)) => Self::CheckMigration(config, source, copy),
            None if only_checks => Self::Check(config),
            None => Self::Serve(config, public),
        })
    }
}
