//! A client's requests about queues, exchanges and bindings. What only reads or purges is done on its own pod.

use std::sync::Arc;

use moorline_metadata::{
    Exchange, ExchangeBinding, Identity, Need, Profile, QueueRecord, check_not_exclusive, check_version,
    existing_queue, find_exchange, find_queue, no_such_queue, temporary,
};
use moorline_model::Error;
use moorline_model::admin::QueueLive;
use moorline_model::audit::{Action, Outcome};
use moorline_registry::{Manage, Management, QueueDefinition};
use moorline_routing::{BindingDestination, TEMPORARY_QUEUE_PREFIX, own_queue_name};
use moorline_runtime::random_name;

use crate::audit::{AuditEntry, purge};
use crate::broker::Broker;
use crate::dead_letters::flush_letters;
use crate::live::one_view;

/// Who asks.
#[derive(Clone)]
pub struct Requester {
    pub broker: Arc<Broker>,
    pub client: Arc<Identity>,
    pub profile: Arc<Profile>,
}

impl Requester {
    /// Returns whether anything changed.
    pub async fn change(&self, change: Management) -> Result<bool, Error> {
        let (action, object) = match &change {
            Management::PutQueue { name, .. } => (Action::Create, format!("queue {name}")),
            Management::PutExchange { name, .. } => (Action::Create, format!("topic {name}")),
            Management::DeleteQueue { name } | Management::DeleteUnusedQueue { name } => {
                (Action::Delete, format!("queue {name}"))
            }
            Management::DeleteExchange { name } | Management::DeleteUnusedExchange { name } => {
                (Action::Delete, format!("topic {name}"))
            }
            Management::Bind { queue, .. }
            | Management::Unbind { queue, .. }
            | Management::RenewQueue { name: queue } => (Action::Update, format!("queue {queue}")),
            Management::BindExchange { exchange, .. } | Management::UnbindExchange { exchange, .. } => {
                (Action::Update, format!("topic {exchange}"))
            }
        };
        let changed = self.broker.node.call(Manage { client: self.client.clone(), change }).await;
        // The coordinator records what does change.
        if changed.as_ref().is_err_and(|error| Outcome::from(error) == Outcome::Denied) {
            self.audit(action, object).end(&changed);
        }
        changed
    }

    /// Refuses `what`, if there is any, until every pod can store it.
    pub fn check_version(&self, what: Option<&str>) -> Result<(), Error> {
        check_version(self.broker.node.cluster.version(), what)
    }

    /// Returns the queue's name, which the broker chooses if `name` is empty, and whether the queue is new. The
    /// arguments that are `ignored` are logged for a new one.
    pub async fn put_queue(
        &self,
        mut name: String,
        mut definition: QueueDefinition,
        ignored: &[&str],
    ) -> Result<(String, bool), Error> {
        self.check_version(definition.setting_of_second_version())?;
        if name.is_empty() {
            (name, definition.server_named) = (format!("amq.gen-{}", random_name()), true);
        }
        let created =
            self.change(Management::PutQueue { name: name.clone(), definition: Box::new(definition) }).await?;
        if created && !ignored.is_empty() {
            tracing::warn!(namespace = self.client.namespace, queue = ?name, ?ignored, "some arguments have no effect");
        }
        Ok((name, created))
    }

    /// Puts off the end of a queue that expires when it is not used.
    pub async fn renew_queue(&self, record: &QueueRecord) -> Result<(), Error> {
        match record.lifetime().expires_ms {
            Some(_) => self.change(Management::RenewQueue { name: record.key.name.to_string() }).await.map(drop),
            None => Ok(()),
        }
    }

    pub async fn describe_queue(&self, name: &str) -> Result<(Arc<QueueRecord>, QueueLive), Error> {
        let record = match own_queue_name(name.into()) {
            temporary if temporary.starts_with(TEMPORARY_QUEUE_PREFIX) => self.reply_queue(&temporary).await?,
            _ => existing_queue(&self.broker.node.table.read(), &self.profile, name)?,
        };
        let live = self.live(&record).await?;
        Ok((record, live))
    }

