//! Queues get the settings that declaring them would give them: in AMQP 0-9-1, for a classic queue.

use std::collections::{BTreeMap, HashSet};

use moorline_model::{AccessType, Policy, QueueSpec, Spec, StreamSpec};
use moorline_routing::rabbitmq::{
    Fields, QUEUE_TYPE, amqp091_policy, default_policy, has_effect, max_priority, queue_policy,
};

use super::bindings::Subscriptions;
use super::definitions::{Definitions, Queue, Table};
use super::exchanges::Exchanges;
use super::policies::Policies;
use super::{Vhost, check};

/// The arguments with one of these starts depend on one another, and stand or fall together.
const FAMILIES: [&str; 2] = ["x-dead-letter-", "x-delayed-retry-"];
const OVERFLOW: &str = "x-overflow";

impl Vhost<'_> {
    pub(super) fn add_queues(
        &mut self,
        all: &Definitions,
        policies: &mut Policies,
        exchanges: &Exchanges,
        mut subscriptions: Subscriptions,
    ) {
        let vhost = self.name;
        let default_type = all.vhosts.iter().find(|listed| listed.name == vhost).and_then(|listed| {
            let named = listed.metadata.text("default_queue_type").or(listed.default_queue_type.as_deref());
            named.filter(|name| *name != "undefined")
        });
        if default_type.is_some_and(|name| name != "classic") {
            let message = "loses its default queue type: a queue that a client creates without x-queue-type is classic";
            self.remark(format!("vhost {vhost:?}"), message);
        }
        let mut seen = HashSet::new();
        for Queue { name, r#type, durable, auto_delete, arguments, .. } in
            all.queues.iter().filter(|it| it.vhost == vhost)
        {
            let (subject, subscriptions) = (format!("queue {name:?}"), subscriptions.remove(name.as_str()));
            let r#type = arguments.text(QUEUE_TYPE).or(r#type.as_deref()).or(default_type).unwrap_or("classic");
            if !seen.insert(name) {
                self.remark(subject, "is defined again, and only the first counts");
            } else if !["classic", "quorum", "stream"].contains(&r#type) {
                self.remark(subject, format!("is left out: the type {type:?} has no equivalent"));
            } else if *auto_delete || *durable == Some(false) {
                self.remark(subject, "is left out: it ends by itself, so its client has to declare and bind it");
            } else {
                let merged = match r#type {
                    "stream" => policies.for_stream(name, arguments),
                    _ => policies.for_queue(name, r#type, arguments),
                };
                for (key, _) in arguments.0.iter().filter(|&(key, value)| merged.0.get(key) != Some(value)) {
                    let remedy = "or its clients' declarations will be refused";
                    self.remark(
                        &subject,
                        format!("has a policy's {key} in place of its own: make them agree, {remedy}"),
                    );
                }
                let subscriptions = subscriptions.unwrap_or_default();
                if r#type == "stream" {
                    let spec =
                        StreamSpec { address: name.clone(), subscriptions, ..self.stream_spec(&subject, merged) };
                    self.add(&subject, name, &Spec::Stream(Box::new(spec)));
                    continue;
                }
                let policy = self.policy(&subject, name, merged, r#type == "quorum");
                let exchange = policy.dead_letter.as_ref().and_then(|target| target.exchange.as_ref());
                if let Some(missing) = exchange.filter(|name| !name.is_empty() && !exchanges.contains_key(*name)) {
                    self.remark(&subject, format!("dead-letters to {missing:?}, which is not imported"));
                }
                let spec = QueueSpec {
                    address: name.clone(),
                    subscriptions,
                    counts_only_ready: r#type == "classic",
                    policy: policy.into(),
                    ..QueueSpec::default()
                };
                self.add(&subject, name, &Spec::Queue(spec));
            }
        }
        for name in subscriptions.into_keys() {
            self.remark(format!("queue {name:?}"), "is not defined, so its bindings are left out");
        }
    }

    /// An argument that cannot work costs the queue only that argument.
    fn policy(&mut self, subject: &str, name: &str, mut arguments: Table, quorum: bool) -> Policy {
        if quorum && arguments.text(OVERFLOW) == Some("reject-publish-dlx") {
            arguments.0.remove(OVERFLOW);
            self.remark(subject, "drops its oldest as it did, since a quorum queue ignores reject-publish-dlx");
        }
        let mut families = BTreeMap::<String, Table>::new();
        for (key, value) in arguments.0 {
            let family = FAMILIES.into_iter().find(|start| key.starts_with(start)).unwrap_or(&key);
            families.entry(family.to_owned()).or_default().0.insert(key, value);
        }
        let mut asked = Policy::default();
        for family in families.into_values() {
            let keys: Vec<_> = family.0.keys().map(String::as_str).collect();
            match read_policy(name, &family, quorum) {
                Ok(policy) => {
                    // A declared queue has no lifetime.
                    for key in keys.iter().filter(|key| !has_effect(key, &policy) || **key == "x-expires") {
                        self.remark(subject, format!("loses {key}: it has no equivalent"));
                    }
                    // Either of the two lengths can say 0.
                    asked = if policy.limits.max_messages == Some(0) { policy.or(&asked) } else { asked.or(&policy) };
                }
                Err(cause) => self.remark(subject, format!("loses {}: {cause}", keys.join(" and "))),
            }
        }
        let mut defaults = if quorum { default_policy(quorum) } else { amqp091_policy(quorum) };
        if asked.limits.max_messages.is_none() && asked.limits.max_bytes.is_none() {
            defaults.limits.overflow = None;
        }
        let policy = asked.or(&defaults);
        Policy {
            access_type: policy.access_type.filter(|&access| access == AccessType::Exclusive),
            priorities: policy.priorities.filter(|&on| on && policy.max_priority.is_none()),
            ..policy
        }
    }
}

fn read_policy(queue: &str, arguments: &Table, quorum: bool) -> Result<Policy, String> {
    let encoded = arguments.to_amqp();
    let policy = Fields::of(encoded.value(), "the arguments").and_then(|fields| {
        let max_priority = if quorum { None } else { max_priority(&fields)? };
        Ok(Policy { max_priority, ..queue_policy(queue, &fields)? })
    });
    let policy = policy.map_err(|error| error.description)?;
    let spec = |policy: Policy| {
        Spec::Queue(QueueSpec { address: queue.to_owned(), policy: policy.into(), ..QueueSpec::default() })
    };
    match check(&spec(policy.clone())) {
        // A bad name is not the arguments' fault.
        Err(cause) if check(&spec(Policy::default())).is_ok() => Err(cause),
        _ => Ok(policy),
    }
}
