//! Which certificate chains are accepted. `tests/interop/tls.rs` holds Redis to the same table.

use crate::support::Launch;
use crate::support::chains::{JUDGE, check_cases, verdicts, with_tls};

#[test]
fn chains_are_judged_as_openssl_judges_them_in_tls_1_3() {
    check_cases(|| Launch::minium(1), "TLSv1.3");
}

#[test]
fn chains_are_judged_as_openssl_judges_them_in_tls_1_2() {
    check_cases(|| Launch::minium(1), "TLSv1.2");
}

#[test]
fn current_intermediates_among_the_authorities_are_sent_with_a_lone_certificate() {
    let authorities =
        [JUDGE, "low<middle ca", "low<middle ca expired", "middle<root ca early", "middle<root ca"];
    let peer = with_tls(Launch::minium(1), &["leaf<low"], &authorities);
    let judge = with_tls(Launch::minium(1), &[JUDGE], &["root ca"]);
    assert_eq!(verdicts(judge, peer, "TLSv1.3"), [true; 2]);
}

#[test]
fn certificates_that_sign_each_other_along_endless_paths_are_refused() {
    let signs = |from| (0..12).map(move |to| format!("n{from}<n{to} ca"));
    let tangle: Vec<_> = (0..12).flat_map(signs).collect();
    let sent: Vec<_> = ["leaf<n0"].into_iter().chain(tangle.iter().map(String::as_str)).collect();
    let peer = with_tls(Launch::minium(1), &sent, &[JUDGE]);
    let judge = with_tls(Launch::minium(1), &[JUDGE], &["root ca"]);
    assert_eq!(verdicts(judge, peer, "TLSv1.3"), [false; 2]);
}
