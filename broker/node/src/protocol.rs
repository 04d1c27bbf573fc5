//! What pods say to each other. A defaulted field may be added, since older pods pass over it. A new variant may be
//! sent only once the cluster version has risen.

use std::collections::BTreeSet;
use std::ops::Range;

use moorline_model::admin::Dealing;
use moorline_model::{Bodies, ClusterVersion, EntryIndex, GroupId, NodeId, QueueId};
use moorline_queue::{ConsumerId, Depth, Listing, Lot, Seq, Shelf, StreamId};
use serde::{Deserialize, Serialize};

use crate::Pod;
use crate::group::{CutAnswer, CutCall};
use crate::raft::wire::{RaftAnswer, RaftCall};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    /// That of its data folder. It may send whatever it holds, so the other pod has to be able to run this.
    pub version: ClusterVersion,
    /// The highest that it can run.
    #[serde(default)]
    pub newest_version: ClusterVersion,
    /// Unknown to a new pod, and for a moment to one that starts before its first snapshot.
    pub cluster: Option<u64>,
    pub pod: Pod,
    /// Where it listens.
    pub address: String,
}

/// The first message on a pipe. The answer is the other side's hello, or its reason to refuse.
#[derive(Serialize, Deserialize)]
pub(super) struct Opening {
    pub hello: Hello,
    pub to: NodeId,
    pub service: Service,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Service {
    /// Any number of [`Call`]s, each answered before the next.
    Calls,
    Snapshot {
        group: GroupId,
        member: u64,
    },
    /// A pod's streams to a group's leader.
    Streams {
        group: GroupId,
    },
    /// Handed to [`Cluster::accept`](crate::Cluster::accept).
    Server,
}

/// Each may be made twice without harm.
#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    Report,
    /// May the caller discard its data folder?
    Rebuild,
    Cut {
        group: GroupId,
        id: StreamId,
        call: CutCall,
    },
    Raft {
        group: GroupId,
        member: u64,
        call: RaftCall,
    },
    Bodies {
        group: GroupId,
        entry: EntryIndex,
        ordinal: u32,
    },
    Depths {
        group: GroupId,
        queues: Vec<QueueId>,
    },
    Listing {
        group: GroupId,
        queue: QueueId,
        #[serde(default)]
        shelf: Shelf,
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
        lots: Vec<Lot>,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    /// This pod does not hold, or does not lead, what the call is for.
    Unavailable,
    Report(Box<Report>),
    Rebuild(Rebuild),
    Cut(Result<CutAnswer, String>),
    Raft(RaftAnswer),
    Bodies(Option<(u32, Bodies)>),
    Depths(Vec<Option<Depth>>),
    Listing(Listing),
    Consumers(Vec<(StreamId, ConsumerId, Dealing)>),
    Repeats(Vec<u64>),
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
    pub members: Vec<MemberReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MemberReport {
    pub group: GroupId,
    pub id: u64,
    /// How many entries it has applied, which it will not ask for again.
    pub applied: u64,
    /// Set while it leads with a majority behind it.
    pub leading: Option<LeaderReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LeaderReport {
    pub term: u64,
    /// The voters that keep up, the leader included.
    pub in_sync: Vec<u64>,
    /// Unset while it is changing the members.
    pub roster: Option<Roster>,
    /// The revision of the seats that the committed membership is exactly. A new leader takes a while to vouch for it.
    pub settled_revision: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Roster {
    pub voters: BTreeSet<u64>,
    pub learners: BTreeSet<u64>,
}
