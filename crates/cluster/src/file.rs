//! The text of `nodes.conf` and of CLUSTER NODES, which has a line for each node:
//!
//! ```text
//! id host:port@bus-port[,hostname[,name=value]...] flags primary ping pong epoch link slots...
//! ```

use super::{Address, Approach, Cluster, ForClients, Health, Node, NodeId};
use minium_base::slots::{SLOTS, Slot, SlotSet};
use minium_base::words::{is_node_name, is_plain_name};
use std::collections::BTreeMap;

impl Cluster {
    pub fn describe(&self, node: &Node, approach: Approach) -> String {
        let hostname =
            if node.hostname.is_empty() { String::new() } else { format!(",{}", node.hostname) };
        let (port, tls_port) = self.ports_of(node);
        let port = if approach.is_tls { tls_port } else { port };
        self.line(node, (node.host_for(approach), port), &hostname)
    }

    pub fn to_file(&self) -> String {
        let mut text = String::new();
        for node in self.nodes().filter(|node| node.handshake.is_none()) {
            let nickname = if node.nickname.is_empty() {
                String::new()
            } else {
                format!(",nodename={}", node.nickname)
            };
            let (port, tls_port) = node.address.client_ports(self.config.tls_cluster);
            let other = if self.config.tls_cluster {
                format!("tcp-port={port}")
            } else {
                format!("tls-port={tls_port}")
            };
            let ForClients { ipv4, ipv6, port, tls_port, zone } = &node.for_clients;
            let text_of = |port: &u16| if *port == 0 { String::new() } else { port.to_string() };
            let fields = [
                ("client-ipv4", ipv4),
                ("client-ipv6", ipv6),
                ("client-tcp-port", &text_of(port)),
                ("client-tls-port", &text_of(tls_port)),
                ("availability-zone", zone),
            ];
            let mut extras =
                format!(",{}{nickname},{other},shard-id={}", node.hostname, node.shard);
            let fields = fields.iter().filter(|(_, value)| !value.is_empty());
            extras.extend(fields.map(|(name, value)| format!(",{name}={value}")));
            text += &(self.line(node, (&node.address.host, node.address.port), &extras) + "\n");
        }
        let departed = self.departed_slots().unless_empty();
        let departed = departed.map(|slots| format!(" departedSlots {}", slots.to_text(",")));
        text + &format!(
            "vars currentEpoch {} lastVoteEpoch {}{}\n",
            self.current_epoch,
            self.last_vote_epoch,
            departed.unwrap_or_default()
        )
    }

    fn line(&self, node: &Node, (host, port): (&str, u16), extras: &str) -> String {
        let (is_me, is_met) = (node.id == self.my_id, node.handshake.is_none());
        let flags = [
            (is_me, "myself"),
            (!node.is_replica && is_met, "master"),
            (node.is_replica, "slave"),
            (node.health == Health::Suspected, "fail?"),
            (node.has_failed(), "fail"),
            (!is_met, "handshake"),
            (node.address.host.is_empty() && !is_me, "noaddr"),
            (node.never_fails_over, "nofailover"),
        ];
        let flags = Vec::from_iter(flags.iter().filter(|flag| flag.0).map(|flag| flag.1)).join(",");
        let (Node { id, address, ping_sent, pong_received, .. }, epoch) =
            (node, self.head_of(node).epoch);
        let bus_port = address.bus_port;
        let primary = node.primary.map_or("-".into(), |id| id.to_string());
        let link = if is_me || node.is_connected() { "connected" } else { "disconnected" };
        let mut line = format!(
            "{id} {host}:{port}@{bus_port}{extras} {flags} {primary} {ping_sent} {pong_received} {epoch} {link}"
        );
        line.extend(node.slots.ranges().into_iter().map(|range| match range.into_inner() {
            (first, last) if first == last => format!(" {first}"),
            (first, last) => format!(" {first}-{last}"),
        }));
        if is_me {
            line.extend(self.migrating.iter().map(|(slot, to)| format!(" [{slot}->-{to}]")));
            line.extend(self.importing.iter().map(|(slot, from)| format!(" [{slot}-<-{from}]")));
        }
        line
    }

    /// Takes the place of all that a new node knows. A blank file changes nothing.
    pub fn read_file(&mut self, text: &str) -> Result<(), String> {
        if text.trim().is_empty() {
            return Ok(());
        }
        let (mut nodes, mut my_id, mut taken, mut has_epochs) =
            (BTreeMap::new(), None, SlotSet::default(), false);
        for (index, line) in text.lines().enumerate() {
            let failure = |cause: &str| format!("line {}: {cause}", index + 1);
            match &Vec::from_iter(
                line.split_ascii_whitespace().take_while(|word| !word.starts_with('#')),
            )[..]
            {
                [] => {}
                ["vars", "currentEpoch", current, "lastVoteEpoch", voted, others @ ..] => {
                    if let ["departedSlots", ranges, ..] = others {
                        let slots = SlotSet::from_text(ranges, ",");
                        self.transit.departed =
                            slots.ok_or_else(|| failure("a slot is not valid"))?;
                    }
                    (self.current_epoch, self.last_vote_epoch) =
                        (epoch(current).map_err(failure)?, epoch(voted).map_err(failure)?);
                    has_epochs = true;
                }
                words => {
                    let (node, is_me) = self.read_node(words).map_err(failure)?;
                    if !(&taken & &node.slots).is_empty() {
                        return Err(failure("a slot has another owner already"));
                    }
                    taken |= &node.slots;
                    if is_me && my_id.replace(node.id).is_some()
                        || nodes.insert(node.id, node).is_some()
                    {
                        return Err(failure("a node comes twice"));
                    }
                }
            }
        }
        self.my_id = my_id.ok_or("no node has the flag 'myself'")?;
        self.nodes = nodes;
        let primaries = Vec::from_iter(self.nodes().filter_map(|node| node.primary));
        let mut named =
            primaries.iter().chain(self.migrating.values()).chain(self.importing.values());
        if let Some(unknown) = named.find(|id| !self.nodes.contains_key(id)) {
            return Err(format!("node {unknown} is named, and has no line"));
        } else if !has_epochs {
            return Err("it is cut short: the line 'vars' is missing".into());
        }
        primaries.into_iter().for_each(|id| self.known(id).has_had_replicas = true);
        self.current_epoch = self.nodes().map(|node| node.epoch).fold(self.current_epoch, u64::max);
        self.follow_settings();
        Ok(())
    }

