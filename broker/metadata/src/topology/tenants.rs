//! What keeps namespaces apart: a Topic's consent to subscribers from outside, and the quotas for queues.

use std::collections::BTreeSet;

use moorline_model::admin::Lack;
use moorline_model::{DEAD_MESSAGE_QUEUE, Kind, Resource, Spec, TopicSpec};
use moorline_routing::Pattern;

use super::declare::queue_key;
use super::{QueueName, Topology};

/// What a declared subscription comes to.
pub(super) struct Resolved {
    /// In place of a Topic's address, its topic.
    pub topic: String,
    /// Unless it is the subscriber's own.
    pub namespace: Option<String>,
    pub allowed: bool,
}

impl Topology {
    /// Of another namespace, a subscriber sees only the Topics that allow it.
    pub(super) fn resolve(&self, subscriber: &str, name: &str, namespace: Option<&String>) -> Resolved {
        let Some(namespace) = namespace.filter(|namespace| *namespace != subscriber) else {
            let topic = self.topic(subscriber, name).map_or(name, |found| &found.topic).to_owned();
            return Resolved { topic, namespace: None, allowed: true };
        };
        let allows = |spec: &&TopicSpec| spec.allowed_namespaces.iter().any(|one| one == "*" || one == subscriber);
        let offered: Vec<_> = self.topics_of(namespace).filter(allows).collect();
        let topic = offered.iter().find(|spec| spec.address == name).map_or(name, |spec| &spec.topic);
        let covers = |spec: &&TopicSpec| match (Pattern::parse(&spec.topic), Pattern::parse(topic)) {
            (Ok(offered), Ok(wanted)) => offered.covers(&wanted),
            _ => false,
        };
        Resolved { allowed: offered.iter().any(covers), topic: topic.to_owned(), namespace: Some(namespace.clone()) }
    }

    pub(super) fn lacks_consent(&self, resource: &Resource) -> impl Iterator<Item = Lack> {
        let wanted = declared_topics(resource).filter(|&(_, _, exclude)| !exclude);
        wanted.filter_map(|(topic, namespace, _)| {
            let resolved = self.resolve(&resource.namespace, topic, Some(namespace?));
            Some(Lack::Consent { namespace: resolved.namespace.filter(|_| !resolved.allowed)?, topic: topic.clone() })
        })
    }

    /// Why there is no room for the queue that a resource would add. Those that exist stay, whatever the quota.
    pub(super) fn over_quota(&self, resource: &Resource) -> Option<String> {
        let namespace = &resource.namespace;
        let most = self.quotas.of(namespace).max_queues?;
        queue_key(resource).filter(|key| !self.queues.contains_key(key))?;
        (self.queues.sums().get(namespace).map_or(0, |sums| sums.counted) >= most).then(|| {
            format!(
                "the namespace {namespace} may have {most} queues and subscriptions, by the broker's quota maxQueues; \
                 retained ones count too"
            )
        })
    }

    /// Why a resource may not ask for the member count that it does. A queue that exists stays, and so does a template
    /// that is in force, whose new queues get the least count all the same.
    pub(super) fn too_few_members(&self, resource: &Resource) -> Option<String> {
        let namespace = &resource.namespace;
        let least = self.quotas.of(namespace).min_member_count?;
        let fewest = |of: &Resource| of.spec.policies().filter_map(|policy| policy.initial_member_count).min();
        let asked = fewest(resource).filter(|&asked| asked < least)?;
        let exists = match queue_key(resource) {
            Some(key) => self.queues.contains_key(&key),
            None => self.resources.version_of(resource).and_then(fewest) == Some(asked),
        };
        (!exists).then(|| format!(
"initialMemberCount is {asked}, but queues in the namespace {namespace} need at least {least} members, by \
                 the broker's quota minMemberCount; raise it or leave it out"
))
    }

    fn topics_of(&self, namespace: &str) -> impl Iterator<Item = &TopicSpec> {
        self.resources.of_kind(Kind::Topic, namespace).map_while(move |resource| match &resource.spec {
            Spec::Topic(spec) if resource.namespace == namespace => Some(&**spec),
            _ => None,
        })
    }
}

impl QueueName {
    /// The queue for dead messages is the broker's doing.
    pub fn counts_against_quota(&self) -> bool {
        !matches!(self, Self::Queue(address) if address == DEAD_MESSAGE_QUEUE)
    }
}

/// Whether the Topics of these namespaces have a say in what the resource subscribes to.
pub(super) fn subscribes_in(resource: &Resource, namespaces: &BTreeSet<String>) -> bool {
    declared_topics(resource).any(|(_, namespace, _)| namespaces.contains(namespace.unwrap_or(&resource.namespace)))
}

/// Each with its namespace, if that is given, and whether it excludes.
fn declared_topics(resource: &Resource) -> impl Iterator<Item = (&String, Option<&String>, bool)> {
    let endpoint = match &resource.spec {
        Spec::TopicEndpoint(spec) => spec.topic.as_ref().map(|topic| (topic, spec.namespace.as_ref(), false)),
        _ => None,
    };
    resource
        .spec
        .subscriptions()
        .iter()
        .map(|rule| (&rule.topic, rule.namespace.as_ref(), rule.exclude))
        .chain(endpoint)
}
