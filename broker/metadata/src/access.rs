//! Who a client is, and what it may do.

use moorline_model::{
    AdminAccess, CreateRights, Error, OidcRule, PreviousPassword, ProfileLimits, ProfileSpec, Templates, Verifier,
};
use moorline_routing::{Pattern, Rights};
use serde::{Deserialize, Serialize};

pub struct Profile {
    pub namespace: String,
    /// Empty for the profile of an open broker.
    pub name: String,
    pub create: CreateRights,
    pub templates: Templates,
    pub limits: ProfileLimits,
    pub anonymous: bool,
    pub common_name: Option<String>,
    pub service_account: Option<String>,
    pub oidc: Option<OidcRule>,
    pub admin: Option<AdminAccess>,

    password: Option<Verifier>,
    previous_password: Option<PreviousPassword>,
    publish: Rights,
    consume: Rights,
}

/// What a client showed to log in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proof {
    Nothing,
    Password,
    Certificate {
        common_name: String,
    },
    /// The admin API vouches for it.
    Admin,
    Token(Box<TokenProof>),
}

/// What is kept of a token. Its claims are not, as they can be large.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenProof {
    pub rule: TokenRule,
    /// Who holds it, as its issuer says.
    pub subject: String,
    /// Equal for all tokens of one user.
    pub holder: [u8; 32],
    pub expires_unix_ms: u64,
}

/// The setting by which a profile took a token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TokenRule {
    ServiceAccount(String),
    Oidc(OidcRule),
}

impl Proof {
    pub fn token(&self) -> Option<&TokenProof> {
        if let Self::Token(token) = self { Some(token) } else { None }
    }
}

/// A right that a link or a message takes, by what its address resolved to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Need {
    PublishToQueue(String),
    PublishToTopic(String),
    ConsumeQueue(String),
    Subscribe(Pattern),
    OwnTemporary,
}

impl Need {
    pub fn subscribe(topic: &str) -> Result<Self, Error> {
        Pattern::parse(topic).map(Self::Subscribe).map_err(|error| Error::invalid(format!("bad topic: {error}")))
    }
}

impl Profile {
    pub fn new(namespace: String, name: String, spec: ProfileSpec) -> Self {
        // Resources are validated before they are stored. Should a later version be stricter, it denies.
        let rights = |patterns| Rights::parse(patterns).unwrap_or_default();
        let (publish, consume) = (rights(&spec.publish), rights(&spec.consume));
        Self {
            namespace,
            name,
            create: spec.create,
            templates: spec.templates,
            limits: spec.limits,
            anonymous: spec.anonymous,
            common_name: spec.common_name,
            service_account: spec.service_account,
            oidc: spec.oidc,
            admin: spec.admin,
            password: spec.password,
            previous_password: spec.previous_password,
            publish,
            consume,
        }
    }

    /// What a password has to fit at this time, and until when at most that holds.
    pub fn verifier(&self, unix_ms: u64) -> Option<(Verifier, u64)> {
        let current = self.password.as_ref()?;
        Some(match self.previous_password.as_ref().filter(|previous| unix_ms < previous.ends_unix_ms()) {
            Some(previous) => (current.or(&previous.verifier), previous.ends_unix_ms()),
            None => (current.clone(), u64::MAX),
        })
    }

    pub fn takes_tokens(&self) -> bool {
        self.service_account.is_some() || self.oidc.is_some()
    }

    pub fn with_every_right(namespace: String) -> Self {
        let create =
            CreateRights { queues: true, topic_endpoints: true, topics: true, temporary: true, on_publish: true };
        let (publish, consume) = (Rights::everything(), Rights::everything());
        Self {
            publish,
            consume,
            ..Self::new(namespace, String::new(), ProfileSpec { create, anonymous: true, ..Default::default() })
        }
    }

    /// Whether a client that logged in this way may stay. A new password ends no connection, so that it can be rolled out.
    pub fn check_proof(&self, proof: &Proof) -> Result<(), Error> {
        let (holds, what) = match proof {
            Proof::Admin => return Ok(()),
            Proof::Nothing => (self.anonymous, "anonymous clients"),
            Proof::Password => (self.password.is_some(), "a password"),
            Proof::Certificate { common_name } => (self.common_name.as_ref() == Some(common_name), "this certificate"),
            Proof::Token(token) => match &token.rule {
                TokenRule::ServiceAccount(name) => (self.service_account.as_ref() == Some(name), "this ServiceAccount"),
                TokenRule::Oidc(rule) => (self.oidc.as_ref().is_some_and(|own| rule.implies(own)), "this token"),
            },
        };
        if holds {
            Ok(())
        } else {
            Err(Error::unauthorized(format!("the ClientProfile {:?} no longer takes {what}", self.name)))
        }
    }

    pub fn check(&self, need: &Need) -> Result<(), Error> {
        let (allowed, list, scheme, name) = match need {
            Need::PublishToQueue(name) => (self.publish.allows_queue(name), "publish", "queue", name.as_str()),
            Need::PublishToTopic(name) => (self.publish.allows_topic(name), "publish", "topic", name.as_str()),
            Need::ConsumeQueue(name) => (self.consume.allows_queue(name), "consume", "queue", name.as_str()),
            Need::Subscribe(topic) => (self.consume.allows_subscription(topic), "consume", "topic", topic.as_str()),
            Need::OwnTemporary => return self.check_create(self.create.temporary, "temporary"),
        };
        if allowed {
            return Ok(());
        }
        let profile = &self.name;
        Err(Error::unauthorized(format!(
            "no pattern under `{list}` in the ClientProfile {profile:?} covers {scheme}://{name}"
        )))
    }

    pub fn check_create(&self, allowed: bool, right: &str) -> Result<(), Error> {
        let missing =
            || Error::unauthorized(format!("the ClientProfile {:?} needs `create.{right}` for this", self.name));
        if allowed { Ok(()) } else { Err(missing()) }
    }
}

pub fn profile_removed(name: &str) -> Error {
    Error::unauthorized(match name {
        "" => "the broker now has a ClientProfile, so clients have to log in".to_owned(),
        name => format!(
            "the ClientProfile {name:?} has been removed from the broker. If it still exists, its status says why"
        ),
    })
}
