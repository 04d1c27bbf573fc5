//! Restores messages to the queues that have their names, in whichever groups those are.

use std::collections::{BTreeMap, BTreeSet};

use moorline_amqp::message::validate;
use moorline_core::Broker;
use moorline_core::limits::MAX_NAME_BYTES;
use moorline_model::backup::Restored;
use moorline_model::{Bodies, BodiesBuilder, ClusterVersion, Error, GroupId, QueueId, is_memory};
use moorline_queue::limits::MESSAGE_ANNOTATION_BYTES;
use moorline_queue::{Batch, Purpose, Refusal, RestoreBatch, RestoreSource, RoomNeed, RoomUse};
use moorline_stream::limits::NAMED_READERS;
use tokio::time::timeout;

use super::{RestoreError, RestoreOptions, SavedBatch, name_of};
use crate::limits::{RESTORE_MESSAGES, RESTORE_TIMEOUT, RESTORED_OFFSET};

pub(super) fn check(restore_batches: &[SavedBatch], bodies: &Bodies) -> Result<(), String> {
    let mut messages = 0u64;
    for message_range in restore_batches.iter().flat_map(|restore_batch| &restore_batch.message_ranges) {
        if message_range.numbers.is_empty()
            || message_range.numbers.end > 1 << 63
            || message_range.annotations.as_ref().is_some_and(|map| map.len() > MESSAGE_ANNOTATION_BYTES)
        {
            return Err("a range of messages is empty, is numbered too high, or has too many annotations".to_owned());
        }
        messages = messages.saturating_add(message_range.numbers.end - message_range.numbers.start);
    }
    if messages != u64::from(bodies.len()) || messages.max(restore_batches.len() as u64) > RESTORE_MESSAGES {
        return Err(format!("it lists {messages} messages and has {}, of at most {RESTORE_MESSAGES}", bodies.len()));
    }
    restore_batches.iter().filter(|batch| batch.is_stream).try_for_each(check_stream)?;
    bodies.iter().try_for_each(validate).map_err(|error| error.description)
}

fn check_stream(SavedBatch { message_ranges, saved_stream, .. }: &SavedBatch) -> Result<(), String> {
    let ends = message_ranges.iter().map(|range| range.numbers.end).chain(saved_stream.as_ref().map(|saved| saved.end));
    let readers = saved_stream.as_ref().map_or(&[][..], |saved| &saved.readers);
    let mut names = readers.iter().flat_map(|(name, _)| name.client_id.iter().chain([&name.name]));
    if ends.max() > Some(RESTORED_OFFSET) || readers.len() > NAMED_READERS || names.any(|it| it.len() > MAX_NAME_BYTES)
    {
        return Err(
            "a stream's offsets are too high, it has too many readers, or a reader's name is too long".to_owned()
        );
    }
    Ok(())
}

