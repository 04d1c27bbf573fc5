use super::peer::*;
use crate::condition::*;
use crate::frame::Layer;
use crate::limits::*;

fn nested(levels: usize) -> Encoded {
    let inner = (0..levels).fold(Encoded::null(), |inner, _| Encoded::list(&[inner]));
    Encoded::map(&[(Encoded::symbol("deep"), inner)])
}

#[test]
fn a_bad_frame_closes_the_connection_and_names_the_cause() {
    let raw = |body: &[u8]| frame(Layer::Amqp, 0, body);
    let sender = || attach(1, Role::Sender);
    let cases = [
        (vec![0, 4, 0, 1, 2, 0, 0, 0], FRAMING_ERROR, "262145 bytes exceeds"),
        (vec![0, 0, 0, 4, 2, 0, 0, 0], FRAMING_ERROR, "frame of 4 bytes"),
        (vec![0, 0, 0, 8, 1, 0, 0, 0], FRAMING_ERROR, "body at byte 4"),
        (sasl_init("PLAIN", None).frame(), FRAMING_ERROR, "type 1"),
        (raw(b"\x00\x53\x13\xc0\x09\x01"), DECODE_ERROR, "cut short"),
        (raw(b"\x00\x53\x13\xc0\x02\x09\x40"), DECODE_ERROR, "size or count"),
        (raw(b"\x00\x53\x01\x45"), DECODE_ERROR, "performative"),
        (sender().with(13, nested(MAX_NESTING_LEVELS)).frame(), DECODE_ERROR, "nested"),
        (sender().with(0, &*"n".repeat(MAX_PERFORMATIVE_BYTES)).frame(), RESOURCE_LIMIT_EXCEEDED, "performative"),
        (sender().with(ATTACH_NAME, Encoded::null()).frame(), INVALID_FIELD, "attach: name is missing"),
        (attach(0, Role::Sender).frame(), HANDLE_IN_USE, "handle 0"),
        (attach(MAX_LINKS as u32, Role::Sender).frame(), FRAMING_ERROR, "handle-max"),
        (flow(0, 0, 1).with(FLOW_INCOMING_WINDOW, "wide").frame(), DECODE_ERROR, "flow: incoming-window"),
        (disposition(5, 3, accepted()).frame(), INVALID_FIELD, "last (3) comes before first (5)"),
        (disposition(0, 0, Composite::new(Kind::TransactionalState)).frame(), INVALID_FIELD, "txn-id is missing"),
        (flow(0, 0, 1).on(3).frame(), ILLEGAL_STATE, "channel 3"),
        (begin().frame(), ILLEGAL_STATE, "already has a session"),
        (begin().with(0, 0).on(1).frame(), ILLEGAL_STATE, "did not begin"),
        (begin().on(MAX_SESSIONS as u16).frame(), FRAMING_ERROR, "channel-max"),
        (open().frame(), ILLEGAL_STATE, "open is not valid"),
    ];
    for (bytes, condition, cause) in cases {
        let mut peer = Peer::ready();
        peer.consumer(0, 1);
        peer.write(&bytes);
        let events = peer.events();
        let description = peer.expect_failure(&events, condition);
        assert!(description.contains(cause), "{description}");
    }
}

#[test]
fn a_bad_field_of_an_attach_refuses_that_link_alone() {
    let many = Encoded::list(&vec![Encoded::symbol(""); MAX_FIELD_ENTRIES + 1]);
    let cases = [
        (ATTACH_DESIRED_CAPABILITIES, many, RESOURCE_LIMIT_EXCEEDED),
        (ATTACH_SND_SETTLE_MODE, 3.encoded(), DECODE_ERROR),
        (ATTACH_SOURCE, accepted().encoded(), DECODE_ERROR),
        (ATTACH_SOURCE, source("q").with(2, "some day").encoded(), DECODE_ERROR),
        (ATTACH_SOURCE, source("q").with(SOURCE_FILTER, "a filter").encoded(), DECODE_ERROR),
        (ATTACH_MAX_MESSAGE_SIZE, "large".encoded(), DECODE_ERROR),
    ];
    for (position, value, condition) in cases {
        let mut peer = Peer::ready();
        let other = peer.consumer(0, 1);
        assert_eq!(peer.send(attach(1, Role::Receiver).with(position, value)), []);
        assert_eq!(peer.summary(), ["attach 1 null".to_owned(), format!("detach 1 closed {condition}")]);
        assert!(peer.engine.can_send(other));
    }
}

