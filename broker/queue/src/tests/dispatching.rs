use super::*;

#[test]
fn competing_consumers_take_turns_while_they_have_credit() {
    let mut rig = Rig::competing();
    rig.subscribe(1, PLAIN, 10);
    rig.subscribe(2, PLAIN, 2);
    rig.subscribe(3, PLAIN, 0);
    rig.publish(&["a", "b", "c", "d", "e", "f"]);
    assert_eq!(rig.bodies(1), ["a", "c", "e", "f"]);
    assert_eq!(rig.bodies(2), ["b", "d"]);
    assert!(rig.bodies(3).is_empty());
}

#[test]
fn a_standby_takes_over_an_exclusive_queue_in_order() {
    let mut rig = Rig::new(AccessType::Exclusive, Limits::default());
    rig.subscribe(1, PLAIN, 2);
    rig.subscribe(2, PLAIN, 10);
    rig.publish(&["a", "b", "c"]);
    assert_eq!(rig.bodies(1), ["a", "b"]);
    rig.request(1, Request::Close);
    assert!(rig.bodies(2).is_empty());
    rig.commit();
    let got: Vec<_> =
        rig.dispatched(2).into_iter().map(|got| (got.seq, got.delivery_count, got.first_acquirer)).collect();
    assert_eq!(got, [(0, 1, false), (1, 1, false), (2, 0, true)]);
}

#[test]
fn only_a_failure_raises_the_delivery_count() {
    let mut rig = Rig::competing();
    rig.publish(&["a"]);
    rig.subscribe(1, PLAIN, 10);
    let mut seen = rig.dispatched(1);
    for how in [Requeue::Unsent, Requeue::RELEASED, Requeue::FAILED, Requeue::RELEASED, Requeue::FAILED] {
        rig.settle(1, 0, Settlement::Requeued(how));
        rig.commit();
        seen.extend(rig.dispatched(1));
    }
    let history: Vec<_> = seen.iter().map(|got| (got.delivery_count, got.first_acquirer)).collect();
    assert_eq!(history, [(0, true), (0, true), (0, false), (1, false), (1, false), (2, false)]);
}

#[test]
fn a_restart_fails_what_was_out_and_promises_no_first_acquirer() {
    let mut rig = Rig::competing();
    rig.publish(&["acknowledged", "held", "unrecorded"]);
    rig.subscribe(1, PLAIN, 2);
    rig.settle(1, 0, Settlement::Accepted);
    rig.commit();
    rig.credit(1, 3, None);
    rig.restart();
    rig.publish(&["new"]);
    rig.subscribe(1, PLAIN, 10);
    let got: Vec<_> =
        rig.dispatched(1).into_iter().map(|got| (got.seq, got.delivery_count, got.first_acquirer)).collect();
    assert_eq!(got, [(1, 1, false), (2, 0, false), (3, 0, true)]);
}

#[test]
fn a_drain_is_answered_after_what_is_queued() {
    let mut rig = Rig::competing();
    rig.publish(&["a", "b"]);
    rig.subscribe(1, PLAIN, 0);
    rig.credit(1, 5, Some(9));
    assert!(matches!(rig.take(1)[..], [Event::Dispatched { .. }, Event::Drained { drain: 9, .. }]));
    rig.publish(&["c"]);
    assert_eq!(rig.take(1), []);
}

#[test]
fn a_filter_leaves_the_rest_and_looks_at_each_message_once() {
    let mut rig = Rig::competing();
    rig.publish(&vec!["no"; 3000]);
    rig.subscribe(1, FILTERED, 10);
    assert_eq!(rig.answer_scans(1, |body| body == "yes"), 3000);
    rig.publish(&["yes", "no"]);
    assert_eq!(rig.answer_scans(1, |body| body == "yes"), 2);
    assert_eq!(rig.bodies(1), ["yes"]);
    rig.subscribe(2, PLAIN, 5000);
    assert_eq!(rig.bodies(2).len(), 3001);
}

#[test]
fn a_filter_gets_a_returned_message_before_those_behind_it() {
    let mut rig = Rig::competing();
    rig.publish(&["a", "b", "c"]);
    rig.subscribe(1, FILTERED, 1);
    rig.answer_scans(1, |_| true);
    rig.settle(1, 0, Settlement::Requeued(Requeue::RELEASED));
    rig.commit();
    rig.credit(1, 9, Some(1));
    rig.answer_scans(1, |_| true);
    assert_eq!(rig.bodies(1), ["a", "a", "b", "c"]);
    assert!(matches!(rig.take(1)[..], [Event::Drained { .. }]));
}

#[test]
fn a_browser_sees_each_message_once_and_takes_none() {
    let mut rig = Rig::new(AccessType::Exclusive, Limits::default());
    rig.subscribe(1, Consumption { browse: true, ..PLAIN }, 10);
    rig.publish(&["a", "b"]);
    rig.subscribe(2, PLAIN, 2);
    assert_eq!(rig.bodies(2), ["a", "b"]);
    rig.request(2, Request::Close);
    rig.commit();
    assert_eq!(rig.bodies(1), ["a", "b"]);
    assert_eq!(rig.depth().messages, 2);
}

