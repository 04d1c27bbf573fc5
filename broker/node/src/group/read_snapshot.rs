//! A group as it was at one instant, kept for a backup to read while traffic goes on.
//!
//! The leader copies its state. Until the copy is let go, that pod's snapshots list the copy's bodies as live too.

use std::sync::Arc;

use moorline_model::{BodiesBuilder, EntryIndex, NodeId, QueueId};
use moorline_queue::{Cursor, Depth, ExportedRange, GroupState, MessageRange, PipelineId};
use moorline_replication::limits::RETRY;
use moorline_runtime::blocking;
use moorline_stream::Seek;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Group;
use super::reading::BodyReader;
use super::role::Role;
use crate::limits::{READ_SNAPSHOT_CALL_TIMEOUT, READ_SNAPSHOT_IDLE, READ_SNAPSHOT_WAIT, READ_SNAPSHOTS_PER_GROUP};
use crate::protocol::{Page, PeerAnswer, PeerCall, SnapshotAnswer, SnapshotCall};

const GONE: &str = "the pod no longer has the copy that was being read: it restarted, was rebuilt or waited too long";

pub(super) struct Frozen {
    pub state: GroupState,
    used_at: Mutex<Instant>,
}

/// Reaches a snapshot from any pod. Dropping it lets the snapshot go.
pub struct ReadSnapshot {
    group: Group,
    node: NodeId,
    id: PipelineId,
    /// Of the streams, and of the queues that have anything. In order of id.
    pub depths: Vec<(QueueId, Depth)>,
}

impl Group {
    /// The snapshot has all that was confirmed or settled before the call. `None` if there is no leader within reach.
    pub async fn read_snapshot(&self, new_pipeline: impl Fn() -> PipelineId) -> Result<Option<ReadSnapshot>, String> {
        let take = async {
            loop {
                self.execute(new_pipeline(), None).await;
                let node = match self.0.core.lock().role {
                    Role::Following { leader, .. } => leader,
                    _ => self.0.peers.own.node,
                };
                let mut snapshot = ReadSnapshot { group: self.clone(), node, id: new_pipeline(), depths: Vec::new() };
                if let SnapshotAnswer::Taken(depths) = snapshot.call(SnapshotCall::Take).await? {
                    snapshot.depths = depths;
                    return Ok(snapshot);
                }
                sleep(RETRY).await;
            }
        };
        timeout(READ_SNAPSHOT_WAIT, take).await.ok().transpose()
    }

    pub(crate) async fn serve_snapshot(&self, id: PipelineId, call: SnapshotCall) -> Result<SnapshotAnswer, String> {
        let find = || {
            let kept = self.0.core.lock().snapshots.get(&id).cloned().ok_or(GONE)?;
            *kept.used_at.lock() = Instant::now();
            Ok::<_, String>(kept)
        };
        match call {
            SnapshotCall::Take => self.take_snapshot(id),
            SnapshotCall::Keep => find().map(|_| SnapshotAnswer::Done),
            SnapshotCall::Read(from) => {
                let (group, kept) = (self.clone(), find()?);
                let page = blocking(move || group.read_page(&kept.state, from)).await;
                // Had the copy been replaced meanwhile, the log might have had other bodies in those places.
                find()?;
                page.map(SnapshotAnswer::Page)
            }
            SnapshotCall::Release => {
                self.release_snapshot(id);
                Ok(SnapshotAnswer::Done)
            }
        }
    }

    fn take_snapshot(&self, id: PipelineId) -> Result<SnapshotAnswer, String> {
        let mut core = self.0.core.lock();
        if core.term().is_none() {
            return Ok(SnapshotAnswer::NotLeading);
        }
        if core.snapshots.len() >= READ_SNAPSHOTS_PER_GROUP && !core.snapshots.contains_key(&id) {
            return Err(format!("{READ_SNAPSHOTS_PER_GROUP} backups of it are under way already"));
        }
        let kept = Arc::new(Frozen { state: core.state.clone(), used_at: Mutex::new(Instant::now()) });
        core.snapshots.insert(id, kept.clone());
        drop(core);

        let (group, watched) = (self.clone(), Arc::downgrade(&kept));
        tokio::spawn(async move {
            while let Some(until) = watched.upgrade().map(|kept| *kept.used_at.lock() + READ_SNAPSHOT_IDLE) {
                if until <= Instant::now() {
                    return group.release_snapshot(id);
                }
                sleep_until(until).await;
            }
        });
        let depths = kept.state.settings().filter_map(|(queue, _)| Some((queue, kept.state.depth(queue)?)));
        let mut depths = Vec::from_iter(depths);
        depths.sort_unstable_by_key(|&(queue, _)| queue);
        Ok(SnapshotAnswer::Taken(
            depths
                .into_iter()
                .filter(|(_, depth)| depth.messages + depth.dead_letters > 0 || depth.stream.is_some())
                .collect(),
        ))
    }

