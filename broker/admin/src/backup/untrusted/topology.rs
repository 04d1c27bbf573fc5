//! Checks a saved queue or Topic as its making would have: its name, its settings, and where it subscribes.

use std::sync::Arc;

use moorline_metadata::{Exchange, Holder, QueueName, QueueRecord, TopicRecord};
use moorline_model::{Policy, QueueSpec, Spec, StreamSpec, Subscription, TopicSpec};
use moorline_routing::limits::MAX_NAME_BYTES;
use moorline_routing::{validate_policy, validate_spec};

use crate::backup::Saved;

/// A declared resource needs none of this, since it is declared again.
pub(super) fn check(item: &mut Saved) -> Result<(), String> {
    let checked = match item {
        Saved::Queue(record) => check_queue(Arc::make_mut(record)),
        Saved::Topic { address, record, .. } => check_topic(address, record),
        Saved::Resource(_) | Saved::Quotas(_) => Ok(()),
    };
    checked.map_err(|why| format!("{}: {why}", item.name()))
}

fn check_queue(record: &mut QueueRecord) -> Result<(), String> {
    let client_id = match record.key.name.original() {
        QueueName::Queue(_) => None,
        QueueName::Durable { client_id, .. } => client_id.as_ref(),
        QueueName::Shared { .. } | QueueName::Link(_) | QueueName::Ended { .. } => return Err(TRANSIENT.to_owned()),
    };
    let name = record.key.name.to_string();
    let is_too_long = name.len().max(client_id.map_or(0, String::len)) > MAX_NAME_BYTES;
    if name.is_empty() || is_too_long || (record.is_queue() && name.contains(char::is_control)) {
        return Err(format!("its name must have 1 to {MAX_NAME_BYTES} bytes, and no control character"));
    }
    // With an id that a queue could get, it would stand in the way of that one's end.
    if matches!(record.key.name, QueueName::Ended { id, .. } if id.0.leading_zeros() > 0 || record.creation().is_some())
    {
        return Err(TRANSIENT.to_owned());
    }
    check_stream(record)?;
    let policies = match &mut record.holder {
        Holder::Declared(declared) => {
            // It comes back as retained, and its resource says again what it subscribes to, given the consent.
            record.subscriptions.retain(|rule| rule.namespace.is_none());
            (declared.topic, declared.selector, declared.namespace) = (None, None, None);
            check_rules(declared.chosen.as_deref())?;
            if declared.resource.len().max(declared.chosen_by.len()) > MAX_NAME_BYTES {
                return Err(format!("it has a name of more than {MAX_NAME_BYTES} bytes"));
            }
            vec![Policy::clone(&declared.policy)]
        }
        Holder::Client(made) if made.transient || made.managed.as_ref().is_some_and(|it| it.owner.is_some()) => {
            return Err(TRANSIENT.to_owned());
        }
        Holder::Client(made) if !made.bindings.is_empty() && made.bindings.len() != record.subscriptions.len() => {
            return Err(UNPAIRED.to_owned());
        }
        Holder::Client(made) => vec![made.topic_policy.clone(), made.template.clone(), made.asked.clone()],
    };
    policies.iter().try_for_each(|policy| validate_policy("its settings", policy)).map_err(|it| it.to_string())?;
    check_rules(&record.subscriptions)
}

fn check_stream(record: &QueueRecord) -> Result<(), String> {
    let (retention, policy) = match &record.holder {
        Holder::Declared(declared) => (declared.stream.as_deref(), declared.policy.clone()),
        // It gets only those of its policies' settings that apply to a stream.
        Holder::Client(made) => (made.stream.as_deref(), Policy::default().into()),
    };
    let Some(&retention) = retention else { return Ok(()) };
    let QueueName::Queue(address) = &record.key.name else {
        return Err("it is a stream, and has no address".to_owned());
    };
    let spec = StreamSpec { address: address.clone(), retention, policy, ..StreamSpec::default() };
    validate_spec(&Spec::Stream(Box::new(spec))).map_err(|invalid| invalid.to_string())
}

const TRANSIENT: &str = "it ends with a client, and no backup has such a queue";
const UNPAIRED: &str = "its bindings and its subscriptions differ in number";

fn check_topic(address: &str, record: &TopicRecord) -> Result<(), String> {
    if record.resource.is_some() {
        return Err("only its resource can declare it".to_owned());
    }
    if record.bindings.len() != record.subscriptions.len() {
        return Err(UNPAIRED.to_owned());
    }
    let spec = TopicSpec {
        address: address.to_owned(),
        topic: record.topic.clone(),
        subscription_policy: record.subscription_policy.clone(),
        exchange: record.exchange.as_ref().map(Exchange::spec),
        subscriptions: record.subscriptions.clone(),
        allowed_namespaces: Vec::new(),
    };
    validate_spec(&Spec::Topic(Box::new(spec))).map_err(|invalid| invalid.to_string())
}

fn check_rules<'a>(rules: impl IntoIterator<Item = &'a Subscription>) -> Result<(), String> {
    let mut subscriptions: Vec<_> = rules.into_iter().cloned().collect();
    if subscriptions.iter().any(|rule| rule.namespace.is_some()) {
        return Err("only a declared resource can subscribe in another namespace".to_owned());
    }
    // A durable subscription may have this filter, which a Queue may not.
    subscriptions.iter_mut().for_each(|rule| rule.filter.no_local = false);
    let spec = QueueSpec { address: "queue".to_owned(), subscriptions, ..QueueSpec::default() };
    validate_spec(&Spec::Queue(spec)).map_err(|invalid| invalid.to_string())
}

#[cfg(test)]
mod tests {
    use moorline_metadata::{Creation, QueueKey};
    use moorline_model::{DEAD_MESSAGE_QUEUE, Retention};

    use super::*;

    fn check_saved(name: QueueName, max_bytes: u64) -> Result<(), String> {
        let stream = Some(Box::new(Retention { max_bytes: Some(max_bytes), max_age_ms: None }));
        let holder = Holder::Client(Box::new(Creation { stream, ..Creation::default() }));
        let (key, (id, group)) = (QueueKey { namespace: "shop".into(), name }, Default::default());
        check_queue(&mut QueueRecord { key, id, group, subscriptions: Vec::new(), holder })
    }

    #[test]
    fn a_saved_stream_is_held_to_the_rules_for_a_declared_one() {
        let at = |address: &str| QueueName::Queue(address.into());
        assert_eq!(check_saved(at("history"), 1), Ok(()));
        assert!(check_saved(at("history"), 0).unwrap_err().contains("maxBytes"));
        assert!(check_saved(at(DEAD_MESSAGE_QUEUE), 1).unwrap_err().contains("cannot be a stream"));
        assert!(check_saved(QueueName::Durable { client_id: None, name: "a".into() }, 1).is_err());
    }
}
