//! Durable queues on one node, as either broker has them.

use std::time::Duration;

use anyhow::Result;

use super::Scale;
use super::work::Work;
use crate::amqp::Link;
use crate::brokers::{BACKLOG_QUEUE, Broker, FLOWING_QUEUE, Launcher};
use crate::load::{Amount, Key, Load, Manner, Messages};
use crate::report::{Goal, Reading, Sample, Unit, thousands};

const IDLE_TIME: Duration = Duration::from_secs(1);
const BACKLOG_MESSAGES: u64 = 1_000_000;
const STEADY_PER_SECOND: u32 = 10_000;
const STEADY_TIME: Duration = Duration::from_secs(3);

pub fn idle(broker: &dyn Broker, _: Scale) -> Result<Vec<Reading>> {
    Ok(vec![idle_memory("Memory, idle", broker)?])
}

/// Most of an idle broker's memory is the code that it has run, and reading manifests runs more.
pub fn idle_with_and_without_manifests(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let mut readings = idle(&launcher.start()?, scale)?;
    readings.push(idle_memory("Memory, idle, after reading manifests", &launcher.start_with_profile(FLOWING_QUEUE)?)?);
    Ok(readings)
}

fn idle_memory(label: &str, broker: &dyn Broker) -> Result<Reading> {
    std::thread::sleep(IDLE_TIME);
    Ok(Reading::new(label, Unit::Mebibytes, broker.process().resident_mib()?).goal(Goal::Under(20.0)))
}

pub fn one(broker: &dyn Broker, scale: Scale) -> Result<Vec<Reading>> {
    rate("1 member", 25.0, Work::default(), broker, scale)
}

pub fn sixteen(broker: &dyn Broker, scale: Scale) -> Result<Vec<Reading>> {
    let work = Work { queues: 16, manner: Manner::window(1000), ..Work::default() };
    rate("16 queues, window 1,000", 20.0, work, broker, scale)
}

pub fn medium_bodies(broker: &dyn Broker, scale: Scale) -> Result<Vec<Reading>> {
    rate("1 KiB", 8.0, Work { body_bytes: 1 << 10, ..Work::default() }, broker, scale)
}

pub fn large_bodies(broker: &dyn Broker, scale: Scale) -> Result<Vec<Reading>> {
    let work = Work { body_bytes: 64 << 10, manner: Manner::window(100), ..Work::default() };
    rate("64 KiB, window 100", 1.5, work, broker, scale)
}

pub fn window_of_one(broker: &dyn Broker, scale: Scale) -> Result<Vec<Reading>> {
    rate("Window 1", 2.0, Work { manner: Manner::window(1), ..Work::default() }, broker, scale)
}

fn rate(label: &str, times: f64, work: Work, broker: &dyn Broker, scale: Scale) -> Result<Vec<Reading>> {
    let rate = work.measure(broker, scale)?.rate();
    Ok(vec![Reading::new(label, Unit::PerSecond, rate).goal(Goal::RatioAtLeast(times))])
}

pub fn latency(broker: &dyn Broker, scale: Scale) -> Result<Vec<Reading>> {
    let work = Work { manner: Manner::steady(STEADY_PER_SECOND), time: STEADY_TIME, ..Work::default() };
    let outcome = work.measure(broker, scale)?;
    let label = |which| format!("Latency at {}/s, {which}", thousands(STEADY_PER_SECOND.into()));
    let median = Sample { value: outcome.deliveries.percentile_ms(50), ..outcome.rate() };
    Ok(vec![
        Reading::new(label("median"), Unit::Milliseconds, median).goal(Goal::RatioAtMost(1.0 / 3.0)),
        Reading::new(label("p99"), Unit::Milliseconds, outcome.deliveries.percentile_ms(99))
            .goal(Goal::RatioAtMost(1.0)),
    ])
}

pub fn backlog(broker: &dyn Broker, scale: Scale) -> Result<Vec<Reading>> {
    let (messages, count) = (Messages::new(true, Key::None), scale.count(BACKLOG_MESSAGES));
    let (queue, load) = (broker.durable_queue(BACKLOG_QUEUE)?, || Load::new(broker, &messages));
    let fill = || load().producer(Some(&queue))?.measure(Amount::Count(count)).map(drop);
    let peak = broker.process().peak_mib_during(fill)?;
    let drained = load().consumers(&[Link::receiver("consumer", &queue)])?.measure(Amount::Count(count))?.rate();
    let count = thousands(count);
    Ok(vec![
        Reading::new(format!("Draining a backlog of {count}"), Unit::PerSecond, drained).goal(Goal::RatioAtLeast(20.0)),
        Reading::new(format!("Peak memory, {count} queued"), Unit::Mebibytes, peak).goal(Goal::Under(64.0)),
    ])
}
