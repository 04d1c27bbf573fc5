//! Carries this pod's pipelines to the pod that leads the group.

use std::io;
use std::sync::Arc;

use moorline_model::{NodeId, memory_home};
use moorline_queue::{Event, PipelineId, Request};
use moorline_replication::limits::RETRY;
use moorline_replication::{Member, Sender, Term};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::Group;
use super::role::Role;
use crate::limits::{FRAME_ITEMS, LINK_PING, LINK_SILENCE, REPORT_PERIOD};
use crate::pod_state::PodState;
use crate::protocol::Service;

#[derive(Serialize, Deserialize)]
pub(super) enum Item {
    Requests(PipelineId, Vec<Request>),
    /// Every pipeline that the pod has was resumed before this.
    Resumed,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Upward {
    /// The topology by which the requests were routed. The leader waits until it has that too.
    pub topology_version: u64,
    pub items: Vec<Item>,
}

pub(super) type Downward = Vec<(PipelineId, Event)>;

/// Keeps a link to the leader of a data group, for as long as that is another pod.
pub(crate) async fn follow_leader(group: &Group, pod: &PodState) {
    let mut failures = 0;
    loop {
        let member = group.member();
        let known = member.as_ref().and_then(|member| member.leader());
        let attempt = async {
            if let Some(node) = likely_leader(group, pod, known, failures) {
                drop(pipeline_to(group, pod, node).await);
                stop_following(group);
            }
            let settled = known.is_some() && failures == 0 && *group.0.leading.borrow();
            sleep(if settled { REPORT_PERIOD } else { RETRY }).await;
        };
        failures = tokio::select! {
            biased;
            () = leader_changed(member, known) => 0,
            () = attempt => if *group.0.leading.borrow() { 0 } else { failures + 1 },
        };
        stop_following(group);
    }
}

/// Keeps a link to another pod's memory group, and stands in for it while there is none.
pub(crate) async fn follow_home(group: &Group, pod: &PodState) {
    let home = memory_home(group.id()).expect("only a memory group has a home");
    loop {
        drop(pipeline_to(group, pod, home).await);
        group.stand_in();
        drop(pod.published.subscribe().wait_for(|published| published.placement.pod(home).is_some()).await);
        let mut published = pod.published.subscribe();
        drop(timeout(REPORT_PERIOD, published.changed()).await);
    }
}

/// What this pod's own member says, then what the other pods say, then each replica in turn.
fn likely_leader(group: &Group, pod: &PodState, known: Option<Term>, failures: usize) -> Option<NodeId> {
    let (own, placement) = (pod.peers.own.node, pod.published().placement);
    let elected = known.and_then(|term| pod.peers.node_of(term.node_id));
    if elected == Some(own) {
        return None;
    }
    let reported = || pod.peer_status.leader_of(group.id()).map(|(node, _)| node);
    let replicas =
        placement.group(group.id())?.replicas.iter().filter_map(|replica| placement.pod_with_id(replica.pod));
    let others: Vec<_> = replicas.map(|pod| pod.node).filter(|&node| node != own).collect();
    let in_turn = others.get(failures / 2 % others.len().max(1)).copied();
    if failures.is_multiple_of(2) { elected.or_else(reported).or(in_turn) } else { in_turn }
}

/// Returns once the link breaks, or this pod has taken another role.
async fn pipeline_to(group: &Group, pod: &PodState, leader: NodeId) -> io::Result<()> {
    let (mut sender, mut receiver) = pod.peers.dial(leader, Service::Pipelines { group: group.id() }).await?.split();
    if !receiver.recv_unless_silent::<bool>(LINK_SILENCE).await? {
        return Ok(());
    }
    let (to_leader, items) = mpsc::unbounded_channel();
    group.0.core.lock().follow(leader, to_leader);
    let frame = |items| Upward { topology_version: pod.published().version, items };
    let listen = async {
        loop {
            let events: Downward = receiver.recv_unless_silent(LINK_SILENCE).await?;
            let mut core = group.0.core.lock();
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

fn stop_following(group: &Group) {
    let mut core = group.0.core.lock();
    if matches!(core.role, Role::Following { .. }) {
        core.resign();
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
