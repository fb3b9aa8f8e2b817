//! Who a connection is.

use super::password::Hash;
use super::{User, Users};
use minium_base::config::Config;
use std::sync::Arc;

/// The name that goes with a cluster's secret. No user can have it, since it has a space.
pub const INTERNAL_USER: &[u8] = b"internal connection";

#[derive(Clone)]
pub struct Login {
    user: Arc<User>,
    /// Once in, a connection stays in, even if its user's passwords change or it is turned off.
    is_authenticated: bool,
}

impl Login {
    /// That of a new connection.
    pub fn new(users: &Users) -> Self {
        let user = users.default_user();
        Self { is_authenticated: user.is_open(), user }
    }

    pub fn with_password(users: &Users, name: &[u8], password: &[u8]) -> Option<Self> {
        let Some(user) = users.get(name) else {
            // The time that a refusal takes should not say whether the user exists.
            std::hint::black_box(Hash::of(password));
            return None;
        };
        user.accepts(password).then_some(Self { user, is_authenticated: true })
    }

    /// For a connection that a module vouches for.
    pub fn vouched_for(user: Arc<User>) -> Self {
        Self { user, is_authenticated: true }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.user, &other.user) && self.is_authenticated == other.is_authenticated
    }

    /// For a connection whose certificate has that name.
    pub fn without_password(users: &Users, name: &[u8]) -> Option<Self> {
        let user = users.get(name).filter(|user| user.is_enabled())?;
        Some(Self { user, is_authenticated: true })
    }

    /// For another node of the cluster, if it has given the `secret`. It may only fetch slots.
    pub fn as_node(users: &Users, config: &Config, secret: &[u8], given: &[u8]) -> Option<Self> {
        let grammar = users.grammar(config);
        let user = User::new(INTERNAL_USER, grammar).with(&["on", "+cluster|syncslots"], grammar);
        let is_right = Hash::of(given).is_among(&[Hash::of(secret)]);
        is_right.then_some(Self { user: Arc::new(user.ok()?), is_authenticated: true })
    }

    #[inline(always)]
    pub fn user(&self) -> &Arc<User> {
        &self.user
    }

    #[inline]
    pub fn must_authenticate(&self) -> bool {
        !self.is_authenticated && !self.user.is_open()
    }

    /// Whether no request can be refused.
    #[inline]
    pub fn is_unrestricted(&self) -> bool {
        self.user.is_unrestricted() && !self.must_authenticate()
    }

    /// With its user's present rules, or `None` if the user has been deleted.
    pub fn renewed(&self, users: &Users) -> Option<Self> {
        let user = users.get(&self.user.name).filter(|user| user.identity == self.user.identity)?;
        Some(Self { user, ..*self })
    }
}
