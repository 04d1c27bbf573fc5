//! Queues that keep nothing waiting, and those that make dead letters of what they refuse.

use super::*;
use crate::limits::STALLED_OUTBOX_MS;

fn dead(rig: &Rig, expected: Reason) -> String {
    rig.dead().into_iter().inspect(|(_, reason)| assert_eq!(*reason, expected)).map(|(body, _)| body).collect()
}

#[test]
fn with_a_ttl_or_a_length_of_zero_a_message_is_dispatched_at_once_or_dies() {
    let without_time = QueueSettings { message_ttl_ms: Some(0), ..dead_lettering() };
    let without_room = QueueSettings { limits: at_most(0, Overflow::DropOldest), ..dead_lettering() };
    for (settings, reason) in [(without_time, Reason::Expired), (without_room, Reason::MaxLen)] {
        let mut rig = Rig::with(settings);
        assert_eq!(rig.publish(&["a"]), []);
        rig.subscribe(1, PLAIN, 2);
        assert_eq!(rig.publish(&["b", "c", "d"]), []);
        rig.pass(100);
        assert_eq!((rig.bodies(1).concat(), dead(&rig, reason)), ("bc".into(), "ad".into()));
        rig.credit(1, 9, None);
        rig.settle(1, 1, Settlement::Accepted);
        rig.settle(1, 2, Settlement::RELEASED);
        rig.commit();
        assert_eq!((rig.bodies(1).concat(), dead(&rig, reason)), ("".into(), "adc".into()));
        assert_eq!(rig.depth().messages, 0);
    }
}

#[test]
fn a_length_of_zero_that_rejects_takes_nothing() {
    let mut rig = Rig::new(AccessType::NonExclusive, at_most(0, Overflow::Reject));
    rig.subscribe(1, PLAIN, 9);
    assert_eq!(reasons(&rig.publish(&["a"])), [Refusal::MaxMessages(0)]);
}

#[test]
fn what_is_refused_becomes_a_dead_letter_while_the_target_takes_them() {
    let mut rig = Rig::with(QueueSettings { limits: at_most(1, Overflow::RejectAndDeadLetter), ..dead_lettering() });
    let refused = rig.publish(&["a", "b", "c"]);
    assert_eq!((refused[0].positions.clone(), dead(&rig, Reason::MaxLen)), (1..3, "bc".into()));
    rig.subscribe(1, PLAIN, 1);
    rig.settle(1, 0, Settlement::Accepted);
    assert_eq!(rig.publish(&["d"]), []);
    rig.restart();
    rig.pass(STALLED_OUTBOX_MS);
    assert_eq!(reasons(&rig.publish(&["e"])), [Refusal::MaxMessages(1)]);
    assert_eq!(dead(&rig, Reason::MaxLen), "bc");
}
