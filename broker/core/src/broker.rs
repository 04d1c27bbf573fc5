//! What every connection and request shares.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use moorline_metadata::SaltSeed;
use moorline_model::{GroupId, NodeId};
use moorline_node::{Cluster, Group};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, watch};

use crate::clients::Clients;
use crate::config::Config;
use crate::connection::TransactionMemory;
use crate::coordination::Liaison;
use crate::directory::Directory;
use crate::http::Labelling;
use crate::limits::{ELECTION_TIME, LEADER_POLL};
use crate::login::Logins;
use crate::memory::Memory;

pub(crate) struct Broker {
    pub cluster: Cluster,
    pub namespace: String,
    pub node: NodeId,
    pub node_name: String,
    pub rabbitmq_compat: bool,
    pub under_operator: bool,
    peer_secret: Option<String>,
    pub directory: RwLock<Directory>,
    pub clients: Mutex<Clients>,
    pub counters: Counters,
    pub labelling: Arc<tokio::sync::Mutex<Labelling>>,
    pub transaction_memory: Arc<TransactionMemory>,
    /// Published and not yet confirmed, over all connections.
    pub unconfirmed_bytes: Arc<AtomicUsize>,
    pub memory: Arc<Memory>,
    pub logins: Logins,
    /// Turns on the blocking threads, for costly filters.
    pub filtering: Arc<Semaphore>,
    /// Publishers wait for these, so they do not queue behind the filters that may take long.
    pub bounded_filtering: Arc<Semaphore>,
    /// Each open connection holds a receiver until its last frames are written, so that stopping can wait for them.
    pub conversations: watch::Sender<()>,
    pub liaison: Liaison,
}

/// Since the broker started.
#[derive(Default)]
pub(crate) struct Counters {
    pub received: AtomicU64,
    pub unroutable: AtomicU64,
    pub sent_to_alternates: AtomicU64,
    pub refused: AtomicU64,
    pub overflowed: AtomicU64,
    pub delivered: AtomicU64,
    pub letters_forwarded: AtomicU64,
    pub letters_dropped: AtomicU64,
    pub failed_logins: AtomicU64,
    pub filter_limits: AtomicU64,
    pub filters_deferred: AtomicU64,
}

impl Broker {
    pub fn new(cluster: Cluster, config: &Config) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let memory = Memory::new(config.budgets);
        Self {
            cluster,
            namespace: config.namespace.clone(),
            node: config.node,
            node_name: config.node_name.clone(),
            rabbitmq_compat: config.rabbitmq_compat,
            under_operator: config.under_operator,
            peer_secret: config.peer_secret.clone(),
            directory: RwLock::default(),
            clients: Mutex::default(),
            counters: Counters::default(),
            labelling: Arc::new(Labelling::new(config.max_labelled_queues).into()),
            transaction_memory: TransactionMemory::new(config.budgets.transaction_bytes),
            unconfirmed_bytes: memory.unconfirmed_bytes.clone(),
            memory,
            logins: Logins::new(cores),
            // More than there are cores, so that one slow expression shares the processor instead of holding the line.
            filtering: Arc::new(Semaphore::new(2 * cores)),
            bounded_filtering: Arc::new(Semaphore::new(2 * cores)),
            conversations: watch::Sender::new(()),
            liaison: Liaison::default(),
        }
    }

    /// A secret that is the same on every pod and after a restart. At cluster version 1 the pods' own has to do.
    pub fn salt_seed(&self) -> Vec<u8> {
        match self.cluster.salt_seed() {
            Some(SaltSeed(words)) => words.map(u64::to_be_bytes).concat(),
            None => {
                [&self.cluster.id().to_be_bytes(), self.peer_secret.as_deref().unwrap_or_default().as_bytes()].concat()
            }
        }
    }

    /// Whether the group has a leader, once an election has had its time.
    pub async fn finds_leader(&self, id: GroupId) -> bool {
        while let Some(since) = self.group(id).leaderless_since() {
            if since.elapsed() >= ELECTION_TIME {
                return false;
            }
            tokio::time::sleep(LEADER_POLL).await;
        }
        true
    }

    pub fn group(&self, id: GroupId) -> Group {
        self.cluster.group(id).expect("a group runs before a queue in it is announced")
    }
}
