//! Creates the queues, subscriptions and Topics that clients ask for. Every such queue comes about in [`create`].

use std::sync::Arc;

use moorline_metadata::{
    Creation, Holder, Identity, Lifetime, Need, Profile, QueueEntry, QueueKey, QueueName, QueueRecord, Storage,
    TopicRecord, TopologyCommand, check_name_length, missing_queue, temporary,
};
use moorline_model::{AccessType, ClusterVersion, DEAD_MESSAGE_QUEUE, Error, Policy, Role, Subscription, memory_group};

use super::attach::Attaching;
use super::end::with_waiting_letters;
use crate::attach_request::{Addressed, Created, IfMissing, QueueOptions};
use crate::call::CreateOnPublish;
use crate::locks::Key;
use crate::quota::{check_room_for_queue, check_room_for_topic};
use crate::step::{Decision, Step};

pub(super) struct CreateQueue {
    pub key: QueueKey,
    pub subscriptions: Vec<Subscription>,
    pub lifetime: Lifetime,
    /// Who asks, and the layers of its settings.
    pub creation: Creation,
}

impl CreateQueue {
    /// A durable one, with the settings of the profile's template.
    pub fn new(client: &Identity, profile: &Profile, name: QueueName) -> Self {
        let (container_id, template) = (client.container_id.clone(), name.template(&profile.templates));
        let creation = Creation { profile: client.profile.clone(), container_id, template, ..Creation::default() };
        Self { key: key_of(client, name), subscriptions: Vec::new(), lifetime: Lifetime::default(), creation }
    }
}

pub(super) fn key_of(client: &Identity, name: QueueName) -> QueueKey {
    QueueKey { namespace: client.namespace.clone(), name }
}

/// Creates a queue, in place of any client's that has its key. Without a client it is the broker's own, and no limit
/// applies.
pub(super) fn create(step: &mut Step, client: Option<&Identity>, queue: CreateQueue) -> Decision<Arc<QueueRecord>> {
    let CreateQueue { key, subscriptions, lifetime, creation } = queue;
    step.await_key(Key::Name(key.clone()))?;
    if let Some(client) = client {
        if step.state.table.quotas().of(&key.namespace).max_queues.is_some() {
            step.await_key(Key::QueueCount(key.namespace.clone()))?;
        }
        check_room_for_queue(step.state, client, &key)?;
    }
    let replaced =
        step.state.named(&key).filter(|record| record.creation().is_some() && !step.memo.has_created(record));
    let kept = with_waiting_letters(step, Vec::from_iter(replaced.clone()))?.pop();
    let creation = creation.with_lifetime(lifetime);
    if lifetime.storage == Storage::Memory {
        let (id, home) = (step.state.new_memory_queue(), client.map_or(step.state.node, |client| client.node));
        let record = QueueRecord {
            key: key.clone(),
            id,
            group: memory_group(home),
            subscriptions,
            holder: Holder::Client(Box::new(creation)),
        };
        let ended = kept.map(|record| QueueRecord::clone(&record).into_ended());
        step.put_in_memory(ended.into_iter().chain([record]).collect());
        step.memo.created_in_memory.push(key.clone());
    } else {
        let create = TopologyCommand::CreateQueue { key: key.clone(), subscriptions, creation: Box::new(creation) };
        let replace = replaced.map(|_| match kept {
            Some(_) => TopologyCommand::EndQueue { key: key.clone() },
            None => TopologyCommand::DeleteQueue { key: key.clone() },
        });
        step.change(replace.into_iter().chain([create]).collect())?;
    }
    Ok(step.state.named(&key).ok_or_else(|| Error::not_found(format!("a Topic has the address {}", key.name)))?)
}

pub(super) fn create_on_publish(
    step: &mut Step,
    CreateOnPublish { client, address }: &CreateOnPublish,
) -> Decision<()> {
    let queue = CreateQueue::new(client, &*step.state.profile_of(client)?, QueueName::Queue(address.clone()));
    if address == DEAD_MESSAGE_QUEUE {
        dead_message_queue(step, &client.namespace)?;
    } else if step.state.named(&queue.key).is_none() {
        check_name_length(step.state.now.version, address)?;
        create(step, Some(client), queue)?;
    }
    Ok(())
}

/// Creates a namespace's `#DEAD_MSG_QUEUE`, or takes it back from a Queue that was removed.
pub(super) fn dead_message_queue(step: &mut Step, namespace: &str) -> Decision<Arc<QueueRecord>> {
    let key = QueueKey { namespace: namespace.to_owned(), name: QueueName::Queue(DEAD_MESSAGE_QUEUE.to_owned()) };
    let can_revive = step.state.now.version >= ClusterVersion::SECOND;
    if let Some(record) = step.state.named(&key).filter(|record| !(can_revive && record.is_retained())) {
        return Ok(record);
    }
    let creation = Creation { default_access: AccessType::NonExclusive, ..Creation::default() };
    create(step, None, CreateQueue { key, subscriptions: Vec::new(), lifetime: Lifetime::default(), creation })
}

