//! The engine, with an application that accepts everything and reads all that the broker would.

use std::collections::BTreeSet;
use std::time::Instant;

use moorline_amqp::message::{Death, View, annotated, merge_annotations, redriven_message, validate, would_loop};
use moorline_amqp::{
    AttachReply, Config, Connection, Control, Credentials, Envelope, Event, LinkId, Mechanism, Outcome, Role, Sections,
    SendError, Stamp, TransactionId, Value,
};
use moorline_routing::read_filters;

use super::wire::{AMQP_HEADER, SASL_HEADER, message, symbol_map};

pub struct Application {
    pub engine: Connection,
    pub now: Instant,
    pub links: BTreeSet<LinkId>,
    /// All that the client has read.
    pub output: Vec<u8>,
    next_token: u64,
    settled: BTreeSet<u64>,
}

impl Application {
    pub fn new() -> Self {
        let mechanisms = vec![Mechanism::External, Mechanism::ScramSha256, Mechanism::Plain, Mechanism::Anonymous];
        let now = Instant::now();
        let engine = Connection::new(Config { mechanisms, ..Config::default() }, now);
        Self { engine, now, links: BTreeSet::new(), output: Vec::new(), next_token: 0, settled: BTreeSet::new() }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.engine.input().extend_from_slice(bytes);
        self.engine.handle_input(self.now);
        while let Some(event) = self.engine.poll_event() {
            self.handle(event);
        }
    }

    pub fn read(&mut self) {
        while !self.engine.output().is_empty() {
            self.output.extend_from_slice(self.engine.output());
            self.engine.consume_output(self.engine.output().len(), self.now);
        }
    }

    pub fn send(&mut self, link: LinkId, message: &[u8]) {
        let (can_send, credit) = (self.engine.can_send(link), self.engine.credit(link));
        let sent = self.engine.send(link, self.next_token, message, Stamp { delivery_count: 1, ..Stamp::default() });
        assert_eq!(sent != Err(SendError::Blocked), can_send);
        assert_eq!(self.engine.credit(link) + u32::from(sent.is_ok()), credit, "a delivery takes one credit");
        self.next_token += u64::from(sent.is_ok());
    }

    /// What the client read has to be whole frames that it could decode.
    pub fn check_output(&self, max_frame_bytes: usize) {
        let mut rest = &self.output[..];
        while let Some(&size) = rest.first_chunk() {
            if let Some(after) = rest.strip_prefix(AMQP_HEADER).or(rest.strip_prefix(SASL_HEADER)) {
                rest = after;
                continue;
            }
            let (frame, after) = rest.split_at(u32::from_be_bytes(size) as usize);
            assert!(frame.len() <= max_frame_bytes, "a frame of {} bytes", frame.len());
            if frame.len() > 8 {
                Value::split(&frame[8..]).expect("a frame starts with a value").0.check().unwrap();
            }
            rest = after;
        }
        assert!(rest.is_empty());
    }

    fn handle(&mut self, event: Event) {
        let engine = &mut self.engine;
        match event {
            Event::Login(Credentials::Scram(message)) if message.starts_with(b"n") => engine.challenge_login(b"r="),
            Event::Login(_) => engine.answer_login(true),
            Event::Open(_) => engine.accept_open(),
            Event::Attach { link, attach } => {
                let asked = if attach.role == Role::Sender { attach.target } else { attach.source };
                let terminus = asked.unwrap_or_default();
                let _ = read_filters(&terminus.filters);
                engine
                    .accept_attach(link, AttachReply { terminus, max_message_bytes: Some(900), ..Default::default() });
                engine.grant_credit(link, 4);
                self.links.insert(link);
            }
            Event::Message { link, number, payload, transaction, .. } => {
                inspect(&payload);
                match transaction {
                    Some(transaction) => {
                        engine.settle_incoming_in(transaction, link, 0..number + 1, &Outcome::Accepted)
                    }
                    None => engine.settle_incoming(link, 0..number, &Outcome::Accepted),
                }
            }
            Event::Control { link, number, control: Control::Declare } => {
                engine.answer_declare(link, number, TransactionId::FIRST);
            }
            Event::Credit { link } => {
                self.send(link, &message());
                self.engine.finish_drain(link);
            }
            Event::Settled { link, tokens, outcome, .. } => {
                assert!(tokens.end <= self.next_token, "a delivery that was never sent is settled");
                assert!(tokens.clone().all(|token| self.settled.insert(token)), "a delivery is settled twice");
                if let Outcome::Modified { annotations: Some(map), .. } = outcome {
                    validate(&annotated(&message(), &merge_annotations(Some(&map), &map))).unwrap();
                }
                engine.settle_outgoing(link, tokens.start + 1..tokens.end);
            }
            Event::Detach { link, .. } => {
                engine.answer_detach(link, None);
                self.links.remove(&link);
            }
            _ => {}
        }
    }
}

/// Whatever was accepted can be read, and is still a message with the same body once the broker has changed it.
fn inspect(message: &[u8]) {
    let body = |message: &[u8]| format!("{:?}", Sections::new(message).body());
    let sections = Sections::new(message);
    let _ = (Envelope::read(message), sections.header(), sections.properties().to(), would_loop(message, "q", 0));
    sections.application_properties().for_each(|(key, value)| _ = (key.data(), value.data()));
    let death = Death { queue: "q", reason: "expired", unix_ms: 1, error: None, exchange_routes: None };
    let note = symbol_map(&[("note", moorline_amqp::Encoded::uint(1))]);
    assert_eq!(View::of(message, 64).size, message.len());
    for changed in [death.record(message), annotated(message, note.as_bytes()), redriven_message(message)] {
        validate(&changed).unwrap();
        assert_eq!(body(&changed), body(message));
    }
}
