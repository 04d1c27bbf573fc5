use super::peer::*;
use crate::limits::{MAX_FRAME_BYTES, MAX_HELD_BYTES, MAX_MESSAGE_BYTES, PAUSE_TRANSFERS_OUTPUT_BYTES};

fn drain(delivery_count: u32, credit: u32) -> Composite {
    flow(0, delivery_count, credit).with(FLOW_DRAIN, true)
}

/// A link with the smallest frames, and a message of which one frame of three is written.
fn half_sent(flow: Composite) -> (Peer, LinkId) {
    let mut peer = Peer::begun(open().with(OPEN_MAX_FRAME_SIZE, 512), begin());
    let link = peer.link(attach(0, Role::Receiver));
    peer.send(flow.with(FLOW_INCOMING_WINDOW, 1));
    peer.engine.send(link, 0, &message(1200), Stamp::default()).unwrap();
    assert_eq!(peer.summary(), ["transfer 0 more"]);
    (peer, link)
}

#[test]
fn nothing_is_sent_without_credit() {
    let mut peer = Peer::ready();
    let link = peer.link(attach(0, Role::Receiver));
    assert!(!peer.engine.can_send(link));
    assert_eq!(peer.engine.send(link, 0, &[], Stamp::default()), Err(SendError::Blocked));
    assert_eq!(peer.summary(), NOTHING);
}

#[test]
fn credit_counts_from_the_clients_delivery_count() {
    let mut peer = Peer::ready();
    let link = peer.consumer(0, 10);
    peer.deliver(link, 0..8);
    peer.send(flow(0, 3, 10));
    assert_eq!(peer.engine.credit(link), 5);
    peer.send(flow(0, 3, 2));
    assert_eq!(peer.engine.credit(link), 0);
}

#[test]
fn credit_and_window_are_right_across_the_wrap() {
    let mut peer = Peer::ready();
    let link = peer.link(attach(0, Role::Receiver));
    let start = u32::MAX - 1;
    peer.engine.links.get_mut(link).unwrap().flow.delivery_count = start;
    peer.engine.sessions.at(0).next_outgoing_id = start;
    let grant = || flow(0, start, 10).with(FLOW_NEXT_INCOMING_ID, start).with(FLOW_INCOMING_WINDOW, 5);
    peer.send(grant());
    peer.deliver(link, 0..4);
    peer.send(grant());
    assert_eq!(peer.engine.credit(link), 6);
    peer.deliver(link, [4]);
    assert!(!peer.engine.can_send(link));
}

#[test]
fn a_drain_sends_what_there_is_and_then_uses_up_the_credit() {
    let mut peer = Peer::ready();
    let link = peer.link(attach(0, Role::Receiver));
    assert_eq!(peer.send(drain(0, 5)), [Event::Credit { link }]);
    assert!(peer.engine.is_draining(link));
    peer.deliver(link, 0..2);
    peer.engine.finish_drain(link);
    peer.engine.finish_drain(link);
    assert_eq!(peer.summary(), ["transfer 0", "transfer 1", "flow count=5 credit=0 drain"]);
    peer.send(flow(0, 5, 3));
    peer.engine.finish_drain(link);
    assert_eq!((peer.engine.credit(link), peer.engine.is_draining(link)), (3, false));
}

#[test]
fn a_drain_is_answered_after_the_last_frame() {
    let (mut peer, link) = half_sent(drain(0, 5));
    peer.engine.finish_drain(link);
    peer.send(session_flow(1, 10));
    assert_eq!(peer.summary(), ["transfer 0 more", "transfer 0", "flow count=5 credit=0 drain"]);
}

#[test]
fn a_later_flow_is_not_cancelled_by_a_waiting_drain() {
    let (mut peer, link) = half_sent(drain(0, 5));
    peer.engine.finish_drain(link);
    assert_eq!(peer.send(drain(0, 8)), [Event::Credit { link }]);
    assert_eq!(peer.summary(), ["transfer 0 more", "transfer 0"]);
    assert_eq!(peer.engine.credit(link), 7);
}

#[test]
fn an_echo_reports_the_links_state() {
    let mut peer = Peer::ready();
    let link = peer.consumer(0, 4);
    peer.deliver(link, [0]);
    peer.send(flow(0, 0, 4).with(FLOW_ECHO, true));
    assert_eq!(peer.summary(), ["transfer 0", "flow count=1 credit=3"]);
}

#[test]
fn a_large_message_fills_frames_exactly_and_keeps_to_the_window() {
    for frame_bytes in [512, 262_144] {
        let mut peer = Peer::begun(open().with(OPEN_MAX_FRAME_SIZE, frame_bytes), begin());
        let link = peer.link(attach(0, Role::Receiver));
        peer.send(flow(0, 0, 2).with(FLOW_INCOMING_WINDOW, 1));
        let sent = message(500_000);
        peer.engine.send(link, 0, &sent, Stamp { delivery_count: 1, ..Stamp::default() }).unwrap();
        let mut received = Vec::new();
        for frames_seen in 1.. {
            let [frame] = &peer.frames()[..] else { panic!("the window allows one frame") };
            received.extend_from_slice(&frame.payload);
            assert!(!peer.engine.can_send(link));
            let events = peer.send(session_flow(frames_seen, 1));
            if matches!(&frame.performative, Performative::Transfer(transfer) if !transfer.more) {
                assert_eq!(events, [Event::Credit { link }]);
                break;
            }
            assert_eq!((frame.size, events), (frame_bytes as usize, vec![]));
        }
        assert!(received.ends_with(&sent) && Sections::new(&received).header().delivery_count == 1);
        assert_eq!(message::validate(&received), Ok(()));
    }
}

