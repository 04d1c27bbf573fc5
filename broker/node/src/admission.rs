//! A leader's own check that the disks have room for a batch, by the shares in `room`. It does no I/O.

use std::time::Instant;

use moorline_model::GroupId;
use moorline_queue::{Admission, Candidate, RoomNeed, RoomUse};

use crate::bursts::Bursts;
use crate::room::Rooms;

/// What each namespace has lately asked the groups that this pod leads to store on low disks.
#[derive(Default)]
pub(crate) struct Admissions {
    own: Bursts,
    nonblocking: Bursts,
    replacements: Bursts,
}

impl Admissions {
    pub fn judge(&self, rooms: &Rooms, group: GroupId, candidate: &Candidate, now: Instant) -> Admission {
        let &Candidate { need: RoomNeed { namespace, used_for }, bytes, earlier_bytes, may_replace } = candidate;
        let own_room = |moved_from| rooms.for_leader(group, moved_from, namespace, self.own.add(namespace, bytes, now));
        let room = match *used_for {
            RoomUse::OwnQueues => own_room(None),
            RoomUse::MovedFrom(source) => own_room(Some(source)),
            // Subscribers must not miss messages because their publisher is held back, or is busy with its own queues.
            RoomUse::NonblockingQueues => {
                rooms.for_leader(group, None, "", self.nonblocking.add(namespace, bytes, now))
            }
        };
        let entry_bytes = earlier_bytes + bytes;
        if entry_bytes > rooms.replacement_bytes(group) {
            Admission::NoRoom
        } else if entry_bytes <= room.disk_bytes {
            Admission::Fits
        } else if may_replace && self.replacements.try_add(namespace, bytes, room.recent_replacement_bytes, now) {
            Admission::ReplacesOnly
        } else {
            Admission::NoRoom
        }
    }
}
