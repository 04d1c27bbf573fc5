use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Policy, Verifier};

/// Long enough for a changed Secret to reach the pods that mount it, and for those that do not to be replaced.
const DEFAULT_PASSWORD_OVERLAP_MS: u64 = 15 * 60_000;

/// Who a client is and what it may do. What is not listed is denied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ProfileSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<Verifier>,
    /// The common name of the client certificates that log in as this profile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub common_name: Option<String>,
    /// Clients that give no name get this profile.
    pub anonymous: bool,
    /// Patterns such as `queue://orders*`, `topic://orders/>` or `#P2P/>`.
    pub publish: Vec<String>,
    pub consume: Vec<String>,
    pub create: CreateRights,
    pub templates: Templates,
    #[serde(skip_serializing_if = "ProfileLimits::is_empty")]
    pub limits: ProfileLimits,
    // These are since version 2.
    /// The ServiceAccount, in the profile's namespace, whose tokens log in as it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oidc: Option<OidcRule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admin: Option<AdminAccess>,
    /// How long a password still logs in once it is replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password_overlap_ms: Option<u64>,
    /// Only the coordinator sets it, and it is in no listing or backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_password: Option<PreviousPassword>,
}

impl ProfileSpec {
    /// The name of a setting here that needs cluster version 2, if there is one.
    pub fn setting_of_second_version(&self) -> Option<&'static str> {
        let settings = [
            ("authentication.serviceAccount", self.service_account.is_some()),
            ("authentication.oidc", self.oidc.is_some()),
            ("authentication.passwordOverlap", self.password_overlap_ms.is_some()),
            ("admin", self.admin.is_some()),
        ];
        settings.into_iter().find_map(|(name, is_set)| is_set.then_some(name))
    }

    /// Notes the password that this version replaces, or keeps the one that the earlier version had replaced.
    pub fn follow(&mut self, earlier: &Self, unix_ms: u64) {
        // The end of an overlap that is under way can be brought forward, and never put off.
        let overlap_ms = self.password_overlap_ms.unwrap_or(DEFAULT_PASSWORD_OVERLAP_MS);
        let previous = match (&self.password, &earlier.password) {
            (Some(new), Some(old)) if new == old => earlier.previous_password.clone(),
            (Some(_), Some(old)) => {
                Some(PreviousPassword { verifier: old.clone(), replaced_unix_ms: unix_ms, overlap_ms })
            }
            _ => None,
        };
        self.previous_password =
            previous.map(|it| PreviousPassword { overlap_ms: overlap_ms.min(it.overlap_ms), ..it });
    }
}

/// What a profile may do with its namespace through the admin API. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum AdminAccess {
    View,
    Operate,
}

/// Takes the tokens of an issuer that have all these claims.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OidcRule {
    /// The broker's name for it.
    pub issuer: String,
    pub claims: BTreeMap<String, String>,
}

impl OidcRule {
    /// Whether every token that this rule takes is one that the other takes.
    pub fn implies(&self, other: &Self) -> bool {
        self.issuer == other.issuer && other.claims.iter().all(|(name, value)| self.claims.get(name) == Some(value))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PreviousPassword {
    pub verifier: Verifier,
    pub replaced_unix_ms: u64,
    pub overlap_ms: u64,
}

impl PreviousPassword {
    pub fn ends_unix_ms(&self) -> u64 {
        self.replaced_unix_ms.saturating_add(self.overlap_ms)
    }
}

/// Limits for all of a profile's clients together, over all pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ProfileLimits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_connections: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_links: Option<u64>,
    /// The queues and subscriptions that its clients have created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_endpoints: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_message_bytes: Option<u64>,
    /// Messages a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub publish_rate: Option<u64>,
}

impl ProfileLimits {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct CreateRights {
    pub queues: bool,
    pub topic_endpoints: bool,
    pub topics: bool,
    pub temporary: bool,
    pub on_publish: bool,
}

/// Settings for what a profile's clients create.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Templates {
    pub queue: Policy,
    pub topic_endpoint: Policy,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(earlier: &ProfileSpec, password: Option<&str>, overlap_ms: Option<u64>, unix_ms: u64) -> ProfileSpec {
        let password = password.map(|text| Verifier::new(text.as_bytes(), b"uid"));
        let mut spec = ProfileSpec { password, password_overlap_ms: overlap_ms, ..ProfileSpec::default() };
        spec.follow(earlier, unix_ms);
        spec
    }

    fn end(spec: &ProfileSpec) -> Option<u64> {
        spec.previous_password.as_ref().map(PreviousPassword::ends_unix_ms)
    }

    #[test]
    fn only_the_last_password_overlaps_and_no_edit_revives_it() {
        let first = after(&ProfileSpec::default(), Some("a"), None, 0);
        let second = after(&first, Some("b"), None, 1000);
        assert_eq!((end(&first), end(&second)), (None, Some(901_000)));
        assert_eq!(after(&second, Some("b"), None, 5000), second);

        let cut_short = after(&second, Some("b"), Some(0), 5000);
        assert_eq!((end(&cut_short), end(&after(&cut_short, Some("b"), None, 6000))), (Some(1000), Some(1000)));
        assert_eq!(after(&second, Some("c"), None, 5000).previous_password.map(|it| it.verifier), second.password);
        assert_eq!(end(&after(&second, None, None, 5000)), None);
    }
}
