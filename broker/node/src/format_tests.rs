//! What is stored for cluster version 1.

use std::path::Path;

use bytes::Bytes;
use moorline_log::rescue::ScannedLog;
use moorline_metadata::{Topology, TopologyCommand};
use moorline_model::{ClusterVersion, TOPOLOGY_GROUP};
use moorline_queue::{GroupState, Head};
use moorline_replication::offline::{Content, read_entry, read_snapshot};
use moorline_replication::{Payload, decode, encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

fn rewritten<T: Serialize + DeserializeOwned>(stored: &[u8]) -> Bytes {
    encode(ClusterVersion::FIRST, &decode::<T>(stored).unwrap())
}

/// A new field that is written before the cluster has risen would stop the last release, or make it diverge. If this
/// fails, skip that field while it has its default, and give it no other value before the rise.
#[test]
fn what_version_one_stored_is_written_again_byte_for_byte() {
    let (mut entries, mut snapshots) = (0, 0);
    for name in ["v1.last-everything", "v1-restored", "v1-repaired"] {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/data").join(name);
        let remains = ScannedLog::read(&folder, &mut |_, _| {}).unwrap();
        for (&id, group) in &remains.groups {
            let is_topology = id == TOPOLOGY_GROUP;
            if let Some(snapshot) = remains.snapshot(group).unwrap() {
                let (.., state) = read_snapshot(&snapshot).unwrap();
                let again = if is_topology { rewritten::<Topology>(&state) } else { rewritten::<GroupState>(&state) };
                assert_eq!(again, state, "group {id} of {folder:?}");
                snapshots += 1;
            }
            for entry in remains.entries(group, 0) {
                if let Content::Commands(Payload { commands, .. }) = read_entry(entry.unwrap()).unwrap() {
                    let rewrite = if is_topology { rewritten::<Vec<TopologyCommand>> } else { rewritten::<Head> };
                    assert_eq!(rewrite(&commands), commands, "group {id} of {folder:?}");
                    entries += 1;
                }
            }
        }
    }
    assert!(entries > 10 && snapshots >= 3, "only {entries} entries and {snapshots} snapshots were compared");
}
