//! What the leader does with each request.

use std::ops::Range;
use std::slice;

use moorline_model::{ClusterVersion, QueueId};
use moorline_stream::ReaderCommand;
use rangemap::RangeSet;

use super::Dispatcher;
use super::consumer::{Consumer, ConsumerKey};
use super::pending::PipelineItem;
use super::queue_dispatcher::QueueDispatcher;
use crate::command::Ceiling;
use crate::effect::{Refusal, Refused};
use crate::ranges::{count, longest_held, take};
use crate::resume::Claim;
use crate::{
    Batch, Command, Commit, ConsumerId, Event, GroupState, MoveStep, PipelineId, Purpose, Request, Requeue, Seniority,
    Seq, SeqMap, Settlement, Transaction,
};

impl Dispatcher {
    /// Takes a request that has passed through its pipeline's [`Relay`](crate::Relay).
    pub fn handle_request(&mut self, state: &GroupState, pipeline: PipelineId, request: Request) {
        let pipeline_state = self.pipelines.entry(pipeline).or_default();
        pipeline_state.unreachable = false;
        pipeline_state.publishes |= matches!(request, Request::Enqueue(_));
        if request.is_counted() {
            pipeline_state.counted += 1;
            self.pending.promise_receipt(pipeline, pipeline_state.counted);
        }
        match request {
            Request::Enqueue(batch) => self.enqueue(state, pipeline, batch),
            Request::Subscribe { consumer, queue, consumption } => {
                let subscriber = Consumer::new(consumption, next_message(state, queue), &RangeSet::new());
                self.subscribe((pipeline, consumer), queue, subscriber, None);
            }
            Request::Credit { consumer, limit, drain } => self.set_credit((pipeline, consumer), limit, drain),
            Request::Scanned { consumer, wanted } => self.finish_scan(state, (pipeline, consumer), wanted),
            Request::Settle { consumer, messages, settlement } => {
                self.settle(state, (pipeline, consumer), &[messages], settlement);
            }
            Request::Cancel { consumer, sent, settlement, keep } => {
                self.cancel(state, (pipeline, consumer), &sent, settlement, &keep);
            }
            Request::Execute(command) => self.execute(command),
            Request::Sync { token } => self.pending.push_item(pipeline, PipelineItem::Sync { token }),
            Request::WatchLetters => self.letter_offers.watch(pipeline),
            Request::Forwarded { queue, before } => {
                let waiting = state.queues.get(&queue).and_then(|queue| queue.outbox.as_ref()?.numbers());
                if waiting.is_some_and(|numbers| numbers.start < before) {
                    self.pending.push_command(Command::Forwarded { queue, before });
                } else {
                    self.letter_offers.note_answer(queue);
                }
            }
            Request::Resume(resume) => self.resume(state, pipeline, *resume),
            Request::Close => self.close(state, pipeline),
        }
    }

    /// Adds a consumer. Without a seniority it becomes the most junior.
    pub(super) fn subscribe(
        &mut self,
        key: ConsumerKey,
        id: QueueId,
        mut consumer: Consumer,
        consumer_seniority: Option<Seniority>,
    ) {
        let unix_ms = self.unix_ms;
        let queue_dispatcher = self.queue_dispatcher(id);
        let consumer_seniority = consumer_seniority.unwrap_or_else(|| queue_dispatcher.next_seniority(unix_ms));
        consumer.consumer_seniority = consumer_seniority;
        queue_dispatcher.subscribe(key, consumer);
        self.queue_of.insert(key, id);
        self.events.push((key.0, Event::SeniorityChanged { consumer: key.1, consumer_seniority }));
    }

    pub(super) fn set_credit(&mut self, key: ConsumerKey, limit: u64, drain: Option<u64>) {
        if !self.mark_dirty_for(key).is_some_and(|queue_dispatcher| queue_dispatcher.set_credit(key, limit, drain)) {
            self.events.extend(drain.map(|drain| (key.0, Event::Drained { consumer: key.1, drain })));
        }
    }

    fn finish_scan(&mut self, state: &GroupState, key: ConsumerKey, wanted: Vec<Range<Seq>>) {
        let queue = self.queue_of.get(&key).and_then(|id| state.queues.get(id));
        let Some(QueueDispatcher { consumers, grouping, .. }) = self.mark_dirty_for(key) else { return };
        let Some(consumer) = consumers.get_mut(&key) else { return };
        if let Some((grouping, queue)) = grouping.as_mut().zip(queue) {
            grouping.note_scanned(queue, consumer, &wanted);
        }
        consumer.finish_scan(wanted);
    }

    pub(super) fn consumers_of(&self, pipeline: PipelineId) -> Vec<ConsumerKey> {
        self.queue_of.range((pipeline, ConsumerId(0))..=(pipeline, ConsumerId(u64::MAX))).map(|(&key, _)| key).collect()
    }

