//! What an address stands for in the table, and whether a client may publish there.

use std::sync::Arc;

use moorline_model::{Error, QueueId, is_memory};
use moorline_routing::{Address, AddressKind, Form, Pattern, own_queue_name, validate_topic};

use crate::access::{Need, Profile};
use crate::identity::Identity;
use crate::routing_table::{QueueEntry, RoutingTable};
use crate::topology::TopicRecord;

/// What an address names. A queue or a temporary node may not exist.
pub enum Named {
    Queue,
    /// With the Topic that has the address, if one does.
    Topic(Option<Arc<TopicRecord>>),
    TemporaryQueue,
    TemporaryTopic,
}

/// Where a client's message may go.
pub struct Destination {
    pub place: Place,
    pub need: Need,
}

pub enum Place {
    Queue(QueueId),
    MissingQueue,
    /// A temporary topic comes with its node.
    Topic(String, Option<QueueId>),
}

/// Refuses a client that has no right to anything that the address could mean, in words that do not depend on what exists.
pub fn check_reach(
    table: &RoutingTable,
    profile: &Profile,
    address: &Address,
    queue_need: fn(String) -> Need,
    topic_need: fn(&str) -> Result<Need, Error>,
) -> Result<(), Error> {
    let check_topic = |topic: &str| profile.check(&topic_need(topic)?);
    let (as_queue, as_topic) = (profile.check(&queue_need(address.name.to_string())), check_topic(&address.name));
    let record = table.topic(&profile.namespace, &address.name);
    if as_queue.is_ok() || as_topic.is_ok() || record.is_some_and(|record| check_topic(&record.topic).is_ok()) {
        return Ok(());
    }
    match address.kind {
        AddressKind::Management | AddressKind::TemporaryQueue | AddressKind::TemporaryTopic => Ok(()),
        AddressKind::Queue | AddressKind::Untyped => as_queue,
        _ => as_topic,
    }
}

pub fn what_is_named(table: &RoutingTable, namespace: &str, address: &Address) -> Result<Named, Error> {
    let topic = table.topic(namespace, &address.name);
    let queue = table.queue(namespace, &address.name).filter(|entry| !entry.record.is_retained());
    let is_exchange = topic.as_ref().is_some_and(|record| record.exchange.is_some());
    // Where both have the name, it means the queue, as in RabbitMQ. But no client can take a resource's senders over.
    let is_declared = topic.as_ref().is_some_and(|record| record.resource.is_some());
    let means_queue = queue.is_some_and(|entry| !is_declared || entry.record.declaration().is_some());
    Ok(match address.kind {
        AddressKind::Management => {
            return Err(Error::invalid("a request goes on a link whose own target is /management"));
        }
        AddressKind::TemporaryQueue => Named::TemporaryQueue,
        AddressKind::TemporaryTopic => Named::TemporaryTopic,
        AddressKind::Queue if topic.is_some() && queue.is_none() && !(is_exchange && address.is_rabbitmqs()) => {
            return Err(Error::not_found(format!("{:?} is the address of a Topic, not of a queue", address.name)));
        }
        AddressKind::Queue => Named::Queue,
        AddressKind::Untyped if topic.is_none() || means_queue => Named::Queue,
        AddressKind::TopicUnlessQueue if queue.is_some() => Named::Queue,
        _ if address.form == Form::RabbitMq && topic.is_none() => {
            return Err(Error::not_found(format!("no Topic has the address {:?}; declare one", address.name)));
        }
        _ => Named::Topic(topic),
    })
}

/// The queue with this address, unless it is missing. One that is retained is an error, as it cannot be created anew.
pub fn serving_queue<'d>(
    table: &'d RoutingTable,
    namespace: &str,
    name: &str,
) -> Result<Option<&'d QueueEntry>, Error> {
    match table.queue(namespace, name) {
        Some(entry) if entry.record.is_retained() => Err(retained("queue", name)),
        found => Ok(found),
    }
}

pub fn temporary<'d>(table: &'d RoutingTable, namespace: &str, name: &str) -> Result<&'d QueueEntry, Error> {
    let gone = || Error::not_found(format!("the temporary node {name:?} does not exist, or has ended with its link"));
    table.queue(namespace, name).ok_or_else(gone)
}

