//! Binds queues and exchanges to exchanges. A binding is a subscription to the exchange's topic, with a filter.

use std::sync::Arc;

use moorline_amqp::Encoded;
use moorline_metadata::{
    Exchange, ExchangeBinding, Identity, Need, Profile, QueueRecord, RoutingTable, TopicRecord, TopologyCommand,
    check_not_exclusive, exchange_kind, existing_queue, find_exchange, find_queue,
};
use moorline_model::{Error, ExchangeKind, Subscription};
use moorline_routing::Pattern;
use moorline_routing::limits::MAX_SUBSCRIPTIONS_PER_QUEUE;
use moorline_routing::rabbitmq::{binding_subscription, built_in_kind, exclusion_of, is_covered};

use super::exchanges::find_destination;
use super::queues::changeable;
use crate::equivalence::{Manifest, subscription_in_yaml};
use crate::quota::check_room_for_definitions;
use crate::step::{Decision, Step};

pub(super) fn bind(
    step: &mut Step,
    client: &Identity,
    profile: &Profile,
    queue: &str,
    binding: ExchangeBinding,
) -> Decision<bool> {
    let (record, exchange) = {
        let table = &step.state.table;
        (existing_queue(table, profile, queue)?, existing(table, profile, &binding.exchange)?)
    };
    check_not_exclusive(&record, client)?;
    if record.bindings().any(|(other, _)| other.is_same(&binding)) {
        return Ok(false);
    }
    let subscription = subscription_for(&exchange, &binding);
    if let Some(manifest) = Manifest::of_queue(&record) {
        return Ok(check_declared(&manifest, &record.subscriptions, &binding, &subscription?).map(|()| false)?);
    }
    profile.check(&Need::subscribe(&exchange.topic)?)?;
    check_may_rebind(&record, client, profile)?;
    check_room_for_binding(step, &profile.namespace, &record.subscriptions)?;
    let bind = TopologyCommand::Bind { key: record.key.clone(), binding, subscription: subscription? };
    step.change(vec![bind]).map(|()| true)
}

pub(super) fn unbind(
    step: &Step,
    client: &Identity,
    profile: &Profile,
    queue: &str,
    binding: ExchangeBinding,
) -> Decision<bool> {
    let Some(record) = find_queue(&step.state.table, profile, queue)? else { return Ok(false) };
    if let Some(manifest) = Manifest::of_queue(&record) {
        check_undeclared(&step.state.table, profile, &manifest, &record.subscriptions, &binding)?;
    }
    if !record.bindings().any(|(other, _)| other.is_same(&binding)) {
        return Ok(false);
    }
    check_may_rebind(&record, client, profile)?;
    let unbind = TopologyCommand::Unbind { key: record.key.clone(), binding };
    step.change(vec![unbind]).map(|()| true)
}

pub(super) fn bind_exchange(
    step: &mut Step,
    profile: &Profile,
    address: String,
    binding: ExchangeBinding,
) -> Decision<bool> {
    let (destination, source) = {
        let table = &step.state.table;
        find_destination(table, profile, &address)?;
        (existing(table, profile, &address)?, existing(table, profile, &binding.exchange)?)
    };
    if let Some(manifest) = Manifest::of_topic(&profile.namespace, &destination) {
        let subscription = subscription_for(&source, &binding)?;
        return Ok(check_declared(&manifest, &destination.subscriptions, &binding, &subscription).map(|()| false)?);
    }
    check_may_pass_on(profile, &source.topic, &destination)?;
    let subscription = subscription_for(&source, &binding)?;
    if destination.bindings.iter().any(|other| other.is_same(&binding)) {
        return Ok(false);
    }
    if Pattern::parse(&destination.topic).is_ok_and(|topic| topic.has_wildcards()) {
        return Err(Error::invalid(format!(
            "the Topic at {address:?} has wildcards, so nothing can be passed on to it"
        ))
        .into());
    }
    check_room_for_binding(step, &profile.namespace, &destination.subscriptions)?;
    let namespace = profile.namespace.clone();
    // A built-in exchange is stored once it has bindings to keep.
    let create = built_in_kind(&address).map(|kind| {
        let exchange = Some(Exchange { kind, ..Exchange::default() });
        let record = TopicRecord { exchange, ..TopicRecord::clone(&destination) };
        TopologyCommand::CreateTopic { namespace: namespace.clone(), address: address.clone(), record }
    });
    let bind = TopologyCommand::BindExchange { namespace, address, binding, subscription };
    step.change(create.into_iter().chain([bind]).collect()).map(|()| true)
}

pub(super) fn unbind_exchange(
    step: &Step,
    profile: &Profile,
    address: String,
    binding: ExchangeBinding,
) -> Decision<bool> {
    let destination = find_exchange(&step.state.table, profile, &address)?;
    let Some(destination) = destination else { return Ok(false) };
    if let Some(manifest) = Manifest::of_topic(&profile.namespace, &destination) {
        check_undeclared(&step.state.table, profile, &manifest, &destination.subscriptions, &binding)?;
    }
    let Some((_, rule)) = destination.bindings().find(|(other, _)| other.is_same(&binding)) else {
        return Ok(false);
    };
    check_may_pass_on(profile, &rule.topic, &destination)?;
    let unbind = TopologyCommand::UnbindExchange { namespace: profile.namespace.clone(), address, binding };
    step.change(vec![unbind]).map(|()| true)
}