    /// Also says whether it is this node.
    fn read_node(&mut self, words: &[&str]) -> Result<(Node, bool), &'static str> {
        let [id, address, flags, primary, _, _, own_epoch, _, slots @ ..] = words else {
            return Err("a node needs eight fields");
        };
        let mut node = self.read_address(node_id(id)?, address).ok_or("an address is not valid")?;
        let mut is_me = false;
        for flag in flags.split(',') {
            match &*flag.to_ascii_lowercase() {
                "myself" => is_me = true,
                "slave" => node.is_replica = true,
                "fail" => node.health = Health::Failed(self.now),
                "nofailover" => node.never_fails_over = true,
                "master" | "fail?" | "handshake" | "noaddr" | "noflags" => {}
                _ => return Err("a flag is unknown"),
            }
        }
        node.primary = (*primary != "-").then(|| node_id(primary)).transpose()?;
        if node.primary.is_some_and(|id| id == node.id || !node.is_replica) {
            return Err("a node cannot have that primary");
        }
        node.epoch = epoch(own_epoch).map(|epoch| if node.is_replica { 0 } else { epoch })?;
        node.health = if is_me { Health::Good } else { node.health };
        for word in slots {
            let moving = word.strip_prefix('[').and_then(|word| word.strip_suffix(']'));
            if let Some((number, to)) = moving.and_then(|word| word.split_once("->-")) {
                self.migrating.insert(slot(number)?, node_id(to)?);
            } else if let Some((number, from)) = moving.and_then(|word| word.split_once("-<-")) {
                self.importing.insert(slot(number)?, node_id(from)?);
            } else {
                let (first, last) = word.split_once('-').unwrap_or((word, word));
                (slot(first)?..=slot(last)?).for_each(|slot| node.slots.insert(slot));
            }
        }
        Ok((node, is_me))
    }

    fn read_address(&self, id: NodeId, word: &str) -> Option<Node> {
        let plain = |name: &str| is_plain_name(name.as_bytes()).then(|| name.to_owned());
        let mut fields = word.split(',');
        let (host, ports) = fields.next()?.rsplit_once(':')?;
        let (port, bus_port): (u16, u16) = match ports.split_once('@') {
            Some((port, bus_port)) => (port.parse().ok()?, bus_port.parse().ok()?),
            None => (ports.parse().ok()?, ports.parse::<u16>().ok()?.checked_add(10_000)?),
        };
        let mut node = Node::new(id, Address { host: plain(host)?, port, other_port: 0, bus_port });
        node.hostname = plain(fields.next().unwrap_or_default())?;
        for field in fields {
            match field.split_once('=')? {
                ("shard-id", shard) => node.shard = node_id(shard).ok()?,
                // Redis would refuse a file with any other, which Valkey and older versions allow.
                ("nodename", name) if is_node_name(name.as_bytes()) => node.nickname = name.into(),
                ("client-ipv4", host) => node.for_clients.ipv4 = plain(host)?,
                ("client-ipv6", host) => node.for_clients.ipv6 = plain(host)?,
                ("client-tcp-port", port) => node.for_clients.port = port.parse().ok()?,
                ("client-tls-port", port) => node.for_clients.tls_port = port.parse().ok()?,
                ("availability-zone", zone) if is_node_name(zone.as_bytes()) => {
                    node.for_clients.zone = zone.into()
                }
                (name @ ("tcp-port" | "tls-port"), other) => {
                    let address = &mut node.address;
                    address.other_port = other.parse().ok()?;
                    // The file was written under the other setting of `tls-cluster`.
                    if (name == "tls-port") == self.config.tls_cluster {
                        std::mem::swap(&mut address.port, &mut address.other_port);
                    }
                }
                _ => {}
            }
        }
        Some(node)
    }
}

fn node_id(word: &str) -> Result<NodeId, &'static str> {
    NodeId::parse(word.as_bytes()).ok_or("a node's id is not valid")
}

fn slot(word: &str) -> Result<Slot, &'static str> {
    word.parse().ok().filter(|&slot| usize::from(slot) < SLOTS).ok_or("a slot is not valid")
}

fn epoch(word: &str) -> Result<u64, &'static str> {
    word.parse::<i64>().ok().and_then(|epoch| epoch.try_into().ok()).ok_or("an epoch is not valid")
}
