//! Copies a stream's messages into a queue exactly once, with no protocol between their groups.
//!
//! The target keeps each replay's range, selector and progress. A step stores its copies and its new progress in one
//! command, and only if the progress is still what its sender read: a compare-and-set. So anyone can drive a replay, at
//! any time, and a step that is repeated or late is refused. So is every step of a replay that has been forgotten,
//! which is why bounding what is kept can never cause a repeat.
//!
//! These types are stored by name, since version 2.

use std::collections::BTreeMap;

use moorline_model::admin::{Replay, ReplayProgress};
use moorline_model::{Offset, QueueId};
use serde::{Deserialize, Serialize};

use crate::limits::REPLAYED_STREAMS;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReplayStep {
    pub stream: QueueId,
    pub target: QueueId,
    pub change: ReplayChange,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ReplayChange {
    /// Replaces the stream's last replay to the target, unless that is unfinished.
    Begin(Replay),
    /// The batch has the copies of what was chosen between the two.
    Advance {
        id: u64,
        from: Offset,
        to: ReplayProgress,
    },
    Abandon {
        id: u64,
    },
}

/// Each stream's latest replay, by target and then by stream.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Replays(BTreeMap<QueueId, BTreeMap<QueueId, Replay>>);

impl Replays {
    pub fn get(&self, stream: QueueId, target: QueueId) -> Option<&Replay> {
        self.0.get(&target)?.get(&stream)
    }

    /// Whether the step follows from what is stored.
    pub fn allows(&self, step: &ReplayStep) -> bool {
        let known = self.get(step.stream, step.target);
        match step.change {
            ReplayChange::Begin(Replay { id, .. }) => known.is_none_or(|known| known.is_finished() && known.id != id),
            ReplayChange::Advance { id, from, to } => {
                known.is_some_and(|known| (known.id, known.progress.next) == (id, from) && from < to.next)
            }
            ReplayChange::Abandon { id } => known.is_some_and(|known| known.id == id),
        }
    }

    pub fn apply(&mut self, ReplayStep { stream, target, change }: &ReplayStep) {
        let streams = self.0.entry(*target).or_default();
        match change {
            ReplayChange::Begin(replay) => {
                if streams.len() >= REPLAYED_STREAMS
                    && !streams.contains_key(stream)
                    && let Some((&spare, _)) =
                        streams.iter().min_by_key(|(_, it)| (!it.is_finished(), it.begun_unix_ms))
                {
                    streams.remove(&spare);
                }
                streams.insert(*stream, replay.clone());
            }
            ReplayChange::Advance { to, .. } => streams.get_mut(stream).into_iter().for_each(|it| it.progress = *to),
            ReplayChange::Abandon { .. } => drop(streams.remove(stream)),
        }
        if streams.is_empty() {
            self.0.remove(target);
        }
    }

    pub fn forget_target(&mut self, target: QueueId) {
        self.0.remove(&target);
    }

    /// The memory that each target's replays take.
    pub fn footprints(&self) -> impl Iterator<Item = (QueueId, u64)> {
        let bytes =
            |replay: &Replay| (2 * size_of::<Replay>() + replay.selector.as_ref().map_or(0, String::len)) as u64;
        self.0.iter().map(move |(&target, streams)| (target, streams.values().map(bytes).sum()))
    }
}
