//! Finds, creates and replaces the subscription behind a link to a topic.

use std::slice;
use std::sync::Arc;

use moorline_amqp::{Durability, Encoded, Error, ExpiryPolicy, Terminus, condition};
use moorline_metadata::{
    Creation, Declaration, Ending, ExchangeBinding, Holder, QueueKey, QueueName, QueueRecord, Source, TopologyCommand,
};
use moorline_model::extensions::KEEP_SUBSCRIPTION;
use moorline_model::{AccessType, ExchangeKind, FilterSpec, Policy, Subscription, is_memory};
use moorline_routing::{Address, AddressKind, Form};

use super::attach::{SHARED, repeat_type};
use super::holdings::{Anchor, OnClose};
use super::nodes::{creation_by, key_of, lifetime};
use super::{Attached, Purpose, Registry, Wish};
use crate::access::Need;
use crate::clients::Identity;
use crate::destination::retained;
use crate::management::kind_of;
use crate::refusal::{invalid, locked, not_found, storage_failed, unauthorized};

const GLOBAL: &str = "global";

impl Registry<'_> {
    pub(super) async fn subscribe(
        &mut self,
        wish: &Wish<'_>,
        address: &Address<'_>,
        source: &Terminus,
        mut reply: Terminus,
    ) -> Result<Attached, Error> {
        let find_topic =
            |registry: &Self| registry.broker.directory.read().topic(&wish.client.namespace, &address.name);
        let topic = find_topic(self).map_or_else(|| address.name.to_string(), |found| found.topic.clone());
        let (need, kind) = if address.kind == AddressKind::TemporaryTopic {
            self.claim_temporary(wish, &topic).await?;
            (Need::OwnTemporary, address.kind)
        } else {
            let need = Need::subscribe(&topic)?;
            wish.profile.check(&need)?;
            self.create_topic_on_demand(wish, address, source, &mut reply).await?;
            (need, AddressKind::Topic)
        };
        let mut wanted = Subscription { topic, filter: wish.filter.clone(), ..Subscription::default() };
        let kind_of_exchange = find_topic(self).and_then(|found| kind_of(&address.name, &found));
        add_key(&mut wanted.filter, address, kind_of_exchange)?;

        let key = key_of(wish.client, self.name_subscription(wish, address, source));
        let via = find_topic(self);
        let access_type = source.has_capability(SHARED).then_some(AccessType::NonExclusive);
        let via_topic = via.as_ref().map(|_| address.name.to_string());
        let asked = Policy { access_type, ..Policy::default() };
        // A client's Topic has no more say than the client: within the template, and only for its own profile.
        let (topic_policy, asked) = match via {
            Some(found) if found.resource.is_some() => (found.subscription_policy.clone(), asked),
            Some(found) if found.maker.as_ref().is_none_or(|maker| *maker == wish.client.profile) => {
                (Policy::default(), found.subscription_policy.clone().or(&asked))
            }
            _ => (Policy::default(), asked),
        };
        let mut creation =
            Creation { via_topic, topic_policy, asked, ..creation_by(wish.client, wish.profile, &key.name) };
        let (mut on_close, mut anchor) = (OnClose::Keep, None);
        let unless_never = |ending| lifetime((source.expiry_policy != ExpiryPolicy::Never).then_some(ending), source);
        match &key.name {
            QueueName::Durable { client_id, .. } => {
                creation.source = Some(stored_source(wish, source));
                on_close = if client_id.is_some() { OnClose::EndIfUnused } else { OnClose::Keep };
            }
            QueueName::Shared { .. } => creation.lifetime = unless_never(Ending::NoLinks),
            QueueName::Link { .. } | QueueName::Queue(_) | QueueName::Ended { .. } => {
                creation.lifetime = unless_never(Ending::OnClose);
                on_close = OnClose::EndIfUnused;
                anchor = anchor_for(wish, source.expiry_policy);
                if address.form == Form::RabbitMq && kind_of_exchange.is_some() {
                    creation
                        .bindings
                        .push(ExchangeBinding { exchange: address.name.to_string(), ..Default::default() });
                }
            }
        }

        let record = self.establish(wish, key, wanted, creation).await?;
        if is_memory(record.group) {
            self.set_owner(record.id, wish.client.stream).await;
        }
        // Using another profile's subscription gives no right to end it.
        if record.creation().is_some_and(|made| made.profile != wish.client.profile) {
            on_close = OnClose::Keep;
        }
        repeat_type(source, &mut reply, kind);
        let competing = record.settings().access_type == AccessType::NonExclusive;
        let named = !matches!(record.key.name, QueueName::Link { .. });
        let holds = |capability: &&String| (*capability == SHARED && competing) || (*capability == GLOBAL && named);
        reply.capabilities.extend(source.capabilities.iter().filter(holds).cloned());
        let purpose = Purpose::Consume { queue: record.id, group: record.group, browse: false, filters: false };
        let mut attached = Attached::new(reply, purpose, Some(need), Some(record.id));
        (attached.claim.on_close, attached.claim.anchor) = (on_close, anchor);
        Ok(attached)
    }

    /// Answers a receiver without a source, which deletes the subscription when it closes.
    pub(super) fn look_up_subscription(&mut self, wish: &Wish) -> Result<Attached, Error> {
        let (client, name) = (wish.client, subscription_name(wish));
        let may_read =
            |rule: &Subscription| Need::subscribe(&rule.topic).and_then(|need| wish.profile.check(&need)).is_ok();
        let may_see = |record: &Arc<QueueRecord>| {
            record.creation().is_some_and(|made| made.profile == client.profile)
                || record.subscriptions.iter().all(may_read)
        };
        let find = |client_id| {
            self.named(&key_of(client, QueueName::Durable { client_id, name: name.to_owned() })).filter(may_see)
        };
        let reaches_named = !client.jms || wish.attach.desired_capabilities.iter().any(|desired| desired == GLOBAL);
        let (record, terminus) = match find(Some(client.container_id.clone())) {
            Some(own) => (own.clone(), own.creation().and_then(|made| made.source.as_ref()).map(terminus_of)),
            None => {
                let named = find(None).filter(|record| reaches_named && !record.is_retained());
                (named.ok_or_else(|| not_found(format!("there is no durable subscription {name:?}")))?, None)
            }
        };
        let mut attached = Attached::new(terminus.unwrap_or_default(), Purpose::Lookup, None, Some(record.id));
        attached.claim.on_close = OnClose::Unsubscribe;
        Ok(attached)
    }

    fn name_subscription(&self, wish: &Wish, address: &Address, source: &Terminus) -> QueueName {
        let (client, name, shared) = (wish.client, subscription_name(wish).to_owned(), source.has_capability(SHARED));
        let dsub = address.kind == AddressKind::DurableSubscription;
        let by_name =
            dsub || source.has_capability(GLOBAL) || (!client.jms && (address.form == Form::TopicPrefix || shared));
        let client_id = (!by_name).then(|| client.container_id.clone());
        let lasting = source.durable != Durability::None && source.expiry_policy == ExpiryPolicy::Never;
        if dsub || (lasting && address.kind != AddressKind::TemporaryTopic) {
            let global = QueueName::Durable { client_id: None, name: name.clone() };
            let declared =
                self.named(&key_of(client, global.clone())).is_some_and(|found| found.declaration().is_some());
            return if declared { global } else { QueueName::Durable { client_id, name } };
        }
        if shared {
            return QueueName::Shared { client_id, name };
        }
        // A link resumes the subscription that it left, and never joins one that is in use.
        let mut names = (0..).map(|serial| QueueName::Link {
            profile: client.profile.clone(),
            container_id: client.container_id.clone(),
            link_name: wish.attach.name.clone(),
            address: address.name.to_string(),
            serial,
        });
        let is_free = |name: &QueueName| {
            self.named(&key_of(client, name.clone())).is_none_or(|found| self.consumers(found.id) == 0)
        };
        names.find(is_free).expect("the serials outnumber the links")
    }

    /// The subscription under `key`, subscribed to `wanted` and with room for this link.
    async fn establish(
        &mut self,
        wish: &Wish<'_>,
        key: QueueKey,
        wanted: Subscription,
        creation: Creation,
    ) -> Result<Arc<QueueRecord>, Error> {
        let durable = matches!(key.name, QueueName::Durable { .. });
        // One that is out of reach would give the link nothing, so it starts afresh.
        self.rescue(self.named(&key).filter(|record| self.is_stranded(record)).into_iter().collect()).await;
        if let Some(record) = self.named(&key).filter(|record| !self.is_stranded(record)) {
            let name = subscription_name(wish);
            let subscription = match &record.holder {
                Holder::Declared(declaration) => within_declaration(declaration, name, &wanted)?,
                Holder::Client(_) => wanted.clone(),
            };
            let in_use = self.consumers(record.id) > 0;
            // A TopicEndpoint that has lost its consent collects nothing, and can still be drained.
            if record.subscriptions == [subscription] || record.declaration().is_some_and(|declared| declared.withheld)
            {
                if in_use && record.settings().access_type == AccessType::Exclusive {
                    return Err(locked(format!("the subscription {name:?} is exclusive and has a consumer")));
                }
                self.check_room_for_consumer(&record)?;
                if wanted.filter.no_local && !self.is_local_to(&record, wish.client) {
                    if in_use {
                        return Err(locked(format!(
                            "the subscription {name:?} has a no-local filter for another client"
                        )));
                    }
                    if durable {
                        return self.choose(wish, key, wanted, false).await;
                    }
                }
                return Ok(self.renew_lifetime(record, &creation).await);
            }
            if in_use {
                return Err(locked(format!("the subscription {name:?} is in use with another topic or filter")));
            }
            // Replacing it drops its messages, which takes at least the right to read them.
            if record.creation().is_some_and(|made| made.profile != wish.client.profile) {
                return Err(unauthorized(format!("the subscription {name:?} was created by another ClientProfile")));
            }
            if record.declaration().is_some() {
                record.subscriptions.iter().try_for_each(|old| wish.profile.check(&Need::subscribe(&old.topic)?))?;
            }
            if durable && !record.subscriptions.is_empty() {
                return self.replace(wish, record, wanted, creation).await;
            }
            if record.declaration().is_some() {
                return self.choose(wish, key, wanted, false).await;
            }
        }
        if durable {
            wish.profile.check_create(wish.profile.create.topic_endpoints, "topicEndpoints")?;
        }
        self.create(wish.client, key, vec![wanted], creation, durable).await
    }

    /// Starts a durable subscription afresh with another topic or filter, as JMS demands.
    async fn replace(
        &mut self,
        wish: &Wish<'_>,
        old: Arc<QueueRecord>,
        wanted: Subscription,
        creation: Creation,
    ) -> Result<Arc<QueueRecord>, Error> {
        let (name, from, to) = (subscription_name(wish), old.subscriptions[0].to_string(), wanted.to_string());
        if wish.attach.desired_capabilities.iter().any(|desired| desired == KEEP_SUBSCRIPTION) {
            let why = format!("the subscription {name:?} collects {from}, and changing that to {to} would empty it");
            return Err(Error::new(condition::PRECONDITION_FAILED, why));
        }
        let messages = self.broker.depths(slice::from_ref(&old)).await.get(&old.id).map(|depth| depth.messages);
        let new = if old.declaration().is_some() {
            let keeps_letters = !self.with_waiting_letters(vec![old.clone()]).await.is_empty();
            let chosen = self.choose(wish, old.key.clone(), wanted, keeps_letters).await?;
            self.review_soon(old.id);
            chosen
        } else {
            wish.profile.check_create(wish.profile.create.topic_endpoints, "topicEndpoints")?;
            self.create(wish.client, old.key.clone(), vec![wanted], creation, true).await?
        };
        let (namespace, profile) = (&wish.client.namespace, &wish.client.profile);
        tracing::warn!(namespace, profile, subscription = ?name, ?from, ?to, messages, "a client replaced a durable subscription, and its messages were discarded");
        Ok(new)
    }

    async fn choose(
        &mut self,
        wish: &Wish<'_>,
        key: QueueKey,
        subscription: Subscription,
        keeps_letters: bool,
    ) -> Result<Arc<QueueRecord>, Error> {
        let client_id = wish.client.container_id.clone();
        self.change(vec![TopologyCommand::Choose { key: key.clone(), subscription, client_id, keeps_letters }])
            .await
            .map_err(storage_failed)?;
        self.named(&key).ok_or_else(|| retained("subscription", subscription_name(wish)))
    }

    fn is_local_to(&self, record: &QueueRecord, client: &Identity) -> bool {
        self.broker.directory.read().node(record.id).is_some_and(|node| node.is_local_to(client))
    }

    /// A non-durable subscription lives as long as the latest link of its creator's profile asks.
    async fn renew_lifetime(&mut self, record: Arc<QueueRecord>, asked: &Creation) -> Arc<QueueRecord> {
        if let Some(made) =
            record.creation().filter(|made| made.profile == asked.profile && made.lifetime != asked.lifetime)
        {
            let holder = Holder::Client(Creation { lifetime: asked.lifetime, ..made.clone() });
            self.put_in_memory(vec![QueueRecord { holder, ..QueueRecord::clone(&record) }]).await;
        }
        record
    }
}

