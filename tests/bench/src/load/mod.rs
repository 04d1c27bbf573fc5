//! One thread drives producers and their consumers, each on a connection of its own.
//! Every consumer must get every message of its lane, once, in order and unaltered, unless the consumers compete.

pub mod amqp091;
mod consumer;
mod label;
mod lane;
mod messages;
mod producer;
mod sharing;
mod timings;

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

use self::consumer::Consumer;
pub use self::label::Label;
use self::lane::{Coupling, Lane};
pub use self::messages::{Key, Messages, Times};
use self::producer::Producer;
use self::sharing::Sharing;
pub use self::timings::Timings;
use crate::amqp::{Link, wait_for_any};
use crate::brokers::{Broker, Meter, await_rest};
use crate::limits::WINDOW_MESSAGES;
use crate::report::Sample;

/// What each producer sends.
#[derive(Clone, Copy)]
pub enum Amount {
    Count(u64),
    /// As many as can be sent in this time. The run goes on until all have arrived.
    For(Duration),
}

/// How a client behaves.
#[derive(Clone, Copy)]
pub struct Manner {
    /// A producer's unconfirmed messages, and a consumer's credit.
    pub window: u32,
    /// A producer's steady rate. Without one it sends as fast as it may.
    pub per_second: Option<u32>,
    /// Otherwise each message has a write of its own, and so has the disposition that accepts it.
    pub batches: bool,
    /// A consumer expects one message in this many, because of its selector or of priorities.
    pub stride: u64,
}

impl Default for Manner {
    fn default() -> Self {
        Self::window(WINDOW_MESSAGES)
    }
}

impl Manner {
    pub fn window(window: u32) -> Self {
        Self { window, per_second: None, batches: true, stride: 1 }
    }

    pub fn one_in(stride: u64) -> Self {
        Self { stride, ..Self::default() }
    }

    pub fn steady(per_second: u32) -> Self {
        Self { per_second: Some(per_second), ..Self::default() }
    }
}

pub struct Load<'a> {
    broker: &'a dyn Broker,
    messages: &'a Messages,
    manner: Manner,
    /// Clients join the last.
    lanes: Vec<Lane>,
}

#[derive(Default)]
pub struct Outcome {
    pub messages: u64,
    /// The part of those that went through the first lane.
    pub first_lane_messages: u64,
    pub elapsed: Duration,
    pub broker_cpu: Duration,
    pub client_cpu: Duration,
    /// How many consumers got no message.
    pub idle_consumers: usize,
    /// The longest time from one confirm to the next.
    pub longest_wait: Duration,
    /// Of the steady producer, if there is one.
    pub confirms: Timings,
    pub deliveries: Timings,
}

impl Outcome {
    /// Adds the messages, the time and the CPU of another run.
    pub fn and(mut self, other: &Self) -> Self {
        self.messages += other.messages;
        self.elapsed += other.elapsed;
        self.broker_cpu += other.broker_cpu;
        self.client_cpu += other.client_cpu;
        self
    }

    /// Messages a second, with what they cost.
    pub fn rate(&self) -> Sample {
        Sample {
            value: self.messages as f64 / self.elapsed.as_secs_f64(),
            broker_us: Some(self.broker_cpu.as_secs_f64() * 1e6 / self.messages as f64),
            client_percent: Some(100.0 * self.client_cpu.div_duration_f64(self.elapsed)),
        }
    }
}

impl<'a> Load<'a> {
    pub fn new(broker: &'a dyn Broker, messages: &'a Messages) -> Self {
        Self { broker, messages, manner: Manner::default(), lanes: vec![Lane::default()] }
    }

    /// For the clients that are added from here on.
    pub fn manner(self, manner: Manner) -> Self {
        Self { manner, ..self }
    }

    /// The clients that are added from here on have nothing to do with those before.
    pub fn next_lane(mut self) -> Self {
        if self.lane().connections().next().is_some() {
            self.lanes.push(Lane::default());
        }
        self
    }

    /// Without an address, each message names its own. Without a producer, the run takes what an earlier one sent.
    pub fn producer(mut self, address: Option<&str>) -> Result<Self> {
        let producer = Producer::attach(self.broker.endpoint(), address, self.manner, self.messages.size())?;
        self.lane().producers.push(producer);
        Ok(self)
    }

    pub fn consumers(mut self, links: &[Link]) -> Result<Self> {
        let attach = |link| Consumer::attach(self.broker.endpoint(), link, self.manner);
        self.lane().consumers = links.iter().map(attach).collect::<Result<_>>()?;
        Ok(self)
    }

