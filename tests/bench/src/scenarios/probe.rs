//! A bystander, which sends and receives one message at a time while other work goes on.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::amqp::{Client, Link, code};
use crate::brokers::Broker;
use crate::limits::PROBE_INTERVAL;
use crate::load::{Key, Messages};
use crate::report::{Goal, Reading, Unit};

pub const BYSTANDER_QUEUE: &str = "bystander";

/// When each message was sent, and when it was confirmed.
pub struct Confirms(Vec<(Instant, Instant)>);

impl Confirms {
    /// The longest wait, of which only the part after `from` counts.
    pub fn longest_ms(&self, from: Option<Instant>) -> f64 {
        let wait = |&(sent, confirmed): &(Instant, Instant)| {
            confirmed.saturating_duration_since(sent.max(from.unwrap_or(sent)))
        };
        self.0.iter().map(wait).max().unwrap_or(Duration::ZERO).as_secs_f64() * 1000.0
    }
}

/// Runs `work` beside a bystander. Neither stops because the other has failed.
pub fn with_bystander<T>(broker: &dyn Broker, work: impl FnOnce() -> T) -> (T, Result<Confirms>) {
    let (messages, is_done) = (Messages::new(true, Key::None), AtomicBool::new(false));
    let attached = Client::open(broker.endpoint(), "bystander").and_then(|mut client| {
        let sender = client.attach(&Link::sender(Some(BYSTANDER_QUEUE)))?;
        let receiver = client.attach(&Link::receiver("bystander", BYSTANDER_QUEUE))?;
        Ok((client, sender, receiver))
    });
    let probe = || {
        let ((mut client, sender, mut receiver), mut confirms) = (attached?, Vec::new());
        while confirms.is_empty() || !is_done.load(Ordering::Relaxed) {
            let (number, sent) = (confirms.len() as u64, Instant::now());
            client.send(&sender, &messages.get(number))?;
            confirms.push((sent, Instant::now()));
            // A change of leader may deliver a message again.
            while messages.check(number, &client.receive(&mut receiver, code::ACCEPTED)?).is_err() {}
            std::thread::sleep(PROBE_INTERVAL);
        }
        client.connection.close().map(|()| Confirms(confirms))
    };
    std::thread::scope(|scope| {
        let probing = scope.spawn(probe);
        let outcome = work();
        is_done.store(true, Ordering::Relaxed);
        (outcome, probing.join().expect("the bystander does not panic").context("the bystander"))
    })
}

/// Counts the steps of a scenario that failed, so that the other steps still give their figures.
#[derive(Default)]
pub struct Failures(u32);

impl Failures {
    pub fn note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        self.0 += u32::from(outcome.is_err());
        outcome.inspect_err(|error| eprintln!("  A step failed: {error:#}")).ok()
    }

    pub fn reading(&self, subject: &str) -> Reading {
        Reading::new(format!("{subject}: steps that failed"), Unit::Count, f64::from(self.0)).goal(Goal::Zero)
    }
}
