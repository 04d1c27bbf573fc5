//! A broker that holds much, against one that holds little.

use anyhow::Result;

use super::Scale;
use super::work::{FLOWING_TIME, Work};
use crate::amqp::Link;
use crate::brokers::{BACKLOG_QUEUE, Broker, FLOWING_QUEUE, Launcher, Moorline, await_rest};
use crate::load::{Amount, Key, Load, Manner, Messages};
use crate::report::{Goal, Reading, Unit, thousands};

const DEEP_MESSAGES: u64 = 10_000_000;
const DECLARED_QUEUES: u64 = 100_000;
const WITHIN_A_FIFTH: Goal = Goal::RatioAtLeast(0.8);

const TRICKLED_MESSAGES: u64 = 256_000;
const TRICKLING_PRODUCERS: u64 = 64;
/// More than the log's cache holds.
const BALLAST_MESSAGES: u64 = 10_000;
const BALLAST_BODY_BYTES: usize = 4000;
const BALLAST_WINDOW: u32 = 100;

pub fn deep_queue(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let (broker, depth) = (launcher.start()?, scale.count(DEEP_MESSAGES));
    let (messages, consumer) = (Messages::new(true, Key::None), [Link::receiver("consumer", FLOWING_QUEUE)]);
    let empty = Work::default().measure(&broker, scale)?.rate();
    Load::new(&broker, &messages).producer(Some(FLOWING_QUEUE))?.measure(Amount::Count(depth))?;
    let filling_mib = broker.process().peak_mib()?;

    // At once, so that the broker has had no quiet moment in which to prepare.
    let (broker, restarted) = launcher.restart_after_kill(broker)?;
    let load = || Load::new(&broker, &messages).consumers(&consumer);
    load()?.producer(Some(FLOWING_QUEUE))?.behind(depth, 0).run(Amount::Count(1))?;
    let restart_ms = restarted.elapsed().as_secs_f64() * 1000.0;

    let deep = load()?.producer(Some(FLOWING_QUEUE))?.behind(depth + 1, 1).measure(scale.time(FLOWING_TIME))?;
    // The figures mean something only if every message is still there.
    load()?.after(1 + deep.messages).run(Amount::Count(depth))?;
    let peak_mib = filling_mib.max(broker.process().peak_mib()?);
    let label = |what| format!("{} queued, {what}", thousands(depth));
    Ok(vec![
        Reading::new(label("peak memory"), Unit::Mebibytes, peak_mib).goal(Goal::Under(256.0)),
        Reading::new(label("through that queue"), Unit::PerSecond, deep.rate())
            .against("empty", empty)
            .goal(WITHIN_A_FIFTH),
        Reading::new(label("serving after kill -9"), Unit::Milliseconds, restart_ms).goal(Goal::Under(3000.0)),
    ])
}

pub fn many_queues(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let (broker, count) = (launcher.start()?, scale.count(DECLARED_QUEUES));
    let alone = Work::default().measure(&broker, scale)?.rate();
    broker.declare(&(0..count).map(|number| (format!("idle-{number}"), &[][..])).collect::<Vec<_>>())?;
    await_rest(&broker)?;
    let among = Work::default().measure(&broker, scale)?.rate();
    let label = format!("One busy queue beside {} idle ones", thousands(count));
    Ok(vec![Reading::new(label, Unit::PerSecond, among).against("alone", alone).goal(WITHIN_A_FIFTH)])
}

pub fn trickled_backlog(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let each = scale.count(TRICKLED_MESSAGES / TRICKLING_PRODUCERS);
    let count = each * TRICKLING_PRODUCERS;
    let trickled = bytes_per_message(&launcher.start()?, TRICKLING_PRODUCERS, Manner::window(1), each, scale)?;
    let batched = bytes_per_message(&launcher.start()?, 1, Manner::default(), count, scale)?;
    let label = format!("Memory for each of {} queued with window 1", thousands(count));
    Ok(vec![Reading::new(label, Unit::Bytes, trickled).against("in batches", batched)])
}

/// Each producer has its own queue. With a window of 1, no two messages of a queue then share a sync.
fn bytes_per_message(broker: &Moorline, producers: u64, manner: Manner, each: u64, scale: Scale) -> Result<f64> {
    // The log's cache is filled first, or its growth would be counted as the messages'.
    let (ballast, queue) = (Messages::sized(BALLAST_BODY_BYTES, true, Key::None), broker.durable_queue(BACKLOG_QUEUE)?);
    let load = || Load::new(broker, &ballast).manner(Manner::window(BALLAST_WINDOW));
    let ballast_amount = Amount::Count(scale.count(BALLAST_MESSAGES));
    load().producer(Some(&queue))?.run(ballast_amount)?;

    let messages = Messages::new(true, Key::None);
    let queues = (0..producers).map(|number| broker.durable_queue(&format!("trickled-{number}")));
    let queues = queues.collect::<Result<Vec<_>>>()?;
    let filling = Load::new(broker, &messages).manner(manner);
    let filling = queues.iter().try_fold(filling, |load, queue| load.next_lane().producer(Some(queue)))?;
    let before_mib = broker.process().resident_mib()?;
    let peak_mib = broker.process().peak_mib_during(|| filling.measure(Amount::Count(each)).map(drop))?;

    let mut draining = Load::new(broker, &messages);
    for queue in &queues {
        draining = draining.next_lane().consumers(&[Link::receiver(queue, queue)])?;
    }
    draining.run(Amount::Count(each))?;
    load().consumers(&[Link::receiver("consumer", &queue)])?.run(ballast_amount)?;
    Ok((peak_mib - before_mib).max(0.0) * f64::from(1 << 20) / (producers * each) as f64)
}
