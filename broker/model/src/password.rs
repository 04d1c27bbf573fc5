use std::fmt;
use std::num::NonZeroU32;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};

use crate::ClusterVersion;

const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
/// Keeps one login from costing more than a fraction of a second.
const MAX_ITERATIONS: u32 = 1_000_000;
const SALT_BYTES: usize = 16;

/// What the broker keeps instead of a password: the SCRAM-SHA-256 keys of RFC 5802, written as in RFC 5803.
///
/// SCRAM has a client apply SASLprep to the password, but Cyrus SASL does not. Where that changes it, a second pair of
/// keys therefore follows after another `$`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Verifier {
    iterations: NonZeroU32,
    salt: Vec<u8>,
    as_typed: Keys,
    /// Since version 2.
    as_prepared: Option<Keys>,
    /// Another password that fits too. It is never stored.
    alternative: Option<Box<Self>>,
}

#[derive(Clone, PartialEq, Eq)]
struct Keys {
    stored: Vec<u8>,
    server: Vec<u8>,
}

impl Verifier {
    /// The salt comes from `seed`, which should be unique to the profile. The same password and seed give the same
    /// verifier, so applying a profile again changes nothing.
    pub fn new(password: &[u8], seed: &[u8]) -> Self {
        let salt = salt_from(seed);
        let derive = |password: &[u8]| Keys::derive(password, &salt, ITERATIONS);
        let (as_typed, as_prepared) = (derive(password), prepared(password).as_deref().map(derive));
        Self { iterations: ITERATIONS, salt, as_typed, as_prepared, alternative: None }
    }

    /// A verifier for a user who does not exist. It looks and costs like any other, and no password matches it.
    pub fn decoy(seed: &[u8]) -> Self {
        let no_key = vec![0; digest::SHA256_OUTPUT_LEN];
        let as_typed = Keys { stored: no_key.clone(), server: no_key };
        Self { iterations: ITERATIONS, salt: salt_from(seed), as_typed, as_prepared: None, alternative: None }
    }

    /// A verifier that both passwords fit. With one salt for both, a check costs what any other does. With two, only
    /// this one's password can be used with SCRAM, whose challenge has one salt.
    pub fn or(&self, other: &Self) -> Self {
        Self { alternative: Some(Box::new(other.clone())), ..self.clone() }
    }

    /// Leaves out what a cluster of this version cannot store.
    pub fn fit_for(&mut self, version: ClusterVersion) {
        self.as_prepared.take_if(|_| version < ClusterVersion::SECOND);
    }

    /// The salt and the iteration count, as a SCRAM server's first message ends with them.
    pub fn scram_parameters(&self) -> String {
        format!("s={},i={}", STANDARD.encode(&self.salt), self.iterations)
    }

    /// Checks a SCRAM client's proof over the exchange's `AuthMessage`, and returns the server's signature.
    pub fn check_proof(&self, exchange: &[u8], proof: &[u8]) -> Option<Vec<u8>> {
        let sign = |key: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), exchange);
        self.fitting_keys().find_map(|keys| {
            let client_key: Vec<_> = proof.iter().zip(sign(&keys.stored).as_ref()).map(|(a, b)| a ^ b).collect();
            let fits = self.is_stored_in(keys, digest::digest(&digest::SHA256, &client_key).as_ref());
            (fits && proof.len() == client_key.len()).then(|| sign(&keys.server).as_ref().to_vec())
        })
    }

    /// Takes milliseconds: call it off the I/O threads.
    pub fn accepts(&self, password: &[u8]) -> bool {
        let fits = |password: &[u8]| {
            let offered = Keys::derive(password, &self.salt, self.iterations).stored;
            self.fitting_keys().any(|keys| self.is_stored_in(keys, &offered))
        };
        let salted_apart =
            self.alternative.as_ref().filter(|other| other.scram_parameters() != self.scram_parameters());
        fits(password)
            || prepared(password).is_some_and(|prepared| fits(&prepared))
            || salted_apart.is_some_and(|other| other.accepts(password))
    }

    /// Tells verifiers apart without giving a guesser anything to test against, since the salt is left out.
    pub fn fingerprint(&self) -> String {
        let stored: Vec<_> = self.keys().flat_map(|keys| keys.stored.clone()).collect();
        STANDARD.encode(&digest::digest(&digest::SHA256, &stored).as_ref()[..12])
    }

    fn keys(&self) -> impl Iterator<Item = &Keys> {
        [&self.as_typed].into_iter().chain(&self.as_prepared)
    }

    fn fitting_keys(&self) -> impl Iterator<Item = &Keys> {
        self.keys().chain(self.alternative.iter().flat_map(|other| other.keys()))
    }

    /// Comparing through a MAC takes the same time wherever the keys differ.
    fn is_stored_in(&self, keys: &Keys, offered: &[u8]) -> bool {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &self.salt);
        hmac::verify(&key, offered, hmac::sign(&key, &keys.stored).as_ref()).is_ok()
    }

    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.strip_prefix("SCRAM-SHA-256$")?.splitn(3, '$');
        let (iterations, salt) = parts.next()?.split_once(':')?;
        Some(Self {
            iterations: iterations.parse().ok().filter(|count: &NonZeroU32| count.get() <= MAX_ITERATIONS)?,
            salt: STANDARD.decode(salt).ok()?,
            as_typed: Keys::parse(parts.next()?)?,
            as_prepared: match parts.next() {
                Some(text) => Some(Keys::parse(text)?),
                None => None,
            },
            alternative: None,
        })
    }
}

