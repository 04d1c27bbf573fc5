//! What can happen. A step that makes no sense where it falls does nothing.

use std::mem;

use super::*;

#[derive(Clone, Debug)]
pub enum Step {
    Client(usize, Act),
    /// Takes the next entry, or applies the one that is being synced.
    Sync,
    Carry(usize, usize),
    /// With whether the entry that is being synced survives.
    Elect(bool),
    BreakLink,
    Reconnect,
    Jump(u64),
    Configure(QueueSettings),
    PauseTarget(bool),
}

#[derive(Clone, Debug)]
pub enum Act {
    Publish(Vec<DeliveryOptions>),
    /// Subscribes first, with a filter or without.
    Credit(u64, bool),
    Settle(usize, Settlement),
    /// Accepts so many, and sends so many.
    Transact(usize, usize),
    /// Redrives so many dead letters from this place on.
    Move(usize, usize),
    Close,
}

fn delivery_options(timed: bool) -> impl Strategy<Value = DeliveryOptions> + Clone {
    let time = move || prop::option::weighted(0.2, 1..1500u32).prop_map(move |ms| ms.filter(|_| timed));
    let delivery_options = |(priority, ttl_ms, due): (u8, _, Option<u32>)| DeliveryOptions {
        priority,
        ttl_ms,
        expires_unix_ms: None,
        due_unix_ms: due.map(u64::from),
    };
    (3..6u8, time(), time()).prop_map(delivery_options)
}

fn settings(timed: bool) -> impl Strategy<Value = QueueSettings> {
    let (length, ttl_ms) = (prop::sample::select(vec![0, 6, 6]), prop::sample::select(vec![0, 700, 700]));
    (any::<[bool; 7]>(), length, ttl_ms).prop_map(
        move |([exclusive, priorities, ring, ttl, timeout, retry, counts_only_ready], length, ttl_ms)| QueueSettings {
            access_type: if exclusive { AccessType::Exclusive } else { AccessType::NonExclusive },
            priorities,
            counts_only_ready,
            limits: if timed && ring { at_most(length, Overflow::DropOldest) } else { at_most(12, Overflow::Reject) },
            message_ttl_ms: (timed && ttl).then_some(ttl_ms),
            consumer_timeout_ms: (timed && timeout).then_some(300),
            delayed_retry: DelayedRetry {
                r#type: RetryType::All,
                min_ms: (timed && retry).then_some(100),
                max_ms: None,
            },
            delivery_limit: Some(2),
            ..dead_lettering()
        },
    )
}

pub fn step(timed: bool) -> impl Strategy<Value = Step> {
    let settlements = vec![Settlement::Accepted, Settlement::Rejected, Settlement::FAILED, Settlement::RELEASED];
    let act = prop_oneof![
        6 => prop::collection::vec(delivery_options(timed), 1..4).prop_map(Act::Publish),
        7 => (1..4u64, prop::bool::weighted(0.2)).prop_map(|(more, filtered)| Act::Credit(more, filtered)),
        10 => (0..9usize, prop::sample::select(settlements)).prop_map(|(which, how)| Act::Settle(which, how)),
        3 => (0..3usize, 0..3usize).prop_map(|(inputs, outputs)| Act::Transact(inputs, outputs)),
        3 => (0..2usize, 1..3usize).prop_map(|(from, count)| Act::Move(from, count)),
        1 => Just(Act::Close),
    ];
    prop_oneof![
        30 => (0..4usize, act).prop_map(|(client, act)| Step::Client(client, act)),
        20 => Just(Step::Sync),
        20 => (0..12usize, 0..12usize).prop_map(|(requests, events)| Step::Carry(requests, events)),
        1 => any::<bool>().prop_map(Step::Elect),
        2 => Just(Step::BreakLink),
        8 => Just(Step::Reconnect),
        4 => prop::sample::select(vec![10, 60, 200, 1000]).prop_map(move |ms| Step::Jump(ms * u64::from(timed))),
        2 => settings(timed).prop_map(Step::Configure),
        1 => any::<bool>().prop_map(Step::PauseTarget),
    ]
}

