use super::*;
use crate::limits::GRACE_MS;

const FAR: u64 = 101;

/// The consumer on the far pod holds the first two of "a", "b" and "c", and the log has not recorded that.
fn holding(settings: QueueSettings) -> Rig {
    let mut rig = Rig::with(settings);
    rig.publish(&["a", "b", "c"]);
    rig.subscribe(FAR, PLAIN, 2);
    assert_eq!(rig.bodies(FAR), ["a", "b"]);
    rig
}

/// The two ways to lose the leader.
const FAULTS: [fn(&mut Rig); 2] = [Rig::elect, Rig::break_link];

/// Does the work while no event reaches the far pod, and then injects the fault.
fn unheard(rig: &mut Rig, fault: fn(&mut Rig), work: impl FnOnce(&mut Rig)) {
    rig.slow = true;
    work(rig);
    rig.carry(usize::MAX, 0);
    rig.commit();
    fault(rig);
    rig.slow = false;
}

#[test]
fn a_repeated_batch_has_its_first_outcome_until_the_pipeline_has_heard_it() {
    for fault in FAULTS {
        let mut rig = Rig::with(QueueSettings { limits: at_most(1, Overflow::Reject), ..competing() });
        unheard(&mut rig, fault, |rig| {
            rig.send(FAR, batch_for(QUEUE, &["a", "refused"]));
            rig.request(FAR, Request::Sync { token: 1 });
        });
        rig.set(QUEUE, competing());
        rig.send(FAR, batch_for(QUEUE, &["b"]));
        rig.reconnect(FAR_POD);
        rig.commit();
        let refused = vec![Refused { queue: QUEUE, positions: 1..2, reason: Refusal::MaxMessages(1) }];
        let confirms = [Event::Enqueued { sequence: 0, refused }, Event::Enqueued { sequence: 1, refused: vec![] }];
        assert_eq!(rig.take(FAR), [&confirms[..], &[Event::Synced { token: 1 }]].concat());
        assert!(format!("{:?}", rig.state).contains("MaxMessages"));
        rig.store(FAR, batch_for(QUEUE, &["c"]));
        assert!(!format!("{:?}", rig.state).contains("MaxMessages"));
        rig.pass(GRACE_MS);
        rig.subscribe(1, PLAIN, 9);
        assert_eq!(rig.bodies(1), ["a", "b", "c"]);
    }
}

#[test]
fn a_consumer_keeps_what_it_holds_and_its_credit_and_drain() {
    for fault in FAULTS {
        let mut rig = holding(competing());
        fault(&mut rig);
        rig.credit(FAR, 9, Some(1));
        rig.pass(GRACE_MS - 1);
        rig.reconnect(FAR_POD);
        assert_eq!(rig.bodies(FAR), ["c"]);
        assert_eq!(rig.take(FAR), [Event::Drained { consumer: CONSUMER, drain: 1 }]);
        rig.pass(GRACE_MS);
        rig.settle(FAR, 0, Settlement::Accepted);
        rig.commit();
        assert_eq!((rig.depth().messages, rig.depth().unacknowledged), (2, 2));
    }
}

#[test]
fn a_new_leader_dispatches_nothing_that_a_pod_may_yet_claim_and_confirms_at_once() {
    let mut rig = holding(competing());
    rig.elect();
    rig.subscribe(1, PLAIN, 9);
    assert_eq!((rig.publish(&["d"]), rig.history(1)), (vec![], vec![]));
    rig.reconnect(FAR_POD);
    assert_eq!(rig.history(1), [(2, 0, false), (3, 0, true)]);
}

#[test]
fn a_delivery_that_was_lost_with_the_link_is_dispatched_again_as_new() {
    let mut rig = holding(competing());
    unheard(&mut rig, Rig::break_link, |rig| rig.credit(FAR, 3, None));
    rig.reconnect(FAR_POD);
    rig.commit();
    assert_eq!(rig.history(FAR), [(2, 0, true)]);
}

