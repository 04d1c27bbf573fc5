//! Takes the messages of one read from their links to the outbox, and decides when producers get credit.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use moorline_amqp::limits::SMALL_MESSAGE_BYTES;
use moorline_metadata::{Profile, QueueRecord, RoutingTable};
use moorline_model::{Error, ErrorKind, LinkId, TransactionId, is_memory};
use moorline_node::Client;
use moorline_runtime::now;

use super::draft::{RoutedMessage, Target};
use super::held::Held;
use super::links::LinkKind;
use super::outbox::PendingBatches;
use super::producer::{Addressing, RateDebt, Routed, Router, Routing, Undecided, Way};
use super::room_check::RoomCheck;
use super::shared::Shared;
use super::transaction::OpenTransactions;
use crate::broker::Broker;
use crate::front_end::{Confirm, FrontEnd};
use crate::limits::{CREDIT_RETRY, PUBLISHER_CREDIT, ROUTING_TURN, ROUTING_TURN_CHECK_MESSAGES, TRANSACTION_AGE};
use crate::missed::Omission;
use crate::pressure::no_room;
use crate::quota::{Charge, Unmeasured};
use crate::rate_limit::{Rate, RateLimiter};

/// A published message.
pub struct Incoming {
    pub link: LinkId,
    /// Its place among the link's messages.
    pub number: u64,
    /// In AMQP 1.0's encoding, and known to be valid.
    pub payload: Bytes,
    pub transaction: Option<TransactionId>,
    /// For a protocol that names the destination beside the message. The link then has no address.
    pub addressing: Option<Arc<Addressing>>,
}

pub(super) struct Producers {
    pub incoming: VecDeque<Incoming>,
    pub held: Held,
    pub outbox: PendingBatches,
    /// Those that may be due more credit.
    pub low_on_credit: Vec<LinkId>,
    /// The client has declared a transaction. A shortage then costs it no credit, since its commits may shrink a backlog.
    pub has_transactions: bool,
    room_check: RoomCheck,
    rate_limiter: Option<Arc<RateLimiter>>,
}

/// What has to happen, without the routing table's lock, before the first incoming message can go on.
pub(super) enum Interruption {
    AwaitLease,
    Flush,
    CatchUp,
    Create(String),
    Decide(Undecided),
    AwaitRoom,
    Yield,
}

/// Where a routed message ends up.
pub(super) struct Packer<'a, F> {
    outbox: &'a mut PendingBatches,
    transactions: &'a mut OpenTransactions,
    front: &'a mut F,
    broker: &'a Broker,
    namespace: &'a str,
    room_check: &'a mut RoomCheck,
    expected_bytes: usize,
    /// The last message was neither packed nor refused, and has to wait for room.
    pub lacks_room: bool,
}

impl Producers {
    pub fn new(broker: Arc<Broker>, client: Arc<Client>) -> Self {
        let (incoming, low_on_credit, has_transactions, room_check, rate_limiter) = Default::default();
        Self {
            incoming,
            held: Held::default(),
            outbox: PendingBatches::new(broker, client),
            low_on_credit,
            has_transactions,
            room_check,
            rate_limiter,
        }
    }

    /// Counts what is incoming, and returns the bytes to give to [`Self::finish_read`].
    pub fn begin_read(&mut self, shared: &mut Shared<impl FrontEnd>) -> usize {
        let broker = &shared.broker;
        broker.counters.received.fetch_add(self.incoming.len() as u64, Ordering::Relaxed);
        // What every connection has on its way to the disk counts against the room there, this read included.
        let sizes = self.incoming.iter().map(|message| message.payload.len());
        let bytes: usize = sizes.clone().sum();
        broker.memory.note_published(sizes);
        let others = broker.memory.unconfirmed_bytes.fetch_add(bytes, Ordering::SeqCst);
        self.room_check = RoomCheck::new(broker, others, bytes);
        for message in &self.incoming {
            if self.low_on_credit.last() != Some(&message.link) {
                self.low_on_credit.push(message.link);
            }
        }
        if self.incoming.iter().any(|message| message.transaction.is_some()) {
            shared.timer.set(now() + TRANSACTION_AGE);
        }
        bytes
    }

    pub fn finish_read(&mut self, shared: &mut Shared<impl FrontEnd>, bytes: usize) {
        self.outbox.flush(&mut shared.pipelines);
        shared.broker.memory.unconfirmed_bytes.fetch_sub(bytes, Ordering::SeqCst);
        self.renew_credit(shared);
    }

