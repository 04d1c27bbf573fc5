//! Sits between one pipeline and its group, on the client's pod, and replays the pipeline's state to each new leader.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::Range;

use moorline_stream::ReaderCommand;

use crate::limits::BROWSED_RANGES;
use crate::ranges::{ALL, length, longest_held};
use crate::resume::{Claim, Hold, RelayedConsumer};
use crate::{Batch, Command, ConsumerId, Delivery, Event, Purpose, Request, Resume, Seq, Settlement};

/// Keeps only what the connection has outstanding: unconfirmed batches, held messages and uncommitted settlements.
#[derive(Debug, Default)]
pub struct Relay {
    batches: VecDeque<Batch>,
    next_sequence: u64,
    /// The token of each unanswered sync, with the sequence number of the first batch that came after it.
    syncs: VecDeque<(u64, u64)>,
    consumers: BTreeMap<ConsumerId, RelayedConsumer>,
    /// How many counted requests there have been. Each claim and command is kept with the number of its request.
    counted: u64,
    claims: VecDeque<(u64, Claim)>,
    commands: VecDeque<(u64, Command)>,
    watches_letters: bool,
    epoch: u64,
    /// No leader has answered the last resume yet, so deliveries that arrive are based on outdated state and are
    /// dropped.
    resuming: bool,
    closed: bool,
}

impl Relay {
    /// Every request passes through here once, whether or not there is a leader to send it to.
    pub fn note_request(&mut self, request: &mut Request) {
        self.counted += u64::from(request.is_counted());
        match request {
            Request::Enqueue(batch) => self.note_batch(batch),
            &mut Request::Subscribe { consumer, queue, consumption } => {
                self.consumers.insert(consumer, RelayedConsumer { queue, consumption, ..RelayedConsumer::default() });
            }
            Request::Credit { consumer, limit, drain } => {
                if let Some(relayed) = self.consumers.get_mut(consumer) {
                    (relayed.limit, relayed.drain) = (*limit, *drain);
                }
            }
            Request::Scanned { consumer, .. } => {
                if let Some(relayed) = self.consumers.get_mut(consumer) {
                    relayed.scanning = false;
                }
            }
            Request::Settle { consumer, messages, settlement } => self.settle(*consumer, messages, settlement),
            Request::Cancel { consumer, sent, settlement, keep } => self.cancel(*consumer, sent, settlement, keep),
            Request::Execute(command) => {
                // A follower's readers go on acknowledging while there is no leader.
                self.commands.retain(|(_, earlier)| !command.supersedes(earlier));
                self.commands.push_back((self.counted, command.clone()));
            }
            Request::Sync { token } => self.syncs.push_back((*token, self.next_sequence)),
            Request::WatchLetters => self.watches_letters = true,
            // Dead letters are offered again after a resume, and their targets recognize repeats.
            Request::Forwarded { .. } | Request::Resume(_) => {}
            Request::Close => self.close(),
        }
    }

    /// Returns the event if the connection should have it.
    pub fn note_event(&mut self, mut event: Event) -> Option<Event> {
        match &mut event {
            Event::Enqueued { sequence, .. } | Event::OutOfSequence { sequence, .. } => {
                self.batches.pop_front_if(|oldest| oldest.sequence == *sequence)?;
            }
            Event::Synced { token } => {
                let unanswered = self.first_unanswered();
                self.syncs.pop_front_if(|(oldest, after)| oldest == token && *after <= unanswered)?;
            }
            &mut Event::Committed { through } => {
                self.claims.drain(..self.claims.partition_point(|&(number, _)| number <= through));
                self.commands.drain(..self.commands.partition_point(|&(number, _)| number <= through));
                return None;
            }
            Event::Resumed { epoch } => {
                self.resuming &= *epoch != self.epoch;
                return None;
            }
            _ if self.resuming || self.closed => return None,
            Event::SeniorityChanged { consumer, consumer_seniority } => {
                self.consumers.get_mut(consumer)?.consumer_seniority = Some(*consumer_seniority);
                return None;
            }
            Event::Dispatched { consumer, deliveries } => {
                let relayed = self.consumers.get_mut(consumer).filter(|relayed| !relayed.cancelled)?;
                deliveries.iter().for_each(|delivery| relayed.receive(delivery));
            }
            Event::Scan { consumer, .. } => self.consumers.get_mut(consumer)?.scanning = true,
            Event::Drained { consumer, drain } => {
                if let Some(relayed) = self.consumers.get_mut(consumer).filter(|relayed| relayed.drain == Some(*drain))
                {
                    (relayed.limit, relayed.drain) = (relayed.dispatched, None);
                }
            }
            Event::TimedOut { consumer, messages } => {
                *messages = self.consumers.get_mut(consumer)?.time_out(messages);
                messages.first()?;
            }
            Event::Recalled { .. } | Event::Activity { .. } | Event::Letters(_) => {}
        }
        Some(event)
    }

    /// Notes that the leader is gone or out of reach. Returns the events for the connection.
    pub fn interrupt(&mut self) -> Vec<Event> {
        self.resuming = true;
        let holders = self.consumers.iter().filter(|(_, relayed)| !relayed.cancelled && !relayed.held.is_empty());
        holders.map(|(&consumer, _)| Event::Recalled { consumer }).collect()
    }