/// What a link asks of the node that it creates. Pods of cluster version 1 cannot store the settings for keys, and pass
/// over a request for them, so until the version has risen this pod does the same.
fn asked_options(step: &Step, to: &Addressed) -> Result<QueueOptions, Error> {
    let mut options = to.options.clone()?;
    if step.state.now.version < ClusterVersion::SECOND {
        options.policy = Policy { groups: None, deduplication: None, last_value: None, ..options.policy };
    }
    Ok(options)
}

/// Creates the missing queue that a link names, if the client may.
pub(super) fn create_missing_queue(step: &mut Step, link: &Attaching, to: &Addressed) -> Decision<Arc<QueueRecord>> {
    let (name, rights) = (&*to.address.name, link.profile.create);
    if name == DEAD_MESSAGE_QUEUE {
        return dead_message_queue(step, &link.client.namespace);
    }
    let by_profile = if link.request.role == Role::Sender { rights.on_publish } else { rights.queues };
    let mut queue = CreateQueue::new(link.client, link.profile, QueueName::Queue(name.to_owned()));
    match &to.if_missing {
        IfMissing::Create => {
            link.profile.check_create(rights.queues || by_profile, "queues")?;
            QueueOptions { policy: queue.creation.asked, lifetime: queue.lifetime } = asked_options(step, to)?;
            queue.creation.default_access = AccessType::NonExclusive;
        }
        IfMissing::CreateByProfile if by_profile => queue.creation.default_access = AccessType::Exclusive,
        IfMissing::CreateByProfile | IfMissing::CreateTemporary => return Err(missing_queue(name).into()),
        IfMissing::Refuse(error) => return Err(error.clone().into()),
    }
    create(step, Some(link.client), queue)
}

/// Creates a temporary queue or topic, unless an earlier try has, and gives it to the link.
pub(super) fn create_temporary(step: &mut Step, link: &Attaching, to: &Addressed) -> Decision<Arc<QueueRecord>> {
    link.profile.check(&Need::OwnTemporary)?;
    let mut queue = CreateQueue::new(link.client, link.profile, QueueName::Queue(to.address.name.to_string()));
    QueueOptions { policy: queue.creation.asked, lifetime: queue.lifetime } = asked_options(step, to)?;
    if queue.lifetime.storage != Storage::Memory {
        link.profile.check_create(link.profile.create.queues, "queues")?;
    }
    // Only one connection consumes, and JMS expects its consumers to share.
    queue.creation.default_access = AccessType::NonExclusive;
    let record = match step.state.named(&queue.key) {
        Some(record) => record,
        None => create(step, Some(link.client), queue)?,
    };
    step.await_queue(&record)?;
    step.memo.awaits_pods |= step.state.needs_every_pod(&record);
    step.state.set_owner(record.id, link.client.pipeline);

    // If the link is refused after all, the queue has to end.
    step.memo.to_review.push(record.id);
    Ok(record)
}

/// A temporary queue or topic that the client may consume: its own, or one that outlived its earlier connection.
pub(super) fn claim_temporary(step: &mut Step, link: &Attaching, name: &str) -> Decision<Arc<QueueRecord>> {
    link.profile.check(&Need::OwnTemporary)?;
    let client = link.client;
    let QueueEntry { record, owner, .. } = temporary(&step.state.table, &client.namespace, name)?.clone();
    step.await_queue(&record)?;
    if owner != Some(client.pipeline) {
        let same_client = |made: &Creation| made.profile == client.profile && made.container_id == client.container_id;
        if owner.is_some_and(|owner| step.state.ledger.is_open(owner)) || !record.creation().is_some_and(same_client) {
            return Err(Error::unauthorized(format!("only the connection that created {name:?} may consume it")).into());
        }
        step.state.set_owner(record.id, client.pipeline);
    }
    Ok(record)
}

/// Gives a topic a bare address, if the link asks for that and there is none. Its settings become the Topic's
/// subscription policy.
pub(super) fn create_topic_on_demand(step: &Step, link: &Attaching, to: &Addressed) -> Decision<Option<Created>> {
    let (namespace, name) = (&link.client.namespace, to.address.name.to_string());
    if let Some(record) = step.state.table.topic(namespace, &name) {
        let has_created = step.memo.commands().any(|command| matches!(command, TopologyCommand::CreateTopic { .. }));
        return Ok(has_created.then(|| Created::Topic(record.subscription_policy.clone().into())));
    }
    if !to.creates_topic {
        return Ok(None);
    }
    link.profile.check_create(link.profile.create.topics, "topics")?;
    if step.state.table.queue(namespace, &name).is_some() {
        return Err(Error::invalid(format!("{name:?} is the address of a queue, so a Topic cannot have it")).into());
    }
    let record = TopicRecord {
        topic: name.clone(),
        subscription_policy: asked_options(step, to)?.policy.capped_by(link.profile.templates.topic_endpoint.limits),
        maker: Some(link.client.profile.clone()),
        ..TopicRecord::default()
    };
    create_topic(step, namespace, name, record).map(|()| None)
}

pub(super) fn create_topic(step: &Step, namespace: &str, address: String, record: TopicRecord) -> Decision<()> {
    check_room_for_topic(step.state, namespace)?;
    step.change(vec![TopologyCommand::CreateTopic { namespace: namespace.to_owned(), address, record }])
}
