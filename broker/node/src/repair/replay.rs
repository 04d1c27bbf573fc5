//! Works a group's state out from its latest intact snapshot and the intact entries after that.
//!
//! Commands name messages by their number in the queue. A lost entry may have added some, and then every later number
//! is off: obeying an acknowledgement would remove the wrong message. So after a gap, commands count only for the
//! messages from before it, and every later message is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;

use moorline_log::rescue::{ScannedGroup, ScannedLog};
use moorline_metadata::{Topology, TopologyCommand};
use moorline_model::{EntryIndex, GroupId, Limits, Paused, QueueId};
use moorline_queue::{Command, GroupState, Head, QueueSection, QueueSettings, Seq};
use moorline_replication::offline::{Content, read_entry, read_snapshot};
use moorline_replication::{Payload, decode};
use moorline_stream::{Compaction, ReaderCommand};

use super::RepairError;
use super::report::Gap;

pub(super) trait Replayable {
    fn restore(&mut self, state: &[u8]) -> io::Result<()>;
    /// Returns the entry's time, if it has one.
    fn apply(&mut self, index: EntryIndex, payload: &Payload) -> io::Result<Option<u64>>;
    fn note_gap(&mut self);
}

pub(super) struct Replayed<M> {
    pub machine: M,
    /// How many entries it stands for, the lost ones included.
    pub entries: u64,
    pub members: usize,
    pub gaps: Vec<Gap>,
}

impl<M: Replayable> Replayed<M> {
    pub fn of(remains: &ScannedLog, id: GroupId, group: &ScannedGroup, machine: M) -> Result<Self, RepairError> {
        let (mut replayed, mut unix_ms) = (Self { machine, entries: 0, members: 0, gaps: Vec::new() }, None);
        if let Some(data) = remains.snapshot(group)? {
            let (entries, members, state) = read_snapshot(&data)?;
            (replayed.entries, replayed.members) = (entries, members);
            replayed.machine.restore(&state)?;
        }
        for entry in remains.entries(group, replayed.entries) {
            let entry = entry?;
            let index = entry.index;
            replayed.skip_to(id, index.0, unix_ms);
            replayed.entries += 1;
            match read_entry(entry)? {
                Content::Blank => {}
                Content::Members(count) => replayed.members = count,
                Content::Commands(payload) => {
                    unix_ms = replayed.machine.apply(index, &payload)?;
                    replayed
                        .gaps
                        .last_mut()
                        .into_iter()
                        .for_each(|gap| gap.before_unix_ms = gap.before_unix_ms.or(unix_ms));
                }
            }
        }
        replayed.skip_to(id, group.known_entries, unix_ms);
        Ok(replayed)
    }

    fn skip_to(&mut self, group: GroupId, next: u64, after_unix_ms: Option<u64>) {
        if self.entries < next {
            self.machine.note_gap();
            let (entries, appears_to_hold) = (self.entries..=next - 1, Vec::new());
            self.gaps.push(Gap { group, entries, after_unix_ms, before_unix_ms: None, appears_to_hold });
            self.entries = next;
        }
    }
}

#[derive(Default)]
pub(super) struct TopologyReplay {
    pub topology: Topology,
    /// The highest that any data group has.
    pub last_queue: QueueId,
}

impl Replayable for TopologyReplay {
    fn restore(&mut self, state: &[u8]) -> io::Result<()> {
        self.topology = decode(state)?;
        Ok(())
    }

    fn apply(&mut self, _: EntryIndex, payload: &Payload) -> io::Result<Option<u64>> {
        let commands: Vec<TopologyCommand> = decode(&payload.commands)?;
        commands.into_iter().for_each(|command| drop(self.topology.apply(command)));
        Ok(None)
    }

    /// The gap may have allotted ids. Giving those again would hand one queue's messages to another.
    fn note_gap(&mut self) {
        self.topology.skip_ids_through(self.last_queue);
    }
}

#[derive(Default)]
pub(super) struct DataReplay {
    pub state: GroupState,
    /// Set at the first gap: for each queue section, the number from which numbers cannot be trusted.
    trusted: Option<BTreeMap<(QueueId, QueueSection), Seq>>,
    /// The queues for which something was passed over, so that any of their messages may be spent.
    unsettled: BTreeSet<QueueId>,
    /// A second gap may have settled anything.
    gaps: u32,
}

impl DataReplay {
    /// The messages that are numbered below this may have been settled, for all that the state says.
    pub fn doubts_below(&self, queue: QueueId, section: QueueSection) -> Seq {
        if self.gaps > 1 || self.unsettled.contains(&queue) { Seq::MAX } else { self.trusted_end(queue, section) }
    }

    fn trusted_end(&self, queue: QueueId, section: QueueSection) -> Seq {
        self.trusted.as_ref().and_then(|trusted| trusted.get(&(queue, section)).copied()).unwrap_or(0)
    }

