//! Starts and stops a broker.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use moorline_cluster::{Cluster, ClusterError};
use moorline_log::{FileDisk, Log};
use moorline_model::admin::{Applied, Changes, LiveReport, Removal};
use moorline_model::{Manager, Resource};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::broker::Broker;
use crate::http::{self, AdminAccess, Readiness};
use crate::limits::SHUTDOWN_GRACE;
use crate::registry::end_nodes_when_due;
use crate::{Admission, Config, connection, listen, live};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServerError {
    #[error("cannot listen on {address}: {error}")]
    Listen { address: String, error: io::Error },
    #[error("{0} is not a loopback address, and there is no ClientProfile; add one, or pass --allow-anyone")]
    Unguarded(SocketAddr),
    #[error(transparent)]
    Storage(#[from] ClusterError),
}

/// Where the broker listens, with any port 0 filled in.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Addresses {
    pub amqp: SocketAddr,
    pub http: SocketAddr,
    pub websocket: Option<SocketAddr>,
}

/// A broker: first [`open`](Self::open) it, then declare what it should start with, then [`admit`](Self::admit) clients.
pub struct Server {
    handle: Handle,
    addresses: Addresses,
    admission: Admission,
    amqp: Option<TcpListener>,
    readiness: Arc<Readiness>,
    listeners: JoinSet<()>,
}

/// Reaches a broker from other tasks.
#[derive(Clone)]
pub struct Handle(Arc<Broker>);

impl Server {
    /// Takes the ports and recovers the data folder.
    pub async fn open(config: Config) -> Result<Self, ServerError> {
        let ((amqp_listener, amqp), (http_listener, http)) = (bind(&config.amqp).await?, bind(&config.http).await?);
        let (readiness, mut listeners) = (Arc::<Readiness>::default(), JoinSet::new());
        let mut addresses = Addresses { amqp, http, websocket: None };
        if let Some(address) = &config.websocket {
            let (listener, address) = bind(address).await?;
            addresses.websocket = Some(address);
            listeners.spawn(http::serve_websocket(listener, readiness.clone()));
        }
        let access = AdminAccess::new(config.admin_token.as_deref(), http.ip().is_loopback());
        listeners.spawn(http::serve_admin(http_listener, readiness.clone(), access, config.websocket.is_none()));

        let folder = config.data_dir.clone();
        let open_log = tokio::task::spawn_blocking(move || Log::open(FileDisk::open(folder)?, Default::default()));
        let log = open_log.await.expect("a panic stops the process").map_err(ClusterError::from)?;
        let (cluster, topology) = Cluster::open(log, &config.node_name).await?;
        let broker = Arc::new(Broker::new(cluster, &config));
        broker.registry().await.recover(topology).await?;
        let (handle, admission) = (Handle(broker), config.admission);
        Ok(Self { handle, addresses, admission, amqp: Some(amqp_listener), readiness, listeners })
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Lets clients in, and turns ready.
    pub fn admit(&mut self) -> Result<Addresses, ServerError> {
        let Some(listener) = self.amqp.take() else { return Ok(self.addresses) };
        let (broker, Addresses { amqp, http, websocket }) = (self.handle.0.clone(), self.addresses);
        let exposed = [amqp, websocket.unwrap_or(http)].into_iter().find(|address| !address.ip().is_loopback());
        let has_profiles = broker.directory.read().has_profiles();
        match (self.admission, exposed) {
            (Admission::Anyone, _) if has_profiles => {
                tracing::warn!("there is a ClientProfile, so clients have to log in")
            }
            _ if has_profiles => {}
            (Admission::NoOne, _) => tracing::info!("there is no ClientProfile yet, so no one can log in"),
            (Admission::AnyoneOnLoopback, Some(address)) => return Err(ServerError::Unguarded(address)),
            (Admission::AnyoneOnLoopback | Admission::Anyone, _) => {
                tracing::warn!("there is no ClientProfile, so anyone who can connect gets in, with every right");
                broker.directory.write().open(&broker.namespace);
            }
        }
        tokio::spawn(end_nodes_when_due(broker.clone()));
        self.readiness.serve(broker.clone());
        self.listeners.spawn(listen::accept(listener, move |socket, peer, permit| {
            let serve = connection::serve(broker.clone(), Box::new(socket), peer);
            async move { drop((serve.await, permit)) }
        }));
        Ok(self.addresses)
    }

    /// Waits for the storage to fail. Nothing is confirmed after that, and the process should stop.
    pub async fn failed(&self) -> ServerError {
        self.handle.0.cluster.failed().await.into()
    }

    /// Confirms what has been received, closes the clients and syncs their settlements.
    pub async fn stop(mut self) -> Result<(), ServerError> {
        let broker = &self.handle.0;
        self.readiness.stop();
        self.listeners.abort_all();
        broker.clients.lock().shut_down();
        if tokio::time::timeout(SHUTDOWN_GRACE, broker.conversations.closed()).await.is_err() {
            tracing::warn!("some connections did not close in time");
        }
        let _no_more_changes = broker.registry().await;
        Ok(broker.cluster.stop().await?)
    }
}

impl Handle {
    /// Makes `resources` all that `manager` declares. What it declared before and no longer does is retired, and never
    /// destroyed. Do not cancel it.
    pub async fn declare_only(&self, manager: Manager, resources: Vec<Resource>) -> Result<Applied, ServerError> {
        let kept: std::collections::BTreeSet<_> = resources.iter().map(Resource::key).collect();
        let remove = self.0.cluster.with_resources(|in_force| {
            let missing = in_force.iter().filter(|(key, resource)| resource.manager == manager && !kept.contains(key));
            missing.map(|(key, _)| Removal { key: key.clone(), honour_deletion_policy: false }).collect()
        });
        Ok(self.0.declare(Changes { remove, apply: resources }).await?)
    }

    pub fn has_resources_of(&self, manager: Manager) -> bool {
        self.0.cluster.with_resources(|in_force| in_force.values().any(|resource| resource.manager == manager))
    }

    /// Random, and the same for as long as the data lives.
    pub fn cluster_id(&self) -> u64 {
        self.0.cluster.id()
    }

    pub fn live_reports(&self) -> Vec<LiveReport> {
        live::reports(&self.0)
    }
}

async fn bind(address: &str) -> Result<(TcpListener, SocketAddr), ServerError> {
    let bound = TcpListener::bind(address).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
    let (local, listener) = bound.map_err(|error| ServerError::Listen { address: address.to_owned(), error })?;
    Ok((listener, local))
}
