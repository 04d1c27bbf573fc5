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
    /// The size of the reserve, and how much of it is left.
    pub reserve_bytes: u64,
    pub reserve_left_bytes: u64,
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
    /// Less than one more reserve is left.
    Low,
    /// Only the reserve is left. New messages should be rejected.
    Critical,
}

impl Status {
    /// Takes in a measurement that may have missed the last `unseen_bytes` written. Snapshots count twice, since a new
    /// one is written before the old one goes, and one may have to be copied forward.
    pub(crate) fn note_volume(&mut self, volume: Volume, snapshot_bytes: u64, unseen_bytes: u64) {
        let reserve = (volume.total_bytes / VOLUME_PARTS).clamp(*RESERVE_BYTES.start(), *RESERVE_BYTES.end());
        let free = volume.free_bytes.saturating_sub(2 * snapshot_bytes);
        self.space = match free.checked_sub(reserve) {
            None => Space::Critical,
            Some(room) if room < reserve => Space::Low,
            Some(_) => Space::Plenty,
        };
        (self.room_bytes, self.reserve_bytes) = (free.saturating_sub(reserve), reserve);
        self.reserve_left_bytes = volume.free_bytes.min(reserve);
        self.spend(unseen_bytes);
    }

    pub(crate) fn spend(&mut self, bytes: u64) {
        self.reserve_left_bytes = self.reserve_left_bytes.saturating_sub(bytes.saturating_sub(self.room_bytes));
        self.room_bytes = self.room_bytes.saturating_sub(bytes);
    }
}
