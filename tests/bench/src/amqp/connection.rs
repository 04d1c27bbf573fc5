use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::decode::Performative;
use super::encode::Value::{Binary, Null, Symbol, Text, Uint};
use super::encode::{Layer, Value, composite, frame};
use super::{Link, code};
use crate::limits::{INPUT_BYTES, MAX_FRAME_BYTES, PIPELINED_ATTACHES, SESSION_WINDOW_FRAMES, SILENCE};

const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\x00\x00";
const AMQP_HEADER: &[u8; 8] = b"AMQP\x00\x01\x00\x00";
const HEARTBEAT: [u8; 8] = [0, 0, 0, 8, 2, 0, 0, 0];

pub struct Endpoint {
    pub address: SocketAddr,
    /// A user and a password. Without them the login is anonymous.
    pub login: Option<(&'static str, &'static str)>,
}

/// A socket that never blocks, with one session begun.
pub struct Connection {
    socket: TcpStream,
    input: Box<[u8]>,
    unread: std::ops::Range<usize>,
    pub output: Vec<u8>,
    /// From the broker's begin.
    pub first_incoming_id: u32,
    pub outgoing_window: u32,
}

impl Connection {
    pub fn open(endpoint: &Endpoint, container: &str) -> Result<Self> {
        let socket =
            TcpStream::connect(endpoint.address).with_context(|| format!("connect to {}", endpoint.address))?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        let (input, output) = (vec![0; INPUT_BYTES].into(), SASL_HEADER.to_vec());
        let mut connection = Self { socket, input, unread: 0..0, output, first_incoming_id: 0, outgoing_window: 0 };
        connection.log_in(endpoint)?;

        connection.output.extend(AMQP_HEADER);
        connection.send(composite(code::OPEN, [Text(container), Null, Uint(MAX_FRAME_BYTES)]));
        connection.await_frame(code::OPEN, |_| ())?;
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
        self.output.extend(frame(Layer::Sasl, &init, &[]));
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

    /// Closes, which leaves durable subscriptions in place. A message that still arrives is one too many.
    pub fn close(mut self) -> Result<()> {
        self.send(composite(code::CLOSE, []));
        self.await_frame(code::CLOSE, |_| ())
    }

    /// Sends a heartbeat. Fails if the broker has ended the connection or any of its links.
    pub fn keep_alive(&mut self) -> Result<()> {
        self.fill()?;
        while let Some(frame) = self.next_frame()? {
            ensure!(frame.code == code::FLOW, "{}", frame.unexpected());
        }
        self.output.extend(HEARTBEAT);
        self.flush()
    }

    pub fn send(&mut self, performative: Value) {
        self.output.extend(frame(Layer::Amqp, &performative, &[]));
    }

    pub fn flush(&mut self) -> Result<()> {
        if !self.output.is_empty() {
            match self.socket.write(&self.output) {
                Ok(written) => drop(self.output.drain(..written)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error).context("write to the broker"),
            }
        }
        Ok(())
    }

    /// Reads once from the socket. Every whole frame must have been taken first.
    pub fn fill(&mut self) -> Result<()> {
        self.input.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        match self.socket.read(&mut self.input[self.unread.end..]) {
            Ok(0) => bail!("the broker dropped the connection"),
            Ok(read) => self.unread.end += read,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error).context("read from the broker"),
        }
        Ok(())
    }

    /// The next frame that has been read, passing over protocol headers and heartbeats.
    #[inline]
    pub fn next_frame(&mut self) -> Result<Option<Performative<'_>>> {
        while let Some(header @ [a, b, c, d, words, ..]) = self.input[self.unread.clone()].first_chunk::<8>() {
            let (size, offset) = match header {
                SASL_HEADER | AMQP_HEADER => (8, 8),
                _ => (u32::from_be_bytes([*a, *b, *c, *d]) as usize, usize::from(*words) * 4),
            };
            ensure!((8..=size).contains(&offset) && size <= MAX_FRAME_BYTES as usize, "bad frame header {header:?}");
            if size > self.unread.len() {
                break;
            }
            let body = self.unread.start + offset..self.unread.start + size;
            self.unread.start = body.end;
            if !body.is_empty() {
                return Performative::parse(&self.input[body]).map(Some).context("a frame is malformed");
            }
        }
        Ok(None)
    }

    fn await_frame<T>(&mut self, code: u64, read: impl FnOnce(&Performative) -> T) -> Result<T> {
        loop {
            while let Some(frame) = self.next_frame()? {
                if frame.code == code {
                    return Ok(read(&frame));
                }
                ensure!(frame.code == code::FLOW, "{}", frame.unexpected());
            }
            self.flush()?;
            wait_for_any([&*self])?;
            self.fill()?;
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

/// Sleeps until a connection can make progress. Says which ones have something to read.
pub fn wait_for_any<'a>(connections: impl IntoIterator<Item = &'a Connection>) -> Result<Vec<bool>> {
    let interest = |connection: &'a Connection| {
        let writing = if connection.output.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        PollFd::new(&connection.socket, PollFlags::IN | writing)
    };
    let mut sockets: Vec<_> = connections.into_iter().map(interest).collect();
    let timeout = Timespec::try_from(SILENCE)?;
    let ready = rustix::io::retry_on_intr(|| poll(&mut sockets, Some(&timeout)))?;
    ensure!(ready > 0, "the broker was silent for {SILENCE:?}");
    Ok(sockets.iter().map(|socket| !(socket.revents() - PollFlags::OUT).is_empty()).collect())
}
