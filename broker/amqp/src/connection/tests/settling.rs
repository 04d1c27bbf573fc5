use std::ops::Range;

use super::peer::*;
use crate::limits::{MAX_UNSETTLED_RANGES, PAUSE_UNSETTLED_RANGES};

fn settled(link: LinkId, tokens: Range<u64>, outcome: Outcome) -> Event {
    Event::Settled { link, tokens, outcome, awaits_settlement: false, transaction: None }
}

/// Tokens from 100 have gone out as deliveries from 0.
fn with_deliveries(attach: Composite, count: u32) -> (Peer, LinkId) {
    let mut peer = Peer::ready();
    let link = peer.link(attach);
    peer.send(flow(0, 0, u32::MAX));
    for token in 100..100 + u64::from(count) {
        if !peer.engine.can_send(link) {
            peer.read();
        }
        peer.engine.send(link, token, &[], Stamp::default()).unwrap();
    }
    peer.read();
    peer.events();
    (peer, link)
}

fn receiver() -> Composite {
    attach(0, Role::Receiver)
}

#[test]
fn only_mode_settled_sends_settled() {
    for (mode, expected) in [(0, "transfer 0"), (1, "transfer 0 settled"), (2, "transfer 0")] {
        let mut peer = Peer::ready();
        let (link, request) = peer.request(receiver().with(ATTACH_SND_SETTLE_MODE, mode));
        peer.engine.accept_attach(link, echo(&request));
        let [Performative::Attach(answer)] = &peer.performatives()[..] else { panic!() };
        assert_eq!(u32::from(u8::from(answer.snd_settle_mode.clone())), mode);
        peer.send(flow(0, 0, 1));
        peer.deliver(link, [0]);
        assert_eq!(peer.summary(), [expected]);
        assert_eq!(peer.engine.sends_settled(link), mode == 1);
        assert_eq!(peer.send(disposition(0, 0, accepted())).is_empty(), mode == 1);
    }
}

#[test]
fn acceptances_that_arrive_together_are_one_event_as_far_as_they_run_on() {
    let (mut peer, link) = with_deliveries(receiver(), 8);
    let frames = [0, 1, 2, 4, 5].map(|id| disposition(id, id, accepted()).frame());
    let (released, last) = (disposition(6, 6, Composite::new(Kind::Released)), disposition(7, 7, accepted()).frame());
    peer.write(&[&frames.concat()[..], &released.frame(), &last[..last.len() - 1]].concat());
    let expected = [(100..103, Outcome::Accepted), (104..106, Outcome::Accepted), (106..107, Outcome::Released)];
    assert_eq!(peer.events(), expected.map(|(tokens, outcome)| settled(link, tokens, outcome)));
    peer.write(&last[last.len() - 1..]);
    assert_eq!(peer.events(), [settled(link, 107..108, Outcome::Accepted)]);
}

#[test]
fn each_outcome_is_reported() {
    let (mut peer, link) = with_deliveries(receiver(), 4);
    let annotations = Encoded::map(&[(Encoded::symbol("x-why"), Encoded::uint(1))]);
    let modified = Composite::new(Kind::Modified).with(0, true).with(2, annotations.clone());
    let annotations = Some(annotations.as_bytes().to_vec().into());
    let cases = [
        (accepted().named("amqp:accepted:list"), Outcome::Accepted),
        (Composite::new(Kind::Rejected), Outcome::Rejected(None)),
        (Composite::new(Kind::Released), Outcome::Released),
        (modified, Outcome::Modified { failed: true, undeliverable_here: false, annotations }),
    ];
    for (id, (state, outcome)) in (0..).zip(cases) {
        let token = 100 + u64::from(id);
        assert_eq!(peer.send(disposition(id, id, state)), [settled(link, token..token + 1, outcome)]);
    }
}

#[test]
fn settling_without_an_outcome_means_the_default() {
    let (mut peer, link) = with_deliveries(receiver(), 1);
    assert_eq!(peer.send(disposition(0, 0, Encoded::null())), [settled(link, 100..101, Outcome::Accepted)]);

    let source = source("q").with(SOURCE_DEFAULT_OUTCOME, Composite::new(Kind::Released));
    let (mut peer, link) = with_deliveries(receiver().with(ATTACH_SOURCE, source), 1);
    let received = Composite::new(Kind::Received).with(0, 0).with(1, 0);
    assert_eq!(peer.send(disposition(0, 0, received.clone()).with(DISPOSITION_SETTLED, false)), []);
    assert_eq!(peer.send(disposition(0, 0, received)), [settled(link, 100..101, Outcome::Released)]);
}

#[test]
fn the_widest_range_reports_each_unsettled_token_once() {
    let (mut peer, link) = with_deliveries(receiver(), 1000);
    assert_eq!(peer.engine.usage.unsettled_ranges, 1);
    peer.send(disposition(10, 19, accepted()));
    let expected = [100..110, 120..1100].map(|tokens| settled(link, tokens, Outcome::Accepted));
    assert_eq!(peer.send(disposition(0, u32::MAX, accepted())), expected);
    assert_eq!(peer.send(disposition(0, u32::MAX, accepted())), []);
    assert_eq!(peer.engine.usage.unsettled_ranges, 0);
}

