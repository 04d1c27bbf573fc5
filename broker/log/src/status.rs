use std::time::Duration;

use moorline_model::metrics::Latencies;

use crate::Volume;
use crate::limits::{RESERVE_BYTES, VOLUME_PARTS};

#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// What the segments and their spares take now.
    pub disk_bytes: u64,
    /// All that was written to segments since the log was opened.
    pub written_bytes: u64,
    pub space: Space,
    /// How much more may be written before only the reserve is left.
    pub room_bytes: u64,
    /// How many batches were synced since the log was opened, and how long the syncs took together.
    pub syncs: u64,
    pub sync_time: Duration,
    pub sync_latencies: Latencies,
}

/// How close the volume is to full. The log itself refuses nothing, since draining needs writes too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Space {
    #[default]
    Plenty,
    /// Publishers should get no more credit.
    Low,
    /// Only the reserve is left. New messages should be rejected.
    Critical,
}

impl Space {
    /// The level, and the room that is left above the reserve. Snapshots count twice, since a new one is written before
    /// the old one goes, and one may have to be copied forward.
    pub(crate) fn of(volume: Volume, snapshot_bytes: u64) -> (Self, u64) {
        let reserve = (volume.total_bytes / VOLUME_PARTS).clamp(*RESERVE_BYTES.start(), *RESERVE_BYTES.end());
        match volume.free_bytes.saturating_sub(2 * snapshot_bytes).checked_sub(reserve) {
            None => (Self::Critical, 0),
            Some(room) if room < reserve => (Self::Low, room),
            Some(room) => (Self::Plenty, room),
        }
    }
}
