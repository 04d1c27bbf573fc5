use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

use super::content_header;
use crate::amqp::Endpoint;
use crate::amqp091::{Arguments, Connection, Kind, begin_frame, end_frame, method};
use crate::limits::{OUTPUT_BYTES, WINDOW_MESSAGES};
use crate::load::Messages;

pub struct Producer {
    pub connection: Connection,
    pub sent: u64,
    confirms: Confirms,
    /// All of a message's frames that comes before its body.
    opening: Vec<u8>,
}

impl Producer {
    /// It publishes through the default exchange, in confirm mode.
    pub fn start(endpoint: &Endpoint, queue: &str, messages: &Messages) -> Result<Self> {
        let mut connection = Connection::open(endpoint)?;
        connection.call(method::CONFIRM_SELECT, Arguments::default().octet(0))?;

        let (mut opening, header) = (Vec::new(), content_header(messages));
        let publish = Arguments::default().short(0).short_string("").short_string(queue).octet(0);
        publish.write(method::BASIC_PUBLISH, &mut opening);
        begin_frame(Kind::Header, header.len(), &mut opening);
        opening.extend(header);
        end_frame(&mut opening);
        begin_frame(Kind::Body, messages.body_bytes(), &mut opening);
        Ok(Self { connection, sent: 0, confirms: Confirms::default(), opening })
    }

    pub fn confirmed(&self) -> u64 {
        self.confirms.through + self.confirms.beyond.len() as u64
    }

    /// Sends until the window or the socket is full.
    pub fn send(&mut self, messages: &Messages) -> Result<()> {
        let end = self.confirmed() + u64::from(WINDOW_MESSAGES);
        let stream = &mut self.connection.stream;
        loop {
            while self.sent < end && stream.output.len() < OUTPUT_BYTES {
                stream.output.extend_from_slice(&self.opening);
                messages.write_body(self.sent, &mut stream.output);
                end_frame(&mut stream.output);
                self.sent += 1;
            }
            stream.flush()?;
            if self.sent >= end || !stream.output.is_empty() {
                return Ok(());
            }
        }
    }

    pub fn take_frames(&mut self) -> Result<()> {
        while let Some(frame) = self.connection.next_frame()? {
            let ack = frame.arguments_of(method::BASIC_ACK).and_then(<[u8]>::split_first_chunk);
            let (&tag, multiple) = ack.with_context(|| frame.unexpected())?;
            let tag = u64::from_be_bytes(tag);
            ensure!(tag <= self.sent, "more messages were confirmed than were sent");
            self.confirms.note(tag, multiple == [1])?;
        }
        Ok(())
    }
}

/// The tags that are confirmed. They count from 1, and a broker may confirm them in any order.
#[derive(Default)]
struct Confirms {
    /// Every tag up to this one.
    through: u64,
    beyond: BTreeSet<u64>,
}

impl Confirms {
    fn note(&mut self, tag: u64, multiple: bool) -> Result<()> {
        ensure!(tag > self.through && !self.beyond.contains(&tag), "tag {tag} was confirmed twice");
        if multiple || tag == self.through + 1 {
            self.through = tag;
            self.beyond.retain(|&other| other > tag);
            while self.beyond.remove(&(self.through + 1)) {
                self.through += 1;
            }
        } else {
            self.beyond.insert(tag);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn confirms_may_come_in_any_order_but_only_once() {
        let mut confirms = Confirms::default();
        let acks = [(2, false), (5, false), (2, false), (4, true), (5, true), (7, false)];
        assert_eq!(
            acks.map(|(tag, multiple)| confirms.note(tag, multiple).is_ok()),
            [true, true, false, true, false, true]
        );
        assert_eq!((confirms.through, confirms.beyond.len()), (5, 1));
    }
}
