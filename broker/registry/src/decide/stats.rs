//! What only the coordinator knows of all pods, for the admin API and for statuses.

use std::sync::Arc;

use moorline_amqp::{Error, LinkId, Role};
use moorline_model::QueueId;
use moorline_model::admin::{LinkRole, LinkView};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::holdings::Claim;
use super::{Call, Holding, Registry};
use crate::clients::Identity;

/// Of one node, or of all that have any.
#[derive(Serialize, Deserialize)]
pub(crate) struct CountConsumers(pub Option<QueueId>);

#[derive(Serialize, Deserialize)]
pub(crate) struct ListClients;

/// The connections that fit, each with its links. A queue leaves out the other links, and connections that have none.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ListLinks {
    pub namespace: Option<String>,
    pub connection: Option<u64>,
    pub queue: Option<QueueId>,
}

impl Call for CountConsumers {
    type Answer = FxHashMap<QueueId, u64>;

    async fn run(&self, registry: &mut Registry<'_>) -> Result<Self::Answer, Error> {
        if let Some(id) = self.0 {
            return Ok([(id, registry.consumers(id))].into_iter().collect());
        }
        let counts = registry.ledger.usage.iter().map(|(&id, usage)| (id, usage.consumers));
        Ok(counts.filter(|&(_, consumers)| consumers > 0).collect())
    }
}

impl Call for ListClients {
    type Answer = Vec<Arc<Identity>>;

    async fn run(&self, registry: &mut Registry<'_>) -> Result<Self::Answer, Error> {
        Ok(registry.ledger.holdings.values().map(|holding| holding.client.clone()).collect())
    }
}

impl Call for ListLinks {
    type Answer = Vec<(Arc<Identity>, Vec<(LinkId, LinkView)>)>;

    async fn run(&self, registry: &mut Registry<'_>) -> Result<Self::Answer, Error> {
        let fits = |holding: &&Holding| {
            self.connection.is_none_or(|id| id == holding.client.id())
                && self.namespace.as_ref().is_none_or(|namespace| *namespace == holding.client.namespace)
        };
        let mut found = Vec::new();
        for Holding { client, links, .. } in registry.ledger.holdings.values().filter(fits) {
            let links = links.iter().filter(|(_, claim)| self.queue.is_none() || claim.node == self.queue);
            let mut views: Vec<_> =
                links.filter_map(|(&link, claim)| Some((link, registry.link_view(client, claim)?))).collect();
            views.sort_unstable_by_key(|(link, _)| *link);
            if self.queue.is_none() || !views.is_empty() {
                found.push((client.clone(), views));
            }
        }
        found.sort_unstable_by_key(|(client, _)| client.id());
        Ok(found)
    }
}

impl Registry<'_> {
    /// Links to `/management` and to the transaction coordinator have no label.
    fn link_view(&self, client: &Identity, claim: &Claim) -> Option<LinkView> {
        let label = claim.label.as_ref()?;
        Some(LinkView {
            connection: client.id(),
            name: label.name.clone(),
            role: if label.role == Role::Sender { LinkRole::Sender } else { LinkRole::Receiver },
            address: label.address.clone(),
            queue: claim.node,
            queue_name: claim.node.and_then(|id| self.record(id)).map(|record| record.key.name.to_string()),
            consumes: claim.consumes,
            filter: label.filter.as_deref().cloned().unwrap_or_default(),
            since_unix_ms: claim.since_unix_ms,
        })
    }
}
