//! Finds messages for consumers that have no filter, looking at each message once.
//!
//! ```text
//! unseen ─▶ the asker, if it may have the message
//!    └────▶ parked under its key ─┬─▶ in line for its owner ─▶ the owner
//!                 ▲               └─▶ blocked ─┐
//!                 └──────── unrouted ◀─────────┘
//! ```
//!
//! A member takes its parked keys by deficit round robin: oldest message first, but only [`KEY_TURN_MESSAGES`] of one
//! key in a round. So a key with a long backlog delays its owner's other keys by no more than that.
//!
//! Parked ranks are not removed when their messages expire or are purged. They are skipped when they come up.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::Range;

use hashbrown::HashMap;

use super::gate::Gate;
use super::holds::shrink_if_sparse;
use crate::command::Seq;
use crate::dispatch::consumer::{ConsumerKey, Consumers};
use crate::dispatch::order::{Search, Unfinished, View, lane_end, message_of};
use crate::keys::Key;
use crate::limits::{KEY_TURN_MESSAGES, REPORTED_KEY_SEARCH, SEARCH_STEP_MESSAGES, STALE_RANKS};
use crate::queue::Queue;
use crate::seq_set::SeqSet;

/// A key's entry in a line, and the least that its ranks take.
const KEY_BYTES: usize = 128;

#[derive(Debug, Default)]
pub(super) struct Parking {
    /// The messages that no search has come to.
    unseen: View,
    /// The messages that the queue had before are among those.
    has_begun: bool,
    keys: HashMap<Key, Parked>,
    /// By the members' places.
    lines: Vec<Line>,
    /// The lines from before the keys were last spread, which are emptied in steps.
    old_lines: Vec<Line>,
    /// Keys that have to be routed again, by first rank and ticket.
    unrouted: BTreeMap<(u64, u64), Key>,
    last_ticket: u64,
    ranks: u64,
    /// The last choice was the first key of the asker's line.
    chose_parked: bool,
}

#[derive(Debug, Default)]
struct Parked {
    /// Ascending, and never empty.
    ranks: VecDeque<u64>,
    /// Only the entry with this ticket, in a line or among the unrouted, counts. A blocked key has none.
    ticket: Option<u64>,
    /// How many of its messages were dispatched in this round.
    served: u64,
}

#[derive(Debug, Default)]
struct Line {
    turns: BTreeMap<Turn, Key>,
    round: u64,
    /// A key has used up its turn, so the member now looks for a later message, which may have no key or a new one.
    looks_ahead: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    /// Priorities come before rounds.
    lane_end: u64,
    round: u64,
    rank: u64,
    ticket: u64,
}

/// One consumer's search.
struct Asking<'a> {
    gate: &'a mut Gate,
    asker: ConsumerKey,
    place: usize,
    consumers: &'a Consumers,
    waiting: &'a SeqSet,
}

impl Asking<'_> {
    fn route(&mut self, key: &[u8], rank: u64) -> Option<usize> {
        self.gate.route((key, rank), self.asker, self.consumers, |_| true)
    }
}

impl Parking {
    pub fn new(places: usize) -> Self {
        let mut parking = Self::default();

        parking.note_spread(places);
        parking
    }

    pub fn footprint_bytes(&self) -> u64 {
        let keys = self.keys.len() * (2 * size_of::<(Key, Parked)>() + KEY_BYTES);
        keys as u64 + self.ranks * size_of::<u64>() as u64 * 3 / 2
    }

    pub fn key_count(&self) -> u64 {
        self.keys.len() as u64
    }

    /// Some of the keys that are first in line.
    pub fn first_keys(&self) -> impl Iterator<Item = &Key> {
        self.lines.iter().flat_map(|line| line.turns.values().take(REPORTED_KEY_SEARCH / self.lines.len()))
    }

    pub fn note_waiting(&mut self, messages: Range<Seq>) {
        if self.has_begun {
            self.unseen.add(messages);
        }
    }

    pub fn note_spread(&mut self, places: usize) {
        self.old_lines.extend(self.lines.drain(..).filter(|line| !line.turns.is_empty()));
        self.lines.resize_with(places, Line::default);
    }

    /// The first unseen ranks, unless any key is parked.
    pub fn head(&mut self, waiting: &SeqSet, search: &mut Search) -> Result<Option<Range<u64>>, Unfinished> {
        if !self.keys.is_empty() {
            return Ok(None);
        }
        self.arrange_unseen(search.queue);
        self.unseen.first(waiting, SEARCH_STEP_MESSAGES, search)
    }

