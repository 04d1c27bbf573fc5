//! The task that drives the registry while this pod coordinates: it gives it its inputs, and carries out its effects.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use moorline_model::audit::Caller;
use moorline_model::{Cost, NodeId};
use moorline_registry::{
    ChannelId, Done, Effect, Input, Now, Registry, Start, TaskId, ToCoordinator, ToPod, Work, commands_for,
};
use moorline_runtime::{now, random, unix_ms};
use tokio::sync::mpsc;
use tokio::time::sleep_until;

use super::{Coordination, audited};
use crate::cluster::Cluster;
use crate::limits::QUOTA_ALARM_TIME;
use crate::local_table::{LocalTable, TopologyFeed};

/// How channels reach the task.
#[derive(Clone)]
pub(crate) struct DriverHandle {
    events: mpsc::UnboundedSender<(ChannelId, ChannelEvent)>,
    last_channel: Arc<AtomicU64>,
}

/// One channel's way in. Dropping it says that the channel has broken.
pub(super) struct Port {
    events: mpsc::UnboundedSender<(ChannelId, ChannelEvent)>,
    channel: ChannelId,
}

enum ChannelEvent {
    Opened(OpenChannel),
    Message(ToCoordinator),
    Closed,
}

struct OpenChannel {
    node: NodeId,
    incarnation: u64,
    outbox: mpsc::UnboundedSender<ToPod>,
}

pub(super) struct Driver {
    cluster: Arc<Cluster>,
    table: Arc<LocalTable>,
    registry: Registry,
    /// The budget for declared resources.
    declared: Cost,
    topology: TopologyFeed,
    events: mpsc::UnboundedReceiver<(ChannelId, ChannelEvent)>,
    channels: BTreeMap<ChannelId, OpenChannel>,
    /// Polled in the order of their start, which is thus the order of their entries in the log.
    work: FuturesUnordered<BoxFuture<'static, (TaskId, Done)>>,
}

impl DriverHandle {
    /// Returns the way in, and what has to be sent to the pod.
    pub(super) fn open(&self, node: NodeId, incarnation: u64) -> (Port, mpsc::UnboundedReceiver<ToPod>) {
        let channel = ChannelId(self.last_channel.fetch_add(1, Ordering::Relaxed));
        let (port, (outbox, unsent)) = (Port { events: self.events.clone(), channel }, mpsc::unbounded_channel());
        port.tell(ChannelEvent::Opened(OpenChannel { node, incarnation, outbox }));
        (port, unsent)
    }
}

impl Port {
    pub fn send(&self, message: ToCoordinator) {
        self.tell(ChannelEvent::Message(message));
    }

    /// Once the task has ended, the channel finds its outbox closed.
    fn tell(&self, event: ChannelEvent) {
        let _ = self.events.send((self.channel, event));
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.tell(ChannelEvent::Closed);
    }
}

impl Driver {
    pub async fn new(coordination: &Coordination) -> (Self, DriverHandle) {
        let Coordination { cluster, table, settings, .. } = coordination;
        let (copy, topology_version, topology) = table.subscribe().await;
        let start = Start {
            node: cluster.node(),
            table: copy,
            topology_version,
            pods: cluster.pods(),
            absences: coordination.absences.lock().clone(),
            definition_bytes: settings.definition_bytes,
            version1: settings.version1.clone(),
            random: random(),
        };
        let (registry, (sender, events)) = (Registry::new(surroundings(cluster), start), mpsc::unbounded_channel());
        let (channels, work) = Default::default();
        let driver = Self {
            cluster: cluster.clone(),
            table: table.clone(),
            registry,
            declared: settings.declared,
            topology,
            events,
            channels,
            work,
        };
        (driver, DriverHandle { events: sender, last_channel: Arc::default() })
    }

    /// Returns when the registry resigns.
    pub async fn run(mut self) {
        loop {
            let Some(input) = self.next_input().await else { continue };
            // Finished work has to come after its changes, which are in the feed by now.
            let earlier = if matches!(input, Input::Done(..)) { self.topology.len() } else { 0 };
            for _ in 0..earlier {
                if let Ok((version, updates)) = self.topology.try_recv()
                    && !self.handle(Input::Topology(version, updates))
                {
                    return;
                }
            }
            if !self.handle(input) {
                return;
            }
        }
    }

    async fn next_input(&mut self) -> Option<Input> {
        let timeout = self.registry.next_timeout();
        let (channel, event) = tokio::select! {
            biased;
            Some((task, done)) = self.work.next() => return Some(Input::Done(task, done)),
            Some((version, updates)) = self.topology.recv() => return Some(Input::Topology(version, updates)),
            Some(event) = self.events.recv() => event,
            () = sleep_until(timeout.unwrap_or_else(now).into()), if timeout.is_some() => return Some(Input::Timeout),
            else => return std::future::pending().await,
        };
        match event {
            ChannelEvent::Opened(open) => self.channels.insert(channel, open).and(None),
            ChannelEvent::Message(ToCoordinator::Register(registration)) => {
                let &OpenChannel { node, incarnation, .. } = self.channels.get(&channel)?;
                // An earlier run that is still about must not displace the present one.
                if !self.cluster.pods().iter().any(|pod| (pod.node, pod.incarnation) == (node, incarnation)) {
                    return self.channels.remove(&channel).and(None);
                }
                Some(Input::Registered { channel, node, incarnation, registration })
            }
            ChannelEvent::Message(message) => Some(Input::Message(channel, message)),
            ChannelEvent::Closed => self.channels.remove(&channel).map(|_| Input::Disconnected(channel)),
        }
    }

    /// Returns false if the registry has resigned.
    fn handle(&mut self, input: Input) -> bool {
        for effect in self.registry.handle(surroundings(&self.cluster), input) {
            match effect {
                Effect::Send(channel, message) => {
                    drop(self.channels.get(&channel).map(|open| open.outbox.send(message)))
                }
                Effect::Close(channel) => drop(self.channels.remove(&channel)),
                Effect::Start(task, work, caller) => {
                    let (cluster, table, declared) = (self.cluster.clone(), self.table.clone(), self.declared);
                    self.work
                        .push(Box::pin(async move { (task, perform(&cluster, &table, declared, work, caller).await) }));
                }
                Effect::Alarm(alarm) => self.cluster.raise_alarm(alarm, QUOTA_ALARM_TIME),
                Effect::Resign => return false,
            }
        }
        true
    }
}

fn surroundings(cluster: &Cluster) -> Now {
    let instant = now();
    let leads = cluster.coordinates_until().is_some_and(|until| until.into_std() > instant);
    Now { instant, unix_ms: unix_ms(), leads, version: cluster.version() }
}

async fn perform(cluster: &Cluster, table: &LocalTable, declared: Cost, work: Work, caller: Option<Caller>) -> Done {
    let change = async |commands| Done::Changed(audited::change(cluster, commands, caller.as_ref()).await);
    let done = match work {
        Work::Measure(records) => return Done::Measured(cluster.depths(&records).await),
        Work::Change(commands) => change(commands).await,
        Work::Declare { declare, retried } => {
            let version = cluster.version();
            let (commands, over_budget) = cluster
                .with_topology(|topology| commands_for(&declare, retried, topology, declared, version, unix_ms()));
            match change(commands).await {
                Done::Changed(Ok(refused)) => Done::Changed(Ok([over_budget, refused].concat())),
                failed => failed,
            }
        }
        Work::Resize(size) => Done::Resized(cluster.resize(size).await),
    };
    table.catch_up().await;
    done
}
