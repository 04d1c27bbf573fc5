//! Ends a queue without losing the dead letters that wait in it.
//!
//! Such a queue gives up its name, its links and its messages at once. Its record stays, as [`QueueName::Ended`], until
//! the letters have left. Only an administrator's deletion, or `deletionPolicy: Delete`, destroys them.
//!
//! [`QueueName::Ended`]: moorline_metadata::QueueName::Ended

use std::sync::Arc;

use moorline_metadata::{QueueRecord, TopologyCommand};
use moorline_model::{ClusterVersion, is_memory};

use crate::protocol::TableUpdate;
use crate::step::{Decision, Step};

/// Deletes queues with their messages, unless a resource in force declares them.
pub(super) fn end(step: &mut Step, mut records: Vec<Arc<QueueRecord>>) -> Decision<()> {
    let kept = with_waiting_letters(step, records.clone())?;
    records.retain(|record| kept.iter().all(|kept| kept.id != record.id));
    delete(step, records, kept)
}

/// Deletes `records` with their dead letters too, and ends `kept` but for those.
pub(super) fn delete(step: &mut Step, records: Vec<Arc<QueueRecord>>, kept: Vec<Arc<QueueRecord>>) -> Decision<()> {
    records.iter().chain(&kept).try_for_each(|record| step.await_queue(record))?;
    let (in_memory, durable): (Vec<_>, Vec<_>) = records.into_iter().partition(|record| is_memory(record.group));
    if !in_memory.is_empty() {
        step.memo.awaits_pods |= in_memory.iter().any(|record| step.state.needs_every_pod(record));
        step.state.announce(TableUpdate::Ended(in_memory.iter().map(|record| record.id).collect()));
    }
    let (kept_in_memory, kept): (Vec<_>, Vec<_>) = kept.into_iter().partition(|record| is_memory(record.group));
    step.put_in_memory(kept_in_memory.iter().map(|record| QueueRecord::clone(record).into_ended()).collect());
    let deletions = durable.iter().map(|record| TopologyCommand::DeleteQueue { key: record.key.clone() });
    step.change(
        deletions.chain(kept.iter().map(|record| TopologyCommand::EndQueue { key: record.key.clone() })).collect(),
    )
}

/// Those that have to be kept for their dead letters. One whose leader is out of reach may have some.
pub(super) fn with_waiting_letters(step: &Step, mut records: Vec<Arc<QueueRecord>>) -> Decision<Vec<Arc<QueueRecord>>> {
    let can_keep = step.state.now.version >= ClusterVersion::SECOND;
    records.retain(|record| can_keep && !record.has_ended() && record.settings().forwards_letters());
    step.measure(&records)?;
    records.retain(|record| step.depth(record.id).is_none_or(|depth| depth.dead_letters > 0));
    Ok(records)
}
