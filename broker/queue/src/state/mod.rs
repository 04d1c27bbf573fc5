//! A data group's replicated state machine.

mod admission;
mod enqueue;
mod export;
mod incoming;
mod memory_shares;
mod pipelines;
mod stored;
mod stream_export;
mod streams;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use moorline_model::admin::Replay;
use moorline_model::{Bodies, BodyRange, ClusterVersion, EntryIndex, QueueId};
use moorline_stream::Stream;
use rangemap::RangeSet;

use self::incoming::Incoming;
use self::memory_shares::MemoryShares;
use self::streams::{HostedStream, Streams};
use crate::backlog::{Arrival, Meter, Usage, live_bodies};
use crate::effect::ApplyContext;
use crate::keys::BatchKeys;
use crate::merger::Merger;
use crate::moves::Moves;
use crate::queue::Queue;
use crate::replays::Replays;
use crate::seq_set::SeqSet;
use crate::{
    Command, Depth, Effect, Head, Listing, PipelineId, QueueSection, QueueSettings, Refused, RestoreSource, Seq,
    Settlement, TieChange, UnfinishedMove,
};

/// Every member reaches the same state from the same entries. Serialized, it is the group's snapshot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupState {
    /// A clone shares each queue until that changes, so a snapshot or a backup takes its copy in a moment.
    pub(crate) queues: BTreeMap<QueueId, Arc<Queue>>,
    streams: Streams,
    /// The sequence number that each open pipeline sends next.
    pub(crate) pipelines: BTreeMap<PipelineId, u64>,
    /// The refusals of each batch, by sequence number, so that a repeat gets the same answer. They are kept until the
    /// pipeline confirms that it has received them.
    refusals: BTreeMap<PipelineId, BTreeMap<u64, Vec<Refused>>>,
    topology_version: u64,
    /// Apply branches on this and never on what the pod runs, so that an old entry replays as it ran.
    version: ClusterVersion,
    /// The messages that have been restored to each queue, by the numbers that they had in their backup.
    restored: BTreeMap<QueueId, BTreeMap<RestoreSource, SeqSet>>,
    pub(crate) moves: Moves,
    replays: Replays,
    memory_shares: MemoryShares,
    pub(crate) allows_gaps: bool,
    /// How many group keys all its queues have tied to consumers.
    pub(crate) ties: u64,
}

impl GroupState {
    /// The state of a group that lives in one pod's memory. A substitute may have answered its pipelines while that pod
    /// was out of reach, so their sequence numbers may have gaps. It has no replica to agree with, and runs the newest
    /// version.
    pub fn in_memory_group() -> Self {
        Self { allows_gaps: true, version: ClusterVersion::NEWEST, ..Self::default() }
    }

