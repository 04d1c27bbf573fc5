//! The commands and batches that wait to be proposed in the next log entry.
//!
//! Deliveries, acceptances and rejections are collected as *marks*: sets of ranges for each queue, which become one
//! command each. Batches wait in a queue for each pipeline, and the pipelines take turns.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::ops::Range;

use bytes::Bytes;
use moorline_model::{Bodies, Offset, QueueId};
use moorline_stream::ReaderCommand;
use rustc_hash::FxHashMap;

use super::proposal::Proposal;
use crate::limits::{ENTRY_BYTES, ENTRY_BYTES_PER_MESSAGE};
use crate::seq_set::SeqSet;
use crate::{Command, Event, PipelineId, RoomNeed, Seq, TieChange};

/// How soon the next entry should be proposed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Idle,
    /// No client waits for the entry, so it can be delayed a moment to share a sync with a later one.
    Lazy,
    Now,
}

/// A request that must reach the log in the order in which its pipeline made it.
#[derive(Debug)]
pub(super) enum PipelineItem {
    /// `nonblocking_queues` is set only for a publisher's batch. Such a batch waits while any queue of its routes blocks
    /// publishers, unless that queue is in this list.
    Enqueue {
        command: Box<Command>,
        bodies: Bodies,
        bytes: usize,
        nonblocking_queues: Option<Vec<QueueId>>,
        needs_room: Option<RoomNeed>,
    },
    Sync {
        token: u64,
    },
    Close,
}

#[derive(Debug, Default)]
struct Marks {
    delivered: SeqSet,
    accepted: SeqSet,
    rejected: SeqSet,
    /// Rejections are written as separate commands, because one had annotations and they must keep their order.
    orders_rejections: bool,
    advance_until: Option<u64>,
    pushed_out: SeqSet,
    ties: Vec<TieChange>,
    /// For a stream: its named readers' positions, by epoch.
    positions: BTreeMap<u64, Offset>,
}

#[derive(Debug, Default)]
pub(super) struct PendingProposal {
    marks: BTreeMap<QueueId, Marks>,
    commands: Vec<Command>,
    items: FxHashMap<PipelineId, VecDeque<PipelineItem>>,
    /// The pipelines in `items`, next first.
    turns: VecDeque<PipelineId>,
    /// Queues that block their publishers, and the pipelines in `items` that are left out of `turns` for that reason.
    blocking_queues: BTreeSet<QueueId>,
    blocked_pipelines: Vec<PipelineId>,
    /// A consumer waits for the marks to be committed.
    urgent: bool,
    /// For each pipeline, the last counted request that is in no entry yet, and the last that is in the one being synced.
    receipts: BTreeMap<PipelineId, u64>,
    receipts_in_flight: BTreeMap<PipelineId, u64>,
    /// The numbers of the last entry that was proposed and the last that was applied. Each leader numbers its entries
    /// from 1.
    taken: u64,
    applied: u64,
}

