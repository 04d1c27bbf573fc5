//! Finds the keys that hold a queue up, for `describe` and the console.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::gate::Gate;
use crate::dispatch::consumer::Consumers;
use crate::keys::Key;
use crate::limits::{KEY_BYTES, REPORTED_KEY_CHARACTERS, REPORTED_KEY_SEARCH, REPORTED_KEYS};
use crate::queue::Queue;
use crate::stats::BlockingKey;

/// It runs under the group's lock, so besides the `parked` keys it looks only at those of the oldest unsettled and
/// delayed messages.
pub(super) fn report(gate: &Gate, parked: Vec<&Key>, queue: &Queue, consumers: &Consumers) -> Vec<BlockingKey> {
    let mut oldest_unsettled = BTreeMap::new();
    for (seq, key) in gate.holds.unsettled().take(REPORTED_KEY_SEARCH) {
        oldest_unsettled.entry(key).or_insert(Some(seq));
    }
    for key in gate.holds.delayed().take(REPORTED_KEY_SEARCH).chain(parked) {
        oldest_unsettled.entry(key).or_insert(None);
    }
    let counts = |key: &Key| gate.holds.of(key).map_or((0, 0), |hold| (hold.unsettled, hold.delayed.len() as u64));
    let with_waiting = |(key, oldest): (&'_ Key, _)| {
        let waiting = queue.keys().groups.find(key)?.messages.checked_sub(counts(key).0 + counts(key).1)?;
        (waiting > 0).then(|| (Reverse(waiting), key.clone(), oldest))
    };
    let mut found = Vec::from_iter(oldest_unsettled.into_iter().filter_map(with_waiting));
    found.sort_unstable();
    found.truncate(REPORTED_KEYS);
    let mut takers = consumers.iter().filter(|(_, it)| !it.consumption.browse && !it.cancelled).map(|(&key, _)| key);
    let lone = takers.next().filter(|_| takers.next().is_none());
    let describe = |(Reverse(waiting), key, oldest): (Reverse<u64>, Key, Option<u64>)| {
        let hold = gate.holds.of(&key);
        let holder = gate.holds.holder_of(&key);
        BlockingKey {
            key: as_text(&key),
            consumer: holder.or_else(|| gate.member_at(gate.owner(&key, |_| true)?)).or(lone),
            waiting,
            unacknowledged: hold.map_or(0, |hold| hold.unsettled),
            delayed: hold.map_or(0, |hold| hold.delayed.len() as u64),
            held_since_unix_ms: holder
                .and_then(|holder| Some(consumers.get(&holder)?.held.within(oldest?..oldest? + 1).next()?.1)),
        }
    };
    found.into_iter().map(describe).collect()
}

fn as_text(key: &[u8]) -> String {
    // A long key may have been cut within a character.
    let is_text = str::from_utf8(key).err().is_none_or(|error| error.error_len().is_none() && key.len() == KEY_BYTES);
    let mut text = if is_text {
        String::from_utf8_lossy(key).into_owned()
    } else {
        key.iter().map(|byte| format!("{byte:02x}")).collect()
    };
    if let Some((cut, _)) = text.char_indices().nth(REPORTED_KEY_CHARACTERS) {
        text.replace_range(cut.., "…");
    }
    text
}