    /// Whoever may consume the messages may throw them away. The dead letters are their target's. Returns how many
    /// were ready.
    pub async fn purge_queue(&self, name: &str) -> Result<u64, Error> {
        let (node, entry) = (&self.broker.node, self.audit(Action::Purge, format!("queue {name}")));
        let purged = async {
            self.profile.check(&Need::ConsumeQueue(name.to_owned()))?;
            let record = existing_queue(&node.table.read(), &self.profile, name)?;
            check_not_exclusive(&record, &self.client)?;
            if record.is_stream() {
                return Err(Error::invalid(format!("{name:?} is a stream, and only its retention removes messages")));
            }
            flush_letters(node, vec![record.clone()]).await;
            let before = self.ready(&record).await?;
            purge(node, &record, false, &entry).await.map(|()| before)
        };
        let purged = purged.await;
        entry.end(&purged);
        purged
    }

    /// Returns how many messages were ready. With `if_unused`, a queue that has consumers is a conflict.
    pub async fn delete_queue(&self, name: String, if_unused: bool) -> Result<u64, Error> {
        let record = find_queue(&self.broker.node.table.read(), &self.profile, &name)?;
        flush_letters(&self.broker.node, record.iter().cloned().collect()).await;
        let before = match record {
            Some(record) => self.ready(&record).await.unwrap_or(0),
            None => 0,
        };
        let delete = if if_unused { Management::DeleteUnusedQueue { name } } else { Management::DeleteQueue { name } };
        self.change(delete).await.map(|_| before)
    }

    /// The arguments that are `ignored` are logged, if anything changes.
    pub async fn put_exchange(&self, name: String, mut exchange: Exchange, ignored: &[&str]) -> Result<(), Error> {
        // An exchange that exists is compared with what a coordinator of any version can read.
        let is_unreadable = exchange.kind.has_weights() || exchange.delayed;
        if is_unreadable || self.broker.node.table.read().topic(&self.client.namespace, &name).is_none() {
            self.check_version(exchange.spec().setting_of_second_version())?;
        }
        exchange.profile.clone_from(&self.profile.name);
        if self.change(Management::PutExchange { name: name.clone(), exchange }).await? && !ignored.is_empty() {
            tracing::warn!(namespace = self.client.namespace, exchange = ?name, ?ignored, "some arguments have no effect");
        }
        Ok(())
    }

    /// Those from the exchange to the destination that have this key.
    pub fn bindings(
        &self,
        exchange: &str,
        destination: &BindingDestination,
        key: &str,
    ) -> Result<Vec<ExchangeBinding>, Error> {
        let table = self.broker.node.table.read();
        find_exchange(&table, &self.profile, exchange)?;
        let is_meant = |binding: &&ExchangeBinding| binding.exchange == exchange && binding.key == key;
        let meant = |bindings: &[ExchangeBinding]| bindings.iter().filter(is_meant).cloned().collect();
        let found = match destination {
            BindingDestination::Queue(name) => {
                find_queue(&table, &self.profile, name)?.and_then(|it| Some(meant(&it.creation()?.bindings)))
            }
            BindingDestination::Exchange(name) => {
                find_exchange(&table, &self.profile, name)?.map(|record| meant(&record.bindings))
            }
        };
        Ok(found.unwrap_or_default())
    }

    fn audit(&self, action: Action, object: String) -> AuditEntry {
        let entry = AuditEntry::new(&self.broker.node, action, self.client.caller());
        entry.about(Some(&self.client.namespace), object);
        entry
    }

    /// A responder asks for its requester's queue, to learn whether a reply is still wanted.
    pub async fn reply_queue(&self, name: &str) -> Result<Arc<QueueRecord>, Error> {
        if self.broker.node.table.read().queue(&self.client.namespace, name).is_none() {
            self.broker.node.catch_up().await?;
        }
        let table = self.broker.node.table.read();
        let entry = temporary(&table, &self.client.namespace, name);
        if !entry.as_ref().is_ok_and(|entry| entry.owner == Some(self.client.pipeline)) {
            self.profile.check(&Need::PublishToQueue(name.to_owned()))?;
        }
        entry.map(|entry| entry.record.clone())
    }

    /// A leader of cluster version 1 cannot be asked for the exact count.
    async fn ready(&self, record: &QueueRecord) -> Result<u64, Error> {
        if self.broker.node.cluster.version().is_first() {
            return self.live(record).await.map(|live| live.messages.saturating_sub(live.unacknowledged));
        }
        self.ready_messages(record.id).await
    }

    async fn live(&self, record: &QueueRecord) -> Result<QueueLive, Error> {
        let view = one_view(&self.broker, record.id, None).await?;
        view.map(|view| view.live).ok_or_else(|| no_such_queue(&record.key.name.to_string()))
    }
}
