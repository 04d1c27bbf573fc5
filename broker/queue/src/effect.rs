use std::mem;
use std::ops::Range;

use moorline_model::{ClusterVersion, QueueId};
use serde::{Deserialize, Serialize};

use crate::{Seq, StreamId, Totals};

/// What applying an entry did. Followers have no use for these.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Configured {
        queue: QueueId,
    },
    Deleted {
        queue: QueueId,
    },
    /// Messages can be dealt: they have arrived, come back or woken.
    Waiting {
        queue: QueueId,
        messages: Range<Seq>,
        again: bool,
    },
    /// Messages went, other than by being accepted.
    Dropped {
        queue: QueueId,
        messages: Range<Seq>,
    },
    /// The time at which something expires or wakes next may have changed.
    Rescheduled {
        queue: QueueId,
    },
    DeadLettered {
        queue: QueueId,
    },
    /// One for each `Forwarded` command.
    Forwarded {
        queue: QueueId,
    },
    /// One for each `Enqueue` command that left no gap. A repeat stores nothing, and has the outcome of the first.
    Enqueued {
        stream: StreamId,
        sequence: u64,
        refused: Vec<Refused>,
    },
    /// An `Enqueue` left a gap, and stored nothing.
    OutOfSequence {
        stream: StreamId,
        sequence: u64,
        expected: u64,
    },
    /// What a stretch of the entry did to one queue.
    Counted {
        queue: QueueId,
        totals: Totals,
    },
    /// The last effect of every entry, with what it counted.
    Applied(Totals),
}

/// Messages of a batch that one queue did not take.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refused {
    pub queue: QueueId,
    pub positions: Range<u32>,
    pub reason: Refusal,
}

/// Each limit comes with its value, for the publisher to be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    NoSuchQueue,
    MaxMessages(u64),
    MaxBytes(u64),
    MaxMessageBytes(u64),
    Paused,
    /// A transaction settles a message that its consumer no longer holds. This names no queue and no positions.
    NotHeld,
    /// A message from a backup is still in its queue, or was restored to it before.
    Repeat,
    /// A move has to have a number above this one, and to wait for any other between the same queues. Since version 2.
    MoveOutOfTurn(u64),
    /// A move's copies were not stored, and never will be. Since version 2.
    MoveAborted,
}

/// The time of the entry that is being applied, and what it has done so far.
pub(crate) struct Journal<'a> {
    pub unix_ms: u64,
    /// The state's, by whose rules the command is applied.
    pub version: ClusterVersion,
    /// The queue that is being changed.
    pub queue: QueueId,
    pub effects: &'a mut Vec<Effect>,
    /// Of that queue, since [`Journal::turn_to`] named it.
    pub totals: Totals,
    entry_totals: Totals,
}

impl<'a> Journal<'a> {
    pub fn new(unix_ms: u64, version: ClusterVersion, effects: &'a mut Vec<Effect>) -> Self {
        let (totals, entry_totals) = Default::default();
        Self { unix_ms, version, queue: QueueId(0), effects, totals, entry_totals }
    }

    pub fn turn_to(&mut self, queue: QueueId) {
        if queue != self.queue {
            self.close_count();
            self.queue = queue;
        }
    }

    /// No count follows it, or the leader would keep that for good.
    pub fn deleted(&mut self, queue: QueueId) {
        self.close_count();
        self.effects.push(Effect::Deleted { queue });
    }

    pub fn applied(&mut self) {
        self.close_count();
        self.effects.push(Effect::Applied(self.entry_totals));
    }

    pub fn waiting(&mut self, messages: Range<Seq>, again: bool) {
        self.effects.push(Effect::Waiting { queue: self.queue, messages, again });
    }

    pub fn dropped(&mut self, messages: Range<Seq>) {
        self.effects.push(Effect::Dropped { queue: self.queue, messages });
    }

    pub fn rescheduled(&mut self) {
        self.effects.push(Effect::Rescheduled { queue: self.queue });
    }

    fn close_count(&mut self) {
        if self.totals != Totals::default() {
            self.entry_totals = self.entry_totals + self.totals;
            self.effects.push(Effect::Counted { queue: self.queue, totals: mem::take(&mut self.totals) });
        }
    }
}
