//! A data group's replicated state machine.

use std::collections::BTreeMap;
use std::ops::Range;

use moorline_model::{Bodies, BodyRange, EntryIndex, Limits, QueueId};
use serde::{Deserialize, Serialize};

use crate::backlog::{Arrival, Backlog};
use crate::limits::MESSAGE_OVERHEAD_BYTES;
use crate::queue::Queue;
use crate::{Command, Depth, Effect, Head, QueueSettings, Refusal, Refused, Route, Seq, StreamId};

/// Every member reaches the same state from the same entries. Serialized, it is the group's snapshot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupState {
    pub(crate) queues: BTreeMap<QueueId, Queue>,
    /// The sequence number that each open stream sends next.
    streams: BTreeMap<StreamId, u64>,
    topology_version: u64,
    #[serde(skip)]
    ration: Option<Ration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Ration {
    room_bytes: u64,
    share_bytes: u64,
}

impl GroupState {
    /// Applies one entry. `batches` has one batch for each `Enqueue`, in order.
    pub fn apply(&mut self, entry: EntryIndex, head: &Head, batches: &[Bodies], effects: &mut Vec<Effect>) {
        let (mut batches, mut ordinal) = (batches.iter(), 0);
        for command in &head.commands {
            match command {
                Command::Configure { version, queues } => self.configure(*version, queues, effects),
                &Command::Enqueue { stream, sequence, ref routes } => {
                    let bodies = batches.next().expect("an entry has a batch for each enqueue");
                    let arrival = Arrival { entry, ordinal, origin: stream.origin(), unix_ms: head.unix_ms };
                    ordinal += bodies.len();
                    let expected = self.streams.get(&stream).copied().unwrap_or(0);
                    if sequence == expected {
                        self.streams.insert(stream, expected + 1);
                        let refused = self.enqueue(arrival, bodies, routes, effects);
                        effects.push(Effect::Enqueued { stream, sequence, refused });
                    } else {
                        effects.push(Effect::OutOfSequence { stream, sequence, expected });
                    }
                }
                Command::Deliver { queue, messages } => self.for_each(*queue, messages, Queue::deliver),
                Command::Settle { queue, messages } | Command::Reject { queue, messages } => {
                    self.for_each(*queue, messages, Queue::remove);
                }
                &Command::Return { queue: id, ref messages, ref how } => {
                    if let Some(queue) = self.queues.get_mut(&id) {
                        effects.push(Effect::Returned { queue: id, messages: queue.requeue(messages, how) });
                    }
                }
                Command::Purge { queue: id } => {
                    if let Some(queue) = self.queues.get_mut(id) {
                        queue.purge(*id, effects);
                    }
                }
                Command::CloseStream { stream } => drop(self.streams.remove(stream)),
                Command::ForgetBoots { except } => self.streams.retain(|stream, _| except.contains(&stream.boot)),
            }
        }
    }

    pub fn settings(&self) -> impl Iterator<Item = (QueueId, QueueSettings)> {
        self.queues.iter().map(|(&id, queue)| (id, queue.settings))
    }

    pub fn depth(&self, queue: QueueId) -> Option<Depth> {
        self.queues.get(&queue).map(Queue::depth)
    }

    /// About how much memory the state takes, and so what a snapshot of it costs. Bodies are no part of it.
    pub fn footprint_bytes(&self) -> u64 {
        let backlog_bytes = |backlog: &Backlog| backlog.runs() * MESSAGE_OVERHEAD_BYTES + backlog.messages();
        self.queues.values().map(|queue| size_of::<Queue>() as u64 + backlog_bytes(&queue.backlog)).sum()
    }