    /// Sets all that is incoming aside, for a later [`Self::begin_read`].
    pub fn hold(&mut self, shared: &mut Shared<impl FrontEnd>) {
        let retry_at = now() + CREDIT_RETRY;
        shared.broker.counters.received.fetch_sub(self.incoming.len() as u64, Ordering::Relaxed);
        self.held.hold(&mut self.incoming, retry_at);
        shared.timer.set(retry_at);
    }

    /// Routes under one read lock, until it is done or is interrupted.
    pub fn route(
        &mut self,
        shared: &mut Shared<impl FrontEnd>,
        transactions: &mut OpenTransactions,
        has_caught_up: bool,
    ) -> Option<Interruption> {
        let Shared { front, broker, client, profile, links, evictions, .. } = shared;
        if !self.incoming.is_empty() && !broker.node.has_lease() {
            return Some(Interruption::AwaitLease);
        }
        let table = broker.node.table.read();
        let router = Router { table: &table, client, profile, broker };
        let expected_bytes =
            self.incoming.front().map_or(0, |first| first.payload.len()) * self.incoming.len().saturating_sub(1);
        let (outbox, room_check, namespace) = (&mut self.outbox, &mut self.room_check, &client.namespace);
        let mut packer =
            Packer { outbox, transactions, front, broker, namespace, room_check, expected_bytes, lacks_room: false };
        let started = now();
        while let Some(message) = self.incoming.front_mut() {
            if packer.outbox.is_full() {
                return Some(Interruption::Flush);
            }
            if let Some(producer) = links.producer(message.link) {
                match producer.route(
                    &router,
                    &mut message.payload,
                    message.addressing.as_ref(),
                    has_caught_up,
                    &mut packer.outbox.has_seen_keys,
                ) {
                    Ok(Routed::To(routing)) => {
                        if packer.pack_within_quota(&table, message, routing).is_err() {
                            return Some(Interruption::Decide(routing.into()));
                        }
                        if packer.lacks_room {
                            return Some(Interruption::AwaitRoom);
                        }
                    }
                    Ok(Routed::Costly(undecided)) => return Some(Interruption::Decide(undecided)),
                    Ok(Routed::Missing(name)) => return Some(Interruption::Create(name)),
                    Ok(Routed::Unknown) => return Some(Interruption::CatchUp),
                    Ok(Routed::Nowhere) => packer.answer_unrouted(message, false),
                    Ok(Routed::Gone(error)) => {
                        if evictions.last().is_none_or(|(link, _)| *link != message.link) {
                            evictions.push((message.link, error.clone()));
                        }
                        packer.refuse_as(message, &error, Confirm::Returned(&message.payload));
                    }
                    // A conflict is a queue that is paused or retained, which is no fault of the message.
                    Err(error) => match message.addressing.as_ref().filter(|_| error.kind != ErrorKind::Conflict) {
                        Some(addressing) => {
                            packer.refuse_as(message, &error, Confirm::Invalid(&addressing.address, &error));
                            let link = message.link;
                            self.incoming.retain(|later| later.link != link);
                            self.held.drop_link(link);
                            continue;
                        }
                        None => packer.refuse(message, &error),
                    },
                }
            }
            self.incoming.pop_front();
            if self.incoming.len() % ROUTING_TURN_CHECK_MESSAGES == 1 && now() - started > ROUTING_TURN {
                return Some(Interruption::Yield);
            }
        }
        None
    }

