use anyhow::{Context, Result, ensure};

use super::frame::{END, HEAD_BYTES};
use super::{Arguments, Frame, Kind, method};
use crate::amqp::{Endpoint, Stream};
use crate::limits::MAX_FRAME_BYTES;

const HEADER: &[u8; 8] = b"AMQP\x00\x00\x09\x01";
/// What an open broker takes.
const GUEST: (&str, &str) = ("guest", "guest");
const REPLY_SUCCESS: u16 = 200;

/// A socket that never blocks, with one channel open.
pub struct Connection {
    pub stream: Stream,
}

impl Connection {
    pub fn open(endpoint: &Endpoint) -> Result<Self> {
        let mut connection = Self { stream: Stream::connect(endpoint, HEADER)? };
        connection.await_method(method::CONNECTION_START)?;
        let (user, password) = endpoint.login.unwrap_or(GUEST);
        let response = format!("\0{user}\0{password}");
        let login = Arguments::default().table(&[]).short_string("PLAIN").long_string(response.as_bytes());
        connection.send(method::CONNECTION_START_OK, login.short_string("en_US"));

        let tune = connection.await_method(method::CONNECTION_TUNE)?;
        let offered = tune.get(2..).and_then(<[u8]>::first_chunk).context("a tune lacks its frame size")?;
        let frame_bytes = Some(u32::from_be_bytes(*offered)).filter(|&bytes| bytes != 0).unwrap_or(u32::MAX);
        // One channel, and no heartbeats.
        let tuned = Arguments::default().short(1).long(frame_bytes.min(MAX_FRAME_BYTES)).short(0);
        connection.send(method::CONNECTION_TUNE_OK, tuned);
        connection.call(method::CONNECTION_OPEN, Arguments::default().short_string("/").short_string("").octet(0))?;
        connection.call(method::CHANNEL_OPEN, Arguments::default().short_string(""))?;
        Ok(connection)
    }

    /// A message that still arrives is one too many.
    pub fn close(mut self) -> Result<()> {
        let goodbye = || Arguments::default().short(REPLY_SUCCESS).short_string("").long(0);
        self.call(method::CHANNEL_CLOSE, goodbye())?;
        self.call(method::CONNECTION_CLOSE, goodbye())
    }

    pub fn send(&mut self, id: method::Id, arguments: Arguments) {
        arguments.write(id, &mut self.stream.output);
    }

    /// Sends a method and waits for its answer, which has the next number.
    pub fn call(&mut self, id: method::Id, arguments: Arguments) -> Result<()> {
        self.send(id, arguments);
        self.await_method([id[0], id[1] + 1]).map(drop)
    }

    /// The next frame that has been read, passing over heartbeats.
    #[inline]
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>> {
        while let Some(head @ &[kind, _, _, a, b, c, d]) = self.stream.unread().first_chunk::<HEAD_BYTES>() {
            let end = HEAD_BYTES + u32::from_be_bytes([a, b, c, d]) as usize;
            ensure!(end < MAX_FRAME_BYTES as usize, "bad frame header {head:?}");
            let Some(&last) = self.stream.unread().get(end) else { break };
            ensure!(last == END, "a frame lacks its end");
            if kind != Kind::Heartbeat as u8 {
                return Ok(Some(Frame { kind, payload: &self.stream.take(end + 1)[HEAD_BYTES..end] }));
            }
            self.stream.take(end + 1);
        }
        Ok(None)
    }

    /// Gives its arguments.
    fn await_method(&mut self, id: method::Id) -> Result<Vec<u8>> {
        loop {
            if let Some(frame) = self.next_frame()? {
                return frame.arguments_of(id).map(<[u8]>::to_vec).with_context(|| frame.unexpected());
            }
            self.stream.exchange()?;
        }
    }
}
