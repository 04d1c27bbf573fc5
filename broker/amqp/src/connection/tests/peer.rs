//! The scripted client, together with the application's side of the engine.

use std::time::{Duration, Instant};

use fe2o3_amqp_types::definitions;
pub use fe2o3_amqp_types::performatives::Performative;

pub use super::wire::field::*;
pub use super::wire::*;
use crate::frame::{AMQP_HEADER, Frame, Layer};
pub(super) use crate::value::Kind;
pub use crate::*;

pub struct Peer {
    pub engine: Connection,
    pub now: Instant,
}

pub struct Received {
    pub channel: u16,
    pub size: usize,
    pub performative: Performative,
    pub payload: Vec<u8>,
}

impl Peer {
    pub fn new(config: Config) -> Self {
        let now = Instant::now();
        Self { engine: Connection::new(config, now), now }
    }

    /// Past the protocol headers, without SASL.
    pub fn greeted() -> Self {
        let mut peer = Self::new(Config::default());
        peer.write(&AMQP_HEADER);
        assert_eq!(peer.events(), [Event::Login(Credentials::NoSasl)]);
        peer.engine.answer_login(true);
        assert_eq!(peer.read(), AMQP_HEADER);
        peer
    }

    pub fn opened(open: Composite) -> Self {
        let mut peer = Self::greeted();
        assert!(matches!(peer.send(open)[..], [Event::Open(_)]));
        peer.engine.accept_open();
        assert!(matches!(peer.performatives()[..], [Performative::Open(_)]));
        peer
    }

    pub fn begun(open: Composite, begin: Composite) -> Self {
        let mut peer = Self::opened(open);
        assert_eq!(peer.send(begin), []);
        assert!(matches!(peer.performatives()[..], [Performative::Begin(_)]));
        peer
    }

    pub fn ready() -> Self {
        Self::begun(open(), begin())
    }

    pub fn request(&mut self, attach: Composite) -> (LinkId, Attach) {
        match &self.send(attach)[..] {
            [Event::Attach { link, attach }] => (*link, (**attach).clone()),
            other => panic!("{other:?}"),
        }
    }

    pub fn link(&mut self, attach: Composite) -> LinkId {
        let (link, attach) = self.request(attach);
        self.engine.accept_attach(link, echo(&attach));
        assert!(matches!(self.performatives()[..], [Performative::Attach(_)]));
        link
    }

    /// A link on which the client sends.
    pub fn producer(&mut self, attach: Composite, credit: u32) -> LinkId {
        let link = self.link(attach);
        self.engine.grant_credit(link, credit);
        assert!(matches!(&self.performatives()[..], [Performative::Flow(flow)] if flow.link_credit == Some(credit)));
        link
    }

    /// A link on which the client receives, on channel 0.
    pub fn consumer(&mut self, handle: u32, credit: u32) -> LinkId {
        let link = self.link(attach(handle, Role::Receiver));
        assert_eq!(self.send(flow(handle, 0, credit)), [Event::Credit { link }]);
        link
    }

    pub fn deliver(&mut self, link: LinkId, tokens: impl IntoIterator<Item = u64>) {
        let message = message(3);
        for token in tokens {
            self.engine.send(link, token, &message, Stamp::default()).unwrap();
        }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.engine.input().extend_from_slice(bytes);
        self.engine.handle_input(self.now);
    }

    pub fn send(&mut self, frame: Composite) -> Vec<Event> {
        self.write(&frame.frame());
        self.events()
    }

