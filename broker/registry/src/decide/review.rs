//! Ends the nodes that clients made, when their lifetime policy and timeout say so.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use moorline_metadata::{Ending, Lifetime, QueueName, QueueRecord};
use moorline_model::{QueueId, is_memory};
use moorline_node::ClusterError;
use tokio::time::Instant;

use super::Registry;
use super::changes::node_removed;
use crate::broker::Broker;
use crate::directory::Directory;
use crate::limits::EMPTINESS_POLL;
use crate::live::Depths;

impl Registry<'_> {
    /// Does what is due, and says when more will be. `depths` is for those that [`Self::awaiting_emptiness`] named.
    pub async fn keep_house(&mut self, depths: &Depths) -> Result<Option<Instant>, ClusterError> {
        self.follow_changes();
        let mut due: Vec<_> = self.due().collect();
        if mem::take(&mut self.ledger.reviews_all) {
            if !self.is_in_doubt() {
                self.ledger.successors.clear();
                let mut leftovers = mem::take(&mut self.ledger.leftovers);
                leftovers.retain(|id| self.ledger.usage.get(id).is_none_or(|usage| usage.links.is_empty()));
                self.end(leftovers).await?;
            }
            self.unbind_the_forbidden().await?;
            let directory = self.broker.directory.read();
            due.extend(directory.nodes().filter_map(|node| node.record.creation().map(|_| node.record.id)));
            due.sort_unstable();
            due.dedup();
        }
        self.review_by(due, depths).await?;
        self.announce_publishers().await;
        let collecting = self.stop_collecting().await?;
        Ok(self.ledger.reviews.first().map(|&(at, _)| at).into_iter().chain(collecting).min())
    }

    /// The nodes that are due for a review which depends on their depth.
    pub fn awaiting_emptiness(&self) -> Vec<Arc<QueueRecord>> {
        let by_depth = |lifetime: Lifetime| matches!(lifetime.ending, Ending::NoMessages | Ending::NoLinksOrMessages);
        self.due()
            .filter_map(|id| self.record(id))
            .filter(|record| record.has_ended() || lifetime_of(record).is_some_and(by_depth))
            .collect()
    }

    /// Deletes those of the nodes that have ended, and notes when to look at the others again.
    pub async fn review(&mut self, ids: Vec<QueueId>) -> Result<(), ClusterError> {
        self.review_by(ids, &Depths::default()).await
    }

    async fn review_by(&mut self, mut ids: Vec<QueueId>, depths: &Depths) -> Result<(), ClusterError> {
        let now = Instant::now();
        ids.retain(|&id| self.has_ended(id, depths, now));
        self.end(ids).await
    }

    fn due(&self) -> impl Iterator<Item = QueueId> {
        let now = Instant::now();
        self.ledger.reviews.iter().take_while(move |(at, _)| *at <= now).map(|&(_, id)| id)
    }

    pub(super) fn review_all_soon(&mut self) {
        self.ledger.reviews_all = true;
        self.coordinator.has_work.notify_one();
    }

    pub(super) fn review_soon(&mut self, id: QueueId) {
        self.schedule(id, Some(Instant::now()));
    }

    /// For when a profile has been removed.
    pub fn review_the_unresumable(&mut self) {
        let ids: Vec<_> = {
            let directory = self.broker.directory.read();
            directory
                .nodes()
                .filter(|node| is_unresumable(&directory, &node.record))
                .map(|node| node.record.id)
                .collect()
        };
        ids.into_iter().for_each(|id| self.review_soon(id));
    }

    fn has_ended(&mut self, id: QueueId, depths: &Depths, now: Instant) -> bool {
        let found = self.broker.directory.read().node(id).map(|node| (node.record.clone(), node.owner));
        let Some((record, owner)) = found else {
            self.forget(id);
            return false;
        };
        if record.has_ended() {
            // One from a backup is declared, and stays: its dead letters may be yet to come.
            self.schedule(id, record.creation().map(|_| now + EMPTINESS_POLL));
            return record.creation().is_some() && is_empty(self.broker, &record, depths) == Some(true);
        }
        if self.is_in_doubt() && self.missing_pod_may_hold(&record) {
            self.schedule(id, None);
            self.ledger.usage.entry(id).or_default().ends_at = None;
            return false;
        }
        if let Some(managed) = record.managed() {
            return self.has_managed_ended(id, managed, now);
        }
        let orphaned = !owner.is_some_and(|owner| self.is_open(owner));
        let unresumable = is_unresumable(&self.broker.directory.read(), &record);
        let usage = self.ledger.usage.entry(id).or_default();
        let unheld = usage.creator.is_none() && usage.anchor.is_none();
        let cut_short = unresumable.then_some(Lifetime { ending: Ending::NoLinks, timeout_seconds: 0 });
        let lifetime = cut_short.or(lifetime_of(&record)).filter(|_| unheld);
        // Only its connection may consume a temporary queue, so without that it would wait for ever to be emptied.
        let temporary = record.is_queue() && is_memory(record.group);
        let abandoned = temporary && orphaned;
        let is_spent = || if abandoned { Some(true) } else { is_empty(self.broker, &record, depths) };
        let (met, polled) = match lifetime.map(|lifetime| lifetime.ending) {
            None => (Some(unheld && abandoned), unheld && temporary),
            Some(Ending::OnClose) => (Some(true), false),
            Some(Ending::NoLinks) => (Some(usage.links.is_empty()), false),
            Some(Ending::NoLinksOrMessages) if !usage.links.is_empty() => (Some(false), false),
            Some(Ending::NoMessages | Ending::NoLinksOrMessages) => (is_spent(), true),
        };
        let Some(met) = met else {
            self.schedule(id, Some(now + EMPTINESS_POLL));
            return false;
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

    /// A node that ends with one link can end whoever is missing, once that link is known to have gone.
    fn missing_pod_may_hold(&self, record: &QueueRecord) -> bool {
        let ends_with_link = lifetime_of(record).is_some_and(|lifetime| lifetime.ending == Ending::OnClose);
        !(ends_with_link && self.ledger.usage.get(&record.id).is_some_and(|usage| usage.creator_seen))
    }

    /// Drops what was noted of a node that has gone, and evicts its links.
    pub(super) fn forget(&mut self, id: QueueId) {
        let Some(usage) = self.ledger.usage.remove(&id) else { return };
        usage.review_at.map(|at| self.ledger.reviews.remove(&(at, id)));
        usage.links.into_iter().for_each(|link| _ = self.evict(link, node_removed()));
    }

    pub(super) fn schedule(&mut self, id: QueueId, at: Option<Instant>) {
        let ledger = &mut *self.ledger;
        if let Some(before) = std::mem::replace(&mut ledger.usage.entry(id).or_default().review_at, at) {
            ledger.reviews.remove(&(before, id));
        }
        if let Some(at) = at {
            if ledger.reviews.first().is_none_or(|&(first, _)| at < first) {
                self.coordinator.has_work.notify_one();
            }
            ledger.reviews.insert((at, id));
        }
    }
}

/// Only the leader knows: a follower's copy may lack a message that has been confirmed.
fn is_empty(broker: &Broker, record: &QueueRecord, depths: &Depths) -> Option<bool> {
    let group = broker.group(record.group);
    let leads = *group.leading().borrow();
    let depth = if leads { group.depth(record.id) } else { depths.get(&record.id).copied() };
    depth.map(|left| left.messages == 0 && left.dead_letters == 0)
}

/// Only a client of the same profile can come back to a link's subscription.
fn is_unresumable(directory: &Directory, record: &QueueRecord) -> bool {
    let QueueName::Link { profile, .. } = &record.key.name else { return false };
    !profile.is_empty() && directory.profile(&record.key.namespace, profile).is_none()
}

fn lifetime_of(record: &QueueRecord) -> Option<Lifetime> {
    let kept = matches!(record.key.name, QueueName::Shared { .. }) && record.policy().auto_delete == Some(false);
    record.creation()?.lifetime.filter(|_| !kept)
}
