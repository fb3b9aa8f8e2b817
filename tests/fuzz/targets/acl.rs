//! Whatever rules make a user, the line that ACL SAVE writes makes the same user again.

#![no_main]

use minium::acl::{Access, Declarations, Grammar, User};
use minium::engine::table;

/// All that a user's selectors allow, as far as `probe` can tell.
fn rights(user: &User, probe: &[u8], grammar: Grammar<'_>) -> Vec<bool> {
    let mut rights = vec![user.is_open(), user.is_unrestricted(), user.accepts(probe)];
    for selector in user.selectors() {
        let numbers = 0..grammar.catalogue.commands.len();
        rights.extend(numbers.map(|number| selector.commands.allow(number, Some(probe))));
        rights
            .extend([Access::READ, Access::WRITE].map(|access| selector.keys.allow(probe, access)));
        rights.push(selector.channels.allow(probe));
    }
    rights
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    minium::commands::install();
    let grammar = Grammar {
        catalogue: table::catalogue(),
        grants_all_channels: input.len().is_multiple_of(2),
    };
    _ = Declarations::parse(input, "input", grammar);

    let words: Vec<&[u8]> = input.split(|&byte| byte == b'\n').collect();
    let [name, probe, rules @ ..] = &words[..] else { return };
    let (Ok(()), Ok(user)) =
        (User::check_name(name), User::new(name, grammar).with(rules, grammar))
    else {
        return;
    };
    let line = [user.describe().join(&b' '), b"\n".into()].concat();
    let grammar = Grammar { grants_all_channels: !grammar.grants_all_channels, ..grammar };
    let loaded = Declarations::parse(&line, "saved", grammar).expect("a saved line loads");
    let again = loaded.users().next().expect("one user");
    assert_eq!(again.describe(), user.describe());
    assert_eq!(rights(again, probe, grammar), rights(&user, probe, grammar));
});
