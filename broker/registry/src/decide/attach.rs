//! Decides what a link attaches to.

use std::sync::Arc;

use moorline_amqp::{Attach, Encoded, Error, LinkId, Role, Terminus, condition};
use moorline_metadata::{Ending, QueueRecord};
use moorline_model::{FilterSpec, GroupId, QueueId};
use moorline_queue::StreamId;
use moorline_routing::{Address, AddressKind, Form, NodeType, Side};
use moorline_runtime::unix_ms;
use serde::{Deserialize, Serialize};

use super::holdings::{Claim, Label, LinkKey, LinkName};
use super::{Call, Holdings, Registry};
use crate::access::{Need, Profile};
use crate::clients::Identity;
use crate::destination::{self, Named, Place};
use crate::directory::{Directory, Node};
use crate::limits::{LEASE, MAX_NAME_BYTES};
use crate::management::check_not_exclusive;
use crate::refusal::{invalid, not_implemented, nothing_to_filter, over_limit, storage_failed};

pub(super) const CREATE_ON_DEMAND: &str = "create-on-demand";
pub(super) const SHARED: &str = "shared";

/// A client's request for a link.
#[derive(Serialize, Deserialize)]
pub(crate) struct AttachLink {
    client: Arc<Identity>,
    link: LinkId,
    attach: Attach,
    filter: FilterSpec,
    applied_filters: Vec<(String, Encoded)>,
    /// Names a dynamic node. It is drawn once, so that a second try finds what the first one made.
    node_number: Option<[u8; 16]>,
}

/// An [`AttachLink`], with its client's profile.
pub(crate) struct Wish<'a> {
    pub client: &'a Identity,
    pub profile: &'a Profile,
    pub link: LinkId,
    pub attach: &'a Attach,
    /// The source's filters, which are known to compile.
    pub filter: &'a FilterSpec,
    pub applied_filters: &'a [(String, Encoded)],
    pub node_number: Option<[u8; 16]>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Attached {
    /// Our answer.
    pub terminus: Terminus,
    pub purpose: Purpose,
    pub binding: Binding,
    pub(super) claim: Claim,
}

/// The right that a link has to keep.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Binding {
    need: Option<Need>,
    node: Option<QueueId>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// Without an address, each message has its own.
    Publish(Option<Address<'static>>),
    /// A subscription filters what it stores, and a queue's consumer what it takes.
    Consume { queue: QueueId, group: GroupId, browse: bool, filters: bool },
    /// Nothing flows on it.
    Lookup,
}

impl AttachLink {
    pub fn new(
        client: Arc<Identity>,
        link: LinkId,
        attach: Attach,
        filter: FilterSpec,
        applied_filters: Vec<(String, Encoded)>,
    ) -> Self {
        let dynamic = [&attach.source, &attach.target].into_iter().flatten().any(|terminus| terminus.dynamic);
        let random = || Some(ring::rand::generate(&ring::rand::SystemRandom::new()).ok()?.expose());
        Self { client, link, attach, filter, applied_filters, node_number: dynamic.then(random).flatten() }
    }
}

impl Call for AttachLink {
    type Answer = Attached;

    async fn run(&self, registry: &mut Registry<'_>) -> Result<Attached, Error> {
        let Self { client, link, attach, filter, applied_filters, node_number } = self;
        if !registry.is_open(client.stream) {
            return Err(Error::new(condition::DETACH_FORCED, "the broker is closing this connection"));
        }
        let (profile, link, node_number) = (&registry.profile_of(client)?, *link, *node_number);
        registry.attach(&Wish { client, profile, link, attach, filter, applied_filters, node_number }).await
    }

    fn note(&self, answer: Option<&Attached>, holdings: &mut Holdings) {
        if let Some((attached, holding)) = answer.zip(holdings.get_mut(&self.client.stream)) {
            holding.links.insert(self.link, attached.claim.clone());
        }
    }
}