impl PendingProposal {
    pub fn urgency(&self) -> Urgency {
        if self.urgent || !self.commands.is_empty() || !self.turns.is_empty() {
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
        if rejected && marks.orders_rejections {
            return self.commands.push(Command::Reject { queue, messages: vec![messages], annotations: None });
        }
        if rejected { &mut marks.rejected } else { &mut marks.accepted }.insert(messages);
    }

    pub fn mark_pushed_out(&mut self, queue: QueueId, messages: Range<Seq>) {
        self.marks.entry(queue).or_default().pushed_out.insert(messages);
    }

    pub fn mark_position(&mut self, queue: QueueId, epoch: u64, position: Offset) {
        let marked = self.marks.entry(queue).or_default().positions.entry(epoch).or_default();
        *marked = position.max(*marked);
    }

    pub fn push_rejection(&mut self, queue: QueueId, messages: Vec<Range<Seq>>, annotations: Bytes) {
        self.marks.entry(queue).or_default().orders_rejections = true;
        self.commands.push(Command::Reject { queue, messages, annotations: Some(annotations) });
    }

    pub fn mark_ties(&mut self, queue: QueueId, mut changes: Vec<TieChange>) {
        if !changes.is_empty() {
            let ties = &mut self.marks.entry(queue).or_default().ties;
            if matches!(changes[0], TieChange::Spread(_)) {
                ties.clear();
            }
            ties.append(&mut changes);
        }
    }

    /// The number of the entry that what is marked now will be in.
    pub fn next_entry(&self) -> u64 {
        self.taken + 1
    }

    pub fn mark_due(&mut self, queue: QueueId, unix_ms: u64) {
        self.marks.entry(queue).or_default().advance_until = Some(unix_ms);
    }

    /// Asks for the marks, which must not be empty, to be proposed at once. Returns the number of their entry.
    pub fn mark_urgent(&mut self) -> u64 {
        self.urgent = true;
        self.taken + 1
    }

    /// Returns the number of the entry that the command will be in.
    pub fn push_command(&mut self, command: Command) -> u64 {
        self.commands.push(command);
        self.taken + 1
    }

    pub fn is_applied(&self, entry: u64) -> bool {
        entry <= self.applied
    }

    pub fn is_syncing(&self) -> bool {
        self.applied < self.taken
    }

    /// Sends the pipeline [`Event::Committed`] once the marks and commands so far are committed.
    pub fn promise_receipt(&mut self, pipeline: PipelineId, through: u64) {
        self.receipts.insert(pipeline, through);
    }

    pub fn note_applied(&mut self, events: &mut Vec<(PipelineId, Event)>) {
        self.applied = self.taken;
        send_receipts(&mut self.receipts_in_flight, events);
    }

    /// Sends the receipts at once if their requests left nothing to commit.
    pub fn send_idle_receipts(&mut self, events: &mut Vec<(PipelineId, Event)>) {
        if !self.is_syncing() && self.marks.is_empty() && self.commands.is_empty() {
            send_receipts(&mut self.receipts, events);
        }
    }

    pub fn push_item(&mut self, pipeline: PipelineId, item: PipelineItem) {
        let items = self.items.entry(pipeline).or_default();
        if items.is_empty() {
            self.turns.push_back(pipeline);
        }
        items.push_back(item);
    }

    pub fn block_publishers(&mut self, queue: QueueId, blocks: bool) {
        if blocks {
            self.blocking_queues.insert(queue);
        } else if self.blocking_queues.remove(&queue) {
            self.turns.extend(self.blocked_pipelines.drain(..));
        }
    }

    /// The next entry, with its number. Marks come first, so that a return follows its delivery, no dispatched message
    /// expires, and an enqueue can use the room that settlements freed.
    pub fn take(&mut self) -> (u64, Proposal) {
        let mut proposal = Proposal::default();
        for (queue, marks) in mem::take(&mut self.marks) {
            let listed = |set: SeqSet| (!set.is_empty()).then(|| set.iter().collect());
            proposal.commands.extend(listed(marks.delivered).map(|messages| Command::Deliver { queue, messages }));
            proposal.commands.extend(listed(marks.accepted).map(|messages| Command::Settle { queue, messages }));
            let reject = |messages| Command::Reject { queue, messages, annotations: None };
            proposal.commands.extend(listed(marks.rejected).map(reject));
            proposal
                .commands
                .extend(marks.advance_until.map(|until_unix_ms| Command::Advance { queue, until_unix_ms }));
            proposal.commands.extend(listed(marks.pushed_out).map(|messages| Command::PushOut { queue, messages }));
            proposal.commands.extend((!marks.ties.is_empty()).then_some(Command::Tie { queue, changes: marks.ties }));
            let store =
                |(epoch, position)| Command::Reader { queue, command: ReaderCommand::Store { epoch, position } };
            proposal.commands.extend(marks.positions.into_iter().map(store));
        }
        proposal.commands.append(&mut self.commands);

        let mut bytes = 0;
        while bytes < ENTRY_BYTES
            && let Some((pipeline, item)) = self.next_item()
        {
            match item {
                PipelineItem::Enqueue { command, bodies, bytes: more, needs_room, .. } => {
                    bytes += more + bodies.len() as usize * ENTRY_BYTES_PER_MESSAGE;
                    proposal.commands.push(*command);
                    proposal.batches.push(bodies);
                    proposal.room_needs.push(needs_room);
                }
                PipelineItem::Sync { token } => proposal.syncs.push((pipeline, token)),
                PipelineItem::Close => proposal.commands.push(Command::ClosePipeline { pipeline }),
            }
        }
        if !proposal.commands.is_empty() {
            (self.taken, self.urgent) = (self.taken + 1, false);
            self.receipts_in_flight.append(&mut self.receipts);
        }
        (self.taken, proposal)
    }

    /// Pipelines take turns, so that a busy publisher cannot keep a quiet one waiting.
    fn next_item(&mut self) -> Option<(PipelineId, PipelineItem)> {
        let mut pipeline = self.turns.pop_front()?;
        while !self.blocking_queues.is_empty()
            && self.items.get(&pipeline)?.front().is_some_and(|item| self.has_to_wait(item))
        {
            self.blocked_pipelines.push(pipeline);
            pipeline = self.turns.pop_front()?;
        }
        let items = self.items.get_mut(&pipeline)?;
        let item = items.pop_front()?;
        if items.is_empty() {
            self.items.remove(&pipeline);
        } else {
            self.turns.push_back(pipeline);
        }
        Some((pipeline, item))
    }

    fn has_to_wait(&self, item: &PipelineItem) -> bool {
        let PipelineItem::Enqueue { command, nonblocking_queues: Some(nonblocking_queues), .. } = item else {
            return false;
        };
        let Command::Enqueue { routes, .. } = &**command else { return false };
        routes
            .iter()
            .any(|route| self.blocking_queues.contains(&route.queue) && !nonblocking_queues.contains(&route.queue))
    }
}

fn send_receipts(receipts: &mut BTreeMap<PipelineId, u64>, events: &mut Vec<(PipelineId, Event)>) {
    events.extend(mem::take(receipts).into_iter().map(|(pipeline, through)| (pipeline, Event::Committed { through })));
}
