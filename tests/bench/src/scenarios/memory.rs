//! Backlogs and loads whose memory has to follow the limit, and not their size.

use anyhow::{Result, ensure};
use serde_json::json;

use super::Scale;
use super::trial::Trial;
use crate::amqp::{Binding, Link};
use crate::brokers::{BACKLOG_QUEUE, Broker, Launcher, Moorline, append_single_entries, await_rest};
use crate::load::{Amount, Key, Load, Manner, Messages};
use crate::report::{Reading, thousands};

const DEEP_MESSAGES: u64 = 10_000_000;
const SMALL_BODY_BYTES: usize = 16;
const PRIORITIES: u64 = 10;
/// How many messages are taken and checked, to show that a backlog is intact.
const SAMPLE_MESSAGES: u64 = 100_000;
/// Somewhat more than a broker writes between two snapshots.
const ENTRIES_PER_START: u64 = 400_000;
const SUBSCRIBERS: u64 = 2000;
const SUBSCRIBED_MESSAGES: u64 = 100_000;
const DECLARED_QUEUES: u64 = 100_000;
const WORKER_THREADS: u32 = 64;
const LARGE_QUEUES: u64 = 48;
/// Each one's bytes, how many a producer sends, and its window.
const LARGE_MESSAGES: [(usize, u64, u32); 3] = [(1_000_000, 12, 4), (100_000, 100, 50), (3_000_000, 4, 2)];

/// A deep queue of which a selector takes every other message.
pub struct Gaps {
    pub count: u64,
    messages: Messages,
}

impl Gaps {
    pub fn new(scale: Scale) -> Self {
        let parity = |number: u64| if number.is_multiple_of(2) { "even" } else { "odd" }.to_owned();
        Self {
            count: scale.count(DEEP_MESSAGES / 2) * 2,
            messages: Messages::sized(SMALL_BODY_BYTES, true, Key::Correlation(parity)),
        }
    }

    pub fn fill(&self, broker: &Moorline) -> Result<()> {
        send(broker, &self.messages, &broker.durable_queue(BACKLOG_QUEUE)?, self.count)
    }

    pub fn take_even(&self, broker: &Moorline) -> Result<()> {
        let binding = Some(Binding::Selector("JMSCorrelationID = 'even'".into()));
        let load = Load::new(broker, &self.messages).manner(Manner::one_in(2));
        load.consumers(&[Link { binding, ..Link::receiver("even", BACKLOG_QUEUE) }])?
            .run(Amount::Count(self.count / 2))
            .map(drop)
    }

    pub fn check_rest(&self, broker: &Moorline) -> Result<()> {
        broker.await_depth(BACKLOG_QUEUE, self.count / 2)?;
        take(broker, &self.messages, BACKLOG_QUEUE, (1, 2), SAMPLE_MESSAGES.min(self.count.div_ceil(100)))
    }
}

pub fn gaps(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let gaps = Gaps::new(scale);
    let trial = Trial::new(launcher, format!("Every other one of {} taken", thousands(gaps.count)), None);
    trial.run(|broker| gaps.fill(broker).and_then(|()| gaps.take_even(broker)), |broker| gaps.check_rest(broker))
}

/// The broker is stopped again and again for more entries, and applies and snapshots them within its limit.
pub fn single_entries(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let (count, messages) = (scale.count(DEEP_MESSAGES), of_mixed_sizes());
    let mut trial = Trial::new(launcher, format!("{} that came one to an entry", thousands(count)), None);
    let mut broker = trial.start()?;
    let queue = broker.queue(&broker.durable_queue(BACKLOG_QUEUE)?)?;
    for first in (0..count).step_by(ENTRIES_PER_START as usize) {
        let end = count.min(first + ENTRIES_PER_START);
        let started =
            trial.launcher.restart_after(broker, |data| append_single_entries(data, &queue, &messages, first..end));
        let is_sound = |trial: &mut Trial, broker: &Moorline| {
            trial.watch(broker, || broker.await_depth(BACKLOG_QUEUE, end).and_then(|()| await_rest(broker)))
        };
        let Some(started) = trial.failures.note(started).filter(|started| is_sound(&mut trial, started)) else {
            eprintln!("  It held {}", thousands(first));
            return Ok(trial.readings());
        };
        broker = started;
    }
    trial.restart(broker, |broker| {
        broker.await_depth(BACKLOG_QUEUE, count)?;
        take(broker, &messages, BACKLOG_QUEUE, (0, 1), SAMPLE_MESSAGES.min(count))
    });
    Ok(trial.readings())
}

