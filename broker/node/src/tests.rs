//! The groups on a simulated disk.

use std::collections::BTreeSet;
use std::sync::Arc;

use moorline_log::{Config, Log, SimulatedDisk};
use moorline_metadata::{QueueKey, QueueName, QueueRecord, TopologyCommand, Update};
use moorline_model::{GroupId, NodeId, QueueId, memory_group};
use moorline_queue::{Batch, ConsumerId, Consumption, Event, QueueSettings, Refusal, Request, Route, Settlement};
use moorline_replication::ClusterError;
use tokio::sync::mpsc;

use crate::cluster::Cluster;
use crate::group::GroupPipeline;
use crate::limits::MEMORY_GROUP_BYTES;
use crate::settings::Settings;

const CONSUMER: ConsumerId = ConsumerId(0);

/// Segments this small roll, and are copied forward, within a short test.
fn open_log(disk: &SimulatedDisk) -> Result<Log, ClusterError> {
    Ok(Log::open(disk.clone(), Config { segment_bytes: 4096, ..Config::default() })?)
}

/// One pipeline to one queue. Its calls return `None` once the storage has failed.
struct Client<'a> {
    cluster: &'a Cluster,
    pipeline: GroupPipeline,
    events: mpsc::UnboundedReceiver<Event>,
    queue: QueueId,
    sequence: u64,
}

impl<'a> Client<'a> {
    fn new(cluster: &'a Cluster, group: GroupId, queue: QueueId) -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        let pipeline =
            cluster.group(group).unwrap().connect(cluster.new_pipeline(), move |event| drop(sender.send(event)));
        Self { cluster, pipeline, events, queue, sequence: 0 }
    }

    async fn next(&mut self) -> Option<Event> {
        tokio::select! {
            biased;
            event = self.events.recv() => event,
            _ = self.cluster.failed() => None,
        }
    }

    async fn publish(&mut self, body: &[u8]) -> Option<Option<Refusal>> {
        let (bodies, routes) = ([body].into_iter().collect(), vec![Route::new(self.queue, 0..1)]);
        self.pipeline.send([Request::Enqueue(Batch::new(self.sequence, bodies, routes))]);
        self.sequence += 1;
        let Event::Enqueued { refused, .. } = self.next().await? else { panic!("expected a confirm") };
        Some(refused.first().map(|refused| refused.reason))
    }

    /// Takes all that is waiting, with each message's place.
    async fn take_all(&mut self) -> Option<Vec<(u64, Vec<u8>)>> {
        let subscribe =
            Request::Subscribe { consumer: CONSUMER, queue: self.queue, consumption: Consumption::default() };
        self.pipeline.send([subscribe, Request::Credit { consumer: CONSUMER, limit: u64::MAX, drain: Some(0) }]);
        let mut taken = Vec::new();
        while let Event::Dispatched { deliveries, .. } = self.next().await? {
            for delivery in deliveries {
                for (seq, ordinal) in delivery.messages.zip(delivery.ordinal..) {
                    let (first, bodies) = self.pipeline.group().bodies(delivery.entry, ordinal).await.ok()?.unwrap();
                    taken.push((seq, bodies.get(ordinal - first).to_vec()));
                }
            }
        }
        Some(taken)
    }

    async fn acknowledge(&mut self, seq: u64) -> Option<()> {
        let settle = Request::Settle { consumer: CONSUMER, messages: seq..seq + 1, settlement: Settlement::Accepted };
        self.pipeline.send([settle, Request::Sync { token: 0 }]);
        self.next().await.map(drop)
    }
}

/// Opens the cluster, and the queue `orders` in it.
async fn open(disk: &SimulatedDisk) -> Result<(Cluster, Arc<QueueRecord>), ClusterError> {
    let cluster = Cluster::start(open_log(disk)?, Settings::default()).await?;
    let key = QueueKey { namespace: "default".into(), name: QueueName::Queue("orders".into()) };
    let create = TopologyCommand::CreateQueue { key, subscriptions: Vec::new(), creation: Box::default() };
    cluster.change(vec![create]).await?;
    let (_, updates) = cluster.take_updates();
    let [Update::Queue { record: Some(record), .. }] = &updates[..] else { panic!("expected one queue: {updates:?}") };
    Ok((cluster, record.clone()))
}

/// What a client was told before the power went.
#[derive(Default)]
struct Promises {
    sent: BTreeSet<u8>,
    confirmed: BTreeSet<u8>,
    acknowledging: BTreeSet<u8>,
    acknowledged: BTreeSet<u8>,
}

