//! Brings links into a session and takes them out.

use std::mem;
use std::sync::Arc;

use futures_util::future::{OptionFuture, join_all};
use moorline_metadata::check_version;
use moorline_model::{AccessType, Error, FilterSpec, GroupId, LinkId, QueueId, ScopeId};
use moorline_node::StreamSource;
use moorline_queue::{Consumption, Requeue};
use moorline_registry::{Attached, Claim, CountLink, Grant, Leave, Purpose};
use moorline_routing::Filter;
use moorline_runtime::{Bug, unix_ms};

use super::Session;
use super::barrier::{SyncBarrier, SyncState};
use super::consumer::{Consumer, ConsumerOptions, LinkEnd};
use super::endings::Subject;
use super::isolation::suspect_count;
use super::links::{Link, LinkKind};
use super::producer::Producer;
use super::reader::{Creation, Opening, ReadJob, Reader};
use super::scanner::{ScanJob, Scanner};
use super::shared::Shared;
use crate::dead_letters::flush_letters_of_ending;
use crate::front_end::FrontEnd;

impl<F: FrontEnd> Session<F> {
    /// Compiles a consumer's filter, off the I/O threads if that is costly.
    pub async fn compile(&mut self, spec: &FilterSpec) -> Result<Filter, Error> {
        // Even on a queue, the coordinator is sent the filter.
        check_version(self.shared.broker.node.cluster.version(), spec.kind_of_second_version())?;
        let evaluator = self.shared.evaluator.clone();
        self.during(evaluator.compile(spec)).await
    }

    /// Takes in a link that the registry has attached. Answer the client next, and then call [`Self::grant_credit`].
    pub async fn add_link(
        &mut self,
        link: LinkId,
        attached: Attached,
        (spec, filter): (&FilterSpec, Filter),
        mut options: ConsumerOptions,
    ) {
        let Shared { broker, client, profile, links, pipelines, evaluator, evictions, .. } = &mut self.shared;
        let mut exclusive_in = None;
        let kind = match attached.purpose {
            Purpose::Publish(address) => {
                self.producers.low_on_credit.push(link);
                LinkKind::Producer(Producer::new(address))
            }
            Purpose::Consume { queue, group, .. }
                if broker.node.table.read().record(queue).is_some_and(|it| it.is_stream()) =>
            {
                let job = ReadJob {
                    source: StreamSource::new(broker.node.group(group), queue),
                    filter: (!spec.is_empty()).then(|| Arc::new(filter)),
                    consumer: links.consumer_id(link),
                    client: client.clone(),
                    memory: broker.memory.clone(),
                    evaluator: evaluator.clone(),
                };
                let opening = Opening {
                    reading: mem::take(&mut options.reading),
                    attached_unix_ms: unix_ms(),
                    known_end: job.source.known_end(),
                    was_answered_early: false.into(),
                };
                options.consumption = Consumption { browse: true, ..Consumption::default() };
                let mut consumer = Consumer::new(job.consumer, link, group, queue, options);
                consumer.stream = Some(Box::new(Reader::open(job, opening, broker.node.cluster.new_pipeline())));
                LinkKind::Consumer(consumer)
            }
            Purpose::Consume { queue, group, browse, filters } => {
                let filtered = filters && !spec.is_empty();
                options.consumption = Consumption {
                    browse,
                    filtered,
                    key: filter.key().filter(|_| filtered),
                    ..if browse { Consumption::default() } else { options.consumption }
                };
                let mut consumer = Consumer::new(links.consumer_id(link), link, group, queue, options);
                if let Some(record) = broker.node.table.read().record(queue).filter(|_| !browse) {
                    let settings = record.settings();
                    consumer.suspect_count = suspect_count(settings.delivery_limit);
                    exclusive_in =
                        (record.is_queue() && settings.access_type == AccessType::Exclusive).then_some(group);
                }
                if filtered {
                    let (group, client, evaluator) = (broker.node.group(group), client.clone(), evaluator.clone());
                    let (filter, memory) = (Arc::new(filter), broker.memory.clone());
                    consumer.scanner = Some(Scanner::new(ScanJob {
                        filter,
                        no_local: spec.no_local,
                        group,
                        memory,
                        client,
                        evaluator,
                    }));
                }
                consumer.subscribe(pipelines);
                LinkKind::Consumer(consumer)
            }
            Purpose::Lookup => LinkKind::Lookup,
        };
        // The profile may have changed during the wait, when the link was not yet there to be checked.
        evictions.extend(attached.grant.check(profile, &broker.node.table.read()).err().map(|error| (link, error)));
        links.insert(Link { id: link, kind, grant: attached.grant });
        pipelines.flush();
        // On an exclusive queue, the leader has to know of a consumer before the client hears that it is attached.
        if let Some(group) = exclusive_in.filter(|&group| !*pipelines.group(group).leading().borrow()) {
            pipelines.include_in_sync(group);
            self.sync().await;
        }
        self.await_start(link).await;
    }

