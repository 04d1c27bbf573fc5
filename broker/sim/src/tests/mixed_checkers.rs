//! Gives the checkers of the mixed queue histories that break their promises, and shows how little they excuse.

use std::time::Duration;

use crate::Node;
use crate::brokers::keys::history::Absence;
use crate::brokers::mixed::checkers::check;
use crate::brokers::mixed::history::{Answer, MixedHistory, Receipt, Sent};

fn at(second: u64) -> Duration {
    Duration::from_secs(second)
}

fn answered(answers: &[Answer]) -> Sent {
    Sent { sent_at: at(2), answers: answers.to_vec(), ..Sent::default() }
}

/// Of message 0, flagged as a redelivery, and acknowledged.
fn receipt(node: Node, second: u64) -> Receipt {
    Receipt { node, at: at(second), is_acked: true, ..Receipt::default() }
}

fn history(sent: &[Sent], receipts: &[Receipt]) -> MixedHistory {
    MixedHistory { sent: sent.to_vec(), receipts: receipts.to_vec(), windows: vec![(2, 2)] }
}

/// Whether two deliveries of one message are reported with the `words`, after this pod was absent at this second.
fn is_reported(receipts: [Receipt; 2], (node, second): (Node, u64), words: &str) -> bool {
    let absence = Absence { node, time: at(second)..at(second) };
    check(&history(&[answered(&[Answer::Confirmed])], &receipts), &[absence]).is_err_and(|found| found.contains(words))
}

#[test]
fn each_checker_refuses_a_history_that_breaks_its_promise() {
    let (confirmed, taken) = (|| answered(&[Answer::Confirmed]), [receipt(0, 3)]);
    let in_transaction = |answers| Sent { transaction: Some(0), ..answered(answers) };
    assert_eq!(check(&history(&[confirmed()], &taken), &[]), Ok(()));
    for (history, words) in [
        (history(&[confirmed()], &[Receipt { is_acked: false, ..receipt(0, 3) }]), "lost from the mixed queue"),
        (history(&[answered(&[Answer::Confirmed, Answer::Confirmed])], &taken), "answered twice"),
        (history(&[answered(&[Answer::Refused, Answer::Confirmed])], &taken), "answered twice"),
        (history(&[Sent { is_returned: true, ..confirmed() }], &taken), "although its queue exists"),
        (history(&[Sent { is_unroutable: true, ..confirmed() }], &[]), "before it was returned"),
        (history(&[in_transaction(&[Answer::RolledBack])], &taken), "rolled back, and delivered"),
        (history(&[in_transaction(&[]), in_transaction(&[])], &taken), "part of a transaction"),
        (MixedHistory { windows: vec![(3, 2)], ..MixedHistory::default() }, "beyond its prefetch"),
    ] {
        assert!(check(&history, &[]).is_err_and(|violation| violation.contains(words)), "{words}");
    }
}

#[test]
fn only_an_absence_while_the_message_existed_excuses_its_return() {
    let closed = || [Receipt { closed_at: Some(at(5)), ..receipt(1, 3) }, receipt(2, 6)];
    let committed = || [Receipt { committed_at: Some(at(5)), ..receipt(1, 3) }, receipt(2, 6)];
    let absences = [(0, 4), (1, 1), (1, 7), (1, 4), (2, 4)];
    let reports =
        |receipts: &dyn Fn() -> _| absences.map(|absence| is_reported(receipts(), absence, "delivered again"));
    assert_eq!(reports(&closed), [true, true, true, false, false]);
    assert_eq!(reports(&committed), [true, true, true, true, false]);
}

#[test]
fn only_a_first_delivery_that_was_held_up_may_come_second_without_the_flag() {
    let unflagged = |node, second| Receipt { claims_to_be_first: true, ..receipt(node, second) };
    assert!(!is_reported([unflagged(1, 3), receipt(2, 6)], (0, 4), "not flagged"));
    assert!(is_reported([receipt(1, 3), unflagged(2, 6)], (1, 4), "not flagged"));
    assert!(!is_reported([receipt(1, 3), unflagged(2, 6)], (2, 4), "not flagged"));
    assert!(is_reported([unflagged(1, 3), unflagged(2, 6)], (2, 4), "not flagged"));
}
