//! The queues of a run, and a client's way to them.
//!
//! A shard is a group with two queues that get the same messages. Consumers work on one. The other, the archive, is read
//! only at the end: it shows what was stored, and it is the backlog that a snapshot has to carry.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use moorline_metadata::{Creation, QueueKey, QueueName, QueueRecord, TopologyCommand, Update};
use moorline_model::{AccessType, Bodies, DEAD_MESSAGE_QUEUE, DeadLetter, DeadLetterStrategy, Policy, QueueId};
use moorline_node::{Cluster, DeadLetterRoute, DeadLetterRouter, DeadMessage, GroupPipeline};
use moorline_queue::{Batch, Event, Purpose, Request, Route};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::history::{Answer, ClientId, History, MessageId, SentBatch};
use crate::{Node, hooks};

pub const SHARDS: usize = 2;
/// Its work queue has no setting at all, so its dead letters go to `#DEAD_MSG_QUEUE`.
pub const DEFAULT_SHARD: usize = 0;
pub const EXCLUSIVE_SHARD: usize = 1;
/// In a group of its own, so that dead letters cross from one group to another.
pub const DEAD: &str = "dead";
/// Where `#DEAD_MSG_QUEUE` is redriven to, in another group.
pub const REDRIVEN: &str = "redriven";
const RETRY: Duration = Duration::from_millis(100);

pub fn work(shard: usize) -> String {
    format!("work-{shard}")
}

pub fn archive(shard: usize) -> String {
    format!("archive-{shard}")
}

fn policies(strategy: DeadLetterStrategy) -> BTreeMap<String, Policy> {
    let on_shard = |shard| Policy { shard: Some(shard as u32), ..Policy::default() };
    let queue = (strategy != DeadLetterStrategy::Discard).then(|| DEAD.into());
    let exclusive = Policy {
        access_type: Some(AccessType::Exclusive),
        dead_letter: Some(Box::new(DeadLetter { queue, strategy, ..DeadLetter::default() })),
        delivery_limit: Some(-1),
        ..on_shard(EXCLUSIVE_SHARD)
    };
    let archives = (0..SHARDS).map(|shard| (archive(shard), on_shard(shard)));
    let targets = [(DEAD_MESSAGE_QUEUE, Policy::default()), (DEAD, on_shard(SHARDS)), (REDRIVEN, on_shard(SHARDS))];
    let work = [(work(DEFAULT_SHARD), Policy::default()), (work(EXCLUSIVE_SHARD), exclusive)];
    archives.chain(targets.map(|(name, policy)| (name.to_owned(), policy))).chain(work).collect()
}

/// What the clients of one run of a pod share.
#[derive(Clone)]
pub struct PodContext {
    pub node: Node,
    pub cluster: Arc<Cluster>,
    pub history: Arc<Mutex<History>>,
    pub producing: watch::Receiver<bool>,
    pub queues: Arc<BTreeMap<String, Arc<QueueRecord>>>,
}

/// Waits for the queues, and creates them if this pod is the one that can.
pub async fn await_queues(cluster: &Cluster, strategy: DeadLetterStrategy) -> BTreeMap<String, Arc<QueueRecord>> {
    let create = |(name, asked)| TopologyCommand::CreateQueue {
        key: QueueKey { namespace: "default".into(), name: QueueName::Queue(name) },
        subscriptions: Vec::new(),
        creation: Box::new(Creation { asked, default_access: AccessType::NonExclusive, ..Creation::default() }),
    };
    let mut queues = BTreeMap::new();
    loop {
        for update in cluster.take_updates().1 {
            if let Update::Queue { key, record: Some(record) } = update {
                queues.insert(key.name.to_string(), record);
            }
        }
        if !queues.is_empty() {
            return queues;
        }
        if is_coordinator(cluster) {
            // It may have lost the lead meanwhile, and then the next one tries.
            drop(cluster.change(policies(strategy).into_iter().map(create).collect()).await);
        }
        sleep(RETRY).await;
    }
}

