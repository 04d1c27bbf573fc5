//! An OpenID Connect issuer in a Broker's spec.

use std::path::PathBuf;

use moorline_model::{IssuerSettings, MAX_ISSUER_NAME_BYTES, PUBLIC_KEY_ALGORITHMS, SHARED_SECRET_ALGORITHMS};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::bounds::{MAX_NAME_BYTES, MAX_URL_BYTES};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OidcIssuer {
    /// What ClientProfiles call it.
    #[schemars(length(min = 1, max = MAX_ISSUER_NAME_BYTES), pattern(crate::NAMESPACE_FORM))]
    pub name: String,
    /// The iss of its tokens, such as https://login.example.com. By default its keys are discovered there.
    #[schemars(length(min = 1, max = MAX_URL_BYTES))]
    issuer: String,
    /// What a token's aud has to contain. Give each broker its own.
    #[schemars(length(min = 1, max = MAX_URL_BYTES))]
    audience: String,
    /// Where its JWK Set is, for an issuer that has no discovery document.
    #[schemars(length(max = MAX_URL_BYTES), pattern("^https://"))]
    keys_url: Option<String>,
    /// A Secret with its JWK Set. Nothing is fetched then, and the pods follow the Secret.
    pub keys_secret_ref: Option<SecretKey>,
    /// A Secret with the CA of its HTTPS certificate, as PEM. The default is Mozilla's list.
    pub ca_secret_ref: Option<SecretKey>,
    /// The default is all that have public keys. HS256, HS384 and HS512 need keysSecretRef.
    #[schemars(extend("items" = {"type": "string", "enum": ([&PUBLIC_KEY_ALGORITHMS[..], &SHARED_SECRET_ALGORITHMS].concat())}))]
    algorithms: Option<Vec<String>>,
    /// The claim that names a token's holder in the audit trail, such as email. The default is sub.
    #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
    user_claim: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// The Secret's name, in the Broker's namespace.
    #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
    pub name: String,
    /// The key within the Secret.
    #[schemars(length(min = 1, max = MAX_NAME_BYTES))]
    pub key: String,
}

impl OidcIssuer {
    /// The files are where its two Secrets would be mounted.
    pub fn to_model(&self, keys_file: PathBuf, ca_file: PathBuf) -> IssuerSettings {
        IssuerSettings {
            name: self.name.clone(),
            issuer: self.issuer.clone(),
            audience: self.audience.clone(),
            keys_url: self.keys_url.clone(),
            keys_file: self.keys_secret_ref.as_ref().map(|_| keys_file),
            ca_file: self.ca_secret_ref.as_ref().map(|_| ca_file),
            algorithms: self.algorithms.clone().unwrap_or_default(),
            user_claim: self.user_claim.clone(),
            service_accounts: false,
        }
    }
}

/// What the schema cannot say. A pod would refuse to start with any of these faults.
pub fn check_issuers(issuers: &[OidcIssuer]) -> Result<(), Invalid> {
    for (position, issuer) in issuers.iter().enumerate() {
        let invalid = |why: String| Invalid::new(format!("spec.oidcIssuers[{position}]"), why);
        issuer.to_model(PathBuf::new(), PathBuf::new()).check().map_err(invalid)?;
        if issuers[..position].iter().any(|earlier| earlier.name == issuer.name) {
            return Err(invalid(format!("another issuer has the name {}", issuer.name)));
        }
        let url = issuer.keys_url.as_ref().unwrap_or(&issuer.issuer);
        let is_url = url.len() > "https://".len() && url.starts_with("https://") && !url.contains(char::is_whitespace);
        if issuer.keys_secret_ref.is_none() && !is_url {
            return Err(invalid(format!(
                "its keys cannot be fetched from {url:?}: give an https:// URL, or keysSecretRef"
            )));
        }
    }
    Ok(())
}
