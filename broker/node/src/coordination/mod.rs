//! Keeps this pod with whoever coordinates, from its start to its stop.

use std::sync::Arc;

use moorline_node::CoordinatorTerm;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::broker::Broker;
use crate::limits::{GOODBYE_PATIENCE, LINE_RETRY};

impl Broker {
    /// Returns once the directory has the topology. The first lease comes later.
    pub async fn start_coordination(self: &Arc<Self>) {
        self.absorb_topology().await;
        self.liaison.attendance.lock().spawn(self.clone().attend());
    }

    /// Gives the lease back, so that no change waits for it to run out.
    pub async fn stop_coordination(&self) {
        // Just after a hand-over there is no one to give it back to.
        let _ = timeout(GOODBYE_PATIENCE, self.await_route()).await;
        let coordinator = self.liaison.coordinator();
        let _no_more_changes = match &coordinator {
            Some(coordinator) => coordinator.registry(self).await,
            None => None,
        };
        self.liaison.stopping.send_replace(true);
        let attendance = std::mem::take(&mut *self.liaison.attendance.lock());
        attendance.join_all().await;
    }

    async fn attend(self: Arc<Self>) {
        let mut helpers = JoinSet::new();
        helpers.spawn(self.clone().follow_topology());
        helpers.spawn(self.clone().host_pods());
        while !*self.liaison.stopping.borrow() {
            let reign = *self.cluster.coordinator().borrow();
            let mut is_cut_short = false;
            match reign {
                None => self.await_reign(|now| now.is_some()).await,
                Some(CoordinatorTerm { node, .. }) if node == self.node => {
                    is_cut_short = self.reign(self.await_reign(|now| *now != reign)).await;
                }
                // A line that works is kept, even while this pod has lost sight of the topology's leader.
                Some(CoordinatorTerm { node, .. }) => {
                    let replaced = self.await_reign(|now| now.is_some_and(|now| now.node != node));
                    if let Err(error) = self.follow(node, replaced).await {
                        tracing::debug!(%node, %error, "the line to the coordinator broke");
                        is_cut_short = true;
                    }
                }
            }
            self.liaison.close_route();
            if is_cut_short {
                tokio::select! {
                    () = sleep(LINE_RETRY) => {}
                    () = self.await_reign(|now| *now != reign) => {}
                }
            }
        }
        self.liaison.lease.give_up();
    }

    /// Also returns when the pod stops.
    async fn await_reign(&self, is_awaited: impl FnMut(&Option<CoordinatorTerm>) -> bool) {
        let (mut reigns, mut stopping) = (self.cluster.coordinator(), self.liaison.stopping.subscribe());
        tokio::select! {
            Ok(_) = reigns.wait_for(is_awaited) => {}
            _ = stopping.wait_for(|&stopping| stopping) => {}
        }
    }

    async fn follow_topology(self: Arc<Self>) {
        let mut versions = self.cluster.topology_versions();
        loop {
            self.absorb_topology().await;
            if versions.changed().await.is_err() {
                return;
            }
        }
    }
}
