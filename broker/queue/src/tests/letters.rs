use super::*;
use crate::limits::{KEPT_REJECTION_DELAY_MS, LETTER_SOURCES, OFFER, OUTBOX, STALLED_OUTBOX_MS};

const FORWARDER: u64 = 900;

fn rejecting(settings: QueueSettings, bodies: &[&str]) -> Rig {
    rejecting_at(ClusterVersion::NEWEST, settings, bodies)
}

fn rejecting_at(version: ClusterVersion, settings: QueueSettings, bodies: &[&str]) -> Rig {
    let mut rig = Rig::at(version, settings);
    rig.set(TARGET, competing());
    rig.request(FORWARDER, Request::WatchLetters);
    rig.publish(bodies);
    rig.subscribe(1, PLAIN, bodies.len() as u64);
    let messages = 0..bodies.len() as u64;
    rig.request(1, Request::Settle { consumer: CONSUMER, messages, settlement: Settlement::Rejected });
    rig.commit();
    rig
}

fn offered(rig: &mut Rig, pipeline: u64) -> Option<Letters> {
    let mut offers = rig.offers(pipeline);
    assert!(offers.len() <= 1, "{offers:?}");
    offers.pop()
}

fn forward(rig: &mut Rig, pipeline: u64, offer: &Letters) -> Vec<Refused> {
    rig.store(pipeline, forwarding(&rig.log, offer))
}

fn in_target(rig: &mut Rig) -> Vec<Got> {
    rig.request(9, Request::Subscribe { consumer: CONSUMER, queue: TARGET, consumption: PLAIN });
    rig.credit(9, u64::MAX, None);
    rig.dispatched(9)
}

#[test]
fn a_letter_is_new_to_a_consumer_that_ignores_earlier_queues_until_it_may_have_been_out() {
    let first_acquirers = |disturb: fn(&mut Rig)| {
        let mut rig = rejecting(dead_lettering(), &["a"]);
        let offer = offered(&mut rig, FORWARDER).unwrap();
        forward(&mut rig, FORWARDER, &offer);
        disturb(&mut rig);
        let consumption = Consumption { ignores_earlier_queues: true, ..PLAIN };
        rig.request(9, Request::Subscribe { consumer: CONSUMER, queue: TARGET, consumption });
        rig.credit(9, u64::MAX, None);
        let mut seen = rig.history(9);
        rig.settle(9, 0, Settlement::Requeued(Requeue::RELEASED));
        rig.commit();
        seen.extend(rig.history(9));
        Vec::from_iter(seen.into_iter().map(|(.., first_acquirer)| first_acquirer))
    };
    assert_eq!(first_acquirers(|_| {}), [true, false]);
    let change_leader = |rig: &mut Rig| {
        rig.elect();
        rig.pass(2 * crate::limits::GRACE_MS);
    };
    assert_eq!(first_acquirers(change_leader), [false, false]);
}

#[test]
fn letters_are_offered_a_batch_at_a_time_and_keep_their_bodies_until_forwarded() {
    let mut rig = rejecting(dead_lettering(), &vec!["m"; OFFER.messages as usize + 2]);
    for (expected, before) in [(OFFER.messages, 0), (OFFER.messages, OFFER.messages), (2, OFFER.messages + 2)] {
        let offer = offered(&mut rig, FORWARDER).unwrap();
        assert_eq!(open(&rig.log, &offer).len() as u64, expected);
        assert_eq!(rig.state.live_bodies().count(), 1);
        rig.request(FORWARDER, Request::Forwarded { queue: QUEUE, before });
        rig.commit();
    }
    assert_eq!(
        (offered(&mut rig, FORWARDER), Vec::from_iter(rig.state.live_bodies()), rig.depth()),
        (None, vec![], Depth::default())
    );
}

