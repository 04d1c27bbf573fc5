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
    /// The part of that which took room, since it was no copy.
    pub spent_bytes: u64,
    pub space: Space,
    /// How much more may be written before only the reserve is left.
    pub room_bytes: u64,
    /// The size of the reserve, and how much of it is left.
    pub reserve_bytes: u64,
    pub reserve_left_bytes: u64,
    /// The volume as it was last measured.
    pub volume_bytes: u64,
    pub volume_free_bytes: u64,
    /// How many batches were synced since the log was opened, and how long the syncs took together.
    pub syncs: u64,
    pub sync_time: Duration,
    pub sync_latencies: Latencies,
    pub(crate) copying: Copying,
    /// About what the changes take that are submitted and not yet written.
    pub(crate) unsynced_bytes: u64,
}

/// Copies out of a segment that is yet to be freed. The reserve pays for them, so that they take no one's room.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Copying {
    expected_bytes: u64,
    written_bytes: u64,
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
        let free = (volume.free_bytes + self.copying.written_bytes).saturating_sub(2 * snapshot_bytes);
        self.space = match free.checked_sub(reserve) {
            None => Space::Critical,
            Some(room) if room < reserve => Space::Low,
            Some(_) => Space::Plenty,
        };
        (self.volume_bytes, self.volume_free_bytes) = (volume.total_bytes, volume.free_bytes);
        (self.room_bytes, self.reserve_bytes) = (free.saturating_sub(reserve), reserve);
        self.reserve_left_bytes = volume.free_bytes.saturating_sub(self.room_bytes).min(reserve);
        self.spend_room(unseen_bytes);
    }

    /// About the room that is left once all that was submitted is written.
    pub fn once_synced(mut self) -> Self {
        self.spent_bytes += self.unsynced_bytes;
        self.spend_room(self.unsynced_bytes);
        Self { unsynced_bytes: 0, ..self }
    }

    /// What the volume has left, reserve included.
    pub(crate) fn free_bytes(&self) -> u64 {
        self.room_bytes + self.reserve_left_bytes
    }

    pub(crate) fn expect_copy(&mut self, bytes: u64) {
        self.copying.expected_bytes =
            bytes.min((self.reserve_bytes / 4 * 3).saturating_sub(self.copying.written_bytes));
    }

    pub(crate) fn count_cold_write(&mut self, bytes: u64) {
        self.written_bytes += bytes;
        self.disk_bytes += bytes;
        self.expect_copy(bytes);
        self.spend(bytes);
    }

    pub(crate) fn end_copying(&mut self) {
        self.copying = Copying::default();
    }

    pub(crate) fn spend(&mut self, bytes: u64) {
        let copied_bytes = bytes.min(self.copying.expected_bytes);
        self.copying.expected_bytes -= copied_bytes;
        self.copying.written_bytes += copied_bytes;
        self.spent_bytes += bytes - copied_bytes;
        self.spend_room(bytes - copied_bytes);
        self.reserve_left_bytes = self.reserve_left_bytes.saturating_sub(copied_bytes);
    }

    fn spend_room(&mut self, bytes: u64) {
        self.reserve_left_bytes = self.reserve_left_bytes.saturating_sub(bytes.saturating_sub(self.room_bytes));
        self.room_bytes = self.room_bytes.saturating_sub(bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_take_no_room_until_they_pass_three_quarters_of_the_reserve() {
        const MIB: u64 = 1 << 20;
        let mut status = Status::default();
        let measure = |status: &mut Status, free| {
            status.note_volume(Volume { total_bytes: 64 * MIB, free_bytes: free * MIB }, 0, 0);
        };
        measure(&mut status, 6);
        for (free, room) in [(4, 2), (2, 1)] {
            status.expect_copy(2 * MIB);
            status.spend(2 * MIB);
            assert_eq!(status.room_bytes, room * MIB);
            measure(&mut status, free);
            assert_eq!((status.room_bytes, status.free_bytes()), (room * MIB, free * MIB));
        }
        status.end_copying();
        measure(&mut status, 7);
        assert_eq!(status.room_bytes, 3 * MIB);
    }
}