    /// Applies one entry. `batches` has one batch for each `Enqueue`, `Restore` and `Compact`, in order.
    pub fn apply(&mut self, entry: EntryIndex, head: &Head, batches: &[Bodies], effects: &mut Vec<Effect>) {
        let context = &mut ApplyContext::new(head.unix_ms, self.version, effects);
        let (mut batches, mut ordinal) = (batches.iter(), 0);
        for command in &head.commands {
            context.merger = Merger::for_command(self.version);
            match command {
                Command::Configure { version, queues } => self.configure(*version, queues, context),
                Command::Enqueue {
                    pipeline,
                    sequence,
                    routes,
                    answered_below,
                    delivery_options,
                    letters,
                    commit,
                    left_out,
                    keys,
                } => {
                    let bodies = batches.next().expect("an entry has a batch for each enqueue");
                    let arrival = Arrival { entry, ordinal, origin: pipeline.origin(), unix_ms: head.unix_ms };
                    ordinal += bodies.len();
                    let (letters, commit) = (letters.as_deref(), commit.as_deref());
                    let mut batch = Incoming::new(arrival, bodies, routes, delivery_options, letters, commit);
                    (batch.left_out, batch.keys) = (*left_out, BatchKeys::new(keys));
                    self.forget_refusals(*pipeline, *answered_below);
                    self.take_in_sequence(*pipeline, *sequence, &batch, context);
                }
                Command::Deliver { queue, messages } => {
                    if let Some(queue) = self.queue_mut(*queue) {
                        messages.iter().for_each(|messages| queue.mark_delivered(messages));
                    }
                }
                Command::Settle { queue, messages } => self.settle(*queue, messages, &Settlement::Accepted, context),
                Command::Reject { queue, messages, annotations } => {
                    let settlement = annotations.clone().map_or(Settlement::Rejected, Settlement::Undeliverable);
                    self.settle(*queue, messages, &settlement, context);
                }
                Command::Return { queue, messages, how } => {
                    self.settle(*queue, messages, &Settlement::Requeued(how.clone()), context);
                }
                Command::Advance { queue, until_unix_ms } => {
                    self.change(*queue, context, |queue, context| queue.advance(*until_unix_ms, context));
                }
                Command::Forwarded { queue, before } => {
                    if let Some(outbox) = self.queue_mut(*queue).and_then(|queue| queue.outbox.as_mut()) {
                        outbox.note_forwarded(*before, context);
                    }
                    context.effects.push(Effect::Forwarded { queue: *queue });
                }
                Command::Purge { queue } => self.change(*queue, context, Queue::purge),
                Command::PurgeMessages { queue } => self.change(*queue, context, Queue::purge_messages),
                Command::PushOut { queue, messages } => {
                    self.change(*queue, context, |queue, context| queue.push_out(messages, context));
                }
                Command::ClosePipeline { pipeline } => {
                    self.pipelines.remove(pipeline);
                    self.refusals.remove(pipeline);
                }
                Command::Restore { pipeline, sequence, restore_batches, keys } => {
                    let bodies = batches.next().expect("an entry has a batch for each restore");
                    let arrival = Arrival { entry, ordinal, origin: pipeline.origin(), unix_ms: head.unix_ms };
                    ordinal += bodies.len();
                    let refused = self.restore(restore_batches, arrival, bodies, &BatchKeys::new(keys), context);
                    context.effects.push(Effect::Enqueued { pipeline: *pipeline, sequence: *sequence, refused });
                }
                Command::RaiseVersion { to } => {
                    self.version = self.version.max(*to);
                    context.version = self.version;
                }
                Command::FinishMove { id, copied } => {
                    let messages = self.moves.finish(*id);
                    self.change(id.source, context, |queue, context| match copied {
                        true => messages.iter().for_each(|part| queue.settle(part, &Settlement::Moved, context)),
                        false => messages.iter().for_each(|part| queue.release_reserved(part, context)),
                    });
                }
                Command::Tie { queue, changes } => self.tie(*queue, changes, context),
                Command::Trim { queue } => self.streams.change(*queue, context, Stream::trim),
                Command::Reader { queue, command } => {
                    self.streams.change(*queue, context, |stream, unix_ms| stream.change_reader(command, unix_ms));
                }
                Command::Compact { pipeline, sequence, queue, compaction } => {
                    let bodies = batches.next().expect("an entry has a batch for each compaction");
                    self.streams.change(*queue, context, |stream, _| stream.compact(compaction, entry, ordinal));
                    ordinal += bodies.len();
                    let (pipeline, sequence) = (*pipeline, *sequence);
                    context.effects.push(Effect::Enqueued { pipeline, sequence, refused: Vec::new() });
                }
                Command::ForgetIncarnations { except } => {
                    self.pipelines.retain(|pipeline, _| except.contains(&pipeline.incarnation));
                    self.refusals.retain(|pipeline, _| except.contains(&pipeline.incarnation));
                }
            }
        }
        context.applied();
    }

    pub fn version(&self) -> ClusterVersion {
        self.version
    }

    /// The version of the last `Configure`.
    pub fn topology_version(&self) -> u64 {
        self.topology_version
    }

