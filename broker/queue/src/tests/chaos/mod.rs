//! Clients on two pods publish, consume, transact, forward and redrive, through elections and lost connections.

mod restoring;
mod steps;
mod verdict;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use proptest::prelude::*;

use self::steps::{Step, step};
use super::*;

/// Where transactions send.
const OUTPUT: QueueId = QueueId(9);
/// Where dead letters are redriven to.
const REDRIVEN: QueueId = QueueId(10);
const FORWARDER: u64 = 199;

#[derive(Default)]
struct Client {
    pipeline: u64,
    /// With its limit, if it is subscribed.
    consumer: Option<u64>,
    held: Vec<Got>,
    pending_batches: VecDeque<PendingBatch>,
    sent_batches: u64,
}

/// A batch that has no answer yet.
#[derive(Clone, Default)]
struct PendingBatch {
    bodies: Vec<String>,
    /// What it accepts, if it is a transaction.
    inputs: Option<Vec<String>>,
    /// The dead letters that it redrives.
    moves: Vec<String>,
}

/// What the clients have done and been told.
#[derive(Default)]
struct Record {
    sent: u64,
    confirmed: BTreeSet<String>,
    refused: BTreeSet<String>,
    seen: BTreeSet<String>,
    first_acquired: BTreeSet<String>,
    /// Accepted or rejected.
    done: BTreeSet<String>,
    accepted: BTreeSet<String>,
    moved: Vec<String>,
    failures: BTreeMap<String, u32>,
    /// Elections and closes, each of which may fail a message that was on its way to a consumer.
    disruptions: u32,
    broken_links: u32,
    /// Each with whether it committed, if its client heard.
    transactions: Vec<(PendingBatch, Option<bool>)>,
}

struct World {
    rig: Rig,
    /// Time passes, so deliveries time out and pods miss their grace. Otherwise nothing may be delivered twice.
    timed: bool,
    settings: QueueSettings,
    clients: [Client; 4],
    syncing: Option<Proposal>,
    /// The numbers of the letters that are on their way to the target.
    forwarding: Option<Vec<u64>>,
    record: Record,
}

impl World {
    fn new(timed: bool, settings: QueueSettings) -> Self {
        let mut rig = Rig::with(settings.clone());
        rig.set(TARGET, competing());
        rig.set(OUTPUT, QueueSettings { limits: at_most(6, Overflow::Reject), ..competing() });
        rig.set(REDRIVEN, QueueSettings { limits: at_most(4, Overflow::DropOldest), ..competing() });
        rig.request(FORWARDER, Request::WatchLetters);
        rig.slow = true;
        let clients = [1, 100, 101, 102].map(|pipeline| Client { pipeline, ..Client::default() });
        Self { rig, timed, settings, clients, syncing: None, forwarding: None, record: Record::default() }
    }

    /// Makes every client act on the events that have reached it.
    fn listen(&mut self) {
        while !self.rig.events.is_empty() {
            let (pipeline, event) = self.rig.events.remove(0);
            match self.clients.iter().position(|client| client.pipeline == pipeline) {
                Some(client) => self.handle_event(client, event),
                None if pipeline == FORWARDER => self.forward(event),
                None => panic!("{event:?} for {pipeline}, which is closed"),
            }
        }
    }

    fn handle_event(&mut self, client: usize, event: Event) {
        match event {
            Event::Enqueued { sequence, refused } => self.note_answer(client, sequence, &refused),
            Event::Dispatched { deliveries, .. } => {
                assert!(deliveries.iter().all(|it| it.expires_unix_ms.is_none_or(|at| at > it.dispatched_unix_ms)));
                expand(&self.rig.log, &deliveries).into_iter().for_each(|got| self.receive(client, got));
            }
            Event::Scan { consumer, candidates } => {
                let wanted = expand(&self.rig.log, &candidates).into_iter().filter(|got| got.seq % 3 > 0);
                let wanted = wanted.map(|got| got.seq..got.seq + 1).collect();
                self.rig.request(self.clients[client].pipeline, Request::Scanned { consumer, wanted });
            }
            Event::TimedOut { .. } => assert!(self.timed),
            other => panic!("unexpected {other:?}"),
        }
    }