pub fn priorities(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let each = scale.count(DEEP_MESSAGES / PRIORITIES);
    let messages = Messages::sized(SMALL_BODY_BYTES, true, Key::None).with_priorities();
    let work = |broker: &Moorline| {
        broker.declare_specs(&[json!({ "address": BACKLOG_QUEUE, "policy": { "priorities": true } })])?;
        send(broker, &messages, BACKLOG_QUEUE, each * PRIORITIES)?;
        // Taking the highest priority leaves gaps all through the queue.
        take(broker, &messages, BACKLOG_QUEUE, (9, PRIORITIES), each)
    };
    let check = |broker: &Moorline| {
        broker.await_depth(BACKLOG_QUEUE, each * (PRIORITIES - 1))?;
        take(broker, &messages, BACKLOG_QUEUE, (8, PRIORITIES), SAMPLE_MESSAGES.min(each))
    };
    Trial::new(launcher, format!("{} of mixed priorities", thousands(each * PRIORITIES)), None).run(work, check)
}

pub fn subscribers(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    // There is at least one of each kind.
    let (subscribers, each) = (scale.count(SUBSCRIBERS).max(2), scale.count(SUBSCRIBED_MESSAGES / PRIORITIES));
    let (messages, count) = (of_mixed_sizes().with_priorities(), each * PRIORITIES);
    let spec = |number: u64| {
        let policy = json!({ "priorities": number % 2 == 1 });
        json!({ "address": format!("behind-{number}"), "subscriptions": [{ "topic": "news" }], "policy": policy })
    };
    let work = |broker: &Moorline| {
        broker.declare_specs(&(0..subscribers).map(spec).collect::<Vec<_>>())?;
        send(broker, &messages, "topic://news", count)
    };
    let check = |broker: &Moorline| {
        let queues = broker.get("queues")?;
        let whole = queues.as_array().into_iter().flatten().filter(|queue| queue["messages"] == count).count();
        ensure!(whole as u64 == subscribers, "only {whole} subscribers have every message");
        take(broker, &messages, "behind-0", (0, 1), count)?;
        take(broker, &messages, "behind-1", (9, PRIORITIES), each)
    };
    let subject = format!("{} subscribers behind by {}", thousands(subscribers), thousands(count));
    Trial::new(launcher, subject, None).run(work, check)
}

pub fn definitions(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let count = scale.count(DECLARED_QUEUES);
    let list_and_export = |broker: &Moorline| {
        let queues = broker.get("queues")?;
        let is_idle = |name: &str| name.starts_with("idle-");
        let listed =
            queues.as_array().into_iter().flatten().filter(|queue| queue["name"].as_str().is_some_and(is_idle)).count();
        ensure!(listed as u64 == count, "only {listed} queues are listed");
        launcher.run_command(broker, &["export"])
    };
    let work = |broker: &Moorline| {
        broker.declare(&(0..count).map(|number| (format!("idle-{number}"), &[][..])).collect::<Vec<_>>())?;
        list_and_export(broker)
    };
    Trial::new(launcher, format!("{} queues, listed and exported", thousands(count)), None).run(work, list_and_export)
}

pub fn many_cores(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let flow = |broker: &Moorline, sizes: &[(usize, u64, u32)]| {
        let queues = (0..LARGE_QUEUES)
            .map(|number| broker.durable_queue(&format!("large-{number}")))
            .collect::<Result<Vec<_>>>()?;
        for &(bytes, each, window) in sizes {
            let messages = Messages::sized(bytes, true, Key::None);
            let mut load = Load::new(broker, &messages).manner(Manner::window(window));
            for queue in &queues {
                load = load.next_lane().consumers(&[Link::receiver(queue, queue)])?.producer(Some(queue))?;
            }
            load.run(Amount::Count(scale.count(each)))?;
        }
        Ok(())
    };
    let trial = Trial::new(launcher, format!("Large messages with {WORKER_THREADS} threads"), Some(WORKER_THREADS));
    trial.run(|broker| flow(broker, &LARGE_MESSAGES), |broker| flow(broker, &LARGE_MESSAGES[..1]))
}

fn of_mixed_sizes() -> Messages {
    Messages::sized(SMALL_BODY_BYTES, true, Key::Correlation(|number| "x".repeat((number * number % 61) as usize)))
}

fn send(broker: &Moorline, messages: &Messages, address: &str, count: u64) -> Result<()> {
    Load::new(broker, messages).producer(Some(address))?.run(Amount::Count(count)).map(drop)
}

/// Takes and checks just so many. Their numbers begin at `first`, and are `stride` apart.
fn take(broker: &Moorline, messages: &Messages, queue: &str, (first, stride): (u64, u64), count: u64) -> Result<()> {
    let load = Load::new(broker, messages).manner(Manner::one_in(stride));
    load.consumers(&[Link::receiver("consumer", queue)])?.behind(0, first).run(Amount::Count(count)).map(drop)
}