#[test]
fn a_range_can_span_links_and_the_wrap() {
    let mut peer = Peer::ready();
    let (a, b) = (peer.consumer(0, 9), peer.consumer(1, 9));
    peer.engine.sessions.at(0).next_delivery -= 2;
    peer.deliver(a, [1, 2, 3, 7]);
    peer.deliver(b, [8, 9]);
    let expected = [(a, 2..4), (a, 7..8), (b, 8..9)].map(|(link, tokens)| settled(link, tokens, Outcome::Accepted));
    assert_eq!(peer.send(disposition(u32::MAX, 2, accepted())), expected);
}

#[test]
fn an_id_does_not_settle_its_namesake_from_before_the_wrap() {
    let mut peer = Peer::ready();
    let link = peer.consumer(0, 9);
    peer.deliver(link, [1]);
    peer.engine.sessions.at(0).next_delivery += u64::from(u32::MAX);
    peer.deliver(link, [5]);
    assert_eq!(peer.summary(), ["transfer 0", "transfer 0"]);
    assert_eq!(peer.send(disposition(0, 0, accepted())), [settled(link, 5..6, Outcome::Accepted)]);
}

#[test]
fn in_mode_second_we_settle_when_the_application_says() {
    let (mut peer, link) = with_deliveries(receiver().with(ATTACH_RCV_SETTLE_MODE, 1), 4);
    let decide = disposition(0, 2, accepted()).with(DISPOSITION_SETTLED, false);
    let expected = Event::Settled {
        link,
        tokens: 100..103,
        outcome: Outcome::Accepted,
        awaits_settlement: true,
        transaction: None,
    };
    assert_eq!(peer.send(decide.clone()), [expected]);
    assert_eq!(peer.send(decide), []);
    assert_eq!(peer.summary(), NOTHING);
    peer.engine.settle_outgoing(link, 101..200);
    peer.engine.settle_outgoing(link, 100..200);
    assert_eq!(peer.summary(), ["accepted 1-2", "accepted 0-0"]);
}

#[test]
fn a_token_that_is_sent_again_has_both_deliveries_settled() {
    let (mut peer, link) = with_deliveries(receiver().with(ATTACH_RCV_SETTLE_MODE, 1), 1);
    peer.send(disposition(0, 0, Composite::new(Kind::Released)).with(DISPOSITION_SETTLED, false));
    peer.deliver(link, [100]);
    peer.send(disposition(1, 1, accepted()).with(DISPOSITION_SETTLED, false));
    peer.engine.settle_outgoing(link, 100..101);
    assert_eq!(peer.summary(), ["transfer 1", "released 0-0", "accepted 1-1"]);
}

#[test]
fn recalled_deliveries_are_released_but_left_for_the_client_to_settle() {
    let (mut peer, link) = with_deliveries(receiver(), 8);
    peer.send(disposition(2, 2, accepted()));
    peer.engine.recall(link, &[90..104, 106..107, 200..300]);
    assert_eq!(peer.summary(), ["released 0-1 unsettled", "released 3-3 unsettled", "released 6-6 unsettled"]);
    assert_eq!(peer.send(disposition(0, 1, accepted())), [settled(link, 100..102, Outcome::Accepted)]);
}

#[test]
fn deliveries_of_a_detached_link_are_not_reported() {
    let mut peer = Peer::ready();
    let (gone, kept) = (peer.consumer(0, 9), peer.consumer(1, 9));
    peer.deliver(kept, [1]);
    peer.deliver(gone, [2, 4]);
    peer.write(&disposition(0, 1, accepted()).frame());
    assert_eq!(peer.engine.poll_event(), Some(settled(kept, 1..2, Outcome::Accepted)));
    peer.engine.detach(gone, Error::new(condition::RESOURCE_DELETED, "the queue was deleted"));
    assert_eq!(peer.send(disposition(0, 9, accepted())), []);
    assert_eq!(peer.engine.usage.unsettled_ranges, 0);
}

#[test]
fn scattered_unsettled_deliveries_pause_sending() {
    let (mut peer, link) = with_deliveries(receiver(), 0);
    for token in 0..PAUSE_UNSETTLED_RANGES as u64 {
        peer.engine.send(link, token * 2, &[], Stamp::default()).unwrap();
        peer.read();
    }
    assert!(!peer.engine.can_send(link));
    assert_eq!(
        peer.send(disposition(0, 0, accepted())),
        [settled(link, 0..1, Outcome::Accepted), Event::Credit { link }]
    );
}

#[test]
fn splitting_ranges_beyond_the_limit_closes_the_connection() {
    let (mut peer, _) = with_deliveries(receiver(), 5);
    // As if other sessions held the rest.
    peer.engine.usage.unsettled_ranges += MAX_UNSETTLED_RANGES - 2;
    assert_eq!(peer.send(disposition(1, 1, accepted())).len(), 1);
    let events = peer.send(disposition(3, 3, accepted()));
    peer.expect_failure(&events[1..], condition::RESOURCE_LIMIT_EXCEEDED);
}
