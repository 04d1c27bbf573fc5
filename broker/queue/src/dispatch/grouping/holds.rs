//! What blocks each key: its unsettled messages, and its delayed ones.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::ops::Range;

use hashbrown::HashMap;

use super::recent::Recent;
use crate::command::Seq;
use crate::dispatch::consumer::ConsumerKey;
use crate::dispatch::order::{Search, Unfinished, rank_of};
use crate::keys::Key;
use crate::ranges::{ALL, at_most, length};
use crate::seq_set::SeqSet;

/// What one message takes in a tree.
const MESSAGE_BYTES: u64 = 48;
/// The first node of a key's set of delayed messages.
const SET_BYTES: usize = 112;

#[derive(Debug, Default)]
pub(super) struct Holds {
    by_key: HashMap<Key, Hold>,
    /// The messages that consumers hold, or whose settlement is not yet applied.
    unsettled: BTreeMap<Seq, Key>,
    /// Further such messages, which are in neither map yet. Each is with its key's owner, so only sending to owners may
    /// go on without [`Self::index_recent`].
    recent: Recent,
    /// Some of all those, each after the number of the entry that settles them.
    settling: VecDeque<(u64, Range<Seq>)>,
    /// Each with its rank.
    delayed: BTreeMap<Seq, (Key, u64)>,
    /// Those ranks are by priority.
    has_priorities: bool,
    /// Delayed messages that have yet to be added there. A new leader may find millions.
    unindexed: SeqSet,
}

#[derive(Debug, Default)]
pub(super) struct Hold {
    pub unsettled: u64,
    /// It is `None` although some are unsettled if a pod came back late, and two consumers have some.
    holder: Option<ConsumerKey>,
    /// Their ranks. A message waits for those that go before it.
    pub delayed: BTreeSet<u64>,
    /// A search has found the key blocked, and has to hear when that changes.
    is_awaited: bool,
}

