//! What the production code takes from the simulation in a test build: the wall clock, Raft's randomness, and a
//! deliberate bug that the checkers must catch.

use std::cell::{Cell, RefCell};
use std::sync::Once;
use std::time::Duration;

use openraft::type_config::alias::AsyncRuntimeOf;
use openraft::{AsyncRuntime, OptionalSend};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use tokio::time::{Instant, timeout};

use super::Node;

pub const EPOCH_UNIX_MS: u64 = 1_800_000_000_000;
const FORGE_AFTER: Duration = Duration::from_millis(80);

thread_local! {
    /// An instant on the clock of the pod that is running, and what its wall clock said then.
    static CLOCK: Cell<(Instant, u64)> = Cell::new((Instant::now(), EPOCH_UNIX_MS));
    static PLACE: Cell<(Duration, Node)> = const { Cell::new((Duration::ZERO, 0)) };
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
    /// Leaders count an append that no follower answered as stored, which removes the wait for a majority.
    pub(super) static FORGE_ACKNOWLEDGEMENTS: Cell<bool> = const { Cell::new(false) };
    /// Dead letters are sent nowhere.
    pub(super) static DROP_DEAD_LETTERS: Cell<bool> = const { Cell::new(false) };
}

pub fn unix_ms() -> u64 {
    let (instant, unix_ms) = CLOCK.get();
    unix_ms + instant.elapsed().as_millis() as u64
}

pub async fn unless_forged<T>(answer: impl Future<Output = T>, forgery: T) -> T {
    if FORGE_ACKNOWLEDGEMENTS.get() { timeout(FORGE_AFTER, answer).await.unwrap_or(forgery) } else { answer.await }
}

pub(super) fn set_wall_clock(unix_ms: u64) {
    CLOCK.set((Instant::now(), unix_ms));
}

pub(super) fn set_place(now: Duration, node: Node) {
    PLACE.set((now, node));
}

/// The time and the pod that is running, for the lines of a log.
pub(super) fn place() -> String {
    let (now, node) = PLACE.get();
    format!("{:>7.3} pod {node}", now.as_secs_f64())
}

/// The first panic on this thread since the last call. Tokio would let a task's pass, and it ends a real broker.
pub(super) fn take_panic() -> Option<String> {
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

openraft::declare_raft_types!(pub Defaults);

type Tokio = AsyncRuntimeOf<Defaults>;

/// Tokio, with election timeouts that follow from the seed.
#[derive(Debug)]
pub struct RaftRuntime(Tokio);

impl AsyncRuntime for RaftRuntime {
    type JoinError = <Tokio as AsyncRuntime>::JoinError;
    type JoinHandle<T: OptionalSend + 'static> = <Tokio as AsyncRuntime>::JoinHandle<T>;
    type Sleep = <Tokio as AsyncRuntime>::Sleep;
    type Instant = <Tokio as AsyncRuntime>::Instant;
    type TimeoutError = <Tokio as AsyncRuntime>::TimeoutError;
    type Timeout<R, T: Future<Output = R> + OptionalSend> = <Tokio as AsyncRuntime>::Timeout<R, T>;
    type ThreadLocalRng = SmallRng;
    type Mpsc = <Tokio as AsyncRuntime>::Mpsc;
    type Watch = <Tokio as AsyncRuntime>::Watch;
    type Oneshot = <Tokio as AsyncRuntime>::Oneshot;
    type Mutex<T: OptionalSend + 'static> = <Tokio as AsyncRuntime>::Mutex<T>;

    fn thread_rng() -> Self::ThreadLocalRng {
        SmallRng::seed_from_u64(fastrand::u64(..))
    }

    fn spawn<T>(future: T) -> Self::JoinHandle<T::Output>
    where
        T: Future<Output: OptionalSend + 'static> + OptionalSend + 'static,
    {
        Tokio::spawn(future)
    }

    fn sleep(duration: Duration) -> Self::Sleep {
        Tokio::sleep(duration)
    }

    fn sleep_until(deadline: Self::Instant) -> Self::Sleep {
        Tokio::sleep_until(deadline)
    }

    fn timeout<R, F: Future<Output = R> + OptionalSend>(duration: Duration, future: F) -> Self::Timeout<R, F> {
        Tokio::timeout(duration, future)
    }

    fn timeout_at<R, F: Future<Output = R> + OptionalSend>(deadline: Self::Instant, future: F) -> Self::Timeout<R, F> {
        Tokio::timeout_at(deadline, future)
    }

    fn is_panic(error: &Self::JoinError) -> bool {
        Tokio::is_panic(error)
    }

    fn new(threads: usize) -> Self {
        Self(Tokio::new(threads))
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, future: F) -> T {
        self.0.block_on(future)
    }
}
