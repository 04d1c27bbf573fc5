//! What happens when a link goes.

use std::sync::Arc;

use moorline_amqp::{Error, LinkId, SessionId, condition};
use moorline_model::QueueId;
use moorline_queue::StreamId;
use serde::{Deserialize, Serialize};

use super::holdings::{Anchor, OnClose};
use super::{Call, Holdings, Registry};
use crate::broker::Broker;
use crate::clients::Identity;
use crate::refusal::{locked, storage_failed, unauthorized};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parting {
    /// The client sent a closing detach.
    Closed,
    /// Any other way.
    Left,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Release {
    client: StreamId,
    link: LinkId,
    /// The detach closes the link, and that may end its node.
    closes: bool,
}

/// Says that a session has ended, for the subscriptions that waited for that.
#[derive(Serialize, Deserialize)]
pub(super) struct Lift(StreamId, SessionId);

impl Broker {
    /// Fails only if the detach should have deleted a subscription, and could not.
    pub async fn release(self: &Arc<Self>, client: &Identity, link: LinkId, parting: Parting) -> Result<(), Error> {
        let on_close = self.liaison.with_holding(client.stream, |held| Some(held.links.get(&link)?.on_close));
        let closes = parting == Parting::Closed && on_close.is_some_and(|on_close| on_close != OnClose::Keep);
        let released = self.call(Release { client: client.stream, link, closes }).await;
        if closes { released } else { Ok(()) }
    }

    /// Ends the subscriptions that waited for this session.
    pub async fn end_session(self: &Arc<Self>, client: &Identity, session: SessionId) {
        let waits = |anchor: &&Anchor| **anchor == Anchor::Session(session);
        if self.liaison.with_holding(client.stream, |held| held.anchors.values().find(waits).copied()).is_some() {
            // The next coordinator will not be told of the anchors.
            let _ = self.call(Lift(client.stream, session)).await;
        }
    }
}

impl Call for Release {
    type Answer = ();
    const AWAITS_PODS: bool = false;

    async fn run(&self, registry: &mut Registry<'_>) -> Result<(), Error> {
        let Some(claim) = registry.ledger.remove_link((self.client, self.link)) else { return Ok(()) };
        let Some(id) = claim.node else { return Ok(()) };
        let ends = match claim.on_close {
            OnClose::EndIfUnused if self.closes => registry.consumers(id) == 0,
            OnClose::Unsubscribe if self.closes => {
                registry.check_unsubscribe(&registry.ledger.holdings[&self.client].client, id).map(|()| true)?
            }
            _ => false,
        };
        if let Some(anchor) = claim.anchor.filter(|_| !self.closes) {
            registry.ledger.add_anchor(self.client, id, anchor);
        }
        if ends { registry.end(vec![id]).await } else { registry.review(vec![id]).await }.map_err(storage_failed)
    }

    fn awaits_coordinator(&self) -> bool {
        self.closes
    }

    fn note(&self, _: Option<&()>, holdings: &mut Holdings) {
        if let Some(holding) = holdings.get_mut(&self.client)
            && let Some(claim) = holding.links.remove(&self.link)
            && !self.closes
        {
            holding.anchors.extend(claim.node.zip(claim.anchor));
        }
    }
}

impl Call for Lift {
    type Answer = ();
    const AWAITS_PODS: bool = false;

    async fn run(&self, registry: &mut Registry<'_>) -> Result<(), Error> {
        let nodes = registry.ledger.lift_anchors(self.0, |anchor| anchor == Anchor::Session(self.1));
        registry.review(nodes).await.map_err(storage_failed)
    }

    fn awaits_coordinator(&self) -> bool {
        false
    }

    fn note(&self, _: Option<&()>, holdings: &mut Holdings) {
        if let Some(holding) = holdings.get_mut(&self.0) {
            holding.anchors.retain(|_, anchor| *anchor != Anchor::Session(self.1));
        }
    }
}

impl Registry<'_> {
    fn check_unsubscribe(&self, client: &Identity, id: QueueId) -> Result<(), Error> {
        let Some(record) = self.record(id) else { return Ok(()) };
        match record.creation() {
            None => Err(Error::new(
                condition::NOT_ALLOWED,
                "the subscription is declared by a TopicEndpoint; delete that resource instead",
            )),
            Some(creation) if creation.profile != client.profile => {
                Err(unauthorized("the subscription was created by another ClientProfile"))
            }
            Some(_) if self.consumers(id) > 0 => Err(locked("the subscription is in use; close its consumers first")),
            Some(_) => Ok(()),
        }
    }
}
