//! A user, and the rules that make one.

use super::grammar::{BadRule, Cause, Grammar, is_one_word};
use super::password::Hash;
use super::{Access, Selector};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub const DEFAULT_USER: &[u8] = b"default";

pub struct User {
    pub name: Box<[u8]>,
    /// The same for every version of a user, and another for a later user of the same name.
    pub(super) identity: u64,
    rights: Rights,
    is_unrestricted: bool,
    is_outdated: AtomicBool,
}

#[derive(Clone)]
struct Rights {
    is_enabled: bool,
    takes_any_password: bool,
    sanitizes_payloads: bool,
    passwords: Vec<Hash>,
    root: Selector,
    others: Vec<Selector>,
}

impl User {
    /// A user who can do nothing, not even log in.
    pub fn new(name: &[u8], grammar: Grammar<'_>) -> Self {
        let (rights, is_outdated) = (Rights::new(grammar), false.into());
        Self { name: name.into(), identity: 0, rights, is_unrestricted: false, is_outdated }
    }

    pub fn check_name(name: &[u8]) -> Result<(), &'static str> {
        match name {
            [] => Err("Usernames can't be empty"),
            _ if !is_one_word(name) => Err("Usernames can't contain spaces or null characters"),
            _ => Ok(()),
        }
    }

    /// This user after `words`, each a rule or a piece of a selector in parentheses.
    pub fn with(&self, words: &[impl AsRef<[u8]>], grammar: Grammar<'_>) -> Result<Self, BadRule> {
        let (mut rules, mut position) = (Vec::new(), 0);
        let bad = |rule: &[u8], position, cause| BadRule { rule: rule.to_vec(), position, cause };
        while let Some(first) = words.get(position).map(AsRef::as_ref) {
            let pieces = words[position..].iter().map(AsRef::as_ref);
            let last = pieces.clone().position(|it| !first.starts_with(b"(") || it.ends_with(b")"));
            let len = 1 + last.ok_or_else(|| bad(first, position, Cause::UnmatchedParenthesis))?;
            rules.push((position, pieces.take(len).collect::<Vec<_>>().join(&b' ')));
            position += len;
        }
        let mut rights = self.rights.clone();
        for (position, rule) in rules {
            rights.apply(&rule, grammar).map_err(|cause| bad(&rule, position, cause))?;
        }
        let is_unrestricted = rights.selectors().any(|selector| {
            let Selector { commands, keys, channels, databases } = selector;
            commands.allow_all() && keys.are_all() && channels.allow_all() && databases.are_all()
        });
        let (name, identity) = (self.name.clone(), self.identity);
        Ok(Self { name, identity, rights, is_unrestricted, is_outdated: false.into() })
    }

    /// This user, with its rules read against the commands that there are now.
    pub(super) fn following(&self, grammar: Grammar<'_>) -> Self {
        let mut user = self.with(&[""; 0], grammar).expect("no rule is bad");
        let Rights { root, others, .. } = &mut user.rights;
        others.iter_mut().chain([root]).for_each(|it| it.commands.follow(grammar.catalogue));
        user.with(&[""; 0], grammar).expect("no rule is bad")
    }

    pub fn accepts(&self, password: &[u8]) -> bool {
        if self.is_open() {
            return true;
        }
        let is_right = Hash::of(password).is_among(&self.rights.passwords);
        self.rights.is_enabled && is_right
    }

    pub fn takes_any_password(&self) -> bool {
        self.rights.takes_any_password
    }

    pub fn is_enabled(&self) -> bool {
        self.rights.is_enabled
    }

    /// Whether anybody may be this user.
    pub fn is_open(&self) -> bool {
        self.rights.is_enabled && self.rights.takes_any_password
    }

    /// Whether no request of theirs can be refused.
    #[inline]
    pub fn is_unrestricted(&self) -> bool {
        self.is_unrestricted
    }

    /// A quick test for a command with one key. If it says no, another selector may still say yes.
    #[inline(always)]
    pub fn plainly_may(&self, command: usize, key: &[u8], needed: Access) -> bool {
        let Selector { commands, keys, databases, .. } = &self.rights.root;
        commands.always_allow(command) && keys.allow(key, needed) && databases.are_all()
    }

    /// Whether a report on keys may name this one.
    pub fn may_read(&self, db: usize, key: &[u8]) -> bool {
        let needed = Access::new(true, false);
        self.selectors().any(|it| it.databases.allow(db) && it.keys.allow(key, needed))
    }

    /// The root selector comes first.
    pub fn selectors(&self) -> impl Iterator<Item = &Selector> {
        self.rights.selectors()
    }

    #[inline]
    pub fn is_outdated(&self) -> bool {
        self.is_outdated.load(SeqCst)
    }

    pub(super) fn outdate(&self) {
        self.is_outdated.store(true, SeqCst);
    }

    pub fn flags(&self) -> Vec<&'static str> {
        let Rights { is_enabled, takes_any_password, sanitizes_payloads, .. } = self.rights;
        let payloads =
            if sanitizes_payloads { "sanitize-payload" } else { "skip-sanitize-payload" };
        let state = if is_enabled { "on" } else { "off" };
        [state]
            .into_iter()
            .chain(takes_any_password.then_some("nopass"))
            .chain([payloads])
            .collect()
    }

    pub fn password_hashes(&self) -> Vec<&[u8]> {
        self.rights.passwords.iter().map(Hash::digits).collect()
    }

    /// The words of a `user` line that makes this user anew, from `user` on.
    pub fn describe(&self) -> Vec<Vec<u8>> {
        let mut words = vec![b"user".to_vec(), self.name.to_vec()];
        words.extend(self.flags().into_iter().map(Vec::from));
        words.extend(self.password_hashes().into_iter().map(|hash| [b"#", hash].concat()));
        words.extend(self.rights.root.describe());
        for selector in &self.rights.others {
            let mut rules = selector.describe();
            rules[0].insert(0, b'(');
            rules.last_mut().expect("a rule for commands").push(b')');
            words.extend(rules);
        }
        words
    }
}

