//! One group's part of the shared log, as openraft wants to see it.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use moorline_log::{Entry, Log, LogError, OnSynced};
use moorline_model::{EntryIndex, GroupId};
use moorline_runtime::blocking;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{EntryPayload, LogId, LogState, RaftLogReader};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::election::ElectionPause;
use super::{Payload, Term, Types, format};
use crate::limits::APPEND_BYTES;

/// How many of the last entries to apply are named one by one, so that Raft can answer those who proposed them. Far
/// fewer proposals are ever under way. One entry stands for all that come before.
const OUTLINED_ENTRIES: u64 = 1024;

#[derive(Clone)]
pub struct LogStore {
    pub(super) log: Log,
    pub(super) group: GroupId,
    pub(super) election_pause: ElectionPause,
    /// Openraft's storage suite makes logs that lack their first entries.
    #[cfg(test)]
    pub may_begin_late: bool,
}

impl LogStore {
    pub fn new(log: Log, group: GroupId) -> Self {
        Self {
            log,
            group,
            election_pause: ElectionPause::default(),
            #[cfg(test)]
            may_begin_late: false,
        }
    }

    /// Starts a change and waits for its sync.
    pub async fn synced(&self, change: impl FnOnce(&Log, GroupId, OnSynced)) -> io::Result<()> {
        let (sender, receiver) = oneshot::channel();
        change(&self.log, self.group, Box::new(|result| drop(sender.send(result))));
        receiver.await.map_err(io::Error::other)?.map_err(io::Error::other)
    }