    /// Removes a consumer, and applies `settlement` to all that it holds.
    pub(super) fn remove_consumer(
        &mut self,
        state: &GroupState,
        key: ConsumerKey,
        settlement: Settlement,
    ) -> Option<Seniority> {
        let consumer = self.mark_dirty_for(key).and_then(|queue_dispatcher| queue_dispatcher.cancel(key));
        let (queue, mut consumer) = (self.queue_of.remove(&key)?, consumer?);
        let mut unsent = Vec::new();
        for delivery in consumer.withheld.iter().flat_map(|(_, deliveries)| deliveries) {
            consumer.held.take(&delivery.messages, |part, _| unsent.push(part));
        }
        self.record_settlement(state, queue, unsent, Settlement::UNSENT);
        self.record_settlement(state, queue, consumer.held.iter().map(|(messages, _)| messages).collect(), settlement);
        Some(consumer.consumer_seniority)
    }

    /// Removes a consumer that was lost without detaching. Any of its messages may have been processed, but all except
    /// the oldest were most likely only prefetched, so their failures are excused.
    pub(super) fn remove_lost_consumer(&mut self, state: &GroupState, key: ConsumerKey) {
        let oldest = self
            .mark_dirty_for(key)
            .and_then(|queue_dispatcher| queue_dispatcher.consumers.get(&key))
            .and_then(|consumer| {
                let is_withheld = |part: &Range<Seq>| {
                    consumer
                        .withheld
                        .iter()
                        .flat_map(|(_, deliveries)| deliveries)
                        .any(|it| it.messages.contains(&part.start))
                };
                longest_held(consumer.held.iter().filter(|(part, _)| !is_withheld(part)))
            });
        self.settle(state, key, oldest.as_slice(), Settlement::FAILED);
        self.remove_consumer(state, key, Settlement::EXCUSED);
    }

    pub(super) fn close(&mut self, state: &GroupState, pipeline: PipelineId) {
        self.consumers_of(pipeline).into_iter().for_each(|key| self.remove_lost_consumer(state, key));
        self.letter_offers.unwatch(pipeline);
        if self.pipelines.remove(&pipeline).is_some_and(|pipeline_state| pipeline_state.publishes)
            || state.pipelines.contains_key(&pipeline)
        {
            self.pending.push_item(pipeline, PipelineItem::Close);
        }
    }

    /// Takes the messages for which the consumer's claim in `round` is valid, and marks them as delivered.
    pub(super) fn take_claimed(
        &mut self,
        state: &GroupState,
        (key, id): (ConsumerKey, QueueId),
        messages: &Range<Seq>,
        round: u32,
    ) -> Vec<Range<Seq>> {
        let Some((queue_dispatcher, queue)) = self.queue_dispatchers.get_mut(&id).zip(state.queues.get(&id)) else {
            return Vec::new();
        };
        let taken = queue_dispatcher.take_claimed(key, messages, round, queue);
        if let Some(grouping) = &mut queue_dispatcher.grouping {
            taken.iter().for_each(|part| grouping.note_held(queue, part.clone(), key));
        }
        for unmarked in taken.iter().flat_map(|part| queue.delivered.gaps(part.clone())) {
            self.pending.mark_delivered(id, unmarked);
        }
        taken
    }

    /// Adds to the pending proposal the settlement of messages that no consumer holds any longer.
    pub(super) fn record_settlement(
        &mut self,
        state: &GroupState,
        queue: QueueId,
        messages: Vec<Range<Seq>>,
        how: Settlement,
    ) {
        if messages.is_empty() {
            return;
        }
        let grouping = self.queue_dispatchers.get_mut(&queue).and_then(|it| it.grouping.as_mut());
        let has_groups = grouping.is_some();
        if let Some(grouping) = grouping {
            messages.iter().for_each(|part| grouping.note_settling(part.clone(), self.pending.next_entry()));
            self.deferred.insert(queue);
        }
        match how {
            Settlement::Accepted | Settlement::Moved | Settlement::Rejected => {
                let rejected = how == Settlement::Rejected;
                messages.into_iter().for_each(|messages| self.pending.mark_settled(queue, messages, rejected));
            }
            Settlement::Undeliverable(annotations) => self.pending.push_rejection(queue, messages, annotations),
            Settlement::Requeued(mut how) => {
                if let Requeue::Seen { excused, .. } = &mut how {
                    *excused &= state.version() >= ClusterVersion::SECOND;
                }
                // If the returned message will be delayed, later ones need not wait for it, unless they may be of its group.
                let is_delayed =
                    |failed| state.queues.get(&queue).is_some_and(|it| it.settings.retry_delay_ms(failed, 1) > 0);
                let keeps_place = has_groups || !matches!(how, Requeue::Seen { failed, .. } if is_delayed(failed));
                let entry = self.pending.push_command(Command::Return { queue, messages, how });
                if let Some(queue_dispatcher) = self.queue_dispatchers.get_mut(&queue).filter(|_| keeps_place) {
                    queue_dispatcher.returns_in_entry = entry;
                }
            }
        }
    }