/// Narrows a filter to the `KEY` in a source's address. It is a pattern unless the exchange matches keys exactly.
fn add_key(filter: &mut FilterSpec, address: &Address, kind: Option<ExchangeKind>) -> Result<(), Error> {
    let Some(key) = address.key.as_deref().map(str::to_owned) else { return Ok(()) };
    let is_pattern = key.split('.').any(|word| word == "*" || word == "#");
    match kind {
        Some(kind) if kind.has_weights() => {
            return Err(invalid("this exchange shares its messages among queues: bind a queue, and consume that"));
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
        |field, value| invalid(format!("the TopicEndpoint {name:?} declares the {field} {value:?}; use that"));
    match declaration {
        Declaration { retained: true, .. } => Err(retained("subscription", name)),
        Declaration { topic: Some(topic), .. } if *topic != wanted.topic => Err(differs("topic", topic)),
        Declaration { selector: Some(selector), .. } if wanted.filter.selectors.iter().any(|own| own != selector) => {
            Err(differs("selector", selector))
        }
        Declaration { topic: Some(_), selector, .. }
            if !wanted.filter.is_empty() && wanted.filter != FilterSpec::from_selector(selector.as_deref()) =>
        {
            Err(invalid(format!("the TopicEndpoint {name:?} declares what it collects; attach without other filters")))
        }
        _ => Ok(declaration.subscription(Some(wanted)).unwrap_or_else(|| wanted.clone())),
    }
}

/// Qpid JMS tells a subscription's links apart by what follows a `|`.
fn subscription_name<'w>(wish: &Wish<'w>) -> &'w str {
    let name = &wish.attach.name;
    name.split_once('|').filter(|_| wish.client.jms).map_or(name, |(before, _)| before)
}

