use super::peer::*;
use crate::limits::{INCOMING_WINDOW_FRAMES, MAX_MESSAGE_BYTES, MAX_UNFINISHED_BYTES};

fn with_producer(credit: u32) -> (Peer, LinkId) {
    let mut peer = Peer::ready();
    let link = peer.producer(attach(0, Role::Sender), credit);
    (peer, link)
}

fn arrival(link: LinkId, number: u64, settled: bool, payload: &[u8]) -> [Event; 1] {
    [Event::Message { link, number, settled, payload: payload.to_vec().into(), transaction: None }]
}

#[test]
fn a_batch_is_confirmed_by_one_disposition() {
    let (mut peer, link) = with_producer(10);
    for number in 0..5 {
        assert_eq!(peer.send(transfer(0, 20 + number, &message(4))), arrival(link, number.into(), false, &message(4)));
    }
    assert_eq!(peer.engine.incoming_credit(link), 5);
    peer.engine.settle_incoming(link, 0..5, &Outcome::Accepted);
    assert_eq!(peer.summary(), ["accepted 20-24"]);
}

#[test]
fn outcomes_go_in_any_order_once_each_and_skip_what_was_settled() {
    let (mut peer, link) = with_producer(10);
    for id in 0..6 {
        peer.send(transfer(0, id, &[]).with(TRANSFER_SETTLED, id == 1));
    }
    peer.engine.settle_incoming(link, 3..4, &Outcome::Rejected(None));
    peer.engine.settle_incoming(link, 0..u64::MAX, &Outcome::Accepted);
    assert_eq!(peer.summary(), ["rejected 3-3", "accepted 0-0", "accepted 2-2", "accepted 4-5"]);
}

#[test]
fn a_range_never_covers_another_links_delivery() {
    let (mut peer, link) = with_producer(10);
    peer.producer(attach(1, Role::Sender), 10);
    for (handle, id) in [(0, 0), (1, 1), (0, 2)] {
        peer.send(transfer(handle, id, &[]));
    }
    peer.engine.settle_incoming(link, 0..2, &Outcome::Accepted);
    assert_eq!(peer.summary(), ["accepted 0-0", "accepted 2-2"]);
}

#[test]
fn in_mode_second_the_client_settles_first() {
    let mut peer = Peer::ready();
    let link = peer.producer(attach(0, Role::Sender).with(ATTACH_RCV_SETTLE_MODE, 1), 2);
    peer.send(transfer(0, 0, &[]));
    peer.send(transfer(0, 1, &[]).with(TRANSFER_RCV_SETTLE_MODE, 0));
    peer.engine.settle_incoming(link, 0..2, &Outcome::Accepted);
    assert_eq!(peer.send(disposition(0, 0, accepted()).with(0, false)), []);
    assert_eq!(peer.summary(), ["accepted 0-0 unsettled", "accepted 1-1"]);
}

#[test]
fn ids_and_counts_wrap_around() {
    let start = u32::MAX - 1;
    let mut peer = Peer::begun(open(), begin().with(BEGIN_NEXT_OUTGOING_ID, start));
    let link = peer.producer(attach(0, Role::Sender).with(ATTACH_INITIAL_DELIVERY_COUNT, start), 10);
    for step in 0..4 {
        peer.send(transfer(0, start.wrapping_add(step), &[]));
    }
    peer.engine.settle_incoming(link, 0..4, &Outcome::Accepted);
    peer.send(flow(0, 2, 6).with(FLOW_ECHO, true));
    peer.send(session_flow(0, 1).with(FLOW_ECHO, true));
    assert_eq!(
        peer.summary(),
        ["accepted 4294967294-4294967295", "accepted 0-1", "flow count=2 credit=6", "flow next=2"]
    );
}

#[test]
fn frames_of_different_links_can_interleave() {
    let (mut peer, first) = with_producer(1);
    let second = peer.producer(attach(1, Role::Sender), 1);
    let (a, b) = (message(30), message(50));
    assert_eq!(peer.send(transfer(0, 0, &a[..2]).with(TRANSFER_MORE, true)), []);
    assert_eq!(peer.send(transfer(1, 1, &[]).with(TRANSFER_MORE, true)), []);
    assert_eq!(peer.send(transfer(0, 0, &a[2..9]).with(TRANSFER_MORE, true).with(TRANSFER_SETTLED, true)), []);
    assert_eq!(peer.send(continuation(1, &b)), arrival(second, 0, false, &b));
    assert_eq!(peer.send(continuation(0, &a[9..])), arrival(first, 0, true, &a));
    assert_eq!(peer.engine.usage.unfinished_bytes, 0);
}

#[test]
fn an_aborted_delivery_vanishes_and_its_credit_returns() {
    let (mut peer, link) = with_producer(1);
    peer.send(transfer(0, 0, b"start").with(TRANSFER_MORE, true));
    assert_eq!(peer.send(continuation(0, b"").with(TRANSFER_MORE, true).with(TRANSFER_ABORTED, true)), []);
    assert_eq!(peer.summary(), ["flow count=1 credit=1"]);
    assert_eq!(peer.send(transfer(0, 1, &message(1))), arrival(link, 0, false, &message(1)));
}

