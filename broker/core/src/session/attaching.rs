//! Brings links into a connection and takes them out.

use std::sync::Arc;

use moorline_amqp::{Attach, AttachReply, DetachCause, Encoded, Error, LinkId, Role, SessionId};
use moorline_model::extensions::CREATED_QUEUE;
use moorline_model::{AccessType, GroupId, QueueId};
use moorline_queue::{Reading, Request, Requeue};
use moorline_routing::read_filters;

use super::Conversation;
use super::consumer::Consumer;
use super::isolation::suspect_count;
use super::links::{Link, LinkKind};
use super::publisher::Publisher;
use super::rabbitmq::{RabbitMqReceiver, asked_reading};
use super::scanner::{Scanner, Sieve};
use super::unsettled::{LinkEnd, default_requeue};
use crate::directory::Node;
use crate::refusal::{invalid, profile_removed};
use crate::registry::{AttachLink, Attached, Parting, Purpose};

impl Conversation {
    pub(super) async fn on_attach(&mut self, link: LinkId, attach: &Attach) {
        if attach.coordinator && attach.role == Role::Sender {
            self.attach_coordinator(link, attach);
        } else if let Err(error) = self.attach(link, attach).await {
            tracing::debug!(peer = %self.client.peer, link = ?attach.name, error = ?error.to_string(), "refused a link");
            self.wire.engine.refuse_attach(link, error);
        }
    }

    /// The answer waits until what the client settled is synced, so a clean detach is a promise that it stays so.
    pub(super) async fn on_detach(&mut self, link: LinkId, cause: DetachCause) {
        let end = match cause {
            DetachCause::Closed | DetachCause::Suspended => LinkEnd::Detached,
            DetachCause::SessionEnded => LinkEnd::Closed,
            DetachCause::Failed(_) => LinkEnd::Evicted,
        };
        let parting = if cause == DetachCause::Closed { Parting::Closed } else { Parting::Left };
        let awaits_answer = end == LinkEnd::Detached;
        self.roll_back_all(Some(link), &Requeue::FAILED);
        let used = self.used_queues(&[link]);
        let known = self.remove_link(link, end);
        self.sync().await;
        self.await_last_letters(used).await;
        let error = if known { self.release(link, parting).await.err() } else { None };
        if awaits_answer {
            self.wire.engine.answer_detach(link, error);
        }
    }

    pub(super) async fn evict(&mut self, link: LinkId, error: Error) {
        self.abandon_outcomes_of(link, &error);
        let used = self.used_queues(&[link]);
        if !self.remove_link(link, LinkEnd::Evicted) {
            return;
        }
        // Its last messages are confirmed first, or the client could not know what became of them.
        self.sync().await;
        self.wire.engine.detach(link, error);
        self.await_last_letters(used).await;
        // Only a closing detach can fail.
        let _ = self.release(link, Parting::Left).await;
    }

    /// Gives back all that the connection holds, in its queues and in the registry.
    pub(super) async fn leave(&mut self) {
        let end = match (self.closed_in_order, &self.dismissal) {
            (true, _) => LinkEnd::Closed,
            (false, Some(_)) => LinkEnd::Dismissed,
            (false, None) => LinkEnd::Lost,
        };
        self.roll_back_all(None, if end == LinkEnd::Dismissed { &Requeue::EXCUSED } else { &Requeue::FAILED });
        let ids: Vec<_> = self.links.iter_mut().map(|link| link.id).collect();
        let used = self.used_queues(&ids);
        ids.into_iter().for_each(|id| _ = self.remove_link(id, end));
        self.sync().await;
        self.await_last_letters(used).await;
        self.broker.leave(&self.client).await;
    }

    /// Ends the connection or those links that its profile no longer allows.
    pub(super) fn follow_profile(&mut self) {
        let directory = self.broker.directory.read();
        let Some(profile) = directory.profile(&self.client.namespace, &self.client.profile) else {
            self.dismissal = Some(profile_removed(&self.client.profile));
            return;
        };
        if let Err(error) = profile.check_proof(&self.client.proof) {
            self.dismissal = Some(error);
        }
        for link in self.links.iter_mut() {
            if let LinkKind::Publisher(publisher) = &mut link.kind {
                publisher.forget_plan();
            }
            self.evictions.extend(link.binding.check(&profile, &directory).err().map(|error| (link.id, error)));
        }
        drop(directory);
        self.profile = profile;
        self.review_credit();
    }

