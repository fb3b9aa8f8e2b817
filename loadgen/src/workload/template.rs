//! A conversation's command, split once into its text and its placeholders.

use anyhow::{Result, ensure};

use super::requests::push_bulk;
use super::{JOB_NUMBER, MESSAGE, NUMBER, TTL, VALUE, routing};

pub struct Template {
    pub words: Vec<Word>,
    /// The word that decides the node, in a cluster.
    pub key: Option<usize>,
}

pub enum Word {
    /// With its RESP header.
    Encoded(Vec<u8>),
    Value,
    Message,
    Ttl,
    Parts(Vec<Part>),
}

#[derive(Clone)]
pub enum Part {
    Text(Vec<u8>),
    Number,
    JobNumber,
    NewNumber,
    RecentNumber,
    Client,
    Between(u64, u64),
    Item,
    /// By its place among the names that the conversation keeps.
    Kept(usize),
}

impl Template {
    pub fn new(words: &[String], kept: &[&str], is_routed: bool) -> Result<Self> {
        let key = routing::key_index(words).filter(|_| is_routed);
        let compile = |(index, word): (usize, &String)| {
            Ok(match word.as_str() {
                VALUE => Word::Value,
                MESSAGE => Word::Message,
                TTL => Word::Ttl,
                _ => match parts_of(word, kept)? {
                    parts if key == Some(index) || parts.len() > 1 => Word::Parts(parts),
                    _ => {
                        let mut encoded = Vec::new();
                        push_bulk(&mut encoded, word.as_bytes());
                        Word::Encoded(encoded)
                    }
                },
            })
        };
        Ok(Self { words: words.iter().enumerate().map(compile).collect::<Result<_>>()?, key })
    }
}

/// Text and placeholders in turn, with text at both ends.
fn parts_of(word: &str, kept: &[&str]) -> Result<Vec<Part>> {
    let (mut parts, mut text, mut rest) = (Vec::new(), Vec::new(), word);
    while let Some(first) = rest.chars().next() {
        let len = rest.strip_prefix("__").and_then(|name| name.find("__")).map_or(0, |len| len + 4);
        match placeholder(&rest[..len], kept)? {
            Some(part) => {
                parts.extend([Part::Text(std::mem::take(&mut text)), part]);
                rest = &rest[len..];
            }
            None => {
                text.extend_from_slice(&rest.as_bytes()[..first.len_utf8()]);
                rest = &rest[first.len_utf8()..];
            }
        }
    }
    parts.push(Part::Text(text));
    Ok(parts)
}

fn placeholder(text: &str, kept: &[&str]) -> Result<Option<Part>> {
    let Some(name) = text.strip_prefix("__").and_then(|rest| rest.strip_suffix("__")) else {
        return Ok(None);
    };
    let range = name.split_once("_to_");
    if let Some((Ok(min), Ok(max))) = range.map(|(min, max)| (min.parse(), max.parse())) {
        ensure!(min <= max, "{text} must be a rising range");
        return Ok(Some(Part::Between(min, max)));
    }
    Ok(match text {
        NUMBER => Some(Part::Number),
        JOB_NUMBER => Some(Part::JobNumber),
        "__new_int__" => Some(Part::NewNumber),
        "__recent_int__" => Some(Part::RecentNumber),
        "__client__" => Some(Part::Client),
        "__item__" => Some(Part::Item),
        _ => kept.iter().position(|&known| known == name).map(Part::Kept),
    })
}