    fn release_snapshot(&self, id: PipelineId) {
        let released = self.0.core.lock().snapshots.remove(&id);
        if let (Some(_), Some(member)) = (released, self.member()) {
            member.note_freed_bodies();
        }
    }

    /// Blocks on the disk.
    fn read_page(&self, state: &GroupState, from: Cursor) -> Result<Page, String> {
        let (ranges, next) = state.export_page(from);
        let (mut message_ranges, mut bodies) = (Vec::new(), BodiesBuilder::default());
        let mut reader = BodyReader::default();
        for ExportedRange { queue, section, message_range, entry, ordinal } in ranges {
            for (ordinal, _) in (ordinal..).zip(message_range.numbers.clone()) {
                bodies.push(self.read_body(&mut reader, entry, ordinal)?);
            }
            let mut first = message_range.numbers.start;
            let run = state.stream(queue).and_then(|stream| stream.runs_from(Seek::Offset(first)).next());
            let Some((run, table)) = run.and_then(|run| Some((run, run.time_table()?))) else {
                message_ranges.push((queue, section, message_range));
                continue;
            };
            let times = Vec::from_iter(run.times(Some(self.read_body(&mut reader, entry, table)?)));
            for alike in times.chunk_by(|one, next| one == next) {
                let numbers = first..first + alike.len() as u64;
                first = numbers.end;
                message_ranges.push((
                    queue,
                    section,
                    MessageRange { numbers, unix_ms: alike[0], ..message_range.clone() },
                ));
            }
        }
        Ok(Page { message_ranges, bodies: bodies.finish(), next, saved_stream: state.saved_stream(from, next) })
    }

    /// Blocks on the disk.
    fn read_body<'a>(&self, reader: &'a mut BodyReader, entry: EntryIndex, ordinal: u32) -> Result<&'a [u8], String> {
        if reader.held(entry, ordinal).is_none() {
            let found = self.0.log.bodies(self.id(), entry, ordinal).map_err(|error| error.finding())?;
            reader.hold(found.map(|(first, batch)| (entry, first, batch)));
        }
        let (batch, position) = reader.held(entry, ordinal).ok_or(GONE)?;
        Ok(batch.get(position))
    }

    async fn call_snapshot(&self, node: NodeId, id: PipelineId, call: SnapshotCall) -> Result<SnapshotAnswer, String> {
        if node == self.0.peers.own.node {
            return self.serve_snapshot(id, call).await;
        }
        match self
            .0
            .peers
            .call(node, PeerCall::ReadSnapshot { group: self.id(), id, call }, READ_SNAPSHOT_CALL_TIMEOUT)
            .await
        {
            Ok(PeerAnswer::ReadSnapshot(answer)) => answer,
            Ok(_) => Err(GONE.to_owned()),
            Err(error) => Err(format!("node {node} does not answer: {error}")),
        }
    }
}

impl ReadSnapshot {
    pub async fn read(&self, from: Cursor) -> Result<Page, String> {
        match self.call(SnapshotCall::Read(from)).await? {
            SnapshotAnswer::Page(page) => Ok(page),
            _ => Err(GONE.to_owned()),
        }
    }

    /// A snapshot that is neither read nor kept for [`READ_SNAPSHOT_IDLE`] is let go.
    pub async fn keep(&self) -> Result<(), String> {
        self.call(SnapshotCall::Keep).await.map(drop)
    }

    async fn call(&self, call: SnapshotCall) -> Result<SnapshotAnswer, String> {
        self.group.call_snapshot(self.node, self.id, call).await
    }
}

impl Drop for ReadSnapshot {
    fn drop(&mut self) {
        let (group, node, id) = (self.group.clone(), self.node, self.id);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { drop(group.call_snapshot(node, id, SnapshotCall::Release).await) });
        }
    }
}