#[test]
fn a_new_leaders_forwarder_stores_no_letter_twice() {
    let mut rig = rejecting(dead_lettering(), &["a", "b"]);
    let offer = offered(&mut rig, FORWARDER).unwrap();
    forward(&mut rig, FORWARDER, &offer);
    rig.restart();
    rig.publish(&["c"]);
    rig.subscribe(1, PLAIN, 1);
    rig.settle(1, 2, Settlement::Rejected);
    rig.commit();
    rig.request(901, Request::WatchLetters);
    let offer = offered(&mut rig, 901).unwrap();
    assert_eq!(forward(&mut rig, 901, &offer), []);
    let got: Vec<_> =
        in_target(&mut rig).into_iter().map(|it| (it.body, it.delivery_count, it.first_acquirer)).collect();
    assert_eq!(got, ["a", "b", "c"].map(|body| (body.into(), 0, false)));
}

#[test]
fn a_full_target_takes_no_waiting_letter_out_of_order() {
    for (dead_lettering, expected) in
        [(DeadLettering::AtLeastOnce, &["a", "large", "c"][..]), (DeadLettering::AtMostOnce, &["a", "c"])]
    {
        let mut rig = rejecting(QueueSettings { dead_lettering, ..competing() }, &["a", "large", "c"]);
        rig.set(TARGET, QueueSettings { limits: Limits { max_bytes: Some(3), ..Limits::default() }, ..competing() });
        let offer = offered(&mut rig, FORWARDER).unwrap();
        assert_eq!(forward(&mut rig, FORWARDER, &offer)[0].positions.start, 1);
        rig.set(TARGET, competing());
        forward(&mut rig, FORWARDER, &offer);
        assert_eq!(in_target(&mut rig).iter().map(|got| &got.body).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn the_earlier_watcher_is_served_again_when_the_later_one_goes() {
    let mut rig = rejecting(dead_lettering(), &["a"]);
    let offer = offered(&mut rig, FORWARDER);
    rig.request(901, Request::WatchLetters);
    assert_eq!((offered(&mut rig, 901), offered(&mut rig, FORWARDER)), (offer.clone(), None));
    rig.request(901, Request::Close);
    assert_eq!(offered(&mut rig, FORWARDER), offer);
}

#[test]
fn only_at_least_once_letters_count_against_the_limits_while_they_are_on_their_way() {
    for (dead_lettering, refusals) in
        [(DeadLettering::AtLeastOnce, 1), (DeadLettering::AtMostOnce, 0), (DeadLettering::Fallback, 0)]
    {
        let limits = at_most(2, Overflow::Reject);
        let mut rig = rejecting(QueueSettings { dead_lettering, limits, ..competing() }, &["a", "b"]);
        assert_eq!(rig.publish(&["c"]).len(), refusals);
        rig.request(FORWARDER, Request::Forwarded { queue: QUEUE, before: 1 });
        assert_eq!(rig.publish(&["d"]), []);
    }
}

#[test]
fn a_ring_whose_target_is_stuck_refuses_rather_than_lose_or_grow() {
    let mut rig = Rig::with(QueueSettings { limits: at_most(1, Overflow::DropOldest), ..dead_lettering() });
    assert_eq!(rig.publish(&["a", "b"]), []);
    rig.pass(STALLED_OUTBOX_MS - 1);
    assert_eq!(rig.publish(&["c"]), []);
    rig.pass(1);
    assert_eq!(reasons(&rig.publish(&["d"])), [Refusal::MaxMessages(1)]);
    assert_eq!(rig.dead(), ["a", "b"].map(|body| (body.into(), Reason::MaxLen)));
    rig.request(FORWARDER, Request::Forwarded { queue: QUEUE, before: 2 });
    assert_eq!(rig.publish(&["e"]), []);
}

#[test]
fn a_ring_never_makes_a_dead_letter_of_what_a_consumer_gets() {
    let mut rig = Rig::with(QueueSettings { limits: at_most(1, Overflow::DropOldest), ..dead_lettering() });
    rig.publish(&["a"]);
    rig.offer(&["b"]);
    let overflowing = rig.dispatcher.take_proposal();
    rig.subscribe(1, PLAIN, 1);
    rig.apply(overflowing);
    rig.publish(&["c"]);
    assert_eq!(rig.bodies(1), ["b"]);
    assert_eq!(rig.dead(), ["a", "c"].map(|body| (body.into(), Reason::MaxLen)));
}

#[test]
fn no_outbox_drops_a_letter_since_version_2_and_a_purge_empties_it() {
    for dead_lettering in [DeadLettering::Fallback, DeadLettering::AtMostOnce] {
        for (version, dropped) in [(ClusterVersion::FIRST, 3), (ClusterVersion::SECOND, 0)] {
            let (settings, count) = (QueueSettings { dead_lettering, ..competing() }, OUTBOX.messages + 3);
            let mut rig = rejecting_at(version, settings, &vec!["m"; count as usize]);
            assert_eq!((rig.depth().dead_letters, rig.dispatcher.totals().discarded), (count - dropped, dropped));
            rig.request(0, Request::Execute(Command::Purge { queue: QUEUE }));
            rig.commit();
            assert_eq!((rig.depth(), Vec::from_iter(rig.state.live_bodies())), (Depth::default(), vec![]));
        }
    }
}

#[test]
fn a_purge_of_messages_leaves_the_letters() {
    let mut rig = rejecting(dead_lettering(), &["dead"]);
    rig.publish(&["purged"]);
    rig.request(0, Request::Execute(Command::PurgeMessages { queue: QUEUE }));
    rig.commit();
    rig.restart();
    assert_eq!((rig.depth().messages, rig.dead()), (0, vec![("dead".into(), Reason::Rejected)]));
}

#[test]
fn letters_that_cannot_leave_count_against_the_limits_under_every_strategy() {
    for dead_lettering in [DeadLettering::Fallback, DeadLettering::AtMostOnce] {
        let limits = at_most(2, Overflow::Reject);
        let mut rig = rejecting(QueueSettings { dead_lettering, limits, ..competing() }, &["a", "b"]);
        rig.pass(STALLED_OUTBOX_MS);
        assert_eq!(reasons(&rig.publish(&["c"])), [Refusal::MaxMessages(2)]);
    }
}

#[test]
fn a_ring_that_discards_its_overflow_goes_on_beside_a_letter_that_cannot_leave() {
    let (limits, dead_lettering) = (at_most(2, Overflow::DropOldest), DeadLettering::Fallback);
    let mut rig = rejecting(QueueSettings { dead_lettering, limits, ..competing() }, &["a"]);
    rig.pass(STALLED_OUTBOX_MS);
    assert_eq!(rig.publish(&["b", "c", "d"]), []);
    assert_eq!(rig.dead(), [("a".into(), Reason::Rejected)]);
}

#[test]
fn the_queue_of_last_resort_keeps_what_is_rejected_and_offers_it_again_later() {
    let mut rig = rejecting(QueueSettings { dead_lettering: DeadLettering::Keep, ..competing() }, &["a"]);
    rig.dispatched(1);
    rig.credit(1, 9, None);
    rig.pass(KEPT_REJECTION_DELAY_MS - 1);
    assert_eq!((rig.depth().messages, rig.history(1)), (1, vec![]));
    rig.pass(1);
    assert_eq!(rig.history(1), [(0, 1, false)]);
}

#[test]
fn a_queue_that_ends_loses_its_messages_and_still_offers_its_letters() {
    let mut rig = rejecting(dead_lettering(), &["a"]);
    rig.publish(&["held", "waiting"]);
    rig.credit(1, 2, None);
    rig.set(QUEUE, QueueSettings { ended: true, ..dead_lettering() });
    assert_eq!((rig.depth().messages, rig.dead()), (0, vec![("a".into(), Reason::Rejected)]));
    let listed = rig.state.list(QUEUE, QueueSection::DeadLetters, 0..9, 9).messages;
    assert_eq!(Vec::from_iter(listed.iter().map(|it| it.reason)), [Some(Reason::Rejected)]);
}

#[test]
fn a_target_remembers_a_bounded_number_of_sources() {
    let mut queue = crate::queue::Queue::default();
    let source = |id| LetterSource { queue: QueueId(id), since_unix_ms: 0 };
    (0..=LETTER_SOURCES as u64)
        .rev()
        .zip(0..)
        .for_each(|(id, unix_ms)| queue.received_letters.note(source(id), 4, unix_ms));
    assert_eq!([0, 1, LETTER_SOURCES as u64].map(|id| queue.received_letters.next(source(id))), [5, 5, 0]);
}
