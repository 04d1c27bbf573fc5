//! Whole conversations, damaged, shuffled and cut up at random.

use proptest::prelude::*;
use proptest::sample::Index;

use super::peer::*;
use crate::connection::Usage;
use crate::frame::{AMQP_HEADER, SASL_HEADER};

fn handshake() -> Vec<u8> {
    let (init, open) = (sasl_init("PLAIN", Some(b"\0app\0secret")), open().with(OPEN_MAX_FRAME_SIZE, 512));
    [&SASL_HEADER[..], &init.frame(), &AMQP_HEADER, &open.frame(), &begin().frame()].concat()
}

fn conversation() -> Vec<Composite> {
    let filters = Encoded::map(&[(Encoded::symbol("f"), source("nested").encoded())]);
    let body = message(40);
    vec![
        attach(0, Role::Sender).with(ATTACH_RCV_SETTLE_MODE, 1),
        attach(1, Role::Receiver).with(ATTACH_SOURCE, source("q").with(SOURCE_FILTER, filters)),
        attach(2, Role::Sender).with(ATTACH_NAME, "refused"),
        transfer(0, 0, &body),
        transfer(0, 1, &body[..9]).with(TRANSFER_MORE, true),
        flow(1, 0, 5).with(FLOW_INCOMING_WINDOW, 3).with(FLOW_DRAIN, true),
        continuation(0, &body[9..]),
        disposition(0, 0, accepted()).with(DISPOSITION_SETTLED, false),
        session_flow(3, 20).with(FLOW_ECHO, true),
        transfer(0, 2, b"malformed"),
        transfer(0, 3, &body).with(TRANSFER_ABORTED, true),
        disposition(1, 3, Composite::new(Kind::Modified).with(0, true)),
        detach(2, true),
        detach(1, false),
        Composite::new(Kind::End),
        begin(),
    ]
}

fn bytes_of(frames: &[Composite]) -> Vec<u8> {
    [handshake()].into_iter().chain(frames.iter().map(Composite::frame)).collect::<Vec<_>>().concat()
}

/// An application that accepts nearly everything, and always has messages to send.
fn serve(engine: &mut Connection, event: &Event, next_token: &mut u64) {
    match event.clone() {
        Event::Login(_) => engine.answer_login(true),
        Event::Open(_) => engine.accept_open(),
        Event::Attach { link, attach } if attach.name == "refused" => engine.detach(link, Error::new("no", "refused")),
        Event::Attach { link, attach } => {
            engine.accept_attach(link, echo(&attach));
            engine.grant_credit(link, 4);
        }
        Event::Message { link, number, .. } if number % 2 == 1 => {
            engine.settle_incoming(link, 0..number, &Outcome::Accepted)
        }
        Event::Credit { link } => {
            for _ in 0..2 {
                *next_token += 1;
                let expected = engine.can_send(link);
                let result = engine.send(link, *next_token, &message(600), Stamp::default());
                assert_eq!(result != Err(SendError::Blocked), expected);
            }
            engine.finish_drain(link);
        }
        Event::Settled { link, tokens, .. } if tokens.start % 2 == 1 => engine.settle_outgoing(link, tokens),
        Event::Detach { link, .. } => engine.answer_detach(link, None),
        _ => {}
    }
}

fn run<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> (Peer, Vec<Event>, Vec<u8>) {
    let (mut peer, mut events, mut output) = (Peer::new(Config::default()), Vec::new(), Vec::new());
    let mut next_token = 0;
    for chunk in chunks {
        peer.write(chunk);
        while let Some(event) = peer.engine.poll_event() {
            serve(&mut peer.engine, &event, &mut next_token);
            events.push(event);
        }
        output.extend(peer.read());
    }
    (peer, events, output)
}

#[test]
fn the_undamaged_conversation_runs_to_its_end() {
    let (peer, events, _) = run([&bytes_of(&conversation())[..]]);
    assert!(!peer.engine.is_closed());
    assert_eq!(events.iter().filter(|event| matches!(event, Event::Message { .. } | Event::Settled { .. })).count(), 4);
}

proptest! {
    #[test]
    fn any_chunking_gives_the_same_events_and_output(
        damage in prop::collection::vec(any::<(Index, u8)>(), 0..3), cuts in prop::collection::vec(any::<Index>(), 0..200),
    ) {
        let mut bytes = bytes_of(&conversation());
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        let mut cuts: Vec<_> = cuts.iter().map(|cut| cut.index(bytes.len())).chain([0, bytes.len()]).collect();
        cuts.sort_unstable();
        let (_, events, output) = run([&bytes[..]]);
        let (_, chunked_events, chunked_output) = run(cuts.windows(2).map(|cut| &bytes[cut[0]..cut[1]]));
        prop_assert_eq!(chunked_events, events);
        prop_assert_eq!(chunked_output, output);
    }

    #[test]
    fn frames_in_any_order_leave_nothing_behind(order in prop::collection::vec(any::<Index>(), 0..30)) {
        let conversation = conversation();
        let (attaches, others) = conversation[..conversation.len() - 2].split_at(3);
        let middle = order.iter().map(|index| index.get(others).clone());
        let frames: Vec<_> = attaches.iter().cloned().chain(middle).chain([Composite::new(Kind::End)]).collect();
        let (peer, _, output) = run([&bytes_of(&frames)[..]]);
        prop_assert!(!peer.engine.is_closed());
        prop_assert_eq!(&peer.engine.usage, &Usage::default());
        let start = output.windows(8).position(|window| window == AMQP_HEADER).unwrap() + 8;
        prop_assert!(decode(&output[start..]).iter().all(|frame| frame.size <= 512));
    }

    #[test]
    fn a_random_frame_gets_a_close_or_a_small_answer(kind in 0x10..0x19_u8, count in 0..12_u8, body: Vec<u8>) {
        let fields = body.iter().map(|byte| if byte % 4 == 0 { *byte } else { 0x40 + byte % 6 });
        let body: Vec<_> = [0, 0x53, kind, 0xc0, body.len() as u8 + 1, count].into_iter().chain(fields).collect();
        let bytes = [bytes_of(&conversation()[..2]), frame(crate::frame::Layer::Amqp, 0, &body)].concat();
        let (peer, events, output) = run([&bytes[..]]);
        prop_assert_eq!(peer.engine.is_closed(), matches!(events.last(), Some(Event::Closed { .. })));
        prop_assert!(output.len() < 4096);
    }
}
