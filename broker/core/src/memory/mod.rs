//! Keeps what all connections take together within the broker's memory.
//!
//! A socket counts against a [`Lobby`] until it opens, and has an [`Account`] from then on. As traffic nears its budget,
//! every connection turns frugal. At the budget, large messages wait while the warden frees memory.

mod account;
mod backlog;
mod budgets;
mod line;
mod lobby;
#[cfg(test)]
mod tests;
mod warden;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use moorline_amqp::limits::MAX_MESSAGE_BYTES;
use moorline_node::Group;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, timeout};

pub(crate) use self::account::Account;
use self::account::{AccountId, Books};
pub(crate) use self::backlog::watch_backlog;
pub use self::budgets::Budgets;
use self::line::Line;
pub(crate) use self::lobby::{Lobby, Seat, source_of};
use crate::limits::{ALL_UNCONFIRMED_BYTES, LOAD_CHECK_PERIOD, LOAD_TURN, UNCONFIRMED_BYTES};

pub(crate) struct Memory {
    pub budgets: Budgets,
    backlog_full: AtomicBool,
    /// Published and not yet confirmed. It counts as traffic, but no connection can give it back.
    pub unconfirmed_bytes: Arc<AtomicUsize>,
    /// The sums over all accounts.
    traffic_bytes: AtomicUsize,
    standing_bytes: AtomicUsize,
    accounts: Mutex<FxHashMap<AccountId, Arc<Books>>>,
    line: Mutex<Line>,
    /// The room that the line has set aside. It counts as traffic, but no one is closed for it.
    promised_bytes: AtomicUsize,
    /// How far large publishers are ahead of the line. It changes under the line's lock.
    owed_bytes: AtomicUsize,
    /// Calls the warden.
    alarm: Notify,
    loads: Semaphore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Plenty,
    /// Connections are frugal.
    Tight,
    /// Large messages wait.
    Full,
    /// No one is read, and the connections that hold most are closed.
    Critical,
}

impl Memory {
    pub fn new(budgets: Budgets) -> Arc<Self> {
        Arc::new(Self {
            budgets,
            backlog_full: AtomicBool::new(false),
            unconfirmed_bytes: Arc::default(),
            traffic_bytes: AtomicUsize::new(0),
            standing_bytes: AtomicUsize::new(0),
            accounts: Mutex::default(),
            line: Mutex::default(),
            promised_bytes: AtomicUsize::new(0),
            owed_bytes: AtomicUsize::new(0),
            alarm: Notify::new(),
            loads: Semaphore::new((budgets.traffic_bytes / MAX_MESSAGE_BYTES).max(2)),
        })
    }

    /// Fetches bodies, a few fetches at a time, since no one knows their size until they are in memory.
    pub async fn loading<T>(&self, group: &Group, load: impl Future<Output = T>) -> T {
        let (turn, mut load) = (self.loads.acquire().await, pin!(load));
        let until = Instant::now() + LOAD_TURN;
        while group.leaderless_since().is_none() && Instant::now() < until {
            if let Ok(loaded) = timeout(LOAD_CHECK_PERIOD, &mut load).await {
                return loaded;
            }
        }
        drop(turn);
        load.await
    }

    #[inline]
    pub fn backlog_is_full(&self) -> bool {
        self.backlog_full.load(Relaxed)
    }

    /// Whether large messages, or all publishers, have to wait.
    pub fn is_low(&self) -> bool {
        self.level() >= Level::Full || self.backlog_is_full()
    }

    /// Whether publishers that await confirms should stop being read.
    #[inline]
    pub fn is_backed_up(&self) -> bool {
        self.unconfirmed_bytes.load(Relaxed) >= ALL_UNCONFIRMED_BYTES.min(self.budgets.traffic_bytes / 4)
    }

    #[inline]
    fn level(&self) -> Level {
        self.level_at(self.traffic_bytes.load(Relaxed) + self.promised_bytes.load(Relaxed))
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
            _ if used < budget + overdraft => Level::Full,
            _ => Level::Critical,
        }
    }
}
