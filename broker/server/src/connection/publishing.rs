//! Takes the messages of one read from their links to the groups.

use std::sync::atomic::Ordering;

use bytes::Bytes;
use moorline_amqp::{Connection, Error, LinkId, Outcome};
use moorline_cluster::MEMORY_GROUP;
use moorline_log::Space;
use tokio::time::Instant;

use super::Conversation;
use super::links::LinkKind;
use super::outbox::{Outbox, Target};
use super::publisher::{Routed, Router, Undecided, Way};
use crate::broker::Counters;
use crate::limits::{PUBLISHER_CREDIT, ROUTING_TURN, ROUTING_TURN_CHECK_MESSAGES, SPACE_RETRY};
use crate::refusal::over_limit;

pub(super) struct Incoming {
    pub link: LinkId,
    pub number: u64,
    pub payload: Bytes,
}

/// Why routing has to let go of the directory.
enum Detour {
    Dispatch,
    Create(String),
    Test(Undecided),
    Yield,
}

/// Where a routed message ends up.
struct Packer<'a> {
    outbox: &'a mut Outbox,
    engine: &'a mut Connection,
    counters: &'a Counters,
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
        let claim: usize = self.incoming.iter().map(|message| message.payload.len()).sum();
        let claimed = self.broker.unconfirmed_bytes.fetch_add(claim, Ordering::SeqCst);
        self.disk_room_bytes = self.broker.cluster.log().status().room_bytes.saturating_sub(claimed as u64);
        for message in &self.incoming {
            if self.spent_credit.last() != Some(&message.link) {
                self.spent_credit.push(message.link);
            }
        }
        while let Some(detour) = self.route_incoming() {
            match detour {
                Detour::Dispatch => {
                    self.outbox.dispatch(&mut self.lines);
                    self.lines.flush();
                    // One read can fan out to far more than its own size.
                    if self.outbox.is_backed_up() {
                        self.await_room().await;
                    }
                }
                Detour::Create(name) => {
                    let (broker, client, profile) = (&self.broker, &self.client, &self.profile);
                    let create = async { broker.registry().await.create_on_publish(client, profile, &name).await };
                    if let Err(error) = self.wire.during(create).await
                        && let Some(message) = self.incoming.pop_front()
                    {
                        self.packer().refuse(&message, error);
                    }
                }
                Detour::Test(undecided) => self.decide(undecided).await,
                Detour::Yield => self.wire.during(tokio::task::yield_now()).await,
            }
        }
        self.outbox.dispatch(&mut self.lines);
        self.broker.unconfirmed_bytes.fetch_sub(claim, Ordering::SeqCst);
        self.renew_credit();
    }

    /// Runs the costly filters for the first incoming message, and packs it.
    async fn decide(&mut self, undecided: Undecided) {
        let Undecided { mut targets, candidates, trials, subject, way } = undecided;
        let Some(message) = self.incoming.pop_front() else { return };
        let verdicts = self.wire.during(self.evaluator.test(message.payload.clone(), subject, trials)).await;
        let possible = candidates.into_iter().zip(verdicts).filter(|(_, verdict)| *verdict != Some(false));
        targets.extend(possible.map(|(target, verdict)| Target { unfiltered: verdict.is_none(), ..target }));
        targets.sort_unstable();
        targets.dedup();
        self.packer().pack(&message, &targets, way);
    }

    /// Gives credit to the publishers that have used half of theirs, unless the disk is filling up.
    pub(super) fn renew_credit(&mut self) {
        let engine = &mut self.wire.engine;
        if self.broker.cluster.log().status().space == Space::Plenty {
            self.credit_retry = None;
            for link in self.spent_credit.drain(..) {
                if engine.incoming_credit(link) <= PUBLISHER_CREDIT / 2 {
                    engine.grant_credit(link, PUBLISHER_CREDIT);
                }
            }
        } else {
            self.spent_credit.sort_unstable();
            self.spent_credit.dedup();
            self.spent_credit.retain(|&link| self.links.get(link).is_some());
            self.credit_retry.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(Instant::now() + SPACE_RETRY)));
        }
    }

    /// Routes under one read lock, until it is done or has to make a detour for the first message that is left.
    fn route_incoming(&mut self) -> Option<Detour> {
        let directory = self.broker.directory.read();
        let router = Router { directory: &directory, client: &self.client, profile: &self.profile };
        let expected_bytes =
            self.incoming.front().map_or(0, |first| first.payload.len()) * self.incoming.len().saturating_sub(1);
        let (outbox, engine, counters) = (&mut self.outbox, &mut self.wire.engine, &self.broker.counters);
        let mut packer =
            Packer { outbox, engine, counters, disk_room_bytes: &mut self.disk_room_bytes, expected_bytes };
        let started = Instant::now();
        while let Some(message) = self.incoming.front() {
            if packer.outbox.is_full() {
                return Some(Detour::Dispatch);
            }
            if let Some(LinkKind::Publisher(publisher)) = self.links.get_mut(message.link).map(|link| &mut link.kind) {
                match publisher.route(&router, &message.payload) {
                    Ok(Routed::To { targets, way }) => packer.pack(message, targets, way),
                    Ok(Routed::Costly(undecided)) => return Some(Detour::Test(undecided)),
                    Ok(Routed::Missing(name)) => return Some(Detour::Create(name)),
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

    fn packer(&mut self) -> Packer<'_> {
        let (outbox, engine, counters) = (&mut self.outbox, &mut self.wire.engine, &self.broker.counters);
        Packer { outbox, engine, counters, disk_room_bytes: &mut self.disk_room_bytes, expected_bytes: 0 }
    }
}

impl Packer<'_> {
    #[inline]
    fn pack(&mut self, message: &Incoming, targets: &[Target], way: Way) {
        let Incoming { link, number, ref payload } = *message;
        if targets.is_empty() {
            self.counters.unroutable.fetch_add(1, Ordering::Relaxed);
            let outcome = if way == Way::Exchange { Outcome::Released } else { Outcome::Accepted };
            self.engine.settle_incoming(link, number..number + 1, &outcome);
        } else if targets.iter().any(|target| target.group != MEMORY_GROUP) && !self.take_disk_room(payload, targets) {
            self.refuse(message, over_limit("the broker's disk is nearly full; consume or purge its queues"));
        } else {
            self.outbox.pack(link, number, payload, way == Way::Queue, targets, self.expected_bytes);
        }
    }

    #[inline]
    fn take_disk_room(&mut self, message: &[u8], targets: &[Target]) -> bool {
        let left = self.disk_room_bytes.checked_sub((message.len() + size_of_val(targets)) as u64);
        left.map(|left| *self.disk_room_bytes = left).is_some()
    }

    #[cold]
    fn refuse(&mut self, message: &Incoming, error: Error) {
        self.counters.refused.fetch_add(1, Ordering::Relaxed);
        self.engine.settle_incoming(message.link, message.number..message.number + 1, &Outcome::Rejected(Some(error)));
    }
}
