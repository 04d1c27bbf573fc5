use super::*;
use crate::limits::{FORWARDING_LAG, STALLED_OUTBOX_MS};

const FORWARDER: u64 = 900;
const BEHIND: u64 = FORWARDING_LAG.messages + 1;

/// Its consumer has just rejected more than forwarding may lag by, and has asked for the one message that is left.
fn behind() -> Rig {
    let mut rig = Rig::with(QueueSettings { dead_lettering: DeadLettering::Fallback, ..competing() });
    rig.publish(&vec!["m"; BEHIND as usize + 1]);
    rig.subscribe(1, PLAIN, BEHIND);
    rig.request(1, Request::Settle { consumer: CONSUMER, messages: 0..BEHIND, settlement: Settlement::Rejected });
    rig.commit();
    rig.take(1);
    rig.credit(1, u64::MAX, None);
    assert_eq!(rig.dispatched(1), []);
    rig
}

fn forward(rig: &mut Rig, before: u64) {
    rig.request(FORWARDER, Request::Forwarded { queue: QUEUE, before });
    rig.commit();
}

#[test]
fn a_queue_dispatches_again_once_forwarding_has_caught_up() {
    let mut rig = behind();
    forward(&mut rig, 1);
    assert_eq!(rig.dispatched(1).len(), 1);
}

#[test]
fn a_target_that_takes_nothing_stops_no_consumer_nor_does_what_piled_up_meanwhile() {
    let mut rig = behind();
    rig.pass(STALLED_OUTBOX_MS);
    assert_eq!(rig.dispatched(1).len(), 1);
    rig.settle(1, BEHIND, Settlement::Rejected);
    forward(&mut rig, 1);
    rig.publish(&["healthy"]);
    assert_eq!(rig.bodies(1), ["healthy"]);
}

#[test]
fn a_ring_slows_its_own_publishers_and_no_other_for_as_long_as_letters_leave() {
    let (limits, dead_lettering) = (at_most(1, Overflow::DropOldest), DeadLettering::AtMostOnce);
    let mut rig = Rig::with(QueueSettings { limits, dead_lettering, ..competing() });
    rig.set(TARGET, competing());
    rig.publish(&vec!["m"; BEHIND as usize + 3]);
    rig.offer(&["slowed"]);
    assert_eq!(rig.store(2, batch_for(TARGET, &["elsewhere"])), []);
    assert_eq!(rig.store(3, Batch { nonblocking_queues: vec![QUEUE], ..batch_for(QUEUE, &["foreign"]) }), []);
    for before in 1..=3 {
        rig.pass(STALLED_OUTBOX_MS - 1);
        forward(&mut rig, before);
        assert_eq!(rig.confirms(PUBLISHER).len(), 0);
    }
    forward(&mut rig, 4);
    assert_eq!(rig.confirms(PUBLISHER), [[]]);
    assert_eq!(rig.dispatcher.totals().discarded, 0);
}
