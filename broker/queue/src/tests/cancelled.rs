//! Consumers that are cancelled, and keep messages that their client may still settle.

use super::*;
use crate::limits::GRACE_MS;

const FAR: u64 = 100;

/// The far consumer was given three messages, and keeps the first two. Another consumer has no credit yet.
fn cancelled(settings: QueueSettings, consumption: Consumption) -> Rig {
    let mut rig = Rig::with(settings);
    rig.subscribe(FAR, consumption, 3);
    rig.subscribe(1, PLAIN, 0);
    rig.publish(&["a", "b", "c"]);
    assert_eq!(rig.bodies(FAR).concat(), "abc");
    let keep = Vec::from_iter(Some(0..2));
    rig.request(FAR, Request::Cancel { consumer: CONSUMER, sent: Vec::new(), settlement: Settlement::FAILED, keep });
    rig
}

fn fail_over(rig: &mut Rig) {
    rig.elect();
    rig.reconnect(FAR_POD);
    rig.pass(2 * GRACE_MS);
}

#[test]
fn kept_messages_outlast_leaders_and_can_be_settled_in_any_way() {
    let mut rig = cancelled(competing(), PLAIN);
    fail_over(&mut rig);
    rig.break_link();
    rig.reconnect(FAR_POD);
    rig.credit(1, 9, None);
    rig.pass(1 << 30);
    assert_eq!(rig.history(1), [(2, 0, false)]);
    assert_eq!(rig.store(FAR, transaction(&[(0, Settlement::Accepted)], Batch::default())), []);
    fail_over(&mut rig);
    rig.settle(FAR, 1, Settlement::FAILED);
    rig.commit();
    assert_eq!((rig.history(1), rig.bodies(FAR).len(), rig.depth().messages), (vec![(1, 1, false)], 0, 2));
    assert_eq!(rig.dispatcher.consumers(&rig.state, QUEUE).len(), 1);
}

#[test]
fn kept_messages_time_out_by_the_queues_timeout_or_the_consumers_own() {
    let by_queue = (QueueSettings { consumer_timeout_ms: Some(9000), ..competing() }, PLAIN);
    for (settings, consumption) in [by_queue, (competing(), Consumption { timeout_ms: Some(9000), ..PLAIN })] {
        for fails_over in [false, true] {
            let mut rig = cancelled(settings.clone(), consumption);
            if fails_over {
                fail_over(&mut rig);
            }
            rig.credit(1, 9, None);
            rig.pass(START + 8999 - rig.now);
            assert_eq!(rig.bodies(1).concat(), "c");
            rig.settle(1, 2, Settlement::Accepted);
            rig.pass(1);
            assert_eq!(rig.bodies(1).concat(), "ab");
            assert!(matches!(rig.take(FAR)[..], [Event::TimedOut { .. }]));
        }
    }
}

#[test]
fn kept_messages_come_back_when_the_pipeline_closes() {
    let mut rig = cancelled(competing(), PLAIN);
    rig.request(FAR, Request::Close);
    rig.commit();
    rig.credit(1, 9, None);
    assert_eq!(rig.history(1), [(0, 1, false), (1, 1, false), (2, 0, true)]);
}

#[test]
fn an_exclusive_queue_serves_the_next_consumer_at_once() {
    let mut rig = cancelled(QueueSettings::default(), PLAIN);
    rig.credit(1, 9, None);
    rig.commit();
    assert_eq!(rig.bodies(1).concat(), "c");
    fail_over(&mut rig);
    rig.publish(&["d"]);
    assert_eq!(rig.bodies(1).concat(), "d");
}
