//! What a consumer may ask for itself: a priority, a timeout, and events about its activity.

use super::*;

fn at(priority: i32) -> Consumption {
    Consumption { priority, wants_activity: true, ..PLAIN }
}

fn activity(rig: &mut Rig, pipeline: u64) -> Vec<bool> {
    rig.pick(pipeline, |event| if let Event::Activity { active, .. } = event { Some(*active) } else { None })
}

#[test]
fn the_highest_priority_with_credit_gets_the_messages_and_equals_take_turns() {
    let mut rig = Rig::competing();
    for (pipeline, priority, credit) in [(1, -1, 9), (2, 5, 2), (3, 0, 1), (4, 5, 2)] {
        rig.subscribe(pipeline, at(priority), credit);
    }
    rig.publish(&["a", "b", "c", "d", "e", "f"]);
    assert_eq!([2, 4, 3, 1].map(|pipeline| rig.bodies(pipeline).concat()), ["ac", "bd", "e", "f"]);
    rig.credit(4, 3, None);
    rig.elect();
    rig.reconnect(FAR_POD);
    rig.publish(&["g", "h"]);
    assert_eq!([4, 1].map(|pipeline| rig.bodies(pipeline).concat()), ["g", "h"]);
}

#[test]
fn a_lower_priority_gets_only_what_a_higher_ones_filter_has_declined() {
    let mut rig = Rig::competing();
    rig.subscribe(1, PLAIN, 9);
    rig.subscribe(2, Consumption { priority: 1, ..FILTERED }, 9);
    rig.publish(&["yes", "no", "yes"]);
    assert_eq!(rig.bodies(1), [""; 0]);
    rig.answer_scans(2, |body| body == "yes");
    assert_eq!([1, 2].map(|pipeline| rig.bodies(pipeline).concat()), ["no", "yesyes"]);
}

#[test]
fn a_higher_priority_takes_an_exclusive_queue_over_once_all_is_settled() {
    let mut rig = Rig::with(QueueSettings::default());
    rig.subscribe(1, at(0), 9);
    rig.publish(&["a"]);
    rig.subscribe(2, at(1), 9);
    rig.publish(&["b"]);
    assert_eq!([1, 2].map(|pipeline| activity(&mut rig, pipeline)), [[true], [false]]);
    rig.elect();
    rig.reconnect(FAR_POD);
    assert_eq!([1, 2].map(|pipeline| activity(&mut rig, pipeline)), [[true], [false]]);
    assert_eq!([1, 2].map(|pipeline| rig.bodies(pipeline).concat()), ["a", ""]);
    rig.settle(1, 0, Settlement::Accepted);
    assert_eq!([1, 2].map(|pipeline| activity(&mut rig, pipeline)), [[false], [true]]);
    assert_eq!([1, 2].map(|pipeline| rig.bodies(pipeline).concat()), ["", "b"]);
    rig.request(2, Request::Close);
    rig.commit();
    assert_eq!((activity(&mut rig, 1), rig.bodies(1)), (vec![true], vec!["b".into()]));
}

#[test]
fn competing_consumers_are_all_active_and_only_those_that_ask_are_told() {
    let mut rig = Rig::competing();
    for (pipeline, consumption) in [(1, at(0)), (2, at(0)), (3, PLAIN)] {
        rig.subscribe(pipeline, consumption, 0);
    }
    assert_eq!([1, 2, 3].map(|pipeline| activity(&mut rig, pipeline)), [vec![true], vec![true], vec![]]);
    rig.set(QUEUE, QueueSettings::default());
    assert_eq!([1, 2, 3].map(|pipeline| activity(&mut rig, pipeline)), [vec![], vec![false], vec![]]);
}

#[test]
fn a_consumers_own_timeout_comes_before_its_queues() {
    let mut rig = Rig::with(QueueSettings { consumer_timeout_ms: Some(200), ..competing() });
    for (pipeline, timeout_ms) in [(1, Some(100)), (2, None), (3, Some(300))] {
        rig.subscribe(pipeline, Consumption { timeout_ms, ..PLAIN }, 1);
    }
    rig.publish(&["a", "b", "c"]);
    let timed_out = |rig: &mut Rig| {
        let is_told =
            |pipeline| !rig.pick(pipeline, |it| matches!(it, Event::TimedOut { .. }).then_some(())).is_empty();
        [1, 2, 3].map(is_told)
    };
    for expected in [[true, false, false], [false, true, false], [false, false, true]] {
        rig.pass(99);
        assert_eq!(timed_out(&mut rig), [false; 3]);
        rig.pass(1);
        assert_eq!(timed_out(&mut rig), expected);
    }
}

#[test]
fn a_round_that_reached_no_client_is_no_acquisition() {
    let mut rig = Rig::competing();
    rig.subscribe(1, PLAIN, 9);
    rig.publish(&["a"]);
    for settlement in [Settlement::UNSENT, Settlement::RELEASED, Settlement::UNSENT, Settlement::FAILED] {
        rig.settle(1, 0, settlement);
        rig.commit();
    }
    let counted = |event: &Event| match event {
        Event::Dispatched { deliveries, .. } => Some(deliveries[0].acquisitions()),
        _ => None,
    };
    assert_eq!(rig.pick(1, counted), [0, 0, 1, 1, 2]);
}
