use anyhow::{Context, Result, bail, ensure};

use super::Messages;
use crate::amqp::decode::{described, readable};
use crate::amqp::encode::Value::{Binary, Bool, Uint};
use crate::amqp::encode::{Layer, composite, frame};
use crate::amqp::{Connection, Endpoint, Link, code};
use crate::limits::{OUTPUT_BYTES, WINDOW_MESSAGES};

/// Stands for the delivery's id and tag in the transfer that is laid out once.
const PLACEHOLDER: u32 = 0xfafb_fcfd;

pub struct Producer {
    pub connection: Connection,
    pub sent: u64,
    pub confirmed: u64,
    /// Each message is one frame, so link credit and the session's window count alike.
    credit_end: u32,
    window_end: u32,
}

impl Producer {
    pub fn attach(endpoint: &Endpoint, address: Option<&str>) -> Result<Self> {
        let mut connection = Connection::open(endpoint, "producer")?;
        connection.attach(&[Link::sender(address)])?;
        Ok(Self { window_end: connection.outgoing_window, connection, sent: 0, confirmed: 0, credit_end: 0 })
    }

    /// Sends what the windows allow, until `total` are sent or the socket is full.
    pub fn send(&mut self, messages: &Messages, transfer: &Transfer, total: u64) -> Result<()> {
        let room = |end: u32| u64::try_from(end.wrapping_sub(self.sent as u32) as i32).unwrap_or(0);
        let allowed = self.sent + room(self.credit_end).min(room(self.window_end));
        let end = total.min(allowed).min(self.confirmed + u64::from(WINDOW_MESSAGES));
        loop {
            let output = &mut self.connection.output;
            while self.sent < end && output.len() < OUTPUT_BYTES {
                transfer.write(self.sent as u32, output);
                messages.write(self.sent, output);
                self.sent += 1;
            }
            self.connection.flush()?;
            if self.sent >= end || !self.connection.output.is_empty() {
                return Ok(());
            }
        }
    }

    pub fn take_frames(&mut self) -> Result<()> {
        while let Some(frame) = self.connection.next_frame()? {
            match frame.code {
                code::FLOW => {
                    let window = frame.number(1).context("a flow lacks its window")?;
                    self.window_end = frame.number(0).unwrap_or(0).wrapping_add(window);
                    if let Some(credit) = frame.number(6) {
                        self.credit_end = frame.number(5).unwrap_or(0).wrapping_add(credit);
                    }
                }
                code::DISPOSITION => {
                    let first = frame.number(1).context("a disposition lacks its range")?;
                    let state = frame.field(4).unwrap_or_default();
                    let accepted = matches!(described(state), Some((code::ACCEPTED, _)));
                    ensure!(accepted, "message {first} was not accepted: {}", readable(state));
                    self.confirmed += u64::from(frame.number(2).unwrap_or(first).wrapping_sub(first)) + 1;
                    ensure!(self.confirmed <= self.sent, "more messages were confirmed than were sent");
                }
                _ => bail!("{}", frame.unexpected()),
            }
        }
        Ok(())
    }
}

/// A transfer frame up to its message.
pub struct Transfer {
    bytes: Vec<u8>,
    placeholders: Vec<usize>,
}

impl Transfer {
    pub fn new(message_bytes: usize) -> Self {
        let tag = PLACEHOLDER.to_be_bytes();
        let fields = [Uint(0), Uint(PLACEHOLDER), Binary(&tag), Uint(0), Bool(false)];
        let mut bytes = frame(Layer::Amqp, &composite(code::TRANSFER, fields), &vec![0; message_bytes]);
        bytes.truncate(bytes.len() - message_bytes);
        let placeholders = (0..bytes.len()).filter(|&start| bytes[start..].starts_with(&tag)).collect();
        Self { bytes, placeholders }
    }

    #[inline]
    fn write(&self, id: u32, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&self.bytes);
        for position in &self.placeholders {
            out[start + position..][..4].copy_from_slice(&id.to_be_bytes());
        }
    }
}
