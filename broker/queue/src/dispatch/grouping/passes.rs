//! Finds messages for consumers while any has a filter, so that what one passes over cannot simply be kept for another.
//! It also serves where too many keys would be parked, since it takes only a bit for each message and consumer.
//!
//! Each consumer goes through the messages that it wants by itself, in a *pass*. Once it has passed over a message, it
//! passes over the rest of that key too. When something may have become free it begins again, but only at the end of
//! its pass or after enough progress, so that beginning again costs no more than dispatching does.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;

use super::gate::Gate;
use crate::command::Seq;
use crate::dispatch::consumer::{ConsumerKey, Consumers};
use crate::dispatch::order::{Search, Unfinished, View, message_of};
use crate::limits::{PASSED_PER_DISPATCHED, SEARCH_STEP_MESSAGES, STALE_RANKS};
use crate::queue::Queue;
use crate::ranges::length;
use crate::seq_set::SeqSet;

#[derive(Debug, Default)]
pub(super) struct Passes {
    by_consumer: BTreeMap<ConsumerKey, Pass>,
    /// Rises whenever messages stop waiting.
    changes: u64,
}

#[derive(Debug, Default)]
struct Pass {
    /// What a consumer without a filter has yet to come to. One with a filter has its own view.
    ahead: Option<View>,
    passed: View,
    /// The numbers of the keys of those.
    skipped_keys: SeqSet,
    /// A key may have become free.
    is_due: bool,
    /// It has passed over a message only because of an earlier one, which another consumer may take.
    is_behind: bool,
    changes_at_start: u64,
    dispatched: u64,
}

impl Passes {
    pub fn footprint_bytes(&self) -> u64 {
        self.by_consumer.values().map(|pass| pass.passed.footprint_bytes() + pass.skipped_keys.footprint_bytes()).sum()
    }

    pub fn has_passed_over(&self, consumer: ConsumerKey) -> bool {
        self.by_consumer.get(&consumer).is_some_and(|pass| pass.passed.count() > 0)
    }

    pub fn has_passed_over_any(&self) -> bool {
        self.by_consumer.values().any(|pass| pass.passed.count() > 0)
    }

    pub fn restart_all(&mut self, consumers: &mut Consumers) {
        self.by_consumer.retain(|key, _| consumers.contains_key(key));
        self.by_consumer.iter_mut().for_each(|(&key, pass)| pass.restart(key, consumers, self.changes));
    }

    pub fn note_waiting(&mut self, messages: &Range<Seq>) {
        self.by_consumer.values_mut().flat_map(|pass| &mut pass.ahead).for_each(|ahead| ahead.add(messages.clone()));
    }

    pub fn note_change(&mut self) {
        self.changes += 1;
    }

    pub fn note_unblocked(&mut self) {
        self.by_consumer.values_mut().for_each(|pass| pass.is_due = true);
    }

    /// A key's owner does not want these, so whoever left them to it may have them.
    pub fn note_unwanted(&mut self, queue: &Queue, messages: &SeqSet) {
        for pass in self.by_consumer.values_mut().filter(|pass| pass.passed.count() > 0) {
            pass.is_due |= messages.iter().flatten().any(|seq| pass.passed.has(queue, seq));
        }
    }

    /// Returns whether another consumer may have something to take now.
    pub fn note_dispatched(&mut self, asker: ConsumerKey, ranks: &Range<u64>, ends_tie: bool) -> bool {
        self.note_change();
        if ends_tie {
            self.note_unblocked();
        }
        if let Some(pass) = self.by_consumer.get_mut(&asker) {
            pass.dispatched += length(ranks);
            pass.ahead.iter_mut().for_each(|ahead| ahead.remove(ranks.clone()));
        }
        self.by_consumer.values().any(|pass| pass.is_behind)
    }

