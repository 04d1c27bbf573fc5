use moorline_amqp::Encoded;

use super::*;
use crate::limits::KEY_BYTES;

const ID: &str = "_AMQ_DUPL_ID";

fn windowed(window_ms: u64) -> QueueSettings {
    with_keys(KeySettings { deduplication_window_ms: Some(window_ms), ..KeySettings::default() })
}

#[test]
fn a_repeat_is_confirmed_and_counted_for_ten_minutes_across_a_restart() {
    let mut rig = Rig::competing();
    assert_eq!(rig.publish_keyed(ID, &["a1", "1", "a2", "b1", "1"]), []);
    assert_eq!(rig.contents(), ["a1", "1", "b1", "1"]);
    assert_eq!((rig.dispatcher.totals().duplicates, rig.depth().remembered_ids), (1, 2));
    rig.request(0, Request::Execute(Command::Purge { queue: QUEUE }));
    rig.pass(600_000);
    rig.restart();
    assert_eq!(rig.publish_keyed(ID, &["a3"]), []);
    rig.pass(200);
    rig.publish_keyed(ID, &["a4"]);
    assert_eq!(rig.contents(), ["a4"]);
}

#[test]
fn a_new_leader_frees_the_window_of_an_empty_queue() {
    let mut rig = Rig::with(windowed(1000));
    rig.subscribe(1, PLAIN, 10);
    rig.publish_keyed(ID, &["a1"]);
    rig.accept_all(1);
    rig.restart();
    assert_eq!(rig.state.usage().count(), 1);
    rig.pass(2000);
    assert_eq!(rig.state.usage().count(), 0);
}

#[test]
fn message_ids_count_only_with_the_setting_and_by_type() {
    let uuid = "00112233-4455-6677-8899-aabbccddeeff";
    let ids = [
        Encoded::string("7"),
        Encoded::long(7),
        Encoded::symbol(uuid),
        Encoded::string(&uuid.to_uppercase()),
        Encoded::null(),
    ];
    for (settings, stored) in [(competing(), 10), (windowed(1000), 6)] {
        let mut rig = Rig::with(settings);
        let messages = ids.iter().chain(&ids).map(|id| message(std::slice::from_ref(id), &[]));
        rig.store(PUBLISHER, rig.keyed_as(batch_for(QUEUE, &[""; 10]), messages));
        assert_eq!(rig.depth().messages, stored);
    }
}

#[test]
fn a_named_property_comes_before_the_message_id_among_any_number_of_others() {
    let settings = KeySettings {
        deduplication_window_ms: Some(1000),
        id_property: Some("order".into()),
        ..KeySettings::default()
    };
    let mut rig = Rig::with(with_keys(settings));
    let with_others = |others: usize| {
        let named = [vec![("other", Encoded::long(0)); others], vec![("order", Encoded::long(1))]].concat();
        message(&[Encoded::long(others as i64)], &named)
    };
    rig.store(PUBLISHER, rig.keyed_as(batch_for(QUEUE, &["first", "second"]), [0, 100].map(with_others)));
    assert_eq!(rig.contents(), ["first"]);
}

#[test]
fn a_refused_message_leaves_no_id_and_a_full_queue_confirms_a_repeat() {
    let mut rig = Rig::new(AccessType::NonExclusive, at_most(1, Overflow::Reject));
    let refused = rig.publish_keyed(ID, &["a1", "b1", "b2", "a2"]);
    assert_eq!(refused, [Refused { queue: QUEUE, positions: 1..3, reason: Refusal::MaxMessages(1) }]);
    rig.set(QUEUE, competing());
    rig.publish_keyed(ID, &["b3"]);
    assert_eq!(rig.contents(), ["a1", "b3"]);
}

#[test]
fn a_transaction_commits_without_its_repeats_and_a_failed_one_leaves_no_id() {
    let mut rig = Rig::new(AccessType::NonExclusive, at_most(2, Overflow::Reject));
    let mut commit =
        |bodies: &[&str]| reasons(&rig.store(1, rig.keyed(ID, transaction(&[], batch_for(QUEUE, bodies)))));
    assert_eq!(commit(&["a1", "b1", "c1"]), [Refusal::MaxMessages(2)]);
    assert_eq!(commit(&["a2", &"x".repeat(KEY_BYTES + 1)]), [Refusal::KeyTooLong]);
    assert_eq!(commit(&["a3", "a4", "b2"]), []);
    assert_eq!(commit(&["a5", "b3"]), []);
    assert_eq!((rig.contents(), rig.dispatcher.totals().duplicates), (vec!["a3".into(), "b2".into()], 3));
}

#[test]
fn an_id_that_is_too_long_refuses_only_its_message() {
    let mut rig = Rig::competing();
    let refused = rig.publish_keyed(ID, &["x".repeat(KEY_BYTES), "x".repeat(KEY_BYTES + 1), "a".into()]);
    assert_eq!(refused, [Refused { queue: QUEUE, positions: 1..2, reason: Refusal::KeyTooLong }]);
}

#[test]
fn a_move_is_not_checked_and_each_queue_has_its_own_window() {
    let mut rig = Rig::competing();
    rig.set(TARGET, competing());
    rig.publish_keyed(ID, &["a1"]);
    rig.store(PUBLISHER, rig.keyed(ID, batch_for(TARGET, &["a2"])));
    let moved = Batch { purpose: Purpose::Move(TARGET, Vec::from_iter(Some(0..1))), ..batch_for(QUEUE, &["a2"]) };
    assert_eq!(rig.store(PUBLISHER, rig.keyed(ID, moved)), []);
    assert_eq!(rig.contents(), ["a1", "a2"]);
}

#[test]
fn a_transaction_adds_no_id_while_memory_is_full() {
    let mut rig = Rig::competing();
    rig.subscribe(1, PLAIN, 10);
    rig.publish(&["one", "two"]);
    let mut replace = |seq, body| {
        let mut batch = transaction(&[(seq, Settlement::Accepted)], batch_for(QUEUE, &[body]));
        let Purpose::Transaction(Transaction { ceiling, .. }) = &mut batch.purpose else { unreachable!() };
        ceiling.copies = true;
        reasons(&rig.store(1, rig.keyed(ID, batch)))
    };
    assert_eq!([replace(0, "1"), replace(1, "a1")], [vec![], vec![Refusal::Grows]]);
}

#[test]
fn the_ids_of_two_properties_are_not_taken_for_each_other() {
    let by = |property: &str| {
        with_keys(KeySettings {
            id_property: Some(property.into()),
            deduplication_window_ms: Some(1000),
            ..KeySettings::default()
        })
    };
    let mut rig = Rig::with(by("order"));
    rig.publish_keyed("order", &["a1"]);
    let late = rig.keyed("order", batch_for(QUEUE, &["b1"]));
    rig.set(QUEUE, by("payment"));
    rig.store(PUBLISHER, late);
    rig.publish_keyed("payment", &["a2", "b2", "a3"]);
    assert_eq!(rig.contents(), ["a1", "b1", "a2", "b2"]);
}
