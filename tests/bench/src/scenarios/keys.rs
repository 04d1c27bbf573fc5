//! What groups and deduplication cost, in rate and in memory.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::Scale;
use super::work::{FLOWING_TIME, WARM_UP_TIME, Work};
use crate::amqp::Link;
use crate::brokers::{Broker, FLOWING_QUEUE, Launcher, Moorline, WARM_UP_QUEUE};
use crate::limits::MEMORY_LIMIT_MIB;
use crate::load::{Amount, Key, Label, Load, Messages, Outcome};
use crate::report::{Goal, Reading, Unit, thousands};

const CONSUMERS: usize = 8;
const FLOWING_KEYS: u64 = 10_000;
const DEEP_MESSAGES: u64 = 10_000_000;
const DEEP_KEYS: u64 = 1_000_000;
/// Longer than any run, so that no id is forgotten.
const WINDOW_MS: u64 = 3_600_000;
/// How many of the oldest messages are sent again, to show that the window holds their ids.
const REPEATED_MESSAGES: u64 = 100_000;
const IDS: [(&str, Label); 2] = [("counted ids", Label::CountedIds), ("random UUIDs", Label::RandomIds)];

/// With an earlier binary, each is measured both first and last, so that a drift of the machine favours neither.
pub fn plain(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let reading = |outcome: Outcome| Reading::new("No keys, 1 consumer", Unit::PerSecond, outcome.rate());
    let first = plain_flow(launcher, scale)?;
    let Some(earlier) = launcher.of_earlier_binary() else { return Ok(vec![reading(first)]) };
    let baseline = plain_flow(&earlier, scale)?.and(&plain_flow(&earlier, scale)?);
    let both = first.and(&plain_flow(launcher, scale)?);
    Ok(vec![reading(both).against("an earlier binary", baseline.rate()).goal(Goal::RatioAtLeast(0.95))])
}

pub fn competing(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let shared = shared_flow(&launcher.start()?, &Messages::new(true, Key::None), scale)?;
    Ok(vec![against_plain(format!("No keys, {CONSUMERS} consumers"), &shared, launcher, scale)?])
}

pub fn groups(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let grouped = shared_flow(&launcher.start()?, &Messages::labelled(Label::GroupKeys(FLOWING_KEYS)), scale)?;
    let label = format!("{} keys, {CONSUMERS} consumers", thousands(FLOWING_KEYS));
    Ok(vec![against_plain(label, &grouped, launcher, scale)?.goal(Goal::RatioAtLeast(0.5))])
}

pub fn deduplication(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let reading = |(name, ids)| {
        let deduplicated = deduplicated_flow(&launcher.start()?, &Messages::labelled(ids), scale)?;
        let reading = against_plain(format!("Deduplication, {name}"), &deduplicated, launcher, scale)?;
        Ok(reading.goal(Goal::RatioAtLeast(0.5)))
    };
    IDS.into_iter().map(reading).collect()
}

pub fn many_keys(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let (count, keys) = (scale.count(DEEP_MESSAGES), scale.count(DEEP_KEYS));
    let (broker, messages) = (launcher.start()?, Messages::labelled(Label::GroupKeys(keys)));
    declare(&broker, FLOWING_QUEUE, json!({ "accessType": "NonExclusive" }))?;
    Load::new(&broker, &messages).producer(Some(FLOWING_QUEUE))?.measure(Amount::Count(count))?;
    let subject = format!("{} queued over {} keys", thousands(count), thousands(keys));
    peaks(&subject, launcher, broker, |broker| {
        Load::new(broker, &messages).competing(&consumers(FLOWING_QUEUE))?.measure(Amount::Count(count)).map(drop)
    })
}

pub fn many_ids(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let (count, mut readings) = (scale.count(DEEP_MESSAGES), Vec::new());
    for (name, ids) in IDS {
        let (broker, messages) = (launcher.start()?, Messages::labelled(ids));
        declare(&broker, FLOWING_QUEUE, deduplicating())?;
        one_to_one(&broker, &messages, FLOWING_QUEUE)?.near_consumers().measure(Amount::Count(count))?;
        broker.await_depth(FLOWING_QUEUE, 0)?;
        let subject = format!("A window of {} {name}", thousands(count));
        readings.extend(peaks(&subject, launcher, broker, |broker| check_window(broker, &messages, count))?);
    }
    Ok(readings)
}

