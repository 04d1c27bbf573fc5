//! The promises of the mixed queue, each judged from the history alone.

use std::collections::{BTreeMap, BTreeSet};

use super::history::{Answer, MixedHistory, Receipt};
use crate::brokers::keys::history::Absence;
use crate::verdict::{Verdict, all_of, demand};

/// Reports the first violation of each promise.
pub fn check(history: &MixedHistory, absences: &[Absence]) -> Verdict {
    let mut by_message = BTreeMap::<usize, Vec<&Receipt>>::new();
    history.receipts.iter().for_each(|receipt| by_message.entry(receipt.message).or_default().push(receipt));
    let repeats = Repeats { history, absences, by_message };
    all_of([
        nothing_confirmed_is_lost(history),
        each_publish_is_answered_once(history),
        only_the_unroutable_is_returned(history),
        a_transaction_is_whole(history),
        prefetch_holds(history),
        repeats.nothing_acknowledged_comes_back(),
        repeats.a_redelivery_is_flagged(),
    ])
}

fn nothing_confirmed_is_lost(history: &MixedHistory) -> Verdict {
    let lost = history.first_unacked().map(|number| (number, &history.sent[number]));
    demand!(lost.is_none(), "confirmed, and lost from the mixed queue: {lost:?}");
    Ok(())
}

fn each_publish_is_answered_once(history: &MixedHistory) -> Verdict {
    let repeated = history.sent.iter().find(|sent| sent.answers.len() > 1);
    demand!(repeated.is_none(), "a publish was answered twice: {repeated:?}");
    Ok(())
}

/// A publisher notes a return only until it has the confirm.
fn only_the_unroutable_is_returned(history: &MixedHistory) -> Verdict {
    for sent in &history.sent {
        demand!(sent.is_unroutable || !sent.is_returned, "returned although its queue exists: {sent:?}");
        let is_overdue = sent.is_unroutable && sent.answers.contains(&Answer::Confirmed);
        demand!(sent.is_returned || !is_overdue, "confirmed before it was returned: {sent:?}");
    }
    Ok(())
}

fn a_transaction_is_whole(history: &MixedHistory) -> Verdict {
    let delivered: BTreeSet<_> = history.receipts.iter().map(|receipt| receipt.message).collect();
    for (number, sent) in history.sent.iter().enumerate() {
        let (Some(first), is_delivered) = (sent.transaction, delivered.contains(&number)) else { continue };
        demand!(!(is_delivered && sent.answers.contains(&Answer::RolledBack)), "rolled back, and delivered: {number}");
        demand!(
            is_delivered == delivered.contains(&first),
            "only part of a transaction was delivered: {first}, {number}"
        );
    }
    Ok(())
}

fn prefetch_holds(history: &MixedHistory) -> Verdict {
    for &(held, prefetch) in &history.windows {
        demand!(held <= prefetch.into(), "a consumer held {held} messages, beyond its prefetch of {prefetch}");
    }
    Ok(())
}

/// The deliveries of each message.
struct Repeats<'a> {
    history: &'a MixedHistory,
    absences: &'a [Absence],
    by_message: BTreeMap<usize, Vec<&'a Receipt>>,
}

impl Repeats<'_> {
    /// The close is answered even if the leader had taken the message back. A commit then fails.
    fn nothing_acknowledged_comes_back(&self) -> Verdict {
        for (acked, again) in self.pairs().filter(|(acked, again)| !self.may_be_stale(again, again) && acked.is_acked) {
            let is_after = |at| again.at > at;
            let is_closed = acked.closed_at.is_some_and(is_after) && !self.may_be_stale(acked, again);
            demand!(
                !is_closed && !acked.committed_at.is_some_and(is_after),
                "acknowledged for good, and delivered again: {acked:?}, {again:?}"
            );
        }
        Ok(())
    }

    fn a_redelivery_is_flagged(&self) -> Verdict {
        for (other, unflagged) in self.pairs().filter(|(_, receipt)| receipt.claims_to_be_first) {
            let is_later = unflagged.at > other.at && !self.may_be_stale(unflagged, unflagged);
            demand!(!is_later && !other.claims_to_be_first, "a redelivery was not flagged: {other:?}, {unflagged:?}");
        }
        Ok(())
    }

    /// Any two deliveries of one message, in both orders.
    fn pairs(&self) -> impl Iterator<Item = (&Receipt, &Receipt)> {
        let pairs = self.by_message.values().flat_map(|all| all.iter().flat_map(|a| all.iter().map(|b| (*a, *b))));
        pairs.filter(|(one, other)| !std::ptr::eq(*one, *other))
    }

    /// Whether the leader may have taken the message back from this consumer by the time of the delivery `by`.
    fn may_be_stale(&self, receipt: &Receipt, by: &Receipt) -> bool {
        let sent_at = self.history.sent[receipt.message].sent_at;
        self.absences.iter().any(|it| it.node == receipt.node && it.time.start <= by.at && sent_at <= it.time.end)
    }
}
