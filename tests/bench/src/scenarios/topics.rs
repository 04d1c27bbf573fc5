use std::time::Duration;

use anyhow::{Result, ensure};

use super::Scale;
use crate::amqp::Link;
use crate::brokers::{Broker, Launcher, SUBSCRIBERS};
use crate::load::{Amount, Key, Load, Messages, Outcome};
use crate::report::{Goal, Reading, Unit};

const FAN_OUT_TIME: Duration = Duration::from_secs(2);
const STORED_MESSAGES: u64 = 100_000;

fn subscribers(addresses: &[String]) -> impl Iterator<Item = Link> {
    addresses.iter().zip(0..).map(|(address, number)| Link::receiver(format!("subscriber-{number}"), address))
}

pub fn fan_out(broker: &dyn Broker, scale: Scale) -> Result<Vec<Reading>> {
    // Not durable, so that neither broker has to sync.
    let (messages, (topic, sources)) = (Messages::new(false, Key::None), broker.fan_out());
    let load = Load::new(broker, &messages).consumers(&subscribers(&sources).collect::<Vec<_>>())?;
    let outcome = load.producer(Some(&topic))?.near_consumers().measure(scale.time(FAN_OUT_TIME))?;
    let deliveries = Outcome { messages: outcome.messages * sources.len() as u64, ..outcome }.rate();
    let rate = Reading::new(format!("Fan-out to {SUBSCRIBERS} subscribers, deliveries"), Unit::PerSecond, deliveries);
    Ok(vec![rate.goal(Goal::RatioAtLeast(30.0))])
}

pub fn write_once(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let written = |subscriptions| written_per_message(&launcher.start()?, subscriptions, scale.count(STORED_MESSAGES));
    let label = format!("Written per message, {SUBSCRIBERS} durable subscriptions");
    let reading = Reading::new(label, Unit::Bytes, written(SUBSCRIBERS)?).against("with 1", written(1)?);
    // A second copy of the body would nearly double it.
    Ok(vec![reading.goal(Goal::RatioAtMost(1.5))])
}

fn written_per_message(broker: &dyn Broker, subscriptions: usize, count: u64) -> Result<f64> {
    let (messages, (topic, sources)) = (Messages::new(true, Key::None), broker.fan_out());
    let links: Vec<_> = subscribers(&sources).take(subscriptions).map(|link| Link { durable: true, ..link }).collect();
    let load = || Load::new(broker, &messages);
    load().consumers(&links)?.run(Amount::Count(0))?;

    let before = broker.process().written_bytes()?;
    load().producer(Some(&topic))?.run(Amount::Count(count))?;
    let written = broker.process().written_bytes()? - before;
    ensure!(written > 0.0, "the kernel counted no writes: put the data folder on a real disk");

    // The figure means something only if every subscription did get every message.
    load().consumers(&links)?.run(Amount::Count(count))?;
    Ok(written / count as f64)
}
