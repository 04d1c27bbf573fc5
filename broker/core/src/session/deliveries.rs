//! Gives a connection's consumers their turns, and passes on what the client decides.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Instant;

use futures_util::future::BoxFuture;
use moorline_model::{EntryIndex, Error, GroupId, LinkId};
use moorline_node::{ClusterError, Found};
use moorline_queue::{ConsumerId, Requeue, Seq, Settlement};
use moorline_runtime::now;

use super::consumer::{Consumer, Turn};
use super::isolation::Isolation;
use super::links::{Link, LinkKind, Links};
use super::shared::Shared;
use super::transaction::Transactions;
use crate::front_end::{FrontEnd, Overruling};
use crate::limits::{LAST_OUTCOMES_TIMEOUT, LEADER_CHECK_PERIOD};

#[derive(Default)]
pub(super) struct Deliveries {
    /// The consumers that have something to do, next first.
    ready: VecDeque<LinkId>,
    /// Those that are ready again when the timer fires, or a fetch ends.
    resting: BTreeSet<LinkId>,
    awaiting_sync: BTreeSet<LinkId>,
    isolation: Isolation,
    fetches: Vec<Fetch>,
    awaited: Vec<Awaited>,
    too_large: Vec<TooLarge>,
    wants_sync: bool,
}

/// What one consumer needs before its next message can go.
///
/// A fetched batch counts against no budget, so it has to be used at once, and the other consumers wait for it. They do
/// not if its group has no leader.
struct Fetch {
    consumer: ConsumerId,
    /// For bodies.
    group: Option<GroupId>,
    is_stalled: bool,
    work: BoxFuture<'static, Fetched>,
}

enum Fetched {
    Bodies(EntryIndex, u32, Result<Found, ClusterError>),
    Verdict(Seq, bool),
}

/// Deliveries that the client keeps until their removal is synced.
struct Awaited {
    group: GroupId,
    sync: u64,
    link: LinkId,
    messages: Range<Seq>,
}

/// A link that has met a message too large for it. It ends once its client has settled what it has, or at the deadline.
struct TooLarge {
    link: LinkId,
    error: Error,
    deadline: Instant,
}

impl Deliveries {
    pub fn mark_ready(&mut self, consumer: &mut Consumer) {
        if !mem::replace(&mut consumer.is_ready, true) {
            self.ready.push_back(consumer.link);
        }
    }

    pub fn can_deliver(&self, front: &impl FrontEnd) -> bool {
        !self.ready.is_empty() && front.has_room() && self.fetches.iter().all(|fetch| fetch.is_stalled)
    }

    /// Sends until the output is full or no consumer has more to do. Those that get no turn keep their places.
    pub fn deliver(&mut self, shared: &mut Shared<impl FrontEnd>, transactions: &Transactions) {
        let mut delivered = 0;
        for link in mem::take(&mut shared.rolled_back_readers) {
            shared.links.consumer(link).into_iter().for_each(|consumer| self.mark_ready(consumer));
        }
        self.review_isolation(&mut shared.links);
        while self.can_deliver(&shared.front)
            && let Some(link) = self.ready.pop_front()
        {
            let Some(consumer) = shared.links.consumer(link) else { continue };
            consumer.is_ready = false;
            let (turn, sent) = consumer.take_turn(&mut shared.front, &mut shared.pipelines, &mut self.isolation);
            delivered += sent;
            if consumer.awaits_sync(&shared.pipelines) {
                self.awaiting_sync.insert(link);
            }
            let (id, group) = (consumer.id, consumer.group);
            match turn {
                Turn::Finished => {}
                Turn::Unfinished => self.mark_ready(consumer),
                Turn::Resting(until) => {
                    shared.timer.set(until);
                    self.resting.insert(link);
                }
                Turn::Load(..) if self.fetches.iter().any(|fetch| fetch.group == Some(group)) => {
                    _ = self.resting.insert(link)
                }
                Turn::Load(entry, ordinal) => {
                    let (source, memory) = (shared.pipelines.group(group).clone(), shared.broker.memory.clone());
                    let later = consumer.later_bodies();
                    let work = async move {
                        Fetched::Bodies(
                            entry,
                            ordinal,
                            memory.loading(&source, source.bodies_ahead(entry, ordinal, later)).await,
                        )
                    };
                    self.fetches.push(Fetch {
                        consumer: id,
                        group: Some(group),
                        is_stalled: false,
                        work: Box::pin(work),
                    });
                    shared.timer.set(now() + LEADER_CHECK_PERIOD);
                }
                Turn::Filter(seq, bodies, position) => {
                    let (filter, evaluator) =
                        (shared.broker.node.table.read().filter_of(consumer.queue), shared.evaluator.clone());
                    let work = async move {
                        // Without one, the subscription has been edited or removed since.
                        let Some(filter) = filter else { return Fetched::Verdict(seq, true) };
                        Fetched::Verdict(seq, evaluator.passes(&filter, &bodies, position).await)
                    };
                    self.fetches.push(Fetch { consumer: id, group: None, is_stalled: false, work: Box::pin(work) });
                }
                Turn::TooLarge(error) => {
                    self.too_large.push(TooLarge { link, error, deadline: now() + LAST_OUTCOMES_TIMEOUT })
                }
            }
        }
        self.review_too_large(shared, transactions);
        self.review_isolation(&mut shared.links);
        if delivered > 0 {
            shared.broker.counters.delivered.fetch_add(delivered, Ordering::Relaxed);
        }
        if mem::take(&mut self.wants_sync) {
            shared.pipelines.ask_for_syncs();
        }
    }