#[test]
fn settlements_count_once_whether_or_not_they_were_committed() {
    for (fault, committed) in FAULTS.into_iter().flat_map(|fault| [(fault, false), (fault, true)]) {
        let mut rig = holding(competing());
        let settle = |rig: &mut Rig| {
            rig.settle(FAR, 0, Settlement::Accepted);
            rig.settle(FAR, 1, Settlement::FAILED);
        };
        if committed {
            unheard(&mut rig, fault, settle);
        } else {
            settle(&mut rig);
            fault(&mut rig);
        }
        rig.reconnect(FAR_POD);
        rig.commit();
        rig.subscribe(1, PLAIN, 1);
        assert_eq!(rig.history(1), [(1, 1, false)]);
    }
}

#[test]
fn a_pod_that_returns_after_the_grace_takes_nothing_from_its_successor() {
    for fault in FAULTS {
        let mut rig = holding(QueueSettings::default());
        rig.subscribe(1, PLAIN, 3);
        rig.commit();
        fault(&mut rig);
        rig.settle(FAR, 0, Settlement::FAILED);
        rig.credit(FAR, 9, None);
        rig.pass(GRACE_MS - 1);
        assert_eq!(rig.take(1), []);
        rig.pass(1);
        assert_eq!(rig.history(1)[..2], [(0, 1, false), (1, 1, false)]);
        rig.reconnect(FAR_POD);
        rig.settle(FAR, 1, Settlement::Rejected);
        rig.publish(&["d"]);
        assert_eq!((rig.take(FAR), rig.depth().messages, rig.depth().unacknowledged), (vec![], 4, 3));
    }
}

#[test]
fn a_late_acceptance_still_removes_a_message_that_no_one_else_has() {
    let mut rig = holding(competing());
    rig.break_link();
    rig.settle(FAR, 0, Settlement::Accepted);
    rig.pass(GRACE_MS);
    rig.reconnect(FAR_POD);
    rig.subscribe(1, PLAIN, 9);
    assert_eq!(rig.bodies(1), ["b", "c"]);
}

#[test]
fn seniority_outlasts_the_order_of_resuming_and_a_slow_clock() {
    let mut rig = Rig::with(QueueSettings::default());
    rig.pass(5000);
    [FAR, 102, 1].into_iter().for_each(|pipeline| rig.subscribe(pipeline, PLAIN, 9));
    rig.elect();
    rig.publish(&["a"]);
    rig.reconnect(FAR_POD);
    assert_eq!(rig.bodies(FAR), ["a"]);
    rig.request(FAR, Request::Close);
    rig.commit();
    assert_eq!(rig.bodies(102), ["a"]);
    rig.request(1, Request::Close);
    rig.now -= 4000;
    rig.elect();
    rig.subscribe(2, PLAIN, 9);
    rig.reconnect(FAR_POD);
    rig.publish(&["b"]);
    assert_eq!(rig.bodies(102), ["b"]);
}

#[test]
fn a_timeout_runs_on_and_is_told_even_if_the_event_was_lost() {
    for (fault, before) in FAULTS.into_iter().flat_map(|fault| [(fault, 60), (fault, 100)]) {
        let mut rig = holding(QueueSettings { consumer_timeout_ms: Some(100), ..competing() });
        unheard(&mut rig, fault, |rig| rig.pass(before));
        rig.reconnect(FAR_POD);
        rig.pass(100 - before);
        assert!(matches!(&rig.take(FAR)[..], [Event::TimedOut { messages, .. }] if messages[0] == (0..2)));
        rig.credit(FAR, 3, None);
        fault(&mut rig);
        rig.reconnect(FAR_POD);
        rig.settle(FAR, 0, Settlement::Accepted);
        assert_eq!(rig.take(FAR), []);
        rig.settle(FAR, 1, Settlement::Accepted);
        assert_eq!(rig.history(FAR), [(0, 0, false)]);
    }
}

