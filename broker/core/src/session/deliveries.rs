//! Gives a connection's consumers their turns, and passes on what the client decides.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::Instant;

use moorline_amqp::limits::PAUSE_TRANSFERS_OUTPUT_BYTES;
use moorline_amqp::message::{rejection_annotations, with_delivery_time};
use moorline_amqp::{Error, LinkId, Outcome, TransactionId, condition};
use moorline_model::GroupId;
use moorline_queue::limits::MESSAGE_ANNOTATION_BYTES;
use moorline_queue::{Acknowledgement, Requeue, Seq, Settlement};
use moorline_runtime::unix_ms;

use super::Conversation;
use super::consumer::Turn;
use super::links::{Link, LinkKind};
use super::transaction::{Enlisted, unknown_transaction};
use crate::limits::LAST_OUTCOMES_TIMEOUT;
use crate::refusal::storage_failed;

/// Deliveries that the client keeps until their removal is synced.
pub(super) struct Awaited {
    group: GroupId,
    sync: u64,
    link: LinkId,
    messages: Range<Seq>,
}

/// A link that is detached once its client has settled what it has, or at the deadline.
pub(super) struct Ending {
    link: LinkId,
    error: Error,
    deadline: Instant,
}

impl Conversation {
    pub(super) fn line_up(&mut self, link: LinkId) {
        if let Some(consumer) = self.links.consumer(link)
            && !std::mem::replace(&mut consumer.in_line, true)
        {
            self.line.push_back(link);
        }
    }

    /// Sends until the output is full or no consumer has more to do. Those that get no turn keep their places.
    pub(super) async fn deliver(&mut self) {
        let mut delivered = 0;
        self.review_isolation();
        while self.wire.engine.output().len() < PAUSE_TRANSFERS_OUTPUT_BYTES
            && let Some(link) = self.line.pop_front()
        {
            let Some(consumer) = self.links.consumer(link) else { continue };
            consumer.in_line = false;
            let (turn, sent) = consumer.take_turn(&mut self.wire.engine, &mut self.lines, &mut self.isolation);
            delivered += sent;
            match turn {
                Turn::Finished => {}
                Turn::Unfinished => self.line_up(link),
                Turn::Resting(until) => {
                    self.alarm.set(until);
                    self.resting.insert(link);
                }
                Turn::Load(entry, ordinal) => {
                    let (group, memory) = (self.lines.group(consumer.group).clone(), self.broker.memory.clone());
                    let load = Box::pin(memory.loading(&group, group.bodies(entry, ordinal)));
                    match (self.wait_for(load).await, self.links.consumer(link)) {
                        (Ok(Ok(found)), Some(consumer)) => {
                            consumer.load(entry, ordinal, found, &mut self.lines);
                            // A notice may have put it in line during the wait. A second turn does no harm.
                            consumer.in_line = true;
                            self.line.push_front(link);
                        }
                        (Ok(Err(error)), _) => self.wire.engine.close(Some(storage_failed(error))),
                        _ => {}
                    }
                    // The output was being written meanwhile, so it may never fill. The client has to be heard too.
                    break;
                }
                Turn::Filter(bodies, position) => {
                    let filter = self.broker.directory.read().filter_of(consumer.queue);
                    // Without one, the subscription has been edited or removed since.
                    let passes = match filter {
                        Some(filter) => self.wire.during(self.evaluator.passes(&filter, &bodies, position)).await,
                        None => true,
                    };
                    consumer.note_verdict(passes, &mut self.lines);
                    self.line_up(link);
                    break;
                }
                Turn::TooLarge(error) => {
                    let description = format!("{error}: raise the receiver's max-message-size");
                    let error = Error::new(condition::MESSAGE_SIZE_EXCEEDED, description);
                    self.ending.push(Ending { link, error, deadline: Instant::now() + LAST_OUTCOMES_TIMEOUT });
                }
            }
        }
        self.review_ending();
        self.review_isolation();
        if delivered > 0 {
            self.broker.counters.delivered.fetch_add(delivered, Ordering::Relaxed);
        }
    }

    /// A detach would give back what the client is still working on, and it would get that again at each attach.
    fn review_ending(&mut self) {
        for ending in std::mem::take(&mut self.ending) {
            let Some(consumer) = self.links.consumer(ending.link) else { continue };
            let is_busy = consumer.has_unsettled() || !self.transactions.held_by(consumer.id).is_empty();
            if is_busy && Instant::now() < ending.deadline {
                self.alarm.set(ending.deadline);
                self.ending.push(ending);
            } else {
                // Counted, so that a client that is never in time does not go round for ever.
                consumer.default_requeue = Some(Requeue::FAILED);
                self.evictions.push((ending.link, ending.error));
            }
        }
    }

