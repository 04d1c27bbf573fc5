mod queues;
mod routing;
mod topics;

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;

use crate::brokers::{Broker, Moorline};
use crate::load::Amount;
use crate::table::Reading;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Scenario {
    /// Memory with nothing to do
    Idle,
    /// One producer and one consumer on a durable queue
    Queue,
    /// Ten non-durable subscribers
    FanOut,
    /// Memory with a million messages queued, and draining them
    Backlog,
    /// Bytes written for ten durable subscriptions, against one
    WriteOnce,
    /// Publishing past 100,000 topic subscriptions that do not match, against 10
    Topics,
    /// The same with subject bindings
    Bindings,
}

/// Starts a fresh broker.
pub type Start<'a> = &'a dyn Fn() -> Result<Moorline>;
type OnAnyBroker = fn(&dyn Broker, Scale) -> Result<Vec<Reading>>;

impl Scenario {
    /// The scenario as RabbitMQ runs it, unless it compares Moorline with itself.
    pub fn compared(self) -> Option<OnAnyBroker> {
        match self {
            Self::Idle => Some(queues::idle),
            Self::Queue => Some(queues::flowing),
            Self::FanOut => Some(topics::fan_out),
            Self::Backlog => Some(queues::backlog),
            Self::WriteOnce | Self::Topics | Self::Bindings => None,
        }
    }

    pub fn on_moorline(self, start: Start, scale: Scale) -> Result<Vec<Reading>> {
        match self {
            Self::Idle => queues::idle(&start()?, scale),
            Self::Queue => queues::flowing(&start()?, scale),
            Self::FanOut => topics::fan_out(&start()?, scale),
            Self::Backlog => queues::backlog(&start()?, scale),
            Self::WriteOnce => topics::write_once(start, scale),
            Self::Topics => routing::by_topic(start, scale),
            Self::Bindings => routing::by_binding(start, scale),
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

#[derive(Clone, Copy)]
pub struct Scale(pub f64);

impl Scale {
    pub fn is_full(self) -> bool {
        self.0 == 1.0
    }

    fn count(self, full: u64) -> u64 {
        (full as f64 * self.0).ceil() as u64
    }

    fn time(self, full: Duration) -> Amount {
        Amount::For(full.mul_f64(self.0))
    }
}
