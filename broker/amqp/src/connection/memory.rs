//! What a connection holds, and how a server that is short of memory keeps that down.

use std::sync::Arc;

use super::Connection;
use crate::limits::{FRUGAL_OUTPUT_BYTES, PAUSE_TRANSFERS_OUTPUT_BYTES, RANGE_BYTES, SESSION_BYTES};

/// A connection's memory, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Holdings {
    /// Buffers, partly received and partly sent messages, sessions, and unsettled deliveries.
    pub traffic_bytes: usize,
    /// The part of that which has been read and is not yet a whole message.
    pub inbound_bytes: usize,
    /// An estimate for the links, with what the application keeps for each.
    pub link_bytes: usize,
}

/// The memory that a connection shares with others. It is asked before anything large is taken.
pub trait Allowance: Send + Sync {
    /// After a refusal nothing is sent until [`Connection::resume_sending`].
    fn take_for_delivery(&self, bytes: usize) -> bool;
    fn take_for_link(&self, bytes: usize) -> bool;
}

impl Connection {
    pub fn draw_on(&mut self, allowance: Arc<dyn Allowance>) {
        self.allowance = Some(allowance);
    }

    pub fn holdings(&self) -> Holdings {
        let buffers = self.input.allocated_bytes + self.output.bytes.capacity() + self.stamped_head.capacity();
        let messages = self.usage.unfinished_bytes + self.usage.held_bytes;
        let records = self.usage.unsettled_ranges * RANGE_BYTES + self.sessions.room() * SESSION_BYTES;
        Holdings {
            traffic_bytes: buffers + messages + records,
            inbound_bytes: self.usage.unfinished_bytes + self.input.bytes.len(),
            link_bytes: self.links.weight_bytes,
        }
    }

    /// A frugal connection reads and writes in small pieces, and gives its buffers back whenever this is called.
    #[inline]
    pub fn set_frugal(&mut self, frugal: bool) {
        self.input.frugal = frugal;
        self.output.pause_bytes = if frugal { FRUGAL_OUTPUT_BYTES } else { PAUSE_TRANSFERS_OUTPUT_BYTES };
        if frugal {
            self.input.trim();
            self.output.release();
            self.congested |= !self.has_room_to_send();
        }
    }

    /// Whether the allowance has refused a delivery.
    pub fn is_starved(&self) -> bool {
        self.starved
    }

    pub fn resume_sending(&mut self) {
        self.starved = false;
    }
}
