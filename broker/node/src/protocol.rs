//! What pods say to each other. A defaulted field may be added, since older pods pass over it. A new variant may be
//! sent only once the cluster version has risen.

use std::ops::Range;
use std::sync::Arc;

use moorline_model::admin::{Alarm, ConsumerStats};
use moorline_model::{Bodies, ClusterVersion, EntryIndex, GroupId, QueueId};
use moorline_queue::{
    BlockingKey, ConsumerId, Cursor, Depth, Listing, MessageRange, PipelineId, QueueSection, RestoreBatch, SavedStream,
    Seq,
};
use moorline_replication::{Hello, MemberCall, MemberReport, RaftAnswer};
use moorline_stream::{Mark, Query, Summary};
use serde::{Deserialize, Serialize};

use crate::history::{Point, Subject};
use crate::room::Pressure;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Service {
    /// What [`Peers::call`](moorline_replication::Peers::call) dials: any number of [`PeerCall`]s, each answered before the next.
    Calls,
    Snapshot {
        group: GroupId,
        member: u64,
        #[serde(default)]
        is_incremental: bool,
    },
    /// A pod's pipelines to a group's leader.
    #[serde(rename = "Streams")]
    Pipelines { group: GroupId },
    /// Handed to [`Cluster::accept`](crate::Cluster::accept).
    Server,
}

/// Each may be made twice without harm.
#[derive(Serialize, Deserialize)]
pub(crate) enum PeerCall {
    Report,
    /// May the caller discard its data folder?
    Rebuild,
    #[serde(rename = "Cut")]
    ReadSnapshot {
        group: GroupId,
        id: PipelineId,
        call: SnapshotCall,
    },
    Raft(MemberCall),
    Bodies {
        group: GroupId,
        entry: EntryIndex,
        ordinal: u32,
        /// Bodies that the caller will want next. Only one that names any is answered with `Batches`.
        #[serde(default)]
        later: Vec<(EntryIndex, u32)>,
    },
    Depths {
        group: GroupId,
        queues: Vec<QueueId>,
    },
    Listing {
        group: GroupId,
        queue: QueueId,
        #[serde(default)]
        #[serde(rename = "shelf")]
        section: QueueSection,
        among: Range<Seq>,
        most: u64,
    },
    Consumers {
        group: GroupId,
        queue: QueueId,
    },
    /// Since version 2.
    Repeats {
        group: GroupId,
        #[serde(rename = "lots")]
        restore_batches: Vec<RestoreBatch>,
    },
    /// Since version 2.
    History(Subject),
    /// Since version 2.
    BlockingKeys {
        group: GroupId,
        queue: QueueId,
    },
    /// Since version 2.
    ReadyMessages {
        group: GroupId,
        queue: QueueId,
    },
    /// Since version 2, like the two that follow.
    StreamPage {
        group: GroupId,
        queue: QueueId,
        query: Query,
    },
    Replay {
        group: GroupId,
        stream: QueueId,
        target: QueueId,
    },
    StreamSummary {
        group: GroupId,
        queue: QueueId,
    },
    /// Which of these streams have advanced? With `waits`, the answer waits a while for one to.
    StreamsBeyond {
        group: GroupId,
        known: Vec<(QueueId, Mark)>,
        waits: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum PeerAnswer {
    /// This pod does not hold, or does not lead, what the call is for.
    Unavailable,
    Report(Box<Report>),
    Rebuild(Rebuild),
    #[serde(rename = "Cut")]
    ReadSnapshot(Result<SnapshotAnswer, String>),
    Raft(RaftAnswer),
    Bodies(Option<(u32, Bodies)>),
    Depths(Vec<Option<Depth>>),
    Listing(Listing),
    Consumers(Vec<(PipelineId, ConsumerId, ConsumerStats)>),
    Repeats(Vec<u64>),
    Batches(Vec<(EntryIndex, u32, Bodies)>),
    History(Vec<Point>),
    BlockingKeys(Vec<BlockingKey>),
    ReadyMessages(u64),
    StreamPage(moorline_stream::Page),
    StreamSummary(Summary),
    StreamMarks(Vec<(QueueId, Mark)>),
    Replay(Option<moorline_model::admin::Replay>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Rebuild {
    Safe,
    NotYet(String),
    Never(String),
}

/// What a pod says of itself, several times a second.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    pub hello: Hello,
    /// Its log has never held an entry.
    pub empty: bool,
    /// It lets clients in.
    #[serde(default)]
    pub ready: bool,
    pub stopping: bool,
    /// The highest cluster version that it can run, or the one that it is held at.
    #[serde(default)]
    pub max_version: ClusterVersion,
    pub topology_version: u64,
    pub placement_revision: u64,
    /// Whether that version of the topology has the caller's run.
    pub knows_caller: bool,
    /// Why the caller cannot be admitted.
    pub objection: Option<String>,
    pub disk_room_bytes: u64,
    pub disk_is_low: bool,
    /// A pod of version 1 sends none of these three.
    #[serde(default)]
    pub disk_reserve_bytes: u64,
    #[serde(default)]
    pub disk_reserve_left_bytes: u64,
    #[serde(default)]
    pub pressure: Option<Arc<Pressure>>,
    pub members: Vec<MemberReport>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub alarms: Vec<Alarm>,
}

/// Some of a read snapshot's messages, with one body for each.
#[derive(Serialize, Deserialize)]
pub struct Page {
    #[serde(rename = "stretches")]
    pub message_ranges: Vec<(QueueId, QueueSection, MessageRange)>,
    pub bodies: Bodies,
    pub next: Option<Cursor>,
    /// Set if these are the last messages of a stream, or it has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saved_stream: Option<(QueueId, SavedStream)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum SnapshotCall {
    Take,
    Read(Cursor),
    Keep,
    Release,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum SnapshotAnswer {
    Taken(Vec<(QueueId, Depth)>),
    Page(Page),
    NotLeading,
    Done,
}
