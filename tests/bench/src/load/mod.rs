//! One thread drives a producer and its consumers, each on a connection of its own.
//! Every consumer must get every message, once, in order and unaltered.

mod consumer;
mod messages;
mod producer;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

use self::consumer::Consumer;
pub use self::messages::{Key, Messages};
use self::producer::{Producer, Transfer};
use crate::amqp::{Endpoint, Link, wait_for_any};
use crate::limits::LEAD_MESSAGES;

#[derive(Clone, Copy)]
pub enum Amount {
    Count(u64),
    /// As many as can be sent in this time. The run goes on until all have arrived.
    For(Duration),
}

pub struct Load<'a> {
    endpoint: &'a Endpoint,
    messages: &'a Messages,
    producer: Option<Producer>,
    consumers: Vec<Consumer>,
    paced: bool,
}

pub struct Outcome {
    messages: u64,
    elapsed: Duration,
    own_cpu: Duration,
}

impl Outcome {
    pub fn per_second(&self) -> f64 {
        self.messages as f64 / self.elapsed.as_secs_f64()
    }

    /// Near 100, the generator set the pace and not the broker.
    pub fn own_cpu_percent(&self) -> f64 {
        100.0 * self.own_cpu.div_duration_f64(self.elapsed)
    }
}

impl<'a> Load<'a> {
    pub fn new(endpoint: &'a Endpoint, messages: &'a Messages) -> Self {
        Self { endpoint, messages, producer: None, consumers: Vec::new(), paced: false }
    }

    /// Without an address, each message names its own. Without a producer, the run takes what an earlier one sent.
    pub fn producer(self, address: Option<&str>) -> Result<Self> {
        Ok(Self { producer: Some(Producer::attach(self.endpoint, address)?), ..self })
    }

    pub fn consumers(self, links: &[Link]) -> Result<Self> {
        let consumers = links.iter().map(|link| Consumer::attach(self.endpoint, link)).collect::<Result<_>>()?;
        Ok(Self { consumers, ..self })
    }

    /// Keeps the producer near its consumers, since a subscription in memory holds only so much.
    pub fn paced(self) -> Self {
        Self { paced: true, ..self }
    }

    pub fn run(mut self, amount: Amount) -> Result<Outcome> {
        let (started, cpu_before) = (Instant::now(), own_cpu()?);
        let messages = self.drive(amount, started).with_context(|| self.progress())?;
        let outcome = Outcome { messages, elapsed: started.elapsed(), own_cpu: own_cpu()? - cpu_before };
        self.producer.into_iter().try_for_each(|producer| producer.connection.close())?;
        self.consumers.into_iter().try_for_each(|consumer| consumer.connection.close())?;
        Ok(outcome)
    }

    fn drive(&mut self, amount: Amount, started: Instant) -> Result<u64> {
        let transfer = Transfer::new(self.messages.size());
        loop {
            self.consumers.iter_mut().try_for_each(|consumer| consumer.take_frames(self.messages))?;
            let slowest = self.consumers.iter().map(|consumer| consumer.received).min();
            let sent = self.producer.as_ref().map_or(0, |producer| producer.sent);
            let total = match amount {
                Amount::Count(count) => count,
                Amount::For(duration) if started.elapsed() < duration || sent == 0 => u64::MAX,
                Amount::For(_) => sent,
            };
            if let Some(producer) = &mut self.producer {
                producer.take_frames()?;
                let lead = slowest.filter(|_| self.paced).map_or(u64::MAX, |slowest| slowest + LEAD_MESSAGES);
                producer.send(self.messages, &transfer, total.min(lead))?;
            }
            let confirmed = self.producer.iter().all(|producer| producer.confirmed == total);
            if confirmed && self.consumers.iter().all(|consumer| consumer.received == total) {
                return Ok(total);
            }

            let producer = self.producer.iter_mut().map(|producer| &mut producer.connection);
            let connections: Vec<_> = producer.chain(self.consumers.iter_mut().map(|c| &mut c.connection)).collect();
            let readable = wait_for_any(connections.iter().map(|connection| &**connection))?;
            for (connection, _) in connections.into_iter().zip(readable).filter(|(_, readable)| *readable) {
                connection.fill()?;
            }
        }
    }

    fn progress(&self) -> String {
        let (sent, confirmed) = self.producer.as_ref().map_or((0, 0), |producer| (producer.sent, producer.confirmed));
        let received: Vec<_> = self.consumers.iter().map(|consumer| consumer.received).collect();
        format!("after {sent} sent, {confirmed} confirmed and {received:?} received")
    }
}

fn own_cpu() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ThreadCPUTime).try_into()?)
}