    pub fn settings(&self) -> impl Iterator<Item = (QueueId, QueueSettings)> {
        let streams = self.streams.iter().map(|(id, hosted)| (id, hosted.settings.clone()));
        self.queues.iter().map(|(&id, queue)| (id, queue.settings.clone())).chain(streams)
    }

    pub fn depth(&self, queue: QueueId) -> Option<Depth> {
        self.queues.get(&queue).map(|queue| queue.depth()).or_else(|| self.streams.get(queue).map(HostedStream::depth))
    }

    pub fn stream(&self, id: QueueId) -> Option<&Stream> {
        self.streams.get(id).map(|hosted| &hosted.stream)
    }

    /// In order of id.
    pub fn streams(&self) -> impl Iterator<Item = (QueueId, &Stream)> {
        self.streams.iter().map(|(id, hosted)| (id, &hosted.stream))
    }

    /// The first messages or dead letters of `among`, at most `most` of them.
    pub fn list(&self, id: QueueId, section: QueueSection, among: Range<Seq>, most: u64) -> Listing {
        let mut listing = self.queues.get(&id).map(|queue| queue.listing(section, among, most)).unwrap_or_default();
        let reserved: RangeSet<_> = self.moves.reserved_in(id).cloned().collect();
        for listed in listing.messages.iter_mut().filter(|listed| listed.held) {
            listed.moving = reserved.overlaps(&listed.delivery.messages);
        }
        listing
    }

    /// The stream's latest replay to one of this group's queues.
    pub fn replay(&self, stream: QueueId, target: QueueId) -> Option<&Replay> {
        self.replays.get(stream, target)
    }

    pub fn unfinished_moves(&self) -> impl Iterator<Item = UnfinishedMove> {
        self.moves.unfinished()
    }

    /// What each queue's messages take. What several share is counted for the first of them.
    pub fn usage(&self) -> impl Iterator<Item = (QueueId, Usage)> {
        let (queues, mut meter) = (self.queues.iter(), Meter::default());
        let occupied = queues.filter(|(_, queue)| is_occupied(queue));
        // What is remembered of restores and replays outlasts their messages.
        let mut remembered = BTreeMap::from_iter(self.replays.footprints());
        for (&id, sources) in &self.restored {
            *remembered.entry(id).or_default() += restored_bytes(sources);
        }
        let is_empty = |id: &&QueueId| {
            self.streams.get(**id).is_none() && self.queues.get(id).is_none_or(|queue| !is_occupied(queue))
        };
        let emptied = Vec::from_iter(remembered.keys().filter(is_empty).map(|&id| (id, Usage::default())));
        let remembered_bytes = move |id| remembered.get(&id).copied().unwrap_or(0);
        occupied
            .map(move |(&id, queue)| (id, queue.usage(&mut meter)))
            .chain(self.streams.iter().map(|(id, hosted)| (id, hosted.usage())))
            .chain(emptied)
            .map(move |(id, usage)| (id, Usage { index_bytes: usage.index_bytes + remembered_bytes(id), ..usage }))
    }

    /// About how much memory the state takes, and so what a snapshot of it costs. Bodies are no part of it.
    pub fn footprint_bytes(&self) -> u64 {
        (self.queues.len() * size_of::<Queue>()) as u64 + self.usage().map(|(_, usage)| usage.index_bytes).sum::<u64>()
    }

    /// The bodies that some queue or stream still needs, in order and merged.
    pub fn live_bodies(&self) -> impl Iterator<Item = BodyRange> {
        Self::live_bodies_of([self])
    }

