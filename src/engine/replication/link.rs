//! How a replica stands with its primary.

use minium_base::UnixMs;
use std::collections::VecDeque;
use std::net::{Shutdown, TcpStream};

/// With `appendfsync no`, nothing else would ever end the list of marks.
const MAX_MARKS: usize = 1024;

#[derive(Default, PartialEq)]
pub enum Stage {
    #[default]
    Waiting,
    Connecting,
    Greeting,
    Syncing,
    Up,
    /// The primary sent what this server cannot apply. It does not try again until it is told to.
    Stopped(String),
}

#[derive(Default)]
pub struct Link {
    pub stage: Stage,
    /// A second handle on the socket, and the link's id among the clients.
    pub connection: Option<(TcpStream, u64)>,
    pub last_heard: UnixMs,
    /// `None` if it has never been up.
    pub down_since: Option<UnixMs>,
    /// How much of a snapshot has come, and its size if that was announced.
    pub transfer: (u64, Option<u64>),
    /// How much memory holds the stream that came while a snapshot was loading.
    pub buffered: usize,
    /// Positions in the append-only file, each with the stream's offset there.
    marks: VecDeque<(u64, u64)>,
    synced_offset: u64,
}

impl Link {
    pub fn is_up(&self) -> bool {
        self.stage == Stage::Up
    }

    /// Makes the link's thread give up its connection.
    pub fn cut(&mut self) {
        minium_modules::events::post(minium_modules::Event::Link { is_up: false });
        if let Some((socket, _)) = self.connection.take() {
            // It fails only if the connection is over already.
            _ = socket.shutdown(Shutdown::Both);
        }
    }

    pub fn note_logged(&mut self, position: u64, offset: u64) {
        if self.marks.len() == MAX_MARKS {
            self.marks.pop_back();
        }
        self.marks.push_back((position, offset));
    }

    /// How much of the stream is on disk, if the append-only file is synced up to `position`.
    pub fn synced_offset(&mut self, position: u64) -> u64 {
        while let Some((_, offset)) = self.marks.pop_front_if(|mark| mark.0 <= position) {
            self.synced_offset = offset;
        }
        self.synced_offset
    }

    pub fn forget_marks(&mut self) {
        (self.marks, self.synced_offset) = Default::default();
    }
}
