//! The server's users as they now stand.

use super::declarations::{undeclared_default, with_only_password};
use super::{BadRule, Catalogue, DEFAULT_USER, Declarations, Grammar, User};
use minium_base::config::Config;
use minium_base::log;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

pub struct Users {
    catalogue: Mutex<&'static Catalogue>,
    /// The default user is always there.
    current: Mutex<Current>,
}

#[derive(Default)]
struct Current {
    by_name: BTreeMap<Box<[u8]>, Arc<User>>,
    identities: u64,
}

impl Current {
    fn put(&mut self, mut user: User) {
        self.identities += 1;
        user.identity = self.by_name.get(&user.name).map_or(self.identities, |old| old.identity);
        if let Some(old) = self.by_name.insert(user.name.clone(), Arc::new(user)) {
            old.outdate();
        }
    }
}

impl Users {
    pub fn new(config: &Config, catalogue: &'static Catalogue) -> Result<Self, String> {
        let users = Self { catalogue: catalogue.into(), current: Mutex::default() };
        users.load(config)?;
        Ok(users)
    }

    pub(super) fn grammar(&self, config: &Config) -> Grammar<'static> {
        let grants_all_channels = config.acl_pubsub_default == "allchannels";
        Grammar { catalogue: *self.catalogue.lock().unwrap(), grants_all_channels }
    }

    /// Replaces every user with those that `config` asks for, or changes nothing.
    pub fn load(&self, config: &Config) -> Result<(), String> {
        let Declarations(declared) = Declarations::read(config, self.grammar(config))?;
        let (default, password) = (&declared[DEFAULT_USER], &config.requirepass);
        if !password.is_empty() && (default.is_open() || !default.accepts(password)) {
            log::warning(format_args!("The line for the user 'default' overrides requirepass"));
        }
        let current = &mut *self.current.lock().unwrap();
        let dropped = current.by_name.extract_if(.., |name, _| !declared.contains_key(name));
        dropped.for_each(|(_, user)| user.outdate());
        declared.into_values().for_each(|user| current.put(user));
        Ok(())
    }

    /// The `user` lines that `saved` needs to give today's users, unless it gives them as it is.
    pub fn lines_for(&self, saved: &Config) -> Option<Vec<Vec<Vec<u8>>>> {
        let grammar = self.grammar(saved);
        let mut lines: Vec<_> = self.all().iter().map(|user| user.describe()).collect();
        let are_same =
            |declared: Declarations| declared.users().map(User::describe).eq(lines.clone());
        if !saved.aclfile.is_empty() || Declarations::read(saved, grammar).is_ok_and(are_same) {
            return None;
        }
        let implied = undeclared_default(&saved.requirepass, grammar).describe();
        lines.retain(|line| *line != implied);
        Some(lines)
    }

    pub fn get(&self, name: &[u8]) -> Option<Arc<User>> {
        self.current.lock().unwrap().by_name.get(name).cloned()
    }

    pub fn default_user(&self) -> Arc<User> {
        self.get(DEFAULT_USER).expect("the default user is never deleted")
    }

    /// In the order of their names.
    pub fn all(&self) -> Vec<Arc<User>> {
        self.current.lock().unwrap().by_name.values().cloned().collect()
    }

    /// Applies all of `rules` or none, to a new user if there is none of that name.
    pub fn change(&self, name: &[u8], rules: &[&[u8]], config: &Config) -> Result<(), BadRule> {
        let (grammar, current) = (self.grammar(config), &mut *self.current.lock().unwrap());
        let changed = match current.by_name.get(name) {
            Some(user) => user.with(rules, grammar)?,
            None => User::new(name, grammar).with(rules, grammar)?,
        };
        current.put(changed);
        Ok(())
    }

    /// After modules have brought commands, or taken them away.
    pub fn follow_catalogue(&self, catalogue: &'static Catalogue, config: &Config) {
        *self.catalogue.lock().unwrap() = catalogue;
        let (grammar, current) = (self.grammar(config), &mut *self.current.lock().unwrap());
        let users = Vec::from_iter(current.by_name.values().map(|user| user.following(grammar)));
        users.into_iter().for_each(|user| current.put(user));
    }

    /// A user that is not among these, as a module makes them.
    pub fn unlisted(
        &self,
        name: &[u8],
        rules: &[Vec<u8>],
        config: &Config,
    ) -> Result<User, BadRule> {
        User::new(name, self.grammar(config)).with(rules, self.grammar(config))
    }

    /// Makes `requirepass` the default user's only password.
    pub fn follow_requirepass(&self, config: &Config) {
        let (grammar, current) = (self.grammar(config), &mut *self.current.lock().unwrap());
        current.put(with_only_password(
            &current.by_name[DEFAULT_USER],
            &config.requirepass,
            grammar,
        ));
    }

    /// Says whether there was such a user to delete. The default user is not one.
    pub fn delete(&self, name: &[u8]) -> bool {
        let by_name = &mut self.current.lock().unwrap().by_name;
        name != DEFAULT_USER && by_name.remove(name).inspect(|user| user.outdate()).is_some()
    }
}
