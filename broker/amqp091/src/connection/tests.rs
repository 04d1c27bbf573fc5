use std::time::Duration;

use bytes::BufMut;
use moorline_amqp::Sections;
use moorline_amqp::limits::MAX_MESSAGE_BYTES;
use moorline_amqp::message::Body;

use super::*;
use crate::limits::MAX_NESTING_LEVELS;
use crate::wire::{BODY_FRAME, HEADER_FRAME};

const SECOND: Duration = Duration::from_secs(1);

struct Client {
    engine: Connection,
    start: Instant,
}

impl Client {
    fn new() -> Self {
        let config = Config { properties: Vec::new(), mechanisms: vec![Mechanism::Plain], open_timeout: 10 * SECOND };
        let start = Instant::now();
        Self { engine: Connection::new(config, start), start }
    }

    /// With heartbeats of 10 s, frames of 4,096 bytes, and the channels 1 and 2 of at most 9.
    fn open() -> Self {
        let mut client = Self::new();
        client.method(0, (10, 11), b"\0\0\0\0\x05PLAIN\0\0\0\x04\0a\0b\0");
        client.engine.accept_login();
        client.method(0, (10, 31), b"\0\x09\0\0\x10\0\0\x0a");
        assert_eq!(client.method(0, (10, 40), b"\x01/\0\0"), [Event::Open { vhost: "/".into() }]);
        client.engine.accept_open(vec!["a".into()]);
        (1..=2)
            .for_each(|channel| assert_eq!(client.method(channel, (20, 10), b"\0"), [Event::ChannelOpened(channel)]));
        client.heard();
        client
    }

    fn frame(&mut self, kind: u8, channel: u16, payload: &[u8]) -> Vec<Event> {
        let mut bytes = Vec::new();
        bytes.frame(kind, channel, |out| out.put_slice(payload));
        self.engine.input().put_slice(&bytes);
        self.engine.handle_input(self.start);
        std::iter::from_fn(|| self.engine.poll_event()).collect()
    }

    fn method(&mut self, channel: u16, (class, number): MethodId, fields: &[u8]) -> Vec<Event> {
        self.frame(METHOD_FRAME, channel, &[&class.to_be_bytes(), &number.to_be_bytes(), fields].concat())
    }

    fn announce(&mut self, channel: u16, body_bytes: u64) -> Vec<Event> {
        self.method(channel, PUBLISH, b"\0\0\0\x01q\0");
        self.frame(HEADER_FRAME, channel, &[&b"\0\x3c\0\0"[..], &body_bytes.to_be_bytes(), b"\0\0"].concat())
    }

    /// Each frame's channel and payload.
    fn heard(&mut self) -> Vec<(u16, Vec<u8>)> {
        let (mut frames, mut rest) = (Vec::new(), self.engine.output());
        while let Some(frame) = Frame::first(rest, 4096).unwrap() {
            frames.push((frame.channel, frame.payload.to_vec()));
            rest = &rest[frame.wire_bytes()..];
        }
        self.engine.control.output.consume(usize::MAX);
        frames
    }

    fn closed_with(&self) -> Option<Code> {
        self.engine.fault().map(|fault| fault.code)
    }
}

fn body_of(events: &[Event]) -> Vec<u8> {
    let [Event::Message { message, .. }] = events else { panic!("{events:?}") };
    let Body::Binary(body) = Sections::new(message).body() else { panic!() };
    body.into_owned()
}

#[test]
fn the_bodies_of_two_channels_may_be_interleaved() {
    let mut client = Client::open();
    client.announce(1, 4);
    client.announce(2, 3);
    assert_eq!(client.frame(BODY_FRAME, 1, b"on"), []);
    assert_eq!(body_of(&client.frame(BODY_FRAME, 2, b"two")), b"two");
    assert_eq!(body_of(&client.frame(BODY_FRAME, 1, b"ce")), b"once");
    assert_eq!(client.engine.memory_in_use().inbound_bytes, 0);
}

#[test]
fn an_announced_size_takes_no_memory() {
    let mut client = Client::open();
    client.announce(1, MAX_MESSAGE_BYTES as u64);
    client.frame(BODY_FRAME, 1, b"a");
    assert!(client.engine.memory_in_use().traffic_bytes < 32 << 10);
}

#[test]
fn a_message_that_is_too_large_closes_only_its_channel_which_can_be_opened_again() {
    let mut client = Client::open();
    assert_eq!(client.announce(1, u64::MAX), [Event::ChannelEnded(1)]);
    assert_eq!(client.frame(BODY_FRAME, 1, b"dropped"), []);
    client.engine.finish_channel(1);
    let [(1, close)] = &client.heard()[..] else { panic!() };
    assert!(close.starts_with(b"\0\x14\0\x28\x01\x96") && close.ends_with(b"\0\x3c\0\x28"));
    assert_eq!(client.announce(1, 0), []);
    assert_eq!(body_of(&client.announce(2, 0)), b"");
    client.method(1, (20, 41), b"");
    assert_eq!(client.method(1, (20, 10), b"\0"), [Event::ChannelOpened(1)]);
}

