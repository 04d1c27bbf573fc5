use moorline_model::ClusterVersion;

use super::{Index, Segment, Usage};

/// A copy of what is needed of each segment, so that reclaiming is planned without the lock.
pub struct Survey {
    pub version: ClusterVersion,
    pub active: (Segment, Usage),
    /// In the order of their ids.
    pub sealed: Vec<(Segment, Usage)>,
}

impl Survey {
    pub fn of(index: &Index) -> Self {
        let mut segments = Vec::with_capacity(index.sealed.len() + 1);
        segments.extend(index.segments_from(0).map(|segment| (segment, Usage::default())));
        let mut next = 0;
        for (id, usage) in index.usage() {
            // A large group's segments mostly follow each other, which saves the search.
            if segments.get(next).is_none_or(|(segment, _)| segment.id != id) {
                next = segments.partition_point(|(segment, _)| segment.id < id);
            }
            segments[next].1 += usage;
            next += 1;
        }
        let active = segments.pop().expect("there is an active segment");
        Self { version: index.version, active, sealed: segments }
    }
}
