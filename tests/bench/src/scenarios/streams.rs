//! Publishing to a stream, and reading it again.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;

use super::Scale;
use super::work::{FLOWING_TIME, WARM_UP_TIME};
use crate::amqp::{Link, Start};
use crate::brokers::{Broker, Launcher, await_rest, evict_from_page_cache};
use crate::load::{Amount, Key, Load, Manner, Messages, Outcome};
use crate::report::{Goal, Reading, Unit, thousands};

pub const STREAM: &str = "events";
pub const MEMORY_GOAL: Goal = Goal::Under(64.0);
const WARM_UP_STREAM: &str = "warm-up-events";
const READERS: u64 = 10;
/// Each of several readers takes one part in this many of the stream, so that RabbitMQ's turn stays short.
const SHARED_PARTS: u64 = 4;
const TRICKLING_TIME: Duration = Duration::from_secs(40);

pub fn publish_and_read(broker: &dyn Broker, scale: Scale) -> Result<Vec<Reading>> {
    let messages = Messages::new(true, Key::None);
    let load = || Load::new(broker, &messages);
    let warm_up = broker.stream(WARM_UP_STREAM)?;
    let reader = [Link::reader("warm-up", &warm_up, Start::First)];
    load().consumers(&reader)?.producer(Some(&warm_up))?.run(scale.time(WARM_UP_TIME))?;

    let stream = broker.stream(STREAM)?;
    let published = load().producer(Some(&stream))?.measure(scale.time(FLOWING_TIME))?;
    let from_disk = |readers: u64| {
        await_rest(broker)?;
        evict_from_page_cache(broker)?;
        let link = |number| Link::reader(format!("reader-{number}"), &stream, Start::First);
        load().consumers(&(0..readers).map(link).collect::<Vec<_>>())
    };
    // Its credit goes beyond the end, so a message too many is noticed.
    let one = from_disk(1)?.measure(Amount::Count(published.messages))?;
    let each = published.messages.div_ceil(SHARED_PARTS);
    let several = from_disk(READERS)?.behind(0, 0).measure(Amount::Count(each))?;
    let several = Outcome { messages: each * READERS, ..several };

    let rate = |label: &str, outcome: &Outcome, times| {
        Reading::new(label, Unit::PerSecond, outcome.rate()).goal(Goal::RatioAtLeast(times))
    };
    Ok(vec![
        rate("Publishing to a stream", &published, 10.0),
        rate("One reader, from the disk", &one, 10.0),
        rate(&format!("{READERS} readers, deliveries"), &several, 20.0),
    ])
}

/// A lone producer that waits for each confirm gives every message a log entry of its own.
pub fn trickled(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let (broker, messages) = (launcher.start()?, Messages::new(true, Key::None));
    let (stream, empty_mib) = (broker.stream(STREAM)?, broker.process().resident_mib()?);
    let trickle = Load::new(&broker, &messages).manner(Manner::window(1)).producer(Some(&stream))?;
    let count = trickle.measure(scale.time(TRICKLING_TIME))?.messages;
    let publishing_mib = broker.process().peak_mib()?;

    let (broker, _) = launcher.restart_after_kill(broker)?;
    read(&broker, &messages, 0..count)?;
    let memory = |when: &str, mib: f64| {
        let label = format!("{} kept, one to an entry: peak memory {when}", thousands(count));
        Reading::new(label, Unit::Mebibytes, mib).against("empty", empty_mib).goal(MEMORY_GOAL)
    };
    Ok(vec![memory("while publishing", publishing_mib), memory("after a restart", broker.process().peak_mib()?)])
}

/// Reads and checks the messages of `STREAM` that have these offsets, which are also their numbers.
pub fn read(broker: &dyn Broker, messages: &Messages, offsets: Range<u64>) -> Result<()> {
    let reader = [Link::reader("reader", STREAM, Start::Offset(offsets.start))];
    let load = Load::new(broker, messages).consumers(&reader)?.behind(0, offsets.start);
    load.run(Amount::Count(offsets.end - offsets.start)).map(drop)
}
