//! The registry's surroundings, for one reign of this pod.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use moorline_amqp::Error;
use moorline_model::QueueId;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::protocol::ToPod;
use super::roster::Roster;
use super::{News, Order, until};
use crate::broker::Broker;
use crate::clients::Identity;
use crate::limits::{LEASE, MAJORITY_RETRY};
use crate::refusal::is_unavailable;
use crate::registry::{Call, Ledger, Registry};

/// Queues in memory have ids far above those that the topology allots, and within JSON's exact integers.
const FIRST_MEMORY_QUEUE: u64 = 1 << 48;
const MEMORY_QUEUE_SPAN: u64 = 1 << 52;

#[derive(Default)]
pub(crate) struct Coordinator {
    /// Says that something has been given a time, or that there is an aftermath.
    pub has_work: Notify,
    /// Who is present changes only with the registry held.
    pub roster: Mutex<Roster>,
    pub(super) aftermath: Mutex<Aftermath>,
    /// Says that the roster or one of the two flags has changed.
    pub(super) changed: Notify,
    /// The pods that were there to register have had the time to.
    gathered: AtomicBool,
    over: AtomicBool,
    ledger: tokio::sync::Mutex<Ledger>,
    next_memory_queue: AtomicU64,
}

/// What has changed in the directory, and not yet in the ledger.
#[derive(Default)]
pub(crate) struct Aftermath {
    pub ended: Vec<QueueId>,
    /// A profile's limits or the quotas may be lower.
    pub limits: bool,
}

impl Coordinator {
    /// No one stores the ids that earlier reigns gave out, so each starts at a random place.
    pub(super) fn new() -> Self {
        let next_memory_queue = AtomicU64::new(FIRST_MEMORY_QUEUE + fastrand::u64(..MEMORY_QUEUE_SPAN));
        Self { next_memory_queue, ..Self::default() }
    }

    /// Waits for the sole right to change nodes and links. Whoever has it must not be cancelled.
    pub async fn registry<'a>(&'a self, broker: &'a Broker) -> Option<Registry<'a>> {
        let ledger = self.ledger.lock().await;
        (!self.is_over()).then(|| Registry::new(broker, self, ledger))
    }

    /// `None` if the reign ended first, in which case the call may or may not have taken effect.
    pub(super) async fn call<C: Call>(
        &self,
        broker: &Broker,
        call: &C,
        retried: bool,
    ) -> Option<Result<C::Answer, Error>> {
        self.await_gathering().await;
        let mut registry = self.registry(broker).await?;
        registry.retried = retried;
        let outcome = registry.run(call).await;
        self.conclude(registry, outcome).await
    }

    /// Lets go of the registry, and returns the outcome once it may be told.
    pub(super) async fn conclude<T>(
        &self,
        registry: Registry<'_>,
        outcome: Result<T, Error>,
    ) -> Option<Result<T, Error>> {
        let (broker, awaits_pods) = (registry.broker, registry.awaits_pods);
        // The ledger may be half changed. A new reign, here or elsewhere, starts again from what the pods hold.
        if outcome.as_ref().is_err_and(is_unavailable) {
            self.resign();
        }
        drop(registry);
        if awaits_pods {
            self.await_pods().await;
        }
        self.still_reigns(broker).await.then_some(outcome)
    }

    async fn await_pods(&self) {
        let Some(barrier) = self.roster.lock().raise_barrier(Instant::now()) else { return };
        loop {
            let change = self.changed.notified();
            let Some(falls_at) = self.roster.lock().falls_at(&barrier) else { return };
            if timeout_at(falls_at, change).await.is_err() {
                return;
            }
        }
    }

    /// Waits until it is certain that no other pod has been elected, or the reign is over.
    pub async fn still_reigns(&self, broker: &Broker) -> bool {
        let start = Instant::now();
        while !self.is_over() {
            let now = Instant::now();
            if broker.cluster.coordinates_until().is_some_and(|until| until > now) {
                return true;
            }
            if now > start + LEASE {
                self.resign();
            }
            sleep(MAJORITY_RETRY).await;
        }
        false
    }

    /// Also returns when the reign is over.
    pub(super) async fn await_gathering(&self) {
        until(&self.changed, || (self.gathered.load(Ordering::Acquire) || self.is_over()).then_some(())).await;
    }

    pub(super) fn end_gathering(&self) {
        self.gathered.store(true, Ordering::Release);
        self.changed.notify_waiters();
    }

    pub fn resign(&self) {
        self.over.store(true, Ordering::Release);
        self.roster.lock().clear();
        self.changed.notify_waiters();
        self.has_work.notify_one();
    }

    pub fn is_over(&self) -> bool {
        self.over.load(Ordering::Acquire)
    }

    pub(super) async fn await_end(&self) {
        until(&self.changed, || self.is_over().then_some(())).await;
    }

    /// Returns once this pod has it. The others get it before anything that is said to them later.
    pub async fn announce(&self, broker: &Broker, news: News) {
        let _in_order = broker.liaison.hearing.lock().await;
        if !self.is_over() {
            self.roster.lock().broadcast(|| ToPod::News(news.clone()));
            broker.hear(news).await;
        }
    }

    pub fn order(&self, broker: &Broker, client: &Identity, order: Order) {
        if client.node != broker.node {
            self.roster.lock().send(client.node, ToPod::Order(client.stream, order));
        } else if !self.is_over() {
            broker.obey(client.stream, order);
        }
    }

    pub fn take_aftermath(&self) -> Aftermath {
        std::mem::take(&mut self.aftermath.lock())
    }

    pub fn new_memory_queue(&self, broker: &Broker) -> QueueId {
        let mut ids = std::iter::repeat_with(|| QueueId(self.next_memory_queue.fetch_add(1, Ordering::Relaxed)));
        ids.find(|&id| broker.directory.read().node(id).is_none()).expect("the ids outnumber the queues")
    }
}
