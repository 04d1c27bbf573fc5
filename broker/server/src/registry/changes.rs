//! Changes the topology, and brings the directory and the links in line with it.

use std::collections::HashSet;
use std::sync::Arc;

use moorline_amqp::{Error, condition};
use moorline_cluster::{ClusterError, Creation, Holder, MEMORY_GROUP, QueueKey, QueueRecord, TopologyCommand, Update};
use moorline_model::admin::{Changes, Refusal};
use moorline_model::{Kind, QueueId, Resource, Subscription};
use moorline_routing::Subscriptions;

use super::Registry;
use crate::access::Profile;
use crate::clients::Notice;
use crate::limits::MAX_CLIENT_DEFINITION_BYTES;
use crate::refusal::{not_found, over_limit, storage_failed};

/// Queues in memory count from here, far above the ids that the topology allots and within JSON's exact integers.
const FIRST_MEMORY_QUEUE: u64 = 1 << 48;

impl Registry<'_> {
    /// Takes in the topology that the log held, and ends what should not have outlived the last run.
    pub async fn recover(&mut self, updates: Vec<Update>) -> Result<(), ClusterError> {
        self.absorb(updates).await;
        let records: Vec<_> = self.broker.directory.read().nodes().map(|node| node.record.clone()).collect();
        let transient = records.iter().filter(|record| record.creation().is_some_and(|creation| creation.transient));
        self.delete(transient.map(|record| record.id).collect()).await?;
        self.review(records.iter().map(|record| record.id).collect()).await
    }

    /// `changes` has been validated.
    pub async fn declare(&mut self, mut changes: Changes) -> Result<Vec<Refusal>, ClusterError> {
        let mut refused = Vec::new();
        self.broker.cluster.with_resources(|in_force| {
            changes.remove.retain(|removal| in_force.contains_key(&removal.key));
            let removed: HashSet<_> = changes.remove.iter().map(|removal| &removal.key).collect();
            changes.apply.retain(|new| in_force.get(&new.key()) != Some(new) || removed.contains(&new.key()));
        });
        if changes != Changes::default() {
            let sets_policy = |resource: &&Resource| matches!(resource.spec.kind(), Kind::Topic | Kind::ClientProfile);
            let mut leaders: Vec<_> = changes.apply.iter().filter(sets_policy).cloned().collect();
            refused = self.change(vec![TopologyCommand::Declare(changes)]).await?;
            leaders.retain(|resource| refused.iter().all(|refusal| refusal.key != resource.key()));
            self.follow_in_memory(&leaders).await;
        }
        Ok(refused)
    }

    pub async fn change(&mut self, commands: Vec<TopologyCommand>) -> Result<Vec<Refusal>, ClusterError> {
        let changed = self.broker.cluster.change(commands).await?;
        self.absorb(changed.updates).await;
        Ok(changed.refused)
    }

    /// Creates a client's queue or subscription, in place of any that has its key.
    pub(super) async fn create(
        &mut self,
        key: QueueKey,
        subscriptions: Vec<Subscription>,
        creation: Creation,
        durable: bool,
    ) -> Result<Arc<QueueRecord>, Error> {
        if self.ledger.client_definition_bytes >= MAX_CLIENT_DEFINITION_BYTES {
            let most = MAX_CLIENT_DEFINITION_BYTES >> 20;
            return Err(over_limit(format!(
                "clients' queues and subscriptions take the limit of {most} MiB; delete some"
            )));
        }
        if durable {
            let create = TopologyCommand::CreateQueue { key: key.clone(), subscriptions, creation: Box::new(creation) };
            let replace = self.named(&key).map(|_| TopologyCommand::DeleteQueue { key: key.clone() });
            self.change(replace.into_iter().chain([create]).collect()).await.map_err(storage_failed)?;
        } else {
            let id = QueueId(FIRST_MEMORY_QUEUE + self.ledger.memory_queues_made);
            self.ledger.memory_queues_made += 1;
            let holder = Holder::Client(creation);
            let record = QueueRecord { key: key.clone(), id, group: MEMORY_GROUP, subscriptions, holder };
            self.put_in_memory(vec![record]).await;
        }
        self.named(&key).ok_or_else(|| not_found("the address was taken while the queue was being created"))
    }

    /// Deletes nodes with their messages, unless a resource in force declares them.
    pub async fn delete(&mut self, ids: Vec<QueueId>) -> Result<(), ClusterError> {
        let (mut commands, mut updates) = (Vec::new(), Vec::new());
        for record in ids.into_iter().filter_map(|id| self.record(id)) {
            match record.key.clone() {
                key if record.group == MEMORY_GROUP => updates.push(Update::Queue { key, record: None }),
                key => commands.push(TopologyCommand::DeleteQueue { key }),
            }
        }
        self.absorb(updates).await;
        if !commands.is_empty() {
            self.change(commands).await?;
        }
        Ok(())
    }

    pub(super) fn named(&self, key: &QueueKey) -> Option<Arc<QueueRecord>> {
        self.broker.directory.read().named(&key.namespace, &key.name).map(|node| node.record.clone())
    }

    pub(super) async fn put_in_memory(&mut self, records: Vec<QueueRecord>) {
        let settings = records.iter().map(|record| (record.id, Some(record.settings()))).collect();
        self.broker.cluster.configure_memory(settings).await;
        let update = |record: QueueRecord| Update::Queue { key: record.key.clone(), record: Some(Arc::new(record)) };
        self.absorb(records.into_iter().map(update).collect()).await;
    }

    /// The topology does this for durable queues.
    async fn follow_in_memory(&mut self, resources: &[Resource]) {
        if resources.is_empty() {
            return;
        }
        let follow = |record: &QueueRecord| {
            let step = |so_far: Option<QueueRecord>, resource| {
                so_far.as_ref().unwrap_or(record).following(resource).or(so_far)
            };
            resources.iter().fold(None, step)
        };
        let followers = {
            let directory = self.broker.directory.read();
            let in_memory = directory.nodes().filter(|node| node.record.group == MEMORY_GROUP);
            in_memory.filter_map(|node| follow(&node.record)).collect::<Vec<_>>()
        };
        let ids: Vec<_> = followers.iter().map(|record| record.id).collect();
        self.put_in_memory(followers).await;
        // `autoDelete` may have changed.
        ids.into_iter().for_each(|id| self.review_soon(id));
    }

    async fn absorb(&mut self, updates: Vec<Update>) {
        let (mut ended, mut profiles) = (Vec::new(), HashSet::new());
        let updates = compile(updates).await;
        {
            let mut directory = self.broker.directory.write();
            for (update, subscriptions) in updates {
                match update {
                    Update::Topic { namespace, address, record } => directory.set_topic(namespace, address, record),
                    Update::Profile { namespace, name, spec } => {
                        let profile = spec.map(|spec| Arc::new(Profile::new(namespace.clone(), name.clone(), *spec)));
                        directory.set_profile(&namespace, &name, profile);
                        profiles.insert((namespace, name));
                    }
                    Update::Queue { key, record } => {
                        let before = directory.set_queue(&key, record.clone().map(|record| (record, subscriptions)));
                        self.ledger.client_definition_bytes += record.as_deref().map_or(0, definition_bytes);
                        self.ledger.client_definition_bytes -= before.as_deref().map_or(0, definition_bytes);
                        if let (Some(before), Some(record)) = (&before, &record)
                            && before.subscriptions != record.subscriptions
                        {
                            let links =
                                self.ledger.usage.get(&record.id).into_iter().flat_map(|usage| usage.links.values());
                            links.for_each(|(link, _)| link.client.tell(Notice::RightsInDoubt));
                        }
                        let serving = record.filter(|record| !record.is_retained()).map(|record| record.id);
                        ended.extend(before.filter(|before| Some(before.id) != serving));
                    }
                }
            }
        }
        if !profiles.is_empty() {
            for client in self.broker.clients.lock().iter() {
                if client.profile.is_empty() || profiles.contains(&(client.namespace.clone(), client.profile.clone())) {
                    client.tell(Notice::RightsInDoubt);
                }
            }
        }
        ended.iter().for_each(|record| self.evict_links(record.id));
        let in_memory = ended.iter().filter(|record| record.group == MEMORY_GROUP);
        let freed: Vec<_> = in_memory.map(|record| (record.id, None)).collect();
        if !freed.is_empty() {
            self.broker.cluster.configure_memory(freed).await;
        }
    }

    fn evict_links(&mut self, id: QueueId) {
        let Some(usage) = self.ledger.usage.remove(&id) else { return };
        usage.review_at.map(|at| self.ledger.reviews.remove(&(at, id)));
        for (link, _) in usage.links.into_values() {
            let error = Error::new(condition::RESOURCE_DELETED, "the link's queue or subscription has been removed");
            link.client.tell(Notice::Evicted(link.link, Box::new(error)));
        }
    }
}

