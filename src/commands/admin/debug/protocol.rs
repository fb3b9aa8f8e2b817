//! DEBUG PROTOCOL: a sample of each type of reply. Client libraries test against these very values.

use crate::engine::Client;
use crate::engine::prelude::*;

const BIG_NUMBER: &str = "1234567999999999999999999999999999999";

pub fn sample(
    _: &mut Client<'_>,
    _: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    match &args[2].to_ascii_lowercase()[..] {
        b"string" => reply.text("Hello World"),
        b"integer" => reply.integer(12345),
        b"double" => reply.double_text(b"3.141"),
        b"bignum" if reply.resp3 => reply.raw(format!("({BIG_NUMBER}\r\n").as_bytes()),
        b"bignum" => reply.text(BIG_NUMBER),
        b"null" => reply.null(),
        b"array" => {
            reply.array(3);
            (0..3).for_each(|number| reply.count(number));
        }
        b"set" => {
            reply.set(3);
            (0..3).for_each(|number| reply.count(number));
        }
        b"map" => {
            reply.map(3);
            for number in 0..3 {
                reply.count(number);
                reply.boolean(number == 1);
            }
        }
        b"attrib" => {
            if reply.resp3 {
                reply.raw(b"|1\r\n");
                reply.text("key-popularity");
                reply.array(2);
                reply.text("key:123");
                reply.count(90);
            }
            reply.text("Some real reply following the attribute");
        }
        b"push" if reply.resp3 => {
            reply.text("Some real reply following the push reply");
            reply.raw(b">2\r\n");
            reply.text("server-cpu-usage");
            reply.count(42);
        }
        b"push" => return Err(Error::Fixed("ERR RESP2 is not supported by this command")),
        b"verbatim" => reply.verbatim(b"This is a verbatim\nstring"),
        b"true" => reply.boolean(true),
        b"false" => reply.boolean(false),
        _ => {
            return Err(Error::Fixed(
                "ERR Wrong protocol type name. Please use one of the following: \
                 string|integer|double|bignum|null|array|set|map|attrib|push|verbatim|true|false",
            ));
        }
    }
    Ok(())
}