pub fn retained(what: &str, name: &str) -> Error {
    Error::not_found(format!(
        "the {what} {name:?} is retained, because its resource was removed; apply the resource again"
    ))
}

/// Whether using the address of a missing queue may make one, rights aside.
pub fn can_create(address: &Address, rabbitmq_compat: bool) -> bool {
    address.form != Form::RabbitMq && !(rabbitmq_compat && address.is_unknown_path())
}

/// The queues that a message to a queue also goes to by its `x-cc`. Those that are missing are passed over.
pub fn copied_to(table: &RoutingTable, profile: &Profile, names: Vec<String>) -> Result<Vec<QueueId>, Error> {
    let mut queues = Vec::new();
    for name in names {
        profile.check(&Need::PublishToQueue(own_queue_name(name.as_str().into()).into_owned()))?;
        queues.extend(table.queue_by_key(&profile.namespace, &name).map(|entry| entry.record.id));
    }
    Ok(queues)
}

pub fn missing_queue(name: &str) -> Error {
    Error::not_found(format!("there is no queue {name:?}; declare a Queue with that address"))
}

/// Rights are checked before existence, so that a client learns nothing of what it may not use.
pub fn for_publishing(
    table: &RoutingTable,
    client: &Identity,
    profile: &Profile,
    address: &Address,
) -> Result<Destination, Error> {
    let (namespace, spelt) = (&client.namespace, address.name.as_ref());
    let own = |need| match table.queue(namespace, spelt) {
        Some(entry) if entry.owner == Some(client.pipeline) => Need::OwnTemporary,
        _ => need,
    };
    check_reach(table, profile, address, Need::PublishToQueue, |topic| Ok(Need::PublishToTopic(topic.to_owned())))?;
    let checked = |need| profile.check(&need).map(|()| need);
    let (need, place) = match what_is_named(table, namespace, address)? {
        Named::Queue => {
            let need = checked(Need::PublishToQueue(spelt.to_owned()))?;
            let queue = serving_queue(table, namespace, spelt)?;
            (need, queue.map_or(Place::MissingQueue, |entry| Place::Queue(entry.record.id)))
        }
        Named::TemporaryQueue => {
            let need = checked(own(Need::PublishToQueue(spelt.to_owned())))?;
            (need, Place::Queue(temporary(table, namespace, spelt)?.record.id))
        }
        Named::TemporaryTopic => {
            let need = checked(own(Need::PublishToTopic(spelt.to_owned())))?;
            (need, Place::Topic(spelt.to_owned(), Some(temporary(table, namespace, spelt)?.record.id)))
        }
        Named::Topic(record) => {
            let is_pattern =
                |record: &Arc<TopicRecord>| Pattern::parse(&record.topic).is_ok_and(|topic| topic.has_wildcards());
            if record.as_ref().is_some_and(is_pattern) {
                return Err(Error::invalid(format!(
                    "the Topic at {spelt:?} has wildcards, so it can only be consumed"
                )));
            }
            // The topic works without the exchange, whose maker must have no way to close it to others.
            let needs_exchange = address.form == Form::RabbitMq || address.kind == AddressKind::Untyped;
            let exchange = record.as_ref().and_then(|record| record.exchange.as_ref());
            if needs_exchange && exchange.is_some_and(|exchange| exchange.internal) {
                return Err(Error::unauthorized(format!(
                    "the exchange {spelt:?} is internal, so only dead letters and other exchanges reach it"
                )));
            }
            let topic = record.map_or_else(|| spelt.to_owned(), |record| record.topic.clone());
            validate_topic(&topic).map_err(Error::invalid)?;
            (checked(Need::PublishToTopic(topic.clone()))?, Place::Topic(topic, None))
        }
    };
    Ok(Destination { place, need })
}

/// Whether a topic's publisher hears that this subscriber refused. It does not if the subscriber has just ended, is not
/// durable, or belongs to another namespace, which must have no way to make the publisher fail.
pub fn concerns_publisher(table: &RoutingTable, namespace: &str, subscriber: QueueId) -> bool {
    table
        .entry(subscriber)
        .map(|entry| &entry.record)
        .is_some_and(|record| !is_memory(record.group) && !record.is_retained() && record.key.namespace == namespace)
}