    fn mark_dirty_for(&mut self, key: ConsumerKey) -> Option<&mut QueueDispatcher> {
        self.mark_dirty(*self.queue_of.get(&key)?)
    }

    pub(super) fn execute(&mut self, command: Command) {
        if command.needs_bodies() {
            return;
        }
        if let Command::Reader { queue, command: ReaderCommand::Store { epoch, position } } = command {
            return self.pending.mark_position(queue, epoch, position);
        }
        // A message that was dispatched while its purge is being synced would be removed under its consumer.
        if let Command::Purge { queue } | Command::PurgeMessages { queue } = &command
            && let Some(queue_dispatcher) = self.queue_dispatchers.get_mut(queue)
        {
            queue_dispatcher.returns_in_entry = self.pending.next_entry();
        }
        self.pending.push_command(command);
    }

    /// Returns a batch that only takes the malformed one's sequence number, and rolls back its transaction.
    fn refuse_malformed(&mut self, state: &GroupState, pipeline: PipelineId, batch: Batch) -> Batch {
        let reason = if state.version().is_first() { Refusal::NoSuchQueue } else { Refusal::Malformed };
        let refused = Refused { queue: QueueId(0), positions: 0..batch.bodies.len(), reason };
        self.malformed.insert((pipeline, batch.sequence), refused);
        let fail = |claim| Claim { settlement: Settlement::FAILED, ..claim };
        Batch {
            sequence: batch.sequence,
            answered_below: batch.answered_below,
            claims: batch.claims.into_iter().map(fail).collect(),
            purpose: if matches!(batch.purpose, Purpose::Transaction(_)) { batch.purpose } else { Purpose::Publish },
            ..Batch::default()
        }
    }

    fn enqueue(&mut self, state: &GroupState, pipeline: PipelineId, batch: Batch) {
        let batch = if batch.is_valid() { batch } else { self.refuse_malformed(state, pipeline, batch) };
        let Batch {
            sequence,
            bodies,
            routes,
            delivery_options,
            purpose,
            nonblocking_queues,
            needs_room,
            keys,
            answered_below,
            claims,
        } = batch;
        // The sender has seen the cluster version rise, perhaps before this leader has.
        if !keys.is_empty() && state.version().is_first() {
            self.pending.push_command(Command::RaiseVersion { to: ClusterVersion::SECOND });
        }
        let bytes = bodies.data().len()
            + size_of_val(&routes[..])
            + size_of_val(&delivery_options[..])
            + size_of_val(&claims[..])
            + keys.iter().map(|column| column.fan_out_bytes(&routes, bodies.len())).sum::<usize>();
        let nonblocking_queues =
            matches!(purpose, Purpose::Publish | Purpose::Transaction(_)).then_some(nonblocking_queues);
        let moved = |queue, messages: Vec<_>, step| {
            let settlements = messages.into_iter().map(|part| (queue, part, Settlement::Moved)).collect();
            Some(Box::new(Commit { settlements, step, ..Commit::default() }))
        };
        let (letters, commit) = match purpose {
            Purpose::Publish => (None, None),
            Purpose::Letters(provenance) => (Some(Box::new(provenance)), None),
            Purpose::Move(queue, messages) => (None, moved(queue, messages, None)),
            Purpose::MoveStep(
                step @ (MoveStep::Reserve { id, .. } | MoveStep::Copy(id) | MoveStep::Abort(id)),
                messages,
            ) => {
                // The sender has seen the cluster version rise, perhaps before this leader has.
                if state.version() < ClusterVersion::SECOND {
                    self.pending.push_command(Command::RaiseVersion { to: ClusterVersion::SECOND });
                }
                (None, moved(id.source, messages, Some(step)))
            }
            Purpose::Replay(step) => {
                if state.version() < ClusterVersion::SECOND {
                    self.pending.push_command(Command::RaiseVersion { to: ClusterVersion::SECOND });
                }
                (None, Some(Box::new(Commit { replay: Some(step), ..Commit::default() })))
            }
            Purpose::Restore(mut restore_batches) => {
                if state.version() < ClusterVersion::SECOND {
                    restore_batches
                        .iter_mut()
                        .flat_map(|restore_batch| &mut restore_batch.message_ranges)
                        .for_each(|message_range| message_range.excused_count = 0);
                }
                let command = Command::Restore { pipeline, sequence, restore_batches, keys };
                return self.pending.push_item(
                    pipeline,
                    PipelineItem::Enqueue { command: command.into(), bodies, bytes, nonblocking_queues, needs_room },
                );
            }
            Purpose::Compact(queue, compaction) => {
                let command = Command::Compact { pipeline, sequence, queue, compaction }.into();
                let item = PipelineItem::Enqueue { command, bodies, bytes, nonblocking_queues, needs_room: None };
                return self.pending.push_item(pipeline, item);
            }
            Purpose::Transaction(transaction) => {
                (None, Some(Box::new(self.prepare(state, pipeline, transaction, claims))))
            }
        };
        let command = Command::Enqueue {
            pipeline,
            sequence,
            routes,
            answered_below,
            delivery_options,
            letters,
            commit,
            left_out: 0,
            keys,
        };
        self.pending.push_item(
            pipeline,
            PipelineItem::Enqueue { command: command.into(), bodies, bytes, nonblocking_queues, needs_room },
        );
    }

