//! What every connection and request of a pod shares. Each part has its own lock, and none reaches back to this.

use std::collections::HashMap;
use std::sync::Arc;

use moorline_metadata::{QueueRecord, SaltSeed};
use moorline_model::QueueId;
use moorline_node::{Bursts, ClusterError, Node};
use moorline_runtime::now;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::audit::DropLog;

use crate::counters::Counters;
use crate::evaluator::FilterThreads;
use crate::issuers::Issuers;
use crate::limits::{DROP_POLL_PERIOD, DROP_RECORD_PERIOD, SHUTDOWN_GRACE};
use crate::login_limits::Logins;
use crate::memory::{Budgets, Memory};
use crate::quota::ByteQuotas;
use crate::rate_limit::RateLimiters;

#[derive(Clone)]
pub struct BrokerSettings {
    /// The namespace of a login that names none.
    pub namespace: String,
    pub node_name: String,
    pub rabbitmq_compat: bool,
    /// Kubernetes alone says which resources there are.
    pub under_operator: bool,
    pub peer_secret: Option<String>,
    pub budgets: Budgets,
    pub cores: usize,
    pub issuers: Issuers,
}

/// The oldest version whose clients declare every setting that we have.
const RABBITMQ_VERSION: &str = "4.3.0";

impl BrokerSettings {
    /// What a client is told that it has connected to. Some of RabbitMQ's refuse any other product, or a version that
    /// they take for an old one.
    pub fn product_properties(&self) -> Vec<(&str, &str)> {
        let (product, version) = ("Moorline", env!("CARGO_PKG_VERSION"));
        if !self.rabbitmq_compat {
            return vec![("product", product), ("version", version)];
        }
        vec![
            ("product", "RabbitMQ"),
            ("version", RABBITMQ_VERSION),
            ("node", &self.node_name),
            ("moorline-product", product),
            ("moorline-version", version),
        ]
    }
}

pub struct Broker {
    pub settings: BrokerSettings,
    pub node: Arc<Node>,
    pub counters: Arc<Counters>,
    pub memory: Arc<Memory>,
    pub filter_threads: Arc<FilterThreads>,
    pub(crate) logins: Logins,
    pub(crate) drops: DropLog,
    pub(crate) quotas: ByteQuotas,
    pub(crate) bursts: Bursts,
    /// The same for messages that only replace others.
    pub(crate) replacements: Bursts,
    pub(crate) rate_limiters: RateLimiters,
    /// Each open connection holds a receiver until its last frames are written, so that stopping can wait for them.
    open_connections: watch::Sender<()>,
}

impl Broker {
    pub fn new(node: Node, settings: BrokerSettings) -> Arc<Self> {
        let (node, counters) = (Arc::new(node), Arc::<Counters>::default());
        Arc::new(Self {
            memory: Memory::new(settings.budgets),
            filter_threads: FilterThreads::new(settings.cores, node.table.clone(), counters.clone()),
            logins: Logins::new(settings.cores),
            drops: DropLog::default(),
            quotas: ByteQuotas::new(node.cluster.clone()),
            bursts: Bursts::default(),
            replacements: Bursts::default(),
            rate_limiters: RateLimiters::default(),
            open_connections: watch::Sender::new(()),
            settings,
            node,
            counters,
        })
    }

    /// A secret that is the same on every pod and after a restart. At cluster version 1 the pods' own has to do.
    pub fn salt_seed(&self) -> Vec<u8> {
        let (cluster, peer_secret) = (&self.node.cluster, self.settings.peer_secret.as_deref().unwrap_or_default());
        match cluster.salt_seed() {
            Some(SaltSeed(words)) => words.map(u64::to_be_bytes).concat(),
            None => [&cluster.id().to_be_bytes(), peer_secret.as_bytes()].concat(),
        }
    }

    /// Those of these queues whose namespace's quota has no room for a message that goes to all, each with the reason.
    pub async fn over_quota(&self, queues: &[Arc<QueueRecord>], message_bytes: u64) -> HashMap<QueueId, String> {
        self.quotas.without_room(&self.node, queues, message_bytes).await
    }

    /// How many more bytes the namespace's quota allows, and what to say when it is full. `None` if it has none.
    pub async fn quota_room(&self, namespace: &str) -> Option<(u64, String)> {
        self.quotas.room(&self.node, namespace).await
    }

    /// Records what queues destroy by their own settings. Runs until it is dropped.
    pub async fn audit_drops(self: Arc<Self>) {
        loop {
            sleep(DROP_POLL_PERIOD).await;
            let now = now();
            self.drops.write(&self.node, now, now);
        }
    }

    /// A connection keeps this until it has written its last frames.
    pub fn delay_stop(&self) -> impl Send + use<> {
        self.open_connections.subscribe()
    }

    /// Transfers its leaderships, confirms what has been received, closes the clients and syncs their settlements.
    /// `forwarder` is the task of [`forward_dead_letters`](crate::forward_dead_letters).
    pub async fn stop(&self, forwarder: &mut JoinSet<()>) -> Result<(), ClusterError> {
        // First, so that a client finds leaders in place wherever it connects next.
        self.node.cluster.hand_over().await;
        self.node.connections.lock().shut_down();
        if timeout(SHUTDOWN_GRACE, self.open_connections.closed()).await.is_err() {
            tracing::warn!("some connections did not close in time");
        }
        forwarder.shutdown().await;
        self.drops.write(&self.node, now(), now() + DROP_RECORD_PERIOD);
        self.node.stop_coordination().await;
        self.node.cluster.stop().await
    }
}
