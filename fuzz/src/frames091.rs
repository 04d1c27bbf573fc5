//! Any bytes from an AMQP 0-9-1 client, with an application that says yes to everything and echoes each message.

use std::time::{Duration, Instant};

use moorline_amqp::message::validate;
use moorline_amqp091::{Config, Connection, Delivery, Event, Mechanism, Reason, Reply};

pub fn check(input: &[u8]) {
    let whole = answer_to(input, input.len().max(1));
    assert_eq!(answer_to(input, 3), whole, "the answer depends on how the input is cut");
    let mut rest = &whole[..];
    while let Some((&[_, _, _, size @ ..], after)) = rest.split_first_chunk::<7>() {
        let size = u32::from_be_bytes(size) as usize;
        assert_eq!(after.get(size), Some(&0xce), "a frame of the answer has no end");
        rest = &after[size + 1..];
    }
    assert!(rest.is_empty());
}

fn answer_to(input: &[u8], piece_bytes: usize) -> Vec<u8> {
    let mechanisms = vec![Mechanism::Plain, Mechanism::AmqPlain, Mechanism::External];
    let (config, now) =
        (Config { properties: Vec::new(), mechanisms, open_timeout: Duration::from_secs(1) }, Instant::now());
    let (mut engine, mut answer) = (Connection::new(config, now), Vec::new());
    for piece in input.chunks(piece_bytes) {
        engine.input().extend_from_slice(piece);
        engine.handle_input(now);
        while let Some(event) = engine.poll_event() {
            react(&mut engine, event);
            answer.extend_from_slice(engine.output());
            engine.consume_output(engine.output().len(), now);
        }
    }
    answer.extend_from_slice(engine.output());
    let held = engine.memory_in_use().inbound_bytes;
    assert!(held <= 4096 + 16 * input.len(), "{held} bytes are held for an input of {}", input.len());
    answer
}

fn react(engine: &mut Connection, event: Event) {
    match event {
        Event::Login(_) => engine.accept_login(),
        Event::Open { .. } => engine.accept_open(vec!["guest".to_owned()]),
        Event::UpdateSecret(_) => engine.accept_secret(),
        Event::ChannelOpened(channel) => engine.set_reply_address(channel, Some("replies".to_owned())),
        Event::Method { channel, .. } | Event::Acknowledged { channel, .. } => {
            assert!(engine.is_channel_open(channel));
            engine.reply(channel, &Reply::QosOk);
        }
        Event::Message { channel, message, .. } => {
            validate(&message).expect("a message is stored in AMQP 1.0's encoding");
            let (reason, redelivery) = (Reason::Consume { consumer_tag: "c" }, Default::default());
            let delivery = Delivery { message: &message, reason, tag: 1, redelivered: false, redelivery, queue: "q" };
            assert!(engine.deliver(channel, &delivery));
        }
        Event::ChannelEnded(channel) => engine.finish_channel(channel),
        Event::Closed { .. } => engine.answer_close(),
    }
}

fn frame(kind: u8, channel: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind, 0, channel], &(payload.len() as u32).to_be_bytes()[..], payload, &[0xce]].concat()
}

fn method(channel: u8, class: u8, number: u8, fields: &[u8]) -> Vec<u8> {
    frame(1, channel, &[&[0, class, 0, number], fields].concat())
}

fn sized(contents: &[u8]) -> Vec<u8> {
    [&(contents.len() as u32).to_be_bytes()[..], contents].concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let nested = [b"\x01aA", &sized(b"t\x01I\0\0\0\x07VD\x02\0\0\0\x09")[..]].concat();
    let copies = [b"\x02CCA", &sized(&[b"S", &sized(b"k")[..]].concat())[..]].concat();
    let table = sized(&[b"\x01fF", &sized(&nested)[..], &copies, b"\x01sS", &sized(b"text")].concat());
    let opening = [
        method(0, 10, 11, &[&table[..], b"\x05PLAIN", &sized(b"\0guest\0guest"), b"\x05en_US"].concat()),
        method(0, 10, 31, b"\0\x09\0\0\x10\0\0\x05"),
        method(0, 10, 40, b"\x01/\0\0"),
        method(1, 20, 10, b"\0"),
        method(2, 20, 10, b"\0"),
    ];
    let publish = |channel| method(channel, 60, 40, b"\0\0\x01x\x03key\x01");
    let header = |channel, size: u8, properties: &[u8]| {
        frame(2, channel, &[&[0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 0, size], properties].concat())
    };
    let properties =
        [b"\xbf\x10\x04text", &table[..], b"\x02\x05\x02id\x15amq.rabbitmq.reply-to\x0260\x05guest"].concat();
    let endings = [
        vec![publish(1), header(1, 4, &properties), frame(3, 1, b"body"), publish(1), header(1, 0, b"\x10\0\x02")],
        vec![
            publish(1),
            publish(2),
            header(1, 4, b"\0\0"),
            header(2, 1, b"\0\0"),
            frame(3, 1, b"bo"),
            frame(3, 2, b"x"),
            frame(3, 1, b"dy"),
        ],
        vec![
            method(1, 50, 10, &[b"\0\0\x01q\x02", &table[..]].concat()),
            method(1, 40, 10, &[b"\0\0\x01x\x05topic\x02", &table[..]].concat()),
            method(1, 50, 20, &[b"\0\0\x01q\x01x\x01#\0", &table[..]].concat()),
            method(1, 60, 20, &[b"\0\0\x01q\x01c\0", &table[..]].concat()),
            method(1, 60, 120, b"\0\0\0\0\0\0\0\x01\x03"),
            frame(8, 0, b""),
            method(1, 20, 40, b"\0\xc8\0\0\0\0\0"),
            method(1, 20, 10, b"\0"),
            method(0, 10, 70, &[&sized(b"token")[..], b"\0"].concat()),
            method(0, 10, 50, b"\0\xc8\0\0\0\0\0"),
        ],
    ];
    endings.into_iter().map(|ending| [opening.concat(), ending.concat()].concat()).collect()
}
