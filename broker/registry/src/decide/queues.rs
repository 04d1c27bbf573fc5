//! Puts and deletes the queues that clients manage by name.

use moorline_metadata::{
    Creation, Identity, Profile, QueueName, QueueRecord, check_dead_letter_target, check_name_length,
    check_not_exclusive, check_version, existing_queue, find_queue, validate_queue,
};
use moorline_model::{AccessType, DEAD_MESSAGE_QUEUE, Error, Policy};

use super::create::{CreateQueue, create};
use super::end::end;
use crate::definition::QueueDefinition;
use crate::equivalence::{Manifest, queue_difference};
use crate::quota::OWNER_IS_MISSING;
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
        check_not_exclusive(&record, client).map_err(|error| with_doubt(step, &record, error))?;
        if let Some(difference) = queue_difference(&record, &definition) {
            return Err(difference.into_error("queue", name).into());
        }
        if record.managed().is_some() {
            note_use(step, &record);
        }
        return Ok(step.memo.has_created(&record));
    }
    profile.check_create(profile.create.queues, "queues")?;
    if name == DEAD_MESSAGE_QUEUE || (name.starts_with(RESERVED_PREFIX) && !definition.server_named) {
        return Err(Error::unauthorized(format!("the name {name:?} is reserved for the broker")).into());
    }
    check_name_length(step.state.now.version, name)?;
    if let Some(topic) = table.topic(&profile.namespace, name) {
        if topic.exchange.is_none() {
            let owner = Manifest::of_topic(&profile.namespace, &topic).map(|manifest| format!(" in {manifest}"));
            let remedy = format!("set spec.exchange.type{}", owner.unwrap_or_default());
            return Err(Error::conflict(format!("{name:?} is the address of a Topic: {remedy}")).into());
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
    let (default_access, stream) = (AccessType::NonExclusive, definition.stream.map(Box::new));
    queue.creation = Creation { asked, default_access, managed, stream, ..queue.creation };
    create(step, Some(client), queue).map(|_| true)
}

/// Says so if the connection that has the queue to itself may have gone with its pod.
fn with_doubt(step: &Step, record: &QueueRecord, locked: Error) -> Error {
    let owner = record.lifetime().owner.and_then(|owner| step.state.ledger.holdings.get(&owner));
    match owner.is_none_or(|owner| step.state.pods.is_missing(owner.client.node)) {
        true => Error::locked(format!("{locked}. {OWNER_IS_MISSING}")),
        false => locked,
    }
}

pub(super) fn renew_queue(step: &mut Step, profile: &Profile, name: &str) -> Decision<()> {
    let record = existing_queue(&step.state.table, profile, name)?;
    step.await_queue(&record).map(|()| note_use(step, &record))
}

/// Starts the time of `x-expires` again.
fn note_use(step: &mut Step, record: &QueueRecord) {
    step.state.ledger.usage.entry(record.id).or_default().ends_at = None;
    step.memo.to_review.push(record.id);
}

pub(super) fn delete_queue(
    step: &mut Step,
    client: &Identity,
    profile: &Profile,
    name: &str,
    if_unused: bool,
) -> Decision<bool> {
    let Some(record) = find_queue(&step.state.table, profile, name)? else { return Ok(false) };
    if changeable(&record, client)?.profile != profile.name {
        return Err(Error::unauthorized(format!("the queue {name:?} was not created by this ClientProfile")).into());
    }
    profile.check_create(profile.create.queues, "queues")?;
    if if_unused && step.state.ledger.consumers(record.id) > 0 {
        return Err(Error::conflict(format!("the queue {name:?} has consumers")).into());
    }
    end(step, vec![record]).map(|()| true)
}

/// How a queue was made, unless it is declared or is another connection's.
pub(super) fn changeable<'r>(record: &'r QueueRecord, client: &Identity) -> Result<&'r Creation, Error> {
    check_not_exclusive(record, client)?;
    match Manifest::of_queue(record) {
        Some(manifest) => Err(declared_by(&manifest, &record.key.name.to_string())),
        None => Ok(record.creation().expect("a client made what no resource declares")),
    }
}

pub(super) fn declared_by(manifest: &Manifest, name: &str) -> Error {
    Error::unauthorized(format!("a resource declares {name:?}: change {manifest} instead"))
}
