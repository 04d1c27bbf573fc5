//! Answers the other pods.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use moorline_log::Space;
use moorline_model::{ClusterVersion, GroupId, Pod, TOPOLOGY_GROUP};
use moorline_replication::{Channel, MemberCall, Network, Pipe, has_entries, receive_snapshot};
use moorline_runtime::{now, unix_ms};
use tokio::time::timeout;

use super::Host;
use super::view::judge_rebuild;
use crate::group::{Group, serve_remote_pipelines};
use crate::limits::{ALARMS_PER_REPORT, WELCOME_WAIT};
use crate::protocol::{PeerAnswer, PeerCall, Report, Service};

pub(super) async fn accept_peers(host: Arc<Host>, network: Arc<dyn Network>) {
    loop {
        let (pipe, host) = (network.accept().await, host.clone());
        let tasks = host.pod.tasks.clone();
        tasks.spawn(async move {
            if let Err(error) = serve(&host, pipe).await {
                tracing::debug!(error = ?error.to_string(), "a peer's connection ended");
            }
        });
    }
}

pub(crate) fn report_to(host: &Host, caller: &Pod) -> Report {
    let (published, status) = (host.pod.published(), host.pod.log.status());
    Report {
        hello: host.pod.peers.hello(),
        empty: !has_entries(&host.pod.log, TOPOLOGY_GROUP),
        ready: host.ready.load(Ordering::Relaxed),
        stopping: host.has_begun_to_stop(),
        max_version: host.pod.settings.max_version.min(ClusterVersion::NEWEST),
        topology_version: published.version,
        placement_revision: published.placement.revision,
        knows_caller: published.placement.pods.contains(caller),
        objection: published.placement.objection_to(caller),
        disk_room_bytes: status.room_bytes,
        disk_is_low: status.space != Space::Plenty,
        disk_reserve_bytes: status.reserve_bytes,
        disk_reserve_left_bytes: status.reserve_left_bytes,
        pressure: Some(host.pod.pressure.lock().clone()),
        members: host.members().iter().map(|member| member.report()).collect(),
        alarms: host.pod.alarms.list(ALARMS_PER_REPORT, now()),
    }
}

async fn serve(host: &Host, pipe: Box<dyn Pipe>) -> io::Result<()> {
    let (hello, service, channel) = host.pod.peers.greet(pipe).await?;
    let caller = hello.pod;
    let missing = || io::Error::other("it asked for a group that is not here");
    match service {
        Service::Calls => {
            host.pod.peer_status.note_caller(&caller);
            answer_calls(host, &caller, channel).await
        }
        Service::Snapshot { group, member, is_incremental } => {
            receive_snapshot(&*host.member(group, member).ok_or_else(missing)?, channel, is_incremental).await
        }
        Service::Pipelines { group } => {
            let group = await_group(host, group).await.ok_or_else(missing)?;
            serve_remote_pipelines(&group, &host.pod, caller.incarnation, channel).await
        }
        Service::Server => host.accepted.send((caller.node, caller.incarnation, channel)).await.map_err(|_| missing()),
    }
}

/// Another pod may learn of a group, or of this pod's admission, a moment sooner.
async fn await_group(host: &Host, id: GroupId) -> Option<Group> {
    let mut versions = host.versions.subscribe();
    let opened = async { while host.group(id).is_none() && versions.changed().await.is_ok() {} };
    drop(timeout(WELCOME_WAIT, opened).await);
    host.group(id)
}

async fn answer_calls(host: &Host, caller: &Pod, mut channel: Channel) -> io::Result<()> {
    loop {
        let call = channel.receiver.recv().await?;
        let answer = answer(host, caller, call).await.unwrap_or(PeerAnswer::Unavailable);
        channel.sender.send(&answer).await?;
    }
}

async fn answer(host: &Host, caller: &Pod, call: PeerCall) -> Option<PeerAnswer> {
    Some(match call {
        PeerCall::Report => PeerAnswer::Report(Box::new(report_to(host, caller))),
        PeerCall::Rebuild => PeerAnswer::Rebuild(judge_rebuild(host, caller.node)),
        PeerCall::ReadSnapshot { group, id, call } => {
            PeerAnswer::ReadSnapshot(host.group(group)?.serve_snapshot(id, call).await)
        }
        PeerCall::Raft(MemberCall { group, member, call }) => {
            PeerAnswer::Raft(host.member(group, member)?.answer(call).await.ok()?)
        }
        PeerCall::Bodies { group, entry, ordinal, later } => {
            let group = host.group(group)?;
            match group.own_bodies(entry, ordinal).await.ok()?? {
                Some((first, batch)) if !later.is_empty() => {
                    PeerAnswer::Batches(group.read_ahead(vec![(entry, first, batch)], later).await)
                }
                found => PeerAnswer::Bodies(found),
            }
        }
        PeerCall::Depths { group, queues } => PeerAnswer::Depths(host.group(group)?.depths_if_leading(&queues)?),
        PeerCall::Listing { group, queue, section, among, most } => {
            PeerAnswer::Listing(host.group(group)?.listing_if_leading(queue, section, among, most)?)
        }
        PeerCall::Consumers { group, queue } => PeerAnswer::Consumers(host.group(group)?.consumers_if_leading(queue)?),
        PeerCall::BlockingKeys { group, queue } => {
            PeerAnswer::BlockingKeys(host.group(group)?.blocking_keys_if_leading(queue)?)
        }
        PeerCall::ReadyMessages { group, queue } => {
            PeerAnswer::ReadyMessages(host.group(group)?.ready_messages_if_leading(queue)?)
        }
        PeerCall::StreamPage { group, queue, query } => {
            PeerAnswer::StreamPage(host.group(group)?.stream_page_if_leading(queue, &query)?)
        }
        PeerCall::StreamSummary { group, queue } => {
            PeerAnswer::StreamSummary(host.group(group)?.stream_summary_if_leading(queue)?)
        }
        PeerCall::Replay { group, stream, target } => {
            PeerAnswer::Replay(host.group(group)?.replay_if_leading(stream, target)?)
        }
        PeerCall::StreamsBeyond { group, known, waits } => {
            PeerAnswer::StreamMarks(host.group(group)?.streams_beyond(&known, waits).await?)
        }
        PeerCall::History(subject) => PeerAnswer::History(host.pod.history.lock().points(&subject, unix_ms())),
        PeerCall::Repeats { group, restore_batches } => {
            PeerAnswer::Repeats(host.group(group)?.repeats_if_leading(&restore_batches)?)
        }
    })
}
