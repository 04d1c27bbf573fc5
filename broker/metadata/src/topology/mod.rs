//! The topology group's state: declared resources, what clients created, and where each queue lives.
//!
//! Like a data group's state, it does no I/O and reads no clock.

mod admission;
#[cfg(test)]
mod admission_tests;
pub mod audit;
mod collecting;
mod declare;
mod exchanges;
#[cfg(test)]
mod exchanges_tests;
mod export;
mod homes;
mod lifetime;
mod listing;
mod placement;
#[cfg(test)]
mod placement_tests;
mod queues;
mod record;
mod repair;
mod resources;
mod restore;
mod saved;
mod settings;
mod stored_map;
#[cfg(test)]
mod streams_tests;
mod tenants;
#[cfg(test)]
mod tenants_tests;
#[cfg(test)]
mod tests;
mod zones;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::{fmt, mem};

use moorline_model::admin::{Changes, Quotas, Refusal};
use moorline_model::{
    ClusterVersion, GroupId, Kind, NodeId, Pod, ProfileSpec, QueueId, Resource, ResourceKey, Spec, Subscription,
};
use serde::{Deserialize, Serialize};

pub use self::admission::Admission;
pub use self::declare::queue_key;
pub use self::exchanges::{Exchange, ExchangeBinding, ExchangeKind, Managed};
use self::placement::Home;

pub use self::lifetime::{Ending, Lifetime, LifetimePolicy, Storage};
pub use self::placement::{DataGroup, Placement, PlacementCommand, Replica};
use self::queues::{ByKey, Queues};
pub use self::record::{
    Creation, Declaration, Holder, LinkName, QueueKey, QueueName, QueueRecord, Source, TopicRecord,
};
pub use self::resources::Resources;

/// A namespace and an address in it.
type TopicKey = (String, String);

/// Stored by name, so rename nothing. A new variant or field needs a new cluster version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TopologyCommand {
    /// Does nothing once the cluster has an id.
    Found {
        cluster_id: u64,
        raft_id: u64,
        pod: String,
        #[serde(default)]
        node: NodeId,
    },
    Place(PlacementCommand),
    Declare(Changes),
    SetQuotas(Quotas),
    /// Does nothing if the name is taken.
    CreateQueue {
        key: QueueKey,
        subscriptions: Vec<Subscription>,
        creation: Box<Creation>,
    },
    /// Deletes a queue with its messages, unless a resource in force declares it.
    DeleteQueue {
        key: QueueKey,
    },
    /// Gives a durable subscription to a client ID, and fills in what its TopicEndpoint, if any, leaves open. If that
    /// was subscribed to something else, its messages go.
    Choose {
        key: QueueKey,
        subscription: Subscription,
        client_id: String,
        /// Its waiting dead letters stay, as with [`Self::EndQueue`]. Since version 2.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        keeps_letters: bool,
    },
    /// Does nothing if the address is taken.
    CreateTopic {
        namespace: String,
        address: String,
        record: TopicRecord,
    },
    /// Deletes a Topic that a client created, with the bindings to it.
    DeleteTopic {
        namespace: String,
        address: String,
    },
    /// Adds a subscription to a queue that a client created, unless it has that binding.
    Bind {
        key: QueueKey,
        binding: ExchangeBinding,
        subscription: Subscription,
    },
    Unbind {
        key: QueueKey,
        binding: ExchangeBinding,
    },
    /// Makes a queue as a backup has it, or adds what the one of that name lacks. It never costs a message.
    RestoreQueue(Box<QueueRecord>),
    /// The commands after it are applied by that version's rules. Since version 2.
    RaiseVersion {
        to: ClusterVersion,
    },
    /// Deletes a client's queue but for its waiting dead letters, which stay under [`QueueName::Ended`]. Since version 2.
    EndQueue {
        key: QueueKey,
    },
    /// Says until when a retained queue still collects from its topics, or with `None` ends that. Since version 2.
    Collect {
        key: QueueKey,
        until_unix_ms: Option<u64>,
    },
    /// Does nothing once there is one. Since version 2.
    SetSaltSeed(SaltSeed),
    /// As [`Self::Bind`], for a Topic that a client created. Since version 2.
    BindExchange {
        namespace: String,
        address: String,
        binding: ExchangeBinding,
        subscription: Subscription,
    },
    /// Since version 2.
    UnbindExchange {
        namespace: String,
        address: String,
        binding: ExchangeBinding,
    },
    /// For an exchange that a client created. Since version 2.
    SetAlternate {
        namespace: String,
        address: String,
        alternate: String,
    },
}