    pub fn choose(
        &mut self,
        gate: &mut Gate,
        asker: ConsumerKey,
        consumers: &mut Consumers,
        waiting: &SeqSet,
        most: u64,
        search: &mut Search,
    ) -> Result<Option<Range<u64>>, Unfinished> {
        let begin = || {
            let mut ahead = (!consumers[&asker].consumption.filtered).then(View::default);
            ahead.iter_mut().for_each(|ahead| ahead.add(search.queue.backlog.span()));
            Pass { ahead, ..Pass::default() }
        };
        let mut pass = self.by_consumer.remove(&asker).unwrap_or_else(begin);
        let chosen = self.go_on(&mut pass, gate, (asker, consumers), waiting, most, search);
        self.by_consumer.insert(asker, pass);
        chosen
    }

    fn go_on(
        &self,
        pass: &mut Pass,
        gate: &mut Gate,
        (asker, consumers): (ConsumerKey, &mut Consumers),
        waiting: &SeqSet,
        most: u64,
        search: &mut Search,
    ) -> Result<Option<Range<u64>>, Unfinished> {
        let queue = search.queue;
        loop {
            let consumer = consumers.get_mut(&asker).expect("a consumer asks");
            let next = match &mut pass.ahead {
                Some(ahead) => {
                    ahead.arrange(queue, false);
                    ahead.first(waiting, SEARCH_STEP_MESSAGES, search)?
                }
                None => consumer.first_wanted(waiting, SEARCH_STEP_MESSAGES, search)?,
            };
            let may_gain = pass.is_due || (pass.is_behind && pass.changes_at_start != self.changes);
            let is_affordable = pass.passed.count() <= pass.dispatched * PASSED_PER_DISPATCHED
                || (next.is_none() && !consumer.has_more_to_scan());
            if (may_gain && is_affordable) || pass.passed.count() > 2 * waiting.count() + STALE_RANKS {
                pass.restart(asker, consumers, self.changes);
                continue;
            }
            let Some(ranks) = next else { return Ok(None) };
            let mut taken = ranks.start..ranks.start;
            for rank in ranks.clone() {
                let seq = message_of(rank);
                let can_take = |other| {
                    let has_passed = || self.by_consumer.get(&other).is_some_and(|it| it.passed.has(queue, seq));
                    other == asker || consumers.get(&other).is_some_and(|it| it.may_want(queue, seq)) || has_passed()
                };
                let keyed = queue.keys().groups.of(seq);
                let skipped = keyed.filter(|keyed| {
                    let own_place = gate.place_of(asker);
                    let is_anothers = gate.owner(keyed.key, can_take).is_some_and(|place| place != own_place);
                    // A blocked key is not routed, or it could change its owner again and again.
                    if is_anothers || !gate.holds.allows(keyed.key, rank, asker) {
                        return true;
                    }
                    let is_behind = pass.skipped_keys.contains(keyed.number.into());
                    pass.is_behind |= is_behind;
                    is_behind || gate.route((keyed.key, rank), asker, consumers, can_take) != Some(own_place)
                });
                match skipped.map(|keyed| u64::from(keyed.number)) {
                    Some(_) if !taken.is_empty() => break,
                    Some(number) => {
                        pass.skipped_keys.insert(number..number + 1);
                        taken = rank + 1..rank + 1;
                    }
                    None => taken.end += 1,
                }
                if length(&taken) == most || (!taken.is_empty() && keyed.is_some_and(|it| it.ends_group)) {
                    break;
                }
            }
            let passed = ranks.start..taken.start;
            pass.passed.add(passed.clone());
            pass.view(asker, consumers).remove(passed.clone());
            let spent = search.spend(length(&passed));
            if !taken.is_empty() {
                return Ok(Some(taken));
            }
            spent?;
        }
    }
}

impl Pass {
    fn view<'a>(&'a mut self, consumer: ConsumerKey, consumers: &'a mut Consumers) -> &'a mut View {
        match &mut self.ahead {
            Some(ahead) => ahead,
            None => &mut consumers.get_mut(&consumer).expect("only consumers have passes").wanted,
        }
    }

    fn restart(&mut self, consumer: ConsumerKey, consumers: &mut Consumers, changes: u64) {
        let passed = mem::take(&mut self.passed);
        *self = Self { ahead: self.ahead.take(), changes_at_start: changes, ..Self::default() };
        self.view(consumer, consumers).add_all(&passed);
    }
}
