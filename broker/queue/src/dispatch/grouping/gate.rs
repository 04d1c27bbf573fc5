//! Decides which consumer a key goes to.

use std::cmp::Reverse;

use super::holds::Holds;

use crate::dispatch::consumer::{Consumer, ConsumerKey, Consumers};
use crate::keys::{TieChange, Ties};
use crate::limits::{TIE_CANDIDATES, TIES_IN_ANY_QUEUE, TIES_PER_GROUP, TIES_PER_QUEUE};

/// A member's *place* is its position in [`Ties::consumers`]. Unless there are several, whoever asks has place 0.
#[derive(Debug)]
pub(super) struct Gate {
    pub holds: Holds,
    /// Ahead of the state's by `changes`, and by those that are on their way to the log.
    ties: Ties,
    pub changes: Vec<TieChange>,
    pub ties_in_group: u64,
    /// The queue has a TTL of 0, so a message cannot wait for its owner.
    pub keeps_nothing: bool,
    /// The places, by falling priority, and how many have the highest.
    by_priority: Vec<usize>,
    highest: usize,
    /// Where among those the candidates for the next tie begin.
    next_candidate: usize,
}

impl Gate {
    pub fn new(ties: Ties, holds: Holds) -> Self {
        Self {
            holds,
            ties,
            changes: Vec::new(),
            ties_in_group: 0,
            keeps_nothing: false,
            by_priority: Vec::new(),
            highest: 0,
            next_candidate: 0,
        }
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
        let priority = |&place: &usize| Reverse(consumers[&members[place]].consumption.priority);
        self.by_priority = Vec::from_iter(0..members.len());
        self.by_priority.sort_by_key(priority);
        self.highest = self.by_priority.partition_point(|place| priority(place) == priority(&self.by_priority[0]));
        let has_changed = members != self.ties.consumers();
        if has_changed {
            self.changes.clear();
            self.change(TieChange::Spread(members));
        }
        has_changed
    }

    /// The member that the key stays with, if that is decided. `can_take` says who could use the message at hand.
    #[inline]
    pub fn owner(&self, key: &[u8], can_take: impl Fn(ConsumerKey) -> bool) -> Option<usize> {
        let (members, hash) = (self.ties.consumers(), Ties::hash(key));
        match self.ties.place_of(hash) {
            Some(place) => can_take(members[place]).then_some(place),
            None if self.ties.is_full() => {
                let (before, from) = self.by_priority.split_at(hash.checked_rem(self.highest as u64)? as usize);
                let (highest, lower) = from.split_at(self.highest - before.len());
                highest.iter().chain(before).chain(lower).copied().find(|&place| can_take(members[place]))
            }
            None => None,
        }
    }

    /// The place of the member that may have this message, or `None` if it is blocked. A key without an owner is tied.
    /// The asker has credit, and can take the message.
    #[inline]
    pub fn route(
        &mut self,
        (key, rank): (&[u8], u64),
        asker: ConsumerKey,
        consumers: &Consumers,
        can_take: impl Fn(ConsumerKey) -> bool,
    ) -> Option<usize> {
        if self.ties.consumers().is_empty() {
            return self.holds.allows(key, rank, asker).then_some(0);
        }
        // Rather than lose the message, the tie goes to the holder, or else to whoever has credit.
        let holder = self.keeps_nothing.then(|| self.holds.holder_of(key));
        let has_credit = |member| consumers.get(&member).is_some_and(|it| it.credit() > 0);
        let is_ready =
            |member| holder.is_none_or(|holder| holder.map_or_else(|| has_credit(member), |it| it == member));
        let can_take = |member| can_take(member) && is_ready(member);
        let place = (self.owner(key, can_take).or_else(|| self.busy_holder(key, consumers)))
            .unwrap_or_else(|| self.tie(key, asker, consumers, can_take));
        self.holds.allows(key, rank, self.ties.consumers()[place]).then_some(place)
    }

    pub fn member_at(&self, place: usize) -> Option<ConsumerKey> {
        self.ties.consumers().get(place).copied()
    }

    /// Returns whether the key had a tie.
    pub fn untie(&mut self, key: &[u8]) -> bool {
        let hash = Ties::hash(key);
        self.ties.place_of(hash).inspect(|_| self.change(TieChange::Untie(hash))).is_some()
    }

    /// A key is not tied while its holder has no credit, or a busy consumer would lose every key to one that joins. It is
    /// routed again when the holder asks for it, or has settled it.
    fn busy_holder(&mut self, key: &[u8], consumers: &Consumers) -> Option<usize> {
        let holder =
            self.holds.holder_of(key).filter(|holder| consumers.get(holder).is_some_and(|it| it.credit() == 0))?;
        self.ties.consumers().binary_search(&holder).ok().inspect(|_| self.holds.note_awaited(key))
    }

    /// Ties the key to the member with the fewest keys, of those with credit and the highest priority. Its holder wins a draw.
    fn tie(
        &mut self,
        key: &[u8],
        asker: ConsumerKey,
        consumers: &Consumers,
        can_take: impl Fn(ConsumerKey) -> bool,
    ) -> usize {
        let holder = self.holds.holder_of(key);
        let preference = |place: usize| {
            let member = self.member_at(place)?;
            let consumer = consumers.get(&member).filter(|it| it.credit() > 0)?;
            let order = (Reverse(consumer.consumption.priority), self.ties.count_of(place));
            can_take(member).then_some((order, holder != Some(member), member != asker, place))
        };
        let (before, from) = self.by_priority.split_at(self.next_candidate % self.by_priority.len().max(1));
        let candidates = from.iter().chain(before).take(TIE_CANDIDATES).copied();
        let best = candidates
            .chain(holder.into_iter().chain([asker]).map(|it| self.place_of(it)))
            .filter_map(preference)
            .min();
        self.next_candidate = before.len() + TIE_CANDIDATES;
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
