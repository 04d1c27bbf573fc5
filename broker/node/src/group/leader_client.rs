//! Carries this pod's streams to the pod that leads the group.

use std::io;
use std::sync::Arc;

use moorline_model::NodeId;
use moorline_queue::{Event, Request, StreamId};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::core::Role;
use super::{Group, memory_home};
use crate::host::Host;
use crate::limits::{FRAME_ITEMS, LINK_PING, LINK_SILENCE, RETRY, SURVEY_PERIOD};
use crate::peer::Sender;
use crate::peer::protocol::Service;
use crate::raft::{Member, Term};

#[derive(Serialize, Deserialize)]
pub(super) enum Item {
    Requests(StreamId, Vec<Request>),
    /// Every stream that the pod has was resumed before this.
    Resumed,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Upward {
    /// The topology by which the requests were routed. The leader waits until it has that too.
    pub topology_version: u64,
    pub items: Vec<Item>,
}

pub(super) type Downward = Vec<(StreamId, Event)>;

impl Group {
    /// Keeps a link to the leader of a data group, for as long as that is another pod.
    pub(crate) async fn follow_leader(&self, host: &Host) {
        let mut failures = 0;
        loop {
            let member = self.member();
            let known = member.as_ref().and_then(|member| member.leader());
            let attempt = async {
                if let Some(node) = self.likely_leader(host, known, failures) {
                    drop(self.attend(host, node).await);
                    self.stop_following();
                }
                let settled = known.is_some() && failures == 0 && *self.0.leading.borrow();
                sleep(if settled { SURVEY_PERIOD } else { RETRY }).await;
            };
            failures = tokio::select! {
                biased;
                () = leader_changed(member, known) => 0,
                () = attempt => if *self.0.leading.borrow() { 0 } else { failures + 1 },
            };
            self.stop_following();
        }
    }

    /// Keeps a link to another pod's memory group, and stands in for it while there is none.
    pub(crate) async fn follow_home(&self, host: &Host) {
        let home = memory_home(self.id()).expect("only a memory group has a home");
        loop {
            drop(self.attend(host, home).await);
            self.stand_in();
            drop(host.published.subscribe().wait_for(|published| published.placement.pod(home).is_some()).await);
            let mut published = host.published.subscribe();
            drop(timeout(SURVEY_PERIOD, published.changed()).await);
        }
    }

    /// What this pod's own member says, then what the other pods say, then each seat in turn.
    fn likely_leader(&self, host: &Host, known: Option<Term>, failures: usize) -> Option<NodeId> {
        let (own, placement) = (host.peers.own.node, host.published().placement);
        let elected = known.and_then(|term| host.peers.node_of(term.node_id));
        if elected == Some(own) {
            return None;
        }
        let reported = || host.survey.leader_of(self.id()).map(|(node, _)| node);
        let seats = placement.group(self.id())?.seats.iter().filter_map(|seat| placement.pod_with_id(seat.pod));
        let others: Vec<_> = seats.map(|pod| pod.node).filter(|&node| node != own).collect();
        let in_turn = others.get(failures / 2 % others.len().max(1)).copied();
        if failures.is_multiple_of(2) { elected.or_else(reported).or(in_turn) } else { in_turn }
    }

    /// Returns once the link breaks, or this pod has taken another role.
    async fn attend(&self, host: &Host, leader: NodeId) -> io::Result<()> {
        let (mut sender, mut receiver) = host.peers.dial(leader, Service::Streams { group: self.id() }).await?.split();
        if !receiver.recv_unless_silent::<bool>(LINK_SILENCE).await? {
            return Ok(());
        }
        let (uplink, items) = mpsc::unbounded_channel();
        self.0.core.lock().follow(leader, uplink);
        let frame = |items| Upward { topology_version: host.published().version, items };
        let listen = async {
            loop {
                let events: Downward = receiver.recv_unless_silent(LINK_SILENCE).await?;
                let mut core = self.0.core.lock();
                if !matches!(core.role, Role::Following { .. }) {
                    return Ok(());
                }
                events.into_iter().for_each(|(id, event)| core.deliver(id, event));
            }
        };
        tokio::select! {
            biased;
            ended = listen => ended,
            ended = pump(&mut sender, items, frame) => ended,
        }
    }

    fn stop_following(&self) {
        let mut core = self.0.core.lock();
        if matches!(core.role, Role::Following { .. }) {
            core.resign();
        }
    }
}

/// Sends what is queued, a frame at a time, and an empty frame whenever there has been nothing for a while.
pub(super) async fn pump<T, F: Serialize>(
    sender: &mut Sender,
    mut queued: mpsc::UnboundedReceiver<T>,
    frame: impl Fn(Vec<T>) -> F,
) -> io::Result<()> {
    loop {
        let mut items = Vec::new();
        if timeout(LINK_PING, queued.recv_many(&mut items, FRAME_ITEMS)).await == Ok(0) {
            return Ok(());
        }
        let sent = sender.send(&frame(items));
        sent.await?;
    }
}

async fn leader_changed(member: Option<Arc<Member>>, known: Option<Term>) {
    match member {
        Some(member) => member.leader_changed(known).await,
        None => std::future::pending().await,
    }
}
