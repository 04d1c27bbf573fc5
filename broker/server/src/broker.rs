//! What every connection and request shares.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use moorline_cluster::{Cluster, Group};
use moorline_model::GroupId;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, Semaphore, watch};

use crate::Config;
use crate::clients::Clients;
use crate::directory::Directory;
use crate::registry::{Ledger, Registry};

pub(crate) struct Broker {
    pub cluster: Cluster,
    pub namespace: String,
    pub node_name: String,
    pub directory: RwLock<Directory>,
    pub clients: Mutex<Clients>,
    pub counters: Counters,
    /// Published and not yet confirmed, over all connections.
    pub unconfirmed_bytes: AtomicUsize,
    /// Turns on the blocking threads, for passwords and for costly filters.
    pub hashing: Semaphore,
    pub filtering: Arc<Semaphore>,
    /// Publishers wait for these, so they do not queue behind the filters that may take long.
    pub bounded_filtering: Arc<Semaphore>,
    /// Says that a node has been given a time to end.
    pub new_deadline: Notify,
    /// Each open connection holds a receiver until its last frames are written, so that stopping can wait for them.
    pub conversations: watch::Sender<()>,
    ledger: tokio::sync::Mutex<Ledger>,
}

/// Since the broker started.
#[derive(Default)]
pub(crate) struct Counters {
    pub received: AtomicU64,
    pub unroutable: AtomicU64,
    pub refused: AtomicU64,
    pub overflowed: AtomicU64,
    pub delivered: AtomicU64,
    pub failed_logins: AtomicU64,
    pub filter_limits: AtomicU64,
    pub filters_deferred: AtomicU64,
}

impl Broker {
    pub fn new(cluster: Cluster, config: &Config) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            cluster,
            namespace: config.namespace.clone(),
            node_name: config.node_name.clone(),
            directory: RwLock::default(),
            clients: Mutex::default(),
            counters: Counters::default(),
            unconfirmed_bytes: AtomicUsize::new(0),
            hashing: Semaphore::new(cores),
            // More than there are cores, so that one slow expression shares the processor instead of holding the line.
            filtering: Arc::new(Semaphore::new(2 * cores)),
            bounded_filtering: Arc::new(Semaphore::new(2 * cores)),
            new_deadline: Notify::new(),
            conversations: watch::Sender::new(()),
            ledger: tokio::sync::Mutex::default(),
        }
    }

    /// Waits for the sole right to change nodes and links. Whoever has it must not be cancelled.
    pub async fn registry(&self) -> Registry<'_> {
        Registry::new(self, self.ledger.lock().await)
    }

    pub fn group(&self, id: GroupId) -> Group {
        self.cluster.group(id).expect("a group runs before a queue in it is announced")
    }
}
