//! CPU for a message, where it once grew with something that it should not depend on.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use super::Scale;
use crate::amqp::{Binding, Client, Link, code};
use crate::brokers::{BACKLOG_QUEUE, Broker, FLOWING_QUEUE, Launcher, MEMBERS, Meter, Pods, await_rest};
use crate::load::{Amount, Key, Load, Manner, Messages};
use crate::report::{Goal, Reading, Unit, thousands};

const FEW_SELECTORS: u64 = 10;
const MANY_SELECTORS: u64 = 1000;
const REPLIES: u64 = 500;
const TRICKLED_MESSAGES: u64 = 8000;
const IN_PROPORTION: Goal = Goal::RatioAtMost(3.0);

pub fn selectors(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let (many, replies) = (scale.count(MANY_SELECTORS), scale.count(REPLIES));
    let (few_us, many_us) = (reply_cost_us(launcher, FEW_SELECTORS, replies)?, reply_cost_us(launcher, many, replies)?);
    let label = format!("CPU for a message beside {} waiting selectors", thousands(many));
    Ok(vec![
        Reading::new(label, Unit::Microseconds, many_us)
            .against(format!("beside {FEW_SELECTORS}"), few_us)
            .goal(IN_PROPORTION),
    ])
}

/// As JMS requesters do on a shared queue, each connection waits for its own correlation id.
fn reply_cost_us(launcher: &Launcher, requesters: u64, replies: u64) -> Result<f64> {
    let correlation_id = |number| format!("request-{number}");
    let (broker, messages) = (launcher.start()?, Messages::new(true, Key::Correlation(correlation_id)));
    let queue = broker.durable_queue(FLOWING_QUEUE)?;
    let wait = |number| {
        let mut client = Client::open(broker.endpoint(), &format!("requester-{number}"))?;
        let binding = Some(Binding::Selector(format!("JMSCorrelationID = '{}'", correlation_id(number))));
        let link = client.attach(&Link { binding, ..Link::receiver("replies", &queue) })?;
        client.ask(&link).map(|()| (client, link))
    };
    let mut waiting = (0..requesters).map(wait).collect::<Result<Vec<_>>>()?;
    let mut replier = Client::open(broker.endpoint(), "replier")?;
    let sender = replier.attach(&Link::sender(Some(&queue)))?;
    await_rest(&broker)?;

    let meter = Meter::start_profiled(&broker)?;
    for number in (0..requesters).cycle().take(replies as usize) {
        replier.send(&sender, &messages.get(number))?;
        let (client, link) = &mut waiting[number as usize];
        messages.check(number, &client.take(link, code::ACCEPTED)?)?;
        client.ask(link)?;
    }
    Ok(each_us(meter.stop()?, replies))
}

pub fn remote_drain(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let (pods, count, messages) =
        (Pods::start(launcher)?, scale.count(TRICKLED_MESSAGES), Messages::new(true, Key::None));
    pods.await_rest()?;
    pods.0[0].declare_specs(&[json!({ "address": BACKLOG_QUEUE, "policy": { "initialMemberCount": 1 } })])?;
    let cost_us = |steps_from_leader: usize| -> Result<f64> {
        let trickle = Load::new(&pods.0[0], &messages).manner(Manner::window(1));
        trickle.producer(Some(BACKLOG_QUEUE))?.run(Amount::Count(count))?;
        let queue = pods.0[0].queue(BACKLOG_QUEUE)?;
        let leader = queue["leader"].as_str().and_then(|name| name.strip_prefix("moorline-")?.parse::<usize>().ok());
        let through = pods.through((leader.context("the queue has no leader")? + steps_from_leader) % MEMBERS);
        await_rest(&through)?;
        let drain = Load::new(&through, &messages).consumers(&[Link::receiver("consumer", BACKLOG_QUEUE)])?;
        Ok(each_us(drain.measure(Amount::Count(count))?.broker_cpu, count))
    };
    let (direct_us, relayed_us) = (cost_us(0)?, cost_us(1)?);
    let label = "CPU for a trickled message, drained through a pod with no copy";
    Ok(vec![
        Reading::new(label, Unit::Microseconds, relayed_us).against("on the leader", direct_us).goal(IN_PROPORTION),
    ])
}

fn each_us(cpu: Duration, messages: u64) -> f64 {
    cpu.as_secs_f64() * 1e6 / messages as f64
}