    /// Consumers that share the messages of the lane's one producer, or else those that an earlier run left.
    pub fn competing(mut self, links: &[Link]) -> Result<Self> {
        self = self.consumers(links)?;
        let has_backlog = self.lane().producers.is_empty();
        if !has_backlog {
            // A consumer joins with its first credit, and keys may move then. So all join before the first message.
            self.lane().consumers.iter_mut().try_for_each(|consumer| consumer.ask(u64::MAX))?;
            await_rest(self.broker)?;
        }
        let by_key = self.messages.group_keys().map(|keys| Sharing::by_key(keys, has_backlog));
        self.lane().sharing = Some(by_key.unwrap_or_else(|| Sharing::free(links.len())));
        Ok(self)
    }

    /// Keeps the producer near its consumers, since a subscription in memory holds only so much.
    pub fn near_consumers(self) -> Self {
        self.coupled(Coupling::Near)
    }

    /// Goes on where earlier runs left a queue, and keeps it as deep as it is.
    pub fn behind(self, sent: u64, taken: u64) -> Self {
        self.coupled(Coupling::Behind { sent, taken })
    }

    /// Takes what earlier runs left in a queue.
    pub fn after(self, taken: u64) -> Self {
        self.coupled(Coupling::Rest { taken })
    }

    fn coupled(mut self, coupling: Coupling) -> Self {
        self.lane().coupling = coupling;
        self
    }

    fn lane(&mut self) -> &mut Lane {
        self.lanes.last_mut().expect("a load starts with a lane")
    }

    /// A run that prepares or checks a measurement.
    pub fn run(self, amount: Amount) -> Result<Outcome> {
        let meter = Meter::start(self.broker.pids())?;
        self.run_with(meter, amount)
    }

    /// A run that the profiler is to see.
    pub fn measure(self, amount: Amount) -> Result<Outcome> {
        let meter = Meter::start_profiled(self.broker)?;
        self.run_with(meter, amount)
    }

    fn run_with(mut self, meter: Meter, amount: Amount) -> Result<Outcome> {
        self.lanes.iter_mut().zip(0..).for_each(|(lane, number)| lane.prepare(number));
        let (started, cpu_before) = (Instant::now(), own_cpu()?);
        with_exact_timers(|| self.drive(amount, started)).with_context(|| self.progress())?;
        let outcome = Outcome {
            elapsed: started.elapsed(),
            client_cpu: own_cpu()? - cpu_before,
            broker_cpu: meter.stop()?,
            messages: self.lanes.iter().map(|lane| lane.messages(amount)).sum(),
            first_lane_messages: self.lanes[0].messages(amount),
            idle_consumers: self
                .lanes
                .iter()
                .flat_map(|lane| &lane.consumers)
                .filter(|each| each.received == 0)
                .count(),
            longest_wait: self.producers().map(|producer| producer.longest_wait).max().unwrap_or_default(),
            confirms: self.producers().find_map(|producer| producer.timings.clone()).unwrap_or_default(),
            deliveries: self.lanes.iter().find_map(|lane| lane.timings.clone()).unwrap_or_default(),
        };
        self.lanes.into_iter().try_for_each(Lane::close)?;
        Ok(outcome)
    }

    fn drive(&mut self, amount: Amount, started: Instant) -> Result<()> {
        loop {
            let (now, mut finished) = (started.elapsed(), true);
            for lane in &mut self.lanes {
                finished &= lane.step(self.messages, amount, now)?;
            }
            if finished {
                return Ok(());
            }

            let alarm = self.producers().filter_map(|producer| producer.alarm(amount, now)).min();
            let at_most = alarm.map(|alarm| alarm.saturating_sub(started.elapsed()));
            let connections: Vec<_> = self.lanes.iter_mut().flat_map(Lane::connections).collect();
            let readable = wait_for_any(&connections.iter().map(|each| &each.stream).collect::<Vec<_>>(), at_most)?;
            for (connection, _) in connections.into_iter().zip(readable).filter(|(_, readable)| *readable) {
                connection.stream.fill()?;
            }
        }
    }

    fn producers(&self) -> impl Iterator<Item = &Producer> {
        self.lanes.iter().flat_map(|lane| &lane.producers)
    }

    fn progress(&self) -> String {
        let (sent, confirmed): (Vec<_>, Vec<_>) = self.producers().map(|each| (each.sent, each.confirmed)).unzip();
        let received: Vec<_> = self.lanes.iter().flat_map(|lane| &lane.consumers).map(|each| each.received).collect();
        format!("after {sent:?} sent, {confirmed:?} confirmed and {received:?} received")
    }
}

/// Linux would wake a steady producer 50 µs late. The setting is put back, since a broker would inherit it.
fn with_exact_timers(work: impl FnOnce() -> Result<()>) -> Result<()> {
    const SLACK: &str = "/proc/self/timerslack_ns";
    let usual = fs::read(SLACK).context("read the timers' slack")?;
    fs::write(SLACK, "1").context("set the timers' slack")?;
    let result = work();
    fs::write(SLACK, usual)?;
    result
}

fn own_cpu() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ThreadCPUTime).try_into()?)
}