    /// The bodies that some queue still needs, in order and merged.
    pub fn live_bodies(&self) -> Vec<BodyRange> {
        let mut live: Vec<_> = self.queues.values().flat_map(|queue| queue.backlog.bodies()).collect();
        live.sort_unstable_by_key(|range| (range.entry, range.ordinals.start));
        live.dedup_by(|next, kept| {
            let joins = next.entry == kept.entry && next.ordinals.start <= kept.ordinals.end;
            if joins {
                kept.ordinals.end = kept.ordinals.end.max(next.ordinals.end);
            }
            joins
        });
        live
    }

    /// Holds each queue that has messages to an equal share of `room_bytes`, on top of its own limits. This is not
    /// replicated: it is for a group that lives in one pod's memory, when that runs short.
    pub fn ration(&mut self, room_bytes: Option<u64>) {
        self.ration = room_bytes.map(|room_bytes| {
            let occupied = self.queues.values().filter(|queue| queue.backlog.messages() > 0).count() as u64;
            Ration { room_bytes, share_bytes: room_bytes / occupied.max(1) }
        });
    }

    fn configure(&mut self, version: u64, queues: &[(QueueId, Option<QueueSettings>)], effects: &mut Vec<Effect>) {
        if version < self.topology_version {
            return;
        }
        self.topology_version = version;
        for &(id, settings) in queues {
            if let Some(settings) = settings {
                let queue = self.queues.entry(id).or_default();
                queue.settings = settings;
                effects.push(Effect::Configured { queue: id });
                queue.trim(id, &settings.limits, effects);
            } else if self.queues.remove(&id).is_some() {
                effects.push(Effect::Deleted { queue: id });
            }
        }
    }

    fn enqueue(
        &mut self,
        batch: Arrival,
        bodies: &Bodies,
        routes: &[Route],
        effects: &mut Vec<Effect>,
    ) -> Vec<Refused> {
        let sizes: Vec<_> = bodies.sizes().collect();
        let mut refused: Vec<Refused> = Vec::new();
        for &Route { queue: id, start: mut position, end, unfiltered } in routes {
            let Some(queue) = self.queues.get_mut(&id) else {
                refused.push(Refused { queue: id, positions: position..end, reason: Refusal::NoSuchQueue });
                continue;
            };
            let limits =
                self.ration.map_or(queue.settings.limits, |ration| ration.limits_for(queue, sizes[position as usize]));
            while position < end {
                let rest = &sizes[position as usize..end as usize];
                let (fitting, refusal) = queue.admit(rest, &limits);
                if fitting > 0 {
                    let arrival = Arrival { ordinal: batch.ordinal + position, ..batch };
                    effects.push(Effect::Stored {
                        queue: id,
                        messages: queue.store(arrival, &rest[..fitting], unfiltered),
                    });
                    position += fitting as u32;
                }
                let Some(reason) = refusal else { break };
                match refused.last_mut() {
                    Some(last) if (last.queue, last.positions.end, last.reason) == (id, position, reason) => {
                        last.positions.end += 1;
                    }
                    _ => refused.push(Refused { queue: id, positions: position..position + 1, reason }),
                }
                position += 1;
            }
            queue.trim(id, &limits, effects);
        }
        refused
    }

    fn for_each(&mut self, queue: QueueId, messages: &[Range<Seq>], change: fn(&mut Queue, &Range<Seq>)) {
        if let Some(queue) = self.queues.get_mut(&queue) {
            messages.iter().for_each(|messages| change(queue, messages));
        }
    }
}

impl Ration {
    fn limits_for(self, queue: &Queue, next_size: u32) -> Limits {
        // A consumer that keeps up can have one message that is larger than its share.
        let alone = if queue.backlog.messages() == 0 { self.room_bytes.min(next_size.into()) } else { 0 };
        let (bytes, limits) = (self.share_bytes.max(alone), queue.settings.limits);
        let lower = |own: Option<u64>, ration: u64| Some(own.map_or(ration, |own| own.min(ration)));
        Limits {
            max_bytes: lower(limits.max_bytes, bytes),
            max_messages: lower(limits.max_messages, bytes / MESSAGE_OVERHEAD_BYTES),
            ..limits
        }
    }
}