impl Keys {
    fn derive(password: &[u8], salt: &[u8], iterations: NonZeroU32) -> Self {
        let mut salted = [0; digest::SHA256_OUTPUT_LEN];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, salt, password, &mut salted);
        let key = hmac::Key::new(hmac::HMAC_SHA256, &salted);
        Self {
            stored: digest::digest(&digest::SHA256, hmac::sign(&key, b"Client Key").as_ref()).as_ref().to_vec(),
            server: hmac::sign(&key, b"Server Key").as_ref().to_vec(),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let key = |text| STANDARD.decode(text).ok().filter(|key| key.len() == digest::SHA256_OUTPUT_LEN);
        let (stored, server) = text.split_once(':')?;
        Some(Self { stored: key(stored)?, server: key(server)? })
    }
}

/// The password in a Secret's value, which may have been made from a file with a byte-order mark.
pub fn password_in(value: Vec<u8>) -> Vec<u8> {
    crate::text::decode(&value).map_or(value, String::into_bytes)
}

/// What SASLprep (RFC 4013) makes of a password, if it takes it and changes it.
fn prepared(password: &[u8]) -> Option<Vec<u8>> {
    let text = stringprep::saslprep(str::from_utf8(password).ok()?).ok()?;
    (!text.is_empty() && text.as_bytes() != password).then(|| text.as_bytes().to_vec())
}

fn salt_from(seed: &[u8]) -> Vec<u8> {
    digest::digest(&digest::SHA256, seed).as_ref()[..SALT_BYTES].to_vec()
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Verifier(..)")
    }
}

impl From<Verifier> for String {
    fn from(verifier: Verifier) -> Self {
        let pair = |keys: &Keys| format!("${}:{}", STANDARD.encode(&keys.stored), STANDARD.encode(&keys.server));
        let pairs: String = verifier.keys().map(pair).collect();
        format!("SCRAM-SHA-256${}:{}{pairs}", verifier.iterations, STANDARD.encode(&verifier.salt))
    }
}

impl TryFrom<String> for Verifier {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("a password must be a verifier: SCRAM-SHA-256$ITERATIONS:SALT$STOREDKEY:SERVERKEY")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_right_password_is_accepted_after_a_round_trip() {
        let text = serde_json::to_string(&Verifier::new(b"pencil", b"uid")).unwrap();
        let verifier: Verifier = serde_json::from_str(&text).unwrap();
        assert!(verifier.accepts(b"pencil"));
        assert!(!verifier.accepts(b"pencil "));
        assert!(!text.contains("pencil"));
    }

    #[test]
    fn a_password_fits_as_typed_and_from_version_2_as_prepared() {
        let (typed, prepared) = ("cafe\u{301}\u{a0}\u{2168}".as_bytes(), "caf\u{e9} IX".as_bytes());
        let mut verifier = Verifier::try_from(String::from(Verifier::new(typed, b"uid"))).unwrap();
        assert_eq!([typed, prepared, b"cafe IX"].map(|it| verifier.accepts(it)), [true, true, false]);
        let fingerprint = verifier.fingerprint();
        verifier.fit_for(ClusterVersion::FIRST);
        assert_eq!([typed, prepared].map(|it| verifier.accepts(it)), [true, false]);
        assert_ne!(verifier.fingerprint(), fingerprint);
        assert_eq!(String::from(verifier).matches('$').count(), 2);
        assert!(Verifier::new("\u{1f511}\t".as_bytes(), b"uid").accepts("\u{1f511}\t".as_bytes()));
    }

    #[test]
    fn two_passwords_fit_whether_or_not_they_share_a_salt() {
        for seed in [b"uid", b"far"] {
            let both = Verifier::new(b"new", b"uid").or(&Verifier::new(b"old", seed));
            assert_eq!([b"new", b"old", b"odd"].map(|it| both.accepts(it)), [true, true, false]);
        }
    }

    #[test]
    fn a_plain_password_is_not_a_verifier() {
        assert!(serde_json::from_str::<Verifier>(r#""pencil""#).is_err());
    }
}
