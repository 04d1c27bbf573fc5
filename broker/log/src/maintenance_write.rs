//! The writes that the maintenance thread asks the writer to make.

use moorline_model::GroupId;

use crate::format::{Place, Record, SegmentId};
use crate::index::Index;

pub enum MaintenanceWrite {
    Release(Vec<SegmentId>),
    Roll(SegmentId),
    /// Records to write anew. They were chosen by the group's snapshot at `snapshot`.
    CopyForward {
        group: GroupId,
        snapshot: Place,
        records: Vec<Record>,
    },
    /// The record that adopts what was added to a cold segment, which is synced.
    Adopt(Record),
    /// An empty batch, whose header records that the one before it was synced.
    SyncMarker,
}

impl MaintenanceWrite {
    pub fn into_records(self, index: &Index) -> Vec<Record> {
        let current = |group| index.groups.get(&group).and_then(|group| group.metadata.snapshot);
        match self {
            Self::Release(segments) => segments.into_iter().map(|segment| Record::Release { segment }).collect(),
            Self::Adopt(record) => vec![record],
            // A copy of an old snapshot must not follow a newer one.
            Self::CopyForward { group, snapshot, records } if current(group) == Some(snapshot) => records,
            Self::CopyForward { .. } | Self::Roll(_) | Self::SyncMarker => Vec::new(),
        }
    }
}
