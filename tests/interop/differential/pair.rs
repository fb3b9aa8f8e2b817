//! A minium and a stock Redis that are kept in step.

use std::fmt::{Debug, Write};
use std::io;

use super::{CLOCK_TOLERANCE_MS, Command, REFERENCE, command};
use crate::support::{Client, Peer, Server, Value, encode};

pub struct Pair {
    ours: Client,
    theirs: Client,
    /// What a failure prints first: all that is needed to repeat it.
    heading: String,
    /// Every command so far, with Redis's reply.
    history: Vec<(Command, Value)>,
    servers: [Server; 2],
}

impl Pair {
    pub fn start(seed: u64, protocol: i32, settings: &[(&str, &str)]) -> Self {
        Self::against(REFERENCE, seed, protocol, settings)
    }

    pub fn against(peer: Peer, seed: u64, protocol: i32, settings: &[(&str, &str)]) -> Self {
        let servers = [Server::with_shards(4), peer.start()];
        let connect = if protocol == 3 { Server::connect_resp3 } else { Server::connect };
        let mut pair = Self {
            ours: connect(&servers[0]),
            theirs: connect(&servers[1]),
            heading: format!("{peer:?}, MINIUM_SEED={seed}, RESP{protocol}, settings {settings:?}"),
            history: Vec::new(),
            servers,
        };
        for &setting in settings {
            assert_eq!(pair.inspect(command!["CONFIG", "SET", setting], b""), Value::ok());
        }
        pair
    }

    /// Sends `pipeline` to both servers and compares the replies. A failure shows the earlier
    /// commands that share an argument for which `is_key` holds.
    pub fn compare(&mut self, pipeline: Vec<Command>, is_key: impl Fn(&[u8]) -> bool) {
        self.send(&pipeline);
        for command in pipeline {
            let reply = self.compare_reply(&command, &is_key);
            self.history.push((command, reply));
        }
    }

    /// Like `compare`, with the commands between MULTI and EXEC.
    pub fn compare_transaction(&mut self, pipeline: Vec<Command>, is_key: impl Fn(&[u8]) -> bool) {
        self.inspect(command!["MULTI"], b"");
        self.send(&pipeline);
        pipeline.iter().for_each(|command| drop(self.compare_reply(command, &is_key)));
        let [ours, theirs] = [&mut self.ours, &mut self.theirs].map(|client| client.call("EXEC"));
        if ours.is_error() || theirs.is_error() {
            return assert_eq!(ours, theirs, "{}", self.heading);
        }
        assert_eq!([ours.items().len(), theirs.items().len()], [pipeline.len(); 2]);
        for (command, (ours, theirs)) in
            pipeline.into_iter().zip(ours.items().iter().zip(theirs.items()))
        {
            let reply = self.judge(&command, Ok(ours.clone()), Ok(theirs.clone()), &is_key);
            self.history.push((command, reply));
        }
    }

    pub fn last_reply(&self) -> &Value {
        &self.history.last().expect("a command").1
    }

    /// A further connection to each server, ours first.
    pub fn bystanders(&self) -> [Client; 2] {
        self.servers.each_ref().map(Server::connect_resp3)
    }

    /// Fails, with the story of the last command, unless the two servers showed the same.
    pub fn compare_aftermath<T: PartialEq + Debug>(
        &self,
        [ours, theirs]: [T; 2],
        is_key: impl Fn(&[u8]) -> bool,
    ) {
        let (last, _) = self.history.last().expect("a command");
        assert!(
            ours == theirs,
            "{}\n{}what followed differs\n  minium: {ours:?}\n  Redis:  {theirs:?}",
            self.heading,
            self.story_of(last, is_key),
        );
    }

    /// Compares the type, encoding, content and deadline of every key in every database.
    pub fn compare_data(&mut self) {
        let about_client = self.theirs.call("CLIENT INFO");
        let selected = about_client.text().split(' ').find_map(|field| field.strip_prefix("db="));
        for db in 0..16 {
            self.inspect(command!["SELECT", db], b"");
            for key in self.inspect(command!["KEYS", "*"].unordered(), b"").items() {
                self.compare_key(key.bytes());
            }
        }
        self.inspect(command!["SELECT", selected.expect("a db field")], b"");
    }

