//! Runs the registry on this pod, for as long as that leads the topology.

use std::collections::BTreeMap;
use std::sync::Arc;

use moorline_model::memory_home;
use moorline_node::ClusterError;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::liaison::Route;
use super::{Coordinator, until};
use crate::broker::Broker;
use crate::limits::{GATHERING, LEASE_RENEWAL, POD_PATIENCE, RESCUE_PATIENCE};
use crate::live::Depths;
use crate::registry::Registry;

impl Broker {
    /// Returns true if it had to resign before `ended` was ready.
    pub(super) async fn reign(self: &Arc<Self>, ended: impl Future<Output = ()>) -> bool {
        let coordinator = Arc::new(Coordinator::new());
        self.absorb_topology().await;
        self.expect_pods(&coordinator);
        let Some(mut registry) = coordinator.registry(self).await else { return true };
        let hello = self.open_route(Route::Here(coordinator.clone()), |hello| hello).await;
        // This tells the roster the topology's version, now that the coordinator can be found.
        self.absorb_topology().await;
        registry.begin();
        registry.restore(self.node, hello, false).await;
        drop(registry);
        tracing::debug!("this pod coordinates");

        let (broker, keeper) = (self.clone(), coordinator.clone());
        tokio::spawn(async move {
            if let Err(error) = broker.keep_house(&keeper).await {
                tracing::debug!(%error, "the coordinator could not change the topology");
            }
            keeper.resign();
        });
        tokio::select! {
            () = ended => false,
            () = coordinator.await_end() => true,
            () = self.renew_own_lease(&coordinator) => true,
        }
    }

    fn expect_pods(&self, coordinator: &Coordinator) {
        // A pod that has left the topology may have left nodes behind, which go when it is given up.
        let mut boots: BTreeMap<_, _> =
            self.directory.read().nodes().filter_map(|node| Some((memory_home(node.record.group)?, 0))).collect();
        boots.extend(self.cluster.pods().into_iter().map(|pod| (pod.node, pod.boot)));
        boots.remove(&self.node);
        let (mut roster, absences, now) = (coordinator.roster.lock(), self.liaison.absences.lock(), Instant::now());
        boots.into_iter().for_each(|(node, boot)| roster.expect(node, boot, absences.get(&node).copied(), now));
    }

    async fn renew_own_lease(&self, coordinator: &Coordinator) {
        coordinator.await_gathering().await;
        loop {
            let asked_at = Instant::now();
            if !coordinator.still_reigns(self).await {
                return;
            }
            self.liaison.lease.renew(asked_at);
            sleep(LEASE_RENEWAL).await;
        }
    }

    /// Does what is due by the clock, until the reign is over.
    async fn keep_house(&self, coordinator: &Coordinator) -> Result<(), ClusterError> {
        let all_here =
            until(&coordinator.changed, || coordinator.roster.lock().missing().next().is_none().then_some(()));
        let _ = timeout(GATHERING, all_here).await;
        let mut depths = Depths::default();
        while coordinator.still_reigns(self).await {
            let Some(mut registry) = coordinator.registry(self).await else { break };
            let next_step = attend_to_missing_pods(coordinator, &mut registry).await;
            let next = registry.keep_house(&depths).await?.into_iter().chain(next_step).min();
            drop(registry);
            coordinator.end_gathering();
            match next {
                Some(at) => drop(timeout_at(at, coordinator.has_work.notified()).await),
                None => coordinator.has_work.notified().await,
            }
            let Some(awaited) = coordinator.registry(self).await.map(|registry| registry.awaiting_emptiness()) else {
                break;
            };
            // A leader can take long to answer, so the registry is not held meanwhile.
            depths = self.depths(&awaited).await;
        }
        Ok(())
    }
}

/// Says when there will be more to do about them.
async fn attend_to_missing_pods(coordinator: &Coordinator, registry: &mut Registry<'_>) -> Option<Instant> {
    let (missing, now): (Vec<_>, _) = (coordinator.roster.lock().missing().collect(), Instant::now());
    for &(node, since) in &missing {
        if since + POD_PATIENCE <= now {
            tracing::warn!(%node, "gave up on a pod; its temporary nodes and non-durable subscriptions have ended");
            coordinator.roster.lock().dismiss(node, false, now);
            registry.clear_home(node).await;
        } else if since + RESCUE_PATIENCE <= now {
            registry.rescue_from(node, |_| false).await;
        }
    }
    let steps = missing.into_iter().flat_map(|(_, since)| [since + RESCUE_PATIENCE, since + POD_PATIENCE]);
    steps.filter(|&at| at > now).min()
}
