//! Brings this pod's directory in line with the topology, and with the coordinator's news.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use moorline_metadata::{QueueRecord, Update};
use moorline_model::{QueueId, Subscription, memory_group};
use moorline_queue::QueueSettings;
use moorline_routing::Subscriptions;
use tokio::time::Instant;

use super::News;
use crate::access::Profile;
use crate::broker::Broker;
use crate::clients::Notice;
use crate::directory::Compiled;

impl Broker {
    /// Do not cancel it.
    pub async fn absorb_topology(&self) {
        let _in_order = self.liaison.absorbing.lock().await;
        let (version, updates) = self.cluster.take_updates();
        let coordinator = self.liaison.coordinator();
        // Before any answer can rest on it.
        coordinator.iter().for_each(|coordinator| coordinator.roster.lock().announce_topology(version));
        self.absorb(updates).await;
        self.liaison.absorbed.send_replace(version);
        coordinator.iter().for_each(|coordinator| coordinator.has_work.notify_one());
    }

    pub(super) async fn hear(&self, news: News) {
        match news {
            News::Nodes(records) => self.put_nodes(records).await,
            News::Ended(ids) => self.remove_nodes(ids).await,
            News::Home { node, nodes, absence } => {
                match absence {
                    Some(absence) => self.liaison.absences.lock().insert(node, absence),
                    None => self.liaison.absences.lock().remove(&node),
                };
                let listed: HashSet<_> = nodes.iter().map(|record| record.id).collect();
                let is_gone =
                    |record: &&Arc<QueueRecord>| record.group == memory_group(node) && !listed.contains(&record.id);
                let gone = self
                    .directory
                    .read()
                    .nodes()
                    .map(|node| &node.record)
                    .filter(is_gone)
                    .map(|record| record.id)
                    .collect();
                self.remove_nodes(gone).await;
                self.put_nodes(nodes).await;
            }
            News::Owners(owners) => {
                let mut directory = self.directory.write();
                owners.into_iter().for_each(|(id, owner)| directory.set_owner(id, owner));
            }
            News::Publishers(spread) => self.directory.write().set_publishing_pods(spread),
        }
    }

    async fn put_nodes(&self, mut records: Vec<Arc<QueueRecord>>) {
        records.retain(|record| self.directory.read().node(record.id).is_none_or(|node| node.record != *record));
        self.configure_own(&records, |record| Some(record.settings())).await;
        let update = |record: Arc<QueueRecord>| Update::Queue { key: record.key.clone(), record: Some(record) };
        self.absorb(records.into_iter().map(update).collect()).await;
    }

    async fn remove_nodes(&self, ids: Vec<QueueId>) {
        let key_of = |id| Some(self.directory.read().node(id)?.record.key.clone());
        self.absorb(ids.into_iter().filter_map(key_of).map(|key| Update::Queue { key, record: None }).collect()).await;
    }

    /// Each pod looks after the queues in its own memory.
    async fn configure_own(&self, records: &[Arc<QueueRecord>], settings: fn(&QueueRecord) -> Option<QueueSettings>) {
        let own = records.iter().filter(|record| record.group == memory_group(self.node));
        let queues: Vec<_> = own.map(|record| (record.id, settings(record))).collect();
        if !queues.is_empty() {
            self.cluster.configure_memory(queues).await;
        }
    }

    async fn absorb(&self, updates: Vec<Update>) {
        if updates.is_empty() {
            return;
        }
        let (mut ended, mut profiles, mut namespaces) = (Vec::new(), HashSet::new(), HashSet::new());
        let (updates, coordinator) = (compile(updates).await, self.liaison.coordinator());
        {
            let (mut directory, mut limits, now) = (self.directory.write(), false, Instant::now());
            for (update, subscriptions) in updates {
                match update {
                    Update::Topic { namespace, address, record } => {
                        directory.set_topic(namespace, address, record.map(|record| (record, subscriptions)));
                    }
                    Update::Profile { namespace, name, spec } => {
                        let profile = spec.map(|spec| Arc::new(Profile::new(namespace.clone(), name.clone(), *spec)));
                        directory.set_profile(&namespace, &name, profile);
                        profiles.insert((namespace, name));
                        limits = true;
                    }
                    Update::Quotas(quotas) => {
                        directory.set_quotas(quotas);
                        limits = true;
                    }
                    Update::Queue { key, record } => {
                        let before =
                            directory.set_queue(&key, record.clone().map(|record| (record, subscriptions)), now);
                        if before.as_ref().zip(record.as_ref()).is_some_and(|(old, new)| concerns_links(old, new)) {
                            namespaces.insert(key.namespace);
                        }
                        // One that was retained before has no links left.
                        let goes_on = |old: &QueueRecord| {
                            record
                                .as_ref()
                                .is_some_and(|new| new.id == old.id && (old.is_retained() || !new.is_retained()))
                        };
                        ended.extend(before.filter(|before| !goes_on(before)));
                    }
                }
            }
            if let Some(coordinator) = &coordinator {
                let mut aftermath = coordinator.aftermath.lock();
                aftermath.ended.extend(ended.iter().map(|record| record.id));
                aftermath.limits |= limits;
            }
        }
        if !profiles.is_empty() || !namespaces.is_empty() {
            for client in self.clients.lock().iter() {
                if namespaces.contains(&client.namespace)
                    || client.profile.is_empty()
                    || profiles.contains(&(client.namespace.clone(), client.profile.clone()))
                {
                    client.tell(Notice::RightsInDoubt);
                }
            }
        }
        ended.retain(|record| self.directory.read().node(record.id).is_none());
        self.configure_own(&ended, |_| None).await;
    }
}

/// A subscription's topic decides who may consume it, and a pause who gets credit.
fn concerns_links(old: &QueueRecord, new: &QueueRecord) -> bool {
    let resubscribed = !new.is_queue() && old.subscriptions != new.subscriptions;
    old.id == new.id && (resubscribed || old.policy().paused != new.policy().paused)
}

/// Compiles the subscriptions in force, before the directory is locked.
async fn compile(updates: Vec<Update>) -> Vec<(Update, Compiled)> {
    fn subscriptions(update: &Update) -> &[Subscription] {
        match update {
            Update::Queue { record: Some(record), .. } => record.active_subscriptions(),
            Update::Topic { record: Some(record), .. } => &record.subscriptions,
            _ => &[],
        }
    }
    let is_quick = |rule: &Subscription| rule.filter.xpaths.is_empty();
    let quick = updates.iter().flat_map(subscriptions).enumerate().all(|(n, rule)| n == 0 && is_quick(rule));
    let compile_one = |update: Update| {
        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        for rule in subscriptions(&update) {
            by_source.entry(rule.namespace.clone()).or_default().push(rule.clone());
        }
        let log = |error: &_| tracing::error!(?update, %error, "stored subscriptions are invalid, and get nothing");
        let compile =
            |(source, rules): (_, Vec<_>)| Some((source, Subscriptions::compile(&rules).inspect_err(log).ok()?));
        let compiled = by_source.into_iter().filter_map(compile).collect();
        (update, compiled)
    };
    let compile_all = move || updates.into_iter().map(compile_one).collect();
    if quick { compile_all() } else { tokio::task::spawn_blocking(compile_all).await.unwrap_or_default() }
}