impl Rights {
    fn new(grammar: Grammar<'_>) -> Self {
        Self {
            is_enabled: false,
            takes_any_password: false,
            sanitizes_payloads: true,
            passwords: Vec::new(),
            root: Selector::new(grammar),
            others: Vec::new(),
        }
    }

    fn selectors(&self) -> impl Iterator<Item = &Selector> {
        std::iter::once(&self.root).chain(&self.others)
    }

    fn apply(&mut self, rule: &[u8], grammar: Grammar<'_>) -> Result<(), Cause> {
        let parse = |digits| Hash::parse(digits).ok_or(Cause::BadHash);
        match (&rule.to_ascii_lowercase()[..], rule) {
            (b"", _) => {}
            (b"on", _) => self.is_enabled = true,
            (b"off", _) => self.is_enabled = false,
            (b"sanitize-payload", _) => self.sanitizes_payloads = true,
            (b"skip-sanitize-payload", _) => self.sanitizes_payloads = false,
            (b"nopass", _) => (self.takes_any_password, self.passwords) = (true, Vec::new()),
            (b"resetpass", _) => (self.takes_any_password, self.passwords) = (false, Vec::new()),
            (b"clearselectors", _) => self.others.clear(),
            (b"reset", _) => *self = Self::new(grammar),
            (_, [b'>', password @ ..]) => self.add_password(Hash::of(password)),
            (_, [b'#', digits @ ..]) => self.add_password(parse(digits)?),
            (_, [b'<', password @ ..]) => self.remove_password(&Hash::of(password))?,
            (_, [b'!', digits @ ..]) => self.remove_password(&parse(digits)?)?,
            (_, [b'(', rules @ .., b')']) => self.add_selector(rules, grammar)?,
            _ => self.root.apply(rule, grammar)?,
        }
        Ok(())
    }

    fn add_password(&mut self, hash: Hash) {
        self.takes_any_password = false;
        if !self.passwords.contains(&hash) {
            self.passwords.push(hash);
        }
    }

    fn remove_password(&mut self, hash: &Hash) -> Result<(), Cause> {
        let index = self.passwords.iter().position(|known| known == hash);
        self.passwords.remove(index.ok_or(Cause::NoSuchPassword)?);
        Ok(())
    }

    fn add_selector(&mut self, rules: &[u8], grammar: Grammar<'_>) -> Result<(), Cause> {
        let mut selector = Selector::new(grammar);
        for rule in rules.split(u8::is_ascii_whitespace).filter(|rule| !rule.is_empty()) {
            selector.apply(rule, grammar)?;
            // Written to a file, such a rule would close the selector, and leave the rest outside it.
            if rule.ends_with(b")") {
                return Err(Cause::Syntax);
            }
        }
        self.others.push(selector);
        Ok(())
    }
}
