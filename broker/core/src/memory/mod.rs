//! Keeps what all connections take together within the broker's memory.
//!
//! A socket counts against the handshake limiter until it opens, and has an [`Account`] from then on. As traffic nears its budget,
//! every connection shrinks its buffers. At the budget, large messages wait while the monitor frees memory.

mod account;
mod budgets;
mod monitor;
mod pool;
mod stalled;
#[cfg(test)]
mod tests;
mod traffic;
mod transactions;
mod wait_queue;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use moorline_amqp::limits::MAX_MESSAGE_BYTES;
use moorline_node::Group;
use moorline_runtime::now;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;

pub use self::account::{Account, Allowance, MemoryUse, Permission};
use self::account::{AccountId, AccountState};
pub use self::budgets::Budgets;
pub(crate) use self::pool::Pool;
use self::stalled::StalledPool;
use self::traffic::Traffic;
pub(crate) use self::transactions::TransactionBudget;
use self::wait_queue::WaitQueue;
use crate::limits::{ALL_UNCONFIRMED_BYTES, LOAD_CHECK_PERIOD, LOAD_TURN, UNCONFIRMED_BYTES};

pub struct Memory {
    pub budgets: Budgets,

    /// Published and not yet confirmed. It counts as traffic, but no connection can give it back.
    pub(crate) unconfirmed_bytes: AtomicUsize,
    pub(crate) stalled: StalledPool,
    pub(crate) transactions: Arc<Pool>,
    /// The bytes that connections and links take while they are idle.
    idle: Arc<Pool>,
    /// The files that connections have open: one each.
    sockets: Arc<Pool>,
    traffic: Traffic,
    last_account: AtomicUsize,
    accounts: Mutex<FxHashMap<AccountId, Arc<AccountState>>>,
    wait_queue: Mutex<WaitQueue>,
    /// The room that the wait queue has set aside. It counts as traffic, but no one is closed for it.
    reserved_bytes: AtomicUsize,
    /// How far large publishers are ahead of the wait queue. It changes under the wait queue's lock.
    owed_bytes: AtomicUsize,
    /// Wakes the monitor.
    wake_monitor: Notify,
    loads: Semaphore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Plenty,
    /// Connections keep their buffers small.
    Tight,
    /// Large messages wait, unless they fit the reserve for light namespaces.
    Full,
    /// No one is read, and the connections that hold most are closed.
    Critical,
}

impl Memory {
    pub fn new(budgets: Budgets) -> Arc<Self> {
        Arc::new(Self {
            budgets,
            stalled: StalledPool::new(budgets.traffic_bytes / 2),
            unconfirmed_bytes: AtomicUsize::new(0),
            transactions: Pool::new(budgets.transaction_bytes),
            idle: Pool::new(budgets.idle_bytes),
            sockets: Pool::new(budgets.connections),
            traffic: Traffic::new(budgets.traffic_bytes),
            last_account: AtomicUsize::new(0),
            accounts: Mutex::default(),
            wait_queue: Mutex::default(),
            reserved_bytes: AtomicUsize::new(0),
            owed_bytes: AtomicUsize::new(0),
            wake_monitor: Notify::new(),
            loads: Semaphore::new((budgets.traffic_bytes / MAX_MESSAGE_BYTES).max(2)),
        })
    }

    /// Fetches bodies, a few fetches at a time, since no one knows their size until they are in memory.
    pub async fn loading<T>(&self, group: &Group, load: impl Future<Output = T>) -> T {
        let (turn, mut load) = (self.loads.acquire().await, pin!(load));
        let until = now() + LOAD_TURN;
        while group.leaderless_since().is_none() && now() < until {
            if let Ok(loaded) = timeout(LOAD_CHECK_PERIOD, &mut load).await {
                return loaded;
            }
        }
        drop(turn);
        load.await
    }

    /// The namespaces that have been refused something since the last call, each with what it has no more room for.
    pub(crate) fn take_refused(&self) -> impl Iterator<Item = (String, &'static str)> {
        let pools = [
            (&self.transactions, "memory for open transactions"),
            (&self.idle, "memory for connections and links"),
            (&self.sockets, "open files"),
            (&self.traffic.pool, "memory for messages on their way in and out"),
        ];
        pools.into_iter().flat_map(|(pool, what)| pool.take_refused().into_iter().map(move |name| (name, what)))
    }

    /// Whether large messages have to wait.
    pub fn is_low(&self) -> bool {
        self.level() >= Level::Full
    }

    /// Whether publishers that await confirms should stop being read.
    #[inline]
    pub(crate) fn is_backed_up(&self) -> bool {
        self.unconfirmed_bytes.load(Relaxed) >= ALL_UNCONFIRMED_BYTES.min(self.budgets.traffic_bytes / 4)
    }

    #[inline]
    fn level(&self) -> Level {
        self.level_at(self.traffic.pool.used() + self.reserved_bytes.load(Relaxed))
    }

    /// The level if connections held this much, beside what is unconfirmed.
    #[inline]
    fn level_at(&self, traffic_bytes: usize) -> Level {
        self.level_of(traffic_bytes + self.unconfirmed_bytes.load(Relaxed))
    }

    #[inline]
    fn level_of(&self, used: usize) -> Level {
        let budget = self.budgets.traffic_bytes;
        // Clients that do nothing wrong can be over by one message on its way in, and one on its way out.
        let overdraft = budget.max(2 * MAX_MESSAGE_BYTES + UNCONFIRMED_BYTES);
        match used {
            _ if used < budget / 2 => Level::Plenty,
            _ if used < budget => Level::Tight,
            _ if used < budget + overdraft + self.traffic.reserve_used() => Level::Full,
            _ => Level::Critical,
        }
    }
}
