//! A quiet producer beside a busy one, in one group.

use anyhow::{Result, ensure};

use super::Scale;
use super::work::{FLOWING_TIME, Work};
use crate::amqp::Link;
use crate::brokers::{Broker, FLOWING_QUEUE, Launcher};
use crate::load::{Key, Load, Manner, Messages, Outcome};
use crate::machine;
use crate::report::{Goal, Reading, Unit};

const SMALL_BODY_BYTES: usize = 16;
const QUIET_QUEUE: &str = "quiet";
const QUIET_PER_SECOND: u32 = 500;
/// So wide that only the broker's credit holds the busy producer back.
const BUSY_WINDOW: u32 = 1_000_000;
const LEAST_ALLOWANCE_MS: f64 = 10.0;
const ALLOWED_SYNCS: f64 = 5.0;

pub fn quiet_producer(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let sync_ms = machine::sync_ms(&launcher.data_dir)?;
    let allowance_ms = LEAST_ALLOWANCE_MS.max(ALLOWED_SYNCS * sync_ms);
    let mut readings = vec![Reading::new("One sync of the idle disk", Unit::Milliseconds, sync_ms)];
    for (place, queue) in [("another", QUIET_QUEUE), ("the same", FLOWING_QUEUE)] {
        let label = format!("A quiet producer's p99 confirm, a busy one on {place} queue");
        let outcome = both_producers(launcher, queue, scale)?;
        let reading = Reading::new(label, Unit::Milliseconds, outcome.confirms.percentile_ms(99));
        readings.push(reading.against("10 ms or five syncs", allowance_ms).goal(Goal::RatioAtMost(1.0)));
        // A broker could also be fair by being slow.
        readings.push(Reading::new(
            format!("Both producers, the busy one on {place} queue"),
            Unit::PerSecond,
            outcome.rate(),
        ));
    }
    Ok(readings)
}

fn both_producers(launcher: &Launcher, queue: &str, scale: Scale) -> Result<Outcome> {
    let (broker, messages) = (launcher.start()?, Messages::sized(SMALL_BODY_BYTES, true, Key::None));
    Work::default().warm_up(&broker, scale)?;
    let (busy, quiet) = (broker.durable_queue(FLOWING_QUEUE)?, broker.durable_queue(queue)?);
    ensure!(broker.queue(&busy)?["group"] == broker.queue(&quiet)?["group"], "the queues are in different groups");

    let load = Load::new(&broker, &messages).consumers(&[Link::receiver("busy", &busy)])?;
    let mut load =
        load.manner(Manner::window(BUSY_WINDOW)).producer(Some(&busy))?.manner(Manner::steady(QUIET_PER_SECOND));
    if quiet != busy {
        load = load.next_lane().consumers(&[Link::receiver("quiet", &quiet)])?;
    }
    load.producer(Some(&quiet))?.measure(scale.time(FLOWING_TIME))
}
