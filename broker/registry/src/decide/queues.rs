//! Puts, shows, purges and deletes queues.

use std::sync::Arc;

use moorline_amqp::{Encoded, Error, condition};
use moorline_metadata::{Creation, Managed, QueueName, QueueRecord};
use moorline_model::admin::QueueLive;
use moorline_model::{AccessType, DEAD_MESSAGE_QUEUE, Limits, Overflow, Policy, QueueSpec, Resource, Spec, is_memory};
use moorline_routing::rabbitmq::{Fields, QUEUE_TYPE};
use moorline_routing::{TEMPORARY_QUEUE_PREFIX, own_queue_name};
use ring::rand::SystemRandom;

use super::arguments::QueueDefinition;
use super::reply::{Reply, conflict};
use super::{Caller, Change, check_version, map, stored_map};
use crate::access::{Need, Profile};
use crate::clients::Identity;
use crate::dead_letters::check_target;
use crate::destination::{serving_queue, temporary};
use crate::directory::Directory;
use crate::live;
use crate::refusal::{invalid, locked, not_found, storage_failed, unauthorized};
use crate::registry::{Registry, creation_by, key_of};

pub(super) const RESERVED_PREFIX: &str = "amq.";

impl Caller<'_> {
    pub(super) async fn put_queue(&self, mut name: String, body: &Fields<'_>) -> Result<Reply, Error> {
        let (mut definition, ignored) = QueueDefinition::read(&name, body, self.client.stream)?;
        check_version(self.broker, definition.asked.setting_of_second_version())?;
        if name.is_empty() {
            let no_randomness = |_| Error::new(condition::INTERNAL_ERROR, "the system gave no random numbers");
            let random = ring::rand::generate(&SystemRandom::new()).map_err(no_randomness)?.expose();
            name = format!("{RESERVED_PREFIX}gen-{:032x}", u128::from_le_bytes(random));
            definition.server_named = true;
        }
        let created = self.change(Change::PutQueue { name: name.clone(), definition: Box::new(definition) }).await?;
        if created && !ignored.is_empty() {
            tracing::warn!(namespace = self.client.namespace, queue = ?name, ?ignored, "some arguments have no effect");
        }
        self.describe_queue(&name).await.map(if created { Reply::created } else { Reply::ok })
    }

    /// Clients cast these fields unchecked, so their types matter. The JavaScript client even needs a boolean to
    /// have two bytes.
    pub(super) async fn describe_queue(&self, name: &str) -> Result<Encoded, Error> {
        let record = match own_queue_name(name.into()) {
            temporary if temporary.starts_with(TEMPORARY_QUEUE_PREFIX) => self.reply_queue(&temporary)?,
            _ => existing(&self.broker.directory.read(), self.profile, name)?,
        };
        let (live, managed) = (self.live(&record).await?, record.managed());
        let durable = !is_memory(record.group) && record.creation().is_none_or(|creation| !creation.transient);
        let kind = Encoded::string(if record.is_quorum() { "quorum" } else { "classic" });
        let arguments = managed.map_or_else(|| map([(QUEUE_TYPE, kind.clone())]), |made| stored_map(&made.arguments));
        Ok(map([
            ("name", Encoded::string(name)),
            ("vhost", Encoded::string(self.client.vhost.as_ref().unwrap_or(&record.key.namespace))),
            ("type", kind),
            ("durable", Encoded::wide_bool(durable)),
            ("auto_delete", Encoded::wide_bool(managed.is_some_and(|made| made.auto_delete))),
            ("exclusive", Encoded::wide_bool(managed.is_some_and(|made| made.owner.is_some()))),
            ("arguments", arguments),
            ("leader", Encoded::string(&live.leader)),
            ("replicas", Encoded::string_array(&live.members)),
            ("message_count", Encoded::ulong(ready(&live))),
            ("consumer_count", Encoded::uint(live.consumers.try_into().unwrap_or(u32::MAX))),
        ]))
    }

    /// A responder asks for its requester's queue, to learn whether a reply is still wanted.
    fn reply_queue(&self, name: &str) -> Result<Arc<QueueRecord>, Error> {
        let directory = self.broker.directory.read();
        let node = temporary(&directory, &self.client.namespace, name);
        if !node.as_ref().is_ok_and(|node| node.owner == Some(self.client.stream)) {
            self.profile.check(&Need::PublishToQueue(name.to_owned()))?;
        }
        node.map(|node| node.record.clone())
    }

    /// Whoever may consume the messages may throw them away. The dead letters are their target's.
    pub(super) async fn purge_queue(&self, name: &str) -> Result<Reply, Error> {
        self.profile.check(&Need::ConsumeQueue(name.to_owned()))?;
        let record = existing(&self.broker.directory.read(), self.profile, name)?;
        check_not_exclusive(&record, self.client)?;
        self.broker.await_letters(vec![record.clone()]).await;
        let count = ready(&self.live(&record).await?);
        self.broker
            .cluster
            .purge_messages(&self.broker.group(record.group), record.id)
            .await
            .map_err(storage_failed)?;
        Ok(message_count(count))
    }

    pub(super) async fn delete_queue(&self, name: String) -> Result<Reply, Error> {
        let record = find(&self.broker.directory.read(), self.profile, &name)?;
        self.broker.await_letters(record.iter().cloned().collect()).await;
        let count = match record {
            Some(record) => self.live(&record).await.map_or(0, |live| ready(&live)),
            None => 0,
        };
        self.change(Change::DeleteQueue { name }).await.map(|_| message_count(count))
    }

    async fn live(&self, record: &QueueRecord) -> Result<QueueLive, Error> {
        let view = live::queue(self.broker, record.id).await?;
        view.map(|view| view.live).ok_or_else(|| missing(&record.key.name.to_string()))
    }
}