    fn compare_key(&mut self, name: &[u8]) {
        let key = || name.to_vec();
        let mut inspect = |command| self.inspect(command, name);
        match inspect(command!["TYPE", key()]).text() {
            "string" => drop(inspect(command!["GET", key()])),
            "list" => drop(inspect(command!["LRANGE", key(), 0, -1])),
            "set" => drop(inspect(command!["SMEMBERS", key()].unordered())),
            "zset" => drop(inspect(command!["ZRANGE", key(), 0, -1, "WITHSCORES"])),
            "hash" => {
                let content = inspect(command!["HGETALL", key()].unordered_pairs());
                let fields = content.items().iter().step_by(2).map(|field| field.bytes().to_vec());
                let fields: Vec<_> = fields.collect();
                let deadlines = command!["HPEXPIRETIME", key(), "FIELDS", fields.len(), fields];
                inspect(deadlines.within(CLOCK_TOLERANCE_MS));
            }
            "stream" => {
                inspect(command!["XRANGE", key(), "-", "+"]);
                for group in inspect(command!["XINFO", "GROUPS", key()]).items() {
                    inspect(command!["XPENDING", key(), group.field("name").bytes().to_vec()]);
                }
            }
            "array" => {
                inspect(command!["ARSCAN", key(), 0, u64::MAX - 1]);
                inspect(command!["ARNEXT", key()]);
            }
            other => panic!("no way to read a key of type {other}"),
        }
        inspect(command!["OBJECT", "ENCODING", key()]);
        inspect(command!["PEXPIRETIME", key()].within(CLOCK_TOLERANCE_MS));
    }

    /// Compares the replies to a command that is kept out of the history, and returns Redis's.
    fn inspect(&mut self, command: Command, key: &[u8]) -> Value {
        self.send(std::slice::from_ref(&command));
        self.compare_reply(&command, |arg| arg == key)
    }

    fn send(&mut self, pipeline: &[Command]) {
        let bytes =
            pipeline.iter().map(|command| encode(&command.args)).collect::<Vec<_>>().concat();
        for client in [&mut self.ours, &mut self.theirs] {
            client.try_send_raw(&bytes).unwrap_or_else(|error| panic!("{}: {error}", self.heading));
        }
    }

    fn compare_reply(&mut self, command: &Command, is_key: impl Fn(&[u8]) -> bool) -> Value {
        let (ours, theirs) = (self.ours.try_read(), self.theirs.try_read());
        self.judge(command, ours, theirs, is_key)
    }

    fn judge(
        &self,
        command: &Command,
        ours: io::Result<Value>,
        theirs: io::Result<Value>,
        is_key: impl Fn(&[u8]) -> bool,
    ) -> Value {
        match (ours, theirs) {
            (Ok(ours), Ok(theirs)) if command.accepts(&ours, &theirs) => theirs,
            (ours, theirs) => panic!(
                "{}\n{}the replies differ to {command}\n  minium: {ours:?}\n  Redis:  {theirs:?}",
                self.heading,
                self.story_of(command, is_key),
            ),
        }
    }

    /// The last commands on `command`'s keys, or the last of all if it names no key.
    fn story_of(&self, command: &Command, is_key: impl Fn(&[u8]) -> bool) -> String {
        const ON_EVERY_KEY: [&[u8]; 4] = [b"SELECT", b"SWAPDB", b"FLUSHDB", b"FLUSHALL"];
        let keys: Vec<_> = command.args.iter().filter(|arg| is_key(arg)).collect();
        let related = self.history.iter().filter(|(earlier, _)| {
            keys.is_empty()
                || ON_EVERY_KEY.contains(&&earlier.args[0][..])
                || keys.iter().any(|key| earlier.args.contains(key))
        });
        let recent: Vec<_> = related.rev().take(20).collect();
        let mut story = String::new();
        for (earlier, reply) in recent.into_iter().rev() {
            let (earlier, reply) = (earlier.to_string(), format!("{reply:?}"));
            writeln!(story, "  {earlier:.300}-> {reply:.120}").expect("a String takes any text");
        }
        story
    }
}
