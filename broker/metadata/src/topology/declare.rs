//! Puts declared resources in force, and takes them out of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use moorline_model::admin::{Changes, Refusal, RefusalReason, Removal};
use moorline_model::{DeletionPolicy, Kind, ProfileSpec, Resource, Spec, Subscription, TopicSpec};

use super::tenants::{Resolved, subscribes_in};
use super::{Declaration, Exchange, Holder, QueueKey, QueueName, QueueRecord, TopicRecord, Topology};

impl Topology {
    pub(super) fn declare(&mut self, changes: Changes) -> Vec<Refusal> {
        let topic_keys =
            changes.remove.iter().map(|removal| removal.key.clone()).chain(changes.apply.iter().map(Resource::key));
        let with_new_topics: BTreeSet<_> =
            topic_keys.filter(|key| key.kind == Kind::Topic).map(|key| key.namespace).collect();

        changes.remove.iter().for_each(|removal| self.remove(removal));
        // One resource may take an address that another gives up later in the list, so the refused try again.
        let mut waiting: Vec<_> = changes.apply.into_iter().map(Arc::new).collect();
        loop {
            let before = waiting.len();
            waiting.retain(|resource| {
                let refused = self.refusal(resource).is_some();
                if !refused {
                    self.put(resource);
                }
                refused
            });
            if waiting.len() == before {
                break;
            }
        }
        self.resolve_subscriptions(&with_new_topics);
        self.note_namespaces(changes.namespace_uids);

        waiting.iter().filter_map(|resource| self.refusal(resource)).collect()
    }

    fn refusal(&self, resource: &Resource) -> Option<Refusal> {
        let conflict = self.conflict(resource).map(|message| (RefusalReason::Conflict, message));
        let (reason, message) = conflict.or_else(|| {
            Some((RefusalReason::OverQuota, self.too_few_members(resource).or_else(|| self.over_quota(resource))?))
        })?;
        Some(Refusal { key: resource.key(), reason, message })
    }

    pub(super) fn removed_by(&self, removal: &Removal) -> Option<&Resource> {
        self.resources.get(&removal.key).filter(|held| removal.uid.is_none() || held.uid == removal.uid)
    }

    fn remove(&mut self, removal: &Removal) {
        if self.removed_by(removal).is_none() {
            return;
        }
        let Some(resource) = self.resources.remove(&removal.key) else { return };
        match queue_key(&resource) {
            Some(key) if destroys_messages(removal, &resource) => self.delete_queue(&key),
            _ => self.retire(&resource),
        }
    }

    /// Takes a resource out of force, and destroys nothing.
    fn retire(&mut self, resource: &Resource) {
        match &resource.spec {
            Spec::Topic(spec) => self.set_topic((resource.namespace.clone(), spec.address.clone()), None),
            Spec::ClientProfile(_) => drop(self.changed.profiles.insert(resource.key())),
            Spec::Queue(_) | Spec::Stream(_) | Spec::TopicEndpoint(_) => {
                let Some(record) = queue_key(resource).and_then(|key| self.queues.get(&key)) else { return };
                let Some(declaration) = record.declaration() else { return };
                let holder = Holder::Declared(Declaration { retained: true, ..declaration.clone() });
                self.put_record(QueueRecord { holder, ..QueueRecord::clone(record) });
            }
        }
    }

