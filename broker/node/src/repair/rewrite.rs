//! Writes a plan into an empty log, as a lone broker's: for each group a snapshot, and the bodies that it names.

use std::mem;
use std::sync::mpsc;

use bytes::Bytes;
use moorline_log::rescue::ScannedLog;
use moorline_log::{Import, LiveSet, Log, LogError, OnSynced};
use moorline_model::{Bodies, BodyRange, EntryIndex, GroupId, NodeId, Pod, TOPOLOGY_GROUP};
use moorline_replication::encode;
use moorline_replication::limits::{TRANSFER_PART_BYTES, TRANSFER_PART_RUNS};
use moorline_replication::offline::{Beginning, begin_alone};
use moorline_runtime::random;

use super::plan::Plan;
use super::{Progress, RepairError, Stage};

pub(super) fn write(
    plan: &mut Plan,
    remains: &ScannedLog,
    log: &Log,
    node: NodeId,
    progress: Progress,
) -> Result<(), RepairError> {
    let (total, mut done) = (plan.report.queues.iter().map(|queue| queue.bytes).sum::<u64>(), 0);
    // The entry that raised the topology's version may be among those that are lost.
    let version = plan.groups.values().map(|(state, _)| state.version()).fold(plan.topology.cluster_version, Ord::max);
    plan.topology.cluster_version = version;
    log.require_version(version);
    for (&id, (state, entries)) in &plan.groups {
        let (mut import, live) = (log.begin_import(id), LiveSet::new(state.live_bodies()).expect("they are in order"));
        let (mut runs, mut bytes) = (Vec::<(EntryIndex, u32, Bodies)>::new(), 0);
        let mut batch = (EntryIndex(0), 0, Bodies::default());
        for BodyRange { entry, mut ordinals } in live.iter() {
            // The log wants all of an entry's runs together.
            let is_full = bytes >= TRANSFER_PART_BYTES || runs.len() >= TRANSFER_PART_RUNS;
            if is_full && runs.last().is_some_and(|run| run.0 != entry) {
                synced(|synced| import.add(mem::take(&mut runs), synced))?;
                done += mem::take(&mut bytes) as u64;
                progress(Stage::Writing, done, total);
            }
            while !ordinals.is_empty() {
                if batch.0 != entry || !(batch.1..batch.1 + batch.2.len()).contains(&ordinals.start) {
                    let found = remains.bodies(&remains.groups[&id], entry, ordinals.start)?;
                    let (first, found) = found.expect("messages without a body have been discarded");
                    batch = (entry, first, found);
                }
                let end = ordinals.end.min(batch.1 + batch.2.len());
                let bodies = batch.2.copy_of(ordinals.start - batch.1..end - batch.1);
                bytes += bodies.data().len();
                runs.push((entry, mem::replace(&mut ordinals.start, end), bodies));
            }
        }
        synced(|synced| import.add(runs, synced))?;
        finish(log, id, import, EntryIndex(*entries), encode(state.version(), state), live)?;
    }

    let topology = &mut plan.topology;
    // The cluster's other pods must never take this folder for one of theirs.
    if plan.report.clustered || topology.cluster_id.is_none() {
        topology.cluster_id = Some(random());
    }
    let pod = Pod { node, raft_id: log.node_id(), name: format!("moorline-{node}"), incarnation: random() | 1 };
    topology.placement.leave_to(pod, &plan.groups.keys().copied().collect());
    finish(
        log,
        TOPOLOGY_GROUP,
        log.begin_import(TOPOLOGY_GROUP),
        EntryIndex(1),
        encode(version, &*topology),
        LiveSet::default(),
    )
}

fn finish(
    log: &Log,
    group: GroupId,
    import: Import,
    last: EntryIndex,
    state: Bytes,
    live: LiveSet,
) -> Result<(), RepairError> {
    let Beginning { vote, log_id, snapshot } = begin_alone(log.node_id(), last, state)?;
    synced(|synced| import.finish(snapshot, live, last, log_id, synced))?;
    Ok(synced(|synced| log.save_vote(group, vote, synced))?)
}

fn synced(change: impl FnOnce(OnSynced)) -> Result<(), LogError> {
    let (sender, receiver) = mpsc::channel();
    change(Box::new(move |outcome| drop(sender.send(outcome))));
    receiver.recv().unwrap_or(Err(LogError::Closed))
}