/// What a command is about.
pub enum Subject<'a> {
    Queue(&'a QueueKey),
    /// By namespace and address.
    Topic(&'a str, &'a str),
    Other,
}

impl TopologyCommand {
    pub fn subject(&self) -> Subject<'_> {
        match self {
            Self::CreateQueue { key, .. }
            | Self::DeleteQueue { key }
            | Self::Choose { key, .. }
            | Self::Bind { key, .. }
            | Self::Unbind { key, .. }
            | Self::EndQueue { key }
            | Self::Collect { key, .. } => Subject::Queue(key),
            Self::RestoreQueue(record) => Subject::Queue(&record.key),
            Self::CreateTopic { namespace, address, .. }
            | Self::DeleteTopic { namespace, address }
            | Self::BindExchange { namespace, address, .. }
            | Self::UnbindExchange { namespace, address, .. }
            | Self::SetAlternate { namespace, address, .. } => Subject::Topic(namespace, address),
            Self::Found { .. }
            | Self::Place(_)
            | Self::Declare(_)
            | Self::SetQuotas(_)
            | Self::RaiseVersion { .. }
            | Self::SetSaltSeed(_) => Subject::Other,
        }
    }
}

/// Random, and shown to no one. The salts of logins follow from it, so that none tells who exists.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SaltSeed(pub [u64; 2]);

impl fmt::Debug for SaltSeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SaltSeed(..)")
    }
}

/// The present state of something that changed. `None` means that it is gone.
#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    Queue { key: QueueKey, record: Option<Arc<QueueRecord>> },
    Topic { namespace: String, address: String, record: Option<Arc<TopicRecord>> },
    Profile { namespace: String, name: String, spec: Option<Box<ProfileSpec>> },
    Quotas(Quotas),
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Topology {
    pub cluster_id: Option<u64>,
    /// Counts the commands applied.
    pub version: u64,
    /// Apply branches on this and never on what the pod runs, so that an old entry replays as it ran.
    #[serde(skip_serializing_if = "ClusterVersion::is_first")]
    pub cluster_version: ClusterVersion,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub salt_seed: Option<SaltSeed>,
    pub placement: Placement,
    homes: BTreeMap<Home, GroupId>,
    pub resources: Resources,
    pub queues: Queues,
    topics: BTreeMap<TopicKey, TopicRecord>,
    namespace_uids: BTreeMap<String, String>,
    quotas: Quotas,
    last_queue_id: u64,
    /// How many repairs have lost entries.
    pub repairs: u64,
    #[serde(skip)]
    changed: ChangedKeys,
}

#[derive(Debug, Default)]
struct ChangedKeys {
    /// Only the keys of these records matter.
    queues: BTreeSet<ByKey>,
    topics: BTreeSet<TopicKey>,
    profiles: BTreeSet<ResourceKey>,
    quotas: bool,
    deleted: Vec<(GroupId, QueueId)>,
}

