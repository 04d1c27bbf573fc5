use std::time::Duration;

use super::peer::*;
use crate::frame::{Layer, SASL_HEADER};
use crate::limits::{MAX_READ_BYTES, MIN_READ_BYTES, RELEASE_BUFFERS_AFTER};

const SECOND: Duration = Duration::from_secs(1);

fn heartbeat() -> Vec<u8> {
    frame(Layer::Amqp, 0, &[])
}

#[test]
fn a_two_second_idle_timeout_gets_a_frame_every_second() {
    let mut peer = Peer::opened(open().with(OPEN_IDLE_TIME_OUT, 2000));
    for _ in 0..10 {
        peer.wait(SECOND);
        assert_eq!(peer.read(), heartbeat());
    }
}

#[test]
fn heartbeats_do_not_pile_up_for_a_client_that_does_not_read() {
    let mut peer = Peer::opened(open().with(OPEN_IDLE_TIME_OUT, 2000));
    peer.wait(30 * SECOND);
    assert_eq!(peer.read(), heartbeat());
}

#[test]
fn a_silent_client_is_closed_and_heartbeats_keep_one_open() {
    let mut peer = Peer::ready();
    for _ in 0..3 {
        peer.wait(59 * SECOND);
        peer.write(&heartbeat());
        assert_eq!(peer.events(), []);
    }
    assert_eq!(peer.read(), b"");
    peer.wait(60 * SECOND);
    let events = peer.events();
    assert!(peer.expect_failure(&events, condition::RESOURCE_LIMIT_EXCEEDED).contains("idle timeout"));
}

#[test]
fn a_client_is_not_blamed_while_the_driver_does_not_read() {
    let mut peer = Peer::ready();
    peer.now += 100 * SECOND;
    peer.engine.restart_idle_timeout(peer.now);
    peer.wait(59 * SECOND);
    assert!(!peer.engine.is_closed());
}

#[test]
fn trickling_bytes_does_not_extend_the_deadline_to_open() {
    let mut peer = Peer::new(Config::default());
    for byte in &SASL_HEADER[..5] {
        assert_eq!(peer.events(), []);
        peer.write(&[*byte]);
        peer.wait(2 * SECOND);
    }
    assert!(matches!(peer.events()[..], [Event::Closed { error: Some(_) }]));

    let mut peer = Peer::greeted();
    peer.wait(10 * SECOND);
    assert_eq!(peer.summary(), ["open", "close amqp:resource-limit-exceeded"]);
}

#[test]
fn buffers_grow_under_load_and_are_given_back_after_it() {
    let mut peer = Peer::ready();
    let link = peer.consumer(0, 1);
    let room = |peer: &mut Peer| peer.engine.input().spare_capacity_mut().len();
    for _ in 0..5 {
        let bytes = heartbeat().repeat(room(&mut peer) / 8);
        peer.write(&bytes);
        peer.events();
    }
    assert!(room(&mut peer) >= MAX_READ_BYTES / 2);
    peer.engine.send(link, 0, &message(500_000), Stamp::default()).unwrap();
    peer.read();
    let flow = flow(0, 1, 1).frame();
    peer.write(&flow[..9]);
    peer.wait(RELEASE_BUFFERS_AFTER);
    assert!(room(&mut peer) <= 2 * MIN_READ_BYTES);
    assert_eq!(peer.engine.output.bytes.capacity(), 0);
    peer.write(&flow[9..]);
    assert_eq!(peer.events(), [Event::Credit { link }]);
}
