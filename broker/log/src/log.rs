use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use moorline_model::{Bodies, ClusterVersion, EntryIndex, GroupId};
use parking_lot::Mutex;

use crate::error::{LogError, Result};
use crate::folder::{Folder, Random, unpredictable};
use crate::format::{LiveSet, Record};
use crate::maintenance::Maintenance;
use crate::query::{self, BatchWith, LatestSnapshot, Query, WholeEntry};
use crate::recovery::recover;
use crate::state::{Phase, Shared};
use crate::view::View;
use crate::writer::Writer;
use crate::{Config, Disk, Import, Salvage, Status};

thread_local! {
    static ON_LOG_THREAD: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub index: EntryIndex,
    pub head: Bytes,
    /// Body ordinals count on through the batches.
    pub batches: Vec<Bodies>,
}

impl Entry {
    /// The batch that holds `ordinal`, and its first ordinal.
    pub(crate) fn find(&self, ordinal: u32) -> Option<(u32, &Bodies)> {
        let mut first = 0;
        for bodies in &self.batches {
            if ordinal - first < bodies.len() {
                return Some((first, bodies));
            }
            first += bodies.len();
        }
        None
    }
}

/// Called once a change, and every change before it, is durable. Callbacks run in order on the writer's thread, with no
/// lock held, so they should be quick. After `close`, they run at once on the caller's thread.
pub type OnSynced = Box<dyn FnOnce(Result<()>) + Send>;

/// A group's state, unsynced changes included.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupLog {
    pub vote: Option<Bytes>,
    /// The last purged index, and the log id that came with it.
    pub purged: Option<(EntryIndex, Bytes)>,
    /// The last unpurged entry, if there is one.
    pub last: Option<EntryIndex>,
}

/// A handle to the log. Changes never wait for the disk, are readable at once, and become durable in the order of the
/// calls, each whole or not at all. The caller bounds how much it leaves unsynced.
///
/// A body is kept while its entry is unpurged, or the group's latest durable snapshot lists it as live.
#[derive(Clone)]
pub struct Log(Arc<Owner>);