    /// The requests that a new leader, or the same one after a lost connection, must get before any other of this
    /// pipeline. They do not pass through [`Relay::note_request`].
    pub fn resume(&mut self) -> Vec<Request> {
        (self.epoch, self.resuming) = (self.epoch + 1, true);
        let answered_below = self.first_unanswered();
        // Batches go first, so that a transaction has taken its messages before the unclaimed ones are given back.
        let mut requests: Vec<_> =
            self.batches.iter().map(|batch| Request::Enqueue(Batch { answered_below, ..batch.clone() })).collect();
        requests.push(Request::Resume(Box::new(Resume {
            epoch: self.epoch,
            counted: self.counted - u64::from(self.closed),
            consumers: self.consumers.iter().map(|(&id, relayed)| (id, relayed.clone())).collect(),
            claims: self.claims.iter().map(|(_, claim)| claim.clone()).collect(),
            commands: self.commands.iter().map(|(_, command)| command.clone()).collect(),
        })));
        requests.extend(self.syncs.iter().map(|&(token, _)| Request::Sync { token }));
        requests.extend(self.watches_letters.then_some(Request::WatchLetters));
        requests.extend(self.closed.then_some(Request::Close));
        requests
    }

    /// Whether the pipeline is closed, and has nothing left to send to a new leader.
    pub fn is_finished(&self) -> bool {
        self.closed && self.claims.is_empty() && self.commands.is_empty()
    }

    fn first_unanswered(&self) -> u64 {
        self.batches.front().map_or(self.next_sequence, |oldest| oldest.sequence)
    }

    fn note_batch(&mut self, batch: &mut Batch) {
        batch.answered_below = self.first_unanswered();
        self.next_sequence = batch.sequence + 1;
        if let Purpose::Transaction(transaction) = &batch.purpose {
            for it in &transaction.settlements {
                let claimed = |claim| batch.claims.push(claim);
                give_up(&mut self.consumers, it.consumer, &it.messages, &it.settlement, claimed);
            }
        }
        self.batches.push_back(batch.clone());
    }

    fn settle(&mut self, consumer: ConsumerId, messages: &Range<Seq>, settlement: &Settlement) {
        let claimed = |claim| self.claims.push_back((self.counted, claim));
        give_up(&mut self.consumers, consumer, messages, settlement, claimed);
    }

    fn cancel(&mut self, consumer: ConsumerId, sent: &[Range<Seq>], settlement: &Settlement, keep: &[Range<Seq>]) {
        let Some(relayed) = self.consumers.get_mut(&consumer) else { return };
        let mut kept = RelayedConsumer { queue: relayed.queue, cancelled: true, ..RelayedConsumer::default() };
        kept.consumption.timeout_ms = relayed.consumption.timeout_ms;
        for messages in keep {
            relayed.held.take(messages, |part, hold| kept.held.insert(part, hold));
        }
        sent.iter().for_each(|messages| self.settle(consumer, messages, settlement));
        self.settle(consumer, &ALL, &Settlement::UNSENT);
        if kept.held.is_empty() {
            self.consumers.remove(&consumer);
        } else {
            self.consumers.insert(consumer, kept);
        }
    }

    /// Unanswered batches are dropped: no client waits for them, and a leader that has forgotten the pipeline would store
    /// a repeat.
    fn close(&mut self) {
        for claim in mem::take(&mut self.batches).into_iter().flat_map(|batch| batch.claims) {
            self.claims.push_back((self.counted, Claim { settlement: Settlement::FAILED, ..claim }));
        }
        while let Some((&consumer, relayed)) = self.consumers.first_key_value() {
            if let Some(oldest) = longest_held(relayed.held.iter().map(|(part, hold)| (part, hold.since_unix_ms))) {
                self.settle(consumer, &oldest, &Settlement::FAILED);
            }
            self.cancel(consumer, &[ALL], &Settlement::EXCUSED, &[]);
        }
        // A purge that no one waits for could take messages that were sent after its caller was answered. Likewise
        // a late change to a named reader could undo a later link's.
        self.commands.retain(|(_, command)| match command {
            Command::Purge { .. } | Command::PurgeMessages { .. } => false,
            Command::Reader { command, .. } => {
                matches!(command, ReaderCommand::Store { .. } | ReaderCommand::Overtaken { .. })
            }
            _ => true,
        });
        self.syncs.clear();
        (self.watches_letters, self.closed) = (false, true);
    }
}

/// Turns what a consumer holds of `messages` into claims.
fn give_up(
    consumers: &mut BTreeMap<ConsumerId, RelayedConsumer>,
    consumer: ConsumerId,
    messages: &Range<Seq>,
    settlement: &Settlement,
    mut claimed: impl FnMut(Claim),
) {
    let Some(relayed) = consumers.get_mut(&consumer) else { return };
    let queue = relayed.queue;
    relayed.held.take(messages, |messages, Hold { round, .. }| {
        claimed(Claim { consumer, queue, messages, round, settlement: settlement.clone() });
    });
    relayed.overdue.take(messages, |_, _| {});
    if relayed.cancelled && relayed.held.is_empty() && relayed.overdue.is_empty() {
        consumers.remove(&consumer);
    }
}

impl RelayedConsumer {
    fn receive(&mut self, delivery: &Delivery) {
        let messages = delivery.messages.clone();
        self.dispatched += length(&messages);
        if !self.consumption.browse {
            return self
                .held
                .insert(messages, Hold { round: delivery.round, since_unix_ms: delivery.dispatched_unix_ms });
        }
        self.browsed.insert(messages);
        if self.browsed.len() > BROWSED_RANGES
            && let Some(second) = self.browsed.iter().map(|seen| seen.start).nth(1)
        {
            self.browsed.insert(0..second);
        }
    }

    /// Marks `messages` as timed out, and returns those that the consumer still held. The others' settlements are in
    /// flight.
    fn time_out(&mut self, messages: &[Range<Seq>]) -> Vec<Range<Seq>> {
        let mut unsettled = Vec::new();
        for messages in messages {
            self.held.take(messages, |part, hold| {
                self.overdue.insert(part.clone(), hold);
                unsettled.push(part);
            });
        }
        unsettled
    }
}
