//! What all logins share: the record of failures, and the turns on the threads that hash passwords.

mod throttle;

use std::sync::Arc;

use moorline_runtime::now;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub(crate) use self::throttle::Attempt;
use self::throttle::Throttle;

pub(crate) struct Logins {
    pub throttle: Mutex<Throttle>,
    /// Turns on the blocking threads.
    pub hashing: Arc<Semaphore>,
    /// Addresses with many failures line up here first, so that only one of them is ever ahead of anyone else.
    pub suspects: Semaphore,
}

impl Logins {
    pub fn new(cores: usize) -> Self {
        let threads = (cores / 2).max(1) + 1;
        let throttle = Mutex::new(Throttle::new(now()));
        Self { throttle, hashing: Arc::new(Semaphore::new(threads)), suspects: Semaphore::new(1) }
    }
}
