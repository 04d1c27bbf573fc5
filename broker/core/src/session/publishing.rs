//! Takes the messages of one read from their links to the groups.

use std::sync::atomic::Ordering;
use std::time::Instant;

use bytes::Bytes;
use moorline_amqp::{Connection, Error, LinkId, Outcome, TransactionId};
use moorline_model::{QueueId, is_memory};
use moorline_runtime::log_ratelimited;

use super::Conversation;
use super::draft::{Parcel, Target};
use super::outbox::Outbox;
use super::publisher::{Course, Routed, Router, Undecided, Way};
use super::transaction::Transactions;
use crate::broker::{Broker, Counters};
use crate::directory::Directory;
use crate::limits::{ROUTING_TURN, ROUTING_TURN_CHECK_MESSAGES, TRANSACTION_AGE};
use crate::refusal::disk_full;
use crate::registry::CreateOnPublish;

pub(super) struct Incoming {
    pub link: LinkId,
    pub number: u64,
    pub payload: Bytes,
    pub transaction: Option<TransactionId>,
}

/// Why routing has to let go of the directory.
enum Detour {
    AwaitLease,
    Dispatch,
    Create(String),
    Test(Undecided),
    Yield,
}

/// Where a routed message ends up.
pub(super) struct Packer<'a> {
    outbox: &'a mut Outbox,
    pub transactions: &'a mut Transactions,
    engine: &'a mut Connection,
    pub counters: &'a Counters,
    disk_room_bytes: &'a mut u64,
    expected_bytes: usize,
}

impl Conversation {
    /// Routes all of `self.incoming`.
    pub(super) async fn publish(&mut self) {
        if self.incoming.is_empty() {
            return;
        }
        self.broker.counters.received.fetch_add(self.incoming.len() as u64, Ordering::Relaxed);
        // What every connection has on its way to the disk counts against the room there, this read included.
        let sizes = self.incoming.iter().map(|message| message.payload.len());
        let claim: usize = sizes.clone().sum();
        self.broker.memory.note_published(sizes);
        let claimed = self.broker.unconfirmed_bytes.fetch_add(claim, Ordering::SeqCst);
        self.disk_room_bytes = self.broker.room().1.saturating_sub(claimed as u64);
        for message in &self.incoming {
            if self.spent_credit.last() != Some(&message.link) {
                self.spent_credit.push(message.link);
            }
        }
        if self.incoming.iter().any(|message| message.transaction.is_some()) {
            self.alarm.set(Instant::now() + TRANSACTION_AGE);
        }
        while let Some(detour) = self.route_incoming() {
            match detour {
                Detour::AwaitLease => {
                    self.outbox.dispatch(&mut self.lines);
                    let broker = self.broker.clone();
                    // Giving up is noticed below.
                    let _ = Box::pin(self.wait_for(broker.await_lease())).await;
                }
                Detour::Dispatch => {
                    self.outbox.dispatch(&mut self.lines);
                    self.lines.flush();
                    // One read can fan out to far more than its own size.
                    if self.outbox.is_backed_up() {
                        self.wait_until(|this| !this.outbox.is_backed_up()).await;
                    }
                }
                Detour::Create(name) => {
                    let (broker, client) = (self.broker.clone(), self.client.identity.clone());
                    let create = broker.call(CreateOnPublish { client, address: name });
                    if let Err(error) = Box::pin(self.wait_for(create)).await.flatten()
                        && let Some(message) = self.incoming.pop_front()
                    {
                        self.packer().refuse(&message, error);
                    }
                }
                Detour::Test(undecided) => self.decide(undecided).await,
                Detour::Yield => self.wire.during(tokio::task::yield_now()).await,
            }
            if self.gave_up {
                self.incoming.clear();
            }
        }
        self.outbox.dispatch(&mut self.lines);
        self.broker.unconfirmed_bytes.fetch_sub(claim, Ordering::SeqCst);
        self.renew_credit();
    }

    /// Runs the costly filters for the first incoming message, and packs it once its quota has been measured.
    async fn decide(&mut self, undecided: Undecided) {
        let Undecided { route, mut targets, candidates, trials, subject, terms, way, need } = undecided;
        let Some(message) = self.incoming.pop_front() else { return };
        if let Some(route) = route {
            let route = self.wire.during(self.evaluator.finish(route, message.payload.clone())).await;
            let (directory, client, profile) = (&self.broker.directory.read(), &self.client, &self.profile);
            targets = Router { directory, client, profile, broker: &self.broker }.targets_of(&route);
        }
        let verdicts = match trials.is_empty() {
            true => Vec::new(),
            false => self.wire.during(self.evaluator.test(message.payload.clone(), subject, trials)).await,
        };
        let possible = candidates.into_iter().zip(verdicts).filter(|(_, verdict)| *verdict != Some(false));
        targets.extend(possible.map(|(target, verdict)| Target { unfiltered: verdict.is_none(), ..target }));
        targets.sort_unstable();
        targets.dedup();
        Box::pin(self.leave_out_stranded(&mut targets)).await;
        Box::pin(self.pack_when_measured(&message, Course { targets: &targets, terms, way, need: &need })).await;
    }

    /// A retained queue holds no publisher up for longer than an election takes. After that it misses messages.
    async fn leave_out_stranded(&mut self, targets: &mut Vec<Target>) {
        let broker = self.broker.clone();
        let find =
            |targets: &[Target]| targets.iter().position(|to| is_stranded(&broker, &broker.directory.read(), to));
        while let Some(place) = find(targets) {
            if self.wait_for(broker.finds_leader(targets[place].group)).await != Ok(true) {
                let queue = targets.remove(place).queue;
                log_ratelimited!(1, warn, %queue, "a retained queue misses messages, since it has no leader");
            }
        }
    }