#[test]
fn a_closed_window_holds_up_only_its_own_session() {
    let mut peer = Peer::begun(open(), begin().with(BEGIN_INCOMING_WINDOW, 0));
    let blocked = peer.link(attach(0, Role::Receiver));
    peer.send(flow(0, 0, 1).with(FLOW_INCOMING_WINDOW, 0));
    peer.send(begin().on(1));
    peer.read();
    let free = peer.link(attach(0, Role::Receiver).on(1));
    peer.send(flow(0, 0, 1).on(1));
    assert!(!peer.engine.can_send(blocked) && peer.engine.can_send(free));
    assert_eq!(peer.send(session_flow(0, 1)), [Event::Credit { link: blocked }]);
}

#[test]
fn full_output_pauses_sending_until_it_is_written() {
    let mut peer = Peer::ready();
    let links = [peer.consumer(0, 9), peer.consumer(1, 9)];
    let sent = message(5 * PAUSE_TRANSFERS_OUTPUT_BYTES);
    peer.engine.send(links[0], 0, &sent, Stamp::default()).unwrap();
    assert!(peer.engine.output().len() < PAUSE_TRANSFERS_OUTPUT_BYTES + MAX_FRAME_BYTES);
    assert!(!peer.engine.can_send(links[1]));
    assert_eq!(peer.send(flow(1, 0, 8)), [Event::Credit { link: links[1] }], "the client is still heard");
    assert!(peer.frames().into_iter().map(|frame| frame.payload).collect::<Vec<_>>().concat() == sent);
    let events = peer.events();
    assert!(events.len() == 2 && links.iter().all(|&link| events.contains(&Event::Credit { link })));
}

#[test]
fn woken_links_take_turns_at_being_first() {
    let mut peer = Peer::ready();
    let links = [0, 1, 2].map(|handle| peer.consumer(handle, 9));
    for (token, turn) in (0..).zip([0, 1, 2, 0]) {
        peer.engine.send(links[turn], token, &message(PAUSE_TRANSFERS_OUTPUT_BYTES), Stamp::default()).unwrap();
        peer.read();
        assert_eq!(peer.events(), [1, 2, 3].map(|later| Event::Credit { link: links[(turn + later) % 3] }));
    }
}

#[test]
fn half_sent_messages_are_bounded_across_sessions() {
    let mut peer = Peer::opened(open());
    let large = message(MAX_MESSAGE_BYTES - 8);
    let results = (0..4).map(|channel| {
        peer.send(begin().on(channel));
        peer.read();
        let link = peer.link(attach(0, Role::Receiver).on(channel));
        peer.send(flow(0, 0, 1).with(FLOW_INCOMING_WINDOW, 1).on(channel));
        peer.engine.send(link, 0, &large, Stamp::default()).is_ok()
    });
    assert_eq!(results.collect::<Vec<_>>(), [true, true, true, false]);
    assert!(peer.engine.usage.held_bytes < MAX_HELD_BYTES + MAX_MESSAGE_BYTES);
}

#[test]
fn a_detach_drops_the_rest_of_a_half_sent_message() {
    let (mut peer, link) = half_sent(flow(0, 0, 5));
    peer.send(detach(0, true));
    peer.engine.answer_detach(link, None);
    peer.send(session_flow(1, 10));
    assert_eq!(peer.summary(), ["detach 0 closed"]);
    assert_eq!(peer.engine.usage, crate::connection::Usage::default());
}

#[test]
fn a_message_above_the_clients_limit_is_refused_and_costs_no_credit() {
    let mut peer = Peer::ready();
    let link = peer.link(attach(0, Role::Receiver).with(ATTACH_MAX_MESSAGE_SIZE, 105));
    peer.send(flow(0, 0, 1));
    let too_large = Err(SendError::TooLarge { size_bytes: 106, max_bytes: 105 });
    assert_eq!(peer.engine.send(link, 0, &message(101), Stamp::default()), too_large);
    assert_eq!(peer.engine.send(link, 1, &message(100), Stamp::default()), Ok(()));
    assert_eq!(peer.summary(), ["transfer 0"]);
}

#[test]
fn a_message_without_a_body_goes_unchanged() {
    let mut peer = Peer::ready();
    let link = peer.consumer(0, 3);
    for sent in [vec![], message(0), Composite::new(Kind::Properties).encoded().as_bytes().to_vec()] {
        peer.engine.send(link, 0, &sent, Stamp { first_acquirer: true, ..Stamp::default() }).unwrap();
        assert!(matches!(&peer.frames()[..], [frame] if frame.payload == sent));
    }
}
