//! Keeps a shared subscription going for its consumers on other pods, when the pod that has it in memory is lost.
//!
//! Its messages are gone with that pod. It starts again, empty, on the coordinator's.

use std::sync::Arc;

use moorline_metadata::{QueueName, QueueRecord};
use moorline_model::{NodeId, QueueId, memory_group};

use crate::holdings::{Claim, LinkKey};
use crate::protocol::ClientCommand;
use crate::state::State;

/// Rescues those of a pod's queues that it does not still have.
pub(crate) fn rescue_from(state: &mut State, home: NodeId, still_has: impl Fn(QueueId) -> bool) {
    let is_lost = |record: &&Arc<QueueRecord>| record.group == memory_group(home) && !still_has(record.id);
    let lost = state.table.entries().map(|entry| &entry.record).filter(is_lost).cloned().collect();
    rescue(state, lost);
}

/// Passes over all but shared subscriptions that have consumers.
pub(crate) fn rescue(state: &mut State, mut lost: Vec<Arc<QueueRecord>>) {
    lost.retain(|record| matches!(record.key.name, QueueName::Shared { .. }) && state.ledger.consumers(record.id) > 0);
    let (mut successors, mut links) = (Vec::new(), Vec::new());
    for record in lost {
        let (id, group) = (state.new_memory_queue(), memory_group(state.node));
        successors.push(QueueRecord { id, group, ..QueueRecord::clone(&record) });
        state.ledger.successors.insert(record.id, id);
        // Taken out first, or they would be evicted with the queue.
        let keys: Vec<_> = state.ledger.usage[&record.id].links.iter().copied().collect();
        links.extend(keys.into_iter().filter_map(|key| Some((key, state.ledger.remove_link(key)?))));
    }
    state.put_in_memory(successors);
    for (key, mut claim) in links {
        follow_successor(state, key, &mut claim);
        state.ledger.add_link(key, claim);
    }
}

/// Moves a link whose subscription has been rescued.
pub(crate) fn follow_successor(state: &mut State, (client, link): LinkKey, claim: &mut Claim) {
    let successor = claim.node.and_then(|id| state.table.record(*state.ledger.successors.get(&id)?));
    let client = state.ledger.holdings.get(&client).map(|holding| holding.client.clone());
    if let Some((record, client)) = successor.zip(client) {
        claim.node = Some(record.id);
        state.command(&client, ClientCommand::Move(link, record.id, record.group));
    }
}