    /// What can safely be done of a command that follows a gap.
    fn temper(&mut self, mut command: Command, tempered: &mut Vec<Command>) {
        match &mut command {
            Command::Configure { queues, .. } => {
                queues
                    .iter_mut()
                    .flat_map(|(_, settings)| settings)
                    .for_each(|settings| *settings = boundless(settings.clone()));
            }
            Command::Enqueue { routes, commit, .. } => {
                if let Some(commit) = commit.take() {
                    self.unsettled.extend(commit.settlements.iter().map(|(queue, ..)| *queue));
                    routes.retain(|_| !commit.must_fail);
                }
                self.make_missing(routes.iter().map(|route| route.queue), tempered);
            }
            Command::Restore { restore_batches, .. } => {
                self.make_missing(restore_batches.iter().map(|restore_batch| restore_batch.queue), tempered)
            }
            Command::Deliver { queue, messages }
            | Command::Settle { queue, messages }
            | Command::PushOut { queue, messages }
            | Command::Reject { queue, messages, .. }
            | Command::Return { queue, messages, .. } => self.clip(*queue, messages),
            Command::Forwarded { queue, before } => {
                self.unsettled.insert(*queue);
                *before = self.trusted_end(*queue, QueueSection::DeadLetters).min(*before);
            }
            Command::Purge { queue } | Command::PurgeMessages { queue } => {
                self.unsettled.insert(*queue);
                return;
            }
            // The next leader expires and wakes what is due.
            Command::Advance { .. } | Command::Trim { .. } => return,
            // The gap may have shifted later offsets, and later epochs. No reader may skip a message for that.
            Command::Reader { queue, command } => match command {
                ReaderCommand::Open { position, .. }
                | ReaderCommand::Create { position, .. }
                | ReaderCommand::Move { position, .. } => {
                    *position = self.trusted_end(*queue, QueueSection::Messages).min(*position);
                }
                ReaderCommand::Store { .. } | ReaderCommand::Overtaken { .. } => {
                    self.unsettled.insert(*queue);
                    return;
                }
                ReaderCommand::Delete { .. } => {}
            },
            // The entry's batch stays, and the runs that it was to replace do too.
            Command::Compact { compaction, .. } => *compaction = Compaction::default(),
            // A move names its messages in its reservation, and none that follows a gap is made.
            Command::FinishMove { .. } => {}
            Command::Tie { .. }
            | Command::ClosePipeline { .. }
            | Command::ForgetIncarnations { .. }
            | Command::RaiseVersion { .. } => {}
        }
        tempered.push(command);
    }

    /// The command that made a queue may be lost.
    fn make_missing(&self, queues: impl Iterator<Item = QueueId>, commands: &mut Vec<Command>) {
        let missing = queues.filter(|&queue| self.state.depth(queue).is_none());
        let queues: Vec<_> = missing.map(|queue| (queue, Some(QueueSettings::default()))).collect();
        if !queues.is_empty() {
            let versions = commands.iter().filter_map(|command| match command {
                Command::Configure { version, .. } => Some(*version),
                _ => None,
            });
            let version = versions.fold(self.state.topology_version(), u64::max);
            commands.push(Command::Configure { version, queues });
        }
    }

    fn clip(&mut self, queue: QueueId, messages: &mut Vec<Range<Seq>>) {
        let end = self.trusted_end(queue, QueueSection::Messages);
        if messages.iter().any(|range| range.end > end) {
            self.unsettled.insert(queue);
        }
        messages.iter_mut().for_each(|range| range.end = range.end.min(end));
        messages.retain(|range| !range.is_empty());
    }
}

/// A queue that keeps what was acknowledged seems fuller than it was, and would refuse what it had confirmed. The next
/// leader puts the real settings back.
fn boundless(settings: QueueSettings) -> QueueSettings {
    QueueSettings { limits: Limits::default(), paused: Paused::default(), ..settings }
}

impl Replayable for DataReplay {
    fn restore(&mut self, state: &[u8]) -> io::Result<()> {
        self.state = decode(state)?;
        Ok(())
    }

    fn apply(&mut self, index: EntryIndex, payload: &Payload) -> io::Result<Option<u64>> {
        let mut head: Head = decode(&payload.commands)?;
        if self.trusted.is_some() {
            for command in std::mem::take(&mut head.commands) {
                self.temper(command, &mut head.commands);
            }
        }
        self.state.apply(index, &head, &payload.batches, &mut Vec::new());
        Ok(Some(head.unix_ms))
    }

    fn note_gap(&mut self) {
        self.gaps += 1;
        if self.trusted.is_some() {
            return;
        }
        let shelves =
            self.state.settings().flat_map(|(id, _)| [(id, QueueSection::Messages), (id, QueueSection::DeadLetters)]);
        self.trusted =
            Some(shelves.map(|(id, section)| ((id, section), self.state.next_number(id, section))).collect());
        let queues = self.state.settings().map(|(id, settings)| (id, Some(boundless(settings)))).collect();
        let commands = vec![Command::Configure { version: self.state.topology_version(), queues }];
        self.state.apply(EntryIndex(0), &Head { unix_ms: 0, commands }, &[], &mut Vec::new());
        self.state.allow_gaps();
    }
}
