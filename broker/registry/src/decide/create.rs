//! Creates the queues, Topics and temporary nodes that clients ask for.

use std::sync::Arc;

use moorline_amqp::{Error, ExpiryPolicy, Role, Terminus, condition};
use moorline_metadata::{Creation, Ending, Lifetime, QueueKey, QueueName, QueueRecord, TopicRecord, TopologyCommand};
use moorline_model::{AccessType, DEAD_MESSAGE_QUEUE};
use moorline_routing::{
    Address, AddressKind, Form, NodeType, TEMPORARY_QUEUE_PREFIX, TEMPORARY_TOPIC_PREFIX, reply_to_address,
};
use serde::{Deserialize, Serialize};

use super::attach::{asks_for_creation, type_of};
use super::node_properties::NodeProperties;
use super::{Call, Registry, Wish};
use crate::access::{Need, Profile};
use crate::clients::Identity;
use crate::destination::{self, missing_queue};
use crate::limits::MAX_CLIENT_TOPICS;
use crate::refusal::{invalid, over_limit, storage_failed, unauthorized};

/// What RabbitMQ's clients call a temporary queue for replies. They take only addresses in their own form.
pub(crate) const VOLATILE_QUEUE: &str = "rabbitmq:volatile-queue";

/// Creates the queue that a message without a link address is for, unless it has come to exist.
#[derive(Serialize, Deserialize)]
pub(crate) struct CreateOnPublish {
    pub client: Arc<Identity>,
    pub address: String,
}

impl Call for CreateOnPublish {
    type Answer = ();

    async fn run(&self, registry: &mut Registry<'_>) -> Result<(), Error> {
        let (client, profile) = (&self.client, registry.profile_of(&self.client)?);
        let key = key_of(client, QueueName::Queue(self.address.clone()));
        if self.address == DEAD_MESSAGE_QUEUE {
            registry.dead_message_queue(&client.namespace).await?;
        } else if registry.named(&key).is_none() {
            let creation = creation_by(client, &profile, &key.name);
            registry.create(client, key, Vec::new(), creation, true).await?;
        }
        Ok(())
    }
}

