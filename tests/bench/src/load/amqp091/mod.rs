//! One producer and one consumer over AMQP 0-9-1, driven by one thread and checked as those of AMQP 1.0 are.

mod consumer;
mod producer;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use self::consumer::Consumer;
use self::producer::Producer;
use super::{Key, Messages, Outcome, own_cpu};
use crate::amqp::{Endpoint, wait_for_any};
use crate::amqp091::{Arguments, method};
use crate::brokers::Meter;

pub struct Flow {
    messages: Messages,
    producer: Producer,
    consumer: Consumer,
}

impl Flow {
    pub fn new(endpoint: &Endpoint, queue: &str) -> Result<Self> {
        let messages = Messages::new(true, Key::None);
        let consumer = Consumer::start(endpoint, queue, &messages)?;
        Ok(Self { producer: Producer::start(endpoint, queue, &messages)?, consumer, messages })
    }

    /// Sends for this long, and goes on until all that was sent is confirmed and has arrived.
    pub fn run(mut self, meter: Meter, duration: Duration) -> Result<Outcome> {
        let (started, cpu_before) = (Instant::now(), own_cpu()?);
        self.drive(started + duration).with_context(|| self.progress())?;
        let outcome = Outcome {
            elapsed: started.elapsed(),
            client_cpu: own_cpu()? - cpu_before,
            broker_cpu: meter.stop()?,
            messages: self.producer.sent,
            ..Outcome::default()
        };
        self.producer.connection.close()?;
        self.consumer.connection.close()?;
        Ok(outcome)
    }

    fn drive(&mut self, end: Instant) -> Result<()> {
        let Self { messages, producer, consumer } = self;
        loop {
            consumer.take_frames(messages)?;
            producer.take_frames()?;
            if producer.sent == 0 || Instant::now() < end {
                producer.send(messages)?;
            } else if producer.confirmed() == producer.sent && consumer.received == producer.sent {
                return Ok(());
            }
            producer.connection.stream.flush()?;

            let streams = [&mut producer.connection.stream, &mut consumer.connection.stream];
            let readable = wait_for_any(&[streams[0], streams[1]], None)?;
            for (stream, _) in streams.into_iter().zip(readable).filter(|(_, readable)| *readable) {
                stream.fill()?;
            }
        }
    }

    fn progress(&self) -> String {
        let (sent, confirmed, received) = (self.producer.sent, self.producer.confirmed(), self.consumer.received);
        format!("after {sent} sent, {confirmed} confirmed and {received} received")
    }
}

/// The payload of every message's header frame. Its one property says that the message is persistent.
fn content_header(messages: &Messages) -> Vec<u8> {
    const HAS_DELIVERY_MODE: u16 = 1 << 12;
    const PERSISTENT: u8 = 2;
    let sizes = Arguments::default().short(method::BASIC_PUBLISH[0]).short(0).long_long(messages.body_bytes() as u64);
    sizes.short(HAS_DELIVERY_MODE).octet(PERSISTENT).into_bytes()
}
