//! Changes the topology and the nodes in memory, and brings the links in line with them.

use std::sync::Arc;

use moorline_amqp::{Error, condition};
use moorline_metadata::{Creation, Holder, QueueKey, QueueRecord, TopologyCommand};
use moorline_model::admin::Refusal;
use moorline_model::{Kind, QueueId, ResourceKey, Subscription, is_memory, memory_group};
use moorline_node::ClusterError;
use moorline_queue::StreamId;
use serde::{Deserialize, Serialize};

use super::{Call, Registry};
use crate::clients::Identity;
use crate::coordination::News;
use crate::refusal::{not_found, storage_failed};

/// Commands that do no harm if they are applied twice.
#[derive(Serialize, Deserialize)]
pub(crate) struct Change(pub Vec<TopologyCommand>);

/// Deletes a node with its messages, unless a resource in force declares it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Delete(pub QueueId);

/// Has the pods from this number on leave, or says why they cannot.
#[derive(Serialize, Deserialize)]
pub(crate) struct Resize(pub u32);

impl Call for Resize {
    type Answer = Result<(), String>;

    async fn run(&self, registry: &mut Registry<'_>) -> Result<Self::Answer, Error> {
        let resized = registry.broker.cluster.resize(self.0).await;
        registry.broker.absorb_topology().await;
        registry.awaits_pods = resized.is_ok();
        Ok(resized)
    }
}

impl Call for Change {
    type Answer = ();

    async fn run(&self, registry: &mut Registry<'_>) -> Result<(), Error> {
        registry.change(self.0.clone()).await.map(drop).map_err(storage_failed)
    }
}

impl Call for Delete {
    type Answer = ();

    async fn run(&self, registry: &mut Registry<'_>) -> Result<(), Error> {
        registry.awaits_pods = true;
        registry.delete(vec![self.0]).await.map_err(storage_failed)
    }
}

impl Registry<'_> {
    pub async fn change(&mut self, commands: Vec<TopologyCommand>) -> Result<Vec<Refusal>, ClusterError> {
        let changed = self.broker.cluster.change(commands).await?;
        self.broker.absorb_topology().await;
        self.awaits_pods = true;
        self.follow_changes();
        Ok(changed.refused)
    }

    /// Creates a client's queue or subscription, in place of any that has its key.
    pub async fn create(
        &mut self,
        client: &Identity,
        key: QueueKey,
        subscriptions: Vec<Subscription>,
        creation: Creation,
        durable: bool,
    ) -> Result<Arc<QueueRecord>, Error> {
        self.check_room_for_node(client, &key)?;
        let kept = self.with_waiting_letters(Vec::from_iter(self.named(&key))).await.pop();
        if durable {
            let create = TopologyCommand::CreateQueue { key: key.clone(), subscriptions, creation: Box::new(creation) };
            let replace = self.named(&key).map(|_| match kept {
                Some(_) => TopologyCommand::EndQueue { key: key.clone() },
                None => TopologyCommand::DeleteQueue { key: key.clone() },
            });
            self.change(replace.into_iter().chain([create]).collect()).await.map_err(storage_failed)?;
        } else {
            let id = self.coordinator.new_memory_queue(self.broker);
            let holder = Holder::Client(creation);
            let record = QueueRecord { key: key.clone(), id, group: memory_group(client.node), subscriptions, holder };
            let ended = kept.as_deref().cloned().map(QueueRecord::into_ended);
            self.put_in_memory(ended.into_iter().chain([record]).collect()).await;
        }
        kept.iter().for_each(|record| self.review_soon(record.id));
        self.named(&key).ok_or_else(|| not_found("the address was taken while the queue was being created"))
    }

    /// Deletes nodes with their messages and dead letters, unless a resource in force declares them.
    pub async fn delete(&mut self, ids: Vec<QueueId>) -> Result<(), ClusterError> {
        let (mut commands, mut in_memory) = (Vec::new(), Vec::new());
        for id in ids {
            let Some(record) = self.record(id) else { continue };
            self.disown(&record);
            if is_memory(record.group) {
                in_memory.push(record.id);
            } else {
                commands.push(TopologyCommand::DeleteQueue { key: record.key.clone() });
            }
        }
        if !in_memory.is_empty() {
            self.announce(News::Ended(in_memory)).await;
        }
        if !commands.is_empty() {
            self.change(commands).await?;
        }
        Ok(())
    }

    pub async fn put_in_memory(&mut self, records: Vec<QueueRecord>) {
        self.announce(News::Nodes(records.into_iter().map(Arc::new).collect())).await;
    }

    pub async fn set_owner(&mut self, id: QueueId, connection: StreamId) {
        if self.broker.directory.read().node(id).is_some_and(|node| node.owner != Some(connection)) {
            self.coordinator.announce(self.broker, News::Owners(vec![(id, connection)])).await;
        }
    }

    pub(super) async fn announce(&mut self, news: News) {
        self.coordinator.announce(self.broker, news).await;
        self.awaits_pods = true;
        self.follow_changes();
    }

    /// The record, if its Topic's policy or its profile's template has changed since. The topology does this for
    /// durable queues.
    pub(super) fn refreshed(&self, record: &QueueRecord) -> Option<QueueRecord> {
        let (namespace, creation) = (&record.key.namespace, record.creation()?);
        let topic = |address: &String| self.broker.directory.read().topic(namespace, address)?.resource.clone();
        let sources = [
            (Kind::Topic, creation.via_topic.as_ref().and_then(topic)),
            (Kind::ClientProfile, Some(creation.profile.clone())),
        ];
        let keys = sources
            .into_iter()
            .filter_map(|(kind, name)| Some(ResourceKey { kind, namespace: namespace.clone(), name: name? }));
        self.broker.cluster.with_resources(|in_force| {
            let resources = keys.filter_map(|key| in_force.get(&key));
            resources.fold(None, |so_far, resource| so_far.as_ref().unwrap_or(record).following(resource).or(so_far))
        })
    }

    pub async fn refresh_in_memory(&mut self) {
        let mut records: Vec<_> = self.broker.directory.read().nodes().map(|node| node.record.clone()).collect();
        records.retain(|record| is_memory(record.group));
        let followers: Vec<_> = records.iter().filter_map(|record| self.refreshed(record)).collect();
        let ids: Vec<_> = followers.iter().map(|record| record.id).collect();
        self.put_in_memory(followers).await;
        // `autoDelete` may have changed.
        ids.into_iter().for_each(|id| self.review_soon(id));
    }

    /// Evicts the links of the nodes that have gone from the directory, and what its limits no longer allow.
    pub(super) fn follow_changes(&mut self) {
        let aftermath = self.coordinator.take_aftermath();
        aftermath.ended.into_iter().for_each(|id| self.forget(id));
        if aftermath.limits {
            self.enforce_limits();
        }
    }
}

pub(super) fn node_removed() -> Error {
    Error::new(condition::RESOURCE_DELETED, "the link's queue or subscription has been removed")
}
