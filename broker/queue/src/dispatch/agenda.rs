//! What is waiting to go into the next entry.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::Range;

use moorline_model::{Bodies, QueueId};
use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use crate::limits::ENTRY_BYTES;
use crate::{Command, Route, Seq, StreamId};

/// How soon the next entry should be proposed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Idle,
    /// No one waits for it, so it can wait a moment to share another's sync.
    Lazy,
    Now,
}

#[derive(Debug, Default)]
pub struct Proposal {
    /// With none, there is nothing to write.
    pub commands: Vec<Command>,
    pub batches: Vec<Bodies>,
    /// The streams, with their tokens, that are told `Synced` once this is committed.
    pub syncs: Vec<(StreamId, u64)>,
}

/// What keeps its order within a stream.
#[derive(Debug)]
pub(super) enum Item {
    Enqueue { sequence: u64, bodies: Bodies, routes: Vec<Route> },
    Sync { token: u64 },
    Close,
}

#[derive(Debug, Default)]
struct Marks {
    delivered: RangeSet<Seq>,
    accepted: RangeSet<Seq>,
    rejected: RangeSet<Seq>,
}

#[derive(Debug, Default)]
pub(super) struct Agenda {
    marks: BTreeMap<QueueId, Marks>,
    commands: Vec<Command>,
    items: FxHashMap<StreamId, VecDeque<Item>>,
    /// The streams in `items`, next first.
    turns: VecDeque<StreamId>,
}

impl Agenda {
    pub fn urgency(&self) -> Urgency {
        if !self.commands.is_empty() || !self.turns.is_empty() {
            Urgency::Now
        } else if self.marks.is_empty() {
            Urgency::Idle
        } else {
            Urgency::Lazy
        }
    }

    pub fn mark_delivered(&mut self, queue: QueueId, messages: Range<Seq>) {
        self.marks.entry(queue).or_default().delivered.insert(messages);
    }

    pub fn mark_settled(&mut self, queue: QueueId, messages: Range<Seq>, rejected: bool) {
        let marks = self.marks.entry(queue).or_default();
        marks.delivered.remove(messages.clone());
        if rejected { &mut marks.rejected } else { &mut marks.accepted }.insert(messages);
    }

    pub fn push_command(&mut self, command: Command) {
        self.commands.push(command);
    }

    pub fn push_item(&mut self, stream: StreamId, item: Item) {
        let items = self.items.entry(stream).or_default();
        if items.is_empty() {
            self.turns.push_back(stream);
        }
        items.push_back(item);
    }

    /// Marks come first, so that a return follows its delivery and an enqueue finds the room that settling made.
    pub fn take(&mut self) -> Proposal {
        let mut proposal = Proposal::default();
        for (queue, marks) in mem::take(&mut self.marks) {
            let listed = |set: RangeSet<Seq>| (!set.is_empty()).then(|| set.into_iter().collect());
            proposal.commands.extend(listed(marks.delivered).map(|messages| Command::Deliver { queue, messages }));
            proposal.commands.extend(listed(marks.accepted).map(|messages| Command::Settle { queue, messages }));
            proposal.commands.extend(listed(marks.rejected).map(|messages| Command::Reject { queue, messages }));
        }
        proposal.commands.append(&mut self.commands);

        let mut bytes = 0;
        while bytes < ENTRY_BYTES
            && let Some((stream, item)) = self.next_item()
        {
            match item {
                Item::Enqueue { sequence, bodies, routes } => {
                    bytes += bodies.data().len() + size_of_val(&routes[..]);
                    proposal.commands.push(Command::Enqueue { stream, sequence, routes });
                    proposal.batches.push(bodies);
                }
                Item::Sync { token } => proposal.syncs.push((stream, token)),
                Item::Close => proposal.commands.push(Command::CloseStream { stream }),
            }
        }
        proposal
    }

    /// Streams take turns, so that a busy publisher cannot keep a quiet one waiting.
    fn next_item(&mut self) -> Option<(StreamId, Item)> {
        let stream = self.turns.pop_front()?;
        let items = self.items.get_mut(&stream)?;
        let item = items.pop_front()?;
        if items.is_empty() {
            self.items.remove(&stream);
        } else {
            self.turns.push_back(stream);
        }
        Some((stream, item))
    }
}