    fn receive(&mut self, client: usize, got: Got) {
        let record = &mut self.record;
        let is_new = record.seen.insert(got.body.clone());
        if got.first_acquirer {
            // A first delivery can time out on a slow link, and be overtaken by the second.
            let is_only = record.first_acquired.insert(got.body.clone());
            assert!(is_only && (is_new || self.timed), "{got:?} was delivered before");
        }
        // Only a lost consumer excuses a failure, and once time passes a broken link can lose one unseen.
        let excused = record.disruptions + record.broken_links;
        assert!(self.settings.delivery_limit.is_none_or(|limit| got.delivery_count <= limit + excused), "{got:?}");
        if !self.timed {
            assert!(!record.done.contains(&got.body), "{got:?} came back");
            assert!(self.clients.iter().flat_map(|it| &it.held).all(|held| held.seq != got.seq), "{got:?} twice");
            let failures = record.failures.get(&got.body).copied().unwrap_or(0);
            let rollbacks =
                self.clients.iter().flat_map(|it| &it.pending_batches).filter(|it| it.takes(&got.body)).count();
            let most = failures + rollbacks as u32 + record.disruptions;
            assert!((failures..=most).contains(&got.delivery_count), "{got:?} after {failures} failures");
        }
        self.clients[client].held.retain(|stale| stale.seq != got.seq);
        self.clients[client].held.push(got);
    }

    fn note_answer(&mut self, client: usize, sequence: u64, refused: &[Refused]) {
        let (client, record) = (&mut self.clients[client], &mut self.record);
        assert_eq!(sequence, client.sent_batches - client.pending_batches.len() as u64);
        let pending_batch = client.pending_batches.pop_front().unwrap();
        record.moved.extend(pending_batch.moves.iter().filter(|_| refused.is_empty()).cloned());
        let Some(inputs) = &pending_batch.inputs else {
            for (position, body) in (0..).zip(pending_batch.bodies) {
                let is_refused = refused.iter().any(|it| it.positions.contains(&position));
                if is_refused { &mut record.refused } else { &mut record.confirmed }.insert(body);
            }
            return;
        };
        assert!(self.timed || !reasons(refused).contains(&Refusal::NotHeld));
        for input in inputs.iter().cloned() {
            if refused.is_empty() {
                record.done.insert(input.clone());
                record.accepted.insert(input);
            } else {
                *record.failures.entry(input).or_default() += 1;
            }
        }
        record.transactions.push((pending_batch, Some(refused.is_empty())));
    }

    fn forward(&mut self, event: Event) {
        match event {
            Event::Letters(offer) if self.forwarding.is_none() => {
                self.forwarding = Some(open(&self.rig.log, &offer).iter().map(|letter| letter.0).collect());
                self.rig.send(FORWARDER, forwarding(&self.rig.log, &offer));
            }
            Event::Enqueued { refused, .. } => {
                let numbers = self.forwarding.take().unwrap();
                let before = numbers[0] + refused.first().map_or(numbers.len() as u64, |it| it.positions.start.into());
                self.rig.request(FORWARDER, Request::Forwarded { queue: QUEUE, before });
            }
            other => assert!(matches!(other, Event::Letters(_)), "unexpected {other:?}"),
        }
    }
}

impl PendingBatch {
    fn takes(&self, body: &String) -> bool {
        self.inputs.as_ref().is_some_and(|inputs| inputs.contains(body))
    }
}

fn world_after(timed: bool, steps: Vec<Step>) -> World {
    let settings = QueueSettings { limits: at_most(12, Overflow::Reject), delivery_limit: Some(2), ..dead_lettering() };
    let mut world = World::new(timed, settings);
    for step in steps {
        world.take(step);
        world.listen();
    }
    world
}

fn play(timed: bool, steps: Vec<Step>, cut: prop::sample::Index) {
    let mut world = world_after(timed, steps);
    world.heal();
    world.judge(cut);
}

proptest! {
    #[test]
    fn while_pods_keep_their_grace_each_message_is_in_one_place_and_handled_once(
        steps in prop::collection::vec(step(false), 0..250),
        cut in any::<prop::sample::Index>(),
    ) {
        play(false, steps, cut);
    }

    #[test]
    fn as_time_passes_nothing_is_lost_or_stored_twice(
        steps in prop::collection::vec(step(true), 0..250),
        cut in any::<prop::sample::Index>(),
    ) {
        play(true, steps, cut);
    }
}
