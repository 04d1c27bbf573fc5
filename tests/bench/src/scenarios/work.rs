use std::time::Duration;

use anyhow::Result;

use super::Scale;
use crate::amqp::Link;
use crate::brokers::{Broker, FLOWING_QUEUE, WARM_UP_QUEUE};
use crate::limits::BODY_BYTES;
use crate::load::{Key, Load, Manner, Messages, Outcome};

pub const WARM_UP_TIME: Duration = Duration::from_millis(200);
pub const FLOWING_TIME: Duration = Duration::from_secs(2);

/// Durable queues, each with a producer and a consumer of its own.
#[derive(Clone, Copy)]
pub struct Work {
    pub queues: usize,
    pub body_bytes: usize,
    pub key: Key,
    pub manner: Manner,
    pub time: Duration,
}

impl Default for Work {
    fn default() -> Self {
        Self { queues: 1, body_bytes: BODY_BYTES, key: Key::None, manner: Manner::default(), time: FLOWING_TIME }
    }
}

impl Work {
    pub fn measure(self, broker: &dyn Broker, scale: Scale) -> Result<Outcome> {
        self.warm_up(broker, scale)?;
        self.load(broker, &self.messages(), FLOWING_QUEUE)?.measure(scale.time(self.time))
    }

    /// The same kind of work, through another queue.
    pub fn warm_up(self, broker: &dyn Broker, scale: Scale) -> Result<()> {
        let (one, messages) = (Self { queues: 1, ..self }, self.messages());
        one.load(broker, &messages, WARM_UP_QUEUE)?.run(scale.time(WARM_UP_TIME)).map(drop)
    }

    /// The first queue has this name, and the others a number after it.
    pub fn load<'a>(self, broker: &'a dyn Broker, messages: &'a Messages, name: &str) -> Result<Load<'a>> {
        let mut load = Load::new(broker, messages).manner(self.manner);
        for number in 0..self.queues {
            let name = if number == 0 { name.into() } else { format!("{name}-{number}") };
            let queue = broker.durable_queue(&name)?;
            load = load.next_lane().consumers(&[Link::receiver(name, &queue)])?.producer(Some(&queue))?;
        }
        Ok(load)
    }

    fn messages(self) -> Messages {
        Messages::sized(self.body_bytes, true, self.key)
    }
}