impl Registry<'_> {
    pub(super) async fn put_queue(
        &mut self,
        client: &Identity,
        profile: &Profile,
        name: &str,
        definition: QueueDefinition,
    ) -> Result<bool, Error> {
        let found = find(&self.broker.directory.read(), profile, name)?;
        if let Some(record) = found {
            check_not_exclusive(&record, client)?;
            check_alike(&record, &definition)?;
            return self.renew(record.id).await.map(|()| false);
        }
        profile.check_create(profile.create.queues, "queues")?;
        if name == DEAD_MESSAGE_QUEUE || (name.starts_with(RESERVED_PREFIX) && !definition.server_named) {
            return Err(unauthorized(format!("the name {name:?} is reserved for the broker")));
        }
        let QueueDefinition { asked, managed, durable, .. } = definition;
        {
            let directory = self.broker.directory.read();
            if let Some(topic) = directory.topic(&profile.namespace, name) {
                if topic.exchange.is_none() {
                    return Err(conflict(format!("{name:?} is the address of a Topic: give that an exchange.type")));
                }
                check_version(self.broker, Some("a queue with an exchange's name"))?;
            }
            if let Some(target) = &asked.dead_letter {
                target.queue.iter().try_for_each(|queue| validate_queue(queue, Policy::default()))?;
                check_target(&directory, profile, target)?;
            }
        }
        validate_queue(name, Policy { dead_letter: None, ..asked.clone() })?;
        let key = key_of(client, QueueName::Queue(name.to_owned()));
        let creation = Creation {
            asked,
            default_access: AccessType::NonExclusive,
            transient: !durable,
            managed: Some(Box::new(managed)),
            ..creation_by(client, profile, &key.name)
        };
        let record = self.create(client, key, Vec::new(), creation, true).await?;
        self.renew(record.id).await.map(|()| true)
    }

    pub(super) async fn delete_queue(
        &mut self,
        client: &Identity,
        profile: &Profile,
        name: &str,
    ) -> Result<bool, Error> {
        let Some(record) = find(&self.broker.directory.read(), profile, name)? else { return Ok(false) };
        if changeable(&record, client)?.profile != profile.name {
            return Err(unauthorized(format!("the queue {name:?} was not created by this ClientProfile")));
        }
        profile.check_create(profile.create.queues, "queues")?;
        self.end(vec![record.id]).await.map(|()| true).map_err(storage_failed)
    }
}

