//! Restores messages to the queues that have their names, in whichever groups those are.

use std::collections::{BTreeMap, BTreeSet};

use moorline_amqp::message::validate;
use moorline_cluster::is_memory;
use moorline_log::Space;
use moorline_model::backup::Restored;
use moorline_model::{Bodies, BodiesBuilder, GroupId};
use moorline_queue::limits::MESSAGE_ANNOTATION_BYTES;
use moorline_queue::{Batch, Event, Lot, Purpose, Refusal, Refused, Request, Series};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::{RestoreError, SavedLot, name_of};
use crate::broker::Broker;
use crate::limits::{RESTORE_MESSAGES, RESTORE_PATIENCE};

pub(super) fn check(lots: &[SavedLot], bodies: &Bodies) -> Result<(), String> {
    let mut messages = 0u64;
    for stretch in lots.iter().flat_map(|lot| &lot.stretches) {
        if stretch.numbers.is_empty()
            || stretch.annotations.as_ref().is_some_and(|map| map.len() > MESSAGE_ANNOTATION_BYTES)
        {
            return Err("a stretch of messages is empty, or has too many annotations".to_owned());
        }
        messages = messages.saturating_add(stretch.numbers.end - stretch.numbers.start);
    }
    if messages != u64::from(bodies.len()) || messages.max(lots.len() as u64) > RESTORE_MESSAGES {
        return Err(format!("it lists {messages} messages and has {}, of at most {RESTORE_MESSAGES}", bodies.len()));
    }
    bodies.iter().try_for_each(validate).map_err(|error| error.description)
}

impl Broker {
    /// Takes lots that have been checked. Returns once they are synced.
    pub async fn restore_messages(
        &self,
        source: u64,
        lots: Vec<SavedLot>,
        bodies: Bodies,
    ) -> Result<Restored, RestoreError> {
        let (space, room_bytes) = self.room();
        if space != Space::Plenty || room_bytes < bodies.data().len() as u64 {
            return Err(RestoreError::NoRoom);
        }
        let (mut restored, mut names, mut refusals) = (Restored::default(), BTreeMap::new(), BTreeSet::new());
        let (mut parcels, mut position) = (BTreeMap::<GroupId, (Vec<Lot>, BodiesBuilder)>::new(), 0);
        for SavedLot { key, id, shelf, stretches } in lots {
            let count: u32 = stretches.iter().map(|stretch| (stretch.numbers.end - stretch.numbers.start) as u32).sum();
            position += count;
            let found = self.directory.read().named(&key.namespace, &key.name).map(|node| node.record.clone());
            let Some(record) = found.filter(|record| !is_memory(record.group)) else {
                restored.refused_messages += u64::from(count);
                refusals.insert(format!("{}: there is no durable queue of this name", name_of(&key)));
                continue;
            };
            let (lots, parcel) = parcels.entry(record.group).or_default();
            (position - count..position).for_each(|position| _ = parcel.push(bodies.get(position)));
            lots.push(Lot { queue: record.id, series: Series { source, queue: id, shelf }, stretches });
            names.insert(record.id, name_of(&key));
            restored.messages += u64::from(count);
        }
        drop(bodies);
        for (group, (lots, parcel)) in parcels {
            let mut batch = Batch::new(0, parcel.finish(), Vec::new());
            batch.purpose = Purpose::Restore(lots);
            for Refused { queue, positions, reason } in self.store_alone(group, batch).await? {
                let count = positions.len() as u64;
                restored.messages -= count;
                let why = match reason {
                    Refusal::Repeat => {
                        restored.already_there += count;
                        continue;
                    }
                    Refusal::NoSuchQueue => "the queue has been deleted",
                    _ => "the queue is full, and DropOldest would push out what it has",
                };
                restored.refused_messages += count;
                refusals.insert(format!("{}: {why}", names[&queue]));
            }
        }
        restored.refused.extend(refusals);
        Ok(restored)
    }

    async fn store_alone(&self, group: GroupId, batch: Batch) -> Result<Vec<Refused>, RestoreError> {
        let (mailbox, mut events) = mpsc::unbounded_channel();
        let stream = self.group(group).connect(self.cluster.new_stream(), move |event| drop(mailbox.send(event)));
        stream.send([Request::Enqueue(batch)]);
        match timeout(RESTORE_PATIENCE, events.recv()).await {
            Ok(Some(Event::Enqueued { refused, .. })) => Ok(refused),
            _ => Err(RestoreError::Unavailable(format!("group {group} has no leader within reach"))),
        }
    }
}