#[test]
fn a_scan_that_is_out_is_not_doubled_and_a_browser_keeps_its_place() {
    for fault in FAULTS {
        let mut rig = Rig::competing();
        rig.publish(&["no", "yes"]);
        rig.subscribe(102, Consumption { browse: true, ..PLAIN }, 1);
        rig.subscribe(FAR, FILTERED, 9);
        fault(&mut rig);
        rig.reconnect(FAR_POD);
        rig.credit(102, 9, None);
        assert_eq!((rig.bodies(102), rig.events.len()), (vec!["no".into(), "yes".into()], 1));
        rig.answer_scans(FAR, |body| body == "yes");
        assert_eq!(rig.bodies(FAR), ["yes"]);
    }
}

#[test]
fn a_close_without_a_leader_reaches_the_next_one() {
    let mut rig = holding(competing());
    rig.store(FAR, batch_for(QUEUE, &["d"]));
    rig.elect();
    assert_eq!(rig.relays.get_mut(&FAR).unwrap().interrupt(), [Event::Recalled { consumer: CONSUMER }]);
    rig.settle(FAR, 0, Settlement::Accepted);
    rig.request(FAR, Request::Close);
    assert!(!rig.relays[&FAR].is_finished());
    rig.reconnect(FAR_POD);
    rig.commit();
    assert!(rig.relays[&FAR].is_finished() && !rig.state.pipelines.contains_key(&rig.id(FAR)));
    rig.subscribe(1, PLAIN, 1);
    assert_eq!(rig.history(1), [(1, 1, false)]);
}

#[test]
fn only_the_end_of_a_pod_or_of_its_pipeline_forgets_sequence_numbers() {
    let mut rig = Rig::competing();
    [FAR, 102].into_iter().for_each(|pipeline| drop(rig.store(pipeline, batch_for(QUEUE, &["m"]))));
    rig.elect();
    rig.break_link();
    rig.pass(10 * GRACE_MS);
    assert_eq!(rig.state.pipelines.len(), 2);
    rig.request(102, Request::Close);
    rig.reconnect(FAR_POD);
    rig.commit();
    assert_eq!(rig.state.pipelines.keys().collect::<Vec<_>>(), [&rig.id(FAR)]);
    rig.dispatcher.set_incarnations(&rig.state, &[1]);
    rig.commit();
    assert!(rig.state.pipelines.is_empty());
}

#[test]
fn an_in_memory_state_lets_a_sequence_jump_ahead_and_never_back() {
    let mut rig = Rig::competing();
    rig.state = GroupState::in_memory_group();
    rig.set(QUEUE, competing());
    for (sequence, messages) in [(3, 1), (2, 1), (4, 2)] {
        rig.sequences.insert(PUBLISHER, sequence);
        assert_eq!((rig.publish(&["m"]), rig.depth().messages), (vec![], messages));
    }
}

#[test]
fn a_relay_keeps_nothing_of_what_is_committed() {
    let mut rig = Rig::competing();
    rig.subscribe(FAR, PLAIN, u64::MAX);
    let sizes = (0..40).map(|seq| {
        rig.store(FAR, batch_for(QUEUE, &["m"]));
        rig.settle(FAR, seq, Settlement::Accepted);
        rig.commit();
        format!("{:?}", rig.relays[&FAR]).len()
    });
    let sizes: Vec<_> = sizes.collect();
    assert_eq!(sizes[20], sizes[39]);
}

#[test]
fn a_purge_that_was_given_up_on_is_not_sent_again() {
    for purge in [Command::Purge { queue: QUEUE }, Command::PurgeMessages { queue: QUEUE }] {
        let mut rig = Rig::competing();
        rig.elect();
        rig.request(FAR, Request::Execute(purge));
        rig.request(FAR, Request::Close);
        rig.publish(&["later"]);
        rig.reconnect(FAR_POD);
        rig.commit();
        assert_eq!(rig.depth().messages, 1);
    }
}
