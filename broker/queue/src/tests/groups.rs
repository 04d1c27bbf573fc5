use std::collections::{BTreeMap, BTreeSet};

use moorline_amqp::Encoded;

use super::*;
use crate::limits::{KEY_TURN_MESSAGES, PARKED_KEYS_PER_CONSUMER, RECENT_HOLDS, TIES_PER_QUEUE};

const NOTHING: [&str; 0] = [];

fn two_consumers(settings: QueueSettings, limit: u64) -> Rig {
    let mut rig = Rig::with(settings);
    [1, 2].into_iter().for_each(|pipeline| rig.subscribe(pipeline, PLAIN, limit));
    rig
}

fn retrying() -> QueueSettings {
    QueueSettings {
        delayed_retry: DelayedRetry { r#type: RetryType::All, min_ms: Some(100), max_ms: None },
        ..competing()
    }
}

/// Distinct keys, made of letters.
fn nth_key(n: u64) -> String {
    format!("k{n}").chars().map(|c| c.to_digit(10).map_or(c, |digit| (b'a' + digit as u8) as char)).collect()
}

#[test]
fn keys_are_spread_evenly_and_stay_even_when_the_queue_empties() {
    let mut rig = two_consumers(competing(), 100);
    rig.publish_grouped(&["a1", "b1", "a2", "c1", "d1", "b2"]);
    assert_eq!([1, 2].map(|pipeline| rig.accept_all(pipeline)), [["a1", "a2", "d1"], ["b1", "c1", "b2"]]);
    assert_eq!(rig.depth().group_keys, 0);
    rig.publish_grouped(&["d2", "b3", "c2", "a3"]);
    assert_eq!([1, 2].map(|pipeline| rig.accept_all(pipeline)), [["d2", "a3"], ["b3", "c2"]]);
}

#[test]
fn the_group_id_comes_before_the_property_and_a_named_property_before_both() {
    let both = |id: &str, property: &str| {
        let fields = [vec![Encoded::null(); 10], vec![Encoded::string(id)]].concat();
        message(&fields, &[("JMSXGroupID", Encoded::string(property)), ("customer", Encoded::long(7))])
    };
    let keys_under = |settings| {
        let mut rig = Rig::with(with_keys(settings));
        rig.store(
            PUBLISHER,
            rig.keyed_as(batch_for(QUEUE, &["", "", ""]), [both("a", "x"), both("b", "x"), both("", "b")]),
        );
        rig.depth().group_keys
    };
    assert_eq!(keys_under(KeySettings::default()), 2);
    assert_eq!(keys_under(KeySettings { group_property: Some("customer".into()), ..KeySettings::default() }), 1);
    assert_eq!(keys_under(KeySettings { ignores_groups: true, ..KeySettings::default() }), 0);
}

#[test]
fn a_key_moves_to_a_new_consumer_only_once_its_settlements_are_committed() {
    let mut rig = Rig::competing();
    rig.subscribe(1, PLAIN, 100);
    rig.publish_grouped(&["a1", "b1"]);
    rig.subscribe(2, PLAIN, 100);
    rig.publish_grouped(&["a2", "b2"]);
    assert_eq!(rig.bodies(1), ["a1", "b1", "a2"]);
    rig.settle(1, 1, Settlement::Accepted);
    assert_eq!(rig.bodies(2), NOTHING);
    rig.commit();
    assert_eq!(rig.bodies(2), ["b2"]);
}

#[test]
fn a_message_that_went_straight_to_its_owner_keeps_its_key_there_however_many_follow() {
    for following in [0, RECENT_HOLDS + 1] {
        let mut rig = two_consumers(competing(), u64::MAX);
        rig.publish_grouped(&["a1", "b1", "c1"]);
        assert_eq!([1, 2].map(|pipeline| rig.accept_all(pipeline)), [vec!["a1", "c1"], vec!["b1"]]);
        rig.publish_grouped(&["a2", "c2"]);
        rig.publish_grouped(&vec!["b2"; following]);
        assert_eq!((rig.bodies(1), rig.accept_all(2).len()), (vec!["a2".into(), "c2".into()], following));
        rig.subscribe(3, PLAIN, 100);
        rig.publish_grouped(&["a3", "c3"]);
        assert_eq!([1, 2, 3].map(|pipeline| rig.bodies(pipeline)), [vec!["a3"], vec![], vec![]]);
        let [blocking] = &rig.dispatcher.blocking_keys(&rig.state, QUEUE)[..] else { panic!("one key blocks") };
        assert_eq!((&*blocking.key, blocking.waiting, blocking.unacknowledged), ("c", 1, 1));
    }
}

#[test]
fn a_consumer_counts_from_its_first_credit() {
    let mut rig = Rig::competing();
    rig.subscribe(1, PLAIN, 100);
    rig.subscribe(2, PLAIN, 0);
    rig.publish_grouped(&["a1", "b1"]);
    assert_eq!(rig.accept_all(1), ["a1", "b1"]);
    rig.credit(2, 100, None);
    rig.publish_grouped(&["a2", "b2"]);
    assert_eq!([1, 2].map(|pipeline| rig.bodies(pipeline).len()), [1, 1]);
}

#[test]
fn a_sequence_of_minus_one_ends_the_tie() {
    let mut rig = two_consumers(competing(), 2);
    rig.publish_grouped(&["a1", "a2!"]);
    assert_eq!(rig.accept_all(1), ["a1", "a2!"]);
    rig.publish_grouped(&["a3"]);
    assert_eq!(rig.bodies(2), ["a3"]);
}

#[test]
fn a_key_whose_holder_has_no_credit_goes_to_whoever_has_some_once_it_is_settled() {
    let mut rig = two_consumers(competing(), 1);
    rig.publish_grouped(&["a1!", "a2"]);
    assert_eq!(rig.accept_all(1), ["a1!"]);
    assert_eq!(rig.bodies(2), ["a2"]);
}

#[test]
fn a_busy_consumer_keeps_its_share_of_the_keys_when_another_joins() {
    let mut rig = Rig::competing();
    rig.subscribe(1, PLAIN, 4);
    rig.publish_grouped(&["a1", "b1", "c1", "d1", "a2", "b2", "c2", "d2"]);
    rig.subscribe(2, PLAIN, 100);
    rig.credit(1, 100, None);
    assert_eq!([1, 2].map(|pipeline| rig.accept_all(pipeline).len()), [6, 2]);
}

#[test]
fn a_delayed_message_holds_up_its_own_key_alone_also_under_a_new_leader() {
    let mut rig = Rig::with(retrying());
    rig.subscribe(1, PLAIN, 1);
    rig.publish_grouped(&["a1", "a2", "b1", "1"]);
    rig.settle(1, 0, Settlement::FAILED);
    rig.commit();
    assert_eq!(rig.dispatcher.blocking_keys(&rig.state, QUEUE)[0].consumer, Some((rig.id(1), CONSUMER)));
    rig.credit(1, 3, None);
    assert_eq!(rig.bodies(1), ["a1", "b1", "1"]);
    rig.elect();
    rig.reconnect(FAR_POD);
    rig.credit(1, 100, None);
    assert_eq!(rig.bodies(1), NOTHING);
    let blocking = rig.dispatcher.blocking_keys(&rig.state, QUEUE);
    assert_eq!(Vec::from_iter(blocking.iter().map(|it| (&*it.key, it.waiting, it.delayed))), [("a", 1, 1)]);
    rig.pass(100);
    assert_eq!(rig.bodies(1), ["a1", "a2"]);
}

#[test]
fn a_dead_letter_frees_its_key() {
    let mut rig = two_consumers(dead_lettering(), 1);
    rig.publish_grouped(&["a1", "a2"]);
    rig.settle(1, 0, Settlement::Rejected);
    rig.credit(1, 2, None);
    assert_eq!(rig.bodies(1), ["a1", "a2"]);
}

#[test]
fn a_slow_key_at_the_head_starves_nothing() {
    for consumption in [PLAIN, FILTERED] {
        let mut rig = Rig::competing();
        rig.subscribe(1, PLAIN, 1);
        rig.subscribe(2, consumption, 100);
        (0..5).for_each(|_| rig.publish_grouped(&["hot1"; 10_000]));
        rig.publish_grouped(&["b1", "1"]);
        for _ in 0..100 {
            rig.answer_scans(2, |_| true);
            rig.pass(1);
        }
        assert_eq!([1, 2].map(|pipeline| rig.bodies(pipeline)), [vec!["hot1"], vec!["b1", "1"]]);
        let [blocking] = &rig.dispatcher.blocking_keys(&rig.state, QUEUE)[..] else { panic!("one key blocks") };
        assert_eq!((&*blocking.key, blocking.waiting, blocking.unacknowledged), ("hot", 49_999, 1));
        assert_eq!(blocking.consumer, Some((rig.id(1), CONSUMER)));
    }
}

#[test]
fn a_long_key_takes_turns_with_the_others_of_its_consumer() {
    let mut rig = two_consumers(competing(), 2);
    rig.publish_grouped(&["hot1", "b1", "c1"]);
    assert_eq!(rig.accept_all(1), ["hot1", "c1"]);
    rig.publish_grouped(&["hot2"; 1000]);
    rig.publish_grouped(&["c2"; 1000]);
    rig.credit(1, 2 + 2 * KEY_TURN_MESSAGES, None);
    assert_eq!(rig.bodies(1), [["hot2"; KEY_TURN_MESSAGES as usize], ["c2"; KEY_TURN_MESSAGES as usize]].concat());
}

#[test]
fn ties_and_holders_outlast_an_election() {
    let mut rig = Rig::competing();
    [1, 100].into_iter().for_each(|pipeline| rig.subscribe(pipeline, PLAIN, 100));
    rig.publish_grouped(&["a1", "b1", "c1", "d1"]);
    assert_eq!([1, 100].map(|pipeline| rig.accept_all(pipeline)), [["a1", "c1"], ["b1", "d1"]]);
    rig.elect();
    rig.publish_grouped(&["d2", "b2", "c2", "a2"]);
    rig.reconnect(FAR_POD);
    assert_eq!([1, 100].map(|pipeline| rig.bodies(pipeline)), [["c2", "a2"], ["d2", "b2"]]);
}

#[test]
fn past_the_limit_of_ties_keys_still_stay_and_all_is_freed_when_the_consumers_go() {
    let mut rig = two_consumers(competing(), u64::MAX);
    let keys = Vec::from_iter((0..TIES_PER_QUEUE + 1000).map(nth_key));
    let mut shares = |keys: &[String]| {
        rig.publish_grouped(keys);
        rig.pass(100);
        [1, 2].map(|pipeline| BTreeSet::from_iter(rig.accept_all(pipeline)))
    };
    let first = shares(&keys);
    let again = shares(&Vec::from_iter(keys.iter().rev().take(2000).cloned()));
    assert!(first.iter().zip(&again).all(|(first, again)| again.len() > 900 && again.is_subset(first)));
    assert_eq!(rig.state.ties, TIES_PER_QUEUE);
    [1, 2].into_iter().for_each(|pipeline| rig.request(pipeline, Request::Close));
    rig.commit();
    assert_eq!((rig.state.ties, rig.state.usage().count()), (0, 0));
}

#[test]
fn very_many_keys_that_wait_take_little_memory_and_hold_up_no_others() {
    let mut rig = two_consumers(competing(), 1);
    let keys = Vec::from_iter((0..5 * PARKED_KEYS_PER_CONSUMER).map(nth_key));
    let scheduled =
        vec![(0..keys.len() as u32, DeliveryOptions { due_unix_ms: Some(1000), ..DeliveryOptions::default() })];
    rig.store(PUBLISHER, rig.keyed("JMSXGroupID", Batch { delivery_options: scheduled, ..batch_for(QUEUE, &keys) }));
    rig.publish_grouped(&["1"]);
    rig.pass(100);
    let for_delays = rig.dispatcher.grouping_bytes(QUEUE);
    rig.publish_grouped(&keys);
    rig.publish_grouped(&["free1"]);
    rig.pass(100);
    assert_eq!([1, 2].map(|pipeline| rig.accept_all(pipeline)).concat(), ["1", "free1"]);
    assert!(rig.dispatcher.grouping_bytes(QUEUE) < for_delays + 100_000);
    [1, 2].into_iter().for_each(|pipeline| rig.credit(pipeline, u64::MAX, None));
    rig.pass(1000);
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for pipeline in [1, 2] {
        rig.dispatched(pipeline)
            .into_iter()
            .for_each(|got| by_key.entry(got.body).or_default().push((pipeline, got.seq)));
    }
    let is_in_order =
        |got: &Vec<_>| matches!(got[..], [(one, first), (other, second)] if one == other && first < second);
    assert_eq!(by_key.values().filter(|got| is_in_order(got)).count(), keys.len());
}

#[test]
fn priorities_order_a_key_and_leave_it_with_one_consumer() {
    let mut rig = Rig::with(QueueSettings { priorities: true, ..competing() });
    let delivery_options = vec![(2..3, DeliveryOptions { priority: 9, ..DeliveryOptions::default() })];
    rig.store(
        PUBLISHER,
        rig.keyed("JMSXGroupID", Batch { delivery_options, ..batch_for(QUEUE, &["a1", "a2", "a3", "b1"]) }),
    );
    rig.subscribe(1, PLAIN, 1);
    rig.subscribe(2, PLAIN, 10);
    rig.credit(1, 10, None);
    assert_eq!([1, 2].map(|pipeline| rig.bodies(pipeline)), [vec!["a3", "a1", "a2"], vec!["b1"]]);
}

#[test]
fn with_priorities_a_delayed_message_holds_up_those_that_go_after_it() {
    let mut rig = Rig::competing();
    let options = |priority, due_unix_ms| DeliveryOptions { priority, due_unix_ms, ..DeliveryOptions::default() };
    let delivery_options = vec![(0..1, options(4, Some(1000))), (1..2, options(1, None)), (2..3, options(9, None))];
    rig.store(PUBLISHER, rig.keyed("JMSXGroupID", Batch { delivery_options, ..batch_for(QUEUE, &["a1", "a2", "a3"]) }));
    rig.subscribe(1, PLAIN, 10);
    assert_eq!(rig.bodies(1), NOTHING);
    rig.set(QUEUE, QueueSettings { priorities: true, ..competing() });
    assert_eq!(rig.bodies(1), ["a3"]);
    rig.pass(1000);
    assert_eq!(rig.bodies(1), ["a1", "a2"]);
}

#[test]
fn a_key_waits_for_an_owner_without_credit_only_if_that_wants_it() {
    let mut rig = Rig::competing();
    rig.subscribe(1, FILTERED, 1);
    rig.subscribe(2, FILTERED, 10);
    let mut publish = |body| {
        rig.publish_grouped(&[body]);
        rig.answer_scans(2, |body| body == "a3");
        rig.answer_scans(1, |body| body != "a3");
        (
            [1, 2].map(|pipeline| rig.accept_all(pipeline)).concat(),
            rig.dispatcher.blocking_keys(&rig.state, QUEUE).len(),
        )
    };
    assert_eq!(["a1", "a2", "a3"].map(&mut publish), [(vec!["a1".into()], 0), (vec![], 1), (vec!["a3".to_owned()], 1)]);
}

#[test]
fn selectors_share_a_key_one_consumer_at_a_time() {
    let mut rig = Rig::competing();
    [1, 2].into_iter().for_each(|pipeline| rig.subscribe(pipeline, FILTERED, 100));
    rig.publish_grouped(&["a0", "a1", "a2", "a3"]);
    rig.answer_scans(1, |body| ["a1", "a3"].contains(&body));
    rig.answer_scans(2, |body| body == "a2");
    assert_eq!(rig.bodies(2), NOTHING);
    assert_eq!(rig.accept_all(1), ["a1", "a3"]);
    assert_eq!(rig.bodies(2), ["a2"]);
}

#[test]
fn a_transaction_holds_its_key_until_it_is_decided() {
    let mut rig = Rig::competing();
    rig.subscribe(1, PLAIN, 1);
    rig.publish_grouped(&["a1", "a2"]);
    rig.request(
        1,
        Request::Cancel {
            consumer: CONSUMER,
            sent: Vec::new(),
            settlement: Settlement::RELEASED,
            keep: Vec::from_iter(Some(0..1)),
        },
    );
    rig.subscribe(2, PLAIN, 100);
    rig.commit();
    rig.send(1, transaction(&[(0, Settlement::Accepted)], batch_for(TARGET, &["refused"])));
    assert_eq!(rig.bodies(2), NOTHING);
    rig.commit();
    assert_eq!(rig.bodies(2), ["a1", "a2"]);
}

#[test]
fn a_consumer_timeout_moves_the_key() {
    let mut rig = two_consumers(QueueSettings { consumer_timeout_ms: Some(100), ..competing() }, 100);
    rig.publish_grouped(&["a1", "a2"]);
    rig.pass(150);
    assert_eq!(rig.bodies(2), ["a1", "a2"]);
}

#[test]
fn a_queue_that_keeps_nothing_moves_a_free_key_rather_than_drop_its_message() {
    let mut rig = two_consumers(QueueSettings { message_ttl_ms: Some(0), ..competing() }, 1);
    rig.publish_grouped(&["a1"]);
    assert_eq!(rig.accept_all(1), ["a1"]);
    rig.publish_grouped(&["a2"]);
    assert_eq!(rig.bodies(2), ["a2"]);
    rig.credit(1, 10, None);
    rig.publish_grouped(&["a3"]);
    rig.credit(2, 10, None);
    rig.publish_grouped(&["a4"]);
    assert_eq!([1, 2].map(|pipeline| rig.bodies(pipeline)), [vec![], vec!["a4"]]);
}

#[test]
fn turning_groups_off_frees_the_keys_that_wait() {
    let mut rig = two_consumers(competing(), 1);
    rig.publish_grouped(&["a1", "a2"]);
    assert_eq!(rig.bodies(2), NOTHING);
    rig.set(QUEUE, with_keys(KeySettings { ignores_groups: true, ..KeySettings::default() }));
    assert_eq!(rig.bodies(2), ["a2"]);
}

#[test]
fn a_purge_frees_keys_in_steps() {
    let mut rig = Rig::competing();
    rig.publish_grouped(&Vec::from_iter((0..5000).map(nth_key)));
    assert_eq!((rig.depth().group_keys, copied(&rig.state)), (5000, rig.state.clone()));
    rig.request(0, Request::Execute(Command::Purge { queue: QUEUE }));
    let purge = rig.dispatcher.take_proposal();
    rig.apply(purge);
    assert_eq!((rig.depth().messages, rig.depth().group_keys), (0, 5000));
    rig.restart();
    assert_eq!(rig.state.usage().count(), 0);
}
