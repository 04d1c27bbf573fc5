//! Queues that behave as RabbitMQ's classic ones: their counts, priorities, limits and TTLs.

use super::*;

fn classic(limits: Limits) -> QueueSettings {
    QueueSettings { limits, counts_only_ready: true, ..dead_lettering() }
}

fn ready(rig: &Rig) -> u64 {
    rig.dispatcher.ready_messages(&rig.state, QUEUE)
}

fn dead(rig: &Rig, expected: Reason) -> String {
    rig.dead().into_iter().inspect(|(_, reason)| assert_eq!(*reason, expected)).map(|(body, _)| body).collect()
}

fn lasting(ttl_ms: u32) -> DeliveryOptions {
    DeliveryOptions { ttl_ms: Some(ttl_ms), ..DeliveryOptions::default() }
}

fn scheduled() -> DeliveryOptions {
    DeliveryOptions { due_unix_ms: Some(START + 1000), ..DeliveryOptions::default() }
}

/// The order in which messages with these priorities are dispatched.
fn order_under(max_priority: u8, priorities: &[Option<u8>], batch_size: usize) -> Vec<Seq> {
    let mut rig = Rig::with(QueueSettings { priorities: true, max_priority: Some(max_priority), ..competing() });
    let header = |priority: &Option<u8>| match *priority {
        Some(priority) => vec![0, 0x53, 0x70, 0xc0, 4, 2, 0x41, 0x50, priority],
        None => vec![0, 0x53, 0x70, 0xc0, 3, 2, 0x41, 0x40],
    };
    for batch in priorities.chunks(batch_size) {
        rig.publish(&Vec::from_iter(batch.iter().map(header)));
    }
    rig.restart();
    rig.subscribe(1, PLAIN, u64::MAX);
    rig.pass(1000);
    let seqs = |event: &Event| match event {
        Event::Dispatched { deliveries, .. } => {
            Some(Vec::from_iter(deliveries.iter().flat_map(|it| it.messages.clone())))
        }
        _ => None,
    };
    rig.pick(1, seqs).concat()
}

#[test]
fn the_ready_count_waits_for_no_entry() {
    let mut rig = Rig::with(QueueSettings { message_ttl_ms: Some(50), ..competing() });
    let plain = DeliveryOptions::default();
    rig.publish_on(&[("a", plain), ("b", scheduled()), ("c", lasting(10)), ("d", plain)]);
    assert_eq!(ready(&rig), 3);
    rig.subscribe(1, PLAIN, 1);
    assert_eq!(ready(&rig), 2);
    rig.jump(10);
    assert_eq!(ready(&rig), 1);
    rig.jump(40);
    assert_eq!((ready(&rig), rig.depth().messages), (0, 4));
}

#[test]
fn a_purge_leaves_what_is_held_or_scheduled_and_takes_nothing_from_under_a_consumer() {
    let mut rig = Rig::with(classic(Limits::default()));
    rig.publish_on(&[("a", DeliveryOptions::default()), ("b", scheduled()), ("c", DeliveryOptions::default())]);
    rig.subscribe(1, PLAIN, 1);
    rig.request(0, Request::Execute(Command::PurgeMessages { queue: QUEUE }));
    let purge = rig.dispatcher.take_proposal();
    rig.credit(1, 9, None);
    rig.apply(purge);
    rig.settle(1, 0, Settlement::RELEASED);
    rig.pass(1000);
    assert_eq!(rig.bodies(1).concat(), "aab");
}

#[test]
fn no_priority_means_zero_and_one_above_the_highest_means_that() {
    let priorities = [None, Some(0), Some(4), Some(9), Some(10), Some(200), None, Some(1)];
    for batch_size in [1, 8] {
        assert_eq!(order_under(10, &priorities, batch_size), [4, 5, 3, 2, 7, 0, 1, 6]);
        assert_eq!(order_under(1, &priorities, batch_size), [2, 3, 4, 5, 7, 0, 1, 6]);
    }
}

#[test]
fn all_256_priorities_are_distinct() {
    let priorities = Vec::from_iter((0..1024_u32).map(|at| Some((at * 37) as u8)));
    let mut expected = Vec::from_iter(0..1024);
    expected.sort_by_key(|&seq| u8::MAX - priorities[seq as usize].unwrap());
    for batch_size in [1, 2, 100] {
        assert_eq!(order_under(255, &priorities, batch_size), expected);
    }
}

