//! Says what clients have created as the resources that would take it over unchanged.

use std::collections::HashSet;

use moorline_model::export::{Created, Export, Remark};
use moorline_model::{
    AccessType, DEAD_MESSAGE_QUEUE, DeadLetter, FilterSpec, Kind, Policy, QueueSpec, ResourceKey, Spec, StreamSpec,
    Subscription, TopicEndpointSpec, TopicSpec,
};
use moorline_routing::{Address, Rights, Side};

use super::{Creation, Exchange, ExchangeBinding, Holder, QueueName, QueueRecord, TopicRecord, Topology};

const RETAINED: &str = "is left out: it is retained, and a manifest would put it back in force";
const TRANSIENT: &str = "is left out: it ends by itself, and a declared one would not";
const PER_CLIENT: &str = "is left out: it belongs to one client ID, and a TopicEndpoint is known by name alone";
const WOULD_CAPTURE: &str = "is left out: a TopicEndpoint would also take the place of a client ID's own of that name";
const OTHER_FILTERS: &str = "has filters that a TopicEndpoint cannot declare, so its client goes on choosing its topic";
const WIDER_POLICY: &str = "has a policy for its maker's subscriptions, which once declared holds for every profile's";
const NOT_FOR_STREAMS: &str = "loses its template's maxMessageBytes and pause, which a Stream cannot declare";
const UNREACHABLE: &str = "is left out: its name is one of RabbitMQ's addresses. Redrive its messages, and delete it";
const WIDER_REACH: &str =
    "is left out: once declared, it would pass messages on to where its maker's ClientProfile may not publish";

impl Topology {
    /// Leaves out the declared resources, which are too many to copy at once.
    pub fn export_created(&self) -> Export {
        let mut export = Export::default();
        let mut add = |namespace: &str, subject: String, (spec, remark): Outcome| {
            let namespace = namespace.to_owned();
            export.created.extend(spec.map(|spec| Created { namespace: namespace.clone(), spec }));
            export.remarks.extend(remark.map(|message| Remark { namespace, subject, message: message.into() }));
        };
        for ((namespace, address), record) in self.topics.iter().filter(|(_, record)| record.resource.is_none()) {
            add(namespace, format!("topic {address:?}"), self.topic_spec(namespace, address, record));
        }
        let per_client: HashSet<_> = (self.queues.values().map(|record| &record.key))
            .filter(|key| matches!(key.name, QueueName::Durable { client_id: Some(_), .. }))
            .map(|key| (&key.namespace, key.name.to_string()))
            .collect();
        for record in self.queues.values().filter(|record| record.creation().is_some() || record.is_retained()) {
            let (namespace, name) = (&record.key.namespace, record.key.name.to_string());
            let subject = format!("{} {name:?}", record.noun());
            let outcome = match (&record.holder, &record.key.name) {
                (Holder::Declared(declaration), _) => (None, declaration.retained.then_some(RETAINED)),
                (_, QueueName::Queue(_)) if name == DEAD_MESSAGE_QUEUE => (None, None),
                (_, QueueName::Queue(_)) if Address::parse(&name, Side::Target, None).is_ok_and(|it| it.v1) => {
                    (None, Some(UNREACHABLE))
                }
                (Holder::Client(_), _) if record.lifetime().ends_by_itself() => (None, Some(TRANSIENT)),
                (Holder::Client(made), _) if !self.may_dead_letter(namespace, made) => (None, Some(WIDER_REACH)),
                (Holder::Client(made), QueueName::Queue(_)) => self.queue_spec(name, record, made),
                (_, QueueName::Durable { client_id: Some(_), .. }) => (None, Some(PER_CLIENT)),
                _ if per_client.contains(&(namespace, name.clone())) => (None, Some(WOULD_CAPTURE)),
                (Holder::Client(made), QueueName::Durable { .. }) => self.endpoint_spec(name, record, made),
                (_, QueueName::Shared { .. } | QueueName::Link { .. } | QueueName::Ended { .. }) => {
                    (None, Some(TRANSIENT))
                }
            };
            add(namespace, subject, outcome);
        }
        export
    }

    fn topic_spec(&self, namespace: &str, address: &str, record: &TopicRecord) -> Outcome {
        if record.exchange.as_ref().is_some_and(|exchange| exchange.auto_delete) {
            return (None, Some(TRANSIENT));
        }
        if let Some(Exchange { alternate: Some(alternate), profile, .. }) = &record.exchange
            && !self.may_pass_on(namespace, profile, alternate, None)
        {
            return (None, Some(WIDER_REACH));
        }
        let bound = |(binding, rule): (&ExchangeBinding, &Subscription)| Subscription {
            topic: self.spelling(namespace, Some(&binding.exchange), &rule.topic),
            ..rule.clone()
        };
        let spec = TopicSpec {
            address: address.to_owned(),
            topic: record.topic.clone(),
            subscription_policy: record.subscription_policy.clone(),
            exchange: record.exchange.as_ref().map(Exchange::spec),
            subscriptions: record.bindings().map(bound).collect(),
            ..TopicSpec::default()
        };
        let has_owner = record.maker.as_ref().is_some_and(|maker| !maker.is_empty());
        (
            Some(Spec::Topic(Box::new(spec))),
            (has_owner && record.subscription_policy != Policy::default()).then_some(WIDER_POLICY),
        )
    }

