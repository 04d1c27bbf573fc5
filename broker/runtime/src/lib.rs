//! The clock, randomness, threads and tasks. Every crate above takes them from here, so that the simulation can replace
//! them with its paused clock and its seed.

mod ratelimit;
#[cfg(feature = "simulation")]
pub mod simulation;

use std::sync::Arc;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use ring::rand::SystemRandom;
use tokio::sync::{Notify, watch};

#[doc(hidden)]
pub use self::ratelimit::LogLimiter;

/// The monotonic clock.
#[inline]
pub fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// The wall clock that entries are stamped with.
pub fn unix_ms() -> u64 {
    #[cfg(feature = "simulation")]
    if let Some(unix_ms) = simulation::unix_ms() {
        return unix_ms;
    }
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

/// Good enough for secrets.
pub fn random() -> u64 {
    #[cfg(feature = "simulation")]
    if simulation::is_running() {
        return fastrand::u64(..);
    }
    u64::from_le_bytes(ring::rand::generate(&SystemRandom::new()).expect("the system has randomness").expose())
}

/// 128 random bits in hexadecimal, for names that no one can guess.
pub fn random_name() -> String {
    format!("{:016x}{:016x}", random(), random())
}

/// Runs work that waits for the disk or keeps a core busy, off the I/O threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    #[cfg(feature = "simulation")]
    if simulation::is_running() {
        return work();
    }
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and ends this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Waits until `look` finds something. Whoever changes what it looks at has to notify the waiters of `changed`.
pub async fn until<T>(changed: &Notify, mut look: impl FnMut() -> Option<T>) -> T {
    loop {
        let change = changed.notified();
        match look() {
            Some(found) => return found,
            None => change.await,
        }
    }
}

/// A deliberate fault, with which the simulation shows that one of its checkers can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// Leaders count an append that no follower answered as stored.
    NoMajorityWait,
    /// A pod routes after its lease has run out.
    LeaseNeverEnds,
    /// A pod does not tell a new coordinator of its clients.
    ClientsNotRegistered,
    /// A pod does not tell the coordinator that a connection has closed.
    CloseNotReported,
    /// A connection waits for all its groups, even for those that have no leader.
    WaitForEveryGroup,
    /// A drain of a stream is answered from the pod's own copy.
    DrainTrustsOwnCopy,
    /// A named reader stores how far it was sent messages, and not how far it has acknowledged them.
    ReaderAwaitsNoOutcome,
}

impl Bug {
    /// Always false outside the simulation.
    #[inline]
    pub fn is_injected(self) -> bool {
        #[cfg(feature = "simulation")]
        return simulation::BUG.get() == Some(self);
        #[cfg(not(feature = "simulation"))]
        false
    }
}

/// Tasks that end together.
#[derive(Clone, Default)]
pub struct Tasks(Arc<watch::Sender<bool>>);

impl Tasks {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut stopped = self.0.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = stopped.wait_for(|&stopped| stopped) => {}
                () = task => {}
            }
        });
    }

    pub fn stop(&self) {
        self.0.send_replace(true);
    }
}
