use std::time::Duration;

use anyhow::Result;

use super::Scale;
use crate::amqp::Link;
use crate::brokers::{BACKLOG_QUEUE, Broker, FLOWING_QUEUE, WARM_UP_QUEUE};
use crate::load::{Amount, Key, Load, Messages};
use crate::table::{Goal, Reading, Unit, thousands};

const IDLE_TIME: Duration = Duration::from_secs(1);
const WARM_UP_MESSAGES: u64 = 10_000;
const FLOWING_TIME: Duration = Duration::from_secs(3);
const BACKLOG_MESSAGES: u64 = 1_000_000;

pub fn idle(broker: &dyn Broker, _: Scale) -> Result<Vec<Reading>> {
    std::thread::sleep(IDLE_TIME);
    Ok(vec![Reading::new("Idle memory", Unit::Mebibytes, broker.process().resident_mib()?).goal(Goal::Under(30.0))])
}

pub fn flowing(broker: &dyn Broker, scale: Scale) -> Result<Vec<Reading>> {
    let messages = Messages::new(true, Key::None);
    let run = |name, amount| {
        let queue = broker.durable_queue(name)?;
        let load = Load::new(broker.endpoint(), &messages).consumers(&[Link::receiver("consumer", &queue)])?;
        load.producer(Some(&queue))?.run(amount)
    };
    run(WARM_UP_QUEUE, Amount::Count(scale.count(WARM_UP_MESSAGES)))?;
    let outcome = run(FLOWING_QUEUE, scale.time(FLOWING_TIME))?;
    let rate = Reading::new("Durable queue, 1 producer and 1 consumer", Unit::PerSecond, outcome.per_second());
    let generator = Reading::new("Generator's CPU, durable queue", Unit::PercentOfCore, outcome.own_cpu_percent());
    Ok(vec![rate.goal(Goal::RatioAtLeast(10.0)), generator])
}

pub fn backlog(broker: &dyn Broker, scale: Scale) -> Result<Vec<Reading>> {
    let (messages, count) = (Messages::new(true, Key::None), scale.count(BACKLOG_MESSAGES));
    let (queue, load) = (broker.durable_queue(BACKLOG_QUEUE)?, || Load::new(broker.endpoint(), &messages));
    let peak =
        broker.process().peak_mib_during(|| load().producer(Some(&queue))?.run(Amount::Count(count)).map(drop))?;
    let drained = load().consumers(&[Link::receiver("consumer", &queue)])?.run(Amount::Count(count))?;
    let count = thousands(count);
    Ok(vec![
        Reading::new(format!("Peak memory, queueing {count} messages"), Unit::Mebibytes, peak).goal(Goal::Under(100.0)),
        Reading::new(format!("Draining {count} messages"), Unit::PerSecond, drained.per_second()),
    ])
}
