//! One client's open connection, whatever its protocol.
//!
//! A front end runs it in one task, and repeats these steps:
//!
//! 1. [`Session::close_if_dismissed`].
//! 2. Pass on each request that the client has sent, in order, and then [`Session::publish`].
//! 3. [`Session::advance`], which delivers, and hands each group its requests in one go.
//! 4. Wait for the socket, or for [`Session::poll_work`].
//!
//! It ends with [`Session::leave`]. A method that waits keeps the socket going, and delivers if the wait is long.

mod attaching;
mod barrier;
mod consumer;
mod deliveries;
mod draft;
mod endings;
mod held;
mod isolation;
mod joining;
mod links;
mod outbox;
mod pipelines;
mod producer;
mod producers;
mod publishing;
mod reader;
mod room_check;
mod scanner;
mod shared;
mod transaction;
mod unsent;
mod unsettled;

use std::future::poll_fn;
use std::mem;
use std::net::IpAddr;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use moorline_metadata::{Proof, profile_removed};
use moorline_model::{Error, ErrorKind, GroupId, LinkId, QueueId, TransactionId};
use moorline_node::Notice;
use moorline_queue::{Acknowledgement, ConsumerId, Event, Request, Requeue, Seq, Settlement};
use moorline_registry::Call;
use moorline_runtime::{now, unix_ms};
use rangemap::RangeSet;
use tokio::sync::mpsc;

use self::barrier::{SyncBarrier, SyncState};
use self::consumer::Consumer;
pub use self::consumer::{ConsumerOptions, LinkEnd};
use self::deliveries::Deliveries;
pub use self::draft::delivery_options_of;
use self::endings::Endings;
pub use self::joining::{Joined, Opening, join};
use self::links::Links;
pub use self::links::slot_of;
use self::pipelines::Pipelines;
pub use self::producer::Addressing;
pub use self::producers::Incoming;
use self::producers::Producers;
pub use self::reader::Reading;
use self::shared::{Shared, Timer};
use self::transaction::{Enlisted, Transactions, unknown_transaction};
use crate::broker::Broker;
use crate::evaluator::Evaluator;
use crate::front_end::{CommitRequest, FrontEnd};
use crate::limits::{
    CLIENT_GONE_TIMEOUT, DISMISSAL_TIMEOUT, EXPIRY_CHECK_PERIOD, LEADER_CHECK_PERIOD, UNSYNCED_ANNOTATION_BYTES,
};
use crate::login::refresh;
use crate::manage::Requester;

pub struct Session<F> {
    shared: Shared<F>,
    /// What the client showed to log in, or its latest token.
    proof: Proof,
    notices: mpsc::UnboundedReceiver<Notice>,
    producers: Producers,
    deliveries: Deliveries,
    transactions: Transactions,
    endings: Endings,
    /// Links whose subscriptions have started again elsewhere.
    moves: Vec<(LinkId, QueueId, GroupId)>,
    unsynced_annotation_bytes: usize,
    /// The groups that those annotations are for.
    annotated_groups: Vec<GroupId>,
    /// Something may have come in during a wait, and nothing else will say so.
    has_work: bool,
    /// Why the broker is about to close the connection.
    dismissal: Option<Error>,
    /// It has stopped waiting for the rest of the cluster, and is closed.
    gave_up: bool,
}

impl<F: FrontEnd> Session<F> {
    pub fn new(broker: Arc<Broker>, Joined { client, profile, proof, notices }: Joined, front: F) -> Self {
        let mut session = Self {
            notices,
            proof,
            producers: Producers::new(broker.clone(), client.clone()),
            deliveries: Deliveries::default(),
            transactions: Transactions::new(&broker, &client.namespace),
            endings: Endings::default(),
            moves: Vec::new(),
            unsynced_annotation_bytes: 0,
            annotated_groups: Vec::new(),
            has_work: false,
            dismissal: None,
            gave_up: false,
            shared: Shared {
                front,
                links: Links::default(),
                pipelines: Pipelines::new(broker.node.clone(), client.clone()),
                evaluator: Evaluator::new(broker.filter_threads.clone()),
                timer: Timer::default(),
                evictions: Vec::new(),
                rolled_back_readers: Vec::new(),
                broker,
                client,
                profile,
            },
        };
        // The profile may have changed since the login, before the connection could be told.
        session.follow_profile();
        session.check_expiry();
        session
    }

    #[inline]
    pub fn front(&mut self) -> &mut F {
        &mut self.shared.front
    }

    pub fn into_front(self) -> F {
        self.shared.front
    }

