use std::time::Duration;

use anyhow::Result;

use super::consumer::Consumer;
use super::producer::Producer;
use super::sharing::Sharing;
use super::{Amount, Messages, Timings};
use crate::amqp::Connection;
use crate::limits::LEAD_MESSAGES;

/// Each producer numbers its messages from a multiple of this, so that none can pass for another's.
const SEQUENCES_PER_PRODUCER: u64 = 1_000_000_000_000;
const PRODUCERS_PER_LANE: u64 = 10;

/// What ties a lane's producers and consumers together.
#[derive(Clone, Copy, Default)]
pub enum Coupling {
    #[default]
    None,
    /// The producer keeps near its slowest consumer.
    Near,
    /// Earlier runs sent and took this many. The consumer takes as many as the producer adds, so the depth stays.
    Behind { sent: u64, taken: u64 },
    /// Earlier runs took this many.
    Rest { taken: u64 },
}

/// Producers, and the consumers that must get all that those send.
#[derive(Default)]
pub struct Lane {
    pub producers: Vec<Producer>,
    pub consumers: Vec<Consumer>,
    /// Set if the consumers compete. Otherwise each gets every message.
    pub sharing: Option<Sharing>,
    pub coupling: Coupling,
    /// If its only producer is steady, the times until every consumer has a message.
    pub timings: Option<Timings>,
}

impl Lane {
    pub fn prepare(&mut self, lane: u64) {
        let (sent, taken) = match self.coupling {
            Coupling::Behind { sent, taken } => (sent, taken),
            Coupling::Rest { taken } => (0, taken),
            Coupling::None | Coupling::Near => (0, 0),
        };
        let first = |producer| (lane * PRODUCERS_PER_LANE + producer) * SEQUENCES_PER_PRODUCER;
        for (producer, number) in self.producers.iter_mut().zip(0..) {
            producer.first_sequence = first(number) + sent;
        }
        for consumer in &mut self.consumers {
            consumer.due = (0..self.producers.len().max(1) as u64).map(|number| first(number) + taken).collect();
        }
        if let [only] = &self.producers[..] {
            self.timings = only.timings.clone();
        }
    }

    /// Deals with what has been read, and sends what it can. Says whether the lane is finished.
    pub fn step(&mut self, messages: &Messages, amount: Amount, now: Duration) -> Result<bool> {
        let is_behind = matches!(self.coupling, Coupling::Behind { .. });
        for (number, consumer) in self.consumers.iter_mut().enumerate() {
            match &mut self.sharing {
                Some(sharing) => consumer.take_share(messages, sharing, number)?,
                None => consumer.take_frames(messages)?,
            }
            if !is_behind {
                consumer.ask(u64::MAX)?;
            }
        }
        let slowest = self.consumers.iter().map(|consumer| consumer.received).min();
        if let Some((timings, slowest)) = self.timings.as_mut().zip(slowest) {
            timings.reach(slowest, now);
        }
        let lead = slowest.filter(|_| matches!(self.coupling, Coupling::Near));
        let lead = lead.map_or(u64::MAX, |slowest| slowest + LEAD_MESSAGES);
        for producer in &mut self.producers {
            producer.take_frames(now)?;
            producer.send(messages, producer.total(amount, now).min(lead), now)?;
        }

        let total = self.messages(amount);
        if is_behind {
            self.consumers.iter_mut().try_for_each(|consumer| consumer.ask(total))?;
        }
        let confirmed = self.producers.iter().all(|producer| producer.confirmed == producer.total(amount, now));
        let mut received = self.consumers.iter().map(|consumer| consumer.received);
        let arrived =
            if self.sharing.is_some() { received.sum::<u64>() == total } else { received.all(|count| count == total) };
        Ok(confirmed && arrived)
    }

    /// How many have been sent, by this run or for it.
    pub fn messages(&self, amount: Amount) -> u64 {
        match amount {
            Amount::Count(count) if self.producers.is_empty() => count,
            _ => self.producers.iter().map(|producer| producer.sent).sum(),
        }
    }

    pub fn connections(&mut self) -> impl Iterator<Item = &mut Connection> {
        let producers = self.producers.iter_mut().map(|producer| &mut producer.connection);
        producers.chain(self.consumers.iter_mut().map(|consumer| &mut consumer.connection))
    }

    pub fn close(self) -> Result<()> {
        self.producers.into_iter().try_for_each(|producer| producer.connection.close())?;
        self.consumers.into_iter().try_for_each(|consumer| consumer.connection.close())
    }
}
