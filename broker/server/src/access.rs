//! Who a client is, and what it may do.

use std::sync::{Arc, LazyLock};

use moorline_amqp::{Credentials, Error};
use moorline_model::{CreateRights, ProfileSpec, Templates, Verifier};
use moorline_routing::{Pattern, Rights};

use crate::broker::Broker;
use crate::refusal::{invalid, unauthorized};

/// Checked when the name is unknown, so that the time taken does not tell which names exist.
static DECOY: LazyLock<Verifier> = LazyLock::new(|| Verifier::new(b"", b"decoy"));

pub(crate) struct Profile {
    pub namespace: String,
    /// Empty for the profile of an open broker.
    pub name: String,
    pub create: CreateRights,
    pub templates: Templates,
    pub anonymous: bool,
    password: Option<Verifier>,
    publish: Rights,
    consume: Rights,
}

/// A right that a link or a message takes, by what its address resolved to.
#[derive(Clone, Debug)]
pub(crate) enum Need {
    PublishToQueue(String),
    PublishToTopic(String),
    ConsumeQueue(String),
    Subscribe(Pattern),
    OwnTemporary,
}

impl Need {
    pub fn subscribe(topic: &str) -> Result<Self, Error> {
        Pattern::parse(topic).map(Self::Subscribe).map_err(|error| invalid(format!("bad topic: {error}")))
    }
}

impl Profile {
    pub fn new(namespace: String, name: String, spec: ProfileSpec) -> Self {
        // Resources are validated before they are stored. Should a later version be stricter, it denies.
        let rights = |patterns| Rights::parse(patterns).unwrap_or_default();
        let (publish, consume) = (rights(&spec.publish), rights(&spec.consume));
        let ProfileSpec { create, templates, anonymous, password, .. } = spec;
        Self { namespace, name, create, templates, anonymous, password, publish, consume }
    }

    pub fn with_every_right(namespace: String) -> Self {
        let create =
            CreateRights { queues: true, topic_endpoints: true, topics: true, temporary: true, on_publish: true };
        let (publish, consume) = (Rights::everything(), Rights::everything());
        Self { publish, consume, ..Self::new(namespace, String::new(), ProfileSpec { create, ..Default::default() }) }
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
        Err(unauthorized(format!(
            "no pattern under `{list}` in the ClientProfile {profile:?} covers {scheme}://{name}"
        )))
    }

    pub fn check_create(&self, allowed: bool, right: &str) -> Result<(), Error> {
        let missing = || unauthorized(format!("the ClientProfile {:?} needs `create.{right}` for this", self.name));
        if allowed { Ok(()) } else { Err(missing()) }
    }
}

/// The profile that these credentials log in as.
pub(crate) async fn log_in(broker: &Broker, credentials: Credentials) -> Option<Arc<Profile>> {
    let (profile, password) = {
        let directory = broker.directory.read();
        match (directory.open_profile(), credentials) {
            (Some(anyone), _) => return Some(anyone),
            (None, Credentials::Anonymous | Credentials::NoSasl) => return directory.anonymous_profile(),
            (None, Credentials::Plain { user, password }) => {
                let (name, namespace) = user.rsplit_once('@').unwrap_or((&user, &broker.namespace));
                (directory.profile(namespace, name), password)
            }
        }
    };
    let _turn = broker.hashing.acquire().await.ok()?;
    let verify = move || {
        let verifier = profile.as_ref().and_then(|profile| profile.password.as_ref());
        let accepted = verifier.unwrap_or(&DECOY).accepts(password.as_bytes()) && verifier.is_some();
        profile.filter(|_| accepted)
    };
    tokio::task::spawn_blocking(verify).await.ok()?
}
