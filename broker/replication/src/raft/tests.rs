//! What a member refuses, and what it stores.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use moorline_log::{Config, Disk, Log, SimulatedDisk};
use moorline_model::admin::Refusal;
use moorline_model::{Bodies, ClusterVersion, EntryIndex, GroupId, NodeId, Pod};
use openraft::raft::AppendEntriesRequest;
use openraft::storage::{IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::EntryOf;
use openraft::{EntryPayload, LogId, RaftLogReader, StorageError, Vote};

use super::format::encode;
use super::log_store::LogStore;
use super::machine::{Machine, StateMachine};
use super::member::{LogSizes, Member, Term};
use super::wire::{RaftAnswer, RaftCall};
use super::*;
use crate::rpc::Peers;

const GROUP: GroupId = GroupId(0);
const LEADER: Term = Term { term: 1, node_id: 2 };

fn store() -> LogStore {
    LogStore::new(Log::open(SimulatedDisk::default(), Config::default()).unwrap(), GROUP)
}

fn blank(index: u64) -> EntryOf<Types> {
    openraft::Entry { log_id: LogId::new(LEADER, index), payload: EntryPayload::Blank }
}

fn of_version(index: u64, version: ClusterVersion) -> EntryOf<Types> {
    let payload = Payload { commands: encode(version, &[(); 0]), batches: Vec::new() };
    openraft::Entry { payload: EntryPayload::Normal(payload), ..blank(index) }
}

/// A follower that has only its first entry.
async fn follower() -> Arc<Member> {
    let (store, sizes) = (store(), LogSizes { snapshot_after_bytes: 1 << 20, retained_log_bytes: 1 << 20 });
    Member::found(&store.log, GROUP, &BTreeSet::from([1, 2])).await.unwrap();
    let pod = Pod { node: NodeId(0), raft_id: 1, name: String::new(), incarnation: 1 };
    let peers = Arc::new(Peers::new(pod, &[], None, None, Default::default()));
    Member::start(store, 1, Arc::<Recorder>::default(), peers, sizes).await.unwrap()
}

async fn append(member: &Member, entries: Vec<EntryOf<Types>>) -> Result<(), String> {
    let (vote, prev_log_id) =
        (Vote { leader_id: LEADER, committed: true }, Some(LogId::new(Term { term: 0, node_id: 0 }, 0)));
    let call = RaftCall::append(AppendEntriesRequest { vote, prev_log_id, entries, leader_commit: None });
    let answer = member.answer(call).await.map_err(|error| error.to_string())?;
    assert!(matches!(answer, RaftAnswer::Appended));
    Ok(())
}

#[tokio::test]
async fn a_hole_in_the_log_is_an_error_to_every_reader() {
    let mut store = store();
    let entries = [0, 1, 3].map(|index| format::encode_entry(blank(index))).into();
    store.synced(|log, group, done| log.append(group, entries, done)).await.unwrap();
    for read in [
        store.try_get_log_entries(..).await,
        store.try_get_log_entries(2..).await,
        store.limited_get_log_entries(1, 4).await,
        store.clone().entries_stream(..).await.try_collect().await,
    ] {
        assert!(read.unwrap_err().to_string().contains("has a hole at entry 2"));
    }
    assert_eq!(store.try_get_log_entries(..2).await.unwrap().len(), 2);
    assert_eq!(store.try_get_log_entries(3..9).await.unwrap().len(), 1);
}

#[tokio::test]
async fn an_append_that_the_log_refuses_fails_at_once() {
    let mut store = store();
    store.append([blank(0)], IOFlushed::noop()).await.unwrap();
    assert!(store.append([blank(0)], IOFlushed::noop()).await.unwrap_err().to_string().contains("needs entry 1"));
}

#[derive(Default)]
struct Recorder(Mutex<Vec<u64>>);

impl Machine for Recorder {
    fn apply(&self, index: EntryIndex, _: Term, payload: &Payload) -> io::Result<Vec<Refusal>> {
        decode::<[(); 0]>(&payload.commands)?;
        self.0.lock().push(index.0);
        Ok(Vec::new())
    }

    fn capture(&self) -> Encoder {
        Box::new(Default::default)
    }

    fn restore(&self, _: &[u8]) -> io::Result<()> {
        Ok(())
    }

    fn footprint_bytes(&self) -> u64 {
        0
    }
}

#[tokio::test]
async fn a_long_log_is_applied_whole_though_raft_is_given_no_payload_to_hold() {
    let (mut store, recorder) = (store(), Arc::<Recorder>::default());
    let has_commands = |index: &u64| !index.is_multiple_of(3);
    let entry = |index| if has_commands(&index) { of_version(index, ClusterVersion::FIRST) } else { blank(index) };
    store.append((0..5000).map(entry), IOFlushed::noop()).await.unwrap();
    let mut machine = StateMachine::new(store.clone(), recorder.clone());
    // The entries that are named one by one begin with a blank one in the first range.
    for range in [0..2023, 2023..2024, 2024..5000] {
        let held: Vec<_> = store.entries_stream(range).await.try_collect().await.unwrap();
        assert!(held.len() <= 1025);
        assert!(held.iter().all(|it| !matches!(&it.payload, EntryPayload::Normal(payload) if payload.bytes() > 0)));
        machine.apply(stream::iter(held).map(|entry| Ok((entry, None)))).await.unwrap();
    }
    assert_eq!(*recorder.0.lock(), Vec::from_iter((0..5000).filter(has_commands)));
}

#[tokio::test]
async fn a_follower_stores_no_entries_with_a_hole() {
    let member = follower().await;
    assert!(append(&member, vec![blank(2)]).await.unwrap_err().contains("a hole at 1"));
    assert!(append(&member, vec![blank(1), blank(3)]).await.unwrap_err().contains("a hole at 2"));
    assert_eq!(member.store.log.group(GROUP).last.unwrap().0, 0);
    assert_eq!(append(&member, vec![blank(1), blank(2)]).await, Ok(()));
}

#[tokio::test]
async fn a_folder_needs_the_version_of_its_newest_entry_whether_or_not_that_is_committed() {
    let member = follower().await;
    append(&member, vec![of_version(1, ClusterVersion::FIRST)]).await.unwrap();
    assert_eq!(member.store.log.version(), ClusterVersion::FIRST);
    append(&member, vec![blank(1), of_version(2, ClusterVersion::NEWEST)]).await.unwrap();
    assert_eq!((member.store.log.version(), member.applied()), (ClusterVersion::NEWEST, 0));
}

#[tokio::test]
async fn a_member_that_catches_up_keeps_its_segments_small_enough_to_compact() {
    const SEGMENT_BYTES: u64 = 1 << 20;
    const BODY_BYTES: u64 = SEGMENT_BYTES / 3;
    let (disk, config) = (SimulatedDisk::default(), Config { segment_bytes: SEGMENT_BYTES, ..Config::default() });
    let mut store = LogStore::new(Log::open(disk.clone(), config).unwrap(), GROUP);
    let batches = vec![Bodies::from_iter([vec![1; BODY_BYTES as usize]])];
    let payload = EntryPayload::Normal(Payload { commands: encode(ClusterVersion::FIRST, &0), batches });
    let entries = (0..12).map(|index| EntryOf::<Types> { payload: payload.clone(), ..blank(index) });
    store.append(entries, IOFlushed::noop()).await.unwrap();
    store.synced(|log, group, done| log.append(group, Vec::new(), done)).await.unwrap();

    let segments = disk.list().unwrap().into_iter().filter(|name| name.ends_with(".segment"));
    let sizes = Vec::from_iter(segments.map(|name| disk.open(&name).unwrap().size().unwrap()));
    assert!(sizes.iter().sum::<u64>() > 12 * BODY_BYTES, "{sizes:?}");
    assert!(sizes.iter().all(|&size| size < SEGMENT_BYTES + BODY_BYTES), "{sizes:?}");
}

struct FreshStores;

impl StoreBuilder<Types, LogStore, StateMachine> for FreshStores {
    async fn build(&self) -> Result<((), LogStore, StateMachine), StorageError<Types>> {
        let mut store = LogStore::new(
            Log::open(SimulatedDisk::default(), Config { segment_bytes: 4096, ..Config::default() }).unwrap(),
            GroupId(0),
        );
        store.may_begin_late = true;
        Ok(((), store.clone(), StateMachine::new(store, Arc::<Recorder>::default())))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_log_passes_openrafts_storage_suite() {
    Suite::test_all(FreshStores).await.unwrap();
}