async fn work(disk: &SimulatedDisk, promises: &mut Promises) -> Option<()> {
    let (cluster, queue) = open(disk).await.ok()?;
    for round in 0..3 {
        let mut client = Client::new(&cluster, queue.group, queue.id);
        for number in round * 4..round * 4 + 4 {
            promises.sent.insert(number);
            assert_eq!(client.publish(&[number; 700]).await?, None);
            promises.confirmed.insert(number);
        }
        for (seq, body) in client.take_all().await?.into_iter().filter(|(_, body)| body[0] % 4 > 0) {
            promises.acknowledging.insert(body[0]);
            client.acknowledge(seq).await?;
            promises.acknowledged.insert(body[0]);
        }
        cluster.snapshot_all().await.ok()?;
    }
    Some(())
}

/// Cuts the power after `operations`. Returns whether the work finished first, or the promise that was broken.
async fn survives_cut(disk: SimulatedDisk, operations: u64) -> Result<bool, String> {
    let mut promises = Promises::default();
    disk.cut_power_after(operations);
    let finished = work(&disk, &mut promises).await.is_some();

    let (cluster, queue) = open(&disk.reboot(operations)).await.map_err(|error| error.to_string())?;
    let left = Client::new(&cluster, queue.group, queue.id).take_all().await.ok_or("the storage failed")?;
    cluster.stop().await.unwrap();
    let numbers: Vec<_> = left.iter().map(|(_, body)| body[0]).collect();
    let lost = promises.confirmed.difference(&promises.acknowledging).find(|number| !numbers.contains(number));
    let wrong = numbers.iter().find(|number| promises.acknowledged.contains(number) || !promises.sent.contains(number));
    let whole = numbers.is_sorted_by(|a, b| a < b) && left.iter().all(|(_, body)| *body == [body[0]; 700]);
    match (lost, wrong, whole) {
        (None, None, true) => Ok(finished),
        verdict => Err(format!("lost, wrongly present, whole: {verdict:?}")),
    }
}

#[tokio::test]
async fn a_power_cut_at_any_write_keeps_every_promise() {
    let mut operations = 0;
    while !survives_cut(SimulatedDisk::default(), operations)
        .await
        .unwrap_or_else(|fault| panic!("at {operations}: {fault}"))
    {
        operations += 1;
    }
    assert!(operations > 60, "the work took only {operations} operations");
}

#[tokio::test]
async fn a_disk_that_does_not_sync_breaks_the_promises() {
    let disk = SimulatedDisk::default();
    disk.ignore_syncs();
    assert!(survives_cut(disk, 60).await.is_err());
}

#[tokio::test]
async fn stuck_subscribers_share_a_bounded_memory_with_one_that_keeps_up() {
    let (cluster, _) = open(&SimulatedDisk::default()).await.unwrap();
    cluster
        .configure_memory((0..5).map(|id| (QueueId(id), "a".into(), Some(QueueSettings::default()))).collect())
        .await;
    let mut clients: Vec<_> = (0..5).map(|id| Client::new(&cluster, memory_group(NodeId(0)), QueueId(id))).collect();
    let (body, mut held) = (vec![7; 1 << 20], 0);
    for client in &mut clients[1..] {
        while client.publish(&body).await.unwrap().is_none() {
            held += body.len() as u64;
            assert!(held < MEMORY_GROUP_BYTES);
        }
    }
    assert!(held >= MEMORY_GROUP_BYTES / 2);
    let largest = vec![1; moorline_model::MAX_MESSAGE_BYTES as usize];
    assert_eq!(clients[0].publish(&largest).await, Some(None));
    assert!(clients[0].take_all().await.unwrap() == [(0, largest)]);
}

#[tokio::test]
async fn one_namespace_with_many_full_queues_leaves_memory_for_another() {
    let (cluster, _) = open(&SimulatedDisk::default()).await.unwrap();
    let queue = |id| (QueueId(id), if id == 0 { "modest" } else { "greedy" }.into(), Some(QueueSettings::default()));
    cluster.configure_memory((0..400).map(queue).collect()).await;
    let client = |id| Client::new(&cluster, memory_group(NodeId(0)), QueueId(id));
    let (mut body, mut held) = (vec![7; 4 << 20], 0);
    // Each empty queue takes one message, and ever smaller ones fill what is left.
    for id in 1..400 {
        match client(id).publish(&body).await.unwrap() {
            None => held += body.len() as u64,
            Some(_) => body.truncate(body.len() / 2),
        }
    }
    assert!((MEMORY_GROUP_BYTES / 4 * 3..MEMORY_GROUP_BYTES).contains(&held), "{held}");
    let mut modest = client(0);
    for _ in 0..4 {
        assert_eq!(modest.publish(&vec![1; 1 << 20]).await, Some(None));
    }
}

#[tokio::test]
async fn a_disk_that_fails_during_the_start_is_named_as_the_cause() {
    let disk = SimulatedDisk::default();
    let log = open_log(&disk).unwrap();
    disk.cut_power_after(0);
    assert!(matches!(Cluster::start(log, Settings::default()).await, Err(ClusterError::Log(_))));
}
