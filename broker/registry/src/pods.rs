//! The coordinator's view of the other pods: who is there, who holds a lease, and who has heard what.

use std::collections::BTreeMap;

use moorline_model::NodeId;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::protocol::{Absence, ToPod};
use crate::limits::LEASE;

/// One line of one pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Session {
    pub node: NodeId,
    number: u64,
}

#[derive(Default)]
pub(crate) struct Roster {
    seats: BTreeMap<NodeId, Seat>,
    sessions: u64,
    confirmations: u64,
    topology: u64,
}

struct Seat {
    boot: u64,
    presence: Presence,
    confirmed: u64,
    lease_until: Instant,
}

enum Presence {
    /// What waits in the outbox is bounded, since a pod that does not take it in stops renewing.
    Present {
        session: Session,
        outbox: mpsc::UnboundedSender<ToPod>,
    },
    /// What its clients hold is unknown, and it may be back at any moment.
    Missing {
        since: Instant,
    },
    Gone {
        stopped: bool,
    },
}

/// Holds up an answer until each pod has confirmed, or can no longer route by what it had.
pub(super) struct Barrier {
    number: u64,
    leases: Vec<(NodeId, Instant)>,
}

impl Roster {
    /// Any pod that has not said goodbye may have a fresh lease from the last coordinator.
    pub(super) fn expect(&mut self, node: NodeId, boot: u64, absence: Option<Absence>, now: Instant) {
        let (presence, lease_until) = match absence.filter(|absence| absence.boot == boot) {
            Some(Absence { stopped: true, .. }) => (Presence::Gone { stopped: true }, now),
            Some(Absence { stopped: false, .. }) => (Presence::Gone { stopped: false }, now + LEASE),
            None => (Presence::Missing { since: now }, now + LEASE),
        };
        self.seats.insert(node, Seat { boot, presence, confirmed: 0, lease_until });
    }

    /// Replaces any earlier line of the pod. It is sent `welcome`, and all that is said to the pods from now on.
    pub(super) fn seat(
        &mut self,
        (node, boot): (NodeId, u64),
        outbox: mpsc::UnboundedSender<ToPod>,
        welcome: Vec<ToPod>,
        now: Instant,
    ) -> Session {
        self.sessions += 1;
        let session = Session { node, number: self.sessions };
        let (confirmed, lease_until) =
            self.seats.get(&node).map_or((0, now), |seat| (seat.confirmed, seat.lease_until));
        let presence = Presence::Present { session, outbox };
        self.seats.insert(node, Seat { boot, presence, confirmed, lease_until });
        [ToPod::Topology(self.topology)].into_iter().chain(welcome).for_each(|message| self.send(node, message));
        session
    }

    /// Lets a pod that has just been seated pass the barriers that were waiting for it.
    pub(super) fn ask_to_confirm(&self, session: Session) {
        self.reply(session, ToPod::Confirm(self.confirmations));
    }

    /// False if the pod has a newer line.
    pub(super) fn unseat(&mut self, session: Session, now: Instant) -> bool {
        self.seat_of(session).map(|seat| seat.presence = Presence::Missing { since: now }).is_some()
    }

    pub(super) fn dismiss(&mut self, node: NodeId, stopped: bool, now: Instant) {
        if let Some(seat) = self.seats.get_mut(&node) {
            seat.presence = Presence::Gone { stopped };
            if stopped {
                (seat.confirmed, seat.lease_until) = (self.confirmations, now);
            }
        }
    }

    pub(super) fn grant_lease(&mut self, session: Session, now: Instant) {
        self.seat_of(session).into_iter().for_each(|seat| seat.lease_until = now + LEASE);
        self.reply(session, ToPod::Lease);
    }

    pub(super) fn note_confirmed(&mut self, session: Session, number: u64) {
        self.seat_of(session).into_iter().for_each(|seat| seat.confirmed = number);
    }

    /// `None` if no other pod has a lease.
    pub(super) fn raise_barrier(&mut self, now: Instant) -> Option<Barrier> {
        let leases = self.seats.iter().map(|(&node, seat)| (node, seat.lease_until));
        let leases: Vec<_> = leases.filter(|&(_, until)| until > now).collect();
        if leases.is_empty() {
            return None;
        }
        self.confirmations += 1;
        self.broadcast(|| ToPod::Confirm(self.confirmations));
        Some(Barrier { number: self.confirmations, leases })
    }

    /// When the barrier falls, unless more pods confirm. A lease that was granted since comes after the change.
    pub(super) fn falls_at(&self, barrier: &Barrier) -> Option<Instant> {
        let lags = |node| self.seats.get(node).is_some_and(|seat| seat.confirmed < barrier.number);
        barrier.leases.iter().filter(|(node, _)| lags(node)).map(|&(_, until)| until).max()
    }

    pub(super) fn announce_topology(&mut self, version: u64) {
        if version > self.topology {
            self.topology = version;
            self.broadcast(|| ToPod::Topology(version));
        }
    }

    pub(super) fn broadcast(&self, message: impl Fn() -> ToPod) {
        for seat in self.seats.values() {
            if let Presence::Present { outbox, .. } = &seat.presence {
                let _ = outbox.send(message());
            }
        }
    }

    /// What a pod misses, its next welcome makes up for.
    pub(super) fn send(&self, node: NodeId, message: ToPod) {
        if let Some(Seat { presence: Presence::Present { outbox, .. }, .. }) = self.seats.get(&node) {
            let _ = outbox.send(message);
        }
    }

    pub(super) fn reply(&self, session: Session, message: ToPod) {
        if self.is_seated(session) {
            self.send(session.node, message);
        }
    }

    pub(super) fn is_seated(&self, line: Session) -> bool {
        let presence = self.seats.get(&line.node).map(|seat| &seat.presence);
        matches!(presence, Some(Presence::Present { session, .. }) if *session == line)
    }

    /// Closes every line.
    pub(super) fn clear(&mut self) {
        self.seats.clear();
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.seats.keys().copied()
    }

    pub fn is_missing(&self, node: NodeId) -> bool {
        self.missing().any(|(missing, _)| missing == node)
    }

    /// Each pod that is missing, and since when.
    pub fn missing(&self) -> impl Iterator<Item = (NodeId, Instant)> {
        self.seats.iter().filter_map(|(&node, seat)| match seat.presence {
            Presence::Missing { since } => Some((node, since)),
            _ => None,
        })
    }

    pub fn absence(&self, node: NodeId) -> Option<Absence> {
        let seat = self.seats.get(&node)?;
        let Presence::Gone { stopped } = seat.presence else { return None };
        Some(Absence { boot: seat.boot, stopped })
    }

    fn seat_of(&mut self, session: Session) -> Option<&mut Seat> {
        let is_seated = self.is_seated(session);
        self.seats.get_mut(&session.node).filter(|_| is_seated)
    }
}
