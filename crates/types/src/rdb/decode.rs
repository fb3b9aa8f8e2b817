//! Builds a value from any of its stored forms. Which encoding it then has is up to the settings.

use super::array;
use super::template::{self, Templates};
use super::{Dialect, Fault, Input, Result, Text, ensure, legacy, listpack, module, stream, tag};
use crate::value::Value;
use crate::value::hash::{self, Field, Hash, LAST_DEADLINE};
use crate::value::list::{Builder, LONGEST_ELEMENT, Limit};
use crate::value::set::{Element, Set};
use crate::value::sorted_set::SortedSet;
use minium_base::config::Config;
use minium_base::{UnixMs, float, integer};

/// How a list's node says that it is one bare element, or a listpack.
const PLAIN_NODE: u64 = 1;
const PACKED_NODE: u64 = 2;

pub enum Decoded<'a> {
    String(Text<'a>),
    Value(Value),
    /// A collection with nothing in it, which no key may hold.
    Empty,
}

#[inline]
pub fn decode<'a>(
    input: &mut Input<'a>,
    tag: u8,
    dialect: Dialect,
    config: &Config,
) -> Result<Decoded<'a>> {
    if tag == tag::STRING {
        return input.string().map(Decoded::String);
    }
    Ok(collection(input, tag, dialect, config)?.map_or(Decoded::Empty, Decoded::Value))
}

pub(super) fn decode_compact_hash<'a>(
    input: &mut Input<'a>,
    tag: u8,
    templates: &Templates,
    config: &Config,
) -> Result<Decoded<'a>> {
    let built = template::read(input, tag, templates, |names, values| {
        let fields = names.iter().zip(values);
        hash(fields.map(|(name, it)| Ok((Text::Borrowed(name), Text::Borrowed(it), None))), config)
    });
    Ok(built?.map_or(Decoded::Empty, Decoded::Value))
}

type Built = Result<Option<Value>>;

fn collection(input: &mut Input<'_>, tag: u8, dialect: Dialect, config: &Config) -> Built {
    match tag {
        _ if dialect == Dialect::Valkey && tag > tag::HASH_WITH_PLAIN_DEADLINES => {
            Err(Fault::UnknownType(tag))
        }
        tag::LIST | tag::LIST_ZIPLIST | tag::LIST_OF_ZIPLISTS | tag::LIST_OF_LISTPACKS => {
            list(input, tag, config)
        }

        tag::SET => set((0..input.count()?).map(|_| input.string()), config),
        tag::SET_INTSET => intset(legacy::intset(&input.string()?)?, config),
        tag::SET_LISTPACK => set(listpack::elements(&input.string()?)?.into_iter().map(Ok), config),

        tag::ZSET => {
            sorted_set((0..input.count()?).map(|_| Ok((input.string()?, input.double()?))), config)
        }
        tag::ZSET_WITH_TEXT_SCORES => {
            let entries = (0..input.count()?).map(|_| Ok((input.string()?, text_score(input)?)));
            sorted_set(entries, config)
        }
        tag::ZSET_ZIPLIST => packed_sorted_set(&legacy::ziplist(&input.string()?)?, config),
        tag::ZSET_LISTPACK => packed_sorted_set(&listpack::elements(&input.string()?)?, config),

        tag::HASH => {
            hash((0..input.count()?).map(|_| Ok((input.string()?, input.string()?, None))), config)
        }
        tag::HASH_ZIPMAP => packed_hash(&legacy::zipmap(&input.string()?)?, config),
        tag::HASH_ZIPLIST => packed_hash(&legacy::ziplist(&input.string()?)?, config),
        tag::HASH_LISTPACK => packed_hash(&listpack::elements(&input.string()?)?, config),
        tag::HASH_WITH_PLAIN_DEADLINES if dialect == Dialect::Valkey => {
            let fields = (0..input.count()?).map(|_| {
                let (name, value, deadline) = (input.string()?, input.string()?, input.signed(8)?);
                Ok((name, value, (deadline != -1).then_some(deadline)))
            });
            hash(fields, config)
        }
        tag::HASH_WITH_PLAIN_DEADLINES | tag::HASH_WITH_DEADLINES => {
            let earliest = if tag == tag::HASH_WITH_DEADLINES { input.signed(8)? } else { 1 };
            let fields = (0..input.count()?).map(|_| {
                let deadline = input.length()?.checked_sub(1);
                let deadline = deadline.map(|later| earliest.saturating_add_unsigned(later));
                Ok((input.string()?, input.string()?, deadline))
            });
            hash(fields, config)
        }
        tag::HASH_TIMED_LISTPACK_ALONE | tag::HASH_TIMED_LISTPACK => {
            if tag == tag::HASH_TIMED_LISTPACK {
                input.signed(8)?;
            }
            let bytes = input.string()?;
            let elements = listpack::elements(&bytes)?;
            let fields = groups(&elements)?.map(|[name, value, deadline]| {
                Ok((name, value, Some(deadline.integer()?).filter(|&deadline| deadline != 0)))
            });
            hash(fields, config)
        }

        tag::STREAM_1 | tag::STREAM_2 | tag::STREAM_3 | tag::STREAM_4 | tag::STREAM_5 => {
            Ok(Some(stream::decode(input, tag, config)?.into()))
        }
        tag::ARRAY => Ok(Some(array::decode(input)?).filter(|it| !it.is_empty()).map(Value::from)),
        tag::MODULE => Ok(Some(module::decode(input)?)),
        _ => Err(Fault::UnknownType(tag)),
    }
}

