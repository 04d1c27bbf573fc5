//! Finds, creates and replaces the subscription behind a link to a topic.

use std::sync::Arc;

use moorline_metadata::{
    Creation, Declaration, Ending, ExchangeBinding, Holder, Lifetime, LifetimePolicy, LinkName, Need, QueueName,
    QueueRecord, Storage, TopologyCommand, exchange_kind, retained,
};
use moorline_model::{AccessType, Error, ExchangeKind, FilterSpec, Subscription, is_memory};
use moorline_routing::{Address, AddressKind, Form};

use super::attach::Attaching;
use super::create::{CreateQueue, claim_temporary, create, create_topic_on_demand, key_of};
use super::end::with_waiting_letters;
use crate::attach_request::{Addressed, Attached, Found, Purpose, SubscriptionKind, SubscriptionRequest};
use crate::holdings::OnClose;
use crate::locks::Key;
use crate::quota::check_room_for_consumer;
use crate::rescue::rescue;
use crate::state::State;
use crate::step::{Decision, Halt, Step};

pub(super) fn subscribe(step: &mut Step, link: &Attaching, from: &Addressed) -> Decision<Attached> {
    let (address, asked, client) = (&from.address, &from.subscription, link.client);
    let via = step.state.table.topic(&client.namespace, &address.name);
    let topic = via.as_ref().map_or_else(|| address.name.to_string(), |found| found.topic.clone());
    let (need, kind, created) = if address.kind == AddressKind::TemporaryTopic {
        claim_temporary(step, link, &topic)?;
        (Need::OwnTemporary, address.kind, None)
    } else {
        let need = Need::subscribe(&topic)?;
        link.profile.check(&need)?;
        (need, AddressKind::Topic, create_topic_on_demand(step, link, from)?)
    };
    let mut wanted = Subscription { topic, filter: link.request.filter.clone(), ..Subscription::default() };
    let kind_of_exchange = via.as_ref().and_then(|found| exchange_kind(&address.name, found));
    add_key(&mut wanted.filter, address, kind_of_exchange)?;

    let mut queue = CreateQueue::new(client, link.profile, name_subscription(step.state, link, from));
    queue.subscriptions = vec![wanted];
    let creation = &mut queue.creation;
    creation.via_topic = via.as_ref().map(|_| address.name.to_string());
    creation.asked.access_type = asked.is_shared.then_some(AccessType::NonExclusive);
    // A client's Topic has no more say than the client: within the template, and only for its own profile.
    match via {
        Some(found) if found.resource.is_some() => creation.topic_policy = found.subscription_policy.clone(),
        Some(found) if found.maker.as_ref().is_none_or(|maker| *maker == client.profile) => {
            creation.asked = found.subscription_policy.clone().or(&creation.asked);
        }
        _ => {}
    }
    let in_memory = |ending| Lifetime {
        storage: Storage::Memory,
        policy: asked.timeout_seconds.map(|timeout_seconds| LifetimePolicy { ending, timeout_seconds }),
        ..Lifetime::default()
    };
    let (mut on_close, mut anchor) = (OnClose::Keep, None);
    match &asked.kind {
        SubscriptionKind::Durable(source) => {
            creation.source = Some(source.clone());
            if matches!(queue.key.name, QueueName::Durable { client_id: Some(_), .. }) {
                on_close = OnClose::EndIfUnused;
            }
        }
        SubscriptionKind::Shared => queue.lifetime = in_memory(Ending::NoLinks),
        SubscriptionKind::Private => {
            (queue.lifetime, on_close, anchor) = (in_memory(Ending::OnClose), OnClose::EndIfUnused, asked.anchor);
            if address.form == Form::RabbitMq && kind_of_exchange.is_some() {
                creation.bindings.push(ExchangeBinding { exchange: address.name.to_string(), ..Default::default() });
            }
        }
    }

    let record = establish(step, link, asked, queue)?;
    if is_memory(record.group) {
        step.state.set_owner(record.id, client.pipeline);
    }
    // Using another profile's subscription gives no right to end it.
    if record.creation().is_some_and(|made| made.profile != client.profile) {
        on_close = OnClose::Keep;
    }
    let is_shared = record.settings().access_type == AccessType::NonExclusive;
    let has_name = !matches!(record.key.name, QueueName::Link { .. });
    let found = Found { kind: Some(kind), created, is_shared, has_name, ..Found::default() };
    let purpose = Purpose::Consume { queue: record.id, group: record.group, browse: false, filters: false };
    let mut attached = Attached::new(purpose, Some(need), Some(record.id), found);
    (attached.claim.on_close, attached.claim.anchor) = (on_close, anchor);
    Ok(attached)
}

