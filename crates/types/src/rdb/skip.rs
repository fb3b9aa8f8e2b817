//! Finds where a value ends without building it, so that one thread can deal a file out to many.

use super::{Dialect, Fault, Input, Result, array, module, stream, tag};

#[inline]
pub fn value(input: &mut Input<'_>, tag: u8, dialect: Dialect) -> Result<()> {
    match tag {
        _ if dialect == Dialect::Valkey && tag > tag::HASH_WITH_PLAIN_DEADLINES => {
            Err(Fault::UnknownType(tag))
        }
        tag::STRING
        | tag::HASH_ZIPMAP
        | tag::LIST_ZIPLIST
        | tag::SET_INTSET
        | tag::ZSET_ZIPLIST
        | tag::HASH_ZIPLIST
        | tag::HASH_LISTPACK
        | tag::ZSET_LISTPACK
        | tag::SET_LISTPACK
        | tag::HASH_TIMED_LISTPACK_ALONE => input.skip_string(),
        tag::HASH_TIMED_LISTPACK => input.take(8).and_then(|_| input.skip_string()),
        tag::LIST | tag::SET | tag::LIST_OF_ZIPLISTS => input.skip_each(Input::skip_string),
        tag::LIST_OF_LISTPACKS => input.skip_each(|input| input.length().and(input.skip_string())),
        tag::ZSET => input.skip_each(|input| input.skip_string().and(input.take(8))),
        tag::ZSET_WITH_TEXT_SCORES => input.skip_each(|input| {
            input.skip_string()?;
            let len = input.byte()?;
            input.take(if len < 253 { len.into() } else { 0 })
        }),
        tag::HASH => input.skip_each(Input::skip_pair),
        tag::HASH_WITH_PLAIN_DEADLINES if dialect == Dialect::Valkey => {
            input.skip_each(|input| input.skip_pair().and(input.take(8)))
        }
        tag::HASH_WITH_PLAIN_DEADLINES | tag::HASH_WITH_DEADLINES => {
            input.take(if tag == tag::HASH_WITH_DEADLINES { 8 } else { 0 })?;
            input.skip_each(|input| input.length().and(input.skip_pair()))
        }
        tag::STREAM_1 | tag::STREAM_2 | tag::STREAM_3 | tag::STREAM_4 | tag::STREAM_5 => {
            stream::skip(input, tag)
        }
        tag::ARRAY => array::skip(input),
        tag::MODULE => module::skip(input).map(drop),
        _ => Err(Fault::UnknownType(tag)),
    }
}
