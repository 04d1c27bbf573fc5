//! What all the clients share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::amqp::{Client, Failure, Login};
use crate::brokers::history::{Claim, History, Hold, Service};
use crate::brokers::ports::Ports;
use crate::{Node, up_to};

/// A client gives up a round that takes longer, and drops its socket.
const ROUND_TIMEOUT: Duration = Duration::from_secs(7);
pub const LOCKED: &str = "amqp:resource-locked";
pub const OVER_LIMIT: &str = "amqp:resource-limit-exceeded";

#[derive(Clone, Default)]
pub struct Context {
    pub ports: Ports,
    pub history: Arc<Mutex<History>>,
    stopped: Arc<AtomicBool>,
}

/// Records a [`Hold`] as it is dropped.
pub struct Holding<'a> {
    context: &'a Context,
    claim: Claim,
    since: Duration,
}

impl Context {
    pub fn now(&self) -> Duration {
        self.history.lock().now
    }

    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    pub fn is_running(&self) -> bool {
        !self.stopped.load(Ordering::Relaxed)
    }

    pub fn any_pod(&self) -> Node {
        fastrand::choice(self.ports.listening()).unwrap_or_default()
    }

    pub async fn connect(&self, login: Login) -> Result<Client, Failure> {
        self.ports.connect(self.any_pod(), &login).await
    }

    /// Pauses for up to `pause`, and then runs the round. Records a failure, and returns `None` for it.
    pub async fn attempt<T>(
        &self,
        what: &str,
        pause: Duration,
        round: impl Future<Output = Result<T, Failure>>,
    ) -> Option<T> {
        sleep(up_to(pause)).await;
        let start = self.now();
        let done = timeout(ROUND_TIMEOUT, round).await.unwrap_or_else(|_| Err(Failure::local("it took too long")));
        let time = start..self.now();
        done.map_err(|failure| self.history.lock().failures.push((time, format!("{what}: {failure:?}")))).ok()
    }

    pub fn hold(&self, claim: Claim) -> Holding<'_> {
        Holding { context: self, claim, since: self.now() }
    }

    pub fn note_service(&self, claim: Claim, holder: u32, since: Duration) {
        let history = &mut *self.history.lock();
        history.services.push(Service { claim, holder, time: since..history.now });
    }
}

impl Drop for Holding<'_> {
    fn drop(&mut self) {
        let history = &mut *self.context.history.lock();
        history.holds.push(Hold { claim: self.claim, time: self.since..history.now });
    }
}

/// `None` if the broker refused with this condition.
pub fn unless_refused<T>(condition: &str, answer: Result<T, Failure>) -> Result<Option<T>, Failure> {
    answer.map(Some).or_else(|failure| if failure.condition == condition { Ok(None) } else { Err(failure) })
}

/// Closes the connection, or just drops the socket.
pub async fn leave(client: Client) -> Result<(), Failure> {
    if fastrand::bool() { client.close().await } else { Ok(()) }
}
