//! Dispatches a queue whose messages have group keys.
//!
//! | Term | Meaning |
//! |---|---|
//! | member | A consumer among whom keys are spread: it has had credit, and has settled whatever timed out |
//! | owner | The member that a key is tied to |
//! | holder | The consumer that has messages of a key whose settlement is not yet committed |
//! | blocked | Of a message: its key has a holder other than its owner, or a message that goes before it is delayed |
//!
//! The [`Gate`] says who may have a message. Finding one for a consumer, without looking at the same ones over and
//! over, is the job of [`Parking`], or of [`Passes`] while any consumer has a filter or too many keys would be
//! parked. While nothing is parked, messages go straight to their owners instead. These invariants hold:
//!
//! 1. Only the holder of a key is sent more of it. A key has its holder until the settlement is *committed*, since a
//!    lost acceptance or a failed transaction brings the message back.
//! 2. Once a consumer's search has passed over a message that it wants, it takes no later one of that key first.
//! 3. Nothing is dispatched between a return and its commit, after which the message is either waiting or delayed.
//!
//! A message that is passed over stays among the queue's waiting ones, so browsers, expiry and claims know nothing of
//! all this. A new leader learns the holders from the relays' claims, and the ties and delays from the state.

mod blocking_keys;
mod gate;
mod holds;
mod parking;
mod passes;
mod recent;

use std::ops::Range;

use self::gate::Gate;
use self::holds::Holds;
use self::parking::Parking;
use self::passes::Passes;
use super::consumer::{Consumer, ConsumerKey, Consumers};
use super::order::{Search, Unfinished, message_of, messages_of};
use crate::command::Seq;
use crate::keys::{Key, Keyed, TieChange};
use crate::limits::{PARKED_KEYS_PER_CONSUMER, REPORTED_KEY_SEARCH};
use crate::queue::Queue;
use crate::seq_set::SeqSet;
use crate::stats::BlockingKey;

#[derive(Debug)]
pub(super) struct Grouping {
    gate: Gate,
    finder: Finder,
    /// A message may have become free for a consumer that has already found none.
    has_news: bool,
    /// Parking has met its limit, and the queue still has about that many keys.
    is_crowded: bool,
}

#[derive(Debug)]
enum Finder {
    Parking(Parking),
    Passes(Passes),
}

impl Finder {
    fn has_passed_over_nothing(&self) -> bool {
        !matches!(self, Self::Passes(passes) if passes.has_passed_over_any())
    }
}

impl Grouping {
    /// No consumer may hold a message with a key, unless [`Self::note_held`] follows for it.
    pub fn new(queue: &Queue) -> Self {
        let gate = Gate::new(queue.keys().ties.clone(), Holds::new(queue.delayed().clone()));
        Self { finder: Finder::Parking(Parking::new(gate.places())), gate, has_news: false, is_crowded: false }
    }

    /// Whether it has nothing left to remember.
    pub fn is_idle(&self, queue: &Queue) -> bool {
        !queue.keys().has_groups() && self.gate.is_idle() && self.finder.has_passed_over_nothing()
    }

    pub fn footprint_bytes(&self) -> u64 {
        let finder = match &self.finder {
            Finder::Parking(parking) => parking.footprint_bytes(),
            Finder::Passes(passes) => passes.footprint_bytes(),
        };
        finder + self.gate.holds.footprint_bytes()
    }

    /// Spreads the keys again if the members are no longer the same.
    pub fn follow_consumers(&mut self, queue: &Queue, consumers: &mut Consumers) {
        self.gate.holds.index_recent();
        self.gate.keeps_nothing = queue.settings.is_immediate();
        let is_spread = self.gate.follow_consumers(consumers, queue.settings.is_exclusive());
        let needs_passes =
            self.is_crowded || consumers.values().any(|it| it.consumption.filtered && !it.consumption.browse);
        match &mut self.finder {
            Finder::Parking(_) if needs_passes => self.finder = Finder::Passes(Passes::default()),
            Finder::Parking(parking) if is_spread => parking.note_spread(self.gate.places()),
            Finder::Parking(_) => {}
            Finder::Passes(passes) if needs_passes => passes.restart_all(consumers),
            Finder::Passes(_) => self.finder = Finder::Parking(Parking::new(self.gate.places())),
        }
    }

