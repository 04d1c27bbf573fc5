//! A connection's links, by the front end's ids and by the groups'.

use moorline_model::LinkId;
use moorline_queue::ConsumerId;
use moorline_registry::Grant;

use super::consumer::Consumer;
use super::producer::Producer;

const SLOT_BITS: u32 = 20;

pub(super) struct Link {
    pub id: LinkId,
    pub kind: LinkKind,
    pub grant: Grant,
}

pub(super) enum LinkKind {
    Producer(Producer),
    Consumer(Consumer),
    /// No queue's messages flow on it: it has looked up a subscription, or is a management link.
    Lookup,
}

#[derive(Default)]
pub(super) struct Links {
    slots: Vec<Option<Box<Link>>>,
    consumers_made: u64,
}

/// That of the consumer's link.
#[inline]
pub fn slot_of(id: ConsumerId) -> usize {
    (id.0 % (1 << SLOT_BITS)) as usize
}

impl Links {
    /// An id that leads back to the link's slot, and that no later link there has.
    pub fn consumer_id(&mut self, link: LinkId) -> ConsumerId {
        self.consumers_made += 1;
        ConsumerId(self.consumers_made << SLOT_BITS | link.slot() as u64)
    }

    pub fn insert(&mut self, link: Link) {
        let slot = link.id.slot();
        if self.slots.len() <= slot {
            self.slots.resize_with(slot + 1, || None);
        }
        self.slots[slot] = Some(Box::new(link));
    }

    pub fn remove(&mut self, id: LinkId) -> Option<Link> {
        self.slots.get_mut(id.slot())?.take_if(|link| link.id == id).map(|link| *link)
    }

    #[inline]
    pub fn get_mut(&mut self, id: LinkId) -> Option<&mut Link> {
        self.slots.get_mut(id.slot())?.as_deref_mut().filter(|link| link.id == id)
    }

    #[inline]
    pub fn consumer(&mut self, id: LinkId) -> Option<&mut Consumer> {
        match &mut self.get_mut(id)?.kind {
            LinkKind::Consumer(consumer) => Some(consumer),
            _ => None,
        }
    }

    #[inline]
    pub fn producer(&mut self, id: LinkId) -> Option<&mut Producer> {
        match &mut self.get_mut(id)?.kind {
            LinkKind::Producer(producer) => Some(producer),
            _ => None,
        }
    }

    pub fn consumer_known_as(&mut self, id: ConsumerId) -> Option<&mut Consumer> {
        match &mut self.slots.get_mut(slot_of(id))?.as_mut()?.kind {
            LinkKind::Consumer(consumer) if consumer.id == id => Some(consumer),
            _ => None,
        }
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Link> {
        self.slots.iter_mut().flatten().map(|link| &mut **link)
    }
}
