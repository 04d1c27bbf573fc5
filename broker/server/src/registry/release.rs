//! What happens when a link goes.

use moorline_amqp::{Error, LinkId, condition};
use moorline_model::QueueId;

use super::{Anchor, Binding, OnClose, Registry};
use crate::clients::Client;
use crate::refusal::{locked, storage_failed, unauthorized};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parting {
    /// The client sent a closing detach.
    Closed,
    /// Any other way.
    Left,
}

impl Registry<'_> {
    /// Returns a subscription that now lives until [`Registry::lift`], or why one could not be deleted.
    pub async fn release(
        &mut self,
        client: &Client,
        link: LinkId,
        binding: Binding,
        parting: Parting,
    ) -> Result<Option<(QueueId, Anchor)>, Error> {
        let key = (client.number(), link);
        if let Some(name) = binding.name
            && let Some(links) = self.ledger.named_links.get_mut(&name)
        {
            links.retain(|(other, _)| other.key() != key);
            if links.is_empty() {
                self.ledger.named_links.remove(&name);
            }
        }
        let Some(id) = binding.node.filter(|&id| self.remove_link(id, key)) else { return Ok(None) };

        let ends = match (parting, binding.on_close) {
            (Parting::Left, _) | (_, OnClose::Keep) => false,
            (_, OnClose::EndIfUnused) => self.consumers(id) == 0,
            (_, OnClose::Unsubscribe) => self.check_unsubscribe(client, id).map(|()| true)?,
        };
        let anchor = binding.anchor.filter(|_| !ends);
        if ends {
            self.delete(vec![id]).await
        } else {
            self.ledger.usage.entry(id).or_default().anchor = anchor;
            self.review(vec![id]).await
        }
        .map_err(storage_failed)?;
        Ok(anchor.map(|anchor| (id, anchor)))
    }

    fn check_unsubscribe(&self, client: &Client, id: QueueId) -> Result<(), Error> {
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