#[test]
fn a_bad_message_is_rejected_alone() {
    let (mut peer, link) = with_producer(1);
    let bad = [
        transfer(0, 0, b"not AMQP"),
        transfer(0, 1, &message(1)).with(TRANSFER_MESSAGE_FORMAT, 0x8001_3700),
        transfer(0, 2, &message(9)[..7]),
    ];
    for (id, frame) in bad.into_iter().enumerate() {
        assert!(matches!(peer.send(frame)[..], [Event::Malformed { .. }]));
        assert_eq!(peer.summary(), [format!("rejected {id}-{id}"), format!("flow count={} credit=1", id + 1)]);
    }
    assert!(matches!(peer.send(transfer(0, 3, b"x").with(TRANSFER_SETTLED, true))[..], [Event::Malformed { .. }]));
    assert_eq!(peer.summary(), ["flow count=4 credit=1"]);
    assert_eq!(peer.send(transfer(0, 4, &[])), arrival(link, 0, false, &[]));
}

#[test]
fn sending_beyond_the_credit_detaches_the_link() {
    let (mut peer, link) = with_producer(1);
    peer.send(transfer(0, 0, &[]));
    assert_eq!(failure_of(&peer.send(transfer(0, 1, &[])), link), condition::TRANSFER_LIMIT_EXCEEDED);
    assert_eq!(peer.send(transfer(0, 2, &[])), []);
    assert_eq!(peer.summary(), ["detach 0 closed amqp:link:transfer-limit-exceeded"]);
}

#[test]
fn what_was_sent_before_credit_was_lowered_still_arrives() {
    let (mut peer, link) = with_producer(1);
    peer.engine.grant_credit(link, 0);
    assert_eq!(peer.send(transfer(0, 0, &[])), arrival(link, 0, false, &[]));
}

#[test]
fn misplaced_transfers_detach_the_link() {
    let (mut peer, link) = with_producer(5);
    peer.send(transfer(0, 0, b"x").with(TRANSFER_MORE, true));
    assert_eq!(failure_of(&peer.send(transfer(0, 1, &[])), link), condition::INVALID_FIELD);

    let (mut peer, link) = with_producer(5);
    let events = peer.send(transfer(0, 0, &[]).with(TRANSFER_DELIVERY_ID, Encoded::null()));
    assert_eq!(failure_of(&events, link), condition::INVALID_FIELD);

    let mut peer = Peer::ready();
    let link = peer.consumer(0, 1);
    assert_eq!(failure_of(&peer.send(transfer(0, 0, &[])), link), condition::NOT_ALLOWED);
}

#[test]
fn a_message_above_the_announced_size_detaches_the_link() {
    let mut peer = Peer::ready();
    let (link, _) = peer.request(attach(0, Role::Sender));
    peer.engine.accept_attach(link, AttachReply { max_message_bytes: Some(105), ..AttachReply::default() });
    assert!(
        matches!(&peer.performatives()[..], [Performative::Attach(attach)] if attach.max_message_size == Some(105))
    );
    peer.engine.grant_credit(link, 2);
    assert_eq!(peer.send(transfer(0, 0, &message(100))), arrival(link, 0, false, &message(100)));
    assert_eq!(failure_of(&peer.send(transfer(0, 1, &message(101))), link), condition::MESSAGE_SIZE_EXCEEDED);
}

#[test]
fn unfinished_messages_are_bounded_singly_and_together() {
    const CHUNK_BYTES: usize = 128 * 1024;
    let mut peer = Peer::ready();
    let full = (MAX_UNFINISHED_BYTES / MAX_MESSAGE_BYTES) as u32;
    let links: Vec<_> = (0..=full).map(|handle| peer.producer(attach(handle, Role::Sender), 1)).collect();
    let part = |handle, size| transfer(handle, handle, &vec![0; size]).with(TRANSFER_MORE, true);
    for handle in 0..full {
        for _ in 0..MAX_MESSAGE_BYTES / CHUNK_BYTES {
            assert_eq!(peer.send(part(handle, CHUNK_BYTES)), []);
        }
    }
    assert_eq!(failure_of(&peer.send(part(full, 1)), links[full as usize]), condition::RESOURCE_LIMIT_EXCEEDED);
    assert_eq!(failure_of(&peer.send(part(0, 1)), links[0]), condition::MESSAGE_SIZE_EXCEEDED);
    assert_eq!(peer.engine.usage.unfinished_bytes, MAX_UNFINISHED_BYTES - MAX_MESSAGE_BYTES);
}

#[test]
fn the_session_window_is_renewed_without_the_application() {
    let (mut peer, _) = with_producer(1);
    let frames = INCOMING_WINDOW_FRAMES / 2;
    peer.write(&transfer(0, 0, &[]).with(TRANSFER_MORE, true).frame());
    peer.write(&continuation(0, &[]).with(TRANSFER_MORE, true).frame().repeat(frames as usize));
    assert_eq!(peer.events(), []);
    let [Performative::Flow(flow)] = &peer.performatives()[..] else { panic!() };
    assert_eq!((flow.next_incoming_id, flow.incoming_window), (Some(frames), INCOMING_WINDOW_FRAMES));
}