    /// Takes a transaction's messages from their consumers.
    fn prepare(
        &mut self,
        state: &GroupState,
        pipeline: PipelineId,
        transaction: Transaction,
        claims: Vec<Claim>,
    ) -> Commit {
        let mut settlements = Vec::new();
        for Claim { consumer, queue, messages, round, settlement } in claims {
            let taken = self.take_claimed(state, ((pipeline, consumer), queue), &messages, round);
            settlements.extend(taken.into_iter().map(|messages| (queue, messages, settlement.clone())));
        }
        for asked in &transaction.settlements {
            // The consumer can still have these only as timed-out messages, which this clears.
            self.release(state, (pipeline, asked.consumer), slice::from_ref(&asked.messages), |_, _| {});
        }
        let asked = count(transaction.settlements.iter().map(|asked| &asked.messages));
        let must_fail = count(settlements.iter().map(|(_, messages, _)| messages)) != asked;
        let mut optional = transaction.optional;
        optional.sort_unstable();
        // The sender has seen the cluster version rise, perhaps before this leader has.
        if transaction.ceiling != Ceiling::default() && state.version().is_first() {
            self.pending.push_command(Command::RaiseVersion { to: ClusterVersion::SECOND });
        }
        Commit { settlements, optional, must_fail, step: None, ceiling: transaction.ceiling, replay: None }
    }

    fn settle(&mut self, state: &GroupState, key: ConsumerKey, messages: &[Range<Seq>], settlement: Settlement) {
        let mut settled = Vec::new();
        let queue = self.release(state, key, messages, |held, part| held.take(part, |part, _| settled.push(part)));
        if let Some(queue) = queue {
            self.record_settlement(state, queue, settled, settlement);
        }
    }

    /// Clears `messages` from a consumer's timed-out set, and calls `take_held` to remove those that it holds. Returns
    /// the consumer's queue.
    fn release(
        &mut self,
        state: &GroupState,
        key: ConsumerKey,
        messages: &[Range<Seq>],
        mut take_held: impl FnMut(&mut SeqMap<u64>, &Range<Seq>),
    ) -> Option<QueueId> {
        let queue = *self.queue_of.get(&key)?;
        let queue_dispatcher = self.queue_dispatchers.get_mut(&queue)?;
        let consumer = queue_dispatcher.consumers.get_mut(&key)?;
        if !consumer.overdue.is_empty() || queue_dispatcher.is_handing_over {
            let was_stuck = !consumer.overdue.is_empty();
            messages.iter().for_each(|part| take(&mut consumer.overdue, part, drop));
            queue_dispatcher.has_new_members |= was_stuck && consumer.overdue.is_empty();
            self.dirty.insert(queue);
        }
        messages.iter().for_each(|part| take_held(&mut consumer.held, part));
        if consumer.cancelled && consumer.held.is_empty() {
            self.remove_consumer(state, key, Settlement::UNSENT);
        }
        Some(queue)
    }

    fn cancel(
        &mut self,
        state: &GroupState,
        key: ConsumerKey,
        sent: &[Range<Seq>],
        how: Settlement,
        keep: &[Range<Seq>],
    ) {
        let mut kept = Consumer::default();
        let consumer = self.mark_dirty_for(key).and_then(|queue_dispatcher| queue_dispatcher.consumers.get(&key));
        kept.consumption.timeout_ms = consumer.and_then(|consumer| consumer.consumption.timeout_ms);
        let queue = self.release(state, key, keep, |held, part| {
            held.take(part, |part, since| kept.held.insert(part, since));
        });
        self.settle(state, key, sent, how);
        self.remove_consumer(state, key, Settlement::UNSENT);
        if let Some(queue) = queue.filter(|_| !kept.held.is_empty()) {
            kept.cancelled = true;
            self.subscribe(key, queue, kept, None);
        }
    }
}

pub(super) fn next_message(state: &GroupState, queue: QueueId) -> Seq {
    state.queues.get(&queue).map_or(0, |queue| queue.backlog.next())
}