impl Attached {
    pub(crate) fn new(terminus: Terminus, purpose: Purpose, need: Option<Need>, node: Option<QueueId>) -> Self {
        let publishes = matches!(purpose, Purpose::Publish(_));
        let consumes = matches!(purpose, Purpose::Consume { browse: false, .. });
        let claim = Claim { node, publishes, consumes, since_unix_ms: unix_ms(), ..Claim::default() };
        Self { terminus, purpose, binding: Binding { need, node }, claim }
    }

    pub(crate) fn created_queue(&self) -> bool {
        self.claim.creator && matches!(self.purpose, Purpose::Publish(_) | Purpose::Consume { filters: true, .. })
    }
}

impl Binding {
    /// Its subscription goes on under this id.
    pub fn follow(&mut self, node: QueueId) {
        self.node = Some(node);
    }

    /// Whether the profile still allows the link. A subscription's topic may have been edited since it attached.
    pub fn check(&self, profile: &Profile, directory: &Directory) -> Result<(), Error> {
        let subscription = self.node.and_then(|id| directory.node(id)?.record.subscriptions.first());
        match (&self.need, subscription) {
            (Some(Need::Subscribe(_)), Some(subscription)) => profile.check(&Need::subscribe(&subscription.topic)?),
            (need, _) => need.iter().try_for_each(|need| profile.check(need)),
        }
    }
}

