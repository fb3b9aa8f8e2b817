//! Vector sets, with the commands of Redis's built-in module. `minium_vectors` has the type.

mod add;
mod elements;
mod similar;
mod vector;

use super::Module;
use crate::engine::prelude::*;

pub const MODULE: Module =
    Module { group: "vector_set", commands: &[COMMANDS], types: &[&minium_vectors::TYPE] };

const WRITTEN: &[KeySpec] = &[KeySpec::at(1, "RW access update")];
const READ: &[KeySpec] = &[KeySpec::at(1, "RO access")];

const COMMANDS: &[Command] = &[
    Command::new("vadd", -5, "write denyoom", add::vadd)
        .keys(WRITTEN)
        .usage(
            "<key> [REDUCE <dimensions:int>] (FP32 <floats> | VALUES <count:int> <value:float>...) \
             <element> [CAS] [NOQUANT | Q8 | BIN] [EF <effort:int>] [SETATTR <json>] [M <links:int>]",
        )
        .about("8.0.0", "Puts an element in a vector set, or replaces its vector."),
    Command::new("vrem", 3, "write", elements::vrem)
        .keys(WRITTEN)
        .usage("<key> <element>")
        .about("8.0.0", "Takes an element out of a vector set."),
    Command::new("vsetattr", 4, "write fast", elements::vsetattr)
        .keys(WRITTEN)
        .usage("<key> <element> <json>")
        .about("8.0.0", "Replaces the attributes of a vector set's element."),
    Command::new("vsim", -4, "readonly", similar::vsim)
        .keys(READ)
        .usage(
            "<key> (ELE <element> | FP32 <floats> | VALUES <count:int> <value:float>...) \
             [WITHSCORES] [WITHATTRIBS] [COUNT <results:int>] [EPSILON <distance:float>] \
             [EF <effort:int>] [FILTER <expression>] [FILTER-EF <steps:int>] [TRUTH] [NOTHREAD]",
        )
        .about("8.0.0", "Finds the elements of a vector set that are most like a vector."),
    Command::new("vcard", 2, "readonly fast", elements::vcard)
        .keys(READ)
        .usage("<key>")
        .about("8.0.0", "Counts the elements of a vector set."),
    Command::new("vdim", 2, "readonly fast", elements::vdim)
        .keys(READ)
        .usage("<key>")
        .about("8.0.0", "Counts the dimensions of the vectors that a set holds."),
    Command::new("vinfo", 2, "readonly fast", elements::vinfo)
        .keys(READ)
        .usage("<key>")
        .about("8.0.0", "Describes a vector set and its graph."),
    Command::new("vemb", -3, "readonly fast", elements::vemb)
        .keys(READ)
        .usage("<key> <element> [RAW]")
        .about("8.0.0", "Reads an element's vector, as far as quantization has kept it."),
    Command::new("vgetattr", 3, "readonly fast", elements::vgetattr)
        .keys(READ)
        .usage("<key> <element>")
        .about("8.0.0", "Reads the attributes of a vector set's element."),
    Command::new("vlinks", -3, "readonly fast", elements::vlinks)
        .keys(READ)
        .usage("<key> <element> [WITHSCORES]")
        .about("8.0.0", "Lists an element's neighbours on each layer of a vector set's graph."),
    Command::new("vismember", 3, "readonly", elements::vismember)
        .keys(READ)
        .usage("<key> <element>")
        .about("8.2.0", "Says whether a vector set has an element."),
    Command::new("vrandmember", -2, "readonly", elements::vrandmember)
        .keys(READ)
        .usage("<key> [<count:int>]")
        .about("8.0.0", "Picks elements of a vector set at random."),
    Command::new("vrange", -4, "readonly", elements::vrange)
        .keys(READ)
        .usage("<key> <start> <end> [<count:int>]")
        .about("8.4.0", "Lists a vector set's elements between two names, in order."),
];