    /// Puts the consumers that waited back in line, once the wait is over.
    fn review_isolation(&mut self) {
        if self.isolation.is_waiting() {
            let is_busy = |link: &mut Link| matches!(&link.kind, LinkKind::Consumer(it) if it.has_unsettled());
            let first = self.isolation.review(!self.links.iter_mut().any(is_busy), Instant::now());
            if !self.isolation.is_waiting() {
                self.wake_resting();
                self.line.make_contiguous().sort_by_key(|&link| Some(link) != first);
            }
        }
    }

    pub(super) fn wake_resting(&mut self) {
        std::mem::take(&mut self.resting).into_iter().for_each(|link| self.line_up(link));
    }

    #[inline]
    pub(super) fn on_settled(
        &mut self,
        link: LinkId,
        messages: Range<Seq>,
        outcome: Outcome,
        awaits_settlement: bool,
        transaction: Option<TransactionId>,
    ) {
        match outcome {
            Outcome::Modified { failed: true, undeliverable_here: false, .. } => {
                self.expect_parting(link);
                self.isolation.pause(Instant::now());
                self.wake_resting();
            }
            // Clients give back in this way what has expired in their buffers. Once released, its queue expires it.
            Outcome::Modified { undeliverable_here: true, .. } => {
                let expired = self.links.consumer(link).map(|consumer| consumer.expired(&messages, unix_ms()));
                let expired = expired.unwrap_or_default();
                for part in expired.gaps(&messages) {
                    self.apply_outcome(link, part, outcome.clone(), awaits_settlement, transaction);
                }
                for part in expired {
                    self.apply_outcome(link, part, Outcome::Released, awaits_settlement, transaction);
                }
                return;
            }
            _ => {}
        }
        self.apply_outcome(link, messages, outcome, awaits_settlement, transaction);
    }

    #[inline]
    fn apply_outcome(
        &mut self,
        link: LinkId,
        messages: Range<Seq>,
        outcome: Outcome,
        awaits_settlement: bool,
        transaction: Option<TransactionId>,
    ) {
        let Some(consumer) = self.links.consumer(link) else { return };
        let (settlement, annotation_bytes) = settlement_for(outcome);
        self.unsynced_annotation_bytes += annotation_bytes;
        let late = consumer.take_overdue(&messages);
        if let Some(id) = transaction.filter(|_| !consumer.reading.browse) {
            if !self.transactions.ledger.is_open(id) {
                return self.evictions.push((link, unknown_transaction()));
            }
            consumer.note_enlisted(messages.clone());
            let (group, queue, acknowledgement) =
                (consumer.group, consumer.queue, Acknowledgement { consumer: consumer.id, messages, settlement });
            return self
                .enlist(id, Enlisted { link, group, queue, acknowledgement, annotation_bytes, awaits_settlement });
        }
        for messages in late {
            self.wire.engine.settle_outgoing_as(link, messages, Some(&Outcome::Released));
        }
        // Our settlement tells the client that the message will not come back. A requeued one is meant to.
        let removes = !consumer.reading.browse && !matches!(settlement, Settlement::Requeued(_));
        consumer.settle(messages.clone(), settlement, &mut self.lines);
        if awaits_settlement && removes {
            let (group, sync) = (consumer.group, self.lines.next_sync(consumer.group));
            self.awaited.push(Awaited { group, sync, link, messages });
            self.wants_sync = true;
        } else if awaits_settlement {
            self.wire.engine.settle_outgoing(link, messages);
        }
    }

    pub(super) fn on_synced(&mut self, group: GroupId, token: u64) {
        self.lines.note_synced(group, token);
        for done in self.awaited.extract_if(.., |awaited| awaited.group == group && awaited.sync <= token) {
            self.wire.engine.settle_outgoing(done.link, done.messages);
        }
    }
}

/// With the size of the annotations that it carries.
#[inline]
fn settlement_for(outcome: Outcome) -> (Settlement, usize) {
    match outcome {
        Outcome::Accepted => (Settlement::Accepted, 0),
        Outcome::Rejected(None) => (Settlement::Rejected, 0),
        Outcome::Rejected(Some(error)) => {
            let annotations = rejection_annotations(&error).as_bytes().to_vec();
            let bytes = annotations.len();
            (Settlement::Undeliverable(annotations.into()), bytes)
        }
        Outcome::Released => (Settlement::Requeued(Requeue::RELEASED), 0),
        Outcome::Modified { failed, undeliverable_here, annotations } => {
            let annotations = annotations.map(|map| with_delivery_time(&map, unix_ms).unwrap_or(map));
            let annotations = annotations.filter(|map| map.len() <= MESSAGE_ANNOTATION_BYTES);
            let bytes = annotations.as_ref().map_or(0, |map| map.len());
            if undeliverable_here {
                (annotations.map_or(Settlement::Rejected, Settlement::Undeliverable), bytes)
            } else {
                (Settlement::Requeued(Requeue::Seen { failed, excused: false, annotations }), bytes)
            }
        }
    }
}