impl World {
    pub fn take(&mut self, step: Step) {
        match step {
            Step::Client(client, act) => self.act(client, act),
            Step::Sync => match self.syncing.take() {
                Some(proposal) => self.rig.apply(proposal),
                None => self.syncing = Some(self.rig.dispatcher.take_proposal()),
            },
            Step::Carry(requests, events) => self.rig.carry(requests, events),
            Step::Elect(survives) => {
                self.record.disruptions += 1;
                self.rig.elect_after(self.syncing.take().filter(|_| survives));
            }
            Step::BreakLink => {
                self.record.broken_links += 1;
                self.rig.break_link();
            }
            Step::Reconnect if self.rig.link.is_none() => self.rig.reconnect(FAR_POD),
            Step::Reconnect => {}
            Step::Jump(ms) => self.rig.jump(ms),
            Step::Configure(settings) => self.configure(QUEUE, settings),
            Step::PauseTarget(ingress) => {
                self.configure(TARGET, QueueSettings { paused: Paused { ingress, egress: false }, ..competing() });
            }
        }
    }

    pub fn configure(&mut self, queue: QueueId, settings: QueueSettings) {
        self.rig.request(0, Request::Execute(Command::Configure { version: 9, queues: vec![(queue, Some(settings))] }));
    }

    pub fn act(&mut self, index: usize, act: Act) {
        let (client, rig, record) = (&mut self.clients[index], &mut self.rig, &mut self.record);
        let pipeline = client.pipeline;
        let mut bodies =
            |count| (0..count).map(|_| format!("{pipeline}:{:05}", record.next_number())).collect::<Vec<_>>();
        match act {
            Act::Publish(delivery_options) => {
                let bodies = bodies(delivery_options.len());
                let from_now =
                    |it: DeliveryOptions| DeliveryOptions { due_unix_ms: it.due_unix_ms.map(|ms| rig.now + ms), ..it };
                let delivery_options = (0..)
                    .zip(delivery_options)
                    .map(|(at, delivery_options)| (at..at + 1, from_now(delivery_options)))
                    .collect();
                client.send(
                    rig,
                    Batch { delivery_options, ..batch_for(QUEUE, &bodies) },
                    PendingBatch { bodies, ..PendingBatch::default() },
                );
            }
            Act::Transact(inputs, outputs) => {
                let bodies = bodies(outputs);
                let taken = client.held.drain(..inputs.min(client.held.len()));
                let (settlements, inputs): (Vec<_>, _) =
                    taken.map(|got| ((got.seq, Settlement::Accepted), got.body)).unzip();
                let batch = transaction(&settlements, batch_for(OUTPUT, &bodies));
                client.send(rig, batch, PendingBatch { bodies, inputs: Some(inputs), ..PendingBatch::default() });
            }
            Act::Move(from, count) => {
                let chosen: Vec<_> = export_of(rig, TARGET).into_iter().skip(from).take(count).collect();
                if !chosen.is_empty() {
                    let moves = chosen.iter().map(|it| it.body.clone()).collect();
                    client.send(rig, moving(&chosen, REDRIVEN), PendingBatch { moves, ..PendingBatch::default() });
                }
            }
            Act::Credit(more, filtered) => {
                if client.consumer.is_none() {
                    rig.subscribe(pipeline, Consumption { filtered, priority: (pipeline % 3 / 2) as i32, ..PLAIN }, 0);
                }
                let limit = client.consumer.get_or_insert(0);
                *limit += more;
                rig.credit(pipeline, *limit, None);
            }
            Act::Settle(_, _) if client.held.is_empty() => {}
            Act::Settle(which, how) => {
                let got = client.held.remove(which % client.held.len());
                record.note(&got.body, &how);
                rig.settle(pipeline, got.seq, how);
            }
            Act::Close => {
                let closed = mem::replace(client, Client { pipeline: pipeline + 3, ..Client::default() });
                closed.held.iter().for_each(|got| record.note(&got.body, &Settlement::FAILED));
                record
                    .transactions
                    .extend(closed.pending_batches.into_iter().filter(|it| it.inputs.is_some()).map(|it| (it, None)));
                record.disruptions += 1;
                rig.request(pipeline, Request::Close);
            }
        }
    }
}

impl Client {
    fn send(&mut self, rig: &mut Rig, batch: Batch, pending_batch: PendingBatch) {
        self.pending_batches.push_back(pending_batch);
        self.sent_batches += 1;
        rig.send(self.pipeline, batch);
    }
}

impl Record {
    fn next_number(&mut self) -> u64 {
        self.sent += 1;
        self.sent
    }

    fn note(&mut self, body: &str, how: &Settlement) {
        if let Settlement::Requeued(_) = how {
            *self.failures.entry(body.to_owned()).or_default() += u32::from(*how == Settlement::FAILED);
        } else {
            self.done.insert(body.to_owned());
            self.accepted.extend((*how == Settlement::Accepted).then(|| body.to_owned()));
        }
    }
}
