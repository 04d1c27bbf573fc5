//! Takes this pod's calls to whoever coordinates.

use std::sync::Arc;

use bytes::Bytes;
use moorline_model::Error;
use moorline_registry::{Call, PodClient, Registration, ToCoordinator};
use moorline_runtime::{Bug, now, until};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

use crate::limits::CALL_EXPIRY_PERIOD;

type Caller = oneshot::Sender<Result<Bytes, Error>>;

/// Sends to the coordinator, in order. If the channel has broken, reading from it will say so.
pub(super) type Outbox = Box<dyn Fn(ToCoordinator) + Send>;

#[derive(Default)]
pub(crate) struct CoordinatorClient {
    state: Mutex<ClientState>,
    connected: Notify,
}

#[derive(Default)]
struct ClientState {
    calls: PodClient<Caller>,
    outbox: Option<Outbox>,
}

impl CoordinatorClient {
    /// Makes the call at once. It goes on if the future is dropped. `None` if no coordinator was to be had.
    pub fn call<C: Call>(
        self: &Arc<Self>,
        call: &C,
    ) -> impl Future<Output = Option<Result<C::Answer, Error>>> + use<C> {
        let ((caller, mut answer), client) = (oneshot::channel(), self.clone());
        let state = &mut *self.state.lock();
        if let Some((message, outbox)) = state.calls.call(now(), call, caller).zip(state.outbox.as_ref()) {
            outbox(message);
        }
        async move {
            loop {
                match timeout(CALL_EXPIRY_PERIOD, &mut answer).await {
                    Ok(answer) => return Some(answer.ok()?.and_then(C::decode_answer)),
                    Err(_) => client.state.lock().calls.expire(now()),
                }
            }
        }
    }

    pub fn with_calls<T>(&self, look: impl FnOnce(&mut PodClient<Caller>) -> T) -> T {
        look(&mut self.state.lock().calls)
    }

    /// Registers on a new channel, and makes the calls again that have no answer.
    pub(super) fn connect(&self, registration: Registration, outbox: Outbox) {
        let state = &mut *self.state.lock();
        for mut message in state.calls.connect(now(), registration) {
            if let (ToCoordinator::Register(registration), true) =
                (&mut message, Bug::ClientsNotRegistered.is_injected())
            {
                registration.holdings.clear();
            }
            outbox(message);
        }
        state.outbox = Some(outbox);
        self.connected.notify_waiters();
    }

    pub(super) fn disconnect(&self) {
        let state = &mut *self.state.lock();
        state.outbox = None;
        state.calls.disconnect(now());
    }

    pub(super) fn send(&self, message: ToCoordinator) {
        if let Some(outbox) = &self.state.lock().outbox {
            outbox(message);
        }
    }

    pub(super) fn answer(&self, number: u64, outcome: Result<Bytes, Error>) {
        if let Some(caller) = self.with_calls(|calls| calls.answer(number, outcome.as_ref().ok())) {
            // The caller may have gone.
            let _ = caller.send(outcome);
        }
    }

    /// Waits until there is a channel for which `is_usable` holds.
    pub(super) async fn await_channel(&self, is_usable: impl Fn() -> bool) {
        until(&self.connected, || (self.state.lock().outbox.is_some() && is_usable()).then_some(())).await;
    }
}