    pub fn events(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.engine.poll_event()).collect()
    }

    pub fn read(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        while !self.engine.output().is_empty() {
            bytes.extend_from_slice(self.engine.output());
            self.engine.consume_output(self.engine.output().len(), self.now);
        }
        bytes
    }

    pub fn frames(&mut self) -> Vec<Received> {
        decode(&self.read())
    }

    pub fn performatives(&mut self) -> Vec<Performative> {
        self.frames().into_iter().map(|frame| frame.performative).collect()
    }

    /// One line for each frame, with what tests usually care about.
    pub fn summary(&mut self) -> Vec<String> {
        self.performatives().iter().map(summarize).collect()
    }

    /// Moves the clock on, and fires each timer at its time.
    pub fn wait(&mut self, duration: Duration) {
        let end = self.now + duration;
        while let Some(deadline) = self.engine.poll_timeout().filter(|&deadline| deadline <= end) {
            self.now = self.now.max(deadline);
            self.engine.handle_timeout(self.now);
        }
        self.now = end;
    }

    /// Checks that the engine has closed on its own account, and returns the description.
    #[track_caller]
    pub fn expect_failure(&mut self, events: &[Event], condition: &str) -> String {
        let [Event::Closed { error: Some(error) }] = events else { panic!("{events:?}") };
        assert_eq!(error.condition, condition, "{error}");
        assert_eq!(self.summary().last(), Some(&format!("close {condition}")));
        assert!(self.engine.is_closed());
        error.description.clone()
    }
}

pub fn echo(attach: &Attach) -> AttachReply {
    let terminus = if attach.role == Role::Sender { &attach.target } else { &attach.source };
    AttachReply { terminus: terminus.clone().unwrap_or_default(), ..AttachReply::default() }
}

pub fn decode(bytes: &[u8]) -> Vec<Received> {
    let mut bytes = bytes.into();
    let frames = std::iter::from_fn(|| Frame::take(&mut bytes, Layer::Amqp, limits::MAX_FRAME_BYTES).unwrap());
    let received = frames.map(|Frame { channel, body }| {
        let (value, payload) = Value::split(&body).unwrap();
        let performative = serde_amqp::from_slice(value.to_encoded().as_bytes()).unwrap();
        Received { channel, size: body.len() + 8, performative, payload: payload.to_vec() }
    });
    let received = received.collect();
    assert!(bytes.is_empty());
    received
}

/// The condition of an engine's own detach.
#[track_caller]
pub fn failure_of(events: &[Event], expected: LinkId) -> &str {
    match events {
        [Event::Detach { link, cause: DetachCause::Failed(error) }] if *link == expected => &error.condition,
        other => panic!("{other:?}"),
    }
}

fn summarize(performative: &Performative) -> String {
    let flag = |set: bool, name: &str| if set { format!(" {name}") } else { String::new() };
    let cause = |error: &Option<definitions::Error>| {
        let condition = error.as_ref().map(|error| serde_amqp::to_vec(&error.condition).unwrap());
        condition.map_or(String::new(), |bytes| format!(" {}", Value::split(&bytes).unwrap().0.as_text().unwrap()))
    };
    match performative {
        Performative::Open(_) => "open".to_owned(),
        Performative::Begin(_) => "begin".to_owned(),
        Performative::Attach(attach) => {
            format!("attach {}{}", attach.handle.0, flag(attach.source.is_none() || attach.target.is_none(), "null"))
        }
        Performative::Flow(flow) => match (flow.delivery_count, flow.link_credit) {
            (Some(count), Some(credit)) => format!("flow count={count} credit={credit}{}", flag(flow.drain, "drain")),
            _ => format!("flow next={}", flow.next_incoming_id.unwrap()),
        },
        Performative::Transfer(transfer) => {
            let (settled, more) = (flag(transfer.settled == Some(true), "settled"), flag(transfer.more, "more"));
            format!("transfer {}{settled}{more}", transfer.delivery_id.unwrap())
        }
        Performative::Disposition(disposition) => {
            let state = format!("{:?}", disposition.state.as_ref().unwrap()).to_lowercase();
            let (first, last) = (disposition.first, disposition.last.unwrap());
            format!("{} {first}-{last}{}", state.split('(').next().unwrap(), flag(!disposition.settled, "unsettled"))
        }
        Performative::Detach(detach) => {
            format!("detach {}{}{}", detach.handle.0, flag(detach.closed, "closed"), cause(&detach.error))
        }
        Performative::End(end) => format!("end{}", cause(&end.error)),
        Performative::Close(close) => format!("close{}", cause(&close.error)),
    }
}

pub const NOTHING: [&str; 0] = [];
