//! Which commands a selector allows: the rules as they were given, and what they come to.

use super::catalogue::{Catalogue, is_within};
use super::grammar::Cause;

#[derive(Clone)]
pub struct CommandRules {
    /// Whether the rules start from `+@all`, not `-@all`.
    starts_open: bool,
    /// With their signs, in lower case, less those that a later one overrides outright.
    rules: Vec<Vec<u8>>,
    by_number: Box<[bool]>,
    /// Commands that are allowed only with a certain first argument, as by `+select|0`.
    first_arguments: Vec<(usize, Vec<u8>)>,
}

impl CommandRules {
    pub fn new(is_open: bool, catalogue: &Catalogue) -> Self {
        let by_number = vec![is_open; catalogue.commands.len()].into();
        Self { starts_open: is_open, rules: Vec::new(), by_number, first_arguments: Vec::new() }
    }

    /// `rule` starts with `+` or `-`.
    pub fn apply(&mut self, rule: &[u8], catalogue: &Catalogue) -> Result<(), Cause> {
        let rule = rule.to_ascii_lowercase();
        let (allows, name) = (rule[0] == b'+', &rule[1..]);
        let numbers = match name {
            b"@all" => {
                *self = Self::new(allows, catalogue);
                return Ok(());
            }
            [b'@', category @ ..] => {
                let bit = catalogue.category(category).or(catalogue.is_open.then_some(0));
                let bit = bit.ok_or(Cause::UnknownName)?;
                catalogue.numbers(|entry| entry.categories & bit != 0)
            }
            _ => catalogue.family(name),
        };
        if numbers.is_empty() && !name.starts_with(b"@") && !catalogue.is_foreign(name) {
            let allowed = first_argument(name, allows, catalogue)?;
            if !self.first_arguments.contains(&allowed) {
                self.first_arguments.push(allowed);
            }
        }
        self.first_arguments.retain(|(number, _)| !numbers.contains(number));
        numbers.into_iter().for_each(|number| self.by_number[number] = allows);
        self.rules.retain(|earlier| !is_within(&earlier[1..], name));
        self.rules.push(rule);
        Ok(())
    }

    /// Adds the commands that a new catalogue has beyond those that it knew.
    pub(super) fn follow(&mut self, catalogue: &Catalogue) {
        let (mut new, open) = (
            Self::new(self.starts_open, catalogue),
            Catalogue { is_open: true, ..catalogue.clone() },
        );
        for rule in &self.rules {
            // One that an open catalogue passes over may still name a first argument.
            _ = new.apply(rule, catalogue).or_else(|_| new.apply(rule, &open));
        }
        *self = new;
    }

    /// Whether the command is allowed, whatever its first argument.
    #[inline(always)]
    pub fn always_allow(&self, number: usize) -> bool {
        self.by_number.get(number) == Some(&true)
    }

    pub fn allow(&self, number: usize, first_argument: Option<&[u8]>) -> bool {
        let is_given =
            |allowed: &[u8]| first_argument.is_some_and(|it| it.eq_ignore_ascii_case(allowed));
        self.always_allow(number)
            || self.first_arguments.iter().any(|(own, allowed)| *own == number && is_given(allowed))
    }

    pub fn allow_all(&self) -> bool {
        !self.by_number.contains(&false)
    }

    pub fn describe(&self) -> Vec<Vec<u8>> {
        let start = if self.starts_open { b"+@all" } else { b"-@all" };
        [start.to_vec()].into_iter().chain(self.rules.iter().cloned()).collect()
    }
}

/// Reads `command|argument`, a name that no command has.
fn first_argument(
    name: &[u8],
    allows: bool,
    catalogue: &Catalogue,
) -> Result<(usize, Vec<u8>), Cause> {
    let bar = memchr::memrchr(b'|', name).filter(|_| allows).ok_or(Cause::UnknownName)?;
    let (command, argument) = (&name[..bar], &name[bar + 1..]);
    match catalogue.family(command)[..] {
        [] => Err(Cause::UnknownName),
        _ if command.contains(&b'|') => Err(Cause::ArgumentOfSubcommand),
        _ if argument.is_empty() => Err(Cause::Syntax),
        [number] => Ok((number, argument.to_vec())),
        _ => Err(Cause::UnknownName),
    }
}
