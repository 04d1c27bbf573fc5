//! Turns a client's attach into the registry's request, and the registry's answer into our terminus.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use moorline_amqp::{Attach, AttachReply, Durability, Encoded, ExpiryPolicy, Terminus};
use moorline_core::limits::MAX_NAME_BYTES;
use moorline_core::{Reading, Requester, Session};
use moorline_metadata::{Identity, Source, check_version, missing_queue};
use moorline_model::extensions::{CREATED_QUEUE, KEEP_SUBSCRIPTION};
use moorline_model::{ClusterVersion, Error, ErrorKind, FilterSpec, LinkId, ReaderName, Role, Start};
use moorline_registry::{
    Addressed, Anchor, AttachRequest, Attached, Claim, EncodedAttach, Found, Grant, IfMissing, Purpose, Sharing,
    StreamHints, SubscriptionKind, SubscriptionRequest, Target, Version1Attach, decode, encode,
};
use moorline_routing::rabbitmq::{offset_spec, read_start};
use moorline_routing::{
    Address, AddressKind, FILTER_CAPABILITIES, Form, NodeType, Side, TEMPORARY_QUEUE_PREFIX, TEMPORARY_TOPIC_PREFIX,
    read_filters, reply_to_address,
};
use moorline_runtime::{random, unix_ms};
use serde::{Deserialize, Serialize};

use crate::compat::qpid_jms;
use crate::compat::rabbitmq::{RabbitMqReceiver, VOLATILE_QUEUE, asked_consumption, filter_refusal};
use crate::node_properties::NodeProperties;
use crate::outcome::consumer_options;
use crate::peer::Peer;
use crate::unsubscribing::look_up_reader;

const CREATE_ON_DEMAND: &str = "create-on-demand";
const COPY: &str = "copy";
const SHARED: &str = "shared";
const GLOBAL: &str = "global";

/// A client's attach, with its filters read. At cluster version 1 this is what travels to the coordinator.
#[derive(Serialize, Deserialize)]
struct AttachLink {
    client: Arc<Identity>,
    link: LinkId,
    attach: Attach,
    filter: FilterSpec,
    applied_filters: Vec<(String, Encoded)>,
    /// Names a dynamic node.
    node_number: Option<[u8; 16]>,
}

/// The answer at cluster version 1.
#[derive(Serialize, Deserialize)]
struct AttachedWithTerminus {
    terminus: Terminus,
    purpose: Purpose,
    binding: Grant,
    claim: Claim,
}

struct Translator {
    rabbitmq_compat: bool,
}

pub fn version1_attach(rabbitmq_compat: bool) -> Arc<dyn Version1Attach> {
    Arc::new(Translator { rabbitmq_compat })
}

impl Version1Attach for Translator {
    fn request(&self, call: &[u8]) -> Result<AttachRequest, Error> {
        decode::<AttachLink>(call)?.request(self.rabbitmq_compat)
    }

    fn answer(&self, call: &[u8], Attached { purpose, grant, claim, found }: Attached) -> Result<Bytes, Error> {
        let terminus = decode::<AttachLink>(call)?.reply(&purpose, found);
        Ok(encode(&AttachedWithTerminus { terminus, purpose, binding: grant, claim }))
    }
}

