//! Remembers the passwords that last fitted each profile, so that clients which return together cost one PBKDF2.
//!
//! Only a MAC of each is kept, under a key that never leaves this process. A profile that changes is a new `Profile`, so
//! what was known of the old one no longer counts.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use moorline_metadata::Profile;
use parking_lot::Mutex;
use ring::hmac;
use ring::rand::SystemRandom;

/// No client can work one out, so the time that comparing two takes tells nothing.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(crate) struct PasswordMac([u8; 32]);

pub(crate) struct KnownPasswords {
    key: hmac::Key,
    /// By the profile's address, which the weak reference keeps from being used again.
    by_profile: Mutex<HashMap<usize, (Weak<Profile>, Fitted)>>,
}

/// Two, since a new password overlaps with the last. Each is known until the given time, in Unix milliseconds.
type Fitted = [(PasswordMac, u64); 2];

impl KnownPasswords {
    pub fn new() -> Self {
        let key = hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new()).expect("the system has randomness");
        Self { key, by_profile: Mutex::default() }
    }

    pub fn mac(&self, password: &str) -> PasswordMac {
        PasswordMac(hmac::sign(&self.key, password.as_bytes()).as_ref().try_into().expect("SHA-256 gives 32 bytes"))
    }

    /// `false` does not mean that the password is wrong.
    pub fn fits(&self, profile: &Arc<Profile>, password: PasswordMac, unix_ms: u64) -> bool {
        let fits = |&(known, until): &(PasswordMac, u64)| known == password && unix_ms < until;
        self.by_profile.lock().get(&Arc::as_ptr(profile).addr()).is_some_and(|(_, known)| known.iter().any(fits))
    }

    pub fn remember(&self, profile: &Arc<Profile>, password: PasswordMac, until_unix_ms: u64) {
        let (mut by_profile, new) = (self.by_profile.lock(), (password, until_unix_ms));
        by_profile.retain(|_, (profile, _)| profile.strong_count() > 0);
        let (_, known) = by_profile.entry(Arc::as_ptr(profile).addr()).or_insert((Arc::downgrade(profile), [new; 2]));
        *known = [new, if known[0].0 == password { known[1] } else { known[0] }];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_known_for_one_version_of_one_profile() {
        let (known, profile) = (KnownPasswords::new(), || Arc::new(Profile::with_every_right("shop".into())));
        let (first, right, wrong) = (profile(), known.mac("right"), known.mac("wrong"));
        assert!(!known.fits(&first, right, 0));
        known.remember(&first, right, 1);
        assert_eq!([right, wrong].map(|password| known.fits(&first, password, 0)), [true, false]);
        let newer = known.mac("newer");
        known.remember(&first, newer, 2);
        assert_eq!(
            [0, 1].map(|unix_ms| [right, newer].map(|it| known.fits(&first, it, unix_ms))),
            [[true; 2], [false, true]]
        );

        drop(first);
        let changed = profile();
        assert!(!known.fits(&changed, right, 0));
        known.remember(&changed, wrong, 1);
        assert_eq!(known.by_profile.lock().len(), 1);
    }
}
