use super::*;
use crate::limits::{ADVANCE_STEPS, OUTBOX};

fn lasting(ttl_ms: u32) -> DeliveryOptions {
    DeliveryOptions { ttl_ms: Some(ttl_ms), ..DeliveryOptions::default() }
}

fn due_in(ms: u64) -> DeliveryOptions {
    DeliveryOptions { due_unix_ms: Some(START + ms), ..DeliveryOptions::default() }
}

fn with_ttl(message_ttl_ms: Option<u64>) -> QueueSettings {
    QueueSettings { message_ttl_ms, ..dead_lettering() }
}

fn expired(rig: &Rig) -> Vec<String> {
    rig.dead().into_iter().inspect(|(_, reason)| assert_eq!(*reason, Reason::Expired)).map(|(body, _)| body).collect()
}

#[test]
fn a_message_expires_mid_queue_at_the_earliest_of_its_three_times() {
    let mut rig = Rig::with(with_ttl(Some(30)));
    let until = |ms, delivery_options| DeliveryOptions { expires_unix_ms: Some(START + ms), ..delivery_options };
    rig.publish_on(&[
        ("queue", until(90, lasting(80))),
        ("absolute", until(20, lasting(25))),
        ("ttl", until(15, lasting(10))),
    ]);
    for dead in [&["ttl"][..], &["ttl", "absolute"], &["ttl", "absolute", "queue"]] {
        rig.pass(9);
        assert_eq!(expired(&rig), dead[..dead.len() - 1]);
        rig.pass(1);
        assert_eq!(expired(&rig), dead);
    }
    assert_eq!(rig.dispatcher.totals().expired, 3);
}

#[test]
fn an_expired_message_is_not_dispatched_before_the_log_has_removed_it() {
    let mut rig = Rig::with(with_ttl(Some(20)));
    rig.publish(&["old"]);
    rig.pass(15);
    rig.publish_on(&[("brief", lasting(5)), ("lasting", lasting(6))]);
    rig.jump(5);
    rig.subscribe(1, PLAIN, 9);
    let [Event::Dispatched { deliveries, .. }] = &rig.take(1)[..] else { panic!("expected one event with deliveries") };
    let dispatched: Vec<_> = deliveries.iter().map(|it| (it.messages.clone(), it.expires_unix_ms)).collect();
    assert_eq!(dispatched, [(2..3, Some(rig.now + 1))]);
}

#[test]
fn a_message_that_has_expired_on_arrival_is_never_dispatched() {
    let mut rig = Rig::with(dead_lettering());
    rig.subscribe(1, PLAIN, 9);
    rig.publish_on(&[
        ("late", DeliveryOptions { expires_unix_ms: Some(1), ..DeliveryOptions::default() }),
        ("b", DeliveryOptions::default()),
    ]);
    assert_eq!((rig.bodies(1), expired(&rig)), (vec!["b".into()], vec!["late".into()]));
}

#[test]
fn a_held_message_expires_only_if_it_comes_back() {
    for (settings, delivery_options) in
        [(with_ttl(None), lasting(10)), (with_ttl(Some(10)), DeliveryOptions::default())]
    {
        let mut rig = Rig::with(settings);
        rig.publish_on(&[
            ("accepted", delivery_options),
            ("released", delivery_options),
            ("waiting", delivery_options),
        ]);
        rig.subscribe(1, PLAIN, 2);
        rig.dispatched(1);
        rig.pass(100);
        assert_eq!((expired(&rig), rig.dispatcher.next_deadline()), (vec!["waiting".into()], None));
        rig.credit(1, 9, None);
        rig.settle(1, 0, Settlement::Accepted);
        rig.settle(1, 1, Settlement::RELEASED);
        rig.commit();
        assert_eq!(expired(&rig), ["waiting", "released"]);
        assert_eq!((rig.take(1), rig.depth().messages), (vec![], 0));
    }
}

