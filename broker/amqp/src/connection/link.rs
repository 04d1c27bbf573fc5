//! The state of links, and the table that holds them.

use super::numbers::Numbers;
use super::receiving::Receiver;
use super::sending::Sender;
use crate::LinkId;
use crate::frame::flow::LinkFlow;
use crate::limits::MAX_LINKS;

pub(super) struct Link {
    pub id: LinkId,
    /// The client's channel and handle.
    pub channel: u16,
    pub handle: u32,
    /// A hash of its name and the client's role, which together identify it.
    pub name_hash: u64,
    pub flow: FlowState,
    pub end: End,
}

/// Our end of a link.
pub(super) enum End {
    Receiver(Receiver),
    Sender(Sender),
}

/// A link's flow control state, as a flow frame reports it.
pub(super) struct FlowState {
    pub local_handle: u32,
    pub delivery_count: u32,
    pub credit: u32,
    pub drain: bool,
}

impl FlowState {
    #[inline]
    pub fn count_delivery(&mut self) {
        self.delivery_count = self.delivery_count.wrapping_add(1);
        self.credit = self.credit.saturating_sub(1);
    }

    pub fn report(&self) -> Option<LinkFlow> {
        let Self { local_handle: handle, delivery_count, credit, drain } = *self;
        Some(LinkFlow { handle, delivery_count: Some(delivery_count), credit: Some(credit), drain })
    }
}

#[derive(Default)]
pub(super) struct Links {
    by_slot: Vec<Option<Link>>,
    slots: Numbers,
    last_serial: u64,
    /// The estimated memory of each slot's link, and the sum for those in use.
    weights: Vec<usize>,
    pub weight_bytes: usize,
}

impl Links {
    /// An id for a link that is not yet in the table, unless there are too many.
    pub fn reserve(&mut self, weight_bytes: usize) -> Option<LinkId> {
        let slot = self.slots.take(MAX_LINKS as u32 - 1)?;
        if self.by_slot.len() <= slot as usize {
            self.by_slot.push(None);
            self.weights.push(0);
        }
        self.weights[slot as usize] = weight_bytes;
        self.weight_bytes += weight_bytes;
        self.last_serial += 1;
        Some(LinkId { serial: self.last_serial, slot })
    }

    pub fn cancel_reservation(&mut self, id: LinkId) {
        self.weight_bytes -= self.weights[id.slot()];
        self.slots.give_back(id.slot);
    }

    pub fn insert(&mut self, link: Link) {
        let slot = link.id.slot();
        self.by_slot[slot] = Some(link);
    }

    pub fn remove(&mut self, id: LinkId) -> Option<Link> {
        let link = self.by_slot.get_mut(id.slot())?.take_if(|link| link.id == id)?;
        self.cancel_reservation(id);
        Some(link)
    }

    #[inline]
    pub fn get(&self, id: LinkId) -> Option<&Link> {
        self.by_slot.get(id.slot())?.as_ref().filter(|link| link.id == id)
    }

    #[inline]
    pub fn get_mut(&mut self, id: LinkId) -> Option<&mut Link> {
        self.by_slot.get_mut(id.slot())?.as_mut().filter(|link| link.id == id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Link> {
        self.by_slot.iter().flatten()
    }
}
