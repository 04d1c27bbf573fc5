//! Gives the checkers of keys histories that break their promises, and shows how little they excuse.

use std::ops::Range;
use std::time::Duration;

use crate::Node;
use crate::brokers::keys::checkers::check;
use crate::brokers::keys::history::{Absence, Feature, KeyHistory, Reading, Receipt, Sent};

fn at(second: u64) -> Duration {
    Duration::from_secs(second)
}

/// Messages with these keys were sent on one link, and confirmed, at second 1.
fn after_sending(feature: Feature, keys: &[Option<u8>]) -> KeyHistory {
    let sent = |(id, &key)| Sent { feature, id, key, link: 0, sent_at: at(1), confirmed_at: Some(at(1)) };
    KeyHistory { in_force_from: Some(at(0)), sent: keys.iter().enumerate().map(sent).collect(), ..Default::default() }
}

/// To the one consumer of this pod, which gave the credit just then, and accepted the message in the end.
fn receipt(message: usize, node: Node, seconds: Range<u64>) -> Receipt {
    let held = at(seconds.start)..at(seconds.end);
    Receipt { message, consumer: node, node, credited_at: held.start, held, is_accepted: true }
}

fn released(receipt: Receipt) -> Receipt {
    Receipt { is_accepted: false, ..receipt }
}

#[track_caller]
fn assert_reports(history: &KeyHistory, words: &str) {
    let verdict = check(history);
    assert!(verdict.as_ref().is_err_and(|violation| violation.contains(words)), "{verdict:?}");
}

#[test]
fn only_an_absence_of_the_first_holders_pod_excuses_a_second_holder() {
    let history = |node, seconds: Range<u64>| KeyHistory {
        receipts: vec![receipt(0, 1, 5..20), receipt(0, 2, 10..11)],
        absences: vec![Absence { node, time: at(seconds.start)..at(seconds.end) }],
        ..after_sending(Feature::Groups, &[Some(0)])
    };
    assert_eq!(check(&history(1, 9..12)), Ok(()));
    for (node, seconds) in [(0, 9..12), (2, 9..12), (1, 2..4), (1, 11..12)] {
        assert_reports(&history(node, seconds), "two consumers held");
    }
}

#[test]
fn an_absence_does_not_excuse_passing_over_what_was_taken_back() {
    let history = KeyHistory {
        receipts: vec![receipt(0, 1, 5..20), receipt(1, 2, 10..11)],
        absences: vec![Absence { node: 1, time: at(9)..at(12) }],
        ..after_sending(Feature::Groups, &[Some(0); 2])
    };
    assert_reports(&history, "out of order");
}

#[test]
fn only_a_prefetched_message_may_overtake_one_that_was_released() {
    let history = |credited_at| KeyHistory {
        receipts: vec![
            released(receipt(0, 1, 2..4)),
            Receipt { credited_at, ..receipt(1, 1, 6..7) },
            receipt(0, 1, 8..9),
        ],
        ..after_sending(Feature::Groups, &[Some(0); 2])
    };
    assert_eq!(check(&history(at(3))), Ok(()));
    assert_reports(&history(at(5)), "out of order");
}

#[test]
fn a_confirmed_message_that_never_comes_is_missed() {
    assert_reports(&after_sending(Feature::Groups, &[Some(0)]), "never accepted from the grouped queue");
    assert_reports(&after_sending(Feature::Deduplication, &[None]), "never delivered from the deduplicated queue");
}

#[test]
fn just_the_last_values_and_the_messages_without_a_key_have_to_be_left() {
    let history = |left: &[usize]| KeyHistory {
        last_values: Some(left.to_vec()),
        ..after_sending(Feature::LastValues, &[Some(0), None, Some(0)])
    };
    assert_eq!(check(&history(&[1, 2])), Ok(()));
    assert_reports(&history(&[0, 1, 2]), "two values of one key were left");
    assert_reports(&history(&[0, 1]), "a last value was lost");
    assert_reports(&history(&[1]), "a last value was lost");
    assert_reports(&history(&[2]), "without a key was not kept");
}

#[test]
fn a_reader_may_see_each_update_but_only_in_order() {
    let history = |seen: [usize; 2]| KeyHistory {
        readings: vec![Reading { began_at: at(0), seen: seen.map(|number| (number, at(2))).into() }],
        ..after_sending(Feature::LastValues, &[Some(0); 2])
    };
    assert_eq!(check(&history([0, 1])), Ok(()));
    assert_reports(&history([1, 0]), "went back to an older value");
}