/// Attaches the link and answers the client, unless it fails.
pub(crate) async fn attach(session: &mut Session<Peer>, link: LinkId, attach: Attach) -> Result<(), Error> {
    let Requester { broker, client, .. } = session.requester();
    let source = attach.source.as_ref().filter(|_| attach.role == Role::Receiver);
    let filters = source.map_or(&[][..], |source| &source.filters);
    let (filter, mut applied_filters) = read_filters(filters).map_err(Error::invalid)?;
    let start = read_start(filters, unix_ms())?;
    check_version(broker.node.cluster.version(), start.map(|_| "reading a stream"))?;
    applied_filters.extend(filters.iter().filter(|filter| offset_spec(filter).is_some()).cloned());
    let mut consumption = source.map(|_| asked_consumption(&attach)).transpose()?.unwrap_or_default();
    let compiled = session.compile(&filter).await;
    let compiled =
        compiled.map_err(|error| if broker.settings.rabbitmq_compat { filter_refusal(error) } else { error })?;
    let is_dynamic = [&attach.source, &attach.target].into_iter().flatten().any(|terminus| terminus.dynamic);
    let node_number = is_dynamic.then(|| (u128::from(random()) << 64 | u128::from(random())).to_le_bytes());
    let asked = AttachLink { client, link, attach, filter, applied_filters, node_number };

    let mut reader = None;
    let (terminus, attached) = if broker.node.cluster.version() < ClusterVersion::SECOND {
        let answer = session.call(EncodedAttach { link: (asked.client.pipeline, link), call: encode(&asked) }).await?;
        let AttachedWithTerminus { terminus, purpose, binding, claim } = decode(&answer)?;
        (terminus, Attached { purpose, grant: binding, claim, found: Found::default() })
    } else {
        let mut attached = match session.call(asked.request(broker.settings.rabbitmq_compat)?).await {
            Err(error) if error.kind == ErrorKind::NotFound && asked.terminus().is_none() => {
                return if look_up_reader(session, link, asked.reader_names()).await? { Ok(()) } else { Err(error) };
            }
            attached => attached?,
        };
        reader = attached.found.reader.take();
        (asked.reply(&attached.purpose, mem::take(&mut attached.found)), attached)
    };

    let (AttachLink { attach, filter, .. }, peer) = (asked, session.front());
    let source = attach.source.as_ref().filter(|_| attach.role == Role::Receiver);
    if let (Purpose::Consume { queue, .. }, Some(source), true) =
        (&attached.purpose, source, broker.settings.rabbitmq_compat)
        && let Some(receiver) =
            broker.node.table.read().record(*queue).and_then(|record| RabbitMqReceiver::of(source, &record))
    {
        consumption.wants_activity = receiver.is_quorum;
        peer.rabbitmq_receivers.insert(link, receiver);
    }
    let mut options =
        consumer_options(consumption, source.and_then(|source| source.default_outcome.as_ref()), peer.is_qpid_jms);
    // A browser asks for what is there. A JMS durable subscriber has the same mode, and expects only what is new.
    let browses = reader.is_none() && source.is_some_and(|source| source.distribution_mode.as_deref() == Some(COPY));
    options.reading =
        Reading { start: start.unwrap_or(if browses { Start::First } else { Start::Next }), name: reader };
    let tells_created = attached.created_queue() && attach.desired_capabilities.iter().any(|it| it == CREATED_QUEUE);
    session.add_link(link, attached, (&filter, compiled), options).await;

    let properties = Vec::from_iter(tells_created.then(|| (CREATED_QUEUE.to_owned(), Encoded::bool(true))));
    let max_message_bytes = session.requester().profile.limits.max_message_bytes;
    let offered_capabilities = source.iter().flat_map(|_| FILTER_CAPABILITIES).map(str::to_owned).collect();
    let reply = AttachReply { terminus, properties, offered_capabilities, max_message_bytes };
    session.front().transport.engine.accept_attach(link, reply);
    session.grant_credit();
    Ok(())
}

impl AttachLink {
    /// The end that is ours to provide.
    fn terminus(&self) -> Option<&Terminus> {
        if self.attach.role == Role::Sender { &self.attach.target } else { &self.attach.source }.as_ref()
    }

    fn request(&self, rabbitmq_compat: bool) -> Result<AttachRequest, Error> {
        let Attach { name, role, coordinator, .. } = &self.attach;
        if *coordinator {
            return Err(Error::new(
                ErrorKind::NotImplemented,
                "a link to the transaction coordinator has to be a sender",
            ));
        }
        if name.len() > MAX_NAME_BYTES {
            return Err(Error::invalid(format!("the link name is longer than the limit of {MAX_NAME_BYTES} bytes")));
        }
        let address = self.terminus().and_then(|terminus| self.address_shown(terminus));
        let is_short = address.as_ref().is_none_or(|address| address.len() <= MAX_NAME_BYTES);
        let steals =
            self.terminus().is_some_and(|terminus| !terminus.dynamic && !terminus.has_capability(SHARED) && is_short);
        let target =
            match (self.terminus().map(|terminus| self.addressed(terminus, rabbitmq_compat)).transpose()?, role) {
                (Some(Some(addressed)), _) => Target::Address(Box::new(addressed)),
                (_, Role::Sender) => Target::PerMessage,
                (Some(None), Role::Receiver) => {
                    return Err(Error::invalid("the source has no address; give it one, or make it dynamic"));
                }
                (None, Role::Receiver) => {
                    Target::Subscription { name: self.subscription_name(), reaches_named: self.reaches_named() }
                }
            };
        let (client, filter) = (self.client.clone(), self.filter.clone());
        Ok(AttachRequest { client, link: self.link, name: name.clone(), role: *role, address, steals, filter, target })
    }

