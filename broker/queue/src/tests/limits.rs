use super::*;

fn limited(limits: Limits) -> Rig {
    Rig::new(AccessType::NonExclusive, limits)
}

fn refusals(refused: Vec<Refused>) -> Vec<(u32, u32, Refusal)> {
    refused.into_iter().map(|refused| (refused.positions.start, refused.positions.end, refused.reason)).collect()
}

#[test]
fn a_full_queue_refuses_only_what_does_not_fit() {
    let mut rig = limited(Limits { max_bytes: Some(6), max_messages: Some(3), ..Limits::default() });
    let refused = rig.publish(&["aa", "bbbbb", "cc", "d", "e", "f"]);
    assert_eq!(refusals(refused), [(1, 2, Refusal::MaxBytes(6)), (4, 6, Refusal::MaxMessages(3))]);
    rig.subscribe(1, PLAIN, 10);
    assert_eq!(rig.bodies(1), ["aa", "cc", "d"]);
}

#[test]
fn a_ring_keeps_the_newest_and_refuses_what_could_never_fit() {
    let mut rig = limited(Limits { max_bytes: Some(4), overflow: Some(Overflow::DropOldest), ..Limits::default() });
    assert_eq!(refusals(rig.publish(&["a", "bb", "toolong", "c", "ddd"])), [(2, 3, Refusal::MaxBytes(4))]);
    rig.subscribe(1, PLAIN, 10);
    assert_eq!(rig.bodies(1), ["c", "ddd"]);
    assert_eq!(rig.dispatcher.totals().discarded, 2);
}

#[test]
fn a_ring_spares_what_a_consumer_holds() {
    let mut rig = limited(Limits { max_messages: Some(2), overflow: Some(Overflow::DropOldest), ..Limits::default() });
    rig.subscribe(1, PLAIN, 1);
    rig.publish(&["held"]);
    rig.publish(&["b", "c", "d"]);
    rig.request(1, Request::Close);
    rig.commit();
    rig.subscribe(2, PLAIN, 10);
    assert_eq!(rig.bodies(2), ["held", "d"]);
}

#[test]
fn lowering_a_limit_discards_only_from_a_ring() {
    for (overflow, left) in [(Overflow::Reject, 3), (Overflow::DropOldest, 1)] {
        let mut rig = Rig::competing();
        rig.publish(&["a", "b", "c"]);
        let limits = Limits { max_messages: Some(1), overflow: Some(overflow), ..Limits::default() };
        rig.configure(2, Some(QueueSettings { limits, ..QueueSettings::default() }));
        assert_eq!(rig.depth().messages, left);
    }
}

#[test]
fn a_purge_leaves_what_consumers_hold() {
    let mut rig = Rig::competing();
    rig.publish(&["held", "b", "c"]);
    rig.subscribe(1, PLAIN, 1);
    rig.request(0, Request::Execute(Command::Purge { queue: QUEUE }));
    rig.commit();
    assert_eq!(
        rig.depth(),
        Depth { messages: 1, unacknowledged: 1, bytes: 4, oldest_unix_ms: Some(START), ..Depth::default() }
    );
}

#[test]
fn paused_ingress_refuses_and_paused_egress_dispatches_only_to_browsers() {
    let mut rig = Rig::competing();
    rig.publish(&["a"]);
    rig.set(QUEUE, QueueSettings { paused: Paused { ingress: true, egress: true }, ..competing() });
    assert_eq!(refusals(rig.publish(&["b", "c"])), [(0, 2, Refusal::Paused)]);
    rig.subscribe(1, PLAIN, 0);
    rig.credit(1, 5, Some(1));
    assert!(matches!(rig.take(1)[..], [Event::Drained { .. }]));
    rig.credit(1, 5, None);
    rig.subscribe(2, Consumption { browse: true, ..PLAIN }, 5);
    assert_eq!((rig.bodies(1).len(), rig.bodies(2).len()), (0, 1));
    rig.set(QUEUE, competing());
    assert_eq!(rig.bodies(1), ["a"]);
}
