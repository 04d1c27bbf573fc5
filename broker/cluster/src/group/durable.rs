//! Carries a group's agenda through Raft.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use moorline_log::Log;
use moorline_model::admin::Refusal;
use moorline_model::{BodyRange, EntryIndex, GroupId};
use moorline_queue::Urgency;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{Group, Shared, Store, stamped};
use crate::ClusterError;
use crate::limits::LAZY_DELAY;
use crate::raft::{Machine, Member, Payload, decode, encode};

/// A data group, with this pod's Raft member of it.
pub(crate) struct Replicated {
    pub group: Group,
    pub member: Member,
}

impl Replicated {
    pub async fn lead(log: &Log, id: GroupId, pod: &str, boot: u64) -> Result<Self, ClusterError> {
        let store = Store::Log { log: log.clone(), work: Notify::new() };
        let shared = Arc::new(Shared { id, leader: Mutex::default(), store });
        let member = Member::lead(log, id, pod, shared.clone()).await?;
        shared.leader.lock().take_over(boot);
        Ok(Self { group: Group(shared), member })
    }

    /// Proposes one entry at a time, so that what arrives during a sync is the next batch. Runs until Raft fails.
    pub async fn propose(&self) -> ClusterError {
        let shared = &*self.group.0;
        let Store::Log { work, .. } = &shared.store else { unreachable!("a replicated group is on the log") };
        let mut lazy_until = None;
        loop {
            let urgency = shared.leader.lock().dispatcher.urgency();
            match urgency {
                Urgency::Idle => {
                    work.notified().await;
                    continue;
                }
                Urgency::Lazy => {
                    let deadline = *lazy_until.get_or_insert_with(|| Instant::now() + LAZY_DELAY);
                    if tokio::time::timeout_at(deadline, work.notified()).await.is_ok() {
                        continue;
                    }
                }
                Urgency::Now => {}
            }
            lazy_until = None;
            let proposal = shared.leader.lock().dispatcher.take_proposal();
            if !proposal.commands.is_empty() {
                let payload = Payload { commands: encode(&stamped(proposal.commands)), batches: proposal.batches };
                if let Err(error) = self.member.write(payload).await {
                    return error;
                }
            }
            if !proposal.syncs.is_empty() {
                shared.leader.lock().post_syncs(proposal.syncs);
            }
        }
    }
}

impl Machine for Shared {
    fn apply(&self, index: EntryIndex, payload: &Payload) -> io::Result<Vec<Refusal>> {
        let head = decode(&payload.commands)?;
        self.leader.lock().apply(index, &head, &payload.batches);
        Ok(Vec::new())
    }

    fn capture(&self) -> (Bytes, Vec<BodyRange>) {
        let leader = self.leader.lock();
        (encode(&leader.state), leader.state.live_bodies())
    }

    fn restore(&self, state: &[u8]) -> io::Result<()> {
        self.leader.lock().state = decode(state)?;
        Ok(())
    }

    fn footprint_bytes(&self) -> u64 {
        self.leader.lock().state.footprint_bytes()
    }
}
