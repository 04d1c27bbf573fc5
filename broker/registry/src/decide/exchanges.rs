//! Puts and deletes exchanges, which are Topics with a type.

use std::sync::Arc;

use moorline_metadata::{
    Exchange, Need, Profile, RoutingTable, TopicRecord, TopologyCommand, check_version, exchange_kind, find_exchange,
    validate_request,
};
use moorline_model::{DEAD_MESSAGE_QUEUE, Error, Spec, TopicSpec};
use moorline_routing::Pattern;
use moorline_routing::rabbitmq::built_in_kind;

use super::create::create_topic;
use super::queues::RESERVED_PREFIX;
use crate::step::{Decision, Step};

pub(super) fn put_exchange(step: &Step, profile: &Profile, name: String, wanted: Exchange) -> Decision<bool> {
    let found = find_exchange(&step.state.table, profile, &name)?;
    if let Some(record) = found {
        return put_exchange_again(step, profile, name, &record, wanted);
    }
    if name.starts_with(RESERVED_PREFIX) || name == DEAD_MESSAGE_QUEUE {
        return Err(Error::unauthorized(format!("the name {name:?} is reserved for the broker")).into());
    }
    if Pattern::parse(&name).is_ok_and(|topic| topic.has_wildcards()) {
        return Err(Error::invalid("an exchange's name is a topic, and cannot have wildcards").into());
    }
    let is_shared = step.state.table.queue(&profile.namespace, &name).is_some();
    check_version(step.state.now.version, wanted.spec().setting_of_second_version())?;
    check_version(step.state.now.version, is_shared.then_some("an exchange with a queue's name"))?;
    check_settings(&step.state.table, profile, &name, &wanted)?;
    profile.check_create(profile.create.topics, "topics")?;
    let record = TopicRecord { topic: name.clone(), exchange: Some(wanted), ..TopicRecord::default() };
    create_topic(step, &profile.namespace, name, record).map(|()| true)
}

/// Its maker may give an exchange the alternate that it lacks, since cluster version 1 stored none.
fn put_exchange_again(
    step: &Step,
    profile: &Profile,
    name: String,
    record: &TopicRecord,
    wanted: Exchange,
) -> Decision<bool> {
    let actual = record.exchange.clone().unwrap_or_default();
    let is_own = record.resource.is_none() && actual.profile == profile.name && built_in_kind(&name).is_none();
    let gains_alternate = is_own && record.exchange.is_some() && actual.alternate.is_none();
    let differences = [
        // A Topic without a type reads any binding.
        ("`type`", exchange_kind(&name, record).map_or(!wanted.kind.has_weights(), |kind| kind == wanted.kind)),
        ("`auto_delete`", actual.auto_delete == wanted.auto_delete),
        ("`internal`", actual.internal == wanted.internal),
        ("what it hashes", actual.hash == wanted.hash),
        ("`alternate-exchange`", wanted.alternate.is_none() || actual.alternate == wanted.alternate || gains_alternate),
    ];
    if let Some((what, _)) = differences.into_iter().find(|(_, same)| !same) {
        return Err(Error::conflict(format!("the exchange {name:?} exists, and differs in {what}")).into());
    }
    let Some(alternate) = wanted.alternate.clone().filter(|_| gains_alternate) else { return Ok(false) };
    // A refusal would stop an application that the last release served.
    if let Err(error) = check_version(step.state.now.version, Some("its alternate")) {
        tracing::warn!(namespace = profile.namespace, exchange = ?name, "{}", error.description);
        return Ok(false);
    }
    check_settings(&step.state.table, profile, &name, &wanted)?;
    let set = TopologyCommand::SetAlternate { namespace: profile.namespace.clone(), address: name, alternate };
    step.change(vec![set]).map(|()| true)
}

pub(super) fn delete_exchange(step: &Step, profile: &Profile, name: String) -> Decision<bool> {
    let Some(record) = find_exchange(&step.state.table, profile, &name)? else { return Ok(false) };
    if record.resource.is_some() {
        return Err(Error::unauthorized(format!("a Topic resource declares {name:?}; change that instead")).into());
    }
    if built_in_kind(&name).is_some() || record.exchange.as_ref().is_none_or(|it| it.profile != profile.name) {
        return Err(Error::unauthorized(format!("the exchange {name:?} was not created by this ClientProfile")).into());
    }
    profile.check_create(profile.create.topics, "topics")?;
    let delete = TopologyCommand::DeleteTopic { namespace: profile.namespace.clone(), address: name };
    step.change(vec![delete]).map(|()| true)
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
    let (address, topic) = (name.to_owned(), name.to_owned());
    validate_request(&Spec::Topic(Box::new(TopicSpec {
        address,
        topic,
        exchange: Some(exchange.spec()),
        ..TopicSpec::default()
    })))?;
    let Some(alternate) = &exchange.alternate else { return Ok(()) };
    profile.check(&Need::subscribe(name)?)?;
    // The queues behind the empty name are checked for each message.
    if alternate.is_empty() {
        return Ok(());
    }
    let topic =
        find_destination(table, profile, alternate)?.map_or_else(|| alternate.clone(), |record| record.topic.clone());
    profile.check(&Need::PublishToTopic(topic))
}