    pub fn requester(&self) -> Requester {
        let Shared { broker, client, profile, .. } = &self.shared;

        Requester { broker: broker.clone(), client: client.identity.clone(), profile: profile.clone() }
    }

    /// Takes a new token in place of the one that the client logged in with. A bad one ends the connection.
    pub async fn refresh_token(&mut self, source: IpAddr, token: &str) -> Result<(), Error> {
        let held =
            self.proof.token().cloned().ok_or_else(|| Error::invalid("this connection did not log in with a token"))?;
        let (broker, profile) = (self.shared.broker.clone(), self.shared.profile.clone());
        match self.during(refresh(&broker, source, &profile, &held, token)).await {
            Ok(proof) => self.proof = proof,
            Err(error) => {
                self.dismissal =
                    self.dismissal.take().or((error.kind == ErrorKind::Unauthorized).then(|| error.clone()));
                return Err(error);
            }
        }
        self.check_expiry();
        Ok(())
    }

    /// False while too much of what the client has published is unconfirmed.
    #[inline]
    pub fn wants_input(&self) -> bool {
        !self.producers.outbox.is_backed_up(&self.shared.pipelines)
    }

    /// Queues a message for [`Self::publish`].
    #[inline]
    pub fn receive(&mut self, message: Incoming) {
        self.producers.incoming.push_back(message);
    }

    /// Routes what has been received. Call it before any request that is no message, outcome or credit.
    pub async fn publish(&mut self) {
        while !self.producers.incoming.is_empty() || self.producers.held.release(&mut self.producers.incoming, now) {
            publishing::publish(self).await;
        }
    }

    /// The size of the messages that wait for room: see [`Addressing`]. Receive no more while there are any, and go on
    /// calling [`Self::publish`].
    #[inline]
    pub fn held_bytes(&self) -> usize {
        self.producers.held.bytes()
    }

    /// The client has changed a link's credit, or what kept the link from sending has cleared. False if it is no consumer.
    pub fn note_demand(&mut self, link: LinkId) -> bool {
        let Some(consumer) = self.shared.links.consumer(link) else { return false };
        consumer.note_flow();
        self.deliveries.mark_ready(consumer);
        true
    }

    /// Passes on a consumer's outcome. With `awaits_settlement`, [`FrontEnd::settle`] follows. Call
    /// [`Self::limit_annotations`] afterwards.
    #[inline]
    pub fn settle(
        &mut self,
        link: LinkId,
        messages: Range<Seq>,
        settlement: Settlement,
        awaits_settlement: bool,
        transaction: Option<TransactionId>,
    ) {
        let settlement = self.within_memory(link, settlement);
        let annotation_bytes = match &settlement {
            Settlement::Undeliverable(map) | Settlement::Requeued(Requeue::Seen { annotations: Some(map), .. }) => {
                map.len()
            }
            _ => 0,
        };
        // Every message of the range gets its own copy.
        let all_bytes = annotation_bytes.saturating_mul((messages.end - messages.start) as usize);
        if annotation_bytes > 0
            && let Some(&mut Consumer { group, .. }) = self.shared.links.consumer(link)
        {
            self.unsynced_annotation_bytes = self.unsynced_annotation_bytes.saturating_add(all_bytes);
            self.annotated_groups.extend((!self.annotated_groups.contains(&group)).then_some(group));
        }
        if matches!(settlement, Settlement::Requeued(Requeue::Seen { failed: true, .. })) {
            self.deliveries.note_failure(&mut self.shared.links, link);
        }
        let enlisting = transaction.and_then(|id| Some((id, self.shared.links.consumer(link)?)));
        let Some((id, consumer)) = enlisting.filter(|(_, consumer)| consumer.outcomes_count()) else {
            return self.deliveries.settle(&mut self.shared, link, messages, settlement, awaits_settlement);
        };
        // The commit finds out if the queue has taken them back.
        consumer.take_overdue(&messages);
        if !self.transactions.open.is_open(id) {
            return self.shared.evictions.push((link, unknown_transaction()));
        }
        consumer.note_enlisted(messages.clone());
        let (group, queue, acknowledgement) =
            (consumer.group, consumer.queue, Acknowledgement { consumer: consumer.id, messages, settlement });
        let is_read = consumer.stream.is_some();
        let outcome = Enlisted { link, group, queue, acknowledgement, annotation_bytes, awaits_settlement, is_read };
        self.transactions.enlist(&mut self.shared, id, outcome);
    }