    /// Returns true if the queue has just come to have few enough keys to park them again.
    pub fn stops_being_crowded(&mut self, queue: &Queue) -> bool {
        let stops = self.is_crowded && queue.keys().groups.count() < self.most_parked_keys() / 2;
        self.is_crowded &= !stops;
        stops
    }

    /// Forgets what was parked, since the queue's order or its keys may have changed.
    pub fn note_configured(&mut self) {
        if let Finder::Parking(parking) = &mut self.finder {
            *parking = Parking::new(self.gate.places());
        }
    }

    /// The next ranks for a consumer that is no browser, at most `most` of them.
    pub fn choose(
        &mut self,
        asker: ConsumerKey,
        consumers: &mut Consumers,
        waiting: &SeqSet,
        most: u64,
        search: &mut Search,
    ) -> Result<Option<Range<u64>>, Unfinished> {
        self.gate.holds.index_recent();
        self.index_delays(search)?;
        if matches!(&self.finder, Finder::Parking(parking) if parking.key_count() > self.most_parked_keys()) {
            (self.finder, self.is_crowded) = (Finder::Passes(Passes::default()), true);
        }
        match &mut self.finder {
            Finder::Parking(parking) => parking.choose(&mut self.gate, asker, consumers, waiting, most, search),
            Finder::Passes(passes) => passes.choose(&mut self.gate, asker, consumers, waiting, most, search),
        }
    }

    /// The ranks at the head of the queue, if those may go straight to their owners.
    pub fn head(&mut self, waiting: &SeqSet, search: &mut Search) -> Result<Option<Range<u64>>, Unfinished> {
        self.index_delays(search)?;
        match &mut self.finder {
            Finder::Parking(parking) if self.gate.places() > 1 => parking.head(waiting, search),
            _ => Ok(None),
        }
    }

