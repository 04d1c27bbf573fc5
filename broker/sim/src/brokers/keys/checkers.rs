//! The promises of groups, deduplication and last values, each judged from the history alone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::history::{Absence, Feature, KeyHistory, Receipt};
use crate::verdict::{Verdict, all_of, demand};

/// How long a pod that is back in reach may take to pass on deliveries that were dispatched before it was missed.
const LATE_DELIVERY: Duration = Duration::from_millis(500);

/// Reports the first violation of each promise.
pub fn check(history: &KeyHistory) -> Verdict {
    let checkers = [
        one_consumer_holds_a_key,
        a_key_goes_out_in_order,
        every_grouped_message_is_delivered,
        each_id_is_stored_once,
        no_confirmed_id_is_lost,
        no_replaced_value_waits,
        no_reader_goes_back,
        the_last_values_are_kept,
    ];
    all_of(checkers.map(|checker| checker(history)))
}

/// A dead connection needs no excuse, since its client learns of that at once, and holds nothing from then on.
fn one_consumer_holds_a_key(history: &KeyHistory) -> Verdict {
    for (position, first) in history.receipts.iter().enumerate() {
        let meanwhile = history.receipts[position + 1..].iter().take_while(|it| it.held.start < first.held.end);
        for second in meanwhile.filter(|it| it.consumer != first.consumer) {
            demand!(
                !history.share_key(first.message, second.message)
                    || was_taken_back(history, first, second)
                    || was_taken_back(history, second, first),
                "two consumers held messages of one key: {first:?} and {second:?}"
            );
        }
    }
    Ok(())
}

/// Whether `stale` can have been dispatched before an absence of its pod, and `fresh` came after the grace period.
///
/// That the leader then began again at the key's first message is left to [`a_key_goes_out_in_order`].
fn was_taken_back(history: &KeyHistory, stale: &Receipt, fresh: &Receipt) -> bool {
    let dispatched_from = stale.credited_at.max(history.sent[stale.message].sent_at);
    history.absences.iter().any(|Absence { node, time }| {
        *node == stale.node
            && dispatched_from <= time.end
            && stale.held.start <= time.end + LATE_DELIVERY
            && time.start <= fresh.held.start
    })
}

/// When a message arrives, each earlier one of its key has been accepted, or is with the same consumer. No fault is an
/// excuse. A message that the consumer gave back still counts as with it for what it had given credit for by then.
fn a_key_goes_out_in_order(history: &KeyHistory) -> Verdict {
    let mut stored: BTreeSet<_> = history.confirmed(Feature::Groups).map(|(number, _)| number).collect();
    stored.extend(history.receipts.iter().map(|receipt| receipt.message));
    let mut so_far: BTreeMap<usize, Vec<&Receipt>> = BTreeMap::new();
    for receipt in &history.receipts {
        let makes_way = |earlier: &&Receipt| {
            (earlier.is_accepted && earlier.held.end <= receipt.held.start)
                || (earlier.consumer == receipt.consumer && earlier.held.end >= receipt.credited_at)
        };
        for &earlier in stored.range(..receipt.message) {
            if history.share_key(earlier, receipt.message) && history.precedes(earlier, receipt.message) {
                let receipts = so_far.entry(earlier).or_default();
                demand!(
                    receipts.iter().any(makes_way),
                    "a key went out of order: {receipt:?} overtook message {earlier}, which had gone to {receipts:?}"
                );
            }
        }
        so_far.entry(receipt.message).or_default().push(receipt);
    }
    Ok(())
}

fn every_grouped_message_is_delivered(history: &KeyHistory) -> Verdict {
    let lost = history.first_unaccepted();
    demand!(lost.is_none(), "confirmed, and never accepted from the grouped queue: message {lost:?}");
    Ok(())
}

/// A redelivery has the same number. A second copy has that of the resend.
fn each_id_is_stored_once(history: &KeyHistory) -> Verdict {
    let mut copies = BTreeMap::new();
    for &number in history.deduplicated.iter().filter(|&&number| history.is_promised(number)) {
        let other = copies.insert(history.sent[number].id, number);
        demand!(other.is_none(), "one id was stored twice: as message {other:?}, and as message {number}");
    }
    Ok(())
}

fn no_confirmed_id_is_lost(history: &KeyHistory) -> Verdict {
    let lost = history.first_undelivered_id();
    demand!(lost.is_none(), "confirmed, and never delivered from the deduplicated queue: the id {lost:?}");
    Ok(())
}

/// A reader may get two values of a key, but not one whose successor was stored before the reader began.
fn no_replaced_value_waits(history: &KeyHistory) -> Verdict {
    let confirms = history.sent_to(Feature::LastValues).filter_map(|(number, sent)| Some((number, sent.confirmed_at?)));
    let sightings = history.readings.iter().flat_map(|reading| reading.seen.iter().copied());
    let stored_by: Vec<_> = confirms.chain(sightings).collect();
    for reading in &history.readings {
        let known: BTreeSet<_> = stored_by.iter().filter(|(_, at)| *at < reading.began_at).map(|it| it.0).collect();
        for (position, &(old, at)) in reading.seen.iter().enumerate() {
            let is_newer = |new: usize| {
                history.precedes(old, new) || (new != old && reading.seen[position..].iter().any(|it| it.0 == new))
            };
            let new = known.iter().find(|&&new| history.share_key(old, new) && is_newer(new));
            demand!(new.is_none(), "two values of one key waited: message {old} was read at {at:?}, despite {new:?}");
        }
    }
    let left = history.last_values.as_deref().unwrap_or_default();
    for (position, &old) in left.iter().enumerate() {
        let new = left[position + 1..].iter().find(|&&new| history.share_key(old, new));
        demand!(new.is_none(), "two values of one key were left in the end: messages {old} and {new:?}");
    }
    Ok(())
}

fn no_reader_goes_back(history: &KeyHistory) -> Verdict {
    for reading in &history.readings {
        for (position, &(new, _)) in reading.seen.iter().enumerate() {
            let is_older = |old: usize| history.share_key(old, new) && history.precedes(old, new);
            let old = reading.seen[position..].iter().find(|it| is_older(it.0));
            demand!(old.is_none(), "a reader went back to an older value: from message {new} to {old:?}");
        }
    }
    Ok(())
}

/// A confirmed message is left, or else one of its key that is not older.
fn the_last_values_are_kept(history: &KeyHistory) -> Verdict {
    let Some(left) = &history.last_values else { return Ok(()) };
    for (number, sent) in history.confirmed(Feature::LastValues) {
        let replaces = |&other: &usize| history.sent[other].key == sent.key && !history.precedes(other, number);
        match sent.key {
            None => demand!(left.contains(&number), "a message without a key was not kept: {number}, {sent:?}"),
            Some(_) => demand!(left.iter().any(replaces), "a last value was lost: message {number}, {sent:?}"),
        }
    }
    Ok(())
}
