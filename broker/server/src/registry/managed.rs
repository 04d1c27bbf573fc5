//! Counts management links, and ends their queues: with a connection, with the last consumer, or after disuse.

use std::sync::Arc;
use std::time::Duration;

use moorline_amqp::{Error, LinkId};
use moorline_metadata::{Managed, QueueRecord};
use moorline_model::QueueId;
use moorline_runtime::unix_ms;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::holdings::Claim;
use super::{Call, Holdings, Registry};
use crate::clients::Identity;
use crate::refusal::storage_failed;

/// Counts a link that has no node against its profile's limit.
#[derive(Serialize, Deserialize)]
pub(crate) struct CountLink {
    client: Arc<Identity>,
    link: LinkId,
    claim: Claim,
}

impl CountLink {
    pub fn new(client: Arc<Identity>, link: LinkId) -> Self {
        Self { client, link, claim: Claim { since_unix_ms: unix_ms(), ..Claim::default() } }
    }
}

impl Call for CountLink {
    type Answer = ();

    async fn run(&self, registry: &mut Registry<'_>) -> Result<(), Error> {
        registry.check_room_for_link(&self.client)?;
        registry.ledger.add_link((self.client.stream, self.link), self.claim.clone());
        Ok(())
    }

    fn note(&self, answer: Option<&()>, holdings: &mut Holdings) {
        if let Some(holding) = answer.and(holdings.get_mut(&self.client.stream)) {
            holding.links.insert(self.link, self.claim.clone());
        }
    }
}

impl Registry<'_> {
    /// Counts a queue as used just now.
    pub async fn renew(&mut self, id: QueueId) -> Result<(), Error> {
        if self.record(id).is_some_and(|record| record.managed().is_some()) {
            self.ledger.usage.entry(id).or_default().ends_at = None;
            self.review(vec![id]).await.map_err(storage_failed)?;
        }
        Ok(())
    }

    /// Forgets whose an exclusive queue was.
    pub(super) fn disown(&mut self, record: &QueueRecord) {
        if let Some(owner) = record.managed().and_then(|managed| managed.owner) {
            self.ledger.exclusive.remove(&(owner, record.id));
        }
    }

    pub(super) fn has_managed_ended(&mut self, id: QueueId, managed: &Managed, now: Instant) -> bool {
        let orphaned = managed.owner.is_some_and(|owner| !self.is_open(owner));
        self.ledger.exclusive.extend(managed.owner.map(|owner| (owner, id)));
        let usage = self.ledger.usage.entry(id).or_default();
        let unused = usage.consumers == 0;
        let expiry = |expires_ms| usage.ends_at.unwrap_or(now + Duration::from_millis(expires_ms));
        usage.ends_at = managed.expires_ms.filter(|_| unused).map(expiry);
        let (ends_at, deserted) = (usage.ends_at, managed.auto_delete && usage.consumed && unused);
        self.schedule(id, ends_at);
        orphaned || deserted || ends_at.is_some_and(|at| at <= now)
    }
}