    fn queue_spec(&self, address: String, record: &QueueRecord, made: &Creation) -> Outcome {
        let bound = record.subscriptions.iter().enumerate().map(|(position, rule)| {
            let exchange = made.bindings.get(position).map(|binding| &binding.exchange);
            Subscription { topic: self.spelling(&record.key.namespace, exchange, &rule.topic), ..rule.clone() }
        });
        if let Some(retention) = record.retention() {
            let (policy, subscriptions) = (record.policy(), bound.collect());
            let spec = StreamSpec {
                address,
                subscriptions,
                retention,
                policy: policy.placement().into(),
                ..StreamSpec::default()
            };
            let is_paused = policy.paused.is_some_and(|paused| paused.ingress);
            let loses_settings = is_paused || policy.limits.max_message_bytes.is_some();
            return (Some(Spec::Stream(Box::new(spec))), loses_settings.then_some(NOT_FOR_STREAMS));
        }
        let policy = declared_policy(record, AccessType::NonExclusive);
        let spec = QueueSpec {
            address,
            subscriptions: bound.collect(),
            counts_only_ready: record.counts_only_ready(),
            policy: policy.into(),
            ..QueueSpec::default()
        };
        (Some(Spec::Queue(spec)), None)
    }

    fn endpoint_spec(&self, link_name: String, record: &QueueRecord, made: &Creation) -> Outcome {
        let policy = declared_policy(record, AccessType::Exclusive);
        let mut spec = TopicEndpointSpec { link_name, policy, ..TopicEndpointSpec::default() };
        let selector = |rule: &Subscription| rule.filter.selectors.first().cloned();
        let can_be_declared =
            |rule: &&Subscription| rule.filter == FilterSpec::from_selector(selector(rule).as_deref());
        let Some(rule) = record.subscriptions.first().filter(can_be_declared) else {
            return (Some(Spec::TopicEndpoint(Box::new(spec))), Some(OTHER_FILTERS));
        };
        spec.topic = Some(self.spelling(&record.key.namespace, made.via_topic.as_ref(), &rule.topic));
        spec.selector = selector(rule);
        (Some(Spec::TopicEndpoint(Box::new(spec))), None)
    }

    fn may_dead_letter(&self, namespace: &str, made: &Creation) -> bool {
        made.asked.dead_letter.as_deref().is_none_or(|DeadLetter { exchange, routing_key, queue, .. }| {
            let key = queue.as_deref().or(routing_key.as_deref());
            (exchange.is_none() && queue.is_none())
                || self.may_pass_on(namespace, &made.profile, exchange.as_deref().unwrap_or_default(), key)
        })
    }

    /// A client's choice of target is checked against its profile for each message, and a resource's is not. Through the
    /// exchange without a name, a message with no fixed key can reach any queue.
    fn may_pass_on(&self, namespace: &str, profile: &str, exchange: &str, key: Option<&str>) -> bool {
        let maker = ResourceKey { kind: Kind::ClientProfile, namespace: namespace.into(), name: profile.into() };
        let Some(Spec::ClientProfile(spec)) = self.resources.get(&maker).map(|resource| &resource.spec) else {
            return profile.is_empty();
        };
        Rights::parse(&spec.publish).is_ok_and(|rights| match (exchange, key) {
            ("", Some(queue)) => rights.allows_queue(queue),
            ("", None) => spec.publish.iter().any(|pattern| [">", "queue://>"].contains(&pattern.as_str())),
            _ => rights.allows_topic(&self.resolve(namespace, exchange, None).topic),
        })
    }

    /// The address that the client used, while that still leads to `topic`.
    fn spelling(&self, namespace: &str, address: Option<&String>, topic: &str) -> String {
        let leads_there = |address: &&String| self.resolve(namespace, address, None).topic == topic;
        address.filter(leads_there).map_or(topic, String::as_str).to_owned()
    }
}

/// A spec, unless the node is left out, and what its owner should know.
type Outcome = (Option<Spec>, Option<&'static str>);

/// All the layers of its settings as one. `declared_access` is what a resource of its kind has by default.
fn declared_policy(record: &QueueRecord, declared_access: AccessType) -> Policy {
    let policy = record.policy();
    Policy {
        access_type: Some(record.settings().access_type).filter(|&access| access != declared_access),
        priorities: policy.priorities.filter(|&on| on && policy.max_priority.is_none()),
        auto_delete: None,
        ..policy
    }
}
