//! Who a client is, and what it may do.

use moorline_model::{CreateRights, Error, ProfileLimits, ProfileSpec, Templates, Verifier};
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
    pub password: Option<Verifier>,
    pub common_name: Option<String>,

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
        let ProfileSpec { create, templates, anonymous, password, common_name, limits, .. } = spec;

        Self { namespace, name, create, templates, anonymous, password, common_name, limits, publish, consume }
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
        name => format!("the ClientProfile {name:?} has been removed"),
    })
}
