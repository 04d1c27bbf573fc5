//! The state of a pipeline, which its relay sends to a leader that may have lost some or all of it.

use std::cmp::Reverse;
use std::ops::Range;

use moorline_model::QueueId;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use crate::{Command, ConsumerId, Consumption, Seq, SeqMap, Settlement};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resume {
    pub(crate) epoch: u64,
    /// How many counted requests this resume covers.
    pub(crate) counted: u64,
    pub(crate) consumers: Vec<(ConsumerId, RelayedConsumer)>,
    /// The claims and the commands may or may not have been committed already.
    pub(crate) claims: Vec<Claim>,
    pub(crate) commands: Vec<Command>,
}

/// A consumer, as its own pod knows it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RelayedConsumer {
    pub queue: QueueId,
    #[serde(rename = "reading")]
    pub consumption: Consumption,
    #[serde(rename = "standing")]
    pub consumer_seniority: Option<Seniority>,
    pub limit: u64,
    #[serde(rename = "dealt")]
    pub dispatched: u64,
    pub drain: Option<u64>,
    /// The consumer has yet to answer a scan.
    pub scanning: bool,
    /// The consumer is cancelled, and only keeps messages that its client may still settle.
    #[serde(rename = "retired")]
    pub cancelled: bool,
    pub held: SeqMap<Hold>,
    /// The messages that have timed out, and are not settled yet.
    pub overdue: SeqMap<Hold>,
    pub browsed: RangeSet<Seq>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Hold {
    pub round: u32,
    pub since_unix_ms: u64,
}

/// A settlement that is safe to repeat: once it is committed, the messages are gone or in a later round.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub consumer: ConsumerId,
    pub queue: QueueId,
    pub messages: Range<Seq>,
    pub round: u32,
    pub settlement: Settlement,
}

/// A consumer's seniority, which its relay carries from one leader to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seniority {
    /// When the consumer last became an exclusive queue's active one, or 0. A consumer that took over stays ahead of
    /// the one that it replaced, whatever the leaders' clocks say of when they subscribed.
    pub(crate) active_since_unix_ms: u64,
    /// Rises with the time at which the consumer subscribed.
    pub(crate) place: u64,
}

impl Seniority {
    /// A sort key. The lowest is the most senior.
    pub(crate) fn order(self) -> impl Ord {
        (Reverse(self.active_since_unix_ms), self.place)
    }
}