    async fn attach(&mut self, link: LinkId, attach: &Attach) -> Result<(), Error> {
        let source = attach.source.as_ref().filter(|_| attach.role == Role::Receiver);
        let (spec, applied) = read_filters(source.map_or(&[], |source| &source.filters)).map_err(invalid)?;
        let asked = source.map(|_| asked_reading(attach)).transpose()?.unwrap_or_default();
        let filter = self.wire.during(self.evaluator.compile(&spec)).await?;
        let call = AttachLink::new(self.client.identity.clone(), link, attach.clone(), spec.clone(), applied);
        let broker = self.broker.clone();
        let attached = self.wait_for(broker.call(call)).await??;
        let tell_created = attached.created_queue() && attach.desired_capabilities.iter().any(|it| it == CREATED_QUEUE);
        let properties = Vec::from_iter(tell_created.then(|| (CREATED_QUEUE.to_owned(), Encoded::bool(true))));
        let Attached { terminus, purpose, binding, .. } = attached;

        let kind = match purpose {
            Purpose::Publish(address) => {
                self.spent_credit.push(link);
                LinkKind::Publisher(Publisher::new(address))
            }
            Purpose::Consume { queue, group, browse, filters } => {
                let mut consumer = Consumer::new(self.links.consumer_id(link), link, group, queue);
                let record = broker.directory.read().node(queue).map(|node| node.record.clone());
                let limit = record.as_ref().and_then(|record| record.settings().delivery_limit);
                consumer.suspect_count = suspect_count(limit.filter(|_| !browse));
                let compatible = source.zip(record.as_deref()).filter(|_| broker.rabbitmq_compat);
                consumer.rabbitmq = compatible.and_then(|(source, record)| RabbitMqReceiver::of(source, record));
                consumer.default_requeue = default_requeue(source.and_then(|source| source.default_outcome.as_ref()));
                let filtered = filters && !spec.is_empty();
                if filtered {
                    let (group, client, evaluator) =
                        (self.broker.group(group), self.client.clone(), self.evaluator.clone());
                    let (filter, memory) = (Arc::new(filter), broker.memory.clone());
                    let sieve = Sieve { filter, no_local: spec.no_local, group, memory, client, evaluator };
                    consumer.scanner = Some(Scanner::new(sieve));
                }
                let hears_activity = consumer.rabbitmq.as_ref().is_some_and(|receiver| receiver.is_quorum);
                consumer.reading = match browse {
                    true => Reading { browse, filtered, ..Reading::default() },
                    false => Reading { filtered, hears_activity, ..asked },
                };
                self.lines.push(group, Request::Subscribe { consumer: consumer.id, queue, reading: consumer.reading });
                LinkKind::Consumer(consumer)
            }
            Purpose::Lookup => LinkKind::Lookup,
        };
        // The profile may have changed during the wait, when the link was not yet there to be checked.
        self.evictions.extend(binding.check(&self.profile, &broker.directory.read()).err().map(|error| (link, error)));
        self.links.insert(Link { id: link, kind, binding });
        if let Some(&mut Consumer { queue, group, reading: Reading { browse: false, .. }, .. }) =
            self.links.consumer(link)
        {
            self.claim_seniority(queue, group).await;
        }
        let max_message_bytes = self.profile.limits.max_message_bytes;
        let reply = AttachReply { terminus, properties, max_message_bytes, ..AttachReply::default() };
        self.wire.engine.accept_attach(link, reply);
        self.renew_credit();
        Ok(())
    }

    /// On an exclusive queue, the leader has to know of a consumer before the client hears that it is attached.
    async fn claim_seniority(&mut self, queue: QueueId, group: GroupId) {
        self.lines.flush();
        let is_contested =
            |node: &Node| node.record.is_queue() && node.record.settings().access_type == AccessType::Exclusive;
        let is_remote = !*self.lines.group(group).leading().borrow();
        if is_remote && self.broker.directory.read().node(queue).is_some_and(is_contested) {
            self.lines.include_in_sync(group);
            self.sync().await;
        }
    }

    /// Takes the link out, and gives back what it held. False if it had gone.
    fn remove_link(&mut self, id: LinkId, end: LinkEnd) -> bool {
        let Some(link) = self.links.remove(id) else { return false };
        if let LinkKind::Consumer(consumer) = link.kind {
            let how = end.requeue(consumer.default_requeue.clone(), self.is_qpid_jms);
            let keep = self.transactions.held_by(consumer.id);
            consumer.cancel(how, keep, &mut self.lines);
        }
        true
    }

    fn used_queues(&mut self, links: &[LinkId]) -> Vec<QueueId> {
        links.iter().filter_map(|&link| self.links.consumer(link)?.used_queue()).collect()
    }

    async fn await_last_letters(&mut self, queues: Vec<QueueId>) {
        let broker = self.broker.clone();
        // If it gives up, the connection ends.
        let _ = self.wait_for(broker.await_last_letters(queues)).await;
    }

    async fn release(&mut self, link: LinkId, parting: Parting) -> Result<(), Error> {
        let (broker, client) = (self.broker.clone(), self.client.clone());
        self.wait_for(broker.release(&client, link, parting)).await?
    }

    pub(super) async fn end_session(&mut self, session: SessionId) {
        let (broker, client) = (self.broker.clone(), self.client.clone());
        // If it gives up, the connection ends, and takes along what the session had.
        let _ = self.wait_for(broker.end_session(&client, session)).await;
    }
}
