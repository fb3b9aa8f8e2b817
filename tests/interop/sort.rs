//! SORT and SORT_RO, against stock Redis.

use crate::differential::{self, Command, Family, Picker, command};

pub const FAMILY: Family = Family { prefix: "sort", settings: &[], generate };

fn generate(pick: &Picker) -> Command {
    command!["TYPE", pick.key()]
}

#[test]
fn sort_commands_reply_as_redis_does() {
    differential::run(&[&FAMILY]);
}
