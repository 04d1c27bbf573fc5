//! Starts and stops a broker.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use moorline_log::{FileDisk, Log};
use moorline_model::admin::{Applied, Changes, LiveReport};
use moorline_model::{Manager, Resource};
use moorline_node::{Cluster, ClusterError, Settings};
use tokio::task::JoinSet;

use crate::broker::Broker;
use crate::config::Config;
use crate::limits::SHUTDOWN_GRACE;
use crate::listeners::{Addresses, Listeners};
use crate::refusal::is_unavailable;
use crate::{live, peers};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServerError {
    #[error("{0}")]
    Config(String),
    #[error("cannot listen on {address}: {error}")]
    Listen { address: String, error: io::Error },
    #[error("{0} is not a loopback address, and there is no ClientProfile; add one, or pass --allow-anyone")]
    Unguarded(SocketAddr),
    /// It may work later.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Storage(#[from] ClusterError),
}

impl ServerError {
    /// The pod is no longer one of its cluster's. Nothing is wrong with it, so it can stop in good order.
    pub fn is_dismissal(&self) -> bool {
        matches!(self, Self::Storage(ClusterError::Left))
    }
}

/// A broker: first [`open`](Self::open) it, then declare what it should start with, then [`admit`](Self::admit) clients.
pub struct Server {
    handle: Handle,
    listeners: Listeners,
    forwarder: JoinSet<()>,
}

/// Reaches a broker from other tasks.
#[derive(Clone)]
pub struct Handle(Arc<Broker>);

impl Server {
    /// Takes the ports, recovers the data folder and waits for a majority of the pods. It may be dropped meanwhile.
    pub async fn open(config: Config) -> Result<Self, ServerError> {
        config.check().map_err(ServerError::Config)?;
        let listeners = Listeners::bind(&config).await?;
        let settings = cluster_settings(&config).await?;

        let (folder, log_config) = (config.data_dir.clone(), config.budgets.log_config());
        let open = move |disk| Log::open(disk, log_config.clone());
        let log = moorline_node::open_log(&settings, move || FileDisk::open(&folder), open).await?;
        let broker = Arc::new(Broker::new(Cluster::start(log, settings).await?, &config));
        broker.start_coordination().await;
        tokio::select! {
            () = broker.await_lease() => {}
            error = broker.cluster.failed() => return Err(error.into()),
        }
        let mut forwarder = JoinSet::new();
        forwarder.spawn(crate::dead_letters::forward(broker.clone()));
        Ok(Self { handle: Handle(broker), listeners, forwarder })
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Lets clients in, and turns ready. Call it once.
    pub fn admit(&mut self) -> Result<Addresses, ServerError> {
        let broker = &self.handle.0;
        let addresses = self.listeners.admit(broker)?;
        broker.cluster.note_ready();
        Ok(addresses)
    }

    /// Waits for the storage to fail. Nothing is confirmed after that, and the process should stop.
    pub async fn failed(&self) -> ServerError {
        self.handle.0.cluster.failed().await.into()
    }

    /// Hands its leaderships over, confirms what has been received, closes the clients and syncs their settlements.
    pub async fn stop(mut self) -> Result<(), ServerError> {
        let broker = &self.handle.0;
        self.listeners.stop();
        // First, so that a client finds leaders in place wherever it connects next.
        broker.cluster.hand_over().await;
        broker.clients.lock().shut_down();
        if tokio::time::timeout(SHUTDOWN_GRACE, broker.conversations.closed()).await.is_err() {
            tracing::warn!("some connections did not close in time");
        }
        self.forwarder.shutdown().await;
        broker.stop_coordination().await;
        Ok(broker.cluster.stop().await?)
    }
}

impl Handle {
    /// Makes `resources` all that `manager` declares. What it declared before and no longer does is retired, and never
    /// destroyed.
    pub async fn declare_only(&self, manager: Manager, resources: Vec<Resource>) -> Result<Applied, ServerError> {
        let declared = self.0.declare(Changes { apply: resources, ..Changes::default() }, Some(manager)).await;
        declared.map_err(|error| match is_unavailable(&error) {
            true => ServerError::Unavailable(error.description),
            false => ServerError::Failed(error.description),
        })
    }

    pub fn has_resources_of(&self, manager: Manager) -> bool {
        self.0.cluster.with_resources(|in_force| in_force.values().any(|resource| resource.manager == manager))
    }

    /// Looks at the declared resources in force. `look` holds up changes, so it should be quick.
    pub fn with_resources<T>(&self, look: impl FnOnce(&mut dyn Iterator<Item = &Resource>) -> T) -> T {
        self.0.cluster.with_resources(|in_force| look(&mut in_force.values()))
    }

    /// For the salts of passwords. It is a secret, and the same on every pod.
    pub fn salt_seed(&self) -> Vec<u8> {
        self.0.salt_seed()
    }

    /// Empty unless this pod coordinates.
    pub async fn live_reports(&self) -> Vec<LiveReport> {
        live::reports(&self.0).await.unwrap_or_default()
    }
}

async fn cluster_settings(config: &Config) -> Result<Settings, ServerError> {
    let mut settings = Settings::default();
    (settings.node, settings.name, settings.peers) = (config.node, config.node_name.clone(), config.peers.clone());
    settings.network = peers::network(config).await?;
    settings.memory_group_bytes = config.budgets.memory_group_bytes;
    settings.max_version = config.max_cluster_version;
    Ok(settings)
}