/// Rights are checked before existence, so that a client learns nothing of what it may not use.
pub(super) fn find(directory: &Directory, profile: &Profile, name: &str) -> Result<Option<Arc<QueueRecord>>, Error> {
    validate_queue(name, Policy::default())?;
    profile.check(&Need::PublishToQueue(name.into())).or_else(|_| profile.check(&Need::ConsumeQueue(name.into())))?;
    Ok(serving_queue(directory, &profile.namespace, name)?.map(|node| node.record.clone()))
}

pub(super) fn existing(directory: &Directory, profile: &Profile, name: &str) -> Result<Arc<QueueRecord>, Error> {
    find(directory, profile, name)?.ok_or_else(|| missing(name))
}

/// How a queue was made, unless it is declared or is another connection's.
pub(super) fn changeable<'r>(record: &'r QueueRecord, client: &Identity) -> Result<&'r Creation, Error> {
    check_not_exclusive(record, client)?;
    let name = record.key.name.to_string();
    record.creation().ok_or_else(|| unauthorized(format!("a Queue resource declares {name:?}; change that instead")))
}

pub(crate) fn check_not_exclusive(record: &QueueRecord, client: &Identity) -> Result<(), Error> {
    match record.managed().and_then(|managed| managed.owner) {
        // The Java client retries its recovery only if it finds both of these phrases.
        Some(owner) if owner != client.stream => Err(locked(format!(
            "cannot obtain exclusive access to locked queue {:?}: it is exclusive to another connection, so the \
             exclusive property value does not match that of the original declaration",
            record.key.name.to_string()
        ))),
        _ => Ok(()),
    }
}

/// A queue that was made in another way is alike if it has every setting that is asked for.
fn check_alike(record: &QueueRecord, wanted: &QueueDefinition) -> Result<(), Error> {
    let plain = Managed { quorum: wanted.managed.quorum, ..Managed::default() };
    let managed = record.managed().unwrap_or(&plain);
    let same_settings = match record.creation().filter(|creation| creation.managed.is_some()) {
        Some(creation) => creation.asked == wanted.asked,
        None => {
            let defaults = Policy {
                access_type: Some(record.settings().access_type),
                limits: Limits { overflow: Some(Overflow::default()), ..Limits::default() },
                priorities: Some(false),
                ..Policy::default()
            };
            let actual = record.policy().or(&defaults);
            Policy { initial_member_count: None, ..wanted.asked.clone() }.or(&actual) == actual
        }
    };
    let differences = [
        ("`x-queue-type`", managed.quorum == wanted.managed.quorum),
        ("`exclusive`", managed.owner == wanted.managed.owner),
        ("`durable`", record.creation().is_none_or(|creation| !creation.transient) == wanted.durable),
        ("`auto_delete`", managed.auto_delete == wanted.managed.auto_delete),
        ("`x-expires`", managed.expires_ms == wanted.managed.expires_ms),
        ("`arguments`", same_settings),
    ];
    match differences.into_iter().find(|(_, same)| !same) {
        Some((what, _)) => {
            Err(conflict(format!("the queue {:?} exists, and differs in {what}", record.key.name.to_string())))
        }
        None => Ok(()),
    }
}

fn validate_queue(name: &str, policy: Policy) -> Result<(), Error> {
    validate(Spec::Queue(QueueSpec { address: name.to_owned(), policy, ..QueueSpec::default() }))
}

/// Holds what a client asks for to the rules for declared resources.
pub(super) fn validate(spec: Spec) -> Result<(), Error> {
    let (namespace, name) = ("-".to_owned(), "-".to_owned());
    let resource = Resource { namespace, name, uid: None, definition_uid: None, manager: Default::default(), spec };
    moorline_routing::validate(&resource).map_err(|fault| match fault.field.trim_start_matches("spec.") {
        "address" | "topic" => invalid(format!("bad name: {}", fault.message)),
        setting => conflict(format!("the argument for the setting {setting}: {}", fault.message)),
    })
}

fn missing(name: &str) -> Error {
    not_found(format!("there is no queue {name:?}"))
}

/// RabbitMQ does not count what consumers hold.
fn ready(live: &QueueLive) -> u64 {
    live.messages.saturating_sub(live.unacknowledged)
}

fn message_count(count: u64) -> Reply {
    Reply::ok(map([("message_count", Encoded::ulong(count))]))
}