#[test]
fn a_bad_field_of_a_flow_a_transfer_or_a_disposition_ends_that_link_alone() {
    let keyed_by_a_list = Encoded::map(&[(Encoded::list(&[]), Encoded::null())]);
    let cases = [
        (flow(1, 0, 1).with(FLOW_DRAIN, "yes"), 1),
        (disposition(1, 1, "accepted"), 1),
        (disposition(1, 1, accepted()).with(DISPOSITION_SETTLED, 2), 1),
        (disposition(1, 1, Composite::new(Kind::Modified).with(2, keyed_by_a_list)), 1),
        (transfer(2, 0, &message(1)).with(TRANSFER_MORE, "no"), 2),
    ];
    for (frame, failing) in cases {
        let mut peer = Peer::ready();
        let links = [peer.consumer(0, 2), peer.consumer(1, 2), peer.producer(attach(2, Role::Sender), 1)];
        links[..2].iter().for_each(|&link| peer.deliver(link, [7]));
        assert_eq!(failure_of(&peer.send(frame), links[failing]), DECODE_ERROR);
        assert!(peer.engine.can_send(links[0]));
    }
}

#[test]
fn an_expiry_policy_may_be_spelt_as_a_constant() {
    let mut peer = Peer::ready();
    let (_, asked) = peer.request(attach(0, Role::Receiver).with(ATTACH_SOURCE, source("q").with(2, "LINK_DETACH")));
    assert_eq!(asked.source.unwrap().expiry_policy, crate::ExpiryPolicy::LinkDetach);
}

#[test]
fn an_error_before_open_follows_an_open_of_ours() {
    let cases = [
        (begin(), ILLEGAL_STATE),
        (open().with(OPEN_PROPERTIES, nested(100)), DECODE_ERROR),
        (open().with(OPEN_MAX_FRAME_SIZE, 511), INVALID_FIELD),
        (open().with(OPEN_IDLE_TIME_OUT, 1), INVALID_FIELD),
        (open().with(1, &*"h".repeat(MAX_PERFORMATIVE_BYTES)), FRAMING_ERROR),
    ];
    for (frame, condition) in cases {
        let mut peer = Peer::greeted();
        assert!(matches!(peer.send(frame)[..], [Event::Closed { error: Some(_) }]));
        assert_eq!(peer.summary(), ["open".to_owned(), format!("close {condition}")]);
    }
}

#[test]
fn an_extended_frame_header_is_skipped() {
    let mut peer = Peer::opened(open());
    let mut bytes = frame(Layer::Amqp, 0, &[b"skip", begin().encoded().as_bytes()].concat());
    bytes[4] = 3;
    peer.write(&bytes);
    assert_eq!(peer.events(), []);
    assert_eq!(peer.summary(), ["begin"]);
}

#[test]
fn a_client_that_floods_echoes_and_never_reads_is_no_longer_read() {
    let mut peer = Peer::ready();
    let echo = session_flow(0, 1).with(FLOW_ECHO, true).frame();
    let flood = echo.repeat(1000);
    let mut sent = 0;
    while peer.engine.wants_input() {
        peer.write(&flood);
        sent += 1000;
        assert_eq!(peer.events(), []);
        assert!(peer.engine.output().len() < PAUSE_DECODING_OUTPUT_BYTES + 512);
        assert!(peer.engine.input.bytes.len() < PAUSE_READING_INPUT_BYTES + flood.len());
    }
    let answer_bytes = usize::from(peer.engine.output()[3]);
    let mut answered = peer.read().len();
    peer.events();
    answered += peer.read().len();
    assert_eq!(answered, sent * answer_bytes);
}
