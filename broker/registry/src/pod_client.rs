//! A pod's side of the registry: its calls that have no answer yet, and what the next coordinator has to be told.
//!
//! Both change in the order of the channel. So whatever a call does to the holdings is either in a registration, or
//! comes after it as the same call again.

use std::collections::BTreeMap;
use std::mem;
use std::time::Instant;

use bytes::Bytes;
use moorline_model::{LinkId, ScopeId};
use moorline_queue::PipelineId;

use crate::attach_request::Attached;
use crate::call::{Call, Note};
use crate::holdings::{Anchor, Holding, Holdings, OnClose};
use crate::limits::COORDINATOR_TIMEOUT;
use crate::protocol::{ClientCommand, Kind, Registration, ToCoordinator, decode};

/// `T` is how a caller is reached.
pub struct PodClient<T> {
    holdings: Holdings,
    /// By number, which is also the order of their deadlines.
    calls: BTreeMap<u64, PendingCall<T>>,
    last_number: u64,
    is_connected: bool,
}

struct PendingCall<T> {
    kind: Kind,
    call: Bytes,
    note: Note,
    was_sent: bool,
    /// Set once it has been without a coordinator.
    deadline: Option<Instant>,
    caller: T,
}

impl<T> Default for PodClient<T> {
    fn default() -> Self {
        Self { holdings: Holdings::default(), calls: BTreeMap::new(), last_number: 0, is_connected: false }
    }
}

/// A caller that is dropped without an answer has found no coordinator.
impl<T> PodClient<T> {
    /// Returns what to send, unless there is no coordinator.
    pub fn call<C: Call>(&mut self, now: Instant, call: &C, caller: T) -> Option<ToCoordinator> {
        let note = call.note();
        if let Note::Leave(client) = note {
            // Repeated after the leave, they would bring the connection back.
            self.calls.retain(|_, pending| !pending.note.adds_to(client));
        }
        let mut pending =
            PendingCall { kind: C::KIND, call: call.encode(), note, was_sent: false, deadline: None, caller };
        self.last_number += 1;
        let message = self.is_connected.then(|| pending.send(self.last_number));
        if self.is_connected || pending.wait(now, &mut self.holdings) {
            self.calls.insert(self.last_number, pending);
        }
        self.expire(now);
        message
    }

    /// Returns what to send first on a new channel. It fills in the registration's holdings.
    pub fn connect(&mut self, now: Instant, mut registration: Registration) -> Vec<ToCoordinator> {
        self.expire(now);
        self.is_connected = true;
        registration.holdings = self.holdings.values().cloned().collect();
        let calls = self.calls.iter_mut().map(|(&number, pending)| pending.send(number));
        [ToCoordinator::Register(registration)].into_iter().chain(calls).collect()
    }

    pub fn disconnect(&mut self, now: Instant) {
        self.is_connected = false;
        self.calls.retain(|_, pending| pending.wait(now, &mut self.holdings));
    }

    /// Gives up the calls that have been without a coordinator for too long. One that has been sent on the present
    /// channel is never given up, since it may yet take effect.
    pub fn expire(&mut self, now: Instant) {
        while let Some(first) =
            self.calls.first_entry().filter(|first| !self.is_connected && first.get().deadline <= Some(now))
        {
            first.remove().note.apply(None, &mut self.holdings);
        }
    }

    /// Returns whom the answer is for.
    pub fn answer(&mut self, number: u64, answer: Option<&Bytes>) -> Option<T> {
        let PendingCall { note, caller, .. } = self.calls.remove(&number)?;
        note.apply(answer, &mut self.holdings);
        Some(caller)
    }

    pub fn obey(&mut self, client: PipelineId, command: &ClientCommand) {
        let Some(holding) = self.holdings.get_mut(&client) else { return };
        match *command {
            ClientCommand::Evict(link, _) => _ = holding.links.remove(&link),
            ClientCommand::Move(link, queue, _) => {
                _ = holding.links.entry(link).and_modify(|claim| claim.node = Some(queue))
            }
            ClientCommand::Dismiss(_) => _ = self.holdings.remove(&client),
        }
    }

    /// Whether closing the link may end its queue.
    pub fn ends_on_close(&self, client: PipelineId, link: LinkId) -> bool {
        let claim = self.holdings.get(&client).and_then(|holding| holding.links.get(&link));
        claim.is_some_and(|claim| claim.on_close != OnClose::Keep)
    }

    /// Whether the scope keeps any subscription.
    pub fn is_anchor(&self, client: PipelineId, scope: ScopeId) -> bool {
        self.holdings.get(&client).is_some_and(|holding| holding.anchors.values().any(|&it| it == Anchor::Scope(scope)))
    }
}

impl<T> PendingCall<T> {
    fn send(&mut self, number: u64) -> ToCoordinator {
        let retried = mem::replace(&mut self.was_sent, true);
        ToCoordinator::Call { number, kind: self.kind, retried, call: self.call.clone() }
    }

    /// Returns whether it has to wait for a coordinator. One that only gives something up does not, since the next
    /// coordinator will not be told of that thing.
    fn wait(&mut self, now: Instant, holdings: &mut Holdings) -> bool {
        let gives_up = matches!(self.note, Note::Leave(_) | Note::EndScope(..) | Note::Release { closes: false, .. });
        if gives_up {
            self.note.apply(None, holdings);
        }
        self.deadline.get_or_insert(now + COORDINATOR_TIMEOUT);
        !gives_up
    }
}

impl Note {
    fn adds_to(&self, client: PipelineId) -> bool {
        match self {
            Self::Join(identity) => identity.pipeline == client,
            Self::Attach((own, _)) | Self::Count((own, _), _) => *own == client,
            Self::Nothing | Self::Leave(_) | Self::Release { .. } | Self::EndScope(..) => false,
        }
    }

    /// There is no answer if the call failed.
    fn apply(&self, answer: Option<&Bytes>, holdings: &mut Holdings) -> Option<()> {
        match self {
            Self::Nothing => {}
            Self::Join(client) => holdings.extend(answer.map(|_| (client.pipeline, Holding::new(client.clone())))),
            Self::Leave(client) => _ = holdings.remove(client),
            Self::Attach((client, link)) => {
                let Attached { claim, .. } = decode(answer?).ok()?;
                holdings.get_mut(client)?.links.insert(*link, claim);
            }
            Self::Count((client, link), claim) => {
                _ = answer.and(holdings.get_mut(client))?.links.insert(*link, claim.clone())
            }
            Self::Release { link: (client, link), closes } => {
                let holding = holdings.get_mut(client)?;
                let claim = holding.links.remove(link).filter(|_| !closes)?;
                holding.anchors.extend(claim.node.zip(claim.anchor));
            }
            Self::EndScope(client, scope) => {
                holdings.get_mut(client)?.anchors.retain(|_, it| *it != Anchor::Scope(*scope))
            }
        }
        Some(())
    }
}
