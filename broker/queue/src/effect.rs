use std::mem;
use std::ops::Range;

use moorline_model::{ClusterVersion, QueueId};
use moorline_stream::Mark;
use serde::{Deserialize, Serialize};

use crate::backlog::SharedPages;
use crate::limits::REMOVAL_STEP_MESSAGES;
use crate::merger::Merger;
use crate::{Delivery, PipelineId, Seq, Totals};

/// What applying an entry did, for the leader's dispatcher. Followers ignore all but `StreamAdvanced`.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Configured {
        queue: QueueId,
    },
    Deleted {
        queue: QueueId,
    },
    /// Messages are ready to dispatch: they have arrived, been requeued or ended a delay.
    Waiting {
        queue: QueueId,
        messages: Range<Seq>,
        again: bool,
    },
    /// Messages were removed, other than by being accepted. The range may cover some that were gone before.
    Dropped {
        queue: QueueId,
        messages: Range<Seq>,
    },
    /// Messages have begun to wait for a time. Only a queue with group keys reports this.
    Delayed {
        queue: QueueId,
        messages: Range<Seq>,
    },
    /// A waiting message was replaced by a newer value. A browser may have yet to see it.
    Replaced {
        queue: QueueId,
        delivery: Box<Delivery>,
    },
    /// The next time at which a message expires or ends a delay may have changed.
    Rescheduled {
        queue: QueueId,
    },
    DeadLettered {
        queue: QueueId,
    },
    /// A stream has new messages, or a named reader has changed.
    StreamAdvanced {
        queue: QueueId,
        mark: Mark,
    },
    /// One for each `Forwarded` command.
    Forwarded {
        queue: QueueId,
    },
    /// One for each `Enqueue` command that left no gap. A repeat stores nothing, and has the outcome of the first.
    Enqueued {
        pipeline: PipelineId,
        sequence: u64,
        refused: Vec<Refused>,
    },
    /// An `Enqueue` left a gap in its pipeline's sequence numbers, and stored nothing.
    OutOfSequence {
        pipeline: PipelineId,
        sequence: u64,
        expected: u64,
    },
    /// The counts that consecutive commands of the entry added to one queue.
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

/// Why a queue did not take a message. Each limit comes with its value, for the publisher's error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    NoSuchQueue,
    MaxMessages(u64),
    MaxBytes(u64),
    MaxMessageBytes(u64),
    Paused,
    /// A transaction settles a message that its consumer no longer holds. This names no queue and no positions.
    NotHeld,
    /// A message from a backup is still in its queue, or was restored to it before. Or a replay is not where a step
    /// expects it to be.
    Repeat,
    /// A move has to have a number above this one, and to wait for any other between the same queues. Since version 2.
    MoveOutOfTurn(u64),
    /// A move's copies were not stored, and never will be. Since version 2.
    MoveAborted,
    /// A transaction may not grow the backlog, and would. Since version 2.
    Grows,
    /// The batch contradicts itself, so the leader has left it out of the log. Since version 2.
    Malformed,
    /// The group's disks had no room for the batch, so the leader has left it out of the log. This names no queue. Since
    /// version 2.
    NoRoom,
    /// The message's id or last-value key is over [`KEY_BYTES`](crate::limits::KEY_BYTES). Since version 2.
    KeyTooLong,
}

/// The time of the entry that is being applied, and what it has done so far.
pub(crate) struct ApplyContext<'a> {
    pub unix_ms: u64,
    /// The state's cluster version, which decides how commands are applied.
    pub version: ClusterVersion,
    /// The queue that is being changed.
    pub queue: QueueId,
    pub effects: &'a mut Vec<Effect>,
    /// The counts for that queue since [`ApplyContext::select_queue`] chose it.
    pub totals: Totals,
    pub pages: SharedPages,
    pub merger: Merger,
    entry_totals: Totals,
}

impl<'a> ApplyContext<'a> {
    pub fn new(unix_ms: u64, version: ClusterVersion, effects: &'a mut Vec<Effect>) -> Self {
        let (totals, entry_totals) = Default::default();
        let (pages, merger) = (SharedPages::default(), Merger::for_command(version));
        Self { unix_ms, version, queue: QueueId(0), effects, totals, pages, merger, entry_totals }
    }

    /// How many messages a command may expire or drop from one queue.
    pub fn removal_step(&self) -> u64 {
        if self.version.is_first() { u64::MAX } else { REMOVAL_STEP_MESSAGES }
    }

    pub fn select_queue(&mut self, queue: QueueId) {
        if queue != self.queue {
            self.close_count();
            self.queue = queue;
        }
    }

    /// The counts are emitted first. If they followed the deletion, the leader would keep them for ever.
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

    pub fn delayed(&mut self, messages: Range<Seq>) {
        self.effects.push(Effect::Delayed { queue: self.queue, messages });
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