    /// Records that these of the ranks from [`Self::head`] were dispatched.
    pub fn note_given(&mut self, ranks: Range<u64>) {
        self.unseen.remove(ranks);
    }

    pub fn choose(
        &mut self,
        gate: &mut Gate,
        asker: ConsumerKey,
        consumers: &Consumers,
        waiting: &SeqSet,
        most: u64,
        search: &mut Search,
    ) -> Result<Option<Range<u64>>, Unfinished> {
        if self.ranks > 2 * waiting.count() + STALE_RANKS {
            *self = Self::new(self.lines.len());
        }
        self.empty_old_lines(search)?;
        self.arrange_unseen(search.queue);
        let asking = &mut Asking { place: gate.place_of(asker), gate, asker, consumers, waiting };
        loop {
            let own = self.first_in_line(asking, search)?;
            // A returned message is unseen again, and has to be parked before a later one of its key goes.
            let before =
                own.map_or(u64::MAX, |rank| if self.lines[asking.place].looks_ahead { lane_end(rank) } else { rank });
            let unrouted = self.unrouted.first_key_value().map_or(u64::MAX, |(&(rank, _), _)| rank);
            match self.unseen.first_before(before.min(unrouted), waiting, SEARCH_STEP_MESSAGES, search)? {
                Some(ranks) => {
                    if let Some(taken) = self.take_or_park(ranks, most, asking, search)? {
                        self.chose_parked = false;
                        return Ok(Some(taken));
                    }
                }
                None if unrouted < before => self.route_first(asking, search)?,
                None => {
                    self.chose_parked = true;
                    return Ok(own.map(|rank| rank..rank + 1));
                }
            }
        }
    }

    pub fn note_dispatched(&mut self, place: usize, ranks: &Range<u64>, ends_tie: bool) {
        let is_shared = self.lines.len() > 1;
        let line = &mut self.lines[place];
        line.looks_ahead = false;
        // An unseen rank may be parked as well, if its message was claimed and came back.
        self.unseen.remove(ranks.clone());
        let Some((turn, key)) = mem::take(&mut self.chose_parked).then(|| line.turns.pop_first()).flatten() else {
            return;
        };
        let parked = self.keys.get_mut(&key).expect("the choice has checked the key");
        parked.ranks.pop_front();
        (self.ranks, parked.served, line.round) = (self.ranks - 1, (parked.served + 1) % KEY_TURN_MESSAGES, turn.round);
        // A lone consumer gets its messages in order of arrival.
        line.looks_ahead = parked.served == 0 && is_shared;
        match parked.ranks.front() {
            None => self.forget(&key),
            Some(_) if ends_tie => self.route_later(key),
            Some(&rank) => {
                let round = turn.round + u64::from(line.looks_ahead);
                line.turns.insert(Turn { lane_end: lane_end(rank), round, rank, ..turn }, key);
            }
        }
    }

    fn arrange_unseen(&mut self, queue: &Queue) {
        if !mem::replace(&mut self.has_begun, true) {
            self.unseen.add(queue.backlog.span());
        }
        self.unseen.arrange(queue, false);
    }

    /// Returns the leading ranks if the asker may have them, and otherwise parks those before the first that it may.
    fn take_or_park(
        &mut self,
        ranks: Range<u64>,
        most: u64,
        asking: &mut Asking,
        search: &mut Search,
    ) -> Result<Option<Range<u64>>, Unfinished> {
        let mut taken = ranks.start..ranks.start;
        for rank in ranks.clone() {
            let keyed = search.queue.keys().groups.of(message_of(rank));
            let is_parked = keyed.is_some_and(|it| self.keys.get(it.key).is_some_and(|parked| parked.ranks[0] <= rank));
            let place = match keyed {
                None => Some(asking.place),
                Some(_) if is_parked => None,
                Some(keyed) => asking.route(keyed.key, rank),
            };
            // A message that goes before those that are parked is parked too, so that its key stays in one place.
            match keyed.filter(|it| place != Some(asking.place) || self.keys.contains_key(it.key)) {
                Some(_) if !taken.is_empty() => break,
                Some(keyed) => {
                    self.park(keyed.key, rank, (!is_parked).then_some(place));
                    taken = rank + 1..rank + 1;
                    search.steps = search.steps.saturating_sub(1);
                    if place == Some(asking.place) {
                        break;
                    }
                }
                None => {
                    taken.end += 1;
                    if taken.end - taken.start == most || keyed.is_some_and(|it| it.ends_group) {
                        break;
                    }
                }
            }
        }
        self.unseen.remove(ranks.start..taken.start);
        if taken.is_empty() { search.spend(0).map(|()| None) } else { Ok(Some(taken)) }
    }