#[test]
fn a_change_of_the_queues_ttl_reaches_the_messages_that_it_has() {
    let mut rig = Rig::with(with_ttl(None));
    rig.publish(&["old"]);
    rig.pass(100);
    rig.publish(&["young"]);
    rig.set(QUEUE, with_ttl(Some(50)));
    assert_eq!(expired(&rig), ["old"]);
    rig.set(QUEUE, with_ttl(Some(500)));
    rig.pass(499);
    rig.restart();
    assert_eq!(expired(&rig), ["old"]);
    rig.pass(1);
    assert_eq!(expired(&rig), ["old", "young"]);
}

#[test]
fn a_message_that_was_passed_over_is_dispatched_if_the_ttl_was_being_raised() {
    let mut rig = Rig::with(with_ttl(Some(10)));
    rig.publish(&["a"]);
    rig.request(0, Request::Execute(Command::Configure { version: 9, queues: vec![(QUEUE, Some(with_ttl(None)))] }));
    let raising = rig.dispatcher.take_proposal();
    rig.jump(10);
    rig.subscribe(1, PLAIN, 9);
    assert_eq!(rig.take(1), []);
    rig.apply(raising);
    rig.commit();
    assert_eq!((rig.bodies(1), rig.depth().messages), (vec!["a".into()], 1));
}

#[test]
fn a_scheduled_message_waits_while_others_flow_and_may_expire_first() {
    let mut rig = Rig::with(dead_lettering());
    let doomed = DeliveryOptions { ttl_ms: Some(15), ..due_in(16) };
    rig.publish_on(&[("second", due_in(20)), ("now", due_in(0)), ("first", due_in(10)), ("doomed", doomed)]);
    rig.restart();
    rig.subscribe(1, PLAIN, 9);
    for (body, delayed) in [("now", 3), ("first", 1), ("second", 0)] {
        rig.pass(9);
        assert_eq!((rig.bodies(1), rig.depth().delayed), (vec![body.into()], delayed));
        rig.pass(1);
        assert_eq!(rig.events.len(), delayed.min(1) as usize);
    }
    assert_eq!(expired(&rig), ["doomed"]);
}

#[test]
fn messages_with_the_same_times_take_no_room_of_their_own() {
    let mut rig = Rig::competing();
    let delivery_options = DeliveryOptions { priority: 7, ttl_ms: Some(9000), ..due_in(5000) };
    for _ in 0..10 {
        rig.store(
            PUBLISHER,
            Batch { delivery_options: vec![(0..10_000, delivery_options)], ..batch_for(QUEUE, &["m"; 10_000]) },
        );
    }
    assert_eq!(rig.depth().delayed, 100_000);
    assert!(rmp_serde::to_vec_named(&rig.state).unwrap().len() < 1000);
}

#[test]
fn more_than_one_entry_can_wake_are_all_dispatched_after_a_long_stop() {
    let mut rig = Rig::competing();
    let count = ADVANCE_STEPS as u64 + 10;
    rig.publish_on(&(1..=count).map(|ms| ("m", due_in(ms))).collect::<Vec<_>>());
    rig.now += count;
    rig.restart();
    assert_eq!(rig.depth(), Depth { messages: count, bytes: count, oldest_unix_ms: Some(START), ..Depth::default() });
}

#[test]
fn mass_expiry_waits_for_a_bounded_outbox_and_loses_nothing() {
    let mut rig = Rig::with(QueueSettings { dead_lettering: DeadLettering::AtMostOnce, ..with_ttl(Some(10)) });
    rig.publish(&vec!["m"; OUTBOX.messages as usize + 1]);
    rig.pass(10);
    rig.subscribe(1, PLAIN, 1);
    assert_eq!((rig.depth().dead_letters, rig.take(1)), (OUTBOX.messages / 2, vec![]));
    while rig.depth().dead_letters > 0 {
        rig.request(2, Request::Forwarded { queue: QUEUE, before: u64::MAX });
        rig.commit();
    }
    let Totals { dead_lettered, discarded, .. } = rig.dispatcher.totals();
    assert_eq!((dead_lettered, discarded), (OUTBOX.messages + 1, 0));
}
