//! The only way from a request of the admin API to the broker.
//!
//! ```text
//! login ─▶ Access ─────────────────▶ what the caller may see
//!            └─▶ Operation + audit ─▶ what reads messages or changes anything
//! ```
//!
//! A handler is given one of these two, and never the broker. Each method leaves out what is not in the caller's
//! namespace, so to a team another's queue is one that does not exist.

mod blocking_keys;
pub mod console;
mod operation;
mod scope;

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::{Stream, stream};
use moorline_core::{Broker, QueuePages, queue_view, slot_of};
use moorline_metadata::{Profile, QueueRecord};
use moorline_model::admin::{
    Alarm, BlockingKeyView, ConnectionDetail, ConnectionView, ConsumerView, Explanation, LinkRole, LinkView, Listed,
    Listing, QueueView, Quotas, TopicView,
};
use moorline_model::export::Export;
use moorline_model::membership::ClusterView;
use moorline_model::{AdminAccess, Error, QueueId, Resource};
use moorline_registry::{CountConsumers, ListClients, ListLinks};

use self::blocking_keys::blocking_keys;
pub(crate) use self::operation::Operation;
use self::scope::Scope;
use crate::explain::{Question, explain};

#[derive(Clone)]
pub(crate) struct Access {
    broker: Arc<Broker>,
    /// The caller's, unless it has every right.
    profile: Option<Arc<Profile>>,
    scope: Scope,
}

impl Access {
    pub fn of_owner(broker: Arc<Broker>) -> Self {
        Self { broker, profile: None, scope: Scope(None) }
    }

    pub fn of_team(broker: Arc<Broker>, profile: Arc<Profile>) -> Self {
        Self { broker, scope: Scope(Some(profile.namespace.clone())), profile: Some(profile) }
    }

    /// Keeps to the namespace that a request names, if it names one.
    pub fn within(self, namespace: Option<&str>) -> Result<Self, Error> {
        Ok(Self { scope: self.scope.narrowed(namespace)?, ..self })
    }

    /// From what this pod knows, so that it can be asked when the others cannot.
    pub fn cluster(&self) -> ClusterView {
        self.scope.cluster(self.broker.node.cluster.view(), || self.records().iter().map(|it| it.group).collect())
    }

    pub fn alarms(&self) -> Vec<Alarm> {
        self.scope.alarms(self.broker.node.cluster.alarms())
    }

    pub fn quotas(&self) -> Result<Quotas, Error> {
        Ok(self.scope.quotas(self.current()?.node.table.read().quotas().clone()))
    }

    /// A listing that lacks its resources, and those resources.
    pub async fn listing(&self) -> Result<(Listing, Vec<Arc<Resource>>), Error> {
        let (mut listing, mut resources) = self.current()?.node.listing().await;
        listing.namespace_uids.retain(|namespace, _| self.scope.has(namespace));
        resources.retain(|resource| self.scope.has(&resource.namespace));
        if let Some(own) = &self.scope.0 {
            listing.retained_queues = self.broker.node.cluster.with_topology(|it| it.queues.retained_count(Some(own)));
        }
        Ok((listing, resources))
    }

    /// For a page of [`Self::listing`].
    pub fn listed(&self, resources: &[Arc<Resource>]) -> Vec<Listed> {
        self.broker.node.cluster.with_topology(|topology| resources.iter().map(|it| topology.listed(it)).collect())
    }

    /// An export that lacks its declared resources, and those resources.
    pub fn export(&self) -> Result<(Export, Vec<Arc<Resource>>), Error> {
        let cluster = &self.current()?.node.cluster;
        let (mut export, mut declared) = cluster.with_topology(|it| (it.export_created(), it.resources.shared()));
        export.created.retain(|created| self.scope.has(&created.namespace));
        export.remarks.retain(|remark| self.scope.has(&remark.namespace));
        declared.retain(|resource| self.scope.has(&resource.namespace));
        Ok((export, declared))
    }

    /// In pages, none of which is empty.
    pub async fn queues(
        self,
        name: Option<String>,
        retained: Option<bool>,
    ) -> Result<impl Stream<Item = Vec<QueueView>>, Error> {
        let wanted = |record @ QueueRecord { key, .. }: &QueueRecord| {
            self.scope.has(&key.namespace)
                && retained.is_none_or(|wanted| wanted == record.is_retained())
                && name.as_ref().is_none_or(|name| *name == key.name.to_string())
        };
        let pages = QueuePages::new(&self.broker, wanted).await?;
        Ok(stream::unfold((pages, self.broker), |(mut pages, broker)| async move {
            Some((pages.next_page(&broker).await?, (pages, broker)))
        }))
    }

    pub async fn queue(&self, id: &str) -> Result<QueueView, Error> {
        let view = queue_view(&self.broker, self.record(id).await?.id).await?;
        view.ok_or_else(no_such_queue)
    }