impl Topology {
    pub fn apply(&mut self, command: TopologyCommand) -> Vec<Refusal> {
        self.version += 1;
        match command {
            TopologyCommand::Found { cluster_id, raft_id, pod, node } => {
                if self.cluster_id.is_none() {
                    self.cluster_id = Some(cluster_id);
                    self.place(PlacementCommand::Admit(Pod { node, raft_id, name: pod, incarnation: 0 }));
                }
            }
            TopologyCommand::Place(command) => self.place(command),
            TopologyCommand::Declare(changes) => return self.declare(changes),
            TopologyCommand::SetQuotas(quotas) => (self.quotas, self.changed.quotas) = (quotas, true),
            TopologyCommand::CreateQueue { key, subscriptions, creation } => {
                let is_topic = matches!(&key.name, QueueName::Queue(address) if self.topic_in_the_way(&key.namespace, address).is_some());
                // Once the Queue that declared `#DEAD_MSG_QUEUE` is gone, the broker's own takes its messages over.
                let yields = |record: &Arc<QueueRecord>| {
                    self.cluster_version >= ClusterVersion::SECOND && record.is_last_resort() && record.is_retained()
                };
                if !is_topic && self.queues.get(&key).is_none_or(yields) {
                    self.put_queue(key, subscriptions, Holder::Client(creation));
                }
            }
            TopologyCommand::DeleteQueue { key } => {
                let record = self.queues.get(&key).filter(|record| record.creation().is_some() || record.is_retained());
                if let Some(record) = record.cloned() {
                    self.delete_queue(&key);
                    self.end_unbound_exchanges(&record);
                }
            }
            TopologyCommand::Choose { key, subscription, client_id, keeps_letters } => {
                self.choose(key, subscription, client_id, keeps_letters)
            }
            TopologyCommand::CreateTopic { namespace, address, record } => {
                self.create_topic((namespace, address), record)
            }
            TopologyCommand::DeleteTopic { namespace, address } => self.delete_topic((namespace, address)),
            TopologyCommand::Bind { key, binding, subscription } => self.bind(&key, &binding, &subscription),
            TopologyCommand::Unbind { key, binding } => self.unbind(&key, |other| other.is_same(&binding)),
            TopologyCommand::RestoreQueue(record) => self.restore_queue(*record),
            TopologyCommand::RaiseVersion { to } => self.raise_version(to),
            TopologyCommand::EndQueue { key } => {
                if let Some(record) = self.queues.get(&key).filter(|record| record.creation().is_some()).cloned() {
                    self.end_queue(&key);
                    self.end_unbound_exchanges(&record);
                }
            }
            TopologyCommand::Collect { key, until_unix_ms } => self.collect(&key, until_unix_ms),
            TopologyCommand::SetSaltSeed(seed) => _ = self.salt_seed.get_or_insert(seed),
            TopologyCommand::BindExchange { namespace, address, binding, subscription } => {
                self.bind_exchange((namespace, address), binding, subscription);
            }
            TopologyCommand::UnbindExchange { namespace, address, binding } => {
                self.unbind_exchange((namespace, address), |other| other.is_same(&binding));
            }
            TopologyCommand::SetAlternate { namespace, address, alternate } => {
                self.set_alternate((namespace, address), alternate);
            }
        }
        Vec::new()
    }

    /// The cluster version that it takes to apply these commands next.
    pub fn cluster_version_after(&self, commands: &[TopologyCommand]) -> ClusterVersion {
        commands.iter().fold(self.cluster_version, |version, command| match command {
            TopologyCommand::RaiseVersion { to } => version.max(*to),
            _ => version,
        })
    }

    /// Makes the next [`Self::take_updates`] list all that there is.
    pub fn touch_all(&mut self) {
        self.changed.queues.extend(self.queues.values().cloned().map(ByKey));
        self.changed.topics.extend(self.topics.keys().cloned());
        self.changed.profiles.extend(self.resources.of_kind(Kind::ClientProfile, "").map(Resource::key));
        self.changed.quotas |= self.quotas != Quotas::default();
    }

    /// What has changed since the last call, and the queues whose messages are to go.
    pub fn take_updates(&mut self) -> (Vec<Update>, Vec<(GroupId, QueueId)>) {
        let changed = mem::take(&mut self.changed);
        let profiles = changed.profiles.into_iter().map(|key| {
            let spec = match self.resources.get(&key) {
                Some(Resource { spec: Spec::ClientProfile(spec), .. }) => Some(spec.clone()),
                _ => None,
            };
            Update::Profile { namespace: key.namespace, name: key.name, spec }
        });
        let topics = changed.topics.into_iter().map(|key| {
            let record = self.topics.get(&key).cloned().map(Arc::new);
            Update::Topic { namespace: key.0, address: key.1, record }
        });
        let queues = changed.queues.into_iter().map(|ByKey(changed)| Update::Queue {
            key: changed.key.clone(),
            record: self.queues.get(&changed.key).cloned(),
        });
        let quotas = changed.quotas.then(|| Update::Quotas(self.quotas.clone()));
        (profiles.chain(topics).chain(queues).chain(quotas).collect(), changed.deleted)
    }

