//! What all logins share: the record of failures, the passwords that are known to fit, and the turns on the threads
//! that hash passwords and check tokens.

mod known_passwords;
mod throttle;

use std::sync::Arc;
use std::time::Instant;

use moorline_runtime::now;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, sleep_until, timeout_at};

use self::known_passwords::KnownPasswords;
pub(crate) use self::known_passwords::PasswordMac;
pub(crate) use self::throttle::Attempt;
use self::throttle::Throttle;
use crate::limits::REFUSAL_DELAY;

pub(crate) const BUSY: &str = "too many logins are waiting";

pub(crate) struct Logins {
    pub throttle: Mutex<Throttle>,
    pub known: KnownPasswords,
    /// Turns on the blocking threads.
    hashing: Arc<Semaphore>,
    /// Addresses with many failures line up here first, so that only one of them is ever ahead of anyone else.
    suspects: Arc<Semaphore>,
}

/// The right to use a blocking thread. Move it there, since the thread goes on if the login is dropped.
pub(crate) struct Turn {
    _thread: OwnedSemaphorePermit,
    _place_in_queue: Option<OwnedSemaphorePermit>,
}

impl Logins {
    pub fn new(cores: usize) -> Self {
        let threads = (cores / 2).max(1) + 1;
        let throttle = Mutex::new(Throttle::new(now()));
        Self {
            throttle,
            known: KnownPasswords::new(),
            hashing: Arc::new(Semaphore::new(threads)),
            suspects: Arc::new(Semaphore::new(1)),
        }
    }

    /// `None` if the attempt would wait too long.
    pub async fn turn(&self, attempt: Attempt, deadline: Instant) -> Option<Turn> {
        let wait = async {
            // The record is read with a turn in hand, or a burst would all be let through before its first failure.
            let thread = self.hashing.clone().acquire_owned().await.ok()?;
            let (now, suspect) = (now(), self.is_suspect(attempt));
            let not_before = self.throttle.lock().reserve(attempt, now)?;
            if not_before <= now && !suspect {
                return Some(Turn { _thread: thread, _place_in_queue: None });
            }
            drop(thread);
            sleep_until(not_before.into()).await;
            let place_in_queue = self.suspects.clone().acquire_owned().await.ok()?;
            let thread = self.hashing.clone().acquire_owned().await.ok()?;
            Some(Turn { _thread: thread, _place_in_queue: Some(place_in_queue) })
        };
        timeout_at(deadline.into(), wait).await.ok()?
    }

    pub async fn delay_refusal(&self, attempt: Attempt) {
        if self.is_suspect(attempt) {
            sleep(REFUSAL_DELAY).await;
        }
    }

    fn is_suspect(&self, attempt: Attempt) -> bool {
        self.throttle.lock().is_suspect(attempt, now())
    }
}
