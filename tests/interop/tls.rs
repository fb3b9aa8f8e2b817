//! The verdicts that minium's own tests expect for certificate chains are those of stock Redis.

use crate::support::Launch;
use crate::support::chains::check_cases;

#[test]
fn redis_gives_each_chain_the_verdicts_that_minium_does() {
    check_cases(Launch::redis, "TLSv1.3");
}
