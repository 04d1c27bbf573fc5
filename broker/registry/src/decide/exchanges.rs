//! Puts and deletes exchanges, which are Topics with a type.

use std::sync::Arc;

use moorline_metadata::{
    Exchange, Need, Profile, RoutingTable, TopicRecord, TopologyCommand, check_name_length, check_version,
    find_exchange, validate_request,
};
use moorline_model::{DEAD_MESSAGE_QUEUE, Error, Spec, TopicSpec};
use moorline_routing::rabbitmq::{built_in_kind, exchange_topic};

use super::create::create_topic;
use super::queues::{RESERVED_PREFIX, declared_by};
use crate::equivalence::{Manifest, exchange_difference, gains_alternate};
use crate::step::{Decision, Step};

pub(super) fn put_exchange(step: &Step, profile: &Profile, name: String, wanted: Exchange) -> Decision<bool> {
    let found = find_exchange(&step.state.table, profile, &name)?;
    if let Some(record) = found {
        return put_exchange_again(step, profile, name, &record, wanted);
    }
    if name.starts_with(RESERVED_PREFIX) || name == DEAD_MESSAGE_QUEUE {
        return Err(Error::unauthorized(format!("the name {name:?} is reserved for the broker")).into());
    }
    let topic = exchange_topic(&name);
    check_name_length(step.state.now.version, &topic)?;
    let is_shared = step.state.table.queue(&profile.namespace, &name).is_some();
    check_version(step.state.now.version, wanted.spec().setting_of_second_version())?;
    check_version(step.state.now.version, is_shared.then_some("an exchange with a queue's name"))?;
    check_settings(&step.state.table, profile, &name, &wanted)?;
    profile.check_create(profile.create.topics, "topics")?;
    let record = TopicRecord { topic, exchange: Some(wanted), ..TopicRecord::default() };
    create_topic(step, &profile.namespace, name, record).map(|()| true)
}

fn put_exchange_again(
    step: &Step,
    profile: &Profile,
    name: String,
    record: &TopicRecord,
    wanted: Exchange,
) -> Decision<bool> {
    if let Some(difference) = exchange_difference(&profile.namespace, &name, record, &wanted) {
        return Err(difference.into_error("exchange", &name).into());
    }
    let Some(alternate) = wanted.alternate.clone().filter(|_| gains_alternate(&name, record, &wanted)) else {
        return Ok(false);
    };
    // A refusal would stop an application that the last release served.
    if let Err(error) = check_version(step.state.now.version, Some("its alternate")) {
        tracing::warn!(namespace = profile.namespace, exchange = ?name, "{}", error.description);
        return Ok(false);
    }
    check_settings(&step.state.table, profile, &name, &wanted)?;
    let set = TopologyCommand::SetAlternate { namespace: profile.namespace.clone(), address: name, alternate };
    step.change(vec![set]).map(|()| true)
}

pub(super) fn delete_exchange(step: &Step, profile: &Profile, name: String, if_unused: bool) -> Decision<bool> {
    let Some(record) = find_exchange(&step.state.table, profile, &name)? else { return Ok(false) };
    if let Some(manifest) = Manifest::of_topic(&profile.namespace, &record) {
        return Err(declared_by(&manifest, &name).into());
    }
    if built_in_kind(&name).is_some() || record.exchange.as_ref().is_none_or(|it| it.profile != profile.name) {
        return Err(Error::unauthorized(format!("the exchange {name:?} was not created by this ClientProfile")).into());
    }
    profile.check_create(profile.create.topics, "topics")?;
    if if_unused && has_subscribers(&step.state.table, &profile.namespace, &record.topic) {
        return Err(Error::conflict(format!("the exchange {name:?} has bindings")).into());
    }
    let delete = TopologyCommand::DeleteTopic { namespace: profile.namespace.clone(), address: name };
    step.change(vec![delete]).map(|()| true)
}

/// Whether a queue or a Topic of the namespace names this very topic.
fn has_subscribers(table: &RoutingTable, namespace: &str, topic: &str) -> bool {
    let of_queues = table.entries_in(namespace).flat_map(|entry| entry.record.active_subscriptions());
    let topics = table.namespace(namespace).into_iter().flat_map(|contents| contents.topics.values());
    let mut rules = of_queues.chain(topics.flat_map(|record| &record.subscriptions));
    rules.any(|rule| rule.topic == topic && rule.namespace.is_none() && !rule.exclude)
}

/// As [`find_exchange`], but a refusal names the right that passing messages on to it takes.
pub(super) fn find_destination(
    table: &RoutingTable,
    profile: &Profile,
    name: &str,
) -> Result<Option<Arc<TopicRecord>>, Error> {
    let may_publish = || profile.check(&Need::PublishToTopic(name.to_owned()));
    find_exchange(table, profile, name)
        .map_err(|error| may_publish().err().filter(|_| !name.is_empty()).unwrap_or(error))
}

/// An alternate passes messages on as a binding does, and takes the same rights.
fn check_settings(table: &RoutingTable, profile: &Profile, name: &str, exchange: &Exchange) -> Result<(), Error> {
    let (address, topic) = (name.to_owned(), exchange_topic(name));
    let need = Need::subscribe(&topic);
    validate_request(&Spec::Topic(Box::new(TopicSpec {
        address,
        topic,
        exchange: Some(exchange.spec()),
        ..TopicSpec::default()
    })))?;
    let Some(alternate) = &exchange.alternate else { return Ok(()) };
    profile.check(&need?)?;
    // The queues behind the empty name are checked for each message.
    if alternate.is_empty() {
        return Ok(());
    }
    let topic =
        find_destination(table, profile, alternate)?.map_or_else(|| alternate.clone(), |record| record.topic.clone());
    profile.check(&Need::PublishToTopic(topic))
}
