//! Durable queues over AMQP 0-9-1, with confirms and acknowledgements.

use anyhow::{Result, ensure};

use super::Scale;
use super::work::{FLOWING_TIME, WARM_UP_TIME};
use crate::amqp091::QueueType;
use crate::brokers::{Broker, FLOWING_QUEUE, Launcher, MEMBERS, Meter, Pods, WARM_UP_QUEUE};
use crate::load::amqp091::Flow;
use crate::report::{Goal, Reading, Unit};

pub fn quorum(broker: &dyn Broker, scale: Scale) -> Result<Vec<Reading>> {
    rate("Quorum queue, 1 member", 20.0, QueueType::Quorum, broker, scale)
}

pub fn classic(broker: &dyn Broker, scale: Scale) -> Result<Vec<Reading>> {
    rate("Durable classic queue", 10.0, QueueType::Classic, broker, scale)
}

pub fn through_the_leader(leader: &dyn Broker, scale: Scale) -> Result<Vec<Reading>> {
    rate(&format!("Quorum queue, {MEMBERS} members"), 20.0, QueueType::Quorum, leader, scale)
}

pub fn replicated(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let pods = Pods::start(launcher)?;
    for name in [WARM_UP_QUEUE, FLOWING_QUEUE] {
        pods.0[0].amqp091_queue(name, QueueType::Quorum)?;
    }
    let leader = pods.leader_of(FLOWING_QUEUE)?;
    let readings = through_the_leader(&pods.through(leader), scale)?;
    ensure!(pods.leader_of(FLOWING_QUEUE)? == leader, "the leader changed during the run");
    Ok(readings)
}

fn rate(label: &str, times: f64, queue_type: QueueType, broker: &dyn Broker, scale: Scale) -> Result<Vec<Reading>> {
    let flow = |name| Flow::new(broker.endpoint(), &broker.amqp091_queue(name, queue_type)?);
    flow(WARM_UP_QUEUE)?.run(Meter::start(broker.pids())?, WARM_UP_TIME.mul_f64(scale.0))?;
    let outcome = flow(FLOWING_QUEUE)?.run(Meter::start_profiled(broker)?, FLOWING_TIME.mul_f64(scale.0))?;
    Ok(vec![Reading::new(label, Unit::PerSecond, outcome.rate()).goal(Goal::RatioAtLeast(times))])
}
