use anyhow::{Context, Result, bail, ensure};

use super::Messages;
use crate::amqp::encode::Value::{Bool, Uint};
use crate::amqp::encode::composite;
use crate::amqp::{Connection, Endpoint, Link, code};
use crate::limits::{SESSION_WINDOW_FRAMES, WINDOW_MESSAGES};

pub struct Consumer {
    pub connection: Connection,
    pub received: u64,
    initial_delivery_count: u32,
    /// How many will have been received when the credit runs out.
    credit_end: u64,
}

impl Consumer {
    /// The link's name is also the client's id, by which a durable subscription is found again.
    pub fn attach(endpoint: &Endpoint, link: &Link) -> Result<Self> {
        let mut connection = Connection::open(endpoint, &link.name)?;
        let initial_delivery_count = connection.attach(std::slice::from_ref(link))?;
        Ok(Self { connection, received: 0, initial_delivery_count, credit_end: 0 })
    }

    /// Checks and accepts what has arrived, and tops the credit up once half of it is used.
    pub fn take_frames(&mut self, messages: &Messages) -> Result<()> {
        let mut arrived = None;
        while let Some(frame) = self.connection.next_frame()? {
            match frame.code {
                code::TRANSFER => {
                    ensure!(!frame.flag(4), "the broker settled a delivery that it was asked to send unsettled");
                    ensure!(!frame.flag(5), "the broker split a message that fits one frame");
                    messages.check(self.received, frame.payload)?;
                    let id = frame.number(1).context("a transfer lacks its delivery id")?;
                    arrived.get_or_insert((id, id)).1 = id;
                    self.received += 1;
                }
                code::FLOW => {}
                _ => bail!("{}", frame.unexpected()),
            }
        }
        if let Some((first, last)) = arrived {
            let fields = [Bool(true), Uint(first), Uint(last), Bool(true), composite(code::ACCEPTED, [])];
            self.connection.send(composite(code::DISPOSITION, fields));
        }
        if self.credit_end <= self.received + u64::from(WINDOW_MESSAGES / 2) {
            self.grant_credit();
        }
        self.connection.flush()
    }

    fn grant_credit(&mut self) {
        self.credit_end = self.received + u64::from(WINDOW_MESSAGES);
        let next_incoming_id = self.connection.first_incoming_id.wrapping_add(self.received as u32);
        let delivery_count = self.initial_delivery_count.wrapping_add(self.received as u32);
        let window = SESSION_WINDOW_FRAMES;
        let fields = [next_incoming_id, window, 0, window, 0, delivery_count, WINDOW_MESSAGES];
        self.connection.send(composite(code::FLOW, fields.map(Uint)));
    }
}
