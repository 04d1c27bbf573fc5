use anyhow::{Context, Result, ensure};

use super::content_header;
use crate::amqp::Endpoint;
use crate::amqp091::{Arguments, Connection, Kind, method};
use crate::limits::WINDOW_MESSAGES;
use crate::load::Messages;

const TAG: &str = "consumer";
const MULTIPLE: u8 = 1;

pub struct Consumer {
    pub connection: Connection,
    pub received: u64,
    /// The kind of frame that is due. A body always fits one.
    due: Kind,
    header: Vec<u8>,
}

impl Consumer {
    pub fn start(endpoint: &Endpoint, queue: &str, messages: &Messages) -> Result<Self> {
        let mut connection = Connection::open(endpoint)?;
        connection.call(method::BASIC_QOS, Arguments::default().long(0).short(WINDOW_MESSAGES.try_into()?).octet(0))?;
        let consume = Arguments::default().short(0).short_string(queue).short_string(TAG).octet(0).table(&[]);
        connection.call(method::BASIC_CONSUME, consume)?;
        Ok(Self { connection, received: 0, due: Kind::Method, header: content_header(messages) })
    }

    /// Checks what has arrived, and acknowledges all of it at once.
    pub fn take_frames(&mut self, messages: &Messages) -> Result<()> {
        let before = self.received;
        while let Some(frame) = self.connection.next_frame()? {
            let number = self.received;
            let payload = frame.payload_of(self.due).with_context(|| frame.unexpected())?;
            self.due = match self.due {
                Kind::Method => {
                    let deliver = frame.arguments_of(method::BASIC_DELIVER).with_context(|| frame.unexpected())?;
                    check_delivery(number, deliver)?;
                    Kind::Header
                }
                Kind::Header => {
                    ensure!(payload == self.header, "the properties of message {number} arrived altered");
                    Kind::Body
                }
                _ => {
                    messages.check_body(number, payload)?;
                    self.received += 1;
                    Kind::Method
                }
            };
        }
        if self.received > before {
            self.connection.send(method::BASIC_ACK, Arguments::default().long_long(self.received).octet(MULTIPLE));
        }
        self.connection.stream.flush()
    }
}

/// Delivery tags count from 1, and no message comes a second time.
#[inline]
fn check_delivery(number: u64, arguments: &[u8]) -> Result<()> {
    let after_tag = arguments.get(1 + TAG.len()..).and_then(|rest| rest.strip_prefix(&(number + 1).to_be_bytes()));
    let redelivered = after_tag.with_context(|| format!("message {number} has the wrong delivery tag"))?.first();
    ensure!(redelivered == Some(&0), "message {number} is marked as redelivered");
    Ok(())
}
