//! A connection's memory use, and the low-memory mode that keeps it down.

use std::sync::Arc;

use super::Connection;
use crate::limits::{RANGE_BYTES, SESSION_BYTES};

/// A connection's memory, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConnectionMemory {
    /// Buffers, partly received and partly sent messages, sessions, and unsettled deliveries.
    pub traffic_bytes: usize,
    /// The part of `traffic_bytes` that has been read and is not yet a whole message.
    pub inbound_bytes: usize,
    /// An estimate for the links, with what the application keeps for each.
    pub link_bytes: usize,
}

/// A memory budget that a connection shares with others. The connection asks it before any large allocation.
pub trait SharedBudget: Send + Sync {
    /// After a refusal nothing is sent until [`Connection::resume_sending`].
    fn take_for_delivery(&self, bytes: usize) -> bool;
    fn take_for_link(&self, bytes: usize) -> bool;
}

impl Connection {
    pub fn set_shared_budget(&mut self, shared_budget: Arc<dyn SharedBudget>) {
        self.shared_budget = Some(shared_budget);
    }

    pub fn memory_in_use(&self) -> ConnectionMemory {
        let buffers = self.input.allocated_bytes + self.output.bytes.capacity() + self.stamped_head.capacity();
        let messages = self.usage.unfinished_bytes + self.usage.held_bytes;
        let records = self.usage.unsettled_ranges * RANGE_BYTES + self.sessions.room() * SESSION_BYTES;
        ConnectionMemory {
            traffic_bytes: buffers + messages + records,
            inbound_bytes: self.usage.unfinished_bytes + self.input.bytes.len(),
            link_bytes: self.links.weight_bytes,
        }
    }

    /// In low-memory mode a connection reads and writes in small pieces. Each call that sets the mode also frees its
    /// buffers.
    #[inline]
    pub fn set_low_memory(&mut self, low_memory: bool) {
        self.input.low_memory = low_memory;
        self.output.set_low_memory(low_memory);
        if low_memory {
            self.input.trim();
            self.congested |= !self.has_room_to_send();
        }
    }

    /// Whether the memory budget has refused a delivery.
    pub fn is_waiting_for_memory(&self) -> bool {
        self.waiting_for_memory
    }

    pub fn resume_sending(&mut self) {
        self.waiting_for_memory = false;
    }
}
