//! The simulation's controls. They hold for the calling thread, on which it runs all its pods.

use std::cell::Cell;

use tokio::time::Instant;

use crate::Bug;

thread_local! {
    /// An instant on the clock of the pod that is running, and what its wall clock said then.
    static CLOCK: Cell<Option<(Instant, u64)>> = const { Cell::new(None) };
    pub static BUG: Cell<Option<Bug>> = const { Cell::new(None) };
}

/// From the first call on, this thread's randomness comes from `fastrand`, and its blocking work runs in place.
pub fn set_wall_clock(unix_ms: u64) {
    CLOCK.set(Some((Instant::now(), unix_ms)));
}

pub(crate) fn is_running() -> bool {
    CLOCK.get().is_some()
}

pub(crate) fn unix_ms() -> Option<u64> {
    CLOCK.get().map(|(instant, unix_ms)| unix_ms + instant.elapsed().as_millis() as u64)
}
