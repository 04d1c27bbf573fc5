//! Decides which consumer a key goes to.

use std::cmp::Reverse;

use xxhash_rust::xxh64::xxh64;

use super::holds::Holds;
use crate::command::Seq;
use crate::dispatch::consumer::{Consumer, ConsumerKey, Consumers};
use crate::keys::{TieChange, Ties};
use crate::limits::{TIES_IN_ANY_QUEUE, TIES_PER_GROUP, TIES_PER_QUEUE};

/// A member's *place* is its position in [`Ties::consumers`]. Unless there are several, whoever asks has place 0.
#[derive(Debug)]
pub(super) struct Gate {
    pub holds: Holds,
    /// Ahead of the state's by `changes`, and by those that are on their way to the log.
    ties: Ties,
    pub changes: Vec<TieChange>,
    pub ties_in_group: u64,
}

impl Gate {
    pub fn new(ties: Ties, holds: Holds) -> Self {
        Self { holds, ties, changes: Vec::new(), ties_in_group: 0 }
    }

    pub fn is_idle(&self) -> bool {
        self.holds.is_empty() && self.ties.consumers().is_empty() && self.changes.is_empty()
    }

    pub fn places(&self) -> usize {
        self.ties.consumers().len().max(1)
    }

    #[inline]
    pub fn place_of(&self, member: ConsumerKey) -> usize {
        self.ties.consumers().binary_search(&member).unwrap_or(0)
    }

    /// Ends every tie if the members have changed, and returns whether they have.
    pub fn follow_consumers(&mut self, consumers: &Consumers, is_exclusive: bool) -> bool {
        // A new leader cannot tell from a drained consumer's credit that it has had any.
        let was_member = |key: &ConsumerKey| self.ties.consumers().binary_search(key).is_ok();
        let is_member = |(key, it): &(&ConsumerKey, &Consumer)| {
            (it.has_had_credit || was_member(key)) && !it.consumption.browse && !it.cancelled && it.overdue.is_empty()
        };
        let mut members = Vec::from_iter(consumers.iter().filter(is_member).map(|(&key, _)| key));
        members.sort_unstable();
        if is_exclusive || members.len() == 1 {
            members.clear();
        }
        let has_changed = members != self.ties.consumers();
        if has_changed {
            self.changes.clear();
            self.change(TieChange::Spread(members));
        }
        has_changed
    }

    /// The member that the key stays with, if that is decided. `can_take` says who could use the message at hand.
    #[inline]
    pub fn owner(&self, key: &[u8], consumers: &Consumers, can_take: impl Fn(ConsumerKey) -> bool) -> Option<usize> {
        let (members, hash) = (self.ties.consumers(), Ties::hash(key));
        match self.ties.place_of(hash) {
            Some(place) => can_take(members[place]).then_some(place),
            // Rendezvous hashing, among those of the highest priority.
            None if self.ties.is_full() => {
                (0..members.len()).filter(|&place| can_take(members[place])).max_by_key(|&place| {
                    let priority = consumers.get(&members[place]).map(|it| it.consumption.priority);
                    (priority, xxh64(&hash.to_le_bytes(), place as u64))
                })
            }
            None => None,
        }
    }

    /// The place of the member that may have this message, or `None` if it is blocked. A key without an owner is tied.
    /// The asker has credit, and can take the message.
    #[inline]
    pub fn route(
        &mut self,
        (key, seq): (&[u8], Seq),
        asker: ConsumerKey,
        consumers: &Consumers,
        can_take: impl Fn(ConsumerKey) -> bool,
    ) -> Option<usize> {
        if self.ties.consumers().is_empty() {
            return self.holds.allows(key, seq, asker).then_some(0);
        }
        let place = self.owner(key, consumers, &can_take).unwrap_or_else(|| self.tie(key, asker, consumers, &can_take));
        self.holds.allows(key, seq, self.ties.consumers()[place]).then_some(place)
    }

    pub fn member_at(&self, place: usize) -> Option<ConsumerKey> {
        self.ties.consumers().get(place).copied()
    }

    /// Returns whether the key had a tie.
    pub fn untie(&mut self, key: &[u8]) -> bool {
        let hash = Ties::hash(key);
        self.ties.place_of(hash).inspect(|_| self.change(TieChange::Untie(hash))).is_some()
    }

    /// Ties the key to the member with the fewest keys, of those with credit and the highest priority. Its holder counts
    /// as having credit, or a busy consumer would lose every key to one that joins.
    fn tie(
        &mut self,
        key: &[u8],
        asker: ConsumerKey,
        consumers: &Consumers,
        can_take: impl Fn(ConsumerKey) -> bool,
    ) -> usize {
        let holder = self.holds.of(key).filter(|hold| hold.unsettled > 0).and_then(|hold| hold.holder);
        let preference = |(place, &member): (usize, &ConsumerKey)| {
            let consumer = consumers.get(&member).filter(|it| it.credit() > 0 || holder == Some(member))?;
            let order = (Reverse(consumer.consumption.priority), self.ties.count_of(place));
            can_take(member).then_some((order, holder != Some(member), member != asker, place))
        };
        let best = self.ties.consumers().iter().enumerate().filter_map(preference).min();
        let place = best.map_or_else(|| self.place_of(asker), |(.., place)| place);
        self.change(TieChange::Tie(Ties::hash(key), place as u32));
        let most = if self.ties_in_group < TIES_PER_GROUP { TIES_PER_QUEUE } else { TIES_IN_ANY_QUEUE };
        if self.ties.count() >= most && !self.ties.is_full() {
            self.change(TieChange::Full);
        }
        place
    }

    fn change(&mut self, change: TieChange) {
        self.ties.apply(&change);
        self.changes.push(change);
    }
}