    /// `None` if the terminus has no address, and is not dynamic.
    fn addressed(&self, terminus: &Terminus, rabbitmq_compat: bool) -> Result<Option<Addressed>, Error> {
        let side = if self.attach.role == Role::Sender { Side::Target } else { Side::Source };
        let address =
            match (terminus.address.as_deref().filter(|raw| !raw.is_empty()), self.temporary_address(terminus)) {
                (None, None) => return Ok(None),
                (None, Some(temporary)) => temporary,
                (Some(_), Some(_)) => {
                    return Err(Error::invalid(
                        "a dynamic terminus cannot have an address; use the capability create-on-demand instead",
                    ));
                }
                (Some(raw), None) => {
                    let parsed = Address::parse(raw, side, type_of(terminus));
                    parsed.map_err(|error| Error::invalid(format!("bad address: {error}")))?.into_owned()
                }
            };
        let on_demand = terminus.has_capability(CREATE_ON_DEMAND) && address.form != Form::RabbitMq;
        let if_missing = match &address {
            _ if terminus.dynamic => IfMissing::CreateTemporary,
            // In RabbitMQ, `/queue/Q` declares its queue.
            Address { v1, form, .. } if on_demand || (*v1 && *form != Form::RabbitMq) => IfMissing::Create,
            Address { name, .. } if rabbitmq_compat && address.is_unknown_path() => IfMissing::Refuse(Error::invalid(
                format!("no queue has the address {name:?}: write /queues/Q or /exchanges/X/KEY"),
            )),
            Address { name, form: Form::RabbitMq, .. } => IfMissing::Refuse(missing_queue(name)),
            _ => IfMissing::CreateByProfile,
        };
        Ok(Some(Addressed {
            if_missing,
            creates_topic: on_demand,
            options: NodeProperties::read(terminus).map(|properties| properties.options(terminus)),
            browses: terminus.distribution_mode.as_deref() == Some(COPY),
            subscription: if side == Side::Source {
                self.subscription(&address, terminus)
            } else {
                SubscriptionRequest::default()
            },
            sharing: Sharing::Consumer,
            streams: stream_hints(terminus),
            address,
        }))
    }

    fn subscription(&self, address: &Address, source: &Terminus) -> SubscriptionRequest {
        let (is_shared, expires) = (source.has_capability(SHARED), source.expiry_policy != ExpiryPolicy::Never);
        let is_dsub = address.kind == AddressKind::DurableSubscription;
        let is_lasting = source.durable != Durability::None && !expires && address.kind != AddressKind::TemporaryTopic;
        let is_named_by_habit = !self.client.has_client_id && (address.form == Form::TopicPrefix || is_shared);
        SubscriptionRequest {
            kind: match (is_dsub || is_lasting, is_shared) {
                (true, _) => SubscriptionKind::Durable(self.stored_source(source)),
                (false, true) => SubscriptionKind::Shared,
                (false, false) => SubscriptionKind::Private,
            },
            name: self.subscription_name(),
            is_named: is_dsub || source.has_capability(GLOBAL) || is_named_by_habit,
            is_shared,
            timeout_seconds: expires.then_some(source.timeout_seconds),
            anchor: match source.expiry_policy {
                ExpiryPolicy::SessionEnd => Some(Anchor::Scope(self.attach.session)),
                ExpiryPolicy::ConnectionClose => Some(Anchor::Connection),
                ExpiryPolicy::LinkDetach | ExpiryPolicy::Never => None,
            },
            keeps_messages: self.desires(KEEP_SUBSCRIPTION),
        }
    }

    /// The client's terminus, with only what the broker honours.
    fn reply(&self, purpose: &Purpose, found: Found) -> Terminus {
        let Some(asked) = self.terminus() else { return found.source.as_ref().map(terminus_of).unwrap_or_default() };
        let (node_properties, capabilities) = Default::default();
        let (address, filters) = (self.address_shown(asked), self.applied_filters.clone());
        let mut reply = Terminus { address, node_properties, filters, capabilities, ..asked.clone() };
        if let Some((created, properties)) = found.created.zip(NodeProperties::read(asked).ok()) {
            // A queue that is created for any other reason does not read them.
            let is_asked = asked.dynamic
                || matches!(self.addressed(asked, false), Ok(Some(Addressed { if_missing: IfMissing::Create, .. })));
            reply.node_properties = if is_asked { properties.honoured(created) } else { Vec::new() };
        }
        if asked.dynamic {
            reply.expiry_policy = ExpiryPolicy::LinkDetach;
            reply.capabilities.extend(asked.has_capability(VOLATILE_QUEUE).then(|| VOLATILE_QUEUE.to_owned()));
        }
        if let Some(kind) = found.kind {
            reply
                .capabilities
                .extend(asked.capabilities.iter().filter(|capability| holds_for(capability, kind)).cloned());
        }
        let holds = |capability: &&String| {
            (*capability == SHARED && found.is_shared) || (*capability == GLOBAL && found.has_name)
        };
        reply.capabilities.extend(asked.capabilities.iter().filter(holds).cloned());
        if let Purpose::Consume { browse, filters: true, .. } = purpose
            && (found.is_stream || asked.distribution_mode.is_some())
        {
            reply.distribution_mode = Some(if *browse { COPY } else { "move" }.to_owned());
        }
        reply
    }