    fn raise_version(&mut self, to: ClusterVersion) {
        if self.cluster_version < ClusterVersion::SECOND && to >= ClusterVersion::SECOND {
            for record in self.queues.values().filter(|record| record.is_last_resort()).cloned().collect::<Vec<_>>() {
                // Its settings depend on the version, so its group has to hear of it in any case.
                self.changed.queues.insert(ByKey(record.clone()));
                self.put_record(QueueRecord::clone(&record).migrated());
            }
        }
        self.cluster_version = self.cluster_version.max(to);
    }

    fn choose(&mut self, key: QueueKey, subscription: Subscription, chosen_by: String, keeps_letters: bool) {
        let Some(record) = self.queues.get(&key).cloned() else { return };
        let declaration = match &record.holder {
            Holder::Declared(declaration) => declaration,
            Holder::Client(creation) => {
                let holder =
                    Holder::Client(Box::new(Creation { container_id: chosen_by, ..Creation::clone(creation) }));
                return self.put_record(QueueRecord { holder, ..QueueRecord::clone(&record) });
            }
        };
        let subscriptions = Vec::from_iter(declaration.subscription(Some(&subscription)));
        if !record.subscriptions.is_empty() && record.subscriptions != subscriptions {
            if keeps_letters { self.end_queue(&key) } else { self.delete_queue(&key) }
        }
        let holder =
            Holder::Declared(Declaration { chosen: Some(Box::new(subscription)), chosen_by, ..declaration.clone() });
        self.put_queue(key, subscriptions, holder);
    }

    /// A queue that exists keeps its id, and so its messages.
    fn put_queue(&mut self, key: QueueKey, subscriptions: Vec<Subscription>, holder: Holder) {
        let (id, group) = self.queues.get(&key).map(|record| (record.id, record.group)).unwrap_or_default();
        let mut record = QueueRecord { key, id, group, subscriptions, holder };
        if !self.queues.contains_key(&record.key) {
            self.last_queue_id += 1;
            (record.id, record.group) = (QueueId(self.last_queue_id), self.group_for(&record));
        }
        self.put_record(record);
    }

    fn put_record(&mut self, record: QueueRecord) {
        if self.queues.get(&record.key).is_none_or(|before| **before != record) {
            let record = Arc::new(record);
            self.changed.queues.replace(ByKey(record.clone()));
            self.queues.insert(record);
        }
    }

    fn end_queue(&mut self, key: &QueueKey) {
        if let Some(record) = self.queues.remove(key) {
            self.changed.queues.insert(ByKey(record.clone()));
            self.put_record(Arc::unwrap_or_clone(record).into_ended());
        }
    }

    fn delete_queue(&mut self, key: &QueueKey) {
        if let Some(record) = self.queues.remove(key) {
            self.changed.queues.insert(ByKey(record.clone()));
            self.changed.deleted.push((record.group, record.id));
            self.give_up_if_stranded_and_empty(record.group);
        }
    }

    fn topic(&self, namespace: &str, address: &str) -> Option<&TopicRecord> {
        self.topics.get(&(namespace.to_owned(), address.to_owned()))
    }

    /// The Topic that keeps a queue from having this address.
    fn topic_in_the_way(&self, namespace: &str, address: &str) -> Option<&TopicRecord> {
        self.topic(namespace, address).filter(|record| !record.shares_address(self.cluster_version))
    }

    fn set_topic(&mut self, key: TopicKey, record: Option<TopicRecord>) {
        self.changed.topics.insert(key.clone());
        match record {
            Some(record) => self.topics.insert(key, record),
            None => self.topics.remove(&key),
        };
    }

    fn serving_queue(&self, namespace: &str, address: &str) -> Option<&Arc<QueueRecord>> {
        let key = QueueKey { namespace: namespace.to_owned(), name: QueueName::Queue(address.to_owned()) };
        self.queues.get(&key).filter(|record| !record.is_retained())
    }
}