impl Registry<'_> {
    async fn attach(&mut self, wish: &Wish<'_>) -> Result<Attached, Error> {
        let attach = wish.attach;
        if attach.coordinator {
            return Err(not_implemented("a link to the transaction coordinator has to be a sender"));
        }
        if attach.name.len() > MAX_NAME_BYTES {
            return Err(invalid(format!("the link name is longer than the limit of {MAX_NAME_BYTES} bytes")));
        }
        let terminus = if attach.role == Role::Sender { &attach.target } else { &attach.source };
        let name = terminus.as_ref().and_then(|terminus| wish.stealable_name(terminus));
        let mut touched = name.as_ref().map(|name| self.steal(name, wish)).unwrap_or_default();

        let mut attached = match (attach.role, terminus) {
            _ if let Err(no_room) = self.check_room_for_link(wish.client) => Err(no_room),
            (Role::Sender, terminus) => self.attach_target(wish, &terminus.clone().unwrap_or_default()).await,
            (Role::Receiver, Some(source)) => self.attach_source(wish, source).await,
            (Role::Receiver, None) => self.look_up_subscription(wish),
        };
        if let Ok(Attached { claim, terminus, .. }) = &mut attached {
            if let Some(id) = claim.node {
                // A node that ends with its link gets a new one, when that is stolen or comes back in time.
                let ends_with_link = |record: Arc<QueueRecord>| {
                    record.creation().and_then(|made| made.lifetime).is_some_and(|life| life.ending == Ending::OnClose)
                };
                if (claim.consumes || touched.contains(&id)) && self.record(id).is_some_and(ends_with_link) {
                    self.adopt(id, wish);
                }
                claim.creator = self.ledger.usage.get(&id).is_some_and(|usage| usage.creator == Some(wish.key()));
                if claim.consumes {
                    self.note_consumer(id);
                }
                touched.push(id);
            }
            claim.name = name;
            let (name, role, address) = (attach.name.clone(), attach.role, terminus.address.clone());
            let filter = (!wish.filter.is_empty()).then(|| Box::new(wish.filter.clone()));
            claim.label = Some(Arc::new(Label { name, role, address, filter }));
            self.ledger.add_link(wish.key(), claim.clone());
        }
        self.review(touched).await.map_err(storage_failed)?;
        attached
    }

    /// Makes the link a node's creator, unless it has one.
    pub(super) fn adopt(&mut self, id: QueueId, wish: &Wish) {
        let usage = self.ledger.usage.entry(id).or_default();
        usage.creator.get_or_insert(wish.key());
        usage.anchor = None;
    }

    pub(super) fn check_room_for_consumer(&self, record: &QueueRecord) -> Result<(), Error> {
        match record.settings().limits.max_consumers {
            Some(most) if self.consumers(record.id) >= most => {
                Err(over_limit(format!("there are as many consumers as limits.maxConsumers allows, {most}")))
            }
            _ => Ok(()),
        }
    }

    /// Evicts other connections' links of this name, and returns their nodes.
    fn steal(&mut self, name: &LinkName, wish: &Wish) -> Vec<QueueId> {
        self.rivals(name, wish.client.stream).into_iter().filter_map(|key| self.evict(key, stolen())).collect()
    }

    /// Other connections' links of this name.
    pub(super) fn rivals(&self, name: &LinkName, client: StreamId) -> Vec<LinkKey> {
        let links = self.ledger.named_links.get(name).into_iter().flatten().copied();
        links.filter(|(connection, _)| *connection != client).collect()
    }

    fn note_consumer(&mut self, id: QueueId) {
        let is_in_doubt = self.is_in_doubt();
        self.ledger.usage.entry(id).or_default().admitted_in_doubt |= is_in_doubt;
        // Whoever made the subscription may still be waiting for a pod to hear of it.
        let is_new = |node: &Node| !node.record.is_queue() && node.changed_at.elapsed() < LEASE;
        self.awaits_pods |= self.broker.directory.read().node(id).is_some_and(is_new);
    }

    async fn attach_target(&mut self, wish: &Wish<'_>, target: &Terminus) -> Result<Attached, Error> {
        let mut reply = blank_reply(target);
        let address = match address_of(target, Side::Target)? {
            Some(address) => address,
            None if target.dynamic => self.create_temporary(wish, target, &mut reply).await?,
            None => return Ok(Attached::new(reply, Purpose::Publish(None), None, None)),
        };
        let resolve = |broker: &crate::broker::Broker| {
            destination::for_publishing(&broker.directory.read(), wish.client, wish.profile, &address)
        };
        let mut found = resolve(self.broker)?;
        match found.place {
            Place::MissingQueue => {
                self.create_queue(wish, &address, target, &mut reply).await?;
                found = resolve(self.broker)?;
            }
            Place::Topic(_, None) => self.create_topic_on_demand(wish, &address, target, &mut reply).await?,
            Place::Queue(_) | Place::Topic(..) => {}
        }
        // The type is settled now: a link to a topic does not turn into one to a queue when the Topic is deleted.
        let (node, kind) = match (found.place, address.kind) {
            (Place::Queue(id), AddressKind::TemporaryQueue) | (Place::Topic(_, Some(id)), _) => {
                (Some(id), address.kind)
            }
            (Place::Queue(id), _) => (Some(id), AddressKind::Queue),
            (Place::Topic(..), _) => (None, AddressKind::Topic),
            (Place::MissingQueue, _) => return Err(destination::missing_queue(&address.name)),
        };
        repeat_type(target, &mut reply, kind);
        Ok(Attached::new(reply, Purpose::Publish(Some(Address { kind, ..address })), Some(found.need), node))
    }

    async fn attach_source(&mut self, wish: &Wish<'_>, source: &Terminus) -> Result<Attached, Error> {
        let mut reply = Terminus { filters: wish.applied_filters.to_vec(), ..blank_reply(source) };
        let address = match address_of(source, Side::Source)? {
            Some(address) => address,
            None if source.dynamic => self.create_temporary(wish, source, &mut reply).await?,
            None => return Err(invalid("the source has no address; give it one, or make it dynamic")),
        };
        destination::check_reach(
            &self.broker.directory.read(),
            wish.profile,
            &address,
            Need::ConsumeQueue,
            Need::subscribe,
        )?;
        let named = destination::name(&self.broker.directory.read(), &wish.client.namespace, &address)?;
        let (record, need, kind) = match named {
            Named::Queue => {
                let need = Need::ConsumeQueue(address.name.to_string());
                wish.profile.check(&need)?;
                let existing =
                    destination::serving_queue(&self.broker.directory.read(), &wish.client.namespace, &address.name)?
                        .map(|node| node.record.clone());
                match existing {
                    Some(record) => (record, need, AddressKind::Queue),
                    None => (self.create_queue(wish, &address, source, &mut reply).await?, need, AddressKind::Queue),
                }
            }
            Named::TemporaryQueue => {
                (self.claim_temporary(wish, &address.name).await?, Need::OwnTemporary, address.kind)
            }
            Named::TemporaryTopic | Named::Topic(_) => return self.subscribe(wish, &address, source, reply).await,
        };
        check_not_exclusive(&record, wish.client)?;
        let browse = source.distribution_mode.as_deref() == Some("copy");
        if !browse {
            let settings = record.settings();
            if !wish.filter.is_empty() && [settings.message_ttl_ms, settings.limits.max_messages].contains(&Some(0)) {
                return Err(nothing_to_filter(&address.name));
            }
            self.check_room_for_consumer(&record)?;
        }
        repeat_type(source, &mut reply, kind);
        reply.distribution_mode =
            source.distribution_mode.as_ref().map(|_| if browse { "copy" } else { "move" }.to_owned());
        let purpose = Purpose::Consume { queue: record.id, group: record.group, browse, filters: true };
        Ok(Attached::new(reply, purpose, Some(need), Some(record.id)))
    }
}

