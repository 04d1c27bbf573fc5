//! A token that has been verified, and the rules that it satisfies.

use moorline_model::{IssuerSettings, OidcRule};
use ring::digest::{SHA256, digest};
use serde_json::{Map, Value, json};

use crate::limits::MAX_SUBJECT_BYTES;

pub(crate) const SERVICE_ACCOUNT_PREFIX: &str = "system:serviceaccount:";

#[derive(Debug)]
pub struct Token {
    /// The name that the broker has for its issuer.
    pub issuer: String,
    /// Who holds it, by the issuer's `userClaim`. It is empty if the token does not say.
    pub subject: String,
    /// A digest of its issuer and of the claims that identify its user, which a `userClaim` need not do.
    pub holder: [u8; 32],
    pub expires_unix_ms: u64,
    names_service_account: bool,
    claims: Map<String, Value>,
}

impl Token {
    pub(crate) fn new(issuer: &IssuerSettings, claims: Map<String, Value>, expires_unix_ms: u64) -> Self {
        let names = issuer.user_claim.as_deref().into_iter().chain(["sub", "client_id"]);
        let subject = names.filter_map(|name| claim(&claims, name)?.as_str()).next().unwrap_or_default();
        let subject = subject[..subject.floor_char_boundary(MAX_SUBJECT_BYTES)].to_owned();
        let identity = json!([issuer.name, claims.get("sub").or(claims.get("client_id"))]).to_string();
        let holder = digest(&SHA256, identity.as_bytes()).as_ref().try_into().expect("SHA-256 gives 32 bytes");
        let names_service_account = issuer.service_accounts;
        Self { issuer: issuer.name.clone(), subject, holder, expires_unix_ms, names_service_account, claims }
    }

    /// Its namespace and its name. Only an issuer that is a Kubernetes cluster is believed in this.
    pub fn service_account(&self) -> Option<(&str, &str)> {
        let subject = self.claims.get("sub").filter(|_| self.names_service_account)?.as_str()?;
        subject.strip_prefix(SERVICE_ACCOUNT_PREFIX)?.split_once(':')
    }

    pub fn satisfies(&self, rule: &OidcRule) -> bool {
        let has = |(name, wanted): (&String, &String)| match claim(&self.claims, name) {
            Some(Value::Array(values)) => values.iter().any(|value| equals(value, wanted)),
            // RFC 8693 writes this list as one string.
            Some(Value::String(scopes)) if name == "scope" || name == "scp" => scopes.split(' ').any(|it| it == wanted),
            Some(value) => equals(value, wanted),
            None => false,
        };
        rule.issuer == self.issuer && !rule.claims.is_empty() && rule.claims.iter().all(has)
    }
}

/// The claim of that very name, or else the one that its dots lead to.
fn claim<'a>(claims: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    let nested = |(dot, _)| claim(claims.get(&name[..dot])?.as_object()?, &name[dot + 1..]);
    claims.get(name).or_else(|| name.match_indices('.').find_map(nested))
}

fn equals(value: &Value, wanted: &str) -> bool {
    match value {
        Value::String(text) => text == wanted,
        Value::Bool(_) | Value::Number(_) => wanted.parse::<Value>().is_ok_and(|wanted| wanted == *value),
        Value::Null | Value::Array(_) | Value::Object(_) => false,
    }
}