/// Closes the log when the last handle goes.
struct Owner {
    shared: Arc<Shared>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Log {
    /// Recovers the log on `disk`, or begins one.
    pub fn open(disk: impl Disk, config: Config) -> Result<Self> {
        let path = disk.path().to_owned();
        let (log, writer, maintenance) = Self::without_threads(disk, &config, unpredictable())?;
        let spawn = |name: &str, run: Box<dyn FnOnce() + Send>| {
            let thread = thread::Builder::new().name(name.into()).spawn(|| {
                ON_LOG_THREAD.set(true);
                run();
            });
            log.0.threads.lock().push(thread.map_err(|cause| LogError::io("start a thread for", &path, cause))?);
            Ok(())
        };
        spawn("log-writer", Box::new(|| writer.run()))?;
        spawn("log-maintenance", Box::new(|| maintenance.run()))?;
        Ok(log)
    }

    pub(crate) fn without_threads(
        disk: impl Disk,
        config: &Config,
        random: Random,
    ) -> Result<(Self, Writer, Maintenance)> {
        let folder = Folder::new(disk, random);
        let index = recover(&folder)?;
        let shared = Arc::new(Shared::new(folder, index, config)?);
        let (writer, maintenance) = (Writer::new(shared.clone())?, Maintenance::new(shared.clone(), config));
        Ok((Self(Arc::new(Owner { shared, threads: Mutex::default() })), writer, maintenance))
    }

    /// A random number that was made with the folder and stays with it.
    pub fn node_id(&self) -> u64 {
        self.0.shared.state.lock().index.node_id
    }

    /// The cluster version that it takes to read the folder, unsynced changes included.
    pub fn version(&self) -> ClusterVersion {
        self.0.shared.state.lock().version
    }

    /// Makes brokers that cannot run `version` refuse the folder, before any later change is written. The version never
    /// falls.
    pub fn require_version(&self, version: ClusterVersion) {
        let mut state = self.0.shared.state.lock();
        state.version = state.version.max(version);
    }

    pub fn groups(&self) -> Vec<GroupId> {
        let state = self.0.shared.state.lock();
        let groups: BTreeSet<_> = state.index.groups.keys().chain(state.unsynced.keys()).copied().collect();
        groups.into_iter().filter(|&group| state.view(group).exists()).collect()
    }

    pub fn group(&self, group: GroupId) -> GroupLog {
        let state = self.0.shared.state.lock();
        let view = state.view(group);
        GroupLog { vote: view.vote().cloned(), purged: view.purged().cloned(), last: view.last().map(EntryIndex) }
    }

    /// Indexes must rise, and lie above the last entry and the last purged one.
    pub fn append(&self, group: GroupId, entries: Vec<Entry>, done: OnSynced) {
        _ = self.try_append(group, entries, done);
    }

    /// As [`Log::append`], but a refusal is also returned at once. After `Ok` the entries can be read.
    pub fn try_append(&self, group: GroupId, entries: Vec<Entry>, done: OnSynced) -> Result<()> {
        self.0.shared.submit(group, done, |view| {
            let mut lowest = view.last().map_or(view.first_unpurged(), |last| last + 1);
            let record = |entry: Entry| {
                let index = entry.index;
                if !(lowest..u64::MAX).contains(&index.0) {
                    return Err(LogError::Refused(format!("group {group} needs entry {lowest} or later, not {index}")));
                }
                lowest = index.0 + 1;
                Ok(Record::Entry { group, entry })
            };
            entries.into_iter().map(record).collect()
        })
    }

    pub fn save_vote(&self, group: GroupId, vote: Bytes, done: OnSynced) {
        self.submit(group, done, |_| Ok(vec![Record::Vote { group, vote }]));
    }

    /// Removes the unpurged entries after `keep`, or all of them.
    pub fn truncate_after(&self, group: GroupId, keep: Option<EntryIndex>, done: OnSynced) {
        let from = keep.map_or(0, |keep| keep.0.saturating_add(1));
        self.submit(group, done, |view| Ok(vec![Record::Truncate { group, from: from.max(view.first_unpurged()) }]));
    }

    /// Removes the entries up to `through`, which may lie beyond the last. A purge never goes backwards.
    /// Save the snapshot that lists their live bodies first.
    pub fn purge(&self, group: GroupId, through: EntryIndex, log_id: Bytes, done: OnSynced) {
        self.submit(group, done, |view| match view.purged() {
            Some((purged, _)) if *purged > through => Ok(Vec::new()),
            _ => Ok(vec![Record::Purge { group, through, log_id }]),
        });
    }

    /// Replaces the group's snapshot. `live` cannot bring back a body that is no longer kept.
    pub fn save_snapshot(&self, group: GroupId, data: Bytes, live: LiveSet, done: OnSynced) {
        let (live, is_packed) = (Arc::new(live), !self.version().is_first());
        self.submit(group, done, |view| {
            let lineage = view.lineage().unwrap_or_else(&self.0.shared.folder.random);
            Ok(vec![Record::Snapshot { group, lineage, live, is_packed, data, import: None }])
        });
    }

    /// Begins to receive another member's snapshot, with its bodies.
    pub fn begin_import(&self, group: GroupId) -> Import {
        Import::begin(self.0.shared.clone(), group, false)
    }

    /// As [`Log::begin_import`], for a snapshot that follows from the group's own. See [`Import::first_entry`].
    pub fn begin_incremental_import(&self, group: GroupId) -> Import {
        Import::begin(self.0.shared.clone(), group, true)
    }

    /// Forgets the group's vote, entries, snapshot and bodies. The id may be used again at once.
    pub fn remove_group(&self, group: GroupId, done: OnSynced) {
        _ = self.0.shared.remove_group(group, done);
    }

    /// The latest snapshot's data. May block on the disk.
    pub fn snapshot(&self, group: GroupId) -> Result<Option<Bytes>> {
        Ok(self.read(&LatestSnapshot(group))?.map(|(data, _)| data))
    }

    /// The latest snapshot's data, and the bodies that it lists. They are kept only until a later snapshot stops
    /// listing them. May block on the disk.
    pub fn snapshot_with_live(&self, group: GroupId) -> Result<Option<(Bytes, Arc<LiveSet>)>> {
        self.read(&LatestSnapshot(group))
    }

    /// The bodies that the latest durable snapshot lists.
    pub fn live(&self, group: GroupId) -> Arc<LiveSet> {
        self.0.shared.state.lock().index.groups.get(&group).map(|group| group.live().clone()).unwrap_or_default()
    }

    /// About what those take, from this entry on.
    pub fn live_bytes_from(&self, group: GroupId, first: EntryIndex) -> u64 {
        self.0.shared.state.lock().index.groups.get(&group).map_or(0, |group| group.live_bytes_from(first.0))
    }

    /// An unpurged entry, if it is in memory.
    pub fn cached_entry(&self, group: GroupId, index: EntryIndex) -> Option<Entry> {
        WholeEntry(group, index).look_up(&self.0.shared.state.lock()).known()
    }

    /// An unpurged entry. May block on the disk, and then reads ahead.
    pub fn entry(&self, group: GroupId, index: EntryIndex) -> Result<Option<Entry>> {
        self.read(&WholeEntry(group, index))
    }

    /// As [`Log::bodies`], if the batch is in memory.
    pub fn cached_bodies(&self, group: GroupId, index: EntryIndex, ordinal: u32) -> Option<(u32, Bodies)> {
        BatchWith(group, index, ordinal).look_up(&self.0.shared.state.lock()).known()
    }

    /// The batch that holds a body, and the batch's first ordinal. Copying forward leaves smaller batches than were
    /// appended. A body that need not be kept may or may not be found. May block on the disk, and then reads ahead.
    pub fn bodies(&self, group: GroupId, index: EntryIndex, ordinal: u32) -> Result<Option<(u32, Bodies)>> {
        self.read(&BatchWith(group, index, ordinal))
    }

    /// The size of the sealed segments that hold unpurged entries of the group. None of them can be reclaimed until the
    /// group purges, however little of them it wrote.
    pub fn pinned_bytes(&self, group: GroupId) -> u64 {
        let index = &self.0.shared.state.lock().index;
        let usage = index.groups.get(&group).into_iter().flat_map(|group| group.usage());
        let pinned = usage.filter(|(_, usage)| usage.unpurged_bytes > 0).filter_map(|(id, _)| index.sealed.get(&id));
        pinned.map(|sealed| sealed.summary.end()).sum()
    }

    /// Whether the folder also has the files of a damaged log.
    pub fn has_set_aside(&self) -> Result<bool> {
        self.0.shared.folder.disk()?.has_set_aside()
    }

    /// Blocks on the disk.
    pub fn discard_set_aside(&self) -> Result<()> {
        self.0.shared.folder.disk()?.discard_set_aside()?;
        self.0.shared.measure_space()
    }

    pub fn status(&self) -> Status {
        *self.0.shared.status.lock()
    }

    /// Calls `handler` when a write or a sync fails, or a read or the scrub finds damage; at once if that has happened.
    /// From then on every change fails.
    pub fn on_failure(&self, handler: impl FnOnce(LogError) + Send + 'static) {
        let mut state = self.0.shared.state.lock();
        let Some(failure) = state.failure.clone() else { return state.on_failure.push(Box::new(handler)) };
        drop(state);
        handler(failure);
    }

    /// Syncs the changes made so far, ends the log's threads and gives up the folder.
    pub fn close(&self) {
        self.0.close();
    }

    fn submit(&self, group: GroupId, done: OnSynced, prepare: impl FnOnce(View) -> Result<Vec<Record>>) {
        // A refusal is reported through `done`.
        _ = self.0.shared.submit(group, done, prepare);
    }

    fn read<Q: Query>(&self, query: &Q) -> Result<Option<Q::Answer>> {
        query::read(&self.0.shared, query).inspect_err(|error| self.0.shared.fail(error))
    }
}

impl Owner {
    fn close(&self) {
        let mut state = self.shared.state.lock();
        if state.phase == Phase::Open {
            state.phase = Phase::Closing;
        }
        drop(state);
        self.shared.wake_writer.notify_one();
        self.shared.wake_maintenance.notify_one();

        // A callback that closes the log cannot wait for its own thread. The folder is then unlocked when the threads
        // end.
        if ON_LOG_THREAD.get() {
            return;
        }
        // The lock stays held, so that a second caller also returns only once the log is closed.
        let mut threads = self.threads.lock();
        for thread in threads.drain(..) {
            if thread.join().is_err() {
                tracing::error!("a thread of the log panicked");
            }
        }
        self.shared.folder.close();
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.close();
    }
}
