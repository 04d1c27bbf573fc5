//! An issuer's keys, and the checks that make a token one of its own.

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, Validation, dangerous};
use moorline_model::IssuerSettings;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::limits::{CLOCK_SKEW_MS, MAX_KEYS, MAX_TOKEN_BYTES};
use crate::signatures;
use crate::token::{SERVICE_ACCOUNT_PREFIX, Token};

/// Why a token is refused. None quotes the token, so these are safe to log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the token is malformed, not signed, or longer than {MAX_TOKEN_BYTES} bytes")]
    Malformed,
    #[error("the broker does not trust the token's issuer")]
    Issuer,
    #[error("the broker has not been able to read the keys of the token's issuer")]
    NoKeys,
    #[error("the token's algorithm is not among those of its issuer")]
    Algorithm,
    #[error("no key of the token's issuer has signed it")]
    Signature,
    #[error("the token's audience is not this broker")]
    Audience,
    #[error("the token has no time of expiry")]
    NoExpiry,
    #[error("the token has expired")]
    Expired,
    #[error("the token is not valid yet")]
    Early,
}

/// What a token says of itself. It only selects the keys to check it with.
pub struct Unverified {
    text: String,
    algorithm: Algorithm,
    key_id: Option<String>,
    pub issuer: String,
    subject: String,
}

impl Unverified {
    pub fn parse(text: &str) -> Result<Self, Fault> {
        #[derive(Deserialize)]
        struct Claims {
            #[serde(default)]
            iss: String,
            #[serde(default)]
            sub: String,
        }
        // A file that holds a token often ends with a newline.
        let text = Some(text.trim()).filter(|text| text.len() <= MAX_TOKEN_BYTES).ok_or(Fault::Malformed)?;
        let read = dangerous::insecure_decode::<Claims>(text).map_err(|_| Fault::Malformed)?;
        let (algorithm, key_id, Claims { iss, sub }) = (read.header.alg, read.header.kid, read.claims);
        Ok(Self { text: text.to_owned(), algorithm, key_id, issuer: iss, subject: sub })
    }

    pub fn names_service_account(&self) -> bool {
        self.subject.starts_with(SERVICE_ACCOUNT_PREFIX)
    }
}

pub struct Keys {
    /// The `iss` of the tokens that they sign.
    pub issuer: String,
    keys: Vec<Key>,
}

struct Key {
    id: Option<String>,
    /// Set if the key is for this one alone.
    algorithm: Option<String>,
    key: DecodingKey,
}

impl Keys {
    /// Reads a JWK Set (RFC 7517). As that asks, a key that is not understood is left out.
    pub fn new(issuer: String, set: &Value) -> Result<Self, String> {
        signatures::install();
        let listed = set["keys"].as_array().ok_or("it is not a JWK Set, which is an object with a list of `keys`")?;
        let read = |json: &Value| {
            let jwk = Jwk::deserialize(json).ok()?;
            let signs = jwk.common.public_key_use.as_ref().is_none_or(|purpose| *purpose == PublicKeyUse::Signature);
            let key = DecodingKey::from_jwk(&jwk).ok().filter(|_| signs)?;
            Some(Key { id: jwk.common.key_id, algorithm: json["alg"].as_str().map(str::to_owned), key })
        };
        let keys: Vec<_> = listed.iter().filter_map(read).collect();
        match keys.len() {
            0 => Err("it has no RSA, EC, Ed25519 or symmetric key for signatures".to_owned()),
            count if count > MAX_KEYS => Err(format!("it has {count} keys, and the limit is {MAX_KEYS}")),
            _ => Ok(Self { issuer, keys }),
        }
    }

    pub fn verify(&self, settings: &IssuerSettings, token: &Unverified, unix_ms: u64) -> Result<Token, Fault> {
        if !settings.allows_algorithm(&name_of(token.algorithm)) {
            return Err(Fault::Algorithm);
        }
        let mut validation = Validation::new(token.algorithm);
        validation.set_issuer(&[&self.issuer]);
        validation.set_audience(&[&settings.audience]);
        validation.set_required_spec_claims(&["iss", "aud", "exp"]);
        // The library would read the system's clock.
        validation.validate_exp = false;
        let decode = |key: &Key| jsonwebtoken::decode::<Map<String, Value>>(&token.text, &key.key, &validation);
        let mut signed = self.fitting(token).map(decode).map(|outcome| outcome.map_err(|error| fault_of(error.kind())));
        let claims = signed.find(|it| !matches!(it, Err(Fault::Signature))).unwrap_or(Err(Fault::Signature))?.claims;

        let time_ms = |name| claims.get(name).map(|time| time.as_f64().map(|seconds| (seconds * 1000.0) as u64));
        let expires_unix_ms = time_ms("exp").flatten().ok_or(Fault::NoExpiry)?;
        match time_ms("nbf") {
            _ if expires_unix_ms <= unix_ms => Err(Fault::Expired),
            Some(None) => Err(Fault::Malformed),
            Some(Some(starts)) if starts > unix_ms + CLOCK_SKEW_MS => Err(Fault::Early),
            _ => Ok(Token::new(settings, claims, expires_unix_ms)),
        }
    }

    fn fitting(&self, token: &Unverified) -> impl Iterator<Item = &Key> {
        self.keys.iter().filter(|key| {
            key.key.family() == token.algorithm.family()
                && key.algorithm.as_ref().is_none_or(|only| *only == name_of(token.algorithm))
                && key.id.as_ref().zip(token.key_id.as_ref()).is_none_or(|(own, named)| own == named)
        })
    }
}

fn name_of(algorithm: Algorithm) -> String {
    format!("{algorithm:?}")
}

fn fault_of(error: &ErrorKind) -> Fault {
    match error {
        ErrorKind::InvalidSignature => Fault::Signature,
        ErrorKind::InvalidIssuer => Fault::Issuer,
        ErrorKind::InvalidAudience => Fault::Audience,
        ErrorKind::MissingRequiredClaim(name) if name == "aud" => Fault::Audience,
        ErrorKind::MissingRequiredClaim(name) if name == "exp" => Fault::NoExpiry,
        ErrorKind::MissingRequiredClaim(_) => Fault::Issuer,
        _ => Fault::Malformed,
    }
}
