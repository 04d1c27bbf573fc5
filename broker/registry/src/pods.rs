//! The coordinator's view of the pods, its own among them: who is there, who holds a lease, and who has heard what.

use std::collections::BTreeMap;
use std::mem;
use std::time::Instant;

use moorline_model::NodeId;

use crate::effect::Effect;
use crate::limits::LEASE;
use crate::protocol::{Absence, ChannelId, TableUpdate, ToPod};

#[derive(Default)]
pub(crate) struct Pods {
    pods: BTreeMap<NodeId, PodEntry>,
    last_barrier: u64,
    topology_version: u64,
    /// For the driver, in order.
    pub effects: Vec<Effect>,
}

struct PodEntry {
    incarnation: u64,
    presence: Presence,
    /// The last barrier that it has confirmed.
    confirmed: u64,
    /// It routes no longer than this, unless it gets another lease.
    lease_until: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    /// What waits to be sent on the channel is bounded, since a pod that does not take it in stops renewing.
    Present(ChannelId),
    /// What its clients hold is unknown, and it may be back at any moment.
    Missing {
        since: Instant,
    },
    Gone {
        stopped: bool,
    },
}

/// Holds up an answer until each pod has confirmed, or can no longer route by what it had.
pub(crate) struct Barrier {
    number: u64,
    leases: Vec<(NodeId, Instant)>,
}

impl Pods {
    /// Any pod that has not said goodbye may have a fresh lease from the last coordinator.
    pub fn expect(&mut self, node: NodeId, incarnation: u64, absence: Option<Absence>, now: Instant) {
        let (presence, lease_until) = match absence.filter(|absence| absence.incarnation == incarnation) {
            Some(Absence { stopped: true, .. }) => (Presence::Gone { stopped: true }, now),
            Some(Absence { stopped: false, .. }) => (Presence::Gone { stopped: false }, now + LEASE),
            None => (Presence::Missing { since: now }, now + LEASE),
        };
        self.pods.insert(node, PodEntry { incarnation, presence, confirmed: 0, lease_until });
    }

    /// Replaces any earlier channel of the pod. It is sent `catch_up`, and all that is said to the pods from now on.
    pub fn connect(
        &mut self,
        node: NodeId,
        incarnation: u64,
        channel: ChannelId,
        catch_up: Vec<TableUpdate>,
        now: Instant,
    ) {
        self.set_presence(node, Presence::Present(channel));
        let (confirmed, lease_until) = self.pods.get(&node).map_or((0, now), |pod| (pod.confirmed, pod.lease_until));
        self.pods.insert(node, PodEntry { incarnation, presence: Presence::Present(channel), confirmed, lease_until });
        self.send(node, ToPod::Topology(self.topology_version));
        catch_up.into_iter().for_each(|update| self.send(node, ToPod::Update(update)));
    }

    /// Lets a pod that has just connected pass the barriers that were waiting for it.
    pub fn ask_to_confirm(&mut self, node: NodeId) {
        self.send(node, ToPod::Confirm(self.last_barrier));
    }

    /// `None` if the channel has been closed or replaced.
    pub fn node_on(&self, channel: ChannelId) -> Option<NodeId> {
        self.pods.iter().find(|(_, pod)| pod.presence == Presence::Present(channel)).map(|(&node, _)| node)
    }

    pub fn disconnect(&mut self, node: NodeId, now: Instant) {
        self.set_presence(node, Presence::Missing { since: now });
    }

    pub fn give_up(&mut self, node: NodeId) {
        self.set_presence(node, Presence::Gone { stopped: false });
    }

    /// The pod has given its lease back, so no barrier waits for it.
    pub fn note_stopped(&mut self, node: NodeId, now: Instant) {
        self.set_presence(node, Presence::Gone { stopped: true });
        self.pods.entry(node).and_modify(|pod| (pod.confirmed, pod.lease_until) = (self.last_barrier, now));
    }

    pub fn grant_lease(&mut self, node: NodeId, now: Instant) {
        self.pods.entry(node).and_modify(|pod| pod.lease_until = now + LEASE);
        self.send(node, ToPod::Lease);
    }

    pub fn note_confirmed(&mut self, node: NodeId, barrier: u64) {
        self.pods.entry(node).and_modify(|pod| pod.confirmed = barrier);
    }

    /// `None` if no pod but the caller has a lease. That one needs no barrier, since its answer follows the change on
    /// its channel.
    pub fn raise_barrier(&mut self, caller: NodeId, now: Instant) -> Option<Barrier> {
        let leases = self.pods.iter().map(|(&node, pod)| (node, pod.lease_until));
        let leases: Vec<_> = leases.filter(|&(node, until)| node != caller && until > now).collect();
        if leases.is_empty() {
            return None;
        }
        self.last_barrier += 1;
        leases.iter().for_each(|&(node, _)| self.ask_to_confirm(node));
        Some(Barrier { number: self.last_barrier, leases })
    }

    /// When the barrier falls, unless more pods confirm. A lease that was granted since comes after the change.
    pub fn falls_at(&self, barrier: &Barrier) -> Option<Instant> {
        let lags = |node| self.pods.get(node).is_some_and(|pod| pod.confirmed < barrier.number);
        barrier.leases.iter().filter(|(node, _)| lags(node)).map(|&(_, until)| until).max()
    }

    pub fn announce_topology(&mut self, version: u64) {
        if version > self.topology_version {
            self.topology_version = version;
            self.broadcast(|| ToPod::Topology(version));
        }
    }

    pub fn broadcast(&mut self, message: impl Fn() -> ToPod) {
        for pod in self.pods.values() {
            if let Presence::Present(channel) = pod.presence {
                self.effects.push(Effect::Send(channel, message()));
            }
        }
    }

    /// What a pod misses, it is told when it connects again.
    pub fn send(&mut self, node: NodeId, message: ToPod) {
        if let Some(&PodEntry { presence: Presence::Present(channel), .. }) = self.pods.get(&node) {
            self.effects.push(Effect::Send(channel, message));
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.pods.keys().copied()
    }

    pub fn is_missing(&self, node: NodeId) -> bool {
        self.missing().any(|(missing, _)| missing == node)
    }

    /// Whether a pod is missing, whose clients may hold anything.
    pub fn is_any_missing(&self) -> bool {
        self.missing().next().is_some()
    }

    /// Each pod that is missing, and since when.
    pub fn missing(&self) -> impl Iterator<Item = (NodeId, Instant)> {
        self.pods.iter().filter_map(|(&node, pod)| match pod.presence {
            Presence::Missing { since } => Some((node, since)),
            _ => None,
        })
    }

    pub fn absence(&self, node: NodeId) -> Option<Absence> {
        let pod = self.pods.get(&node)?;
        let Presence::Gone { stopped } = pod.presence else { return None };
        Some(Absence { incarnation: pod.incarnation, stopped })
    }

    fn set_presence(&mut self, node: NodeId, presence: Presence) {
        let before = self.pods.get_mut(&node).map(|pod| mem::replace(&mut pod.presence, presence));
        if let Some(Presence::Present(channel)) = before {
            self.effects.push(Effect::Close(channel));
        }
    }
}