    pub fn packer<'a, F>(
        &'a mut self,
        shared: &'a mut Shared<F>,
        transactions: &'a mut OpenTransactions,
    ) -> Packer<'a, F> {
        let Shared { front, broker, client, .. } = shared;
        let (outbox, room_check) = (&mut self.outbox, &mut self.room_check);
        Packer {
            outbox,
            transactions,
            front,
            broker,
            namespace: &client.namespace,
            room_check,
            expected_bytes: 0,
            lacks_room: false,
        }
    }

    /// Gives credit to the producers that have used half of theirs, unless something holds them back.
    pub fn renew_credit(&mut self, shared: &mut Shared<impl FrontEnd>) {
        if self.low_on_credit.is_empty() {
            return;
        }
        let Shared { front, broker, client, profile, links, pipelines, timer, .. } = shared;
        let (has_lease, mut room_check) = (broker.node.has_lease(), RoomCheck::new(broker, 0, 0));
        let may_be_short = !self.has_transactions && !room_check.is_ample(1);
        let stalled = self.outbox.stalled_links(pipelines);
        let (table, now) = (broker.node.table.read(), now());
        let (rate, window) = rate_and_window(&table, profile);
        self.low_on_credit.sort_unstable();
        self.low_on_credit.dedup();
        self.low_on_credit.retain(|&link| {
            let Some(producer) = links.producer(link) else { return false };
            let left = front.producer_credit(link);
            let used = mem::replace(&mut producer.debt.credit, left).saturating_sub(left);
            let paid_at =
                rate.zip(self.rate_limiter.as_ref()).map_or(now, |(rate, limiter)| limiter.spend(used, rate, now));
            let is_stalled = stalled.contains(&link);
            if is_stalled && left > 0 {
                front.set_producer_credit(link, 0);
                producer.debt.credit = 0;
            // The end of a pause comes as a notice.
            } else if left > window / 2 || producer.is_paused(&table, client) {
                return false;
            }
            let is_short =
                |group| room_check.room(broker, &client.namespace, group, &client.namespace).shortage.is_some();
            let is_held_back = may_be_short && producer.groups(&table, client).into_iter().any(is_short);
            let due = if has_lease && !is_held_back && !is_stalled {
                *producer.debt.due.get_or_insert(paid_at)
            } else {
                now + CREDIT_RETRY
            };
            if due > now {
                timer.set(due);
                return true;
            }
            producer.debt = RateDebt { credit: window, due: None };
            front.set_producer_credit(link, window);
            false
        });
    }

    /// Follows a change to the profile or to a queue's pause. Credit that is now too much is taken back.
    pub fn follow_profile(&mut self, shared: &mut Shared<impl FrontEnd>) {
        self.rate_limiter = shared.broker.rate_limiters.of(&shared.profile);
        let table = shared.broker.node.table.read();
        let (_, window) = rate_and_window(&table, &shared.profile);
        for link in shared.links.iter_mut() {
            let LinkKind::Producer(producer) = &mut link.kind else { continue };
            producer.forget_plan();
            let most = if producer.is_paused(&table, &shared.client) { 0 } else { window };
            if shared.front.producer_credit(link.id) > most {
                shared.front.set_producer_credit(link.id, most);
            }
            producer.debt = RateDebt { credit: producer.debt.credit.min(most), due: None };
            self.low_on_credit.push(link.id);
        }
        drop(table);
        self.renew_credit(shared);
    }
}

fn rate_and_window(table: &RoutingTable, profile: &Profile) -> (Option<Rate>, u32) {
    let pods = || table.publishing_pods(&profile.namespace, &profile.name);
    let rate = profile.limits.publish_rate.map(|per_second| Rate { per_second, pods: pods() });
    (rate, rate.map_or(PUBLISHER_CREDIT, Rate::window))
}

