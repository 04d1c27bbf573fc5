//! What the simulation's one thread keeps beside the world: who is running, and whether anything has panicked.

use std::cell::{Cell, RefCell};
use std::sync::Once;
use std::time::Duration;

use super::Node;

pub const EPOCH_UNIX_MS: u64 = 1_800_000_000_000;

thread_local! {

    static PLACE: Cell<(Duration, Node)> = const { Cell::new((Duration::ZERO, 0)) };
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };

    /// Dead letters are sent nowhere.
    pub(crate) static DROP_DEAD_LETTERS: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn set_place(now: Duration, node: Node) {
    PLACE.set((now, node));
}

/// The time and the pod that is running, for the lines of a log.
pub(crate) fn place() -> String {
    let (now, node) = PLACE.get();
    format!("{:>7.3} pod {node}", now.as_secs_f64())
}

/// The first panic on this thread since the last call. Tokio would let a task's pass, and it ends a real broker.
pub(crate) fn take_panic() -> Option<String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANIC.with_borrow_mut(|first| _ = first.get_or_insert_with(|| panic.to_string()));
            print(panic);
        }));
    });
    PANIC.take()
}