impl Registry<'_> {
    /// Creates the missing queue that a link names, if the client may.
    pub(super) async fn create_queue(
        &mut self,
        wish: &Wish<'_>,
        address: &Address<'_>,
        terminus: &Terminus,
        reply: &mut Terminus,
    ) -> Result<Arc<QueueRecord>, Error> {
        if address.name == DEAD_MESSAGE_QUEUE {
            return self.dead_message_queue(&wish.client.namespace).await;
        }
        // In RabbitMQ, `/queue/Q` declares its queue.
        let declares = address.v1 && address.form != Form::RabbitMq;
        let (rights, on_demand) = (wish.profile.create, declares || asks_for_creation(terminus, address));
        let unasked = if wish.attach.role == Role::Sender { rights.on_publish } else { rights.queues };
        if on_demand {
            wish.profile.check_create(rights.queues || unasked, "queues")?;
        } else if self.broker.rabbitmq_compat && address.is_unknown_path() {
            return Err(invalid(format!(
                "no queue has the address {:?}: write /queues/Q or /exchanges/X/KEY",
                address.name
            )));
        } else if !unasked || address.form == Form::RabbitMq {
            return Err(missing_queue(&address.name));
        }
        let key = key_of(wish.client, QueueName::Queue(address.name.to_string()));
        let properties = if on_demand { NodeProperties::read(terminus)? } else { NodeProperties::default() };
        let creation = Creation {
            asked: properties.policy.clone(),
            default_access: if on_demand { AccessType::NonExclusive } else { AccessType::Exclusive },
            lifetime: lifetime(properties.ending(None), terminus),
            transient: properties.durable == Some(false),
            ..creation_by(wish.client, wish.profile, &key.name)
        };
        let record = self.create(wish.client, key, Vec::new(), creation, true).await?;
        self.adopt(record.id, wish);
        reply.node_properties = properties.honoured(record.policy());
        Ok(record)
    }

    /// Gives a topic a bare address, if the terminus asks for that and there is none. Its limits become the Topic's
    /// subscription policy.
    pub(super) async fn create_topic_on_demand(
        &mut self,
        wish: &Wish<'_>,
        address: &Address<'_>,
        terminus: &Terminus,
        reply: &mut Terminus,
    ) -> Result<(), Error> {
        let (namespace, name) = (wish.client.namespace.clone(), address.name.to_string());
        {
            let directory = self.broker.directory.read();
            if !asks_for_creation(terminus, address) || directory.topic(&namespace, &name).is_some() {
                return Ok(());
            }
            wish.profile.check_create(wish.profile.create.topics, "topics")?;
            if directory.queue(&namespace, &name).is_some() {
                return Err(invalid(format!("{name:?} is the address of a queue, so a Topic cannot have it")));
            }
        }
        let properties = NodeProperties::read(terminus)?;
        let subscription_policy = properties.policy.clone().capped_by(wish.profile.templates.topic_endpoint.limits);
        let record = TopicRecord {
            topic: name.clone(),
            subscription_policy: subscription_policy.clone(),
            maker: Some(wish.client.profile.clone()),
            ..TopicRecord::default()
        };
        self.create_topic(namespace, name, record).await?;
        // A Topic is durable, and stays until it is deleted.
        reply.node_properties = properties.honoured(subscription_policy);
        reply.node_properties.retain(|(key, _)| match key.as_str() {
            "durable" => properties.durable == Some(true),
            "lifetime-policy" | "auto-delete" => properties.ending(None).is_none(),
            _ => true,
        });
        Ok(())
    }

    pub async fn create_topic(&mut self, namespace: String, address: String, record: TopicRecord) -> Result<(), Error> {
        {
            let directory = self.broker.directory.read();
            let topics = directory.namespace(&namespace).into_iter().flat_map(|namespace| namespace.topics.values());
            if topics.filter(|topic| topic.resource.is_none()).count() >= MAX_CLIENT_TOPICS {
                return Err(over_limit(format!("clients have created the limit of {MAX_CLIENT_TOPICS} Topics")));
            }
        }
        let create = TopologyCommand::CreateTopic { namespace, address, record };
        self.change(vec![create]).await.map(drop).map_err(storage_failed)
    }

    /// Creates the node for a dynamic terminus, and returns its address.
    pub(super) async fn create_temporary(
        &mut self,
        wish: &Wish<'_>,
        terminus: &Terminus,
        reply: &mut Terminus,
    ) -> Result<Address<'static>, Error> {
        wish.profile.check(&Need::OwnTemporary)?;
        let (prefix, kind) = match type_of(terminus) {
            Some(NodeType::TemporaryTopic | NodeType::Topic) => (TEMPORARY_TOPIC_PREFIX, AddressKind::TemporaryTopic),
            _ => (TEMPORARY_QUEUE_PREFIX, AddressKind::TemporaryQueue),
        };
        let no_randomness = || Error::new(condition::INTERNAL_ERROR, "the system gave no random numbers");
        let random = u128::from_le_bytes(wish.node_number.ok_or_else(no_randomness)?);
        let name = format!("{prefix}{random:032x}");

        let (key, properties) = (key_of(wish.client, QueueName::Queue(name.clone())), NodeProperties::read(terminus)?);
        let durable = properties.durable == Some(true);
        if durable {
            wish.profile.check_create(wish.profile.create.queues, "queues")?;
        }
        let creation = Creation {
            asked: properties.policy.clone(),
            // Only one connection consumes, and JMS expects its consumers to share.
            default_access: AccessType::NonExclusive,
            lifetime: lifetime(properties.ending(Some(Ending::OnClose)), terminus),
            ..creation_by(wish.client, wish.profile, &key.name)
        };
        let record = match self.named(&key) {
            Some(made_by_an_earlier_try) => made_by_an_earlier_try,
            None => self.create(wish.client, key, Vec::new(), creation, durable).await?,
        };
        self.awaits_pods = true;
        self.set_owner(record.id, wish.client.stream).await;
        self.adopt(record.id, wish);
        reply.node_properties = properties.honoured(record.policy());
        (reply.address, reply.dynamic, reply.expiry_policy) = (Some(name.clone()), true, ExpiryPolicy::LinkDetach);
        if terminus.has_capability(VOLATILE_QUEUE) {
            reply.address = Some(reply_to_address(&name));
            reply.capabilities.push(VOLATILE_QUEUE.to_owned());
        }
        Ok(Address { name: name.into(), kind, form: Form::Plain, key: None, v1: false })
    }

    /// A temporary node that the client may consume: its own, or one that outlived its earlier connection.
    pub(super) async fn claim_temporary(&mut self, wish: &Wish<'_>, name: &str) -> Result<Arc<QueueRecord>, Error> {
        wish.profile.check(&Need::OwnTemporary)?;
        let client = wish.client;
        let (record, owner) = destination::temporary(&self.broker.directory.read(), &client.namespace, name)
            .map(|node| (node.record.clone(), node.owner))?;
        if owner != Some(client.stream) {
            let same_client =
                |made: &Creation| made.profile == client.profile && made.container_id == client.container_id;
            if owner.is_some_and(|owner| self.is_open(owner)) || !record.creation().is_some_and(same_client) {
                return Err(unauthorized(format!("only the connection that created {name:?} may consume it")));
            }
            self.set_owner(record.id, client.stream).await;
        }
        Ok(record)
    }
}

pub(crate) fn key_of(client: &Identity, name: QueueName) -> QueueKey {
    QueueKey { namespace: client.namespace.clone(), name }
}

pub(crate) fn creation_by(client: &Identity, profile: &Profile, name: &QueueName) -> Creation {
    let (container_id, template) = (client.container_id.clone(), name.template(&profile.templates));
    Creation { profile: client.profile.clone(), container_id, template, ..Creation::default() }
}

pub(super) fn lifetime(ending: Option<Ending>, terminus: &Terminus) -> Option<Lifetime> {
    ending.map(|ending| Lifetime { ending, timeout_seconds: terminus.timeout_seconds })
}
