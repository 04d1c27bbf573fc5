//! Random publishers, consumers and elections on one queue with groups, checked as the consumers see it.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

const PIPELINES: [u64; 4] = [1, 2, 100, 101];

#[derive(Clone, Copy, Debug)]
enum Selectors {
    None,
    /// Some consumers have one, which takes everything.
    Alike,
    /// The consumers want different messages, and between them all.
    Different,
}

#[derive(Default)]
struct Client {
    limit: u64,
    held: Vec<(Seq, String)>,
}

struct Run {
    rig: Rig,
    selectors: Selectors,
    clients: BTreeMap<u64, Client>,
    /// By number, the messages that no consumer has accepted.
    unfinished: BTreeMap<Seq, String>,
    published: Seq,
}

impl Run {
    fn wants(selectors: Selectors, pipeline: u64, body: &str) -> bool {
        let number: u64 = body.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap();
        !matches!(selectors, Selectors::Different) || pipeline == 1 || (number + pipeline).is_multiple_of(2)
    }

    fn join(&mut self, pipeline: u64) {
        if self.clients.insert(pipeline, Client::default()).is_none() {
            let filtered = pipeline != 1 && !matches!(self.selectors, Selectors::None);
            self.rig.subscribe(pipeline, Consumption { filtered, ..PLAIN }, 0);
        }
    }

    fn credit(&mut self, pipeline: u64, more: u64) {
        if !self.clients.contains_key(&pipeline) {
            self.join(pipeline);
        }
        let client = self.clients.get_mut(&pipeline).unwrap();
        client.limit += more;
        self.rig.credit(pipeline, client.limit, None);
    }

    fn settle(&mut self, pipeline: u64, which: usize, settlement: Settlement) {
        let Some(held) = self.clients.get_mut(&pipeline).map(|it| &mut it.held).filter(|it| !it.is_empty()) else {
            return;
        };
        let (seq, _) = held.remove(which % held.len());
        if settlement == Settlement::Accepted {
            self.unfinished.remove(&seq);
        }
        self.rig.settle(pipeline, seq, settlement);
    }

    fn step(&mut self, (action, pipeline, number): (u8, usize, u8)) {
        let pipeline = PIPELINES[pipeline];
        match action {
            0..=2 => {
                let body = |seq| {
                    format!(
                        "{}{seq}{}",
                        ["a", "b", "c", ""][(seq * u64::from(number) / 7 % 4) as usize],
                        ["!", ""][usize::from(seq % 11 > 0)]
                    )
                };
                let bodies = Vec::from_iter((self.published..self.published + 1 + u64::from(number % 5)).map(body));
                self.rig.send(PUBLISHER, self.rig.keyed("JMSXGroupID", batch_for(QUEUE, &bodies)));
                self.unfinished.extend((self.published..).zip(bodies.clone()));
                self.published += bodies.len() as u64;
            }
            3..=5 => self.credit(pipeline, 1 + u64::from(number % 3)),
            6..=9 => self.settle(pipeline, number.into(), Settlement::Accepted),
            10 => self.settle(pipeline, number.into(), Settlement::RELEASED),
            11 => self.settle(pipeline, number.into(), Settlement::FAILED),
            12 if self.clients.remove(&pipeline).is_some() => {
                let sent = Vec::from_iter(Some(0..Seq::MAX));
                self.rig.request(
                    pipeline,
                    Request::Cancel { consumer: CONSUMER, sent, settlement: Settlement::RELEASED, keep: Vec::new() },
                );
            }
            13 if number < 64 => {
                let last = (number % 2 == 0).then(|| self.rig.dispatcher.take_proposal());
                self.rig.elect_after(last.filter(|it| !it.commands.is_empty()));
                self.rig.reconnect(FAR_POD);
            }
            14 => self.rig.pass(number.into()),
            _ => self.rig.commit(),
        }
        self.receive();
    }

    fn receive(&mut self) {
        let selectors = self.selectors;
        for pipeline in PIPELINES {
            self.rig.answer_scans(pipeline, |body| Self::wants(selectors, pipeline, body));
        }
        for pipeline in PIPELINES {
            for Got { seq, body, .. } in self.rig.dispatched(pipeline) {
                let is_of_key = |other: &str| !key_of(&body).is_empty() && key_of(other) == key_of(&body);
                let others = self.clients.iter().filter(|(other, _)| **other != pipeline);
                assert!(
                    !others.flat_map(|(_, it)| &it.held).any(|(_, it)| is_of_key(it)),
                    "two consumers hold the key of {body}"
                );
                let held = &mut self.clients.get_mut(&pipeline).unwrap().held;
                let own = BTreeSet::from_iter(held.iter().map(|(seq, _)| *seq));
                let mut earlier = self.unfinished.range(..seq).filter(|(seq, _)| !own.contains(seq));
                let overtaken = earlier.find(|(_, it)| is_of_key(it) && Self::wants(selectors, pipeline, it));
                assert_eq!(overtaken, None, "{body} is out of order");
                held.push((seq, body));
            }
        }
    }

    /// Every consumer takes all that it is given, until the queue is empty.
    fn finish(mut self) {
        PIPELINES.into_iter().for_each(|pipeline| self.credit(pipeline, 1_000_000));
        for _ in 0..2 * self.published + 2 {
            self.receive();
            for pipeline in PIPELINES {
                (0..self.clients[&pipeline].held.len()).for_each(|_| self.settle(pipeline, 0, Settlement::Accepted));
            }
            self.rig.pass(100);
        }
        assert_eq!(self.unfinished, BTreeMap::new());
        PIPELINES.into_iter().for_each(|pipeline| self.rig.request(pipeline, Request::Close));
        self.rig.commit();
        assert_eq!(self.rig.state.usage().count(), 0);
    }
}

proptest! {
    #[test]
    fn a_key_goes_in_order_to_one_consumer_at_a_time_and_nothing_is_left(
        steps in vec((0..18u8, 0..PIPELINES.len(), any::<u8>()), 0..200),
        selectors in prop_oneof![Just(Selectors::None), Just(Selectors::Alike), Just(Selectors::Different)],
        priorities: bool,
    ) {
        let delayed_retry = DelayedRetry { r#type: RetryType::Failed, min_ms: Some(50), max_ms: None };
        let rig = Rig::with(QueueSettings { delayed_retry, priorities, ..competing() });
        let mut run = Run { rig, selectors, clients: BTreeMap::new(), unfinished: BTreeMap::new(), published: 0 };
        steps.into_iter().for_each(|step| run.step(step));
        run.finish();
    }
}
