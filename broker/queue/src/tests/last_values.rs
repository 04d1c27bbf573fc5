use super::*;
use crate::limits::KEY_BYTES;

const NAME: &str = "symbol";
const BROWSER: Consumption = Consumption { browse: true, ..PLAIN };

fn by(property: &str) -> QueueSettings {
    with_keys(KeySettings { last_value_property: Some(property.into()), ..KeySettings::default() })
}

#[test]
fn a_new_value_goes_to_the_tail_in_place_of_the_old_also_after_a_restart() {
    let mut rig = Rig::with(QueueSettings { dead_lettering: DeadLettering::AtLeastOnce, ..by(NAME) });
    rig.publish_keyed(NAME, &["a1", "1", "b1", "a2", "2"]);
    rig.restart();
    rig.publish_keyed(NAME, &["b2"]);
    assert_eq!(rig.contents(), ["1", "a2", "2", "b2"]);
    assert_eq!((rig.dispatcher.totals().replaced, rig.dead()), (1, Vec::new()));
}

#[test]
fn a_held_value_stays_with_its_consumer_and_goes_if_it_comes_back() {
    let mut rig = Rig::with(by(NAME));
    rig.subscribe(1, PLAIN, 1);
    rig.publish_keyed(NAME, &["a1"]);
    rig.publish_keyed(NAME, &["a2"]);
    assert_eq!(rig.contents(), ["a1", "a2"]);
    rig.restart();
    assert_eq!(rig.contents(), ["a2"]);
}

#[test]
fn a_browser_gets_the_present_values_and_then_every_update() {
    let mut rig = Rig::with(by(NAME));
    rig.publish_keyed(NAME, &["a1", "b1", "a2"]);
    rig.subscribe(1, BROWSER, 100);
    rig.subscribe(2, BROWSER, 3);
    rig.publish_keyed(NAME, &["a3", "1", "a4", "a5"]);
    assert_eq!(rig.bodies(1), ["b1", "a2", "a3", "1", "a4", "a5"]);
    rig.credit(2, 100, None);
    assert_eq!(rig.bodies(2), ["b1", "a2", "1", "a5"]);
}

#[test]
fn a_full_queue_takes_a_replacement_but_no_new_key() {
    let mut rig = Rig::with(QueueSettings { limits: at_most(2, Overflow::Reject), ..by(NAME) });
    let refused = rig.publish_keyed(NAME, &["a1", "b1", "a2", "c1", "b2"]);
    assert_eq!(refused, [Refused { queue: QUEUE, positions: 3..4, reason: Refusal::MaxMessages(2) }]);
    assert_eq!(rig.store(1, rig.keyed(NAME, transaction(&[], batch_for(QUEUE, &["a3", "a4"])))), []);
    assert_eq!(reasons(&rig.publish_keyed(NAME, &["x".repeat(KEY_BYTES + 1)])), [Refusal::KeyTooLong]);
    assert_eq!(rig.contents(), ["b2", "a4"]);
}

#[test]
fn keys_of_another_property_replace_nothing() {
    let mut rig = Rig::with(by(NAME));
    rig.publish_keyed(NAME, &["a1"]);
    let late = rig.keyed(NAME, batch_for(QUEUE, &["a3"]));
    rig.set(QUEUE, by("other"));
    rig.publish_keyed("other", &["a2"]);
    rig.store(PUBLISHER, late);
    assert_eq!(rig.contents(), ["a1", "a2", "a3"]);
}

#[test]
fn a_value_that_is_being_replaced_is_not_dispatched() {
    let mut rig = Rig::with(by(NAME));
    rig.publish_keyed(NAME, &["a1"]);
    rig.send(PUBLISHER, rig.keyed(NAME, batch_for(QUEUE, &["a2"])));
    let syncing = rig.dispatcher.take_proposal();
    rig.subscribe(1, PLAIN, 10);
    rig.apply(syncing);
    assert_eq!(rig.bodies(1), ["a2"]);
}

#[test]
fn a_browser_misses_no_update_while_a_return_is_synced() {
    let mut rig = Rig::with(by(NAME));
    rig.subscribe(1, BROWSER, 100);
    rig.subscribe(2, PLAIN, 1);
    rig.publish_keyed(NAME, &["1"]);
    rig.send(PUBLISHER, rig.keyed(NAME, batch_for(QUEUE, &["a1", "a2"])));
    let syncing = rig.dispatcher.take_proposal();
    rig.settle(2, 0, Settlement::RELEASED);
    rig.apply(syncing);
    rig.publish_keyed(NAME, &["a3"]);
    assert_eq!(rig.bodies(1), ["1", "a1", "a2", "a3"]);
}

#[test]
fn a_new_browser_is_not_shown_what_was_replaced_before_it_came() {
    let mut rig = Rig::with(by(NAME));
    rig.subscribe(1, BROWSER, 100);
    rig.subscribe(2, PLAIN, 1);
    rig.publish_keyed(NAME, &["1"]);
    rig.send(PUBLISHER, rig.keyed(NAME, batch_for(QUEUE, &["a1", "a2"])));
    let syncing = rig.dispatcher.take_proposal();
    rig.settle(2, 0, Settlement::RELEASED);
    rig.apply(syncing);
    rig.subscribe(3, BROWSER, 100);
    rig.publish_keyed(NAME, &["a3"]);
    assert_eq!(rig.bodies(1), ["1", "a1", "a2", "a3"]);
    assert_eq!(rig.bodies(3), ["1", "a2", "a3"]);
}

#[test]
fn a_redriven_value_does_not_remove_the_present_one() {
    let mut rig = Rig::with(by(NAME));
    rig.set(TARGET, competing());
    rig.store(PUBLISHER, batch_for(TARGET, &["a1"]));
    rig.publish_keyed(NAME, &["a2"]);
    let moved = Batch { purpose: Purpose::Move(TARGET, Vec::from_iter(Some(0..1))), ..batch_for(QUEUE, &["a1"]) };
    rig.store(PUBLISHER, rig.keyed(NAME, moved));
    assert_eq!(rig.contents(), ["a2", "a1"]);
}
