//! Three pods on one machine.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::Scale;
use super::work::Work;
use crate::amqp::Link;
use crate::brokers::{Broker, FLOWING_QUEUE, Launcher, MEMBERS, Meter, Pods, Signal, WARM_UP_QUEUE};
use crate::load::{Amount, Key, Load, Messages};
use crate::report::{Goal, Reading, Sample, Unit, thousands};

const BEFORE_THE_FAULT: Duration = Duration::from_millis(500);
const AFTER_THE_FAULT: Duration = Duration::from_secs(1);
const IDLE_QUEUES: u64 = 10_000;
const SETTLING_TIME: Duration = Duration::from_secs(5);
const IDLE_TIME: Duration = Duration::from_secs(10);

pub fn through_the_leader(leader: &dyn Broker, scale: Scale) -> Result<Vec<Reading>> {
    Ok(vec![leaders_reading(Work::default().measure(leader, scale)?.rate())])
}

fn leaders_reading(rate: Sample) -> Reading {
    Reading::new(format!("{MEMBERS} members"), Unit::PerSecond, rate).goal(Goal::RatioAtLeast(20.0))
}

pub fn replicated(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let rate = |steps_from_leader: usize| {
        let pods = Pods::start(launcher)?;
        pods.0[0].declare(&[WARM_UP_QUEUE, FLOWING_QUEUE].map(|name| (name.into(), &[][..])))?;
        let leader = pods.leader_of(FLOWING_QUEUE)?;
        let rate = Work::default().measure(&pods.through((leader + steps_from_leader) % MEMBERS), scale)?.rate();
        ensure!(pods.leader_of(FLOWING_QUEUE)? == leader, "the leader changed during the run");
        Ok(rate)
    };
    let (direct, relayed) = (rate(0)?, rate(1)?);
    let other = Reading::new(format!("{MEMBERS} members, through a pod that does not lead"), Unit::PerSecond, relayed);
    Ok(vec![leaders_reading(direct), other.against("the leader", direct).goal(Goal::RatioAtLeast(0.5))])
}

pub fn failover(launcher: &Launcher) -> Result<Vec<Reading>> {
    let reading = |(name, signal, most_ms)| {
        let pause = pause_after(signal, &Pods::start(launcher)?)?.as_secs_f64() * 1000.0;
        let label = format!("Longest wait for a confirm, {name} of the leader");
        Ok(Reading::new(label, Unit::Milliseconds, pause).goal(Goal::Under(most_ms)))
    };
    [("kill -9", Signal::Kill, 2000.0), ("SIGTERM", Signal::Terminate, 200.0)].into_iter().map(reading).collect()
}

/// The worst case: the pod that ends leads both the queue and the topology.
fn pause_after(signal: Signal, pods: &Pods) -> Result<Duration> {
    let names: Vec<_> = (0..MEMBERS).map(|shard| format!("shard-{shard}")).collect();
    let spec = |(shard, name)| json!({ "address": name, "policy": { "shard": shard } });
    pods.0[0].declare_specs(&names.iter().enumerate().map(spec).collect::<Vec<_>>())?;
    let leaders = names.iter().map(|name| pods.leader_of(name)).collect::<Result<Vec<_>>>()?;
    let coordinator = pods.coordinator()?;
    let queue = &names[leaders.iter().position(|&node| node == coordinator).context("a pod leads no queue")?];

    let messages = Messages::new(true, Key::None);
    let load = || Load::new(&pods.0[(coordinator + 1) % MEMBERS], &messages);
    let (producer, victim) = (load().producer(Some(queue))?, pods.0[coordinator].process());
    let outcome = std::thread::scope(|scope| {
        let fault = scope.spawn(|| {
            std::thread::sleep(BEFORE_THE_FAULT);
            victim.signal(signal).map(|()| Instant::now())
        });
        let outcome = producer.run(Amount::For(BEFORE_THE_FAULT + AFTER_THE_FAULT))?;
        let ended = Instant::now();
        ensure!(fault.join().expect("signalling does not panic")? < ended, "the run ended before the fault");
        Ok(outcome)
    })?;
    // The figure means something only if every confirmed message is there, once and in order.
    load().consumers(&[Link::receiver("consumer", queue)])?.run(Amount::Count(outcome.messages))?;
    Ok(outcome.longest_wait)
}

pub fn idle_queues(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let (pods, count) = (Pods::start(launcher)?, scale.count(IDLE_QUEUES));
    pods.0[0].declare(&(0..count).map(|number| (format!("idle-{number}"), &[][..])).collect::<Vec<_>>())?;
    pods.await_rest()?;
    std::thread::sleep(SETTLING_TIME.mul_f64(scale.0));

    let meters = pods.0.iter().map(|pod| Meter::start(pod.pids())).collect::<Result<Vec<_>>>()?;
    let started = Instant::now();
    std::thread::sleep(IDLE_TIME.mul_f64(scale.0));
    let busiest =
        meters.into_iter().map(Meter::stop).collect::<Result<Vec<_>>>()?.into_iter().max().unwrap_or_default();
    let cpu = 100.0 * busiest.div_duration_f64(started.elapsed());
    let memory = pods.0.iter().try_fold(0.0, |most, pod| pod.process().resident_mib().map(|mib| mib.max(most)))?;
    let label = |what| format!("{} idle replicated queues, {what}", thousands(count));
    Ok(vec![
        Reading::new(label("CPU of the busiest pod"), Unit::PercentOfCore, cpu).goal(Goal::Under(2.0)),
        Reading::new(label("memory of the largest pod"), Unit::Mebibytes, memory).goal(Goal::Under(100.0)),
    ])
}
