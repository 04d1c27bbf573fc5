//! The XPath library panics on some values, such as an integer too long for a decimal. That must fail one
//! evaluation, and not the broker.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

#[cfg(panic = "abort")]
compile_error!("build with panic = \"unwind\": an XPath filter could otherwise stop the process");

thread_local! {
    static CONTAINED: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread would be caught by this crate. A panic hook that aborts must return instead.
pub fn panic_is_contained() -> bool {
    CONTAINED.get()
}

/// `None` if `work` panicked. It must leave nothing half changed.
pub(crate) fn contained<T>(work: impl FnOnce() -> T) -> Option<T> {
    let before = CONTAINED.replace(true);
    let result = catch_unwind(AssertUnwindSafe(work));
    CONTAINED.set(before);
    result.ok()
}
