//! Messages that stay in a queue while others flow past them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};

use super::Scale;
use super::work::Work;
use crate::amqp::{Connection, Link};
use crate::brokers::{Broker, FLOWING_QUEUE, Launcher, Moorline};
use crate::load::{Amount, Key, Load, Messages, Times};
use crate::report::{Goal, Reading, Sample, Unit, thousands};

const BYSTANDERS: u64 = 1_000_000;
const FLOWING_TIME: Duration = Duration::from_secs(2);
const HOUR_MS: u64 = 3_600_000;
/// What queueing the bystanders is first given, before they start to expire.
const FIRST_ALLOWANCE: Duration = Duration::from_secs(4);

const PASSING_BYTES: u64 = 5_000_000_000;
const PASSING_BODY_BYTES: usize = 4000;
/// Between the parts, the holder has to show that it is alive.
const PASSING_PARTS: u64 = 20;

/// Each is due at a time of its own, so that no two can share an entry in a schedule.
pub fn delayed(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let (broker, count) = (launcher.start()?, scale.count(BYSTANDERS));
    fill(&broker, count, Times { first_due_ms: unix_ms()? + HOUR_MS, expiries: None })?;
    let rate = flow(&broker, scale)?;
    ensure!(depth(&broker)? == count, "some of the delayed messages have gone");
    compare("delayed", rate, launcher, scale)
}

/// They are delayed as well, or the flow's consumer would take them. They expire evenly while it runs.
pub fn expiring(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let (count, span) = (scale.count(BYSTANDERS), FLOWING_TIME.mul_f64(scale.0));
    for allowance in [1, 3, 9].map(|factor| FIRST_ALLOWANCE.mul_f64(scale.0.max(0.25)) * factor) {
        let (broker, now_ms) = (launcher.start()?, unix_ms()?);
        let first_expiry_ms = now_ms + allowance.as_millis() as u64;
        let expiries = Some((first_expiry_ms, span.as_secs_f64() * 1000.0 / count as f64));
        fill(&broker, count, Times { first_due_ms: now_ms + HOUR_MS, expiries })?;
        let (queued, spare_ms) = (depth(&broker)?, first_expiry_ms.checked_sub(unix_ms()?));
        let Some(spare_ms) = spare_ms else { continue };
        ensure!(queued == count, "only {queued} messages are waiting to expire");
        std::thread::sleep(Duration::from_millis(spare_ms));
        let rate = flow(&broker, scale)?;
        // Putting the work off until the flow has ended would flatter the rate.
        let left = depth(&broker)?;
        ensure!(left <= count / 10 || !scale.is_full(), "{left} messages had not expired when the flow ended");
        return compare("expiring", rate, launcher, scale);
    }
    bail!("the messages began to expire before they were all queued")
}

pub fn straggler(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let (broker, messages) = (launcher.start()?, Messages::sized(PASSING_BODY_BYTES, true, Key::None));
    let (queue, load) = (broker.durable_queue(FLOWING_QUEUE)?, || Load::new(&broker, &messages));
    let consumer = [Link::receiver("consumer", &queue)];
    load().producer(Some(&queue))?.run(Amount::Count(1))?;
    let mut holder = Connection::open(broker.endpoint(), "holder")?;
    holder.listen(&Link::receiver("holder", &queue))?;
    holder.await_message()?;

    let part = scale.count(PASSING_BYTES / PASSING_BODY_BYTES as u64 / PASSING_PARTS);
    for _ in 0..PASSING_PARTS {
        load().consumers(&consumer)?.producer(Some(&queue))?.near_consumers().run(Amount::Count(part))?;
        holder.keep_alive()?;
    }
    let megabytes = broker.disk_bytes()? as f64 / 1e6;
    // The figure means something only if the old message is still there.
    holder.close()?;
    load().consumers(&consumer)?.run(Amount::Count(1))?;
    let gigabytes = (part * PASSING_PARTS * PASSING_BODY_BYTES as u64) as f64 / 1e9;
    let label = format!("Data folder after {gigabytes:.2} GB passed one unacknowledged message");
    Ok(vec![Reading::new(label, Unit::Megabytes, megabytes).goal(Goal::Under(500.0))])
}

fn fill(broker: &Moorline, count: u64, times: Times) -> Result<()> {
    let (queue, messages) = (broker.durable_queue(FLOWING_QUEUE)?, Messages::timed(times));
    Load::new(broker, &messages).producer(Some(&queue))?.run(Amount::Count(count)).map(drop)
}

fn flow(broker: &Moorline, scale: Scale) -> Result<Sample> {
    Ok(Work::default()
        .load(broker, &Messages::new(true, Key::None), FLOWING_QUEUE)?
        .measure(scale.time(FLOWING_TIME))?
        .rate())
}

fn compare(what: &str, rate: Sample, launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let alone = launcher.start()?;
    Work::default().warm_up(&alone, scale)?;
    let label = format!("Flowing past {} {what} messages", thousands(scale.count(BYSTANDERS)));
    let reading = Reading::new(label, Unit::PerSecond, rate).against("past none", flow(&alone, scale)?);
    Ok(vec![reading.goal(Goal::RatioAtLeast(0.8))])
}

fn depth(broker: &Moorline) -> Result<u64> {
    broker.queue(FLOWING_QUEUE)?["messages"].as_u64().context("the admin API gave no count of messages")
}

fn unix_ms() -> Result<u64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as u64)
}
