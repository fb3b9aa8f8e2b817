//! A node's state as it passes to a process that replaces its own: the text of `nodes.conf`, a blank
//! line, and then what a restart would forget. A line of an unknown kind is skipped.

use super::{Address, Cluster, Health, NodeId};
use minium_base::slots::SlotSet;
use std::str::FromStr;

impl Cluster {
    /// A manual failover, whose pause and votes would not carry over.
    pub fn is_failing_over(&self) -> bool {
        self.manual.is_some()
    }

    pub fn for_successor(&self) -> String {
        let mut lines = vec![self.to_file(), format!("up {} {}", self.is_up, self.quiet_until)];
        let secret = self.secret.map(|bytes| bytes.map(|byte| byte.to_string()).join(" "));
        lines.extend(secret.map(|bytes| format!("secret {bytes}")));
        let sets = [("lost", &self.transit.lost), ("disowned", &self.disowned)];
        let sets = sets.into_iter().filter(|(_, slots)| !slots.is_empty());
        lines.extend(sets.map(|(name, slots)| format!("{name} {}", slots.to_text(","))));
        lines.extend(self.banned.iter().map(|(id, until)| format!("banned {id} {until}")));
        for node in self.nodes() {
            let Address { host, port, other_port, bus_port } = &node.address;
            let (health, since) = match node.health {
                Health::Good => ("good", 0),
                Health::Suspected => ("suspected", 0),
                Health::Failed(since) => ("failed", since),
            };
            let times = [node.ping_sent, node.pong_received, node.last_heard, node.voted_at, since];
            let times = times.map(|time| time.to_string()).join(" ");
            let (id, offset, has_had_replicas) = (node.id, node.offset, node.has_had_replicas);
            lines.push(match node.handshake {
                Some(it) => format!("meet {host} {port} {other_port} {bus_port} {}", it.must_meet),
                None => format!("node {id} {offset} {has_had_replicas} {health} {times}"),
            });
        }
        lines.join("\n")
    }

    /// Like `read_file`, for what `for_successor` gave. The node serves at once if the other did.
    pub fn succeed(&mut self, text: &str) -> Result<(), String> {
        let (file, rest) = text.split_once("\n\n").ok_or("it is cut short")?;
        self.read_file(file)?;
        rest.lines().try_for_each(|line| {
            let words = Vec::from_iter(line.split(' '));
            self.recall(&words).ok_or_else(|| format!("a line '{}' is not valid", words[0]))
        })
    }

    fn recall(&mut self, words: &[&str]) -> Option<()> {
        match *words {
            ["up", is_up, quiet_until, ..] => {
                (self.is_up, self.quiet_until) = (parse(is_up)?, parse(quiet_until)?)
            }
            ["secret", ref bytes @ ..] => {
                let bytes = bytes.iter().map(|byte| parse(byte)).collect::<Option<Vec<u8>>>()?;
                self.offer_secret(bytes.try_into().ok()?);
            }
            ["lost", slots, ..] => self.transit.lost = SlotSet::from_text(slots, ",")?,
            ["disowned", slots, ..] => self.disowned = SlotSet::from_text(slots, ",")?,
            ["banned", id, until, ..] => {
                self.banned.insert(NodeId::parse(id.as_bytes())?, parse(until)?);
            }
            ["meet", host, port, other_port, bus_port, must_meet, ..] => {
                let [port, other_port, bus_port] =
                    [parse(port)?, parse(other_port)?, parse(bus_port)?];
                let address = Address { host: host.into(), port, other_port, bus_port };
                self.begin_handshake(address, parse(must_meet)?);
            }
            ["node", id, offset, had_replicas, health, ping, pong, heard, voted, since, ..] => {
                let node = self.nodes.get_mut(&NodeId::parse(id.as_bytes())?)?;
                (node.offset, node.has_had_replicas) = (parse(offset)?, parse(had_replicas)?);
                (node.ping_sent, node.pong_received) = (parse(ping)?, parse(pong)?);
                (node.last_heard, node.voted_at) = (parse(heard)?, parse(voted)?);
                node.health = match health {
                    "suspected" => Health::Suspected,
                    "failed" => Health::Failed(parse(since)?),
                    _ => Health::Good,
                };
            }
            _ => {}
        }
        Some(())
    }
}

fn parse<T: FromStr>(word: &str) -> Option<T> {
    word.parse().ok()
}
