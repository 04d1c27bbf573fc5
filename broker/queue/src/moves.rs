//! Moves messages to a queue of another group exactly once: a two-phase commit that the target decides.
//!
//! ```text
//! source's group: Reserve ─▶ target's group: Copy or Abort ─▶ source's group: FinishMove
//! ```
//!
//! Reserved messages are held as a consumer would hold them, but outlast any election. The target decides each move
//! once, by whichever of `Copy` and `Abort` it applies first, and answers every later step with that decision. So
//! anyone can finish a move whose driver has crashed: send `Abort`, and tell the source the answer.
//!
//! Two queues have one move at a time, and its number is above that of every earlier one. A target therefore needs
//! only its last decision for each source, and a step that arrives late changes nothing.
//!
//! These types are stored by name, since version 2.

use std::collections::BTreeMap;
use std::ops::Range;

use moorline_model::{GroupId, QueueId};
use serde::{Deserialize, Serialize};

use crate::limits::MOVE_SOURCES;
use crate::{Refusal, Seq};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MoveId {
    pub source: QueueId,
    pub target: QueueId,
    pub number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MoveStep {
    Reserve {
        id: MoveId,
        target_group: GroupId,
    },
    /// Stores the batch, whole or not at all.
    Copy(MoveId),
    /// Aborts the move, unless its copies are already stored. A refusal means that it is aborted.
    Abort(MoveId),
}

/// A move whose source has yet to learn the target's decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnfinishedMove {
    pub id: MoveId,
    pub target_group: GroupId,
}

/// A group's part in moves, as a source and as a target.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Moves {
    last_number: u64,
    /// By source and target.
    reservations: BTreeMap<(QueueId, QueueId), Reservation>,
    /// By target, and then by source.
    decisions: BTreeMap<QueueId, BTreeMap<QueueId, Decision>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Reservation {
    unfinished: UnfinishedMove,
    messages: Vec<Range<Seq>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Decision {
    number: u64,
    copied: bool,
}

impl Moves {
    pub fn check_turn(&self, id: MoveId) -> Result<(), Refusal> {
        let is_turn = id.number > self.last_number && !self.reservations.contains_key(&(id.source, id.target));
        is_turn.then_some(()).ok_or(Refusal::MoveOutOfTurn(self.last_number))
    }

    pub fn reserve(&mut self, unfinished: UnfinishedMove, messages: Vec<Range<Seq>>) {
        let MoveId { source, target, number } = unfinished.id;
        self.last_number = number;
        self.reservations.insert((source, target), Reservation { unfinished, messages });
    }

    /// The messages that the move had reserved, unless it was finished before.
    pub fn finish(&mut self, id: MoveId) -> Vec<Range<Seq>> {
        let key = (id.source, id.target);
        let mut finished = self.reservations.extract_if(key..=key, |_, reserved| reserved.unfinished.id == id);
        finished.next().map(|(_, reserved)| reserved.messages).unwrap_or_default()
    }

    pub fn unfinished(&self) -> impl Iterator<Item = UnfinishedMove> {
        self.reservations.values().map(|reserved| reserved.unfinished)
    }

    pub fn reserved_in(&self, source: QueueId) -> impl Iterator<Item = &Range<Seq>> {
        let of_source = self.reservations.range((source, QueueId(0))..=(source, QueueId(u64::MAX)));
        of_source.flat_map(|(_, reserved)| &reserved.messages)
    }

    /// Whether the copies were stored, if that is decided. A move that a later one has followed is already finished, so
    /// the answer for it is not used.
    pub fn decision(&self, id: MoveId) -> Option<bool> {
        let last = self.decisions.get(&id.target)?.get(&id.source).filter(|last| last.number >= id.number)?;
        Some(last.number == id.number && last.copied)
    }

    pub fn decide(&mut self, id: MoveId, copied: bool) {
        let sources = self.decisions.entry(id.target).or_default();
        sources.insert(id.source, Decision { number: id.number, copied });
        if sources.len() > MOVE_SOURCES
            && let Some((&earliest, _)) = sources.iter().min_by_key(|(_, decision)| decision.number)
        {
            sources.remove(&earliest);
        }
    }

    pub fn forget_queue(&mut self, queue: QueueId) {
        self.decisions.remove(&queue);
        self.reservations.retain(|&(source, _), _| source != queue);
    }
}