fn plain_flow(launcher: &Launcher, scale: Scale) -> Result<Outcome> {
    Work::default().measure(&launcher.start()?, scale)
}

fn against_plain(label: String, outcome: &Outcome, launcher: &Launcher, scale: Scale) -> Result<Reading> {
    let plain = plain_flow(launcher, scale)?.rate();
    Ok(Reading::new(label, Unit::PerSecond, outcome.rate()).against("no keys, 1 consumer", plain))
}

fn shared_flow(broker: &Moorline, messages: &Messages, scale: Scale) -> Result<Outcome> {
    let load = |queue| {
        declare(broker, queue, json!({ "accessType": "NonExclusive" }))?;
        Load::new(broker, messages).producer(Some(queue))?.competing(&consumers(queue))
    };
    load(WARM_UP_QUEUE)?.run(scale.time(WARM_UP_TIME))?;
    let outcome = load(FLOWING_QUEUE)?.measure(scale.time(FLOWING_TIME))?;
    ensure!(outcome.idle_consumers == 0, "{} of the consumers got no message", outcome.idle_consumers);
    Ok(outcome)
}

fn deduplicated_flow(broker: &Moorline, messages: &Messages, scale: Scale) -> Result<Outcome> {
    [WARM_UP_QUEUE, FLOWING_QUEUE].into_iter().try_for_each(|queue| declare(broker, queue, deduplicating()))?;
    one_to_one(broker, messages, WARM_UP_QUEUE)?.run(scale.time(WARM_UP_TIME))?;
    let outcome = one_to_one(broker, messages, FLOWING_QUEUE)?.measure(scale.time(FLOWING_TIME))?;
    check_window(broker, messages, outcome.messages).map(|()| outcome)
}

/// Repeats the oldest of the `sent` messages and then sends a new one, which must be the next to arrive.
fn check_window(broker: &Moorline, messages: &Messages, sent: u64) -> Result<()> {
    Load::new(broker, messages).producer(Some(FLOWING_QUEUE))?.run(Amount::Count(sent.min(REPEATED_MESSAGES)))?;
    one_to_one(broker, messages, FLOWING_QUEUE)?.behind(sent, sent).run(Amount::Count(1)).map(drop)
}

/// The peak of memory so far, and that of a broker which takes over after kill -9 and passes `check`.
fn peaks(
    subject: &str,
    launcher: &Launcher,
    broker: Moorline,
    check: impl FnOnce(&Moorline) -> Result<()>,
) -> Result<Vec<Reading>> {
    let reading = |what, broker: &Moorline| {
        let reading = Reading::new(format!("{subject}: {what}"), Unit::Mebibytes, broker.process().peak_mib()?);
        anyhow::Ok(reading.goal(Goal::Under(MEMORY_LIMIT_MIB as f64)))
    };
    let filled = reading("peak memory", &broker)?;
    let (broker, _) = launcher.restart_after_kill(broker)?;
    check(&broker)?;
    Ok(vec![filled, reading("peak after a restart", &broker)?])
}

fn one_to_one<'a>(broker: &'a Moorline, messages: &'a Messages, queue: &str) -> Result<Load<'a>> {
    Load::new(broker, messages).consumers(&[Link::receiver("consumer", queue)])?.producer(Some(queue))
}

fn consumers(queue: &str) -> Vec<Link> {
    (0..CONSUMERS).map(|number| Link::receiver(format!("consumer-{number}"), queue)).collect()
}

fn deduplicating() -> Value {
    json!({ "deduplication": { "windowMs": WINDOW_MS } })
}

fn declare(broker: &Moorline, queue: &str, policy: Value) -> Result<()> {
    broker.declare_specs(&[json!({ "address": queue, "policy": policy })])
}
