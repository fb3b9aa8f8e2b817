//! The bitmap commands, against stock Redis.

use crate::differential::{self, Command, Family, Picker, command};

pub const FAMILY: Family = Family { prefix: "bits", settings: &[], generate };

fn generate(pick: &Picker) -> Command {
    command!["TYPE", pick.key()]
}

#[test]
fn bitmap_commands_reply_as_redis_does() {
    differential::run(&[&FAMILY]);
}
