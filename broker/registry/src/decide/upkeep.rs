//! What the registry does of its own accord, as time passes and pods come and go.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use moorline_metadata::{QueueKey, QueueRecord, TopologyCommand};
use moorline_model::QueueId;

use super::bindings::forbidden_bindings;
use crate::limits::EMPTINESS_POLL;
use crate::locks::Key;
use crate::state::State;
use crate::step::{Decision, Step};

/// The wall clock may be set, so no sleep that follows it is long.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

pub(crate) enum Upkeep {
    /// Looks at whether these queues have ended.
    Review(Vec<QueueId>),
    /// Ends these transient queues, since every pod has restarted.
    EndTransient(Vec<QueueId>),
    UnbindForbidden,
    /// Ends the time for which these retained queues go on collecting.
    StopCollecting(Vec<QueueKey>),
}

impl Upkeep {
    pub fn run(&self, step: &mut Step) -> Decision<()> {
        match self {
            Self::Review(ids) => step.memo.to_review.clone_from(ids),
            Self::EndTransient(ids) => step.memo.to_end.clone_from(ids),
            Self::UnbindForbidden => step.change(forbidden_bindings(&step.state.table))?,
            Self::StopCollecting(keys) => {
                step.change(
                    keys.iter().map(|key| TopologyCommand::Collect { key: key.clone(), until_unix_ms: None }).collect(),
                )?;
            }
        }
        Ok(())
    }
}

pub(crate) fn due_upkeep(state: &mut State) -> Vec<Upkeep> {
    let now = state.now;
    let mut due: Vec<_> =
        state.ledger.reviews.iter().take_while(|(at, _)| *at <= now.instant).map(|&(_, id)| id).collect();
    let mut upkeep = Vec::new();
    if mem::take(&mut state.ledger.reviews_all) {
        if !state.pods.is_any_missing() {
            state.ledger.successors.clear();
            let mut transient = mem::take(&mut state.ledger.transient);
            transient.retain(|id| state.ledger.usage.get(id).is_none_or(|usage| usage.links.is_empty()));
            upkeep.push(Upkeep::EndTransient(transient));
        }
        upkeep.push(Upkeep::UnbindForbidden);
        due.extend(state.table.entries().filter_map(|entry| entry.record.creation().map(|_| entry.record.id)));
    }

    // One task for each group, so that a slow group holds up no other's queues.
    let mut by_group = BTreeMap::<_, Vec<_>>::new();
    for id in due {
        let record = state.table.record(id);
        let is_busy = record.as_ref().is_some_and(|record| state.locks.is_held(&Key::Name(record.key.clone())));
        state.ledger.schedule(id, is_busy.then_some(now.instant + EMPTINESS_POLL));
        if !is_busy {
            by_group.entry(record.map(|record| record.group)).or_default().push(id);
        }
    }
    upkeep.extend(by_group.into_values().map(Upkeep::Review));

    let over: Vec<_> = idle_collectors(state)
        .take_while(|&(until_unix_ms, _)| until_unix_ms <= now.unix_ms)
        .map(|(_, record)| record.key.clone())
        .collect();
    for QueueKey { namespace, name } in &over {
        tracing::info!(namespace, queue = ?name.to_string(), "a retained queue has stopped collecting from its topics");
    }
    // First, so that it takes its keys before anything else can.
    upkeep.splice(..0, (!over.is_empty()).then_some(Upkeep::StopCollecting(over)));
    upkeep
}

/// When to look again at the retained queues that still collect.
pub(crate) fn next_collector_at(state: &State) -> Option<Instant> {
    let (until_unix_ms, _) = idle_collectors(state).next()?;
    Some(state.now.instant + Duration::from_millis(until_unix_ms.saturating_sub(state.now.unix_ms)).min(LONGEST_SLEEP))
}

fn idle_collectors(state: &State) -> impl Iterator<Item = (u64, &QueueRecord)> {
    state.table.collectors().filter(|(_, record)| !state.locks.is_held(&Key::Name(record.key.clone())))
}