    /// Why the resource cannot have what it claims.
    fn conflict(&self, resource: &Resource) -> Option<String> {
        let before = self.resources.version_of(resource).filter(|before| before.uid == resource.uid);
        if before.is_some_and(|before| shard(before) != shard(resource)) {
            let remedy = match resource.spec {
                Spec::Stream(_) => "declare another stream, and remove this one once its readers have moved",
                _ => "declare another queue, and remove this one once it is drained",
            };
            return Some(format!("spec.shard: shard is immutable: {remedy}"));
        }
        let namespace = &resource.namespace;
        let other = |name: &String| *name != resource.name;
        let declarer = |key: QueueKey| {
            let declaration = self.queues.get(&key)?.declaration().filter(|declaration| !declaration.retained)?;
            Some(&declaration.resource).filter(|name| other(name))
        };
        let taken = |address: &str, kind: Kind, name: Option<&String>| match name {
            Some(name) => format!("the address {address:?} belongs to {kind:?} {namespace}/{name}"),
            None => format!("the address {address:?} belongs to a {kind:?} that a client created"),
        };
        match &resource.spec {
            Spec::Queue(_) | Spec::Stream(_) => {
                let (address, kind) = (resource.spec.queue_address()?, resource.spec.kind());
                if let Some(topic) = self.topic_in_the_way(namespace, address) {
                    return Some(taken(address, Kind::Topic, topic.resource.as_ref()));
                }
                let record = self.queues.get(&queue_key(resource)?)?;
                if record.kind() != kind {
                    return Some(held_by_other_kind(record));
                }
                Some(taken(address, kind, Some(declarer(record.key.clone())?)))
            }
            Spec::Topic(spec) => {
                let shares = self.topic_record(resource, spec).shares_address(self.cluster_version);
                let queue = self.serving_queue(namespace, &spec.address).filter(|_| !shares);
                let by_queue = queue
                    .map(|record| taken(&spec.address, record.kind(), record.declaration().map(|it| &it.resource)));
                let topic = self.topic(namespace, &spec.address).and_then(|topic| topic.resource.as_ref());
                by_queue.or_else(|| Some(taken(&spec.address, Kind::Topic, Some(topic.filter(|name| other(name))?))))
            }
            Spec::TopicEndpoint(spec) => {
                let owner = declarer(queue_key(resource)?)?;
                Some(format!("the link name {:?} belongs to TopicEndpoint {namespace}/{owner}", spec.link_name))
            }
            Spec::ClientProfile(spec) => self.login_conflict(resource, spec),
        }
    }

    /// These logins name no namespace, so each belongs to one profile of the whole broker.
    fn login_conflict(&self, resource: &Resource, spec: &ProfileSpec) -> Option<String> {
        let holder = |claims: &dyn Fn(&ProfileSpec) -> bool| {
            let mut others = self
                .resources
                .of_kind(Kind::ClientProfile, "")
                .filter(|held| (&held.namespace, &held.name) != (&resource.namespace, &resource.name));
            others.find(|held| matches!(&held.spec, Spec::ClientProfile(held) if claims(held))).map(Resource::key)
        };
        if let Some(owner) = spec.anonymous.then(|| holder(&|held| held.anonymous)).flatten() {
            return Some(format!("anonymous clients already belong to {owner}"));
        }
        let name = spec.common_name.as_ref()?;
        let owner = holder(&|held| held.common_name == spec.common_name)?;
        let is_neighbour = owner.namespace == resource.namespace;
        let owner = if is_neighbour { owner.to_string() } else { "a profile in another namespace".into() };
        Some(format!("the common name {name:?} belongs to {owner}"))
    }

    fn put(&mut self, resource: &Arc<Resource>) {
        let before = self.resources.insert(resource.clone());
        if before.as_ref().is_some_and(|before| before.spec == resource.spec) {
            return;
        }
        // Its address may have changed. If not, what follows puts it back.
        before.iter().for_each(|before| self.retire(before));
        match &resource.spec {
            Spec::Queue(_) | Spec::Stream(_) | Spec::TopicEndpoint(_) => return self.put_declared_queue(resource),
            Spec::ClientProfile(_) => drop(self.changed.profiles.insert(resource.key())),
            Spec::Topic(spec) => self.put_declared_topic(resource, spec),
        }
        let followers: Vec<_> =
            self.queues.of_namespace(&resource.namespace).filter_map(|record| record.following(resource)).collect();
        followers.into_iter().for_each(|record| self.put_record(record));
    }

    fn put_declared_topic(&mut self, resource: &Resource, spec: &TopicSpec) {
        let record = self.topic_record(resource, spec);
        if self.topic(&resource.namespace, &spec.address) != Some(&record) {
            self.set_topic((resource.namespace.clone(), spec.address.clone()), Some(record));
        }
    }

    fn topic_record(&self, resource: &Resource, spec: &TopicSpec) -> TopicRecord {
        let resolved = |rule: &Subscription| Subscription {
            topic: self.resolve(&resource.namespace, &rule.topic, None).topic,
            ..rule.clone()
        };
        TopicRecord {
            topic: spec.topic.clone(),
            subscription_policy: spec.subscription_policy.clone(),
            resource: Some(resource.name.clone()),
            exchange: spec.exchange.clone().map(Exchange::from),
            subscriptions: spec.subscriptions.iter().map(resolved).collect(),
            ..TopicRecord::default()
        }
    }

