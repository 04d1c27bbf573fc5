//! Ends the nodes that clients made, when their lifetime policy and timeout say so.

use std::sync::Arc;
use std::time::Duration;

use moorline_cluster::{ClusterError, Ending, Lifetime, MEMORY_GROUP, QueueName, QueueRecord};
use moorline_model::QueueId;
use tokio::time::Instant;

use super::{Anchor, Registry};
use crate::broker::Broker;
use crate::limits::EMPTINESS_POLL;

/// Runs until the storage fails.
pub(crate) async fn end_nodes_when_due(broker: Arc<Broker>) {
    loop {
        let mut registry = broker.registry().await;
        let now = Instant::now();
        let due = registry.ledger.reviews.iter().take_while(|(at, _)| *at <= now).map(|&(_, id)| id).collect();
        if registry.review(due).await.is_err() {
            return;
        }
        let next = registry.ledger.reviews.first().map(|&(at, _)| at);
        drop(registry);
        match next {
            Some(at) => drop(tokio::time::timeout_at(at, broker.new_deadline.notified()).await),
            None => broker.new_deadline.notified().await,
        }
    }
}

impl Registry<'_> {
    /// Says that the session or connection that kept these subscriptions has ended.
    pub async fn lift(&mut self, anchored: Vec<(QueueId, Anchor)>) -> Result<(), ClusterError> {
        for (id, anchor) in &anchored {
            if let Some(usage) = self.ledger.usage.get_mut(id) {
                usage.anchor.take_if(|current| current == anchor);
            }
        }
        self.review(anchored.into_iter().map(|(id, _)| id).collect()).await
    }

    /// Deletes those of the nodes that have ended, and notes when to look at the others again.
    pub(super) async fn review(&mut self, mut ids: Vec<QueueId>) -> Result<(), ClusterError> {
        let now = Instant::now();
        ids.retain(|&id| self.has_ended(id, now));
        self.delete(ids).await
    }

    pub(super) fn review_soon(&mut self, id: QueueId) {
        self.schedule(id, Some(Instant::now()));
    }

    fn has_ended(&mut self, id: QueueId, now: Instant) -> bool {
        let found = self.broker.directory.read().node(id).map(|node| (node.record.clone(), node.owner));
        let Some((record, owner)) = found else { return false };
        let usage = self.ledger.usage.entry(id).or_default();
        let unheld = usage.creator.is_none() && usage.anchor.is_none();
        let lifetime = lifetime_of(&record).filter(|_| unheld);
        // Only its connection may consume a temporary queue, so without that it would wait for ever to be emptied.
        let temporary = record.is_queue() && record.group == MEMORY_GROUP;
        let abandoned = || temporary && !owner.is_some_and(|owner| self.broker.clients.lock().has(owner));
        let is_spent =
            || abandoned() || self.broker.group(record.group).depth(id).is_none_or(|left| left.messages == 0);
        let (met, polled) = match lifetime.map(|lifetime| lifetime.ending) {
            None => (unheld && abandoned(), unheld && temporary),
            Some(Ending::OnClose) => (true, false),
            Some(Ending::NoLinks) => (usage.links.is_empty(), false),
            Some(Ending::NoMessages) => (is_spent(), true),
            Some(Ending::NoLinksOrMessages) => (usage.links.is_empty() && is_spent(), usage.links.is_empty()),
        };
        let timeout = Duration::from_secs(lifetime.map_or(0, |lifetime| lifetime.timeout_seconds.into()));
        usage.ends_at = met.then(|| usage.ends_at.unwrap_or(now + timeout));
        let (ends_at, idle) = (usage.ends_at, unheld && usage.links.is_empty());
        let review_at = ends_at.into_iter().chain(polled.then_some(now + EMPTINESS_POLL)).min();
        self.schedule(id, review_at);
        if idle && review_at.is_none() {
            self.ledger.usage.remove(&id);
        }
        ends_at.is_some_and(|at| at <= now)
    }

    fn schedule(&mut self, id: QueueId, at: Option<Instant>) {
        let ledger = &mut *self.ledger;
        if let Some(before) = std::mem::replace(&mut ledger.usage.entry(id).or_default().review_at, at) {
            ledger.reviews.remove(&(before, id));
        }
        if let Some(at) = at {
            if ledger.reviews.first().is_none_or(|&(first, _)| at < first) {
                self.broker.new_deadline.notify_one();
            }
            ledger.reviews.insert((at, id));
        }
    }
}

fn lifetime_of(record: &QueueRecord) -> Option<Lifetime> {
    let kept = matches!(record.key.name, QueueName::Shared { .. }) && record.policy().auto_delete == Some(false);
    record.creation()?.lifetime.filter(|_| !kept)
}