    /// Routes under one read lock, until it is done or has to make a detour for the first message that is left.
    fn route_incoming(&mut self) -> Option<Detour> {
        if !self.incoming.is_empty() && !self.broker.has_lease() {
            return Some(Detour::AwaitLease);
        }
        let directory = self.broker.directory.read();
        let router =
            Router { directory: &directory, client: &self.client, profile: &self.profile, broker: &self.broker };
        let expected_bytes =
            self.incoming.front().map_or(0, |first| first.payload.len()) * self.incoming.len().saturating_sub(1);
        let (outbox, engine, counters) = (&mut self.outbox, &mut self.wire.engine, &self.broker.counters);
        let (transactions, disk_room_bytes) = (&mut self.transactions, &mut self.disk_room_bytes);
        let mut packer = Packer { outbox, transactions, engine, counters, disk_room_bytes, expected_bytes };
        let started = Instant::now();
        while let Some(message) = self.incoming.front_mut() {
            if packer.outbox.is_full() {
                return Some(Detour::Dispatch);
            }
            if let Some(publisher) = self.links.publisher(message.link) {
                match publisher.route(&router, &mut message.payload) {
                    Ok(Routed::To(course)) => {
                        let is_stranded = |target| is_stranded(&self.broker, &directory, target);
                        if course.targets.iter().any(is_stranded)
                            || packer.pack_within_quota(&directory, &self.client.namespace, message, course).is_err()
                        {
                            return Some(Detour::Test(course.into()));
                        }
                    }
                    Ok(Routed::Costly(undecided)) => return Some(Detour::Test(undecided)),
                    Ok(Routed::Missing(name)) => return Some(Detour::Create(name)),
                    Ok(Routed::Gone(error)) => {
                        if self.evictions.last().is_none_or(|(link, _)| *link != message.link) {
                            self.evictions.push((message.link, error.clone()));
                        }
                        packer.refuse_as(message, &error, &Outcome::Released);
                    }
                    Err(error) => packer.refuse(message, error),
                }
            }
            self.incoming.pop_front();
            if self.incoming.len() % ROUTING_TURN_CHECK_MESSAGES == 1 && started.elapsed() > ROUTING_TURN {
                return Some(Detour::Yield);
            }
        }
        None
    }

    pub(super) fn packer(&mut self) -> Packer<'_> {
        let (outbox, engine, counters) = (&mut self.outbox, &mut self.wire.engine, &self.broker.counters);
        let (transactions, disk_room_bytes) = (&mut self.transactions, &mut self.disk_room_bytes);
        Packer { outbox, transactions, engine, counters, disk_room_bytes, expected_bytes: 0 }
    }
}

/// Whether the target is a retained queue whose group has no leader.
#[inline]
fn is_stranded(broker: &Broker, directory: &Directory, target: &Target) -> bool {
    target.bystander
        && directory.node(target.queue).is_some_and(|node| node.record.is_retained())
        && broker.group(target.group).leaderless_since().is_some()
}

impl Packer<'_> {
    #[inline]
    pub fn pack(
        &mut self,
        message: &Incoming,
        Course { targets, terms, way, need }: Course,
        is_foreign: impl Fn(QueueId) -> bool,
    ) {
        let parcel = Parcel { message: &message.payload, terms, targets, addressed: way == Way::Queue };
        if let Some(id) = message.transaction {
            if let Err(error) = self.transactions.ledger.send(id, &parcel, need, is_foreign, Instant::now()) {
                return self.refuse(message, error);
            }
        } else if targets.iter().any(|target| !is_memory(target.group)) && !self.take_disk_room(parcel.message, targets)
        {
            return self.refuse(message, disk_full());
        } else if !targets.is_empty() {
            return self.outbox.pack(message.link, message.number, &parcel, self.expected_bytes);
        }
        if targets.is_empty() {
            self.counters.unroutable.fetch_add(1, Ordering::Relaxed);
        }
        self.answer(
            message,
            if targets.is_empty() && way == Way::Exchange { &Outcome::Released } else { &Outcome::Accepted },
        );
    }

    #[inline]
    fn take_disk_room(&mut self, message: &[u8], targets: &[Target]) -> bool {
        let left = self.disk_room_bytes.checked_sub((message.len() + size_of_val(targets)) as u64);
        left.map(|left| *self.disk_room_bytes = left).is_some()
    }

    #[cold]
    pub fn refuse(&mut self, message: &Incoming, error: Error) {
        self.refuse_as(message, &error, &Outcome::Rejected(Some(error.clone())));
    }

    fn refuse_as(&mut self, message: &Incoming, error: &Error, outcome: &Outcome) {
        self.counters.refused.fetch_add(1, Ordering::Relaxed);
        // Clients do not wait for outcomes in a transaction, so only its failure would tell them.
        message.transaction.into_iter().for_each(|id| self.transactions.ledger.fail(id, error));
        self.answer(message, outcome);
    }

    fn answer(&mut self, &Incoming { link, number, transaction, .. }: &Incoming, outcome: &Outcome) {
        match transaction.filter(|&id| self.transactions.ledger.is_open(id)) {
            Some(id) => self.engine.settle_incoming_in(id, link, number..number + 1, outcome),
            None => self.engine.settle_incoming(link, number..number + 1, outcome),
        }
    }
}
