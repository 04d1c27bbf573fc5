//! Lets a retained queue go on collecting for a while, so that a resource that was removed by mistake misses nothing.

use std::collections::BTreeSet;

use moorline_model::Subscription;

use super::{Declaration, Holder, QueueKey, QueueRecord, Topology};

impl Topology {
    /// Of another namespace's topics, it collects only those that a Topic there still allows it.
    pub(super) fn collect(&mut self, key: &QueueKey, until_unix_ms: Option<u64>) {
        let Some(record) = self.queues.get(key) else { return };
        let Some(declaration) = record.declaration().filter(|declaration| declaration.retained) else { return };
        let is_allowed = |rule: &&Subscription| {
            rule.exclude || self.resolve(&key.namespace, &rule.topic, rule.namespace.as_ref()).allowed
        };
        let subscriptions: Vec<_> = record.subscriptions.iter().filter(is_allowed).cloned().collect();
        let collects_until_unix_ms = until_unix_ms.filter(|_| subscriptions.iter().any(|rule| !rule.exclude));
        let holder = Holder::Declared(Declaration { collects_until_unix_ms, ..declaration.clone() });
        self.put_record(QueueRecord { subscriptions, holder, ..QueueRecord::clone(record) });
    }

    /// For when the Topics of these namespaces have changed.
    pub(super) fn review_collectors(&mut self, namespaces: &BTreeSet<String>) {
        let is_concerned = |rule: &Subscription| rule.namespace.as_ref().is_some_and(|it| namespaces.contains(it));
        let collectors = self.queues.values().filter_map(|record| {
            let until_unix_ms = record.collects_until_unix_ms()?;
            record.subscriptions.iter().any(is_concerned).then(|| (record.key.clone(), until_unix_ms))
        });
        for (key, until_unix_ms) in collectors.collect::<Vec<_>>() {
            self.collect(&key, Some(until_unix_ms));
        }
    }
}
