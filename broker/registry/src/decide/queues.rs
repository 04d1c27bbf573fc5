//! Puts and deletes the queues that clients manage by name.

use moorline_metadata::{
    Creation, Identity, Managed, Profile, QueueName, QueueRecord, Storage, check_dead_letter_target,
    check_not_exclusive, check_version, find_queue, validate_queue,
};
use moorline_model::{AccessType, DEAD_MESSAGE_QUEUE, Error, Limits, Overflow, Policy};

use super::create::{CreateQueue, create};
use super::end::end;
use crate::call::QueueDefinition;
use crate::step::{Decision, Step};

/// The start of names that only the broker may choose.
pub(super) const RESERVED_PREFIX: &str = "amq.";

pub(super) fn put_queue(
    step: &mut Step,
    client: &Identity,
    profile: &Profile,
    name: &str,
    definition: QueueDefinition,
) -> Decision<bool> {
    let table = &step.state.table;
    if let Some(record) = find_queue(table, profile, name)? {
        step.await_queue(&record)?;
        check_not_exclusive(&record, client)?;
        check_alike(&record, &definition)?;
        if record.managed().is_some() {
            // It counts as used just now.
            step.state.ledger.usage.entry(record.id).or_default().ends_at = None;
            step.memo.to_review.push(record.id);
        }
        return Ok(step.memo.has_created(&record));
    }
    profile.check_create(profile.create.queues, "queues")?;
    if name == DEAD_MESSAGE_QUEUE || (name.starts_with(RESERVED_PREFIX) && !definition.server_named) {
        return Err(Error::unauthorized(format!("the name {name:?} is reserved for the broker")).into());
    }
    if let Some(topic) = table.topic(&profile.namespace, name) {
        if topic.exchange.is_none() {
            return Err(
                Error::conflict(format!("{name:?} is the address of a Topic: give that an exchange.type")).into()
            );
        }
        check_version(step.state.now.version, Some("a queue with an exchange's name"))?;
    }
    if let Some(target) = &definition.asked.dead_letter {
        target.queue.iter().try_for_each(|queue| validate_queue(queue, Policy::default()))?;
        check_dead_letter_target(table, profile, target)?;
    }
    validate_queue(name, Policy { dead_letter: None, ..definition.asked.clone() })?;
    let mut queue = CreateQueue::new(client, profile, QueueName::Queue(name.to_owned()));
    queue.lifetime = definition.lifetime();
    let (asked, managed) = (definition.asked, Some(Box::new(definition.managed)));
    queue.creation = Creation { asked, default_access: AccessType::NonExclusive, managed, ..queue.creation };
    create(step, Some(client), queue).map(|_| true)
}

pub(super) fn delete_queue(step: &mut Step, client: &Identity, profile: &Profile, name: &str) -> Decision<bool> {
    let Some(record) = find_queue(&step.state.table, profile, name)? else { return Ok(false) };
    if changeable(&record, client)?.profile != profile.name {
        return Err(Error::unauthorized(format!("the queue {name:?} was not created by this ClientProfile")).into());
    }
    profile.check_create(profile.create.queues, "queues")?;
    end(step, vec![record]).map(|()| true)
}

/// How a queue was made, unless it is declared or is another connection's.
pub(super) fn changeable<'r>(record: &'r QueueRecord, client: &Identity) -> Result<&'r Creation, Error> {
    check_not_exclusive(record, client)?;
    let name = record.key.name.to_string();
    record
        .creation()
        .ok_or_else(|| Error::unauthorized(format!("a Queue resource declares {name:?}; change that instead")))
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
        ("`durable`", (record.lifetime().storage != Storage::Transient) == wanted.durable),
        ("`auto_delete`", managed.auto_delete == wanted.managed.auto_delete),
        ("`x-expires`", managed.expires_ms == wanted.managed.expires_ms),
        ("`arguments`", same_settings),
    ];
    match differences.into_iter().find(|(_, same)| !same) {
        Some((what, _)) => {
            Err(Error::conflict(format!("the queue {:?} exists, and differs in {what}", record.key.name.to_string())))
        }
        None => Ok(()),
    }
}