fn groups<'a, const N: usize>(
    elements: &'a [Text<'_>],
) -> Result<impl ExactSizeIterator<Item = [Text<'a>; N]>> {
    let (groups, rest) = elements.as_chunks::<N>();
    ensure(rest.is_empty(), "a packed value has elements left over")?;
    Ok(groups.iter().map(|group| group.each_ref().map(|element| Text::Borrowed(element))))
}

fn list(input: &mut Input<'_>, tag: u8, config: &Config) -> Built {
    let mut list = Builder::new(Limit::of(config), 2 * input.0.len());
    for _ in 0..if tag == tag::LIST_ZIPLIST { 1 } else { input.count()? } {
        if tag == tag::LIST
            && let Some(element) = input.short_string()
        {
            list.push(element);
            continue;
        }
        let mut push = |element: &Text<'_>| {
            ensure(element.len() <= LONGEST_ELEMENT, "a list element is too long")?;
            list.push(element);
            Ok(())
        };
        let form = if tag == tag::LIST_OF_LISTPACKS { Some(input.length()?) } else { None };
        let node = input.string()?;
        match form {
            Some(PLAIN_NODE) => push(&node)?,
            Some(PACKED_NODE) => listpack::elements(&node)?.iter().try_for_each(&mut push)?,
            Some(_) => return Err(Fault::Damaged("a list node has an unknown form")),
            None if tag == tag::LIST => push(&node)?,
            None => legacy::ziplist(&node)?.iter().try_for_each(&mut push)?,
        }
    }
    let list = list.finish();
    Ok((!list.is_empty()).then(|| list.into()))
}

/// A collection with no more elements than this is checked and built in one go, which makes a small
/// one several times quicker. The checks take quadratic time beyond it.
const MAX_AT_ONCE: usize = 1024;

fn are_distinct<'a>(names: impl Iterator<Item = &'a [u8]> + Clone) -> bool {
    // Only a name whose bit is set already is compared with those before it.
    let mut seen = [0u64; 256];
    names.clone().enumerate().all(|(index, name)| {
        let hash = minium_base::hash::hash(name) as usize;
        let (word, bits) = (&mut seen[hash % 256], 1 << (hash >> 8 & 63) | 1 << (hash >> 14 & 63));
        let is_surely_new = std::mem::replace(word, *word | bits) & bits != bits;
        is_surely_new || names.clone().take(index).all(|earlier| earlier != name)
    })
}

/// Like `collect`, with one allocation.
fn read_all<T>(items: impl ExactSizeIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut all = Vec::with_capacity(items.len());
    for item in items {
        all.push(item?);
    }
    Ok(all)
}

fn intset(numbers: Vec<i64>, config: &Config) -> Built {
    let fits = (1..=config.set_max_intset_entries).contains(&numbers.len());
    if fits && numbers.is_sorted_by(|left, right| left < right) {
        return Ok(Some(Set::from_ascending(&numbers, config).into()));
    }
    set(numbers.into_iter().map(|number| Ok(Text::of_integer(number))), config)
}

