//! A whole set of users, from `user` lines: those of the `aclfile`, or of the configuration.

use super::{BadRule, DEFAULT_USER, Grammar, User};
use minium_base::config::Config;
use minium_base::{file, words};
use std::collections::BTreeMap;

pub struct Declarations(pub(super) BTreeMap<Box<[u8]>, User>);

impl Declarations {
    /// The users that `config` asks for. An error names the file and the line, and no password.
    pub fn read(config: &Config, grammar: Grammar<'_>) -> Result<Self, String> {
        let mut users = Self(BTreeMap::new());
        if !config.aclfile.is_empty() {
            if !config.source.users.is_empty() {
                return Err(
                    "Users are declared both by 'user' lines and by aclfile: keep one".into()
                );
            }
            let content = file::read_text(&config.aclfile).map_err(|error| {
                format!("Error loading ACLs, opening file '{}': {error}", config.aclfile)
            })?;
            users = Self::parse(&content, &config.aclfile, grammar)?;
        }
        for line in &config.source.users {
            users.declare(line, grammar).map_err(|cause| format!("In a 'user' line: {cause}"))?;
        }
        if !users.0.contains_key(DEFAULT_USER) {
            users.0.insert(DEFAULT_USER.into(), undeclared_default(&config.requirepass, grammar));
        }
        Ok(users)
    }

    /// Words are never quoted here, so a password may hold any character but a space.
    pub fn parse(content: &[u8], source: &str, grammar: Grammar<'_>) -> Result<Self, String> {
        let mut users = Self(BTreeMap::new());
        let ending = if content.contains(&b'\n') { b'\n' } else { b'\r' };
        for (index, line) in content.split(|&byte| byte == ending).enumerate() {
            let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            let declared = match words.next() {
                None | Some([b'#', ..]) => continue,
                Some(first) if first.eq_ignore_ascii_case(b"user") => {
                    // Only a lone `#` starts a comment, or a mistyped hash would hide the rules after it.
                    let name = words.next().into_iter();
                    let rules = words.take_while(|word| *word != b"#");
                    users.declare(&name.chain(rules).collect::<Vec<_>>(), grammar)
                }
                Some(_) => Err("the line should start with 'user' and a name".into()),
            };
            declared.map_err(|cause| format!("{source}:{}: {cause}", index + 1))?;
        }
        Ok(users)
    }

    pub fn users(&self) -> impl Iterator<Item = &User> {
        self.0.values()
    }

    /// `words` are a name and its rules.
    fn declare(&mut self, words: &[impl AsRef<[u8]>], grammar: Grammar<'_>) -> Result<(), String> {
        let [name, rules @ ..] = words else { return Err("the user has no name".into()) };
        let name = name.as_ref();
        User::check_name(name)?;
        let shown = String::from_utf8_lossy(name);
        if self.0.contains_key(name) {
            return Err(format!("Duplicate user '{shown}' found"));
        }
        let user = User::new(name, grammar).with(rules, grammar);
        let user = user.map_err(|bad| format!("user '{shown}', {}", explain(&bad)))?;
        self.0.insert(name.into(), user);
        Ok(())
    }
}

pub(super) fn undeclared_default(requirepass: &[u8], grammar: Grammar<'_>) -> User {
    let everything = User::new(DEFAULT_USER, grammar).with(&["on", "~*", "&*", "+@all"], grammar);
    with_only_password(&everything.expect("valid rules"), requirepass, grammar)
}

/// What `requirepass` does to the default user. An empty password lets anybody in.
pub(super) fn with_only_password(user: &User, password: &[u8], grammar: Grammar<'_>) -> User {
    let rule = if password.is_empty() { b"nopass".to_vec() } else { [b">", password].concat() };
    user.with(&[b"resetpass", &rule[..]], grammar).expect("valid rules")
}

/// Any other kind of rule might be a password, or a piece of one, so only its place is given.
fn explain(bad: &BadRule) -> String {
    let rule = match bad.rule.first() {
        Some(b'+' | b'-' | b'~' | b'%' | b'&') => format!(" ({})", words::quote(&bad.rule)),
        _ => String::new(),
    };
    format!("rule {}{rule}: {}", bad.position + 1, bad.cause.text())
}
