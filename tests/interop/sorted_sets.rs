//! The sorted set commands, against stock Redis.

use crate::differential::{self, Command, Family, Picker, command};

pub const FAMILY: Family = Family { prefix: "zset", settings: &[], generate };

fn generate(pick: &Picker) -> Command {
    command!["TYPE", pick.key()]
}

#[test]
fn sorted_set_commands_reply_as_redis_does() {
    differential::run(&[&FAMILY]);
}