/// Finds the subscription for a link that deletes it when it closes.
pub(super) fn look_up_subscription(
    state: &State,
    link: &Attaching,
    name: &str,
    reaches_named: bool,
) -> Result<Attached, Error> {
    let client = link.client;
    let may_read =
        |rule: &Subscription| Need::subscribe(&rule.topic).and_then(|need| link.profile.check(&need)).is_ok();
    let may_see = |record: &Arc<QueueRecord>| {
        record.creation().is_some_and(|made| made.profile == client.profile)
            || record.subscriptions.iter().all(may_read)
    };
    let find = |client_id| {
        state.named(&key_of(client, QueueName::Durable { client_id, name: name.to_owned() })).filter(may_see)
    };
    let (id, source) = match find(Some(client.container_id.clone())) {
        Some(own) => (own.id, own.creation().and_then(|made| made.source.clone())),
        None => {
            let named = find(None).filter(|record| reaches_named && !record.is_retained());
            (named.ok_or_else(|| Error::not_found(format!("there is no durable subscription {name:?}")))?.id, None)
        }
    };
    let mut attached = Attached::new(Purpose::Lookup, None, Some(id), Found { source, ..Found::default() });
    attached.claim.on_close = OnClose::Unsubscribe;
    Ok(attached)
}

pub(super) fn name_subscription(state: &State, link: &Attaching, from: &Addressed) -> QueueName {
    let (client, name) = (link.client, from.subscription.name.clone());
    let client_id = (!from.subscription.is_named).then(|| client.container_id.clone());
    let find = |name: &QueueName| state.table.named(&client.namespace, name).map(|entry| &entry.record);
    match from.subscription.kind {
        SubscriptionKind::Durable(_) => {
            let named = QueueName::Durable { client_id: None, name: name.clone() };
            let is_declared = find(&named).is_some_and(|found| found.declaration().is_some());
            if is_declared { named } else { QueueName::Durable { client_id, name } }
        }
        SubscriptionKind::Shared => QueueName::Shared { client_id, name },
        // A link resumes the subscription that it left, and never joins one that is in use.
        SubscriptionKind::Private => {
            let mut names = (0..).map(|serial| {
                QueueName::Link(Box::new(LinkName {
                    profile: client.profile.clone(),
                    container_id: client.container_id.clone(),
                    link_name: link.request.name.clone(),
                    address: from.address.name.to_string(),
                    serial,
                }))
            });
            let is_free = |name: &QueueName| find(name).is_none_or(|found| state.ledger.consumers(found.id) == 0);
            names.find(is_free).expect("the serials outnumber the links")
        }
    }
}

/// The subscription with the key of `queue`, subscribed as that is and with room for this link.
fn establish(
    step: &mut Step,
    link: &Attaching,
    asked: &SubscriptionRequest,
    queue: CreateQueue,
) -> Decision<Arc<QueueRecord>> {
    let (name, wanted, durable) = (&asked.name, &queue.subscriptions[0], queue.lifetime.is_durable());
    step.await_key(Key::Name(queue.key.clone()))?;
    // One that is out of reach would give the link nothing, so it starts afresh.
    let stranded = step.state.named(&queue.key).filter(|record| step.state.is_stranded(record));
    rescue(step.state, Vec::from_iter(stranded));
    if let Some(record) = step.state.named(&queue.key).filter(|record| !step.state.is_stranded(record)) {
        let subscription = match &record.holder {
            Holder::Declared(declaration) => within_declaration(declaration, name, wanted)?,
            Holder::Client(_) => wanted.clone(),
        };
        let in_use = step.state.ledger.consumers(record.id) > 0;
        let locked = |why| Err(Error::locked(format!("the subscription {name:?} {why}")).into());
        // A TopicEndpoint that has lost its consent collects nothing, and can still be drained.
        if record.subscriptions == [subscription] || record.declaration().is_some_and(|declared| declared.withheld) {
            if in_use && record.settings().access_type == AccessType::Exclusive {
                return locked("is exclusive and has a consumer");
            }
            check_room_for_consumer(step.state, &record)?;
            if wanted.filter.no_local
                && !step.state.table.entry(record.id).is_some_and(|entry| entry.is_local_to(link.client))
            {
                if in_use {
                    return locked("has a no-local filter for another client");
                }
                if durable {
                    return choose(step, link, queue, false);
                }
            }
            renew_lifetime(step, &record, &queue);
            return Ok(record);
        }
        if in_use {
            return locked("is in use with another topic or filter");
        }
        // Replacing it drops its messages, which takes at least the right to read them.
        if record.creation().is_some_and(|made| made.profile != link.client.profile) {
            return Err(
                Error::unauthorized(format!("the subscription {name:?} was created by another ClientProfile")).into()
            );
        }
        if record.declaration().is_some() {
            record.subscriptions.iter().try_for_each(|old| link.profile.check(&Need::subscribe(&old.topic)?))?;
        }
        if durable && !record.subscriptions.is_empty() {
            return replace(step, link, asked, record, queue);
        }
        if record.declaration().is_some() {
            return choose(step, link, queue, false);
        }
    }
    if durable {
        link.profile.check_create(link.profile.create.topic_endpoints, "topicEndpoints")?;
    }
    create(step, Some(link.client), queue)
}

