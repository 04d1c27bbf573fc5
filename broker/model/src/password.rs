use std::fmt;
use std::num::NonZeroU32;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};

const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
/// Keeps one login from costing more than a fraction of a second.
const MAX_ITERATIONS: u32 = 1_000_000;
const SALT_BYTES: usize = 16;

/// What the broker keeps instead of a password: the SCRAM-SHA-256 keys of RFC 5802, written as in RFC 5803.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Verifier {
    iterations: NonZeroU32,
    salt: Vec<u8>,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

impl Verifier {
    /// The salt comes from `seed`, which should be unique to the profile. The same password and seed give the same
    /// verifier, so applying a profile again changes nothing.
    pub fn new(password: &[u8], seed: &[u8]) -> Self {
        Self::derive(&prepared(password), &salt_from(seed), ITERATIONS)
    }

    /// Stands in for a user who does not exist. It looks and costs like any other, and no password fits it.
    pub fn decoy(seed: &[u8]) -> Self {
        let no_key = vec![0; digest::SHA256_OUTPUT_LEN];
        Self { iterations: ITERATIONS, salt: salt_from(seed), stored_key: no_key.clone(), server_key: no_key }
    }

    /// The salt and the iteration count, as a SCRAM server's first message ends with them.
    pub fn scram_parameters(&self) -> String {
        format!("s={},i={}", STANDARD.encode(&self.salt), self.iterations)
    }

    /// Checks a SCRAM client's proof over the exchange's `AuthMessage`, and returns the server's signature.
    pub fn check_proof(&self, exchange: &[u8], proof: &[u8]) -> Option<Vec<u8>> {
        let sign = |key: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), exchange);
        let client_key: Vec<_> = proof.iter().zip(sign(&self.stored_key).as_ref()).map(|(a, b)| a ^ b).collect();
        let fits = self.has_stored_key(digest::digest(&digest::SHA256, &client_key).as_ref());
        (fits && proof.len() == client_key.len()).then(|| sign(&self.server_key).as_ref().to_vec())
    }

    /// Takes milliseconds: call it off the I/O threads.
    pub fn accepts(&self, password: &[u8]) -> bool {
        let fits =
            |password: &[u8]| self.has_stored_key(&Self::derive(password, &self.salt, self.iterations).stored_key);
        // A verifier that is stored, or was made elsewhere, may be of the password as it was typed.
        let prepared = prepared(password);
        fits(&prepared) || (prepared != password && fits(password))
    }

    /// Comparing through a MAC takes the same time wherever the keys differ.
    fn has_stored_key(&self, offered: &[u8]) -> bool {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &self.salt);
        hmac::verify(&key, offered, hmac::sign(&key, &self.stored_key).as_ref()).is_ok()
    }

    /// Tells verifiers apart without giving a guesser anything to test against, since the salt is left out.
    pub fn fingerprint(&self) -> String {
        STANDARD.encode(&digest::digest(&digest::SHA256, &self.stored_key).as_ref()[..12])
    }

    fn derive(password: &[u8], salt: &[u8], iterations: NonZeroU32) -> Self {
        let mut salted = [0; digest::SHA256_OUTPUT_LEN];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, salt, password, &mut salted);
        let key = hmac::Key::new(hmac::HMAC_SHA256, &salted);
        Self {
            iterations,
            salt: salt.to_vec(),
            stored_key: digest::digest(&digest::SHA256, hmac::sign(&key, b"Client Key").as_ref()).as_ref().to_vec(),
            server_key: hmac::sign(&key, b"Server Key").as_ref().to_vec(),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let (parameters, keys) = text.strip_prefix("SCRAM-SHA-256$")?.split_once('$')?;
        let ((iterations, salt), (stored_key, server_key)) = (parameters.split_once(':')?, keys.split_once(':')?);
        let key = |text| STANDARD.decode(text).ok().filter(|key| key.len() == digest::SHA256_OUTPUT_LEN);
        Some(Self {
            iterations: iterations.parse().ok().filter(|count: &NonZeroU32| count.get() <= MAX_ITERATIONS)?,
            salt: STANDARD.decode(salt).ok()?,
            stored_key: key(stored_key)?,
            server_key: key(server_key)?,
        })
    }
}

/// The password in a Secret's value, which may have been made from a file with a byte-order mark.
pub fn password_in(value: Vec<u8>) -> Vec<u8> {
    crate::text::decode(&value).map_or(value, String::into_bytes)
}

/// SASLprep (RFC 4013), as a SCRAM client applies it. A password that it cannot take stays as it is.
fn prepared(password: &[u8]) -> Vec<u8> {
    let prepared = str::from_utf8(password).ok().and_then(|text| stringprep::saslprep(text).ok());
    prepared.filter(|text| !text.is_empty()).map_or(password.to_vec(), |text| text.as_bytes().to_vec())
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
        let [salt, stored, server] =
            [verifier.salt, verifier.stored_key, verifier.server_key].map(|v| STANDARD.encode(v));
        format!("SCRAM-SHA-256${}:{salt}${stored}:{server}", verifier.iterations)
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
    fn a_password_is_prepared_as_scram_clients_do() {
        let typed = "cafe\u{301}\u{a0}\u{2168}";
        let verifier = Verifier::new(typed.as_bytes(), b"uid");
        assert_eq!(verifier, Verifier::derive("caf\u{e9} IX".as_bytes(), &salt_from(b"uid"), ITERATIONS));
        assert!(verifier.accepts(typed.as_bytes()) && !verifier.accepts(b"cafe IX"));
        assert!(Verifier::derive(typed.as_bytes(), b"salt", ITERATIONS).accepts(typed.as_bytes()));
        assert!(Verifier::new("\u{1f511}\t".as_bytes(), b"uid").accepts("\u{1f511}\t".as_bytes()));
    }

    #[test]
    fn a_plain_password_is_not_a_verifier() {
        assert!(serde_json::from_str::<Verifier>(r#""pencil""#).is_err());
    }
}
