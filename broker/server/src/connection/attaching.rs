//! Brings links into a connection and takes them out.

use std::sync::Arc;

use moorline_amqp::{Attach, AttachReply, DetachCause, Error, LinkId, Outcome, Role, SessionId};
use moorline_queue::{Reading, Request, Requeue};
use moorline_routing::read_filters;

use super::Conversation;
use super::consumer::Consumer;
use super::links::{Link, LinkKind};
use super::publisher::Publisher;
use super::scanner::{Scanner, Sieve};
use crate::refusal::{invalid, unauthorized};
use crate::registry::{Attached, Binding, Parting, Purpose, Wish};

impl Conversation {
    pub(super) async fn on_attach(&mut self, link: LinkId, attach: &Attach) {
        if let Err(error) = self.attach(link, attach).await {
            tracing::debug!(peer = %self.client.peer, link = ?attach.name, error = ?error.to_string(), "refused a link");
            self.wire.engine.refuse_attach(link, error);
        }
    }

    /// The answer waits until what the client settled is synced, so a clean detach is a promise that it stays so.
    pub(super) async fn on_detach(&mut self, link: LinkId, cause: DetachCause) {
        let lost = cause == DetachCause::SessionEnded;
        let parting = if cause == DetachCause::Closed { Parting::Closed } else { Parting::Left };
        let binding = self.remove_link(link, lost);
        self.sync().await;
        let error = self.release(binding.map(|binding| (link, binding)).into_iter().collect(), parting).await;
        if matches!(cause, DetachCause::Closed | DetachCause::Suspended) {
            self.wire.engine.answer_detach(link, error);
        }
    }

    pub(super) async fn evict(&mut self, link: LinkId, error: Error) {
        let Some(binding) = self.remove_link(link, false) else { return };
        // Its last messages are confirmed first, or the client could not know what became of them.
        self.sync().await;
        self.wire.engine.detach(link, error);
        self.release(vec![(link, binding)], Parting::Left).await;
    }

    /// Ends the subscriptions that waited for this session, or with `None` for any or for the connection.
    pub(super) async fn lift_anchors(&mut self, session: Option<SessionId>) {
        let lifted: Vec<_> =
            self.anchored.extract_if(|_, anchor| session.is_none() || anchor.session == session).collect();
        if !lifted.is_empty() {
            // A failure of the storage stops the broker.
            let _ = self.broker.registry().await.lift(lifted).await;
        }
    }

    pub(super) async fn remove_all_links(&mut self) {
        let ids: Vec<_> = self.links.iter_mut().map(|link| link.id).collect();
        let bindings = ids.into_iter().filter_map(|id| Some((id, self.remove_link(id, true)?))).collect();
        self.sync().await;
        self.release(bindings, Parting::Left).await;
        self.lift_anchors(None).await;
    }

    /// Ends the connection or those links that its profile no longer allows.
    pub(super) fn follow_profile(&mut self) {
        let directory = self.broker.directory.read();
        let Some(profile) = directory.profile(&self.client.namespace, &self.client.profile) else {
            self.dismissal = Some(unauthorized(match self.client.profile.as_str() {
                "" => "the broker now has a ClientProfile, so clients have to log in".to_owned(),
                name => format!("the ClientProfile {name:?} has been removed"),
            }));
            return;
        };
        for link in self.links.iter_mut() {
            if let LinkKind::Publisher(publisher) = &mut link.kind {
                publisher.forget_plan();
            }
            self.evictions.extend(link.binding.check(&profile, &directory).err().map(|error| (link.id, error)));
        }
        self.profile = profile;
    }

    async fn attach(&mut self, link: LinkId, attach: &Attach) -> Result<(), Error> {
        let source = attach.source.as_ref().filter(|_| attach.role == Role::Receiver);
        let (spec, applied) = read_filters(source.map_or(&[], |source| &source.filters)).map_err(invalid)?;
        let filter = self.wire.during(self.evaluator.compile(&spec)).await?;
        let wish = Wish {
            client: &self.client,
            profile: &self.profile,
            link,
            attach,
            filter: &spec,
            applied_filters: &applied,
        };
        let Attached { terminus, purpose, binding } =
            self.wire.during(async { self.broker.registry().await.attach(&wish).await }).await?;
        self.wire.engine.accept_attach(link, AttachReply { terminus, ..AttachReply::default() });

        let kind = match purpose {
            Purpose::Publish(address) => {
                self.spent_credit.push(link);
                LinkKind::Publisher(Publisher::new(address))
            }
            Purpose::Consume { queue, group, browse, filters } => {
                let mut consumer = Consumer::new(self.links.consumer_id(link), link, group, queue);
                consumer.browse = browse;
                if let Some(Outcome::Modified { failed: true, .. } | Outcome::Rejected(_)) =
                    source.and_then(|source| source.default_outcome.as_ref())
                {
                    consumer.on_detach = Requeue::FAILED;
                }
                let filtered = filters && !spec.is_empty();
                if filtered {
                    let (group, client, evaluator) =
                        (self.broker.group(group), self.client.clone(), self.evaluator.clone());
                    let sieve = Sieve { filter: Arc::new(filter), no_local: spec.no_local, group, client, evaluator };
                    consumer.scanner = Some(Scanner::new(sieve));
                }
                self.lines.push(
                    group,
                    Request::Subscribe { consumer: consumer.id, queue, reading: Reading { browse, filtered } },
                );
                // Seniority on an exclusive queue has to be settled before the client hears that it is attached.
                self.lines.flush();
                LinkKind::Consumer(consumer)
            }
            Purpose::Lookup => LinkKind::Lookup,
        };
        self.links.insert(Link { id: link, kind, binding });
        self.renew_credit();
        Ok(())
    }

    /// Takes the link out, and gives back what it held. Being `lost` counts as failing them.
    fn remove_link(&mut self, id: LinkId, lost: bool) -> Option<Binding> {
        let link = self.links.remove(id)?;
        if let LinkKind::Consumer(consumer) = link.kind {
            let how = if lost { Requeue::FAILED } else { consumer.on_detach.clone() };
            consumer.cancel(how, &mut self.lines);
        }
        Some(link.binding)
    }

    /// Returns why a subscription could not be deleted, if one could not.
    async fn release(&mut self, bindings: Vec<(LinkId, Binding)>, parting: Parting) -> Option<Error> {
        let mut fault = None;
        for (link, binding) in bindings {
            match self.broker.registry().await.release(&self.client, link, binding, parting).await {
                Ok(anchored) => self.anchored.extend(anchored),
                Err(error) => fault = Some(error),
            }
        }
        fault
    }
}