/// Takes lots that have been checked. Returns once they are synced.
pub(crate) async fn restore_messages(
    broker: &Broker,
    source: u64,
    restore_batches: Vec<SavedBatch>,
    bodies: Bodies,
    options: &RestoreOptions,
) -> Result<Restored, RestoreError> {
    let (mut restored, mut names, mut refusals) = (Restored::default(), BTreeMap::new(), BTreeSet::new());
    let (mut by_group, mut position) = (BTreeMap::<GroupId, (Vec<RestoreBatch>, BodiesBuilder)>::new(), 0);
    for SavedBatch { key, id, section, message_ranges, is_stream, saved_stream } in restore_batches {
        let count: u32 = message_ranges
            .iter()
            .map(|message_range| (message_range.numbers.end - message_range.numbers.start) as u32)
            .sum();
        position += count;
        if !options.scope.has_queue(&key) {
            continue;
        }
        let found = broker.node.table.read().named(&key.namespace, &key.name).map(|entry| entry.record.clone());
        match found.filter(|record| !is_memory(record.group)) {
            Some(record) if record.is_stream() != is_stream => {
                restored.refused_messages += u64::from(count);
                refusals.insert(format!(
                    "{}: it is a {} on the broker, and not in the backup",
                    name_of(&key),
                    record.noun()
                ));
                continue;
            }
            Some(record) => {
                let (restore_batches, group_bodies) = by_group.entry(record.group).or_default();
                (position - count..position).for_each(|position| _ = group_bodies.push(bodies.get(position)));
                restore_batches.push(RestoreBatch {
                    queue: record.id,
                    series: RestoreSource { source, queue: id, section },
                    message_ranges,
                    saved_stream: saved_stream.filter(|_| is_stream),
                });
                names.insert(record.id, name_of(&key));
            }
            // The topology would have made it.
            None if options.dry_run => {}
            None => {
                restored.refused_messages += u64::from(count);
                refusals.insert(format!("{}: there is no durable queue of this name", name_of(&key)));
                continue;
            }
        }
        *restored.by_queue.entry(name_of(&key)).or_default() += u64::from(count);
    }
    drop(bodies);
    for (group, (restore_batches, group_bodies)) in by_group {
        let queues: Vec<_> =
            restore_batches.iter().filter_map(|it| broker.node.table.read().record(it.queue)).collect();
        let (group_bodies, count) = (group_bodies.finish(), restore_batches.iter().map(message_count).sum::<u64>());
        if options.is_team && !options.dry_run {
            let full = broker.over_quota(&queues[..queues.len().min(1)], group_bodies.data().len() as u64).await;
            full.into_values().next().map_or(Ok(()), |why| Err(RestoreError::OverQuota(why)))?;
        }
        let passed_over = match options.dry_run {
            true => find_repeats(broker, group, restore_batches).await?,
            false => store_batches(broker, group, restore_batches, group_bodies).await?,
        };
        if !options.dry_run {
            options.entry.count(count.saturating_sub(passed_over.iter().map(|(_, count, _)| count).sum()));
            queues.iter().for_each(|queue| options.entry.affects(queue));
        }
        for (queue, count, reason) in passed_over {
            let name =
                names.get(&queue).ok_or_else(|| RestoreError::Malformed("its group has refused it".to_owned()))?;
            restored.by_queue.entry(name.clone()).and_modify(|added| *added -= count);
            let why = match reason {
                Refusal::Repeat => {
                    restored.already_there += count;
                    continue;
                }
                Refusal::NoSuchQueue => "the queue has been deleted",
                _ if broker.node.table.read().record(queue).is_some_and(|record| record.is_stream()) => {
                    "the stream is at its maxBytes, and would drop what it has"
                }
                _ => "the queue is full, and DropOldest would push out what it has",
            };
            restored.refused_messages += count;
            refusals.insert(format!("{name}: {why}"));
        }
    }
    restored.by_queue.retain(|_, added| *added > 0);
    restored.messages = restored.by_queue.values().sum();
    restored.refused.extend(refusals);
    Ok(restored)
}

fn message_count(batch: &RestoreBatch) -> u64 {
    batch.message_ranges.iter().map(|range| range.numbers.end - range.numbers.start).sum()
}

async fn store_batches(
    broker: &Broker,
    group: GroupId,
    restore_batches: Vec<RestoreBatch>,
    bodies: Bodies,
) -> Result<PassedOver, RestoreError> {
    let (rooms, bytes) = (broker.node.cluster.rooms(), bodies.data().len() as u64);
    let records = Vec::from_iter(restore_batches.iter().filter_map(|it| broker.node.table.read().record(it.queue)));
    let has_room = |namespace: &str| {
        // A restore is one long burst.
        let room = rooms.of(group, namespace, u64::MAX);
        room.shortage.or(room.refusal(bytes)).is_none()
    };
    if !records.iter().all(|record| has_room(&record.key.namespace)) {
        return Err(RestoreError::NoRoom);
    }
    let mut batch = Batch::new(0, bodies, Vec::new());
    batch.purpose = Purpose::Restore(restore_batches);
    broker.node.read_keys(&mut batch, true);
    batch.needs_room = records
        .first()
        .map(|it| RoomNeed { namespace: it.key.namespace.as_str().into(), used_for: RoomUse::OwnQueues });
    let refused =
        timeout(RESTORE_TIMEOUT, broker.node.group(group).store(broker.node.cluster.new_pipeline(), batch)).await;
    let refused = refused.map_err(|_| no_leader(group))?;
    if refused.iter().any(|it| it.reason == Refusal::NoRoom) {
        return Err(RestoreError::NoRoom);
    }
    Ok(refused.into_iter().map(|it| (it.queue, it.positions.len() as u64, it.reason)).collect())
}

async fn find_repeats(
    broker: &Broker,
    id: GroupId,
    restore_batches: Vec<RestoreBatch>,
) -> Result<PassedOver, RestoreError> {
    let (group, version) = (broker.node.group(id), broker.node.cluster.version());
    if version < ClusterVersion::SECOND && !*group.leading().borrow() {
        return Err(RestoreError::Refused(format!("a dry run needs a newer cluster version than {version}")));
    }
    let queues: Vec<_> = restore_batches.iter().map(|restore_batch| restore_batch.queue).collect();
    let repeats = group.repeats(restore_batches).await.ok_or_else(|| no_leader(id))?;
    Ok(queues.into_iter().zip(repeats).map(|(queue, count)| (queue, count, Refusal::Repeat)).collect())
}

/// How many messages a queue does not take, and why.
type PassedOver = Vec<(QueueId, u64, Refusal)>;

fn no_leader(group: GroupId) -> RestoreError {
    Error::unavailable(format!("group {group} has no leader within reach")).into()
}
