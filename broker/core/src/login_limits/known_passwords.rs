//! Remembers the password that last fitted each profile, so that clients which return together cost one PBKDF2.
//!
//! Only a MAC of it is kept, under a key that never leaves this process. A profile that changes is a new `Profile`, so
//! what was known of the old one no longer counts.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use moorline_metadata::Profile;
use parking_lot::Mutex;
use ring::hmac;
use ring::rand::SystemRandom;

/// No client can work one out, so the time that comparing two takes tells nothing.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct PasswordMac([u8; 32]);

pub(crate) struct KnownPasswords {
    key: hmac::Key,
    /// By the profile's address, which the weak reference keeps from being used again.
    by_profile: Mutex<HashMap<usize, (Weak<Profile>, PasswordMac)>>,
}

impl KnownPasswords {
    pub fn new() -> Self {
        let key = hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new()).expect("the system has randomness");
        Self { key, by_profile: Mutex::default() }
    }

    pub fn mac(&self, password: &str) -> PasswordMac {
        PasswordMac(hmac::sign(&self.key, password.as_bytes()).as_ref().try_into().expect("SHA-256 gives 32 bytes"))
    }

    /// `false` does not mean that the password is wrong.
    pub fn fits(&self, profile: &Arc<Profile>, password: PasswordMac) -> bool {
        self.by_profile.lock().get(&Arc::as_ptr(profile).addr()).is_some_and(|(_, known)| *known == password)
    }

    pub fn remember(&self, profile: &Arc<Profile>, password: PasswordMac) {
        let mut by_profile = self.by_profile.lock();
        by_profile.retain(|_, (profile, _)| profile.strong_count() > 0);
        by_profile.insert(Arc::as_ptr(profile).addr(), (Arc::downgrade(profile), password));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_known_for_one_version_of_one_profile() {
        let (known, profile) = (KnownPasswords::new(), || Arc::new(Profile::with_every_right("shop".into())));
        let (first, right, wrong) = (profile(), known.mac("right"), known.mac("wrong"));
        assert!(!known.fits(&first, right));
        known.remember(&first, right);
        assert_eq!([right, wrong].map(|password| known.fits(&first, password)), [true, false]);

        drop(first);
        let changed = profile();
        assert!(!known.fits(&changed, right));
        known.remember(&changed, wrong);
        assert_eq!(known.by_profile.lock().len(), 1);
    }
}