    /// Takes over a retained or client-created queue of that name, with its messages.
    fn put_declared_queue(&mut self, resource: &Resource) {
        let Some(key) = queue_key(resource) else { return };
        let resolve = |name, namespace| self.resolve(&resource.namespace, name, namespace);
        let resolved = resource.spec.subscriptions().iter().filter_map(|rule| {
            let Resolved { topic, namespace, allowed } = resolve(&rule.topic, rule.namespace.as_ref());
            (allowed || rule.exclude).then(|| Subscription { topic, namespace, ..rule.clone() })
        });
        let (subscriptions, declaration) = match &resource.spec {
            Spec::Stream(spec) => {
                let declaration = Declaration {
                    resource: resource.name.clone(),
                    policy: spec.policy.clone(),
                    stream: Some(Box::new(spec.retention)),
                    ..Default::default()
                };
                (resolved.collect(), declaration)
            }
            Spec::Queue(spec) => {
                let declaration = Declaration {
                    resource: resource.name.clone(),
                    policy: spec.policy.clone(),
                    counts_only_ready: spec.counts_only_ready,
                    ..Default::default()
                };
                (resolved.collect(), declaration)
            }
            Spec::TopicEndpoint(spec) => {
                let topic = spec.topic.as_ref().map(|topic| resolve(topic, spec.namespace.as_ref()));
                let mut declaration = Declaration::of_endpoint(&resource.name, spec, topic);
                if let Some(record) = self.queues.get(&key) {
                    declaration.chosen_by = record.client_id().to_owned();
                    declaration.chosen = match &record.holder {
                        Holder::Declared(earlier) => earlier.chosen.clone(),
                        Holder::Client(_) => record.subscriptions.first().cloned().map(Box::new),
                    };
                }
                (Vec::from_iter(declaration.subscription(declaration.chosen.as_deref())), declaration)
            }
            Spec::Topic(_) | Spec::ClientProfile(_) => return,
        };
        self.put_queue(key, subscriptions, Holder::Declared(declaration));
    }

    /// Declared subscriptions may name a Topic's address or need its consent, so they follow when the Topics change.
    fn resolve_subscriptions(&mut self, namespaces: &BTreeSet<String>) {
        if namespaces.is_empty() {
            return;
        }
        let subscribers: Vec<_> =
            self.resources.values().filter(|resource| subscribes_in(resource, namespaces)).cloned().collect();
        for resource in &subscribers {
            match &resource.spec {
                Spec::Topic(spec) => self.put_declared_topic(resource, spec),
                _ => self.put_declared_queue(resource),
            }
        }
        self.review_collectors(namespaces);
    }
}

/// Why a Queue cannot have this stream's address, or a Stream this queue's.
fn held_by_other_kind(record: &QueueRecord) -> String {
    let (own, wanted) = (record.noun(), if record.is_stream() { "queue" } else { "stream" });
    let holder = match record.declaration() {
        Some(declaration) if declaration.retained => format!("a retained {own}"),
        Some(declaration) => format!("{:?} {}/{}", record.kind(), record.key.namespace, declaration.resource),
        None => format!("a {own} that a client created"),
    };
    format!(
        "the address {:?} belongs to {holder}, and a {own} cannot become a {wanted}: take another address, or delete \
         the {own} with its messages first",
        record.key.name.to_string()
    )
}

pub(super) fn destroys_messages(removal: &Removal, resource: &Resource) -> bool {
    removal.honour_deletion_policy && resource.spec.deletion_policy() == Some(DeletionPolicy::Delete)
}

pub fn queue_key(resource: &Resource) -> Option<QueueKey> {
    let name = match &resource.spec {
        Spec::Queue(spec) => QueueName::Queue(spec.address.clone()),
        Spec::Stream(spec) => QueueName::Queue(spec.address.clone()),
        Spec::TopicEndpoint(spec) => QueueName::Durable { client_id: None, name: spec.link_name.clone() },
        Spec::Topic(_) | Spec::ClientProfile(_) => return None,
    };
    Some(QueueKey { namespace: resource.namespace.clone(), name })
}

/// A template's shard may change, as it only places what is created later.
fn shard(resource: &Resource) -> u32 {
    queue_key(resource).and_then(|_| resource.spec.policies().next()?.shard).unwrap_or_default()
}