fn set<'a>(mut members: impl ExactSizeIterator<Item = Result<Text<'a>>>, config: &Config) -> Built {
    const TWICE: &str = "a set has a member twice";
    let count = members.len();
    let most_small = config.set_max_listpack_entries.max(config.set_max_intset_entries);
    if (1..=most_small.min(MAX_AT_ONCE)).contains(&count) {
        let members = read_all(members)?;
        ensure(are_distinct(members.iter().map(|member| &**member)), TWICE)?;
        let members = Vec::from_iter(members.iter().map(|member| Element::Text(member)));
        return Ok(Some(Set::from_distinct(&members, config).into()));
    }
    // A small set's form depends on all its members, and a listpack keeps them in order.
    let foremost = members.by_ref().take(config.set_max_listpack_entries.max(1));
    let foremost = foremost.collect::<Result<Vec<_>>>()?;
    let telling = foremost.iter().find(|member| integer::parse(member).is_none());
    let Some(telling) = telling.or(foremost.first()) else { return Ok(None) };
    let mut set = Set::expecting(telling, count, config);
    for member in foremost.into_iter().map(Ok).chain(members) {
        ensure(set.insert(&*member?, config), TWICE)?;
    }
    Ok(Some(set.into()))
}

fn text_score(input: &mut Input<'_>) -> Result<f64> {
    match input.byte()? {
        253 => Ok(f64::NAN),
        254 => Ok(f64::INFINITY),
        255 => Ok(f64::NEG_INFINITY),
        len => Ok(parse_score(input.take(len.into())?)),
    }
}

fn parse_score(text: &[u8]) -> f64 {
    float::parse(text).unwrap_or(f64::NAN)
}

fn packed_sorted_set(elements: &[Text<'_>], config: &Config) -> Built {
    sorted_set(groups(elements)?.map(|[member, score]| Ok((member, parse_score(&score)))), config)
}

fn sorted_set<'a>(
    entries: impl ExactSizeIterator<Item = Result<(Text<'a>, f64)>>,
    config: &Config,
) -> Built {
    const NAN: &str = "a score is not a number";
    const TWICE: &str = "a sorted set has a member twice";
    if (1..=config.zset_max_listpack_entries.min(MAX_AT_ONCE)).contains(&entries.len()) {
        let entries = read_all(entries)?;
        let entries = Vec::from_iter(entries.iter().map(|(member, score)| (&**member, *score)));
        ensure(!entries.iter().any(|entry| entry.1.is_nan()), NAN)?;
        ensure(are_distinct(entries.iter().map(|entry| entry.0)), TWICE)?;
        return Ok(Some(SortedSet::from_entries(entries, config).into()));
    }
    let mut set = SortedSet::default();
    set.expect(entries.len(), config);
    for (index, entry) in entries.enumerate() {
        let (member, score) = entry?;
        ensure(!score.is_nan(), NAN)?;
        set.insert(&member, score, config);
        ensure(set.len() > index, TWICE)?;
    }
    Ok((!set.is_empty()).then(|| set.into()))
}

fn packed_hash(elements: &[Text<'_>], config: &Config) -> Built {
    hash(groups(elements)?.map(|[name, value]| Ok((name, value, None))), config)
}

/// Fields whose deadlines have passed are kept, for expiry to remove as it does any others.
fn hash<'a>(
    fields: impl ExactSizeIterator<Item = Result<(Text<'a>, Text<'a>, Option<UnixMs>)>>,
    config: &Config,
) -> Built {
    let (most, len) = (config.hash_max_listpack_entries, config.hash_max_listpack_value);
    let (mut hash, limits) = (Hash::default(), hash::Limits { fields: most, len });
    let fields = fields.map(|field| {
        let (name, value, deadline) = field?;
        ensure(deadline.is_none_or(|deadline| deadline >= 0), "a field's deadline is negative")?;
        Ok((name, value, deadline.map(|deadline| deadline.min(LAST_DEADLINE))))
    });
    hash.expect(fields.len(), limits);
    let mut add = |field: Field<'_>| ensure(hash.set(field, limits, 0), "a hash has a field twice");
    if (1..=most.min(MAX_AT_ONCE)).contains(&fields.len()) {
        let fields = read_all(fields)?;
        let fields = Vec::from_iter(fields.iter().map(|it| Field {
            name: &it.0,
            value: &it.1,
            deadline: it.2,
        }));
        if are_distinct(fields.iter().map(|field| field.name))
            && let Some(packed) = Hash::packed(&fields, limits)
        {
            return Ok(Some(packed.into()));
        }
        fields.into_iter().try_for_each(add)?;
    } else {
        for field in fields {
            let (name, value, deadline) = field?;
            add(Field { name: &name, value: &value, deadline })?;
        }
    }
    Ok((!hash.is_empty()).then(|| hash.into()))
}