    /// As [`Self::live_bodies`], for several states of one group.
    pub fn live_bodies_of<'a>(states: impl IntoIterator<Item = &'a Self>) -> impl Iterator<Item = BodyRange> {
        let states = Vec::from_iter(states);
        let of_streams = states.iter().flat_map(|state| state.streams.live_bodies()).collect();
        let queues = states.into_iter().flat_map(|state| state.queues.values());
        live_bodies(queues.flat_map(|queue| queue.backlogs()), of_streams)
    }

    /// Tells an in-memory group whose queue this is, for [`Self::share_memory`].
    pub fn set_namespace(&mut self, queue: QueueId, namespace: Arc<str>) {
        self.memory_shares.add_queue(queue, namespace);
    }

    /// Limits each queue to a share of `room_bytes`, on top of its own limits, or with `None` to those alone. This is not
    /// replicated: it is for an in-memory group whose memory runs short.
    pub fn share_memory(&mut self, room_bytes: Option<u64>) {
        let Some(room_bytes) = room_bytes else { return self.memory_shares.lift() };
        let occupied = Vec::from_iter(self.usage().map(|(id, usage)| (id, usage.index_bytes + usage.body_bytes)));
        self.memory_shares.divide(room_bytes, &occupied);
    }

    fn configure(&mut self, version: u64, queues: &[(QueueId, Option<QueueSettings>)], context: &mut ApplyContext) {
        if version < self.topology_version {
            return;
        }
        self.topology_version = version;
        for &(id, ref settings) in queues {
            if let Some(settings @ QueueSettings { stream: Some(retention), .. }) = settings {
                self.streams.configure(id, settings, **retention, context);
                self.adopt_into_stream(id, context);
            } else if let Some(settings) = settings {
                Arc::make_mut(self.queues.entry(id).or_default()).configure(settings.clone());
                context.effects.push(Effect::Configured { queue: id });
                self.change(id, context, |queue, context| match settings.ended {
                    true => queue.discard_messages(context),
                    false => queue.trim(&settings.ring_limits(), context),
                });
            } else if let Some(queue) = self.queues.remove(&id) {
                let depth = queue.depth();
                self.ties -= queue.keys().ties.count();
                self.restored.remove(&id);
                self.moves.forget_queue(id);
                self.replays.forget_target(id);
                self.memory_shares.remove_queue(id);
                context.select_queue(id);
                context.totals.discarded += depth.messages + depth.dead_letters;
                context.deleted(id);
            } else {
                self.restored.remove(&id);
                self.streams.remove(id, context);
                self.moves.forget_queue(id);
            }
        }
    }

    fn settle(&mut self, id: QueueId, messages: &[Range<Seq>], settlement: &Settlement, context: &mut ApplyContext) {
        self.change(id, context, |queue, context| {
            messages.iter().for_each(|messages| queue.settle(messages, settlement, context));
        });
    }

    fn tie(&mut self, id: QueueId, changes: &[TieChange], context: &mut ApplyContext) {
        let Some(queue) = self.queues.get_mut(&id).map(Arc::make_mut) else { return };
        self.ties -= queue.keys().ties.count();
        queue.change_ties(changes);
        self.ties += queue.keys().ties.count();
        // The leader may have let go of the queue meanwhile.
        context.effects.push(Effect::Rescheduled { queue: id });
    }

    fn queue_mut(&mut self, id: QueueId) -> Option<&mut Queue> {
        self.queues.get_mut(&id).map(Arc::make_mut)
    }

    /// Does nothing if there is no such queue.
    fn change(&mut self, id: QueueId, context: &mut ApplyContext, change: impl FnOnce(&mut Queue, &mut ApplyContext)) {
        if let Some(queue) = self.queue_mut(id) {
            context.select_queue(id);
            change(queue, context);
        }
    }
}

fn is_occupied(queue: &Queue) -> bool {
    queue.has_keys() || queue.backlogs().any(|backlog| backlog.messages() > 0)
}

/// A namespace can restore backups of its own making, so what is remembered of them counts as its backlog.
fn restored_bytes(sources: &BTreeMap<RestoreSource, SeqSet>) -> u64 {
    sources.values().map(|numbers| 2 * size_of::<(RestoreSource, SeqSet)>() as u64 + numbers.footprint_bytes()).sum()
}