#[test]
fn a_ring_counts_and_drops_only_ready_messages() {
    let by_bytes = Limits { max_bytes: Some(2), overflow: Some(Overflow::DropOldest), ..Limits::default() };
    for limits in [at_most(2, Overflow::DropOldest), by_bytes] {
        let mut rig = Rig::with(classic(limits));
        rig.subscribe(1, PLAIN, 3);
        rig.publish_on(&[("s", scheduled())]);
        assert_eq!(rig.publish(&["a", "b", "c", "d", "e", "f", "g"]), []);
        assert_eq!((rig.bodies(1).concat(), dead(&rig, Reason::MaxLen), ready(&rig)), ("abc".into(), "de".into(), 2));
        rig.settle(1, 2, Settlement::RELEASED);
        rig.commit();
        assert_eq!((dead(&rig, Reason::MaxLen), ready(&rig), rig.depth().messages), ("deb".into(), 2, 5));
    }
}

#[test]
fn what_a_ring_pushes_out_goes_to_no_consumer_meanwhile() {
    let mut rig = Rig::with(classic(at_most(1, Overflow::DropOldest)));
    rig.offer(&["a", "b", "c"]);
    let arrival = rig.dispatcher.take_proposal();
    rig.apply(arrival);
    assert_eq!(ready(&rig), 1);
    rig.subscribe(1, PLAIN, 9);
    rig.commit();
    assert_eq!((rig.bodies(1).concat(), dead(&rig, Reason::MaxLen)), ("c".into(), "ab".into()));
}

#[test]
fn a_new_leader_trims_a_ring_once_it_knows_what_consumers_hold() {
    let mut rig = Rig::with(classic(at_most(1, Overflow::DropOldest)));
    rig.subscribe(100, PLAIN, 1);
    rig.offer(&["a", "b", "c"]);
    let arrival = rig.dispatcher.take_proposal();
    rig.apply(arrival);
    rig.elect();
    rig.commit();
    assert_eq!(rig.depth().messages, 3);
    rig.reconnect(FAR_POD);
    rig.commit();
    assert_eq!((rig.bodies(100).concat(), dead(&rig, Reason::MaxLen)), ("a".into(), "b".into()));
}

#[test]
fn a_queue_that_rejects_has_room_for_as_many_as_consumers_hold() {
    let by_bytes = Limits { max_bytes: Some(2), ..Limits::default() };
    for (limits, refusal) in [(at_most(2, Overflow::Reject), Refusal::MaxMessages(2)), (by_bytes, Refusal::MaxBytes(2))]
    {
        let mut rig = Rig::with(classic(limits));
        rig.subscribe(1, PLAIN, 3);
        for body in ["a", "b", "c", "d", "e"] {
            assert_eq!(rig.publish(&[body]), []);
        }
        assert_eq!(reasons(&rig.publish(&["f"])), [refusal]);
        let replacing = transaction(&[(0, Settlement::Accepted)], batch_for(QUEUE, &["g"]));
        assert_eq!(reasons(&rig.store(1, replacing)), [refusal]);
    }
}

#[test]
fn a_move_pushes_nothing_out_of_a_ring_that_the_leader_trims() {
    let mut rig = Rig::competing();
    rig.set(TARGET, classic(at_most(1, Overflow::DropOldest)));
    rig.publish(&["a", "b"]);
    assert_eq!(reasons(&rig.store(2, moving(&export(&rig), TARGET))), [Refusal::MaxMessages(1)]);
}

#[test]
fn a_message_with_a_ttl_of_zero_is_dispatched_at_once_or_expires() {
    let mut rig = Rig::with(dead_lettering());
    rig.publish_on(&[("a", lasting(0))]);
    rig.subscribe(1, PLAIN, 1);
    let delivery_options = vec![(0..2, lasting(0))];
    rig.send(PUBLISHER, Batch { delivery_options, ..batch_for(QUEUE, &["b", "c", "d"]) });
    let arrival = rig.dispatcher.take_proposal();
    rig.apply(arrival);
    let expiries = |event: &Event| match event {
        Event::Dispatched { deliveries, .. } => Some((deliveries[0].messages.clone(), deliveries[0].expires_unix_ms)),
        _ => None,
    };
    assert_eq!(rig.pick(1, expiries), [(1..2, None)]);
    rig.credit(1, 9, None);
    rig.settle(1, 1, Settlement::RELEASED);
    rig.commit();
    assert_eq!((rig.bodies(1).concat(), dead(&rig, Reason::Expired)), ("d".into(), "acb".into()));
}

#[test]
fn a_queues_ttl_may_exceed_32_bits() {
    let ttl_ms = 1000 << 27;
    let mut rig = Rig::with(QueueSettings { message_ttl_ms: Some(ttl_ms), ..dead_lettering() });
    rig.publish(&["a"]);
    rig.restart();
    rig.pass(ttl_ms - 1);
    assert_eq!(ready(&rig), 1);
    rig.pass(1);
    assert_eq!(dead(&rig, Reason::Expired), "a");
}