    /// Returns whether a fetch has ended.
    pub fn poll_fetches(&mut self, cx: &mut Context, shared: &mut Shared<impl FrontEnd>) -> bool {
        let before = self.fetches.len();
        for mut fetch in mem::take(&mut self.fetches) {
            let Some(consumer) = shared.links.consumer_known_as(fetch.consumer) else { continue };
            match fetch.work.as_mut().poll(cx) {
                Poll::Pending => self.fetches.push(fetch),
                // Others have filled the output meanwhile. It fetches again when it has its turn.
                Poll::Ready(Fetched::Bodies(..)) if fetch.is_stalled && !shared.front.has_room() => {
                    self.mark_ready(consumer)
                }
                Poll::Ready(Fetched::Bodies(entry, ordinal, Ok(found))) => {
                    consumer.load(entry, ordinal, found, &mut shared.pipelines);
                    // It may be ready already. A second turn does no harm.
                    consumer.is_ready = true;
                    self.ready.push_front(consumer.link);
                }
                Poll::Ready(Fetched::Bodies(.., Err(error))) => shared.front.close(error.into()),
                Poll::Ready(Fetched::Verdict(seq, passes)) => {
                    consumer.note_verdict(seq, passes, &mut shared.pipelines);
                    self.mark_ready(consumer);
                }
            }
        }
        let has_ended = self.fetches.len() < before;
        if has_ended {
            self.wake_resting(&mut shared.links);
        }
        has_ended
    }

    pub fn on_timer(&mut self, shared: &mut Shared<impl FrontEnd>) {
        self.wake_resting(&mut shared.links);
        for fetch in self.fetches.iter_mut().filter(|fetch| !fetch.is_stalled) {
            fetch.is_stalled = fetch.group.is_some_and(|group| shared.pipelines.lacks_leader(group));
            shared.timer.set(now() + LEADER_CHECK_PERIOD);
        }
    }

    /// Passes on an outcome that is in no transaction.
    #[inline]
    pub fn settle(
        &mut self,
        shared: &mut Shared<impl FrontEnd>,
        link: LinkId,
        messages: Range<Seq>,
        settlement: Settlement,
        awaits_settlement: bool,
    ) {
        let Some(consumer) = shared.links.consumer(link) else { return };
        for late in consumer.take_overdue(&messages) {
            shared.front.settle(link, late, Some(Overruling::TooLate));
        }
        // Our settlement tells the client that the message will not come back. A requeued one is meant to.
        let is_requeued = matches!(settlement, Settlement::Requeued(_));
        consumer.settle(messages.clone(), settlement, &mut shared.pipelines);
        if is_requeued && consumer.stream.is_some() {
            self.mark_ready(consumer);
        }
        if awaits_settlement && !is_requeued && consumer.outcomes_count() {
            // A reader's position does not advance with every outcome.
            shared.pipelines.include_in_sync(consumer.group);
            let (group, sync) = (consumer.group, shared.pipelines.next_sync(consumer.group));
            self.awaited.push(Awaited { group, sync, link, messages });
            self.wants_sync = true;
        } else if awaits_settlement {
            shared.front.settle(link, messages, None);
        }
    }

    /// The client fails messages by itself, so isolating them would only slow its retries.
    pub fn note_failure(&mut self, links: &mut Links, link: LinkId) {
        links.consumer(link).into_iter().for_each(Consumer::note_failure);
        self.isolation.pause(now());
        self.wake_resting(links);
    }

    pub fn on_synced(&mut self, shared: &mut Shared<impl FrontEnd>, group: GroupId, token: u64) {
        for link in mem::take(&mut self.awaiting_sync) {
            shared.links.consumer(link).into_iter().for_each(|consumer| self.mark_ready(consumer));
        }
        for done in self.awaited.extract_if(.., |awaited| awaited.group == group && awaited.sync <= token) {
            shared.front.settle(done.link, done.messages, None);
        }
    }

    /// A detach would give back what the client is still working on, and it would get that again at each attach.
    fn review_too_large(&mut self, shared: &mut Shared<impl FrontEnd>, transactions: &Transactions) {
        for ending in mem::take(&mut self.too_large) {
            let Some(consumer) = shared.links.consumer(ending.link) else { continue };
            let is_busy = consumer.has_unsettled() || !transactions.held_by(consumer.id).is_empty();
            if is_busy && now() < ending.deadline {
                shared.timer.set(ending.deadline);
                self.too_large.push(ending);
            } else {
                // Counted, so that a client that is never in time does not go round for ever.
                consumer.options.on_eviction = Requeue::FAILED;
                shared.evictions.push((ending.link, ending.error));
            }
        }
    }

    /// Makes the consumers that waited ready again, once the wait is over.
    fn review_isolation(&mut self, links: &mut Links) {
        if self.isolation.is_waiting() {
            let is_busy = |link: &mut Link| matches!(&link.kind, LinkKind::Consumer(it) if it.has_unsettled());
            let first = self.isolation.review(!links.iter_mut().any(is_busy), now());
            if !self.isolation.is_waiting() {
                self.wake_resting(links);
                self.ready.make_contiguous().sort_by_key(|&link| Some(link) != first);
            }
        }
    }

    fn wake_resting(&mut self, links: &mut Links) {
        for link in mem::take(&mut self.resting) {
            links.consumer(link).into_iter().for_each(|consumer| self.mark_ready(consumer));
        }
    }
}