    pub(super) async fn blocking<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Log, GroupId) -> Result<T, LogError> + Send + 'static,
    ) -> io::Result<T> {
        let (log, group) = (self.log.clone(), self.group);
        blocking(move || read(&log, group)).await.map_err(io::Error::other)
    }

    /// The part of `range` that lies between the purged and the unwritten.
    fn held(&self, range: impl RangeBounds<u64>) -> Range<u64> {
        let state = self.log.group(self.group);
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        start.max(state.purged.map_or(0, |(index, _)| index.0 + 1))..end.min(state.last.map_or(0, |last| last.0 + 1))
    }

    /// Reads consecutive entries until they come to about `most_bytes`.
    pub(super) async fn read(
        &self,
        indexes: impl RangeBounds<u64>,
        most_bytes: usize,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let mut indexes = self.held(indexes);
        let cached = |index| self.log.cached_entry(self.group, index).map(Some).ok_or(());
        let mut found = first_entries(indexes.clone(), most_bytes, cached).ok();
        loop {
            let (entries, missing) = match found.take() {
                Some(found) => found,
                None => {
                    let indexes = indexes.clone();
                    self.blocking(move |log, group| first_entries(indexes, most_bytes, |index| log.entry(group, index)))
                        .await?
                }
            };
            let Some(missing) = missing else { return entries.into_iter().map(format::decode_entry).collect() };
            #[cfg(test)]
            if self.may_begin_late && entries.is_empty() {
                indexes.start += 1;
                continue;
            }
            // A purge or a truncation may have overtaken the read, and a truncated entry may have been replaced.
            indexes = self.held(indexes);
            let is_absent = move |log: &Log, group| Ok(log.entry(group, EntryIndex(missing))?.is_none());
            if indexes.contains(&missing) && self.blocking(is_absent).await? && self.held(..).contains(&missing) {
                return Err(self.hole_at(missing));
            }
        }
    }

    /// Names the entries to apply without holding their payloads, which the state machine reads as it goes. Raft
    /// collects all that it is about to apply, and after a restart that is the whole log since the snapshot.
    async fn outline(&self, indexes: Range<u64>) -> io::Result<Vec<EntryOf<Types>>> {
        let unread = |log_id| EntryOf::<Types> { log_id, payload: EntryPayload::Normal(Payload::UNREAD) };
        let mut next = indexes.start.max(indexes.end.saturating_sub(OUTLINED_ENTRIES));
        let earlier = (next > indexes.start).then(|| unread(LogId::new(Term { term: 0, node_id: 0 }, next - 1)));
        let mut outline = Vec::from_iter(earlier);
        while next < indexes.end {
            let entries = self.read(next..indexes.end, APPEND_BYTES).await?;
            next = entries.last().ok_or_else(|| self.hole_at(next))?.log_id.index + 1;
            outline.extend(entries.into_iter().map(|entry| match entry.payload {
                EntryPayload::Normal(_) => unread(entry.log_id),
                _ => entry,
            }));
        }
        Ok(outline)
    }

    pub(super) fn hole_at(&self, index: u64) -> io::Error {
        let group = self.group;
        io::Error::other(format!(
            "the log of group {group} has a hole at entry {index}; `moorline inspect` says what is lost"
        ))
    }

    /// Call it before commands or a state are stored, so that a broker which cannot read them never opens the folder.
    pub(super) fn require_version_of(&self, encoded: &[u8]) -> io::Result<()> {
        format::version_of(encoded).map(|version| self.log.require_version(version))
    }

    pub(super) fn vote(&self) -> io::Result<Option<VoteOf<Types>>> {
        self.log.group(self.group).vote.as_deref().map(format::decode_vote).transpose()
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        self.read(range, usize::MAX).await
    }

    /// What one call to a follower carries.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<EntryOf<Types>>> {
        self.read(start..end, APPEND_BYTES).await
    }

    /// Raft calls this only for entries to apply.
    async fn entries_stream<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<EntryOf<Types>>> + Send {
        let outline = self.outline(self.held(range)).await;
        stream::iter([outline]).map_ok(|entries| stream::iter(entries).map(Ok)).try_flatten()
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        self.vote()
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let state = self.log.group(self.group);
        let last_purged_log_id = state.purged.map(|(_, id)| format::decode_log_id(&id)).transpose()?;
        let last_log_id = match state.last {
            Some(EntryIndex(last)) => self.read(last..=last, usize::MAX).await?.pop().map(|entry| entry.log_id),
            None => last_purged_log_id,
        };
        Ok(LogState { last_purged_log_id, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    /// Raft does nothing else meanwhile, so a wait here also holds up heartbeats.
    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        // The term and the candidate are synced already, and only the fact that it has won is not. Waiting for that on
        // a slow disk would cost the new leader its lease. `Member::start` makes up for a crash that loses it.
        if self.vote()?.is_some_and(|stored| stored.leader_id == vote.leader_id) {
            self.log.save_vote(self.group, format::encode_vote(vote), Box::new(drop));
            return Ok(());
        }
        let asked = Instant::now();
        self.synced(|log, group, done| log.save_vote(group, format::encode_vote(vote), done)).await?;
        self.election_pause.note_vote(asked, Instant::now());
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
        I::IntoIter: Send,
    {
        let done = Box::new(|result: Result<(), LogError>| callback.io_completed(result.map_err(io::Error::other)));
        let encode = |entry: EntryOf<Types>| {
            if let EntryPayload::Normal(payload) = &entry.payload {
                self.require_version_of(&payload.commands)?;
            }
            Ok(format::encode_entry(entry))
        };
        let mut entries = entries.into_iter().map(encode).collect::<io::Result<Vec<_>>>()?;
        // Each entry is a change of its own, so that a segment can end between two. The log syncs in order.
        let last = entries.split_off(entries.len().saturating_sub(1));
        for entry in entries {
            self.log.try_append(self.group, vec![entry], Box::new(drop)).map_err(io::Error::other)?;
        }
        // After `Ok` Raft may apply these indexes before it hears from `done`.
        self.log.try_append(self.group, last, done).map_err(io::Error::other)
    }

    async fn truncate_after(&mut self, keep: Option<LogIdOf<Types>>) -> io::Result<()> {
        // The log syncs in order, so whatever is acknowledged next is synced after this, and nothing has to wait here.
        self.log.truncate_after(self.group, keep.map(|id| EntryIndex(id.index)), Box::new(drop));
        Ok(())
    }

    async fn purge(&mut self, through: LogIdOf<Types>) -> io::Result<()> {
        // A purge that is lost only leaves entries behind, and the log reports its own failures, so nothing waits.
        self.log.purge(self.group, EntryIndex(through.index), format::encode_log_id(&through), Box::new(drop));
        Ok(())
    }
}

/// Reads entries until they come to about `most_bytes`, or one is missing. Also returns the index of that one.
fn first_entries<E>(
    indexes: Range<u64>,
    most_bytes: usize,
    read: impl Fn(EntryIndex) -> Result<Option<Entry>, E>,
) -> Result<(Vec<Entry>, Option<u64>), E> {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for index in indexes {
        let Some(entry) = read(EntryIndex(index))? else { return Ok((entries, Some(index))) };
        bytes += entry.head.len() + entry.batches.iter().map(|batch| batch.data().len()).sum::<usize>();
        entries.push(entry);
        if bytes >= most_bytes {
            break;
        }
    }
    Ok((entries, None))
}