/// Compiles the subscriptions of queues that serve, before the directory is locked.
async fn compile(updates: Vec<Update>) -> Vec<(Update, Option<Subscriptions>)> {
    fn subscriptions(update: &Update) -> &[Subscription] {
        match update {
            Update::Queue { record: Some(record), .. } if !record.is_retained() => &record.subscriptions,
            _ => &[],
        }
    }
    let is_quick = |rule: &Subscription| rule.filter.xpaths.is_empty();
    let quick = updates.iter().flat_map(subscriptions).enumerate().all(|(n, rule)| n == 0 && is_quick(rule));
    let compile_one = |update: Update| {
        let compiled = Some(subscriptions(&update)).filter(|rules| !rules.is_empty()).and_then(|rules| {
            let log = |error: &_| tracing::error!(?update, %error, "stored subscriptions are invalid, and get nothing");
            Subscriptions::compile(rules).inspect_err(log).ok()
        });
        (update, compiled)
    };
    let compile_all = move || updates.into_iter().map(compile_one).collect();
    if quick { compile_all() } else { tokio::task::spawn_blocking(compile_all).await.unwrap_or_default() }
}

fn definition_bytes(record: &QueueRecord) -> usize {
    record.creation().and_then(|_| serde_json::to_vec(record).ok()).map_or(0, |json| json.len())
}