    /// `route` is given if the rank becomes its key's first.
    fn park(&mut self, key: &Key, rank: u64, route: Option<Option<usize>>) {
        let ranks = &mut self.keys.entry(key.clone()).or_default().ranks;
        let at = if ranks.back() < Some(&rank) { Err(ranks.len()) } else { ranks.binary_search(&rank) };
        if let Err(at) = at {
            ranks.insert(at, rank);
            self.ranks += 1;
        }
        route.into_iter().for_each(|place| self.line_up(key.clone(), place));
    }

    /// Puts a parked key in line for the member at `place`, or with `None` leaves it blocked.
    fn line_up(&mut self, key: Key, place: Option<usize>) {
        let Some((rank, ticket)) = self.give_ticket(&key, place.is_some()).filter(|_| place.is_some()) else { return };
        let round_ahead = u64::from(self.lines.len() > 1);
        let line = &mut self.lines[place.unwrap_or(0)];
        // A member without credit never comes to its void entries.
        if line.turns.len() > 2 * self.keys.len() + STALE_RANKS as usize {
            line.turns.retain(|turn, key| self.keys.get(key).is_some_and(|it| it.ticket == Some(turn.ticket)));
        }
        line.turns.insert(Turn { lane_end: lane_end(rank), round: line.round + round_ahead, rank, ticket }, key);
    }

    /// Does nothing unless the key is parked.
    pub fn route_later(&mut self, key: Key) {
        let first = self.give_ticket(&key, true);
        self.unrouted.extend(first.map(|first| (first, key)));
    }

    /// Voids the key's ticket, and may give it another. Returns its first rank, and that ticket.
    fn give_ticket(&mut self, key: &Key, is_valid: bool) -> Option<(u64, u64)> {
        let parked = self.keys.get_mut(key)?;
        self.last_ticket += 1;
        parked.ticket = is_valid.then_some(self.last_ticket);
        Some((parked.ranks[0], self.last_ticket))
    }

    /// The first rank of the first key in the asker's line that it may still have.
    fn first_in_line(&mut self, asking: &mut Asking, search: &mut Search) -> Result<Option<u64>, Unfinished> {
        while let Some((turn, key)) = self.lines[asking.place].turns.first_key_value() {
            let (turn, key) = (*turn, key.clone());
            let first = self.first_waiting(&key, turn.ticket, asking.waiting, search)?;
            let route = first.map(|rank| asking.route(&key, rank));
            if route == Some(Some(asking.place)) {
                return Ok(first);
            }
            self.lines[asking.place].turns.pop_first();
            route.into_iter().for_each(|place| self.line_up(key.clone(), place));
            search.spend(1)?;
        }
        Ok(None)
    }

    fn route_first(&mut self, asking: &mut Asking, search: &mut Search) -> Result<(), Unfinished> {
        let Some((&(_, ticket), key)) = self.unrouted.first_key_value() else { return Ok(()) };
        let key = key.clone();
        if let Some(rank) = self.first_waiting(&key, ticket, asking.waiting, search)? {
            self.line_up(key.clone(), asking.route(&key, rank));
        }
        self.unrouted.pop_first();
        search.spend(1)
    }

    /// The key's first rank whose message still waits. `None` if there is none, or if the ticket is void.
    fn first_waiting(
        &mut self,
        key: &Key,
        ticket: u64,
        waiting: &SeqSet,
        search: &mut Search,
    ) -> Result<Option<u64>, Unfinished> {
        let Some(parked) = self.keys.get_mut(key).filter(|parked| parked.ticket == Some(ticket)) else {
            return Ok(None);
        };
        while !waiting.contains(message_of(parked.ranks[0])) {
            self.ranks -= 1;
            if parked.ranks.len() == 1 {
                self.forget(key);
                return Ok(None);
            }
            parked.ranks.pop_front();
            search.spend(1)?;
        }
        Ok(Some(parked.ranks[0]))
    }

    fn empty_old_lines(&mut self, search: &mut Search) -> Result<(), Unfinished> {
        while let Some(line) = self.old_lines.last_mut() {
            match line.turns.pop_first() {
                None => _ = self.old_lines.pop(),
                Some((turn, key)) if self.keys.get(&key).is_some_and(|it| it.ticket == Some(turn.ticket)) => {
                    self.route_later(key)
                }
                Some(_) => {}
            }
            search.spend(1)?;
        }
        Ok(())
    }

    fn forget(&mut self, key: &Key) {
        self.keys.remove(key);
        shrink_if_sparse(&mut self.keys);
    }
}
