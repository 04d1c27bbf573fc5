//! What only the coordinator knows of all pods, for the admin API and for statuses.

use std::sync::Arc;

use moorline_metadata::Identity;
use moorline_model::admin::{LinkRole, LinkView};
use moorline_model::{QueueId, Role};
use rustc_hash::FxHashMap;

use crate::call::{Call, ListClients, ListLinks};
use crate::holdings::{Claim, Holding, Sharing};
use crate::state::State;

pub(super) fn count_consumers(state: &State, queue: Option<QueueId>) -> FxHashMap<QueueId, u64> {
    if let Some(id) = queue {
        return [(id, state.ledger.consumers(id))].into_iter().collect();
    }
    let counts = state.ledger.usage.iter().map(|(&id, usage)| (id, usage.consumers));
    counts.filter(|&(_, consumers)| consumers > 0).collect()
}

pub(super) fn list_clients(state: &State, _: &ListClients) -> Vec<Arc<Identity>> {
    state.ledger.holdings.values().map(|holding| holding.client.clone()).collect()
}

pub(super) fn list_links(state: &State, wanted: &ListLinks) -> <ListLinks as Call>::Answer {
    let fits = |holding: &&Holding| {
        wanted.connection.is_none_or(|id| id == holding.client.id())
            && wanted.namespace.as_ref().is_none_or(|namespace| *namespace == holding.client.namespace)
    };
    let mut found = Vec::new();
    for Holding { client, links, .. } in state.ledger.holdings.values().filter(fits) {
        let links = links.iter().filter(|(_, claim)| wanted.queue.is_none() || claim.node == wanted.queue);
        let mut views: Vec<_> =
            links.filter_map(|(&link, claim)| Some((link, link_view(state, client, claim)?))).collect();
        views.sort_unstable_by_key(|(link, _)| *link);
        if wanted.queue.is_none() || !views.is_empty() {
            found.push((client.clone(), views));
        }
    }
    found.sort_unstable_by_key(|(client, _)| client.id());
    found
}

/// Links to `/management` and to the transaction coordinator have no label.
fn link_view(state: &State, client: &Identity, claim: &Claim) -> Option<LinkView> {
    let label = claim.label.as_ref()?;
    Some(LinkView {
        connection: client.id(),
        name: label.name.clone(),
        role: if label.role == Role::Sender { LinkRole::Sender } else { LinkRole::Receiver },
        address: label.address.clone(),
        queue: claim.node,
        queue_name: claim.node.and_then(|id| state.table.record(id)).map(|record| record.key.name.to_string()),
        consumes: claim.consumes || claim.sharing == Sharing::Getter,
        filter: label.filter.as_deref().cloned().unwrap_or_default(),
        since_unix_ms: claim.since_unix_ms,
        reader: label.reader.as_deref().cloned(),
    })
}
