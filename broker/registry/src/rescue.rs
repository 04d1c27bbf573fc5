//! Keeps a shared subscription going for its consumers on other pods, when the pod that has it in memory is lost.
//!
//! Its messages are gone with that pod. It starts again, empty, on the coordinator's.

use std::sync::Arc;

use moorline_metadata::{QueueName, QueueRecord};
use moorline_model::{NodeId, QueueId, memory_group};

use super::Registry;
use super::holdings::{Claim, LinkKey};
use crate::coordination::{News, Order};

impl Registry<'_> {
    /// Rescues those of a pod's nodes that it does not still have.
    pub async fn rescue_from(&mut self, home: NodeId, still_has: impl Fn(QueueId) -> bool) {
        let is_lost = |record: &&Arc<QueueRecord>| record.group == memory_group(home) && !still_has(record.id);
        let lost = self.broker.directory.read().nodes().map(|node| &node.record).filter(is_lost).cloned().collect();
        self.rescue(lost).await;
    }

    /// Passes over all but shared subscriptions that have consumers.
    pub(super) async fn rescue(&mut self, mut lost: Vec<Arc<QueueRecord>>) {
        lost.retain(|record| matches!(record.key.name, QueueName::Shared { .. }) && self.consumers(record.id) > 0);
        let (mut successors, mut links) = (Vec::new(), Vec::new());
        for record in lost {
            let (id, group) = (self.coordinator.new_memory_queue(self.broker), memory_group(self.broker.node));
            successors.push(Arc::new(QueueRecord { id, group, ..QueueRecord::clone(&record) }));
            self.ledger.successors.insert(record.id, id);
            // Taken out first, or they would be evicted with the node.
            let keys: Vec<_> = self.ledger.usage[&record.id].links.iter().copied().collect();
            links.extend(keys.into_iter().filter_map(|key| Some((key, self.ledger.remove_link(key)?))));
        }
        if !successors.is_empty() {
            self.announce(News::Nodes(successors)).await;
        }
        for (key, mut claim) in links {
            self.follow_successor(key, &mut claim);
            self.ledger.add_link(key, claim);
        }
    }

    /// Moves a link whose subscription has been rescued.
    pub(super) fn follow_successor(&mut self, (client, link): LinkKey, claim: &mut Claim) {
        let successor = claim.node.and_then(|id| self.record(*self.ledger.successors.get(&id)?));
        if let Some((record, holding)) = successor.zip(self.ledger.holdings.get(&client)) {
            claim.node = Some(record.id);
            self.coordinator.order(self.broker, &holding.client, Order::Move(link, record.id, record.group));
        }
    }
}