    /// A reader has to know where it starts before its client is answered, since that may publish next. Without a
    /// leader it is answered all the same, so that the connection's other links go on.
    async fn await_start(&mut self, link: LinkId) {
        let is_ready = |session: &mut Self| {
            let Shared { links, pipelines, evictions, .. } = &mut session.shared;
            let Some(Consumer { stream: Some(reader), group, .. }) = links.consumer(link) else { return true };
            let is_stalled = pipelines.group(*group).leaderless_since().is_some();
            let is_ready = !reader.is_opening() || is_stalled || evictions.iter().any(|(ending, _)| *ending == link);
            if is_ready {
                reader.note_answer();
            }
            is_ready
        };
        if !is_ready(self) {
            self.wait_until(is_ready).await;
        }
    }

    /// Counts a link that the front end serves by itself against its profile's limit.
    pub async fn add_own_link(&mut self, link: LinkId) -> Result<(), Error> {
        let claim = Claim { since_unix_ms: unix_ms(), ..Claim::default() };
        self.call(CountLink { client: self.shared.client.identity.clone(), link, claim }).await?;
        self.shared.links.insert(Link { id: link, kind: LinkKind::Lookup, grant: Grant::default() });
        Ok(())
    }

    pub fn has_link(&mut self, link: LinkId) -> bool {
        self.shared.links.get_mut(link).is_some()
    }

    /// The client has detached a link, and with `closes` may delete its subscription. The answer comes through
    /// [`FrontEnd::answer_detach`] once all that the link did is synced, so it promises that that is durable. If the link's
    /// queue has no leader, this returns before the answer.
    pub async fn detach(&mut self, link: LinkId, closes: bool) {
        self.end_link(Subject::Detach(link), link, LinkEnd::Detached, closes).await;
    }

    /// Ends a consumer as [`Self::detach`] does, except that the client may go on settling what it was sent. Call
    /// [`Self::forget_link`] once it is done with those.
    pub async fn stop_consumer(&mut self, link: LinkId) {
        let consumer = self.shared.links.consumer(link).filter(|consumer| !consumer.is_stopped);
        let (is_registered, mut used) = (consumer.is_some(), None);
        if let Some(consumer) = consumer {
            consumer.stop(self.transactions.held_by(consumer.id), &mut self.shared.pipelines);
            used = consumer.used_queue().map(|queue| (queue, consumer.group));
        }
        let creation = self.take_creation(link);
        self.release_link(Subject::Detach(link), link, used, creation, is_registered.then_some(false)).await;
    }

    /// The link has gone, and the client expects no answer for it.
    pub async fn forget_link(&mut self, link: LinkId, end: LinkEnd) {
        self.end_link(Subject::Gone(link), link, end, false).await;
    }

    /// Ends a link on the broker's account.
    pub async fn evict(&mut self, link: LinkId, error: Error) {
        self.transactions.abandon_outcomes_of(&mut self.shared, link, &error);
        if self.has_link(link) {
            self.end_link(Subject::Eviction(link, error), link, LinkEnd::Evicted, false).await;
        }
    }

    /// Call [`Self::forget_link`] for each of its `links` first. The answer comes as for [`Self::detach`].
    pub async fn end_scope(&mut self, scope: ScopeId, links: Vec<LinkId>) {
        let (node, client) = (self.shared.broker.node.clone(), self.shared.client.pipeline);
        let release = async move {
            node.end_scope(client, scope).await;
            Ok(())
        };
        self.endings.add(Subject::Scope(scope, links), Vec::new(), Box::pin(release));
        self.wait_until(|session| !session.endings.hold_up_session()).await;
    }

    /// Gives back all that the connection holds, in its queues and in the registry. `is_orderly` says that the client
    /// closed it, and gave no error.
    pub async fn leave(&mut self, is_orderly: bool) {
        let (end, how) = match (is_orderly, &self.dismissal) {
            (true, _) => (LinkEnd::Closed, Requeue::FAILED),
            (false, Some(_)) => (LinkEnd::Dismissed, Requeue::EXCUSED),
            (false, None) => (LinkEnd::Lost, Requeue::FAILED),
        };
        self.transactions.roll_back_all(&mut self.shared, None, &how);
        let links: Vec<_> = self.shared.links.iter_mut().map(|link| link.id).collect();
        let (mut groups, creations): (Vec<_>, Vec<_>) =
            links.iter().filter_map(|&link| self.take_creation(link)).unzip();
        let used = Vec::from_iter(links.into_iter().filter_map(|link| self.remove_link(link, end)));
        groups.extend(used.iter().map(|&(_, group)| group));
        let used = Vec::from_iter(used.into_iter().map(|(queue, _)| queue));
        groups.extend(self.producers.outbox.busy_groups());
        let (node, client) = (self.shared.broker.node.clone(), self.shared.client.clone());
        let (mut barrier, mut state) = (SyncBarrier::needing(groups), SyncState::Waiting);
        self.wait_until(|session| {
            state = barrier.check(&mut session.shared.pipelines, &session.producers.outbox);
            state != SyncState::Waiting && !session.endings.hold_up_session()
        })
        .await;
        // A client that has lost its connection comes back at once, and must not wait for a leader to get its client ID.
        let leaves_early = !is_orderly && (state == SyncState::Stalled || !self.endings.is_empty());
        let early_leave = leaves_early.then(|| node.call(Leave(client.pipeline)));
        self.pass(barrier).await;
        if !creations.is_empty() {
            // The client has no link left to be told on.
            let _ = self.wait_for(join_all(creations)).await;
        }
        self.wait_until(|session| session.endings.is_empty()).await;
        // If it gives up, the letters go on waiting in their queues.
        let _ = self.wait_for(flush_letters_of_ending(&node, used)).await;
        node.connections.lock().remove(&client);
        if !Bug::CloseNotReported.is_injected() {
            // If it fails, the next coordinator will not be told of the client.
            let _ = early_leave.unwrap_or_else(|| node.call(Leave(client.pipeline))).await;
        }
    }