impl Wish<'_> {
    fn key(&self) -> LinkKey {
        (self.client.stream, self.link)
    }

    fn stealable_name(&self, terminus: &Terminus) -> Option<Arc<LinkName>> {
        let too_long = terminus.address.as_ref().is_some_and(|address| address.len() > MAX_NAME_BYTES);
        (!terminus.dynamic && !terminus.has_capability(SHARED) && !too_long).then(|| {
            Arc::new(LinkName {
                namespace: self.client.namespace.clone(),
                profile: self.client.profile.clone(),
                container_id: self.client.container_id.clone(),
                name: self.attach.name.clone(),
                role: self.attach.role,
                address: terminus.address.clone(),
            })
        })
    }
}

pub(super) fn stolen() -> Error {
    Error::new(condition::STOLEN, "another connection has attached this link")
}

pub(super) fn type_of(terminus: &Terminus) -> Option<NodeType> {
    terminus.capabilities.iter().find_map(|capability| NodeType::from_capability(capability))
}

pub(super) fn asks_for_creation(terminus: &Terminus, address: &Address) -> bool {
    terminus.has_capability(CREATE_ON_DEMAND) && address.form != Form::RabbitMq
}

/// Repeats the capabilities that hold for a node of this kind.
pub(super) fn repeat_type(asked: &Terminus, reply: &mut Terminus, kind: AddressKind) {
    let holds = |capability: &&String| match NodeType::from_capability(capability) {
        Some(NodeType::Queue) => matches!(kind, AddressKind::Queue | AddressKind::TemporaryQueue),
        Some(NodeType::Topic) => matches!(kind, AddressKind::Topic | AddressKind::TemporaryTopic),
        Some(NodeType::TemporaryQueue) => kind == AddressKind::TemporaryQueue,
        Some(NodeType::TemporaryTopic) => kind == AddressKind::TemporaryTopic,
        None => *capability == CREATE_ON_DEMAND,
    };
    reply.capabilities.extend(asked.capabilities.iter().filter(holds).cloned());
}

/// The client's terminus, without what has to be honoured before it is repeated.
fn blank_reply(asked: &Terminus) -> Terminus {
    let (node_properties, filters, capabilities) = Default::default();
    Terminus { node_properties, filters, capabilities, dynamic: false, ..asked.clone() }
}

fn address_of(terminus: &Terminus, side: Side) -> Result<Option<Address<'static>>, Error> {
    let Some(raw) = terminus.address.as_deref().filter(|raw| !raw.is_empty()) else { return Ok(None) };
    if terminus.dynamic {
        return Err(invalid("a dynamic terminus cannot have an address; use the capability create-on-demand instead"));
    }
    let address = Address::parse(raw, side, type_of(terminus));
    address.map(|address| Some(address.into_owned())).map_err(|error| invalid(format!("bad address: {error}")))
}
