//! A client with several links that does one thing at a time, and waits for the broker's answer to each.

use anyhow::{Context, Result, ensure};

use super::decode::{Performative, contents, described, readable};
use super::encode::Value::{Binary, Bool, Described, Null, Uint};
use super::encode::{Layer, Value, composite, frame};
use super::{Connection, Endpoint, Link, code};

pub struct Client {
    pub connection: Connection,
    /// Transfers in each direction. Every message fits one frame.
    sent: u32,
    received: u32,
    next_handle: u32,
}

pub struct Attached {
    handle: u32,
    delivery_count: u32,
    /// As the broker gave it.
    pub address: String,
}

impl Client {
    pub fn open(endpoint: &Endpoint, container: &str) -> Result<Self> {
        Ok(Self { connection: Connection::open(endpoint, container)?, sent: 0, received: 0, next_handle: 0 })
    }

    /// A sender also waits for credit.
    pub fn attach(&mut self, link: &Link) -> Result<Attached> {
        let handle = self.next_handle;
        self.next_handle += 1;
        self.connection.send(link.attach(handle));
        let answer = self.connection.await_frame(code::ATTACH, |attach| {
            let terminus = Performative::parse(attach.field(if link.sends { 6 } else { 5 })?)?;
            let address = String::from_utf8_lossy(terminus.field(0).and_then(contents).unwrap_or_default()).into();
            Some((attach.number(1), Attached { handle, delivery_count: attach.number(9).unwrap_or(0), address }))
        })?;
        let (theirs, attached) = answer.with_context(|| format!("the link {} was refused", link.name))?;
        let gives_credit = |flow: &Performative| flow.number(4) == theirs && flow.number(6) > Some(0);
        while link.sends && !self.connection.await_frame(code::FLOW, gives_credit)? {}
        Ok(attached)
    }

    pub fn detach(&mut self, link: Attached, closes: bool) -> Result<()> {
        self.connection.send(composite(code::DETACH, [Uint(link.handle), Bool(closes)]));
        self.connection.await_frame(code::DETACH, |_| ())
    }

    /// Fails unless the message is accepted.
    pub fn send(&mut self, link: &Attached, message: &[u8]) -> Result<()> {
        self.transfer(link, message, Null, code::ACCEPTED).map(drop)
    }

    /// Sends one message in a transaction of its own, and commits that.
    pub fn send_in_transaction(&mut self, coordinator: &Attached, link: &Attached, message: &[u8]) -> Result<()> {
        let body = |request| Described(code::VALUE, Box::new(request)).encode();
        let declared = self.transfer(coordinator, &body(composite(code::DECLARE, [])), Null, code::DECLARED)?;
        let id = Performative::parse(&declared).and_then(|declared| contents(declared.field(0)?));
        let id = id.context("a transaction has no id")?;
        self.transfer(link, message, composite(code::TRANSACTIONAL, [Binary(id)]), code::TRANSACTIONAL)?;
        self.send(coordinator, &body(composite(code::DISCHARGE, [Binary(id), Bool(false)])))
    }

    /// Asks for one message, takes it, and settles it with this outcome.
    pub fn receive(&mut self, link: &mut Attached, outcome: u64) -> Result<Vec<u8>> {
        self.ask(link)?;
        self.take(link, outcome)
    }

    pub fn ask(&mut self, link: &Attached) -> Result<()> {
        self.connection.grant_link_credit([self.received, self.sent], link.handle, link.delivery_count, 1);
        self.connection.stream.flush()
    }

    /// For a message that has been asked for.
    pub fn take(&mut self, link: &mut Attached, outcome: u64) -> Result<Vec<u8>> {
        let read = |transfer: &Performative| (transfer.number(1), transfer.payload.to_vec());
        let (id, message) = self.connection.await_frame(code::TRANSFER, read)?;
        (self.received, link.delivery_count) = (self.received + 1, link.delivery_count.wrapping_add(1));
        let id = id.context("a transfer lacks its delivery id")?;
        let settlement = [Bool(true), Uint(id), Null, Bool(true), composite(outcome, [])];
        self.connection.send(composite(code::DISPOSITION, settlement));
        self.connection.stream.flush()?;
        Ok(message)
    }

    /// Returns the delivery's encoded state, which has to be of the kind `expected`.
    fn transfer(&mut self, link: &Attached, message: &[u8], state: Value, expected: u64) -> Result<Vec<u8>> {
        let tag = self.sent.to_be_bytes();
        let fields = [Uint(link.handle), Uint(self.sent), Binary(&tag), Uint(0), Bool(false), Null, Null, state];
        self.connection.stream.output.extend(frame(Layer::Amqp, &composite(code::TRANSFER, fields), message));
        self.sent += 1;
        let state = self.connection.await_frame(code::DISPOSITION, |it| it.field(4).unwrap_or_default().to_vec())?;
        let is_expected = described(&state).is_some_and(|(kind, _)| kind == expected);
        ensure!(is_expected, "a message was not accepted: {}", readable(&state));
        Ok(state)
    }
}
