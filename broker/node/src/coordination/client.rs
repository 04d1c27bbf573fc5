//! Takes this pod's calls to whoever coordinates, and keeps what the next coordinator will need.

use std::collections::BTreeMap;
use std::sync::Arc;

use moorline_amqp::Error;
use moorline_model::{NodeId, memory_home};
use moorline_queue::StreamId;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::lease::Lease;
use super::line::Line;
use super::{Absence, Coordinator, Hello, Order, to_the_end, until};
use crate::broker::Broker;
use crate::clients::Notice;
use crate::limits::COORDINATOR_PATIENCE;
use crate::refusal::unavailable;
use crate::registry::{Call, Holding, Holdings};

#[derive(Default)]
pub(crate) struct Liaison {
    pub(super) lease: Lease,
    /// The version of the topology that the directory has.
    pub(super) absorbed: watch::Sender<u64>,
    /// Updates, and news, each have to reach the directory in order.
    pub(super) absorbing: tokio::sync::Mutex<()>,
    pub(super) hearing: tokio::sync::Mutex<()>,
    pub(super) absences: Mutex<BTreeMap<NodeId, Absence>>,
    pub(super) stopping: watch::Sender<bool>,
    pub(super) attendance: Mutex<JoinSet<()>>,
    /// The two change together: whatever a call does to the holdings is either in a hello or comes after it.
    state: Mutex<State>,
    route_opened: Notify,
}

#[derive(Default)]
struct State {
    route: Option<Route>,
    routes_opened: u64,
    holdings: Holdings,
}

#[derive(Clone)]
pub(super) enum Route {
    Here(Arc<Coordinator>),
    There(Arc<Line>),
}

impl Liaison {
    pub fn with_holding<T>(&self, client: StreamId, look: impl FnOnce(&Holding) -> Option<T>) -> Option<T> {
        look(self.state.lock().holdings.get(&client)?)
    }

    /// The registry, if it runs on this pod.
    pub fn coordinator(&self) -> Option<Arc<Coordinator>> {
        match &self.state.lock().route {
            Some(Route::Here(coordinator)) => Some(coordinator.clone()),
            _ => None,
        }
    }

    pub(super) async fn await_coordinator(&self) -> Arc<Coordinator> {
        until(&self.route_opened, || self.coordinator().filter(|coordinator| !coordinator.is_over())).await
    }

    /// Calls that are under way will be made again.
    pub(super) fn close_route(&self) {
        match self.state.lock().route.take() {
            Some(Route::Here(coordinator)) => coordinator.resign(),
            Some(Route::There(line)) => line.close(),
            None => {}
        }
    }
}

impl Broker {
    /// Runs a call on the coordinator's pod. If this is dropped, the call still runs to its end.
    pub fn call<C: Call>(self: &Arc<Self>, call: C) -> impl Future<Output = Result<C::Answer, Error>> + use<C> {
        let broker = self.clone();
        to_the_end(async move { broker.call_until_answered(&call).await })
    }

    async fn call_until_answered<C: Call>(&self, call: &C) -> Result<C::Answer, Error> {
        let (liaison, mut failed_route, mut deadline) = (&self.liaison, None, None);
        loop {
            let opened = liaison.route_opened.notified();
            let found = {
                let state = &mut *liaison.state.lock();
                let route = state.route.clone().filter(|_| failed_route != Some(state.routes_opened));
                let is_late = deadline.is_some_and(|deadline| deadline <= Instant::now());
                // Giving up while a route is open would leave the coordinator with what its hello said.
                if route.is_none() && (is_late || !call.awaits_coordinator()) {
                    call.note(None, &mut state.holdings);
                    break;
                }
                route.map(|route| (route, state.routes_opened))
            };
            let outcome = match &found {
                Some((Route::Here(coordinator), _)) => coordinator.call(self, call, failed_route.is_some()).await,
                Some((Route::There(line), _)) => line.call(call, failed_route.is_some()).await,
                None => None,
            };
            let route = found.map(|(_, number)| number);
            if let Some(outcome) = outcome {
                let state = &mut *liaison.state.lock();
                // Otherwise a hello has left since, which knew nothing of this answer.
                if route == Some(state.routes_opened) {
                    call.note(outcome.as_ref().ok(), &mut state.holdings);
                    return outcome;
                }
            }
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + COORDINATOR_PATIENCE);
            match route {
                Some(_) => failed_route = route,
                None => drop(timeout_at(deadline, opened).await),
            }
        }
        Err(unavailable(format!("{}; try again, or try another pod", self.why_out_of_touch())))
    }

    pub(super) async fn await_route(&self) {
        let leads_somewhere = || match self.liaison.state.lock().route.as_ref()? {
            Route::Here(_) => self.cluster.coordinates_until().map(drop),
            Route::There(_) => Some(()),
        };
        until(&self.liaison.route_opened, leads_somewhere).await;
    }

    /// Sends calls that way from now on. `greet` has to get the hello there before any of them.
    pub(super) async fn open_route<T>(&self, route: Route, greet: impl FnOnce(Hello) -> T) -> T {
        let liaison = &self.liaison;
        let _no_late_news = liaison.hearing.lock().await;
        let mut hello = Hello { veteran: liaison.lease.was_ever_held(), ..Hello::default() };
        for node in self.directory.read().nodes() {
            let at_home = memory_home(node.record.group) == Some(self.node);
            hello.nodes.extend(at_home.then(|| node.record.clone()));
            let owner = node.owner.filter(|owner| at_home || owner.boot == self.cluster.boot());
            hello.owners.extend(owner.map(|owner| (node.record.id, owner)));
        }
        let state = &mut *liaison.state.lock();
        hello.holdings = state.holdings.values().cloned().collect();
        (state.route, state.routes_opened) = (Some(route), state.routes_opened + 1);
        liaison.route_opened.notify_waiters();
        greet(hello)
    }

    pub(super) fn obey(&self, client: StreamId, order: Order) {
        let mut state = self.liaison.state.lock();
        let notice = match order {
            Order::Evict(link, error) => {
                state.holdings.get_mut(&client).into_iter().for_each(|holding| holding.forget_link(link));
                Notice::Evicted(link, Box::new(error))
            }
            Order::Move(link, queue, group) => {
                state.holdings.get_mut(&client).into_iter().for_each(|holding| holding.move_link(link, queue));
                Notice::Moved { link, queue, group }
            }
            Order::Dismiss(error) => {
                state.holdings.remove(&client);
                Notice::Dismissed(Box::new(error))
            }
        };
        drop(state);
        if let Some(client) = self.clients.lock().get(client) {
            client.tell(notice);
        }
    }
}