/// An application goes on binding at each start, after its queue or exchange has become a resource.
fn check_declared(
    manifest: &Manifest,
    declared: &[Subscription],
    binding: &ExchangeBinding,
    wanted: &Subscription,
) -> Result<(), Error> {
    let remedy = match exclusion_of(&wanted.topic, declared) {
        None if is_covered(wanted, declared) => return Ok(()),
        None => format!("add {} to", subscription_in_yaml(&binding.exchange, wanted)),
        Some(exclusion) => format!("remove !{} from", exclusion.topic),
    };
    Err(Error::unauthorized(format!("a resource declares the bindings: in {manifest}, {remedy} spec.subscriptions")))
}

/// To say that a binding is gone would be wrong while a resource keeps it.
fn check_undeclared(
    table: &RoutingTable,
    profile: &Profile,
    manifest: &Manifest,
    declared: &[Subscription],
    binding: &ExchangeBinding,
) -> Result<(), Error> {
    let source = find_exchange(table, profile, &binding.exchange)?;
    match source.and_then(|source| subscription_for(&source, binding).ok()) {
        Some(rule) if is_covered(&rule, declared) => Err(Error::unauthorized(format!(
            "a resource declares the bindings: in {manifest}, remove {} from spec.subscriptions",
            subscription_in_yaml(&binding.exchange, &rule)
        ))),
        _ => Ok(()),
    }
}

fn check_room_for_binding(step: &mut Step, namespace: &str, present: &[Subscription]) -> Result<(), Error> {
    if present.len() >= MAX_SUBSCRIPTIONS_PER_QUEUE {
        return Err(Error::over_limit(format!(
            "the destination has the limit of {MAX_SUBSCRIPTIONS_PER_QUEUE} bindings"
        )));
    }
    check_room_for_definitions(step.state, namespace)
}

/// What removes the bindings that their makers' profiles no longer allow, which would go on feeding their queues.
pub(super) fn forbidden_bindings(table: &RoutingTable) -> Vec<TopologyCommand> {
    let mut commands = Vec::new();
    for record in table.entries().map(|entry| &entry.record) {
        for (binding, Subscription { topic, .. }) in record.bindings() {
            let maker = table.profile(&record.key.namespace, &binding.profile);
            let forbidden =
                maker.is_none_or(|maker| Need::subscribe(topic).and_then(|need| maker.check(&need)).is_err());
            // One made while the broker was open never had a profile.
            if forbidden && !binding.profile.is_empty() {
                commands.push(TopologyCommand::Unbind { key: record.key.clone(), binding: binding.clone() });
            }
        }
    }
    for (namespace, contents) in table.namespaces() {
        for (address, record) in &contents.topics {
            for (binding, rule) in record.bindings().filter(|(binding, _)| !binding.profile.is_empty()) {
                let maker = table.profile(namespace, &binding.profile);
                if maker.is_none_or(|maker| check_may_pass_on(&maker, &rule.topic, record).is_err()) {
                    let (namespace, address, binding) = (namespace.clone(), address.clone(), binding.clone());
                    commands.push(TopologyCommand::UnbindExchange { namespace, address, binding });
                }
            }
        }
    }
    commands
}

/// Bindings decide what a queue gets, so another profile than its creator's needs to have both rights to it.
fn check_may_rebind(record: &QueueRecord, client: &Identity, profile: &Profile) -> Result<(), Error> {
    if changeable(record, client)?.profile != profile.name {
        profile.check(&Need::PublishToQueue(record.key.name.to_string()))?;
        profile.check(&Need::ConsumeQueue(record.key.name.to_string()))?;
    }
    Ok(())
}

fn check_may_pass_on(profile: &Profile, topic: &str, destination: &TopicRecord) -> Result<(), Error> {
    profile.check(&Need::subscribe(topic)?)?;
    profile.check(&Need::PublishToTopic(destination.topic.clone()))
}

fn existing(table: &RoutingTable, profile: &Profile, exchange: &str) -> Result<Arc<TopicRecord>, Error> {
    find_exchange(table, profile, exchange)?
        .ok_or_else(|| Error::not_found(format!("there is no exchange {exchange:?}")))
}

fn subscription_for(source: &TopicRecord, binding: &ExchangeBinding) -> Result<Subscription, Error> {
    let kind = exchange_kind(&binding.exchange, source).unwrap_or(
        match (binding.key.is_empty(), binding.arguments.is_empty()) {
            (true, true) => ExchangeKind::Fanout,
            (true, false) => ExchangeKind::Headers,
            (false, _) => ExchangeKind::Topic,
        },
    );
    let arguments = Encoded::from_bytes(&binding.arguments).unwrap_or_else(|| Encoded::map(&[]));
    Ok(binding_subscription(&source.topic, kind, &binding.key, arguments.value())?)
}