    pub async fn consumers(&self, id: &str) -> Result<Vec<ConsumerView>, Error> {
        let (record, node) = (self.record(id).await?, &self.broker.node);
        let attached = node.call(ListLinks { queue: Some(record.id), ..Default::default() }).await?;
        let dispatched = node.group(record.group).consumers(record.id).await.unwrap_or_default();
        let dispatched: HashMap<_, _> =
            dispatched.into_iter().map(|(pipeline, id, stats)| ((pipeline, slot_of(id)), stats)).collect();
        let (pods, mut views) = (node.cluster.pods(), Vec::new());
        for (client, links) in attached {
            for (link, view) in links.into_iter().filter(|(_, view)| view.role == LinkRole::Receiver) {
                let stats = dispatched.get(&(client.pipeline, link.slot())).copied();
                views.push(ConsumerView::new(client.view(&pods), view, stats));
            }
        }
        Ok(views)
    }

    /// A key is part of a message, so only a caller that may read messages gets its text.
    pub async fn blocking_keys(&self, id: &str) -> Result<Vec<BlockingKeyView>, Error> {
        let shows_keys = self.profile.as_ref().is_none_or(|profile| profile.admin == Some(AdminAccess::Operate));
        blocking_keys(&self.broker, &*self.record(id).await?, shows_keys).await
    }

    pub fn topics(&self) -> Result<Vec<TopicView>, Error> {
        let mut views = Vec::new();
        for (namespace, contents) in self.current()?.node.table.read().namespaces().filter(|it| self.scope.has(it.0)) {
            views.extend(contents.topics.iter().map(|(address, record)| TopicView {
                namespace: namespace.clone(),
                address: address.clone(),
                topic: record.topic.clone(),
                subscription_policy: record.subscription_policy.clone(),
                declared: record.resource.is_some(),
                exchange: record.exchange.as_ref().map(moorline_metadata::Exchange::spec),
                subscriptions: record.subscriptions.clone(),
            }));
        }
        views.sort_unstable_by(|a, b| (&a.namespace, &a.address).cmp(&(&b.namespace, &b.address)));
        Ok(views)
    }

    pub async fn connections(&self) -> Result<Vec<ConnectionView>, Error> {
        let (mut clients, pods) = (self.broker.node.call(ListClients).await?, self.broker.node.cluster.pods());
        clients.retain(|client| self.scope.has(&client.namespace));
        clients.sort_unstable_by_key(|client| (client.node, client.pipeline));
        Ok(clients.iter().map(|client| client.view(&pods)).collect())
    }

    pub async fn connection(&self, id: &str) -> Result<ConnectionDetail, Error> {
        let missing = || Error::not_found("no open connection has that id");
        let (namespace, connection) = (self.scope.0.clone(), Some(id.parse().map_err(|_| missing())?));
        let mut found = self.broker.node.call(ListLinks { namespace, connection, queue: None }).await?;
        let (client, links) = found.pop().ok_or_else(missing)?;
        let links = links.into_iter().map(|(_, view)| view).collect();
        Ok(ConnectionDetail { connection: client.view(&self.broker.node.cluster.pods()), links })
    }

    pub async fn links(&self, queue: Option<QueueId>) -> Result<Vec<LinkView>, Error> {
        let found = self.broker.node.call(ListLinks { namespace: self.scope.0.clone(), queue, connection: None });
        Ok(found.await?.into_iter().flat_map(|(_, links)| links).map(|(_, view)| view).collect())
    }

    /// A team is told nothing of the subscribers in other namespaces.
    pub async fn explain(&self, mut question: Question) -> Result<Explanation, Error> {
        question.namespace = self.scope.narrowed(question.namespace.as_deref())?.0;
        explain(self.current()?.clone(), question, self.profile.is_some()).await
    }

    async fn record(&self, id: &str) -> Result<Arc<QueueRecord>, Error> {
        let id = QueueId(id.parse().map_err(|_| no_such_queue())?);
        // The answer brings this pod's table up to date.
        self.broker.node.call(CountConsumers(Some(id))).await?;
        let record = self.broker.node.table.read().record(id);
        record.filter(|record| self.scope.has(&record.key.namespace)).ok_or_else(no_such_queue)
    }

    fn records(&self) -> Vec<Arc<QueueRecord>> {
        let table = self.broker.node.table.read();
        match &self.scope.0 {
            Some(namespace) => table.entries_in(namespace).map(|entry| entry.record.clone()).collect(),
            None => table.entries().map(|entry| entry.record.clone()).collect(),
        }
    }

    /// The broker, for an answer that comes from this pod's table.
    fn current(&self) -> Result<&Arc<Broker>, Error> {
        self.broker.node.check_ready().map(|()| &self.broker).map_err(Error::unavailable)
    }
}

fn no_such_queue() -> Error {
    Error::not_found("no queue has that id; /api/v1/queues lists them")
}
