//! Who a connection is.

use super::password::Hash;
use super::{User, Users};
use std::sync::Arc;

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

    /// For a connection whose certificate has that name.
    pub fn without_password(users: &Users, name: &[u8]) -> Option<Self> {
        let user = users.get(name).filter(|user| user.is_enabled())?;
        Some(Self { user, is_authenticated: true })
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
