//! Mixed work that leaves nothing behind, so memory that keeps growing is a leak.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Scale;
use crate::amqp::{Client, Link, code};
use crate::brokers::{Broker, Launcher, MEMBERS, Meter, Pods};
use crate::load::{Key, Messages};
use crate::report::{Goal, Reading, Unit, thousands};

const SOAK_TIME: Duration = Duration::from_secs(3600);
const SAMPLES: u32 = 60;
/// The first this many samples are left out, while caches fill. The next as many are compared with the last.
const COMPARED_SAMPLES: usize = 10;
const ROUND_INTERVAL: Duration = Duration::from_millis(400);
const ROUNDS_PER_PURGE: u64 = 50;
/// Large enough to fill the log's cache in the first minutes.
const BODY_BYTES: usize = 4000;
const WORK_QUEUE: &str = "work";
const UNREAD_QUEUE: &str = "unread";
const DEAD_QUEUE: &str = "#DEAD_MSG_QUEUE";

pub fn soak(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let pods = Pods::start_with(launcher, &["--memory-limit", "256Mi"], &[])?;
    pods.0[0].declare(&[WORK_QUEUE, UNREAD_QUEUE].map(|name| (name.into(), &[][..])))?;
    pods.await_rest()?;
    let messages = Messages::sized(BODY_BYTES, true, Key::None);
    let (meter, started) = (Meter::start(pods.through(0).pids())?, Instant::now());
    let (mut samples, mut rounds, mut failures) = (Vec::new(), 0, 0);
    for sample in 1..=SAMPLES {
        while started.elapsed() < SOAK_TIME.mul_f64(scale.0) / SAMPLES * sample {
            let next = Instant::now() + ROUND_INTERVAL;
            rounds += 1;
            if let Err(error) = round(&pods, &messages, rounds) {
                eprintln!("  Round {rounds} failed: {error:#}");
                failures += 1;
            }
            std::thread::sleep(next.saturating_duration_since(Instant::now()));
        }
        let mib = pods.0.iter().map(|pod| pod.process().anonymous_mib()).collect::<Result<Vec<_>>>()?;
        eprintln!("  {:.1} min, {rounds} rounds, anonymous MiB: {mib:.1?}", started.elapsed().as_secs_f64() / 60.0);
        samples.push(mib);
    }

    let cpu = 100.0 * meter.stop()?.div_duration_f64(started.elapsed());
    let memory = |node: usize| {
        let mean = |from: usize| {
            samples[from..][..COMPARED_SAMPLES].iter().map(|mib| mib[node]).sum::<f64>() / COMPARED_SAMPLES as f64
        };
        Reading::new(
            format!("Anonymous memory of pod {node}, in the last sixth"),
            Unit::Mebibytes,
            mean(samples.len() - COMPARED_SAMPLES),
        )
        .against("the second sixth", mean(COMPARED_SAMPLES))
        .goal(Goal::RatioAtMost(1.1))
    };
    let rest = [
        Reading::new(format!("Rounds that failed, of {}", thousands(rounds)), Unit::Count, f64::from(failures))
            .goal(Goal::Zero),
        Reading::new("CPU of all pods", Unit::PercentOfCore, cpu),
    ];
    Ok((0..MEMBERS).map(memory).chain(rest).collect())
}

/// Every client, topic and subscription has a name that is never used again.
fn round(pods: &Pods, messages: &Messages, number: u64) -> Result<()> {
    let pod = |step: u64| &pods.0[(number + step) as usize % MEMBERS];
    let mut near = Client::open(pod(0).endpoint(), &format!("near-{number}"))?;
    let mut far = Client::open(pod(1).endpoint(), &format!("far-{number}"))?;
    let message = messages.get(number);
    let sender = |address: &str| Link { name: format!("to-{address}"), ..Link::sender(Some(address)) };

    let mut replies = near.attach(&Link { name: "replies".into(), dynamic: true, ..Link::default() })?;
    let to_replies = far.attach(&sender(&replies.address))?;
    far.send(&to_replies, &message).context("send to a temporary queue")?;
    messages.check(number, &near.receive(&mut replies, code::ACCEPTED)?)?;
    far.detach(to_replies, true)?;

    let topic = format!("topic://news/{number}");
    let durable = Link { durable: true, ..Link::receiver("durable", &topic) };
    let subscription = near.attach(&durable)?;
    near.detach(subscription, false)?;
    let mut passing = near.attach(&Link::receiver("passing", &topic))?;
    let to_topic = far.attach(&sender(&topic))?;
    far.send(&to_topic, &message).context("send to a topic")?;
    let mut subscription = near.attach(&durable)?;
    for link in [&mut subscription, &mut passing] {
        messages.check(number, &near.receive(link, code::ACCEPTED)?)?;
    }
    near.detach(subscription, true)?;

    let (to_work, to_unread) = (far.attach(&sender(WORK_QUEUE))?, far.attach(&sender(UNREAD_QUEUE))?);
    let coordinator = far.attach(&Link { coordinates: true, ..Link::sender(None) })?;
    far.send_in_transaction(&coordinator, &to_work, &message).context("commit a transaction")?;
    far.send(&to_work, &message)?;
    far.send(&to_unread, &message)?;
    let mut work = near.attach(&Link::receiver("worker", WORK_QUEUE))?;
    near.receive(&mut work, code::ACCEPTED)?;
    near.receive(&mut work, code::REJECTED)?;
    near.connection.close()?;

    if number.is_multiple_of(ROUNDS_PER_PURGE) {
        [UNREAD_QUEUE, DEAD_QUEUE].iter().try_for_each(|queue| pod(2).purge(queue))?;
    }
    // Every other time, its socket just drops.
    if number.is_multiple_of(2) { far.connection.close() } else { Ok(()) }
}
