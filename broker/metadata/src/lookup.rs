//! Finds queues and exchanges by name for a client that manages them, within its profile's rights.

use std::sync::Arc;

use moorline_model::{ClusterVersion, Error, ExchangeKind, Policy, QueueSpec, Spec, TopicSpec};
use moorline_routing::limits::MAX_FIRST_VERSION_NAME_BYTES;
use moorline_routing::rabbitmq::built_in_kind;
use moorline_routing::validate_spec;

use crate::access::{Need, Profile};
use crate::destination::serving_queue;
use crate::identity::Identity;
use crate::routing_table::RoutingTable;
use crate::topology::{QueueRecord, TopicRecord};

/// Rights are checked before existence, so that a client learns nothing of what it may not use.
pub fn find_queue(table: &RoutingTable, profile: &Profile, name: &str) -> Result<Option<Arc<QueueRecord>>, Error> {
    validate_queue(name, Policy::default())?;
    profile.check(&Need::PublishToQueue(name.into())).or_else(|_| profile.check(&Need::ConsumeQueue(name.into())))?;
    Ok(serving_queue(table, &profile.namespace, name)?.map(|entry| entry.record.clone()))
}

pub fn existing_queue(table: &RoutingTable, profile: &Profile, name: &str) -> Result<Arc<QueueRecord>, Error> {
    find_queue(table, profile, name)?.ok_or_else(|| no_such_queue(name))
}

pub fn no_such_queue(name: &str) -> Error {
    Error::not_found(format!("there is no queue {name:?}"))
}

pub fn check_not_exclusive(record: &QueueRecord, client: &Identity) -> Result<(), Error> {
    match record.lifetime().owner {
        // The Java client retries its recovery only if it finds both of these phrases.
        Some(owner) if owner != client.pipeline => Err(Error::locked(format!(
            "cannot obtain exclusive access to locked queue {:?}: it is exclusive to another connection, so the \
             exclusive property value does not match that of the original declaration",
            record.key.name.to_string()
        ))),
        _ => Ok(()),
    }
}

/// The Topic with this address, if the profile may publish or subscribe to its topic.
pub fn find_exchange(table: &RoutingTable, profile: &Profile, name: &str) -> Result<Option<Arc<TopicRecord>>, Error> {
    if name.is_empty() {
        return Err(Error::unauthorized("the exchange without a name cannot be declared, deleted or bound"));
    }
    validate_request(&Spec::Topic(Box::new(TopicSpec {
        address: name.to_owned(),
        topic: name.to_owned(),
        ..TopicSpec::default()
    })))?;
    let record = table.topic(&profile.namespace, name);
    let topic = record.as_ref().map_or(name, |record| &record.topic);
    let check = |topic: &str| {
        profile.check(&Need::PublishToTopic(topic.to_owned())).or_else(|_| profile.check(&Need::subscribe(topic)?))
    };
    // Only a client with a right to the name is told which topic it stands for.
    check(topic).map_err(|error| check(name).err().unwrap_or(error))?;
    Ok(record)
}

pub fn exchange_kind(name: &str, record: &TopicRecord) -> Option<ExchangeKind> {
    built_in_kind(name).or(record.exchange.as_ref().map(|exchange| exchange.kind))
}

pub fn validate_queue(name: &str, policy: Policy) -> Result<(), Error> {
    validate_request(&Spec::Queue(QueueSpec {
        address: name.to_owned(),
        policy: policy.into(),
        ..QueueSpec::default()
    }))
}

/// Holds what a client asks for to the rules for declared resources.
pub fn validate_request(spec: &Spec) -> Result<(), Error> {
    validate_spec(spec).map_err(|fault| match fault.field.trim_start_matches("spec.") {
        "address" | "topic" => Error::invalid(format!("bad name: {}", fault.message)),
        setting => Error::conflict(format!("the argument for the setting {setting}: {}", fault.message)),
    })
}

pub fn check_name_length(version: ClusterVersion, name: &str) -> Result<(), Error> {
    check_version(version, (name.len() > MAX_FIRST_VERSION_NAME_BYTES).then_some("a name of this length"))
}

/// Refuses `what`, if there is any, until every pod can store it.
pub fn check_version(version: ClusterVersion, what: Option<&str>) -> Result<(), Error> {
    let Some(what) = what.filter(|_| version < ClusterVersion::SECOND) else { return Ok(()) };
    Err(Error::invalid(format!("{what} needs a newer cluster version than {version}: finish the upgrade first")))
}
