//! Finds out, for one read's messages, which of their queues can take them.

use std::mem;

use moorline_metadata::RoutingTable;
use moorline_model::{GroupId, is_memory};
use moorline_node::{Room, Rooms, Shortage};
use moorline_runtime::now;

use super::draft::Target;
use crate::broker::Broker;
use crate::limits::HOLDING_MARGIN_BYTES;
use crate::pressure::note_burst;

#[derive(Default)]
pub(super) struct RoomCheck {
    /// What every connection has on its way to the disk, with this read's messages so far.
    spent_bytes: u64,
    /// Up to here no pod is short of room.
    ample_bytes: u64,
    read_bytes: u64,
    /// Once that has run out: every pod's room, and what the publisher's namespace has lately published.
    rooms: Option<(Rooms, u64)>,
    /// The groups that have been asked about, with whether each is unavailable.
    groups: Vec<(GroupId, bool)>,
    has_raised_alarm: bool,
}

impl RoomCheck {
    /// `unconfirmed_bytes` is what all connections had on their way to the disk before this read.
    pub fn new(broker: &Broker, unconfirmed_bytes: usize, read_bytes: usize) -> Self {
        let ample_bytes = broker.node.cluster.ample_bytes();
        Self { spent_bytes: unconfirmed_bytes as u64, ample_bytes, read_bytes: read_bytes as u64, ..Self::default() }
    }

    /// Whether a message fits wherever it goes.
    #[inline]
    pub fn is_ample(&self, bytes: u64) -> bool {
        self.spent_bytes + bytes <= self.ample_bytes
    }

    #[inline]
    pub fn spend(&mut self, bytes: u64) {
        self.spent_bytes += bytes;
    }

    /// Why the target has no room for a message from the namespace `publisher`.
    pub fn refusal(
        &mut self,
        broker: &Broker,
        table: &RoutingTable,
        publisher: &str,
        to: &Target,
        bytes: u64,
    ) -> Option<Shortage> {
        if is_memory(to.group) || self.is_ample(bytes) {
            return None;
        }
        let namespace = &table.entry(to.queue)?.record.key.namespace;
        self.room(broker, publisher, to.group, namespace).refusal(self.spent_bytes + bytes)
    }

    /// Whether a message that can wait should. That begins where a publisher with credit would get no more.
    pub fn should_hold(&mut self, broker: &Broker, namespace: &str, to: &Target, bytes: u64) -> bool {
        let needed = self.spent_bytes + bytes + HOLDING_MARGIN_BYTES;
        let is_short = |room: Room| room.shortage.or(room.refusal(needed)).is_some();
        !is_memory(to.group) && !self.is_ample(bytes) && is_short(self.room(broker, namespace, to.group, namespace))
    }

    pub fn room(&mut self, broker: &Broker, publisher: &str, group: GroupId, namespace: &str) -> Room {
        let look = || (broker.node.cluster.rooms(), broker.bursts.add(publisher, self.read_bytes, now()));
        let (rooms, burst_bytes) = self.rooms.get_or_insert_with(look);
        // Another namespace's subscriber must not miss messages only because its publisher is busy.
        let room = rooms.of(group, namespace, if namespace == publisher { *burst_bytes } else { 0 });
        if room.is_held_for_burst && !mem::replace(&mut self.has_raised_alarm, true) {
            note_burst(&broker.node, namespace, group);
        }
        room
    }

    pub fn is_unavailable(&mut self, broker: &Broker, group: GroupId) -> bool {
        if let Some(&(_, is_unavailable)) = self.groups.iter().find(|(known, _)| *known == group) {
            return is_unavailable;
        }
        self.groups.push_mut((group, broker.node.cluster.is_unavailable(&broker.node.group(group)))).1
    }
}