    /// Keeps a link attached when its shared subscription starts again on another pod.
    pub(super) fn move_consumer(&mut self, link: LinkId, queue: QueueId, group: GroupId) {
        let id = self.shared.links.consumer_id(link);
        let Some(Link { kind: LinkKind::Consumer(consumer), grant, .. }) = self.shared.links.get_mut(link) else {
            return;
        };
        grant.follow(queue);
        let mut successor = Consumer::new(id, link, group, queue, consumer.options.clone());
        successor.suspect_count = consumer.suspect_count;
        successor.subscribe(&mut self.shared.pipelines);
        self.deliveries.mark_ready(&mut successor);
        mem::replace(consumer, successor).cancel(Requeue::EXCUSED, Vec::new(), &mut self.shared.pipelines);
        // The new queue numbers its messages afresh, so no outcome for an old one may reach it.
        let lost = Error::not_found("its subscription has lost the pod that held it");
        self.transactions.abandon_outcomes_of(&mut self.shared, link, &lost);
        self.shared.front.settle_all(link);
    }

    async fn end_link(&mut self, subject: Subject, link: LinkId, end: LinkEnd, closes: bool) {
        self.transactions.roll_back_all(&mut self.shared, Some(link), &Requeue::FAILED);
        self.producers.held.drop_link(link);
        let is_registered = self.has_link(link) && self.shared.links.consumer(link).is_none_or(|it| !it.is_stopped);
        let creation = self.take_creation(link);
        let used = self.remove_link(link, end);
        self.release_link(subject, link, used, creation, is_registered.then_some(closes)).await;
    }

    /// Waits until what the link did is synced. With `closes` it then tells the registry.
    async fn release_link(
        &mut self,
        subject: Subject,
        link: LinkId,
        used: Option<(QueueId, GroupId)>,
        creation: Option<(GroupId, Creation)>,
        closes: Option<bool>,
    ) {
        let outbox = &self.producers.outbox;
        let groups = outbox.groups_of(link).chain(self.transactions.groups_of(link, outbox));
        let (creation_group, creation) = creation.unzip();
        let groups = groups.chain(used.map(|(_, group)| group)).chain(creation_group).collect();
        let (node, client) = (self.shared.broker.node.clone(), self.shared.client.pipeline);
        let release = async move {
            flush_letters_of_ending(&node, Vec::from_iter(used.map(|(queue, _)| queue))).await;
            let created = OptionFuture::from(creation).await.unwrap_or(Ok(()));
            match closes {
                Some(closes) => node.release(client, link, closes).await.and(created),
                None => created,
            }
        };
        self.endings.add(subject, groups, Box::pin(release));
        self.wait_until(|session| !session.endings.hold_up_session()).await;
    }

    /// What a named reader that is not open yet leaves to do, and its group. The next sync covers that group, so that the
    /// link's end stalls while there is no leader, and not the whole session.
    fn take_creation(&mut self, link: LinkId) -> Option<(GroupId, Creation)> {
        let Shared { links, pipelines, broker, .. } = &mut self.shared;
        let consumer = links.consumer(link)?;
        let creation = consumer.stream.as_mut()?.take_creation(|| broker.node.cluster.new_pipeline())?;
        pipelines.include_in_sync(consumer.group);
        Some((consumer.group, creation))
    }

    /// Takes the link out, and gives back what it held. Returns its queue, if it can have settled anything there.
    fn remove_link(&mut self, id: LinkId, end: LinkEnd) -> Option<(QueueId, GroupId)> {
        let LinkKind::Consumer(consumer) = self.shared.links.remove(id)?.kind else { return None };
        let used = consumer.used_queue().map(|queue| (queue, consumer.group));
        let (how, keep) = (consumer.options.requeue(end), self.transactions.held_by(consumer.id));
        consumer.cancel(how, keep, &mut self.shared.pipelines);
        used
    }
}