    /// Annotations stay in memory, so a namespace whose backlog has filled that can add none.
    #[inline]
    fn within_memory(&mut self, link: LinkId, settlement: Settlement) -> Settlement {
        let Shared { broker, client, links, .. } = &mut self.shared;
        let mut is_full = || {
            let group = links.consumer(link).filter(|_| broker.node.cluster.ample_bytes() == 0).map(|it| it.group);
            group.is_some_and(|group| !broker.node.cluster.rooms().of(group, &client.namespace, 0).has_memory)
        };
        match settlement {
            Settlement::Undeliverable(_) if is_full() => Settlement::Rejected,
            Settlement::Requeued(Requeue::Seen { failed, excused, annotations: Some(_) }) if is_full() => {
                Settlement::Requeued(Requeue::Seen { failed, excused, annotations: None })
            }
            settlement => settlement,
        }
    }

    /// Waits for a sync if outcomes have queued too much in annotations.
    pub async fn limit_annotations(&mut self) {
        if self.unsynced_annotation_bytes > UNSYNCED_ANNOTATION_BYTES {
            self.unsynced_annotation_bytes = 0;
            let barrier = SyncBarrier::needing(mem::take(&mut self.annotated_groups));
            Box::pin(self.pass(barrier)).await;
        }
    }

    /// Those of a consumer's unsettled messages that have expired since they were sent.
    pub fn expired(&mut self, link: LinkId, messages: &Range<Seq>) -> RangeSet<Seq> {
        self.shared.links.consumer(link).map(|consumer| consumer.expired(messages, unix_ms())).unwrap_or_default()
    }

    /// The transaction is rolled back when `owner` goes.
    pub fn begin_transaction(&mut self, owner: LinkId) -> Result<TransactionId, Error> {
        self.producers.has_transactions = true;
        self.transactions.declare(owner)
    }

    /// It fails only if there is no such transaction. Otherwise [`FrontEnd::answer_commit`] follows.
    pub fn commit(&mut self, id: TransactionId, ticket: CommitRequest) -> Result<(), Error> {
        self.transactions.commit(&mut self.shared, &mut self.producers.outbox, id, ticket)
    }

    pub fn roll_back(&mut self, id: TransactionId) -> Result<(), Error> {
        self.transactions.roll_back(&mut self.shared, id)
    }

    /// Some of its work was lost, so it must not commit.
    pub fn fail_transaction(&mut self, id: TransactionId, error: &Error) {
        self.transactions.open.fail(id, error);
    }

    /// Closes the connection if the broker wants that, once what it has published is confirmed.
    pub async fn close_if_dismissed(&mut self) {
        if let Some(error) = self.dismissal.clone() {
            Box::pin(self.pass(SyncBarrier::needing(self.producers.outbox.busy_groups().collect()))).await;
            self.shared.front.close(error);
        }
    }

    /// Call it only while the front end has passed on all that it has decoded, as an outcome may name the messages of
    /// a subscription that has moved since.
    pub async fn advance(&mut self) {
        for (link, queue, group) in mem::take(&mut self.moves) {
            self.move_consumer(link, queue, group);
        }
        self.deliveries.deliver(&mut self.shared, &self.transactions);
        while let Some((link, error)) = self.shared.evictions.pop() {
            Box::pin(self.evict(link, error)).await;
        }
        self.shared.pipelines.flush();
    }

    /// Gives a producer that has just been attached its credit.
    pub fn grant_credit(&mut self) {
        self.producers.renew_credit(&mut self.shared);
    }