impl Holds {
    pub fn new(delayed: SeqSet) -> Self {
        Self { unindexed: delayed, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty() && self.recent.is_empty()
    }

    pub fn is_settling(&self) -> bool {
        !self.settling.is_empty()
    }

    pub fn footprint_bytes(&self) -> u64 {
        let keys =
            self.by_key.len() * 2 * size_of::<(Key, Hold)>() + self.by_key.len().min(self.delayed.len()) * SET_BYTES;
        keys as u64 + (self.unsettled.len() + self.delayed.len()) as u64 * MESSAGE_BYTES + self.recent.footprint_bytes()
    }

    pub fn of(&self, key: &[u8]) -> Option<&Hold> {
        self.by_key.get(key)
    }

    pub fn holder_of(&self, key: &[u8]) -> Option<ConsumerKey> {
        self.of(key).filter(|hold| hold.unsettled > 0)?.holder
    }

    /// Has the key reported once it loses its holder.
    pub fn note_awaited(&mut self, key: &[u8]) {
        self.by_key.get_mut(key).into_iter().for_each(|hold| hold.is_awaited = true);
    }

    /// Oldest first.
    pub fn unsettled(&self) -> impl Iterator<Item = (Seq, &Key)> {
        self.unsettled.iter().map(|(&seq, key)| (seq, key))
    }

    /// The key of each delayed message, oldest first.
    pub fn delayed(&self) -> impl Iterator<Item = &Key> {
        self.delayed.values().map(|(key, _)| key)
    }

    /// Whether the consumer may be sent this message now. If not, the key is reported once that may have changed.
    #[inline]
    pub fn allows(&mut self, key: &[u8], rank: u64, consumer: ConsumerKey) -> bool {
        let Some(hold) = self.by_key.get_mut(key) else { return true };
        let is_held = hold.unsettled > 0 && hold.holder != Some(consumer);
        let is_blocked = is_held || hold.delayed.first().is_some_and(|&first| first < rank);
        hold.is_awaited |= is_blocked;
        !is_blocked
    }

    pub fn note_held(&mut self, key: Key, seq: Seq, consumer: ConsumerKey) {
        if self.unsettled.insert(seq, key.clone()).is_none() {
            let hold = self.by_key.entry(key).or_default();
            hold.holder = Some(consumer).filter(|_| hold.unsettled == 0 || hold.holder == Some(consumer));
            hold.unsettled += 1;
        }
    }

    #[inline]
    pub fn note_held_by_owner(&mut self, key: Key, seq: Seq, owner: ConsumerKey) {
        while !self.recent.has_room_for(seq) {
            self.index_first_recent();
        }
        self.recent.push(seq, (key, owner));
    }

    /// Call it before a tie changes, and before asking about a key for anyone but its owner.
    pub fn index_recent(&mut self) {
        while !self.recent.is_empty() {
            self.index_first_recent();
        }
    }

    fn index_first_recent(&mut self) {
        let (seq, (key, owner)) = self.recent.pop_first().expect("the first is unsettled");
        self.note_held(key, seq, owner);
    }

    pub fn note_settling(&mut self, messages: Range<Seq>, entry: u64) {
        if !self.unsettled.is_empty() || !self.recent.is_empty() {
            self.settling.push_back((entry, messages));
        }
    }

    /// Returns the awaited keys that have lost their holders.
    pub fn note_applied(&mut self, is_applied: impl Fn(u64) -> bool) -> Vec<Key> {
        let mut freed = Vec::new();
        while let Some((_, messages)) = self.settling.pop_front_if(|(entry, _)| is_applied(*entry)) {
            self.recent.remove(&messages);
            for (_, key) in self.unsettled.extract_if(messages, |_, _| true) {
                let loses_holder = |hold: &mut Hold| {
                    hold.unsettled -= 1;
                    hold.unsettled == 0
                };
                change(&mut self.by_key, key, &mut freed, loses_holder);
            }
        }
        freed
    }

    pub fn note_delayed(&mut self, messages: Range<Seq>) {
        self.unindexed.insert(messages);
    }

    /// Returns the awaited keys that have fewer delayed messages now.
    pub fn note_not_delayed(&mut self, span: &Range<Seq>) -> Vec<Key> {
        let mut freed = Vec::new();
        self.unindexed.remove(span.clone());
        for (_, (key, rank)) in self.delayed.extract_if(span.clone(), |_, _| true) {
            change(&mut self.by_key, key, &mut freed, |hold| hold.delayed.remove(&rank));
        }
        freed
    }

    /// This has to finish before [`Self::allows`] can answer.
    pub fn index_delays(&mut self, search: &mut Search) -> Result<(), Unfinished> {
        if mem::replace(&mut self.has_priorities, search.queue.settings.priorities) != self.has_priorities
            && !self.delayed.is_empty()
        {
            // A change of settings has every key routed again, so no one has to hear of these.
            self.note_not_delayed(&ALL);
            self.unindexed = search.queue.delayed().clone();
        }
        while let Some(first) = self.unindexed.first() {
            let part = at_most(&first, search.steps.max(1));
            self.unindexed.remove(part.clone());
            for (seq, keyed) in search.queue.keys().groups.within(part.clone()) {
                let rank = rank_of(search.queue, seq);
                self.delayed.insert(seq, (keyed.key.clone(), rank));
                self.by_key.entry(keyed.key.clone()).or_default().delayed.insert(rank);
            }
            search.spend(length(&part))?;
        }
        Ok(())
    }
}

/// `may_unblock` changes the key's hold, and says whether that may let a message go.
fn change(
    by_key: &mut HashMap<Key, Hold>,
    key: Key,
    freed: &mut Vec<Key>,
    may_unblock: impl FnOnce(&mut Hold) -> bool,
) {
    let hashbrown::hash_map::EntryRef::Occupied(mut entry) = by_key.entry_ref(&key) else { return };
    let is_freed = may_unblock(entry.get_mut()) && mem::take(&mut entry.get_mut().is_awaited);
    if entry.get().unsettled == 0 && entry.get().delayed.is_empty() {
        entry.remove();
        shrink_if_sparse(by_key);
    }
    freed.extend(is_freed.then_some(key));
}

/// Gives back the memory of a map that has lost most of its keys.
pub(super) fn shrink_if_sparse<V>(map: &mut HashMap<Key, V>) {
    const KEPT_CAPACITY: usize = 1 << 10;
    if map.capacity() > KEPT_CAPACITY.max(8 * map.len()) {
        map.shrink_to(2 * map.len());
    }
}
