//! The issuers whose tokens a broker trusts. Only the broker's owner lists them.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The broker's name for the cluster that it runs in.
pub const KUBERNETES_ISSUER: &str = "kubernetes";
pub const PUBLIC_KEY_ALGORITHMS: [&str; 9] =
    ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "EdDSA"];
pub const SHARED_SECRET_ALGORITHMS: [&str; 3] = ["HS256", "HS384", "HS512"];
pub const MAX_ISSUER_NAME_BYTES: usize = 40;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct IssuerSettings {
    /// What ClientProfiles call it.
    pub name: String,
    /// The `iss` of its tokens. Unless the keys are given, they are discovered from this URL.
    pub issuer: String,
    pub audience: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys_url: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys_file: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<PathBuf>,
    /// Empty means all that have public keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub algorithms: Vec<String>,
    /// The claim that names a token's holder, in place of `sub`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user_claim: Option<String>,
    /// It is a Kubernetes cluster, whose ServiceAccounts profiles may name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub service_accounts: bool,
}

impl IssuerSettings {
    /// The cluster that the broker runs in. Its API server says what its `iss` is.
    pub fn of_own_cluster(audience: String) -> Self {
        Self { name: KUBERNETES_ISSUER.to_owned(), audience, service_accounts: true, ..Self::default() }
    }

    pub fn is_own_cluster(&self) -> bool {
        self.issuer.is_empty()
    }

    pub fn allows_algorithm(&self, name: &str) -> bool {
        match self.algorithms.is_empty() {
            true => PUBLIC_KEY_ALGORITHMS.contains(&name),
            false => self.algorithms.iter().any(|listed| listed == name),
        }
    }

    /// Says what is wrong with an issuer that a person has written.
    pub fn check(&self) -> Result<(), String> {
        let Self { name, issuer, audience, keys_url, keys_file, ca_file, algorithms, .. } = self;
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        let is_known =
            |name: &&String| [&PUBLIC_KEY_ALGORITHMS[..], &SHARED_SECRET_ALGORITHMS].concat().contains(&&***name);
        let shares_secret = SHARED_SECRET_ALGORITHMS.iter().any(|name| self.allows_algorithm(name));
        if !(1..=MAX_ISSUER_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_plain) {
            Err(format!("name must have 1 to {MAX_ISSUER_NAME_BYTES} lower-case letters, digits and hyphens"))
        } else if name == KUBERNETES_ISSUER {
            Err(format!("the name {KUBERNETES_ISSUER} is that of the broker's own cluster: choose another"))
        } else if issuer.is_empty() || audience.is_empty() {
            Err("issuer and audience cannot be empty".to_owned())
        } else if let Some(unknown) = algorithms.iter().find(|name| !is_known(name)) {
            let (public, shared) = (PUBLIC_KEY_ALGORITHMS.join(", "), SHARED_SECRET_ALGORITHMS.join(", "));
            Err(format!("the algorithm {unknown:?} is none of {public}, {shared}"))
        } else if keys_file.is_some() && (keys_url.is_some() || ca_file.is_some()) {
            Err("keys that are given are not fetched: remove them, or remove keysUrl and the CA".to_owned())
        } else if shares_secret && keys_file.is_none() {
            Err("anyone could sign with a secret that is published: give the keys, or remove the HS algorithms".into())
        } else {
            Ok(())
        }
    }
}

/// Whether it looks like a JSON Web Token, whose header always starts with `{"`.
pub fn is_token(secret: &str) -> bool {
    secret.starts_with("eyJ") && secret.split('.').count() == 3
}
