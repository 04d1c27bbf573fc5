//! One group's part of the shared log, as openraft wants to see it.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use moorline_log::{Entry, Log, LogError, OnSynced};
use moorline_model::{EntryIndex, GroupId};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use tokio::sync::oneshot;

use super::{Types, format};
use crate::limits::APPEND_BYTES;
use crate::runtime::blocking;

/// How many entries one trip to a blocking thread reads.
const READ_ENTRIES: u64 = 16;

#[derive(Clone)]
pub(crate) struct LogStore {
    pub(super) log: Log,
    pub(super) group: GroupId,
}

impl LogStore {
    pub fn new(log: Log, group: GroupId) -> Self {
        Self { log, group }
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
        let Self { log, group } = self.clone();
        blocking(move || read(&log, group)).await?.map_err(io::Error::other)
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

    async fn read(&self, indexes: Range<u64>) -> io::Result<Vec<EntryOf<Types>>> {
        let cached = indexes.clone().map(|index| self.log.cached_entry(self.group, EntryIndex(index))).collect();
        let entries: Vec<_> = match cached {
            Some(entries) => entries,
            None => {
                let read =
                    |log: &Log, group| indexes.filter_map(|i| log.entry(group, EntryIndex(i)).transpose()).collect();
                self.blocking(read).await?
            }
        };
        entries.into_iter().map(format::decode_entry).collect()
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        self.read(self.held(range)).await
    }

    /// What one call to a follower carries.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<EntryOf<Types>>> {
        let indexes = self.held(start..end);
        let entries = match first_entries(indexes.clone(), |index| {
            self.log.cached_entry(self.group, index).map(Some).ok_or(())
        }) {
            Ok(entries) => entries,
            Err(()) => self.blocking(|log, group| first_entries(indexes, |index| log.entry(group, index))).await?,
        };
        entries.into_iter().map(format::decode_entry).collect()
    }

    /// Reads a little at a time, so that replaying a long log takes little memory.
    async fn entries_stream<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<EntryOf<Types>>> + Send {
        let (store, Range { start, end }) = (&*self, self.held(range));
        stream::iter((start..end).step_by(READ_ENTRIES as usize))
            .then(move |first| store.read(first..end.min(first + READ_ENTRIES)))
            .map_ok(|entries| stream::iter(entries).map(Ok))
            .try_flatten()
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        self.log.group(self.group).vote.as_deref().map(format::decode_vote).transpose()
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let state = self.log.group(self.group);
        let last_purged_log_id = state.purged.map(|(_, id)| format::decode_log_id(&id)).transpose()?;
        let last_log_id = match state.last {
            Some(EntryIndex(last)) => self.read(last..last + 1).await?.pop().map(|entry| entry.log_id),
            None => last_purged_log_id,
        };
        Ok(LogState { last_purged_log_id, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.synced(|log, group, done| log.save_vote(group, format::encode_vote(vote), done)).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
        I::IntoIter: Send,
    {
        let done = Box::new(|result: Result<(), LogError>| callback.io_completed(result.map_err(io::Error::other)));
        self.log.append(self.group, entries.into_iter().map(format::encode_entry).collect(), done);
        Ok(())
    }

    async fn truncate_after(&mut self, keep: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.synced(|log, group, done| log.truncate_after(group, keep.map(|id| EntryIndex(id.index)), done)).await
    }

    async fn purge(&mut self, through: LogIdOf<Types>) -> io::Result<()> {
        // A purge that is lost only leaves entries behind, and the log reports its own failures, so nothing waits.
        self.log.purge(self.group, EntryIndex(through.index), format::encode_log_id(&through), Box::new(drop));
        Ok(())
    }
}

/// Reads entries until they come to about [`APPEND_BYTES`], or one is missing.
fn first_entries<E>(
    indexes: Range<u64>,
    read: impl Fn(EntryIndex) -> Result<Option<Entry>, E>,
) -> Result<Vec<Entry>, E> {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for index in indexes {
        let Some(entry) = read(EntryIndex(index))? else { break };
        bytes += entry.head.len() + entry.batches.iter().map(|batch| batch.data().len()).sum::<usize>();
        entries.push(entry);
        if bytes >= APPEND_BYTES {
            break;
        }
    }
    Ok(entries)
}
