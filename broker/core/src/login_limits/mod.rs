//! What all logins share: the record of failures, the passwords that are known to fit, and  the turns on the threads
//! that hash passwords.

mod known_passwords;
mod throttle;

use std::sync::Arc;

use moorline_runtime::now;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use self::known_passwords::KnownPasswords;
pub(crate) use self::known_passwords::PasswordMac;
pub(crate) use self::throttle::Attempt;
use self::throttle::Throttle;

pub(crate) struct Logins {
    pub throttle: Mutex<Throttle>,
    pub known: KnownPasswords,
    /// Turns on the blocking threads.
    pub hashing: Arc<Semaphore>,
    /// Addresses with many failures line up here first, so that only one of them is ever ahead of anyone else.
    pub suspects: Semaphore,
}

impl Logins {
    pub fn new(cores: usize) -> Self {
        let threads = (cores / 2).max(1) + 1;
        let throttle = Mutex::new(Throttle::new(now()));
        Self {
            throttle,
            known: KnownPasswords::new(),
            hashing: Arc::new(Semaphore::new(threads)),
            suspects: Semaphore::new(1),
        }
    }
}