/// Starts a durable subscription afresh with another topic or filter, as JMS demands.
fn replace(
    step: &mut Step,
    link: &Attaching,
    asked: &SubscriptionRequest,
    old: Arc<QueueRecord>,
    queue: CreateQueue,
) -> Decision<Arc<QueueRecord>> {
    let (name, from, to) = (&asked.name, old.subscriptions[0].to_string(), queue.subscriptions[0].to_string());
    if asked.keeps_messages {
        let why = format!("the subscription {name:?} collects {from}, and changing that to {to} would empty it");
        return Err(Error::conflict(why).into());
    }
    if old.declaration().is_none() {
        link.profile.check_create(link.profile.create.topic_endpoints, "topicEndpoints")?;
    }
    step.measure(std::slice::from_ref(&old))?;
    let replaced = match old.declaration() {
        Some(_) => choose(step, link, queue, !with_waiting_letters(step, vec![old.clone()])?.is_empty()),
        None => create(step, Some(link.client), queue),
    };
    if matches!(replaced, Err(Halt::Work(..))) {
        let (namespace, profile) = (&link.client.namespace, &link.client.profile);
        let messages = step.depth(old.id).map(|depth| depth.messages);
        tracing::warn!(namespace, profile, subscription = ?name, ?from, ?to, messages, "a client replaced a durable subscription, and its messages were discarded");
    }
    replaced
}

/// Gives a durable subscription to the link's client, with what the link subscribes to.
fn choose(step: &Step, link: &Attaching, mut queue: CreateQueue, keeps_letters: bool) -> Decision<Arc<QueueRecord>> {
    let (subscription, client_id) = (queue.subscriptions.remove(0), link.client.container_id.clone());
    step.change(vec![TopologyCommand::Choose { key: queue.key.clone(), subscription, client_id, keeps_letters }])?;
    Ok(step.state.named(&queue.key).ok_or_else(|| retained("subscription", &queue.key.name.to_string()))?)
}

/// A non-durable subscription lives as long as the latest link of its creator's profile asks.
fn renew_lifetime(step: &mut Step, record: &QueueRecord, asked: &CreateQueue) {
    let differs = |made: &&Creation| made.profile == asked.creation.profile && made.lifetime != asked.lifetime.policy;
    if let Some(made) = record.creation().filter(differs) {
        let holder = Holder::Client(Box::new(made.clone().with_lifetime(asked.lifetime)));
        step.put_in_memory(vec![QueueRecord { holder, ..record.clone() }]);
    }
}

/// Narrows a filter to the `KEY` in a source's address. It is a pattern unless the exchange matches keys exactly.
fn add_key(filter: &mut FilterSpec, address: &Address, kind: Option<ExchangeKind>) -> Result<(), Error> {
    let Some(key) = address.key.as_deref().map(str::to_owned) else { return Ok(()) };
    let is_pattern = key.split('.').any(|word| word == "*" || word == "#");
    match kind {
        Some(kind) if kind.has_weights() => {
            return Err(Error::invalid(
                "this exchange shares its messages among queues: bind a queue, and consume that",
            ));
        }
        // RabbitMQ's older address needs a key, which these types pass over.
        Some(ExchangeKind::Fanout | ExchangeKind::Headers) if address.v1 => {}
        Some(ExchangeKind::Direct) => filter.subjects.extend([key]),
        _ if is_pattern => filter.subject_patterns.extend([key]),
        _ => filter.subjects.extend([key]),
    }
    Ok(())
}

/// What the link would subscribe to on a TopicEndpoint, unless it contradicts the resource.
fn within_declaration(declaration: &Declaration, name: &str, wanted: &Subscription) -> Result<Subscription, Error> {
    let differs =
        |field, value| Error::invalid(format!("the TopicEndpoint {name:?} declares the {field} {value:?}; use that"));
    match declaration {
        Declaration { retained: true, .. } => Err(retained("subscription", name)),
        Declaration { topic: Some(topic), .. } if *topic != wanted.topic => Err(differs("topic", topic)),
        Declaration { selector: Some(selector), .. } if wanted.filter.selectors.iter().any(|own| own != selector) => {
            Err(differs("selector", selector))
        }
        Declaration { topic: Some(_), selector, .. }
            if !wanted.filter.is_empty() && wanted.filter != FilterSpec::from_selector(selector.as_deref()) =>
        {
            Err(Error::invalid(format!(
                "the TopicEndpoint {name:?} declares what it collects; attach without other filters"
            )))
        }
        _ => Ok(declaration.subscription(Some(wanted)).unwrap_or_else(|| wanted.clone())),
    }
}
