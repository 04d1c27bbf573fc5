//! Joins this pod to the registry, wherever that runs.
//!
//! ```text
//!  any pod                                       the coordinator's pod
//!  Broker::call ─▶ line ──── hello, calls ─────▶ host ─▶ registry ─▶ topology group
//!  directory ◀── absorb ◀─── news, orders, ───── roster ◀────┘
//!  lease ◀────────────────── answers, leases
//! ```
//!
//! A line is ordered, so a lease or an answer says that the pod has all the news before it. The coordinator's own pod
//! needs no line, and calls the registry directly.

mod absorb;
mod attend;
mod coordinator;
mod finish;
mod host;
mod lease;
mod liaison;
mod line;
mod protocol;
mod reign;
mod roster;
#[cfg(test)]
mod roster_tests;

use tokio::sync::Notify;

pub(crate) use self::coordinator::Coordinator;
pub(crate) use self::finish::to_the_end;
pub(crate) use self::liaison::Liaison;
pub(crate) use self::protocol::{Absence, Hello, News, Order, decode, encode};

/// Waits until `look` finds something. Whoever changes what it looks at notifies the waiters.
async fn until<T>(changed: &Notify, mut look: impl FnMut() -> Option<T>) -> T {
    loop {
        let change = changed.notified();
        match look() {
            Some(found) => return found,
            None => change.await,
        }
    }
}