#[test]
fn a_close_that_crosses_ours_is_answered_after_it() {
    let mut client = Client::open();
    assert_eq!(client.method(1, (20, 40), b"\0\xc8\0\0\0\0\0"), [Event::ChannelEnded(1)]);
    client.engine.fail_channel(1, Fault::new(Code::NotFound, "no exchange"));
    client.engine.finish_channel(1);
    assert_eq!(Vec::from_iter(client.heard().iter().map(|(_, payload)| payload[3])), [40, 41]);
}

#[test]
fn a_table_may_nest_only_so_deep() {
    let nested = |levels| {
        let wrap = |inner: Vec<u8>, _| [&b"\0F"[..], &(inner.len() as u32).to_be_bytes(), &inner].concat();
        [&b"\0\0\x01q\0"[..], &(0..levels).fold(Vec::new(), wrap)[2..]].concat()
    };
    let mut client = Client::open();
    assert!(matches!(client.method(1, (50, 10), &nested(MAX_NESTING_LEVELS))[..], [Event::Method { .. }]));
    assert_eq!(client.method(1, (50, 10), &nested(MAX_NESTING_LEVELS + 1)), [Event::ChannelEnded(1)]);
}

#[test]
fn each_breach_of_the_protocol_has_its_code() {
    let code_of = |breach: fn(&mut Client) -> Vec<Event>| {
        let mut client = Client::open();
        breach(&mut client);
        client.closed_with().map(|code| code as u16)
    };
    assert_eq!(code_of(|client| client.frame(BODY_FRAME, 1, &[0; 4097])), Some(501));
    assert_eq!(code_of(|client| client.frame(7, 1, b"")), Some(501));
    assert_eq!(code_of(|client| client.method(1, (50, 10), b"\0\0\x01q\0\xff\xff\xff\xff")), Some(501));
    assert_eq!(
        code_of(|client| {
            client.announce(1, 1);
            client.frame(BODY_FRAME, 1, b"ab")
        }),
        Some(501)
    );
    assert_eq!(code_of(|client| client.method(1, (50, 10), b"\0\0\x01q\0\0\0\0\x02\0?")), Some(502));
    assert_eq!(code_of(|client| client.method(1, (61, 1), b"")), Some(503));
    assert_eq!(code_of(|client| client.method(3, (90, 10), b"")), Some(504));
    assert_eq!(code_of(|client| client.method(1, (20, 10), b"\0")), Some(504));
    assert_eq!(code_of(|client| client.frame(BODY_FRAME, 1, b"a")), Some(505));
    assert_eq!(
        code_of(|client| {
            client.announce(1, 1);
            client.method(1, (90, 10), b"")
        }),
        Some(505)
    );
    assert_eq!(code_of(|client| client.method(10, (20, 10), b"\0")), Some(530));
    assert_eq!(code_of(|client| client.method(1, PUBLISH, b"\0\0\0\0\x02")), Some(540));
    assert_eq!(code_of(|client| client.method(1, (90, 10), b"")), None);
}

#[test]
fn heartbeats_go_twice_in_a_timeout_and_three_silent_timeouts_close() {
    let (mut client, mut beats) = (Client::open(), Vec::new());
    while let Some(deadline) = client.engine.poll_timeout() {
        client.engine.handle_timeout(deadline);
        let seconds = (deadline - client.start).as_secs();
        beats.extend(client.heard().into_iter().map(|(_, payload)| (seconds, payload.is_empty())));
    }
    assert_eq!(beats, [(5, true), (10, true), (15, true), (20, true), (25, true), (30, false)]);
    assert_eq!(client.closed_with(), Some(Code::ConnectionForced));
}

#[test]
fn a_client_that_does_not_open_is_closed() {
    let mut client = Client::new();
    assert_eq!(client.engine.poll_timeout(), Some(client.start + 10 * SECOND));
    client.engine.handle_timeout(client.start + 10 * SECOND);
    assert_eq!(client.closed_with(), Some(Code::ConnectionForced));
}

#[test]
fn a_client_that_does_not_read_is_not_heard_either() {
    let mut client = Client::open();
    while client.engine.output().len() < PAUSE_DECODING_OUTPUT_BYTES {
        client.engine.reply(1, &Reply::QosOk);
    }
    assert_eq!(client.method(1, (90, 10), b""), []);
    client.heard();
    assert!(client.engine.poll_event().is_some());
}