#[test]
fn settlements_wait_for_a_sync_to_share_unless_someone_asks() {
    let mut rig = Rig::competing();
    rig.publish(&["a"]);
    rig.subscribe(1, PLAIN, 1);
    rig.settle(1, 0, Settlement::Accepted);
    assert_eq!(rig.dispatcher.urgency(), Urgency::Lazy);
    rig.request(1, Request::Sync { token: 4 });
    assert_eq!(rig.dispatcher.urgency(), Urgency::Now);
    let proposal = rig.dispatcher.take_proposal();
    assert!(matches!(proposal.commands[..], [Command::Settle { .. }]));
    assert_eq!(proposal.syncs, [(PipelineId { incarnation: 1, number: 1 }, 4)]);
}

#[test]
fn small_messages_fill_an_entry_by_their_number() {
    let (mut rig, batch) = (Rig::competing(), vec!["x"; 4096]);
    for _ in 0..8 {
        rig.offer(&batch);
    }
    assert_eq!(rig.dispatcher.take_proposal().batches.len(), 4);
}

#[test]
fn a_busy_pipeline_does_not_fill_an_entry_before_a_quiet_one() {
    let mut rig = Rig::competing();
    for _ in 0..8 {
        rig.offer(&[vec![b'x'; crate::limits::ENTRY_BYTES / 2]]);
    }
    rig.send(2, batch_for(QUEUE, &["q"]));
    let sizes: Vec<_> = rig.dispatcher.take_proposal().batches.iter().map(|batch| batch.data().len()).collect();
    assert_eq!(sizes, [crate::limits::ENTRY_BYTES / 2, 1, crate::limits::ENTRY_BYTES / 2]);
}

#[test]
fn a_repeated_or_skipped_batch_stores_nothing() {
    let mut rig = Rig::competing();
    rig.publish(&["a"]);
    let repeat = Event::Enqueued { sequence: 0, refused: Vec::new() };
    for (sequence, answer) in [(0, repeat), (2, Event::OutOfSequence { sequence: 2, expected: 1 })] {
        rig.sequences.insert(PUBLISHER, sequence);
        rig.offer(&["again"]);
        rig.commit();
        assert_eq!(rig.take(PUBLISHER), [answer]);
    }
    assert_eq!(rig.depth().messages, 1);
}

#[test]
fn a_late_copy_of_the_topology_does_not_undo_a_deletion() {
    let mut rig = Rig::competing();
    rig.configure(3, None);
    rig.configure(2, Some(QueueSettings::default()));
    assert_eq!(rig.publish(&["a"])[0].reason, Refusal::NoSuchQueue);
}

#[test]
fn messages_stored_unfiltered_are_dispatched_as_such_after_a_restart() {
    let mut rig = Rig::competing();
    let routes =
        [0..1, 1..3, 3..4].map(|positions| Route { unfiltered: positions.start == 1, ..Route::new(QUEUE, positions) });
    rig.send(2, Batch::new(0, ["a", "b", "c", "d"].iter().collect(), routes.into()));
    rig.commit();
    rig.restart();
    rig.subscribe(1, PLAIN, 9);
    let [Event::Dispatched { deliveries, .. }] = &rig.take(1)[..] else { panic!("expected one event with deliveries") };
    let marks: Vec<_> = deliveries.iter().map(|delivery| (delivery.messages.clone(), delivery.unfiltered)).collect();
    assert_eq!(marks, [(0..1, false), (1..3, true), (3..4, false)]);
}

fn publish_by_priority(rig: &mut Rig, messages: &[(&str, u8)]) {
    let with_terms = |&(body, priority)| (body, DeliveryOptions { priority, ..DeliveryOptions::default() });
    rig.publish_on(&messages.iter().map(with_terms).collect::<Vec<_>>());
}

#[test]
fn priorities_can_be_turned_on_and_off_under_a_backlog() {
    for consumption in [PLAIN, FILTERED] {
        let mut rig = Rig::competing();
        publish_by_priority(&mut rig, &[("a", 0), ("b", 0), ("c", 4), ("d", 9), ("e", 200), ("f", 5), ("g", 1)]);
        rig.subscribe(1, consumption, 0);
        for (priorities, limit) in [(false, 1), (true, 4), (false, 7)] {
            rig.set(QUEUE, QueueSettings { priorities, ..competing() });
            rig.credit(1, limit, None);
            rig.answer_scans(1, |_| true);
        }
        assert_eq!(rig.bodies(1), ["a", "d", "e", "f", "b", "c", "g"]);
    }
}

#[test]
fn a_returned_message_keeps_its_priority_across_a_restart() {
    let mut rig = Rig::with(QueueSettings { priorities: true, ..competing() });
    publish_by_priority(&mut rig, &[("low", 1), ("high", 7)]);
    rig.subscribe(1, PLAIN, 1);
    rig.commit();
    rig.restart();
    publish_by_priority(&mut rig, &[("highest", 8), ("later", 7)]);
    rig.subscribe(1, PLAIN, 9);
    assert_eq!(rig.bodies(1), ["highest", "high", "later", "low"]);
}

#[test]
fn a_consumer_may_come_before_its_queue_is_configured() {
    let mut rig = Rig::competing();
    let configure = Command::Configure { version: 2, queues: vec![(TARGET, Some(competing()))] };
    rig.request(0, Request::Execute(configure));
    rig.request(1, Request::Subscribe { consumer: CONSUMER, queue: TARGET, consumption: PLAIN });
    rig.credit(1, 1, None);
    rig.store(PUBLISHER, batch_for(TARGET, &["a"]));
    assert_eq!(rig.bodies(1), ["a"]);
}
