use super::*;

const LONG: u8 = 0x81;
const TIMESTAMP: u8 = 0x83;

fn retrying(r#type: RetryType) -> QueueSettings {
    QueueSettings { delayed_retry: DelayedRetry { r#type, min_ms: Some(100), max_ms: Some(250) }, ..dead_lettering() }
}

/// A consumer with credit to spare holds the queue's one message.
fn holding(settings: QueueSettings) -> Rig {
    let mut rig = Rig::with(settings);
    rig.publish(&["a"]);
    rig.subscribe(1, PLAIN, 100);
    assert_eq!(rig.bodies(1), ["a"]);
    rig
}

/// How long the message takes to come back.
fn delay_after(rig: &mut Rig, settlement: Settlement) -> u64 {
    rig.settle(1, 0, settlement);
    rig.commit();
    let came_back = (0..1000).position(|_| {
        let waits = rig.dispatched(1).is_empty();
        assert_eq!(rig.depth().delayed, u64::from(waits));
        rig.pass(waits.into());
        !waits
    });
    came_back.expect("it comes back") as u64
}

fn modified(failed: bool, code: u8, due_unix_ms: u64) -> Settlement {
    let annotations = Some(annotation("x-opt-delivery-time", code, due_unix_ms));
    Settlement::Requeued(Requeue::Seen { failed, excused: false, annotations })
}

#[test]
fn each_retry_type_delays_its_own_outcomes_by_the_count() {
    let expected = [
        (RetryType::Disabled, [0, 0, 0, 0, 0, 0]),
        (RetryType::All, [100, 100, 200, 200, 250, 0]),
        (RetryType::Failed, [0, 100, 200, 0, 250, 0]),
        (RetryType::Returned, [100, 0, 0, 200, 0, 0]),
    ];
    for (r#type, delays) in expected {
        let mut rig = holding(retrying(r#type));
        let (released, failed) = (Settlement::RELEASED, Settlement::FAILED);
        let outcomes = [released.clone(), failed.clone(), failed.clone(), released, failed, Settlement::UNSENT];
        assert_eq!(outcomes.map(|outcome| delay_after(&mut rig, outcome)), delays, "{type:?}");
    }
}

#[test]
fn without_a_max_every_retry_waits_the_min() {
    let delayed_retry = DelayedRetry { r#type: RetryType::All, min_ms: Some(30), max_ms: None };
    let mut rig = holding(QueueSettings { delayed_retry, ..competing() });
    assert_eq!([(); 3].map(|()| delay_after(&mut rig, Settlement::FAILED)), [30; 3]);
}

#[test]
fn messages_flow_past_one_that_waits_for_a_retry_and_it_survives_a_restart() {
    let mut rig = holding(retrying(RetryType::All));
    rig.settle(1, 0, Settlement::FAILED);
    rig.publish(&["b"]);
    assert_eq!(rig.bodies(1), ["b"]);
    rig.settle(1, 1, Settlement::Accepted);
    rig.pass(40);
    rig.restart();
    rig.subscribe(1, PLAIN, 9);
    rig.pass(59);
    assert_eq!(rig.history(1), []);
    rig.pass(1);
    assert_eq!(rig.history(1), [(0, 1, false)]);
}

#[test]
fn a_future_delivery_time_overrides_the_policy_once() {
    for (r#type, by_policy) in [(RetryType::Disabled, 0), (RetryType::All, 100)] {
        let mut rig = holding(retrying(r#type));
        for (code, asked) in [(LONG, 7), (TIMESTAMP, 400)] {
            let outcome = modified(false, code, rig.now + asked);
            assert_eq!(delay_after(&mut rig, outcome), asked);
        }
        for not_future in [1, u64::MAX] {
            assert_eq!(delay_after(&mut rig, modified(false, LONG, not_future)), by_policy);
        }
    }
}

#[test]
fn the_limit_and_undeliverable_here_win_over_a_delivery_time() {
    let undeliverable = Settlement::Undeliverable(annotation("x-opt-delivery-time", LONG, 500));
    for (outcome, reason) in [(modified(true, LONG, 500), Reason::DeliveryLimit), (undeliverable, Reason::Rejected)] {
        let mut rig = holding(QueueSettings { delivery_limit: Some(0), ..dead_lettering() });
        rig.settle(1, 0, outcome);
        rig.commit();
        assert_eq!((rig.dead(), rig.depth().messages), (vec![("a".into(), reason)], 0));
        let letters = rig.state.queues[&QUEUE].offer(QUEUE).unwrap().letters;
        assert!(letters[0].annotations.as_ref().unwrap().ends_with(&500u64.to_be_bytes()));
    }
}

#[test]
fn releases_never_reach_the_delivery_limit() {
    let mut rig = holding(QueueSettings { delivery_limit: Some(0), ..dead_lettering() });
    assert_eq!([(); 5].map(|()| delay_after(&mut rig, Settlement::RELEASED)), [0; 5]);
}

#[test]
fn a_message_that_kills_its_consumer_dies_after_one_delivery_more_than_the_limit() {
    let mut rig = Rig::with(QueueSettings { delivery_limit: Some(5), ..dead_lettering() });
    rig.publish(&["poison"]);
    let mut counts = Vec::new();
    for pipeline in 101..111 {
        rig.subscribe(pipeline, PLAIN, 1);
        // No more is committed than it takes to get the message.
        while rig.events.iter().all(|(to, _)| *to != pipeline) && rig.dispatcher.urgency() != Urgency::Idle {
            let proposal = rig.dispatcher.take_proposal();
            rig.apply(proposal);
        }
        counts.extend(rig.dispatched(pipeline).iter().map(|got| got.delivery_count));
        if pipeline % 3 == 1 {
            rig.restart();
            continue;
        }
        rig.request(pipeline, Request::Close);
        if pipeline % 3 == 2 {
            rig.elect();
            rig.reconnect(FAR_POD);
        }
    }
    assert_eq!(counts, [0, 1, 2, 3, 4, 5]);
    assert_eq!(rig.dead(), [("poison".into(), Reason::DeliveryLimit)]);
}

#[test]
fn without_a_target_only_failed_messages_are_kept() {
    let (limits, dead_lettering) = (at_most(3, Overflow::DropOldest), DeadLettering::Fallback);
    let settings = QueueSettings { limits, dead_lettering, message_ttl_ms: Some(9), ..competing() };
    let mut rig = Rig::with(QueueSettings { delivery_limit: Some(0), ..settings });
    rig.publish(&["overflowed", "rejected", "failed", "expired"]);
    rig.subscribe(1, PLAIN, 2);
    rig.settle(1, 1, Settlement::Rejected);
    rig.settle(1, 2, Settlement::FAILED);
    rig.pass(9);
    assert_eq!(rig.dead(), [("rejected".into(), Reason::Rejected), ("failed".into(), Reason::DeliveryLimit)]);
    assert_eq!(
        rig.dispatcher.totals(),
        Totals { stored: 4, discarded: 2, dropped: 2, dead_lettered: 2, expired: 1, ..Totals::default() }
    );
}

#[test]
fn an_overdue_delivery_is_released_and_its_consumer_waits_until_it_has_settled() {
    let mut rig = holding(QueueSettings { consumer_timeout_ms: Some(50), ..competing() });
    rig.pass(49);
    assert_eq!(rig.take(1), []);
    rig.pass(1);
    assert!(matches!(&rig.take(1)[..], [Event::TimedOut { messages, .. }] if messages[0] == (0..1)));
    rig.publish(&["b"]);
    rig.pass(500);
    assert_eq!(rig.take(1), []);
    rig.settle(1, 0, Settlement::Accepted);
    assert_eq!(rig.history(1), [(0, 0, false), (1, 0, true)]);
}

#[test]
fn a_timeout_that_is_set_later_counts_from_each_delivery() {
    let mut rig = holding(competing());
    rig.pass(30);
    rig.publish(&["b"]);
    rig.set(QUEUE, QueueSettings { consumer_timeout_ms: Some(50), ..competing() });
    rig.subscribe(2, PLAIN, 9);
    for (wait, body) in [(20, "a"), (30, "b")] {
        rig.pass(wait - 1);
        assert!(rig.bodies(2).is_empty());
        rig.pass(1);
        assert_eq!(rig.bodies(2), [body]);
    }
}

#[test]
fn a_standby_takes_over_from_a_consumer_that_timed_out_and_stays_ahead() {
    let mut rig = holding(QueueSettings { consumer_timeout_ms: Some(50), ..QueueSettings::default() });
    rig.subscribe(2, PLAIN, 9);
    rig.pass(50);
    rig.settle(1, 0, Settlement::Accepted);
    rig.publish(&["b"]);
    assert_eq!(rig.bodies(2), ["a", "b"]);
}

#[test]
fn a_queues_totals_go_with_it_even_if_its_last_entry_counted_something() {
    let mut rig = holding(competing());
    assert_eq!(rig.dispatcher.totals_of(QUEUE), Totals { stored: 1, ..Totals::default() });
    let accept = Command::Settle { queue: QUEUE, messages: std::iter::once(0..1).collect() };
    let delete = Command::Configure { version: u64::MAX, queues: vec![(QUEUE, None)] };
    for effect in rig.write(vec![accept, delete], Vec::new()) {
        rig.dispatcher.handle_effect(effect);
    }
    assert_eq!((rig.dispatcher.totals_of(QUEUE), rig.dispatcher.totals().acknowledged), (Totals::default(), 1));
}

#[test]
fn what_a_deleted_queue_held_counts_as_discarded() {
    let mut rig = holding(competing());
    rig.configure(u64::MAX, None);
    assert_eq!((rig.dispatcher.totals_of(QUEUE), rig.dispatcher.totals().discarded), (Totals::default(), 1));
}

#[test]
fn the_leader_knows_since_when_the_longest_held_message_is_out() {
    let mut rig = holding(competing());
    rig.pass(50);
    rig.publish(&["b"]);
    assert_eq!(rig.dispatcher.held_since_unix_ms(QUEUE), Some(START));
    rig.settle(1, 0, Settlement::Accepted);
    assert_eq!(rig.dispatcher.held_since_unix_ms(QUEUE), Some(START + 50));
    rig.settle(1, 1, Settlement::Accepted);
    assert_eq!(rig.dispatcher.held_since_unix_ms(QUEUE), None);
}
