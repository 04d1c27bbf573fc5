//! How a snapshot stores a group's state, in the form that its cluster version has.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use moorline_model::{ClusterVersion, QueueId};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::GroupState;
use super::streams::Streams;
use crate::backlog::{Page, PageTable};
use crate::command::PipelineId;
use crate::effect::Refused;
use crate::export::{QueueSection, RestoreSource};
use crate::is_default;
use crate::moves::Moves;
use crate::queue::{Queue, StoredQueue};
use crate::replays::Replays;
use crate::seq_set::{SeqSet, StoredSet};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, bound(deserialize = "Queues: Default + Deserialize<'de>"))]
struct StoredState<Queues> {
    queues: Queues,
    #[serde(rename = "streams")]
    pipelines: BTreeMap<PipelineId, u64>,
    refusals: BTreeMap<PipelineId, BTreeMap<u64, Vec<Refused>>>,
    topology_version: u64,
    #[serde(skip_serializing_if = "ClusterVersion::is_first")]
    version: ClusterVersion,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    restored: BTreeMap<QueueId, BTreeMap<RestoreSource, StoredSet>>,
    /// Since version 2, like all that follows.
    #[serde(skip_serializing_if = "is_default")]
    moves: Moves,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pages: Vec<Arc<Page>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    page_places: Vec<(QueueId, QueueSection, Bytes)>,
    #[serde(rename = "retained_streams", skip_serializing_if = "is_default")]
    streams: Streams,
    #[serde(skip_serializing_if = "is_default")]
    replays: Replays,
}

/// Converts one queue at a time, so that there is never a second copy of all.
struct QueuesOf<'a>(&'a GroupState);

impl Serialize for QueuesOf<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.queues.iter().map(|(id, queue)| (id, StoredQueue::new(queue, self.0.version))))
    }
}

impl Serialize for GroupState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut table, mut page_places) = (PageTable::default(), Vec::new());
        for (&id, queue) in self.queues.iter().take_while(|_| !self.version.is_first()) {
            for section in [QueueSection::Messages, QueueSection::DeadLetters] {
                let backlog = queue.section(section).filter(|backlog| backlog.messages() > 0);
                page_places.extend(backlog.map(|backlog| (id, section, table.add(backlog))));
            }
        }
        let stored = |sources: &BTreeMap<RestoreSource, SeqSet>| {
            sources.iter().map(|(&source, set)| (source, StoredSet::new(set, self.version))).collect()
        };
        let state = StoredState {
            queues: QueuesOf(self),
            pipelines: self.pipelines.clone(),
            refusals: self.refusals.clone(),
            topology_version: self.topology_version,
            version: self.version,
            restored: self.restored.iter().map(|(&id, sources)| (id, stored(sources))).collect(),
            moves: self.moves.clone(),
            pages: table.pages,
            page_places,
            streams: self.streams.clone(),
            replays: self.replays.clone(),
        };
        state.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for GroupState {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let StoredState {
            mut queues,
            pipelines,
            refusals,
            topology_version,
            version,
            restored,
            moves,
            pages,
            page_places,
            streams,
            replays,
        } = StoredState::<BTreeMap<QueueId, Arc<Queue>>>::deserialize(deserializer)?;
        for (id, section, places) in page_places {
            let backlog = queues.get_mut(&id).and_then(|queue| Arc::make_mut(queue).section_mut(section));
            let attached = backlog.and_then(|backlog| PageTable::attach(&pages, &places, backlog));
            attached.ok_or_else(|| D::Error::custom("a queue names a page that the snapshot lacks"))?;
        }
        let loaded =
            |sources: BTreeMap<_, StoredSet>| sources.into_iter().map(|(source, it)| (source, it.set)).collect();
        let restored = restored.into_iter().map(|(id, sources)| (id, loaded(sources))).collect();
        let ties = queues.values().map(|queue| queue.keys().ties.count()).sum();
        Ok(Self {
            queues,
            streams,
            ties,
            pipelines,
            refusals,
            topology_version,
            version,
            restored,
            moves,
            replays,
            ..Self::default()
        })
    }
}