    /// Ready once [`Self::advance`] may have something to do.
    pub fn poll_work(&mut self, cx: &mut Context) -> Poll<()> {
        self.poll_groups(cx);
        self.poll_background(cx);
        let has_work = mem::take(&mut self.has_work) || self.dismissal.is_some();
        if has_work || self.deliveries.can_deliver(&self.shared.front) { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Waits until all that has been published and settled is committed, in every group that has a leader.
    pub async fn sync(&mut self) {
        self.pass(SyncBarrier::needing(Vec::new())).await;
    }

    pub async fn call<C: Call>(&mut self, call: C) -> Result<C::Answer, Error> {
        let answer = self.shared.broker.node.call(call);
        self.wait_for(answer).await?
    }

    /// `work` has to be safe to drop. It fails if the session has to give up, and is then closed.
    pub async fn wait_for<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        let mut work = pin!(work);
        self.wait(|_, cx| work.as_mut().poll(cx)).await
    }

    async fn pass(&mut self, mut barrier: SyncBarrier) {
        let has_passed =
            |this: &mut Self| barrier.check(&mut this.shared.pipelines, &this.producers.outbox) == SyncState::Passed;
        self.wait_until(has_passed).await;
    }

    async fn wait_until(&mut self, mut enough: impl FnMut(&mut Self) -> bool) {
        // The front end is closed if this fails, so whatever the caller goes on to tell the client is lost.
        let _ = self.wait(|this, _| if enough(this) { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    /// Goes on for as long as the client does. Once that has left or has to, there is a limit.
    async fn wait<T>(&mut self, mut poll: impl FnMut(&mut Self, &mut Context) -> Poll<T>) -> Result<T, Error> {
        let (mut limit, mut tick, mut is_long) = (Timer::default(), Timer::default(), false);
        let waited = poll_fn(|cx| {
            // Each tick also has the barriers look at whether their groups still have leaders.
            is_long |= tick.has_fired(cx);
            self.poll_groups(cx);
            let done = poll(self, cx);
            self.shared.pipelines.flush();
            if let Poll::Ready(done) = done {
                return Poll::Ready(Ok(done));
            }
            // A short wait delivers nothing, since the client's next request may be to end the consumer.
            let delivers = is_long && self.dismissal.is_none() && !self.shared.front.has_ended();
            if delivers {
                self.deliveries.deliver(&mut self.shared, &self.transactions);
                self.poll_background(cx);
                self.shared.pipelines.flush();
            }
            // Reading is the only way to see that the client has gone.
            self.shared.front.poll_socket(cx, true);
            if self.dismissal.is_some() {
                limit.set(now() + DISMISSAL_TIMEOUT);
            } else if self.shared.front.has_ended() {
                limit.set(now() + CLIENT_GONE_TIMEOUT);
            }
            if self.gave_up || limit.has_fired(cx) {
                return Poll::Ready(Err(self.give_up()));
            }
            tick.set(now() + LEADER_CHECK_PERIOD);
            if tick.has_fired(cx) || (delivers && self.deliveries.can_deliver(&self.shared.front)) {
                cx.waker().wake_by_ref();
            }
            Poll::Pending
        });
        let waited = waited.await;
        self.has_work = true;
        waited
    }

    /// Awaits work that always ends, and meanwhile keeps writing, heartbeats included.
    async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|cx| {
            let done = work.as_mut().poll(cx);
            if done.is_pending() {
                self.shared.front.poll_socket(cx, false);
            }
            done
        })
        .await
    }

    fn give_up(&mut self) -> Error {
        let error =
            self.dismissal.clone().unwrap_or_else(|| Error::internal("the broker cannot reach a majority of its pods"));
        self.shared.front.abort(error.clone());
        self.gave_up = true;
        error
    }

    /// Takes in what the groups and the coordinator have said.
    fn poll_groups(&mut self, cx: &mut Context) {
        while let Poll::Ready(Some(notice)) = self.notices.poll_recv(cx) {
            self.on_notice(notice);
            self.has_work = true;
        }
        while self.producers.outbox.is_review_due(cx) {
            for id in self.producers.outbox.review(&mut self.shared.pipelines, &mut self.shared.front) {
                self.transactions.on_enqueued(&mut self.shared, &mut self.producers.outbox, id, None);
            }
            self.has_work = true;
        }
        if !self.endings.is_empty() {
            self.has_work |= self.endings.poll(cx, &mut self.shared, &self.producers.outbox);
            self.shared.pipelines.flush();
        }
    }

    fn poll_background(&mut self, cx: &mut Context) {
        self.has_work |= self.deliveries.poll_fetches(cx, &mut self.shared);
        if !self.wants_input() {
            // That ends without a notice if its group turns out to have no leader.
            self.shared.timer.set(now() + LEADER_CHECK_PERIOD);
        }
        while self.shared.timer.has_fired(cx) {
            self.producers.renew_credit(&mut self.shared);
            self.producers
                .held
                .retry_at()
                .into_iter()
                .filter(|&at| at > now())
                .for_each(|at| self.shared.timer.set(at));
            self.transactions.on_timer(&mut self.shared);
            self.deliveries.on_timer(&mut self.shared);
            self.check_expiry();
            self.has_work = true;
        }
    }

    fn on_notice(&mut self, notice: Notice) {
        match notice {
            Notice::Group(group, event) => self.on_group_event(group, event),
            Notice::Scanned(consumer, wanted) => {
                if let Some(&mut Consumer { group, .. }) = self.shared.links.consumer_known_as(consumer) {
                    self.shared.pipelines.push(group, Request::Scanned { consumer, wanted });
                }
            }
            Notice::Stream(consumer, notice) => {
                let Shared { links, front, pipelines, evictions, .. } = &mut self.shared;
                if let Some(consumer) = links.consumer_known_as(consumer) {
                    evictions
                        .extend(consumer.hear(*notice, front, pipelines).err().map(|error| (consumer.link, error)));
                    self.deliveries.mark_ready(consumer);
                }
            }
            Notice::Evicted(link, error) => self.shared.evictions.push((link, *error)),
            Notice::Moved { link, queue, group } => self.moves.push((link, queue, group)),
            Notice::Dismissed(error) => self.dismissal = Some(*error),
            Notice::RightsChanged => self.follow_profile(),
            Notice::ShuttingDown => {
                self.dismissal = Some(Error::new(ErrorKind::ConnectionClosed, "the broker is shutting down"))
            }
        }
    }

    fn on_group_event(&mut self, group: GroupId, event: Event) {
        match event {
            Event::Enqueued { refused, .. } => {
                let outbox = &mut self.producers.outbox;
                if let Some((transaction, refusal)) = outbox.on_enqueued(group, refused, &mut self.shared.front) {
                    self.transactions.on_enqueued(&mut self.shared, outbox, transaction, refusal);
                }
            }
            Event::Dispatched { consumer, deliveries } => {
                self.with_consumer(consumer, |found, _, pipelines| found.receive(deliveries, pipelines))
            }
            Event::Drained { consumer, drain } => self.with_consumer(consumer, |found, _, _| found.note_drained(drain)),
            Event::Scan { consumer, candidates } => {
                if let Some(scanner) =
                    self.shared.links.consumer_known_as(consumer).and_then(|found| found.scanner.as_mut())
                {
                    scanner.start(consumer, candidates);
                }
            }
            Event::Recalled { consumer } => self.with_consumer(consumer, |found, _, pipelines| found.recall(pipelines)),
            Event::Activity { consumer, active } => {
                self.with_consumer(consumer, |found, front, _| front.note_activity(found.link, active))
            }
            Event::TimedOut { consumer, messages } => {
                self.with_consumer(consumer, |found, front, pipelines| found.time_out(messages, front, pipelines));
            }
            Event::Letters(_) | Event::Committed { .. } | Event::Resumed { .. } | Event::SeniorityChanged { .. } => {}
            Event::Synced { token } => {
                self.shared.pipelines.note_synced(group, token);
                self.deliveries.on_synced(&mut self.shared, group, token);
            }
            Event::OutOfSequence { sequence, expected } => {
                let fault = format!("a group expected batch {expected} and got {sequence}; send the unconfirmed again");
                self.shared.front.close(Error::internal(fault));
            }
        }
    }

    fn with_consumer(&mut self, id: ConsumerId, change: impl FnOnce(&mut Consumer, &mut F, &mut Pipelines)) {
        if let Some(consumer) = self.shared.links.consumer_known_as(id) {
            change(consumer, &mut self.shared.front, &mut self.shared.pipelines);
            self.deliveries.mark_ready(consumer);
        }
    }

    /// Ends the connection if its token has expired, and otherwise has the timer come back by then.
    fn check_expiry(&mut self) {
        let Some(token) = self.proof.token() else { return };
        match token.expires_unix_ms.saturating_sub(unix_ms()) {
            0 => {
                _ = self
                    .dismissal
                    .get_or_insert_with(|| Error::unauthorized("credential expired: the token has run out"))
            }
            left_ms => self.shared.timer.set(now() + Duration::from_millis(left_ms).min(EXPIRY_CHECK_PERIOD)),
        }
    }

    /// Ends the connection, or those of its links, that its profile no longer allows.
    fn follow_profile(&mut self) {
        let Shared { broker, client, profile, links, evictions, .. } = &mut self.shared;
        let table = broker.node.table.read();
        // An administrator who acts as no profile keeps every right, even on a broker that is closed.
        let unchanged = || (self.proof == Proof::Admin && client.profile.is_empty()).then(|| profile.clone());
        let Some(profile) = table.profile(&client.namespace, &client.profile).or_else(unchanged) else {
            self.dismissal = Some(profile_removed(&client.profile));
            return;
        };
        if let Err(error) = profile.check_proof(&self.proof) {
            self.dismissal = Some(error);
        }
        evictions
            .extend(links.iter_mut().filter_map(|link| Some((link.id, link.grant.check(&profile, &table).err()?))));
        drop(table);
        self.shared.profile = profile;
        self.producers.follow_profile(&mut self.shared);
    }
}
