use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::ClientConfig;

use super::decode::Performative;
use super::encode::Value::{Binary, Null, Symbol, Text, Uint};
use super::encode::{Layer, Value, composite, frame};
use super::{Link, Stream, code};
use crate::limits::{MAX_FRAME_BYTES, PIPELINED_ATTACHES, SESSION_WINDOW_FRAMES};

const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\x00\x00";
const AMQP_HEADER: &[u8; 8] = b"AMQP\x00\x01\x00\x00";
const HEARTBEAT: [u8; 8] = [0, 0, 0, 8, 2, 0, 0, 0];

pub struct Endpoint {
    pub address: SocketAddr,
    /// A user and a password. Without them the login is anonymous.
    pub login: Option<(&'static str, &'static str)>,
    pub tls: Option<Arc<ClientConfig>>,
}

/// A socket that never blocks, with one session begun.
pub struct Connection {
    pub stream: Stream,
    /// From the broker's begin.
    first_incoming_id: u32,
    pub outgoing_window: u32,
    /// The largest frame that the broker takes.
    pub max_frame_bytes: u32,
}

impl Connection {
    pub fn open(endpoint: &Endpoint, container: &str) -> Result<Self> {
        let stream = Stream::connect(endpoint, SASL_HEADER)?;
        let mut connection = Self { stream, first_incoming_id: 0, outgoing_window: 0, max_frame_bytes: 0 };
        connection.log_in(endpoint)?;

        connection.stream.output.extend(AMQP_HEADER);
        connection.send(composite(code::OPEN, [Text(container), Null, Uint(MAX_FRAME_BYTES)]));
        connection.max_frame_bytes = connection.await_frame(code::OPEN, |open| open.number(2))?.unwrap_or(u32::MAX);
        let window = Uint(SESSION_WINDOW_FRAMES);
        connection.send(composite(code::BEGIN, [Null, Uint(0), window.clone(), window]));
        let begun = connection.await_frame(code::BEGIN, |begin| begin.number(1).zip(begin.number(2)))?;
        (connection.first_incoming_id, connection.outgoing_window) = begun.context("a begin lacks its window")?;
        Ok(connection)
    }

    fn log_in(&mut self, endpoint: &Endpoint) -> Result<()> {
        self.await_frame(code::SASL_MECHANISMS, |_| ())?;
        let (mechanism, response) = match endpoint.login {
            Some((user, password)) => ("PLAIN", format!("\0{user}\0{password}")),
            None => ("ANONYMOUS", String::new()),
        };
        let init = composite(code::SASL_INIT, [Symbol(mechanism), Binary(response.as_bytes())]);
        self.stream.output.extend(frame(Layer::Sasl, &init, &[]));
        ensure!(self.await_frame(code::SASL_OUTCOME, |outcome| outcome.number(0))? == Some(0), "the login failed");
        Ok(())
    }

    /// Attaches the connection's links, with handles from 0. Returns the last one's initial delivery count.
    pub fn attach(&mut self, links: &[Link]) -> Result<u32> {
        let mut delivery_count = 0;
        for (links, first) in links.chunks(PIPELINED_ATTACHES).zip((0..).step_by(PIPELINED_ATTACHES)) {
            links.iter().zip(first..).for_each(|(link, handle)| self.send(link.attach(handle)));
            for link in links {
                let terminus = if link.sends { 6 } else { 5 };
                let answer = |attach: &Performative| attach.field(terminus).map(|_| attach.number(9).unwrap_or(0));
                delivery_count = match self.await_frame(code::ATTACH, answer)? {
                    Some(delivery_count) => delivery_count,
                    None => {
                        bail!("{} was refused: {}", link.name, self.await_frame(code::DETACH, |why| why.readable())?)
                    }
                };
            }
        }
        Ok(delivery_count)
    }

    /// Attaches the connection's one link, and gives it credit for one message.
    pub fn listen(&mut self, link: &Link) -> Result<()> {
        let delivery_count = self.attach(std::slice::from_ref(link))?;
        self.grant_credit(0, delivery_count, 1);
        self.stream.flush()
    }

    /// Sets the credit of the first link, on which this many transfer frames have come so far.
    pub fn grant_credit(&mut self, transfers: u32, delivery_count: u32, credit: u32) {
        self.grant_link_credit([transfers, 0], 0, delivery_count, credit);
    }

    /// The session has received and sent this many transfer frames.
    pub(super) fn grant_link_credit(
        &mut self,
        [received, sent]: [u32; 2],
        handle: u32,
        delivery_count: u32,
        credit: u32,
    ) {
        let next_id = self.first_incoming_id.wrapping_add(received);
        let window = SESSION_WINDOW_FRAMES;
        self.send(composite(code::FLOW, [next_id, window, sent, window, handle, delivery_count, credit].map(Uint)));
    }

    /// Leaves it unsettled.
    pub fn await_message(&mut self) -> Result<()> {
        self.await_frame(code::TRANSFER, |_| ())
    }

    /// Closes, which leaves durable subscriptions in place. A message that still arrives is one too many.
    pub fn close(mut self) -> Result<()> {
        self.send(composite(code::CLOSE, []));
        self.await_frame(code::CLOSE, |_| ())
    }

    /// Sends a heartbeat. Fails if the broker has ended the connection or any of its links.
    pub fn keep_alive(&mut self) -> Result<()> {
        self.stream.fill()?;
        while let Some(frame) = self.next_frame()? {
            ensure!(frame.code == code::FLOW, "{}", frame.unexpected());
        }
        self.stream.output.extend(HEARTBEAT);
        self.stream.flush()
    }

    pub fn send(&mut self, performative: Value) {
        self.stream.output.extend(frame(Layer::Amqp, &performative, &[]));
    }

    /// The next frame that has been read, passing over protocol headers and heartbeats.
    #[inline]
    pub fn next_frame(&mut self) -> Result<Option<Performative<'_>>> {
        while let Some(header @ [a, b, c, d, words, ..]) = self.stream.unread().first_chunk::<8>() {
            let (size, offset) = match header {
                SASL_HEADER | AMQP_HEADER => (8, 8),
                _ => (u32::from_be_bytes([*a, *b, *c, *d]) as usize, usize::from(*words) * 4),
            };
            ensure!((8..=size).contains(&offset) && size <= MAX_FRAME_BYTES as usize, "bad frame header {header:?}");
            if size > self.stream.unread().len() {
                break;
            }
            if size > offset {
                let body = &self.stream.take(size)[offset..];
                return Performative::parse(body).map(Some).context("a frame is malformed");
            }
            self.stream.take(size);
        }
        Ok(None)
    }

    pub(super) fn await_frame<T>(&mut self, code: u64, read: impl FnOnce(&Performative) -> T) -> Result<T> {
        loop {
            while let Some(frame) = self.next_frame()? {
                if frame.code == code {
                    return Ok(read(&frame));
                }
                ensure!(frame.code == code::FLOW, "{}", frame.unexpected());
            }
            self.stream.exchange()?;
        }
    }
}

impl Performative<'_> {
    pub fn unexpected(&self) -> String {
        match self.code {
            code::DETACH | code::END | code::CLOSE => format!("the broker gave up: {}", self.readable()),
            code::TRANSFER => "a message arrived that was not due".into(),
            other => format!("the broker sent performative {other:#x} out of turn"),
        }
    }
}