fn anchor_for(wish: &Wish, expiry: ExpiryPolicy) -> Option<Anchor> {
    match expiry {
        ExpiryPolicy::SessionEnd => Some(Anchor::Session(wish.attach.session)),
        ExpiryPolicy::ConnectionClose => Some(Anchor::Connection),
        ExpiryPolicy::LinkDetach | ExpiryPolicy::Never => None,
    }
}

fn stored_source(wish: &Wish, source: &Terminus) -> Source {
    let known = |capability: &&String| ["topic", SHARED, GLOBAL].contains(&capability.as_str());
    Source {
        address: source.address.clone().unwrap_or_default(),
        capabilities: source.capabilities.iter().filter(known).cloned().collect(),
        filters: wish
            .applied_filters
            .iter()
            .map(|(key, value)| (key.clone(), value.as_bytes().to_vec().into()))
            .collect(),
    }
}

fn terminus_of(source: &Source) -> Terminus {
    Terminus {
        address: Some(source.address.clone()),
        durable: Durability::UnsettledState,
        expiry_policy: ExpiryPolicy::Never,
        filters: source
            .filters
            .iter()
            .filter_map(|(key, value)| Some((key.clone(), Encoded::from_bytes(value)?)))
            .collect(),
        capabilities: source.capabilities.clone(),
        ..Terminus::default()
    }
}
