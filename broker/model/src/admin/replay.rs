//! Copying a stream's messages into a queue.

use serde::{Deserialize, Serialize};

use super::messages::QueueRef;
use super::starting_point::StartingPoint;
use crate::{Offset, QueueId};

/// The body of `POST /api/v1/queues/ID/replay`, which answers [`Replayed`]. The id is the stream's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "camelCase", deny_unknown_fields)]
pub enum ReplayRequest {
    /// Counts for one step, and changes nothing. The next step starts at the answer's `next`.
    DryRun {
        to: QueueRef,
        since: StartingPoint,
        until: Option<StartingPoint>,
        selector: Option<String>,
        step: Option<u64>,
    },
    /// Has the target store what is to be copied, and copies nothing yet. `until` is left out of the range.
    Begin { to: QueueRef, since: StartingPoint, until: Option<StartingPoint>, selector: Option<String> },
    /// Copies for one step, which ends after about a second or `step` messages of the stream. It is safe to repeat.
    /// Without an `id`, this and `Abandon` mean the stream's latest replay to the target.
    Resume { to: QueueRef, id: Option<u64>, step: Option<u64> },
    /// Forgets the replay. What it has copied stays.
    Abandon { to: QueueRef, id: Option<u64> },
}

/// One replay, as its target stores it: by these names, since version 2.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replay {
    /// Random, so that whoever drove an earlier replay cannot go on with this one. A dry run has 0.
    pub id: u64,
    pub begun_unix_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    pub start: Offset,
    /// The first offset that is not copied.
    pub end: Offset,
    pub progress: ReplayProgress,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplayProgress {
    /// The first offset that has not been dealt with.
    pub next: Offset,
    pub copied: u64,
    /// Of the copies.
    pub bytes: u64,
    /// Chosen, and left out because their absolute expiry time had passed.
    pub expired: u64,
    /// Dropped by retention before they were read. The selector may not have chosen them all.
    pub missed: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replayed {
    pub target: QueueId,
    pub target_name: String,
    #[serde(flatten)]
    pub replay: Replay,
    /// Why the target takes no more for now. For a dry run, why it would not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
    /// It was asked to start at a time, and retention has dropped messages that may have come after that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub starts_late: bool,
    /// Only for a dry run: what the target's limits have room for now, if it has such limits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub room_messages: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub room_bytes: Option<u64>,
    /// Only for a dry run: the replay that has to be finished or abandoned first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<Replay>,
}

impl Replay {
    pub fn is_finished(&self) -> bool {
        self.progress.next >= self.end
    }
}

impl ReplayProgress {
    /// Adds a later step of a dry run.
    pub fn add(&mut self, step: Self) {
        self.next = step.next;
        self.copied += step.copied;
        self.bytes += step.bytes;
        self.expired += step.expired;
        self.missed += step.missed;
    }
}