impl<F: FrontEnd> Packer<'_, F> {
    /// Packs or refuses the message, unless that takes a measurement of a namespace's bytes first.
    #[inline]
    pub fn pack_within_quota(
        &mut self,
        table: &RoutingTable,
        message: &Incoming,
        routing: Routing,
    ) -> Result<(), Unmeasured> {
        let queues = routing.targets.iter().map(|target| target.queue);
        let charge = || self.broker.quotas.charge(table, self.namespace, queues, message.payload.len(), now());
        match table.limits_bytes().then(charge) {
            None => self.pack(table, message, routing),
            Some(Charge::Fits) => self.pack_and_reserve(table, message, routing),
            Some(Charge::Refused(error)) => self.refuse(message, &error),
            Some(Charge::Without(full)) => {
                full.iter()
                    .filter_map(|&id| table.entry(id))
                    .for_each(|entry| self.omit(message, &entry.record, Omission::OverQuota));
                let targets: Vec<_> = routing.targets.iter().filter(|to| !full.contains(&to.queue)).copied().collect();
                self.pack_and_reserve(table, message, Routing { targets: &targets, ..routing });
            }
            Some(Charge::Unmeasured(unmeasured)) => return Err(unmeasured),
        }
        Ok(())
    }

    #[cold]
    pub fn refuse(&mut self, message: &Incoming, error: &Error) {
        self.refuse_as(message, error, Confirm::Refused(error));
    }

    /// No queue holds a transaction's message yet, so a measurement would hand out its room again.
    fn pack_and_reserve(&mut self, table: &RoutingTable, message: &Incoming, routing: Routing) {
        self.pack(table, message, routing);
        if let Some(reservations) = message.transaction.and_then(|id| self.transactions.reservations(id)) {
            for target in routing.targets {
                reservations.add(&self.broker.quotas, table, target.queue, message.payload.len() as u64);
            }
        }
    }

    #[inline]
    fn pack(&mut self, table: &RoutingTable, message: &Incoming, routing: Routing) {
        let bytes = (message.payload.len() + size_of_val(routing.targets)) as u64;
        let is_plain = message.payload.len() <= SMALL_MESSAGE_BYTES && !routing.targets.iter().any(|to| to.nonblocking);
        if is_plain && self.room_check.is_ample(bytes) {
            self.room_check.spend(bytes);
            return self.store(table, message, routing);
        }
        let can_wait = message.addressing.is_some() && message.transaction.is_none();
        let mut own = routing.targets.iter().filter(|to| !to.nonblocking);
        if can_wait && own.any(|to| self.room_check.should_hold(self.broker, self.namespace, to, bytes)) {
            self.lacks_room = true;
            return;
        }
        match self.admit(table, message, routing.targets, bytes) {
            Ok(targets) => self.store(table, message, Routing { targets: &targets, ..routing }),
            Err(_) if can_wait => self.lacks_room = true,
            Err(error) => self.refuse(message, &error),
        }
    }

    /// The targets that get the message. A subscriber that must not fail the publisher misses it instead.
    #[inline(never)]
    fn admit(
        &mut self,
        table: &RoutingTable,
        message: &Incoming,
        targets: &[Target],
        bytes: u64,
    ) -> Result<Vec<Target>, Error> {
        let (broker, namespace, size) = (self.broker, self.namespace, message.payload.len());
        // A transaction is judged as a whole, when it commits.
        for to in targets.iter().filter(|to| !to.nonblocking && message.transaction.is_none()) {
            if let Some(shortage) = self.room_check.refusal(broker, table, namespace, to, bytes) {
                return Err(no_room(shortage));
            }
            if size > SMALL_MESSAGE_BYTES
                && self.room_check.is_unavailable(broker, to.group)
                && !broker.memory.stalled.has_room(namespace, size + self.outbox.packed_bytes())
            {
                return Err(Error::over_limit(
                    "the queue has no leader, and as much as may is already waiting for one; send the message again later",
                ));
            }
        }
        let mut takes_it = |to: &Target| {
            let Some(entry) = table.entry(to.queue).filter(|_| to.nonblocking) else { return true };
            let omission = match self.room_check.is_unavailable(broker, to.group) {
                true => Some(Omission::NoLeader),
                false => self.room_check.refusal(broker, table, namespace, to, bytes).map(Omission::NoRoom),
            };
            omission.inspect(|&omission| self.omit(message, &entry.record, omission)).is_none()
        };
        let targets: Vec<_> = targets.iter().copied().filter(|to| takes_it(to)).collect();
        self.room_check.spend(if targets.iter().all(|to| is_memory(to.group)) { 0 } else { bytes });
        Ok(targets)
    }

    /// A transaction's message is missed only if the transaction commits.
    fn omit(&mut self, message: &Incoming, subscriber: &QueueRecord, omission: Omission) {
        match message.transaction {
            Some(id) => self.transactions.omit(id, subscriber.id, omission),
            None => omission.note(self.broker, subscriber, 1),
        }
    }

    #[inline]
    fn store(
        &mut self,
        table: &RoutingTable,
        message: &Incoming,
        Routing { targets, delivery_options, way, need }: Routing,
    ) {
        let routed =
            RoutedMessage { message: &message.payload, delivery_options, targets, addressed: way == Way::Queue };
        if let Some(id) = message.transaction {
            let is_foreign =
                |queue| table.entry(queue).is_some_and(|entry| entry.record.key.namespace != self.namespace);
            if let Err(error) = self.transactions.send(id, &routed, need, is_foreign, now()) {
                return self.refuse(message, &error);
            }
        } else if !targets.is_empty() {
            return self.outbox.pack(message.link, message.number, &routed, self.expected_bytes);
        }
        match targets {
            [] => self.answer_unrouted(message, way == Way::Exchange),
            _ => self.answer(message, Confirm::Accepted),
        }
    }

    fn answer_unrouted(&mut self, message: &Incoming, is_for_exchange: bool) {
        self.broker.counters.unroutable.fetch_add(1, Ordering::Relaxed);
        let returns = message.addressing.as_ref().map_or(is_for_exchange, |addressing| addressing.returns);
        self.answer(message, if returns { Confirm::Returned(&message.payload) } else { Confirm::Accepted });
    }

    fn refuse_as(&mut self, message: &Incoming, error: &Error, confirm: Confirm) {
        self.broker.counters.refused.fetch_add(1, Ordering::Relaxed);
        // Clients do not wait for outcomes in a transaction, so only its failure would tell them.
        message.transaction.into_iter().for_each(|id| self.transactions.fail(id, error));
        self.answer(message, confirm);
    }

    fn answer(&mut self, &Incoming { link, number, transaction, .. }: &Incoming, confirm: Confirm) {
        self.front.confirm(link, number..number + 1, transaction.filter(|&id| self.transactions.is_open(id)), confirm);
    }
}
