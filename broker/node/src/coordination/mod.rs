//! Joins this pod to the registry, wherever that runs, from the pod's start to its stop.
//!
//! ```text
//!  any pod                                         the coordinator's pod
//!  Node::call ─▶ client ── registration, calls ──▶ accept ─▶ driver ─▶ Registry
//!  LocalTable ◀── follow ◀─ updates, commands, ──────────────┘  └─▶ topology group
//!  Lease ◀────────┘         answers, leases
//! ```

mod accept;
mod audited;
mod client;
mod driver;
mod follow;
mod lease;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use moorline_model::{Cost, NodeId};
use moorline_registry::{Absence, Version1Attach};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::accept::accept_pods;
use self::client::{CoordinatorClient, Outbox};
use self::driver::{Driver, DriverHandle};
use self::follow::{Inbox, follow, follow_remote};
use self::lease::Lease;
use crate::cluster::Cluster;
use crate::connections::Connections;
use crate::host::CoordinatorTerm;
use crate::limits::{COORDINATOR_RETRY, GOODBYE_TIMEOUT};
use crate::local_table::LocalTable;

/// What the registry needs, should this pod coordinate.
#[derive(Clone)]
pub struct RegistrySettings {
    /// The most that the definitions of clients' queues may take.
    pub definition_bytes: usize,
    /// The budget for declared resources and retained queues.
    pub declared: Cost,
    pub version1: Arc<dyn Version1Attach>,
}

pub(crate) struct Coordination {
    pub client: Arc<CoordinatorClient>,
    pub lease: Lease,
    cluster: Arc<Cluster>,
    table: Arc<LocalTable>,
    connections: Arc<Mutex<Connections>>,
    settings: RegistrySettings,
    /// The pods that no one waits for any more, should this pod come to coordinate.
    absences: Mutex<BTreeMap<NodeId, Absence>>,
    /// While the registry runs on this pod.
    driver: watch::Sender<Option<DriverHandle>>,
    stopping: watch::Sender<bool>,
}

impl Coordination {
    pub fn new(
        cluster: Arc<Cluster>,
        table: Arc<LocalTable>,
        connections: Arc<Mutex<Connections>>,
        settings: RegistrySettings,
    ) -> Self {
        let (client, lease, absences, driver, stopping) = Default::default();
        Self { client, lease, cluster, table, connections, settings, absences, driver, stopping }
    }

    pub fn coordinates(&self) -> bool {
        self.driver.borrow().is_some()
    }

    /// Has [`Self::run`] give the lease back, so that no change waits for it to run out, and return.
    pub async fn stop(&self) {
        // Just after a transfer of the leadership there is no one to give it back to.
        let is_usable = || !self.coordinates() || self.cluster.coordinates_until().is_some();
        let _ = timeout(GOODBYE_TIMEOUT, self.client.await_channel(is_usable)).await;
        self.stopping.send_replace(true);
    }

    pub async fn run(self: Arc<Self>) {
        let mut acceptor = JoinSet::new();
        acceptor.spawn(accept_pods(self.clone()));
        while !*self.stopping.borrow() {
            let term = *self.cluster.coordinator().borrow();
            let ended = match term {
                None => {
                    self.await_term(|now| now.is_some()).await;
                    continue;
                }
                Some(CoordinatorTerm { node, .. }) if node == self.cluster.node() => {
                    self.coordinate(self.await_term(|now| *now != term)).await
                }
                // A channel that works is kept, even while this pod has lost sight of the topology's leader.
                Some(CoordinatorTerm { node, .. }) => {
                    follow_remote(&self, node, self.await_term(|now| now.is_some_and(|now| now.node != node))).await
                }
            };
            self.client.disconnect();
            if let Err(error) = ended {
                tracing::debug!(%error, "the channel to the coordinator broke");
                let _ = timeout(COORDINATOR_RETRY, self.await_term(|now| *now != term)).await;
            }
        }
        self.lease.give_up();
    }

    /// Runs the registry, and follows it as every other pod does.
    async fn coordinate(&self, ended: impl Future<Output = ()>) -> io::Result<()> {
        let (driver, handle) = Driver::new(self).await;
        let (port, inbox) = handle.open(self.cluster.node(), self.cluster.incarnation());
        self.register(Box::new(move |message| port.send(message)));
        let mut task = JoinSet::new();
        task.spawn(driver.run());
        self.driver.send_replace(Some(handle));
        tracing::debug!("this pod coordinates");
        let outcome = follow(self, &mut Inbox::Local(inbox), ended).await;
        self.driver.send_replace(None);
        task.shutdown().await;
        outcome
    }

    fn register(&self, outbox: Outbox) {
        self.client.connect(self.table.registration(self.lease.was_ever_held()), outbox);
    }

    /// Also returns when the pod stops.
    async fn await_term(&self, is_awaited: impl FnMut(&Option<CoordinatorTerm>) -> bool) {
        let (mut terms, mut stopping) = (self.cluster.coordinator(), self.stopping.subscribe());
        tokio::select! {
            biased;
            _ = stopping.wait_for(|&stopping| stopping) => {}
            Ok(_) = terms.wait_for(is_awaited) => {}
        }
    }
}