    fn address_shown(&self, terminus: &Terminus) -> Option<String> {
        match self.temporary_address(terminus) {
            Some(address) if terminus.has_capability(VOLATILE_QUEUE) => Some(reply_to_address(&address.name)),
            Some(address) => Some(address.name.into_owned()),
            None => terminus.address.clone(),
        }
    }

    fn temporary_address(&self, terminus: &Terminus) -> Option<Address<'static>> {
        let number = u128::from_le_bytes(self.node_number.filter(|_| terminus.dynamic)?);
        let (prefix, kind) = match type_of(terminus) {
            Some(NodeType::TemporaryTopic | NodeType::Topic) => (TEMPORARY_TOPIC_PREFIX, AddressKind::TemporaryTopic),
            _ => (TEMPORARY_QUEUE_PREFIX, AddressKind::TemporaryQueue),
        };
        Some(Address { name: format!("{prefix}{number:032x}").into(), kind, form: Form::Plain, key: None, v1: false })
    }

    fn subscription_name(&self) -> String {
        let name = &self.attach.name;
        if self.client.has_client_id { qpid_jms::subscription_name(name) } else { name }.to_owned()
    }

    /// Whether a link without a source may mean what is known by its name alone.
    fn reaches_named(&self) -> bool {
        !self.client.has_client_id || self.desires(GLOBAL)
    }

    /// The named readers that a link without a source may mean, in the order that subscriptions are looked up in.
    fn reader_names(&self) -> Vec<ReaderName> {
        let client_ids =
            [Some(self.client.container_id.clone())].into_iter().chain(self.reaches_named().then_some(None));
        client_ids.map(|client_id| ReaderName { name: self.subscription_name(), client_id }).collect()
    }

    fn stored_source(&self, source: &Terminus) -> Source {
        let known = |capability: &&String| ["topic", SHARED, GLOBAL].contains(&capability.as_str());
        Source {
            address: source.address.clone().unwrap_or_default(),
            capabilities: source.capabilities.iter().filter(known).cloned().collect(),
            filters: self
                .applied_filters
                .iter()
                .map(|(key, value)| (key.clone(), value.as_bytes().to_vec().into()))
                .collect(),
        }
    }

    fn desires(&self, capability: &str) -> bool {
        self.attach.desired_capabilities.iter().any(|desired| desired == capability)
    }
}

fn stream_hints(source: &Terminus) -> StreamHints {
    let as_written = source.address.as_deref().and_then(|raw| Address::parse(raw, Side::Source, None).ok());
    StreamHints {
        needs_stream: source.filters.iter().any(|filter| offset_spec(filter).is_some()),
        has_queue_prefix: as_written.is_some_and(|address| address.kind == AddressKind::Queue),
        has_topic_capability: type_of(source) == Some(NodeType::Topic),
    }
}

fn type_of(terminus: &Terminus) -> Option<NodeType> {
    terminus.capabilities.iter().find_map(|capability| NodeType::from_capability(capability))
}

/// Whether a node of this kind has the capability.
fn holds_for(capability: &str, kind: AddressKind) -> bool {
    match NodeType::from_capability(capability) {
        Some(NodeType::Queue) => matches!(kind, AddressKind::Queue | AddressKind::TemporaryQueue),
        Some(NodeType::Topic) => matches!(kind, AddressKind::Topic | AddressKind::TemporaryTopic),
        Some(NodeType::TemporaryQueue) => kind == AddressKind::TemporaryQueue,
        Some(NodeType::TemporaryTopic) => kind == AddressKind::TemporaryTopic,
        None => capability == CREATE_ON_DEMAND,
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
