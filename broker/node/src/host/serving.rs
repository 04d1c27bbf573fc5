//! Answers the other pods.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use moorline_log::Space;
use moorline_model::{ClusterVersion, GroupId};
use tokio::time::timeout;

use super::{Host, TOPOLOGY_GROUP};
use crate::limits::WELCOME_WAIT;
use crate::peer::protocol::{Answer, Call, Report, Service};
use crate::peer::{Channel, Network, Pipe};
use crate::raft::has_entries;
use crate::{Group, Pod};

impl Host {
    pub(super) async fn accept_peers(self: Arc<Self>, network: Arc<dyn Network>) {
        loop {
            let (pipe, host) = (network.accept().await, self.clone());
            self.tasks.spawn(async move {
                if let Err(error) = host.serve(pipe).await {
                    tracing::debug!(error = ?error.to_string(), "a peer's connection ended");
                }
            });
        }
    }

    pub fn report_to(&self, caller: &Pod) -> Report {
        let (published, status) = (self.published(), self.log.status());
        Report {
            hello: self.peers.hello(),
            empty: !has_entries(&self.log, TOPOLOGY_GROUP),
            ready: self.ready.load(Ordering::Relaxed),
            stopping: self.has_begun_to_stop(),
            max_version: self.settings.max_version.min(ClusterVersion::NEWEST),
            topology_version: published.version,
            placement_revision: published.placement.revision,
            knows_caller: published.placement.pods.contains(caller),
            objection: published.placement.objection_to(caller),
            disk_room_bytes: status.room_bytes,
            disk_is_low: status.space != Space::Plenty,
            members: self.members().iter().map(|member| member.report()).collect(),
        }
    }

    async fn serve(&self, pipe: Box<dyn Pipe>) -> io::Result<()> {
        let (hello, service, channel) = self.peers.greet(pipe).await?;
        let caller = hello.pod;
        let missing = || io::Error::other("it asked for a group that is not here");
        match service {
            Service::Calls => {
                self.survey.note_caller(&caller);
                self.answer_calls(&caller, channel).await
            }
            Service::Snapshot { group, member } => {
                self.member(group, member).ok_or_else(missing)?.receive_snapshot(channel).await
            }
            Service::Streams { group } => {
                let group = self.await_group(group).await.ok_or_else(missing)?;
                group.serve_guest(self, caller.boot, channel).await
            }
            Service::Server => self.visits.send((caller.node, caller.boot, channel)).await.map_err(|_| missing()),
        }
    }

    /// Another pod may learn of a group, or of this pod's admission, a moment sooner.
    async fn await_group(&self, id: GroupId) -> Option<Group> {
        let mut versions = self.versions.subscribe();
        let opened = async { while self.group(id).is_none() && versions.changed().await.is_ok() {} };
        drop(timeout(WELCOME_WAIT, opened).await);
        self.group(id)
    }

    async fn answer_calls(&self, caller: &Pod, mut channel: Channel) -> io::Result<()> {
        loop {
            let call = channel.receiver.recv().await?;
            let answer = self.answer(caller, call).await.unwrap_or(Answer::Unavailable);
            channel.sender.send(&answer).await?;
        }
    }

    async fn answer(&self, caller: &Pod, call: Call) -> Option<Answer> {
        Some(match call {
            Call::Report => Answer::Report(Box::new(self.report_to(caller))),
            Call::Rebuild => Answer::Rebuild(self.judge_rebuild(caller.node)),
            Call::Cut { group, id, call } => Answer::Cut(self.group(group)?.serve_cut(id, call).await),
            Call::Raft { group, member, call } => Answer::Raft(self.member(group, member)?.answer(call).await.ok()?),
            Call::Bodies { group, entry, ordinal } => {
                Answer::Bodies(self.group(group)?.own_bodies(entry, ordinal).await.ok()??)
            }
            Call::Depths { group, queues } => Answer::Depths(self.group(group)?.depths_if_leading(&queues)?),
            Call::Listing { group, queue, shelf, among, most } => {
                Answer::Listing(self.group(group)?.listing_if_leading(queue, shelf, among, most)?)
            }
            Call::Consumers { group, queue } => Answer::Consumers(self.group(group)?.consumers_if_leading(queue)?),
            Call::Repeats { group, lots } => Answer::Repeats(self.group(group)?.repeats_if_leading(&lots)?),
        })
    }
}