pub async fn forward_dead_letters(context: PodContext) {
    let (never, _) =
        tokio::join!(biased; context.cluster.forward_dead_letters(&context), context.cluster.finish_abandoned_moves());
    match never {}
}

impl DeadLetterRouter for PodContext {
    /// These scenarios' messages are not AMQP, and have no keys.
    fn read_keys(&self, _: &mut moorline_queue::Batch) {}

    async fn address(&self, source: QueueId, messages: Vec<DeadMessage>) -> Vec<DeadLetterRoute> {
        let target =
            &self.queues[if source == self.queues[&work(DEFAULT_SHARD)].id { DEAD_MESSAGE_QUEUE } else { DEAD }];
        let targets = Vec::from_iter((!hooks::DROP_DEAD_LETTERS.get()).then_some((target.group, target.id)));
        messages
            .iter()
            .map(|dead| DeadLetterRoute::Send { body: dead.body.to_vec(), priority: 0, targets: targets.clone() })
            .collect()
    }

    fn namespace_of(&self, _: QueueId) -> Option<Arc<str>> {
        Some("default".into())
    }

    fn note(&self, _: QueueId, _: u64, _: u64) {}
}

pub fn is_coordinator(cluster: &Cluster) -> bool {
    cluster.coordinator().borrow().is_some_and(|term| term.node == cluster.node())
}

/// One connection's pipeline to a group, with the record of what it sent.
pub struct Client {
    pub id: ClientId,
    pub context: PodContext,
    pub pipeline: GroupPipeline,
    pub events: mpsc::UnboundedReceiver<Event>,
    /// Where in the history each batch is, by sequence number.
    sendings: Vec<usize>,
    answered: usize,
    next_number: u32,
}

impl Client {
    pub fn connect(context: &PodContext, queue: &str) -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        let group = context.cluster.group(context.queues[queue].group).expect("an update has named the group");
        let pipeline = group.connect(context.cluster.new_pipeline(), move |event| drop(sender.send(event)));
        let id = context.history.lock().new_client();
        Self { id, context: context.clone(), pipeline, events, sendings: Vec::new(), answered: 0, next_number: 0 }
    }

    pub fn unanswered(&self) -> usize {
        self.sendings.len() - self.answered
    }

    /// Sends new messages to both queues of the shard or, with a transaction, to its archive.
    pub fn send(&mut self, shard: usize, count: u32, transaction: Option<(Purpose, Vec<MessageId>)>) {
        let (purpose, acknowledges) = transaction.unzip();
        let numbers = self.next_number..self.next_number + count;
        self.next_number = numbers.end;
        let mut history = self.context.history.lock();
        let (node, at) = (self.context.node, history.now);
        let sending = SentBatch { shard, node, sender: self.id, numbers, acknowledges, at, answer: None };
        let bodies: Bodies = sending.messages().map(MessageId::body).collect();
        let queues = purpose.is_none().then(|| work(shard)).into_iter().chain([archive(shard)]);
        let routes = queues.map(|queue| Route::new(self.context.queues[&queue].id, 0..count)).collect();
        let mut batch = Batch::new(self.sendings.len() as u64, bodies, routes);
        batch.purpose = purpose.unwrap_or_default();
        self.sendings.push(history.sendings.len());
        history.sendings.push(sending);
        drop(history);
        self.pipeline.send([Request::Enqueue(batch)]);
    }

    /// Takes the answer to the oldest batch. Any other event is a violation.
    pub fn note(&mut self, event: &Event) {
        let history = &mut *self.context.history.lock();
        match (event, self.sendings.get(self.answered)) {
            (Event::Enqueued { sequence, refused }, Some(&position)) if *sequence == self.answered as u64 => {
                let sending = &mut history.sendings[position];
                sending.answer = Some(Answer { confirmed: refused.is_empty(), at: history.now });
                self.answered += 1;
                if !refused.is_empty() && sending.acknowledges.is_none() {
                    history.violations.push(format!("refused for no reason: {sending:?}: {refused:?}"));
                }
            }
            _ => history.violations.push(format!("client {} on pod {} got {event:?}", self.id, self.context.node)),
        }
    }
}
