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
    let many = Encoded::list(&vec![Encoded::symbol(""); MAX_FIELD_ENTRIES + 1]);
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
        (sender().with(ATTACH_DESIRED_CAPABILITIES, many).frame(), RESOURCE_LIMIT_EXCEEDED, "desired-capabilities"),
        (sender().with(ATTACH_NAME, Encoded::null()).frame(), INVALID_FIELD, "attach: name is missing"),
        (sender().with(ATTACH_SND_SETTLE_MODE, 3).frame(), DECODE_ERROR, "attach: snd-settle-mode"),
        (sender().with(ATTACH_SOURCE, accepted()).frame(), DECODE_ERROR, "attach: source"),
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