    /// Gives the leading ranks of those from [`Self::head`] to their owners, as far as those can take them now. Returns
    /// the owner of each.
    pub fn give_to_owners<'a>(
        &mut self,
        queue: &'a Queue,
        ranks: Range<u64>,
        consumers: &mut Consumers,
    ) -> Vec<ConsumerKey> {
        let keys = queue.keys().groups.within(messages_of(&ranks)).zip(messages_of(&ranks));
        let with_owner = |((seq, keyed), next): ((Seq, Keyed<'a>), Seq)| {
            let key = (seq == next && !keyed.ends_group).then_some(keyed.key)?;
            Some((key, self.gate.member_at(self.gate.owner(key, |_| true)?)?))
        };
        // In a loop of their own, the lookups wait for memory at the same time.
        let owned = Vec::from_iter(keys.map_while(with_owner));
        let mut owners = Vec::with_capacity(owned.len());
        for (rank, (key, owner)) in ranks.clone().zip(owned) {
            let Some(consumer) = consumers.get_mut(&owner).filter(|it| it.credit() > 0) else { break };
            if !self.gate.holds.allows(key, rank, owner) {
                break;
            }
            consumer.note_dispatched(rank..rank + 1);
            self.gate.holds.note_held_by_owner(key.clone(), message_of(rank), owner);
            owners.push(owner);
        }
        if let Finder::Parking(parking) = &mut self.finder {
            parking.note_given(ranks.start..ranks.start + owners.len() as u64);
        }
        owners
    }

    /// Reads the keys of the messages that have become delayed. [`Self::choose`] does so too.
    pub fn index_delays(&mut self, search: &mut Search) -> Result<(), Unfinished> {
        self.gate.holds.index_delays(search)
    }

    /// Records that the leading ranks of those from [`Self::choose`] were dispatched.
    pub fn note_dispatched(&mut self, queue: &Queue, asker: ConsumerKey, ranks: &Range<u64>) {
        let mut ends_tie = false;
        for (seq, keyed) in queue.keys().groups.within(messages_of(ranks)) {
            self.gate.holds.note_held(keyed.key.clone(), seq, asker);
            ends_tie |= keyed.ends_group && self.gate.untie(keyed.key);
        }
        self.has_news |= ends_tie;
        match &mut self.finder {
            Finder::Parking(parking) => parking.note_dispatched(self.gate.place_of(asker), ranks, ends_tie),
            Finder::Passes(passes) => self.has_news |= passes.note_dispatched(asker, ranks, ends_tie),
        }
    }

    /// Whether to dispatch again, although nothing else has happened.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// The decisions that the log has yet to be told of.
    pub fn take_tie_changes(&mut self) -> Vec<TieChange> {
        std::mem::take(&mut self.gate.changes)
    }

    /// Tells it how many keys are tied in all the queues of its Raft group.
    pub fn set_ties_in_group(&mut self, ties: u64) {
        self.gate.ties_in_group = ties;
    }

    /// Whether a consumer has passed over messages, and so may find some without being offered any.
    pub fn has_passed_over(&self, consumer: ConsumerKey) -> bool {
        matches!(&self.finder, Finder::Passes(passes) if passes.has_passed_over(consumer))
    }

    /// Whether messages may be kept for an owner only because it has yet to scan them.
    pub fn awaits_scans(&self) -> bool {
        !self.finder.has_passed_over_nothing()
    }

    pub fn note_waiting(&mut self, messages: &Range<Seq>) {
        match &mut self.finder {
            Finder::Parking(parking) => parking.note_waiting(messages.clone()),
            Finder::Passes(passes) => passes.note_waiting(messages),
        }
        self.note_not_delayed(messages);
    }

    pub fn note_dropped(&mut self, span: &Range<Seq>) {
        if let Finder::Passes(passes) = &mut self.finder {
            passes.note_change();
        }
        self.note_not_delayed(span);
    }

    pub fn note_delayed(&mut self, messages: Range<Seq>) {
        self.gate.holds.note_delayed(messages);
    }

    /// A consumer has claimed these, after an election or a lost connection.
    pub fn note_held(&mut self, queue: &Queue, messages: Range<Seq>, consumer: ConsumerKey) {
        self.gate.holds.index_recent();
        let present = queue.backlog.present().within(messages);
        for (seq, keyed) in present.flat_map(|part| queue.keys().groups.within(part)) {
            self.gate.holds.note_held(keyed.key.clone(), seq, consumer);
        }
    }

    /// The settlement of these is in the entry with this number.
    pub fn note_settling(&mut self, messages: Range<Seq>, entry: u64) {
        self.gate.holds.note_settling(messages, entry);
    }

    /// Frees the keys whose settlements are applied. Returns whether others are still on their way.
    pub fn note_applied(&mut self, is_applied: impl Fn(u64) -> bool) -> bool {
        let freed = self.gate.holds.note_applied(is_applied);
        self.unblock(freed);
        self.gate.holds.is_settling()
    }

    /// Call it before the consumer hears the outcome of its scan.
    pub fn note_scanned(&mut self, queue: &Queue, consumer: &Consumer, wanted: &[Range<Seq>]) {
        if let Finder::Passes(passes) = &mut self.finder {
            passes.note_unwanted(queue, &consumer.unwanted(wanted));
        }
    }

    fn most_parked_keys(&self) -> u64 {
        self.gate.places().max(4) as u64 * PARKED_KEYS_PER_CONSUMER
    }

    fn note_not_delayed(&mut self, span: &Range<Seq>) {
        let freed = self.gate.holds.note_not_delayed(span);
        self.unblock(freed);
    }

    fn unblock(&mut self, keys: Vec<Key>) {
        match &mut self.finder {
            Finder::Parking(parking) => keys.into_iter().for_each(|key| parking.route_later(key)),
            Finder::Passes(passes) if !keys.is_empty() => passes.note_unblocked(),
            Finder::Passes(_) => {}
        }
    }

    /// The keys that hold up the most messages.
    pub fn blocking_keys(&mut self, queue: &Queue, waiting: &SeqSet, consumers: &Consumers) -> Vec<BlockingKey> {
        self.gate.holds.index_recent();
        let parked = match &self.finder {
            Finder::Parking(parking) => parking.first_keys().collect(),
            Finder::Passes(_) => {
                let keyed =
                    waiting.iter().flatten().take(REPORTED_KEY_SEARCH).filter_map(|seq| queue.keys().groups.of(seq));
                keyed.map(|it| it.key).filter(|key| self.gate.owner(key, |_| true).is_some()).collect()
            }
        };
        blocking_keys::report(&self.gate, parked, queue, consumers)
    }
}
