//! How long a queue lasts. Every way of creating one says it with a [`Lifetime`], and every question about it asks that.

use moorline_model::is_memory;
use moorline_queue::PipelineId;
use moorline_routing::TEMPORARY_QUEUE_PREFIX;
use serde::{Deserialize, Serialize};

use super::exchanges::Managed;
use super::record::{Creation, QueueName, QueueRecord};

/// The default lasts until it is deleted. A queue ends as soon as one of the rules says so.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lifetime {
    pub storage: Storage,
    /// It ends with this connection, which has it to itself.
    pub owner: Option<PipelineId>,
    /// It ends with its last consumer, once it has had one.
    pub ends_with_consumers: bool,
    /// It ends after this long without a consumer.
    pub expires_ms: Option<u64>,
    pub policy: Option<LifetimePolicy>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Storage {
    #[default]
    Durable,
    /// In a data group, until every pod has restarted.
    Transient,
    /// In one pod's memory group.
    Memory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LifetimePolicy {
    pub ending: Ending,
    /// How long the ending has to hold.
    pub timeout_seconds: u32,
}

/// AMQP's lifetime policies. All but the first also wait for the creating link to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    OnClose,
    NoLinks,
    NoMessages,
    NoLinksOrMessages,
}

impl Lifetime {
    pub fn is_durable(&self) -> bool {
        self.storage == Storage::Durable
    }

    pub fn ends_by_itself(&self) -> bool {
        *self != Self::default()
    }

    pub fn ends_with_link(&self) -> bool {
        self.policy.is_some_and(|policy| policy.ending == Ending::OnClose)
    }
}

impl Creation {
    /// The stored form, in which a lifetime is spread over several fields. A memory group shows in the record's group.
    #[must_use]
    pub fn with_lifetime(mut self, lifetime: Lifetime) -> Self {
        let Lifetime { storage, owner, ends_with_consumers, expires_ms, policy } = lifetime;
        (self.lifetime, self.transient) = (policy, storage == Storage::Transient);
        if owner.is_some() || ends_with_consumers || expires_ms.is_some() {
            let managed = self.managed.get_or_insert_default();
            (managed.owner, managed.auto_delete, managed.expires_ms) = (owner, ends_with_consumers, expires_ms);
        }
        self
    }
}

impl Managed {
    pub fn lifetime(&self, storage: Storage) -> Lifetime {
        Lifetime {
            storage,
            owner: self.owner,
            ends_with_consumers: self.auto_delete,
            expires_ms: self.expires_ms,
            policy: None,
        }
    }
}

impl QueueRecord {
    pub fn lifetime(&self) -> Lifetime {
        let Some(made) = self.creation() else { return Lifetime::default() };
        let storage = match (is_memory(self.group), made.transient) {
            (true, _) => Storage::Memory,
            (false, true) => Storage::Transient,
            (false, false) => Storage::Durable,
        };
        let is_kept = matches!(self.key.name, QueueName::Shared { .. }) && self.policy().auto_delete == Some(false);
        let managed = made.managed.as_ref().map(|managed| managed.lifetime(storage));
        Lifetime { storage, policy: made.lifetime.filter(|_| !is_kept), ..managed.unwrap_or_default() }
    }

    /// Whether it comes and goes with a client, mostly under a name that is never used again.
    pub fn is_temporary(&self) -> bool {
        let has_temporary_name =
            matches!(&self.key.name, QueueName::Queue(name) if name.starts_with(TEMPORARY_QUEUE_PREFIX));
        let lifetime = self.lifetime();
        self.has_ended() || !lifetime.is_durable() || lifetime.ends_with_link() || has_temporary_name
    }
}
