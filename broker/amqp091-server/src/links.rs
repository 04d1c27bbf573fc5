//! A connection's links, by the ids that the session knows them by.

use moorline_amqp::limits::{ATTACH_GROWTH, LINK_BYTES};
use moorline_model::{LinkId, QueueId};

use crate::window::Window;

#[derive(Default)]
pub(crate) struct Links {
    slots: Vec<Option<(LinkId, Link)>>,
    free: Vec<u32>,
    made: u64,
    consumers: usize,
    /// An estimate of what the consumers take, here and in the session.
    pub consumer_bytes: usize,
}

pub(crate) struct Link {
    pub channel: u16,
    /// Without one it is the channel's producer.
    pub consumer: Option<Consumer>,
}

pub(crate) struct Consumer {
    pub kind: ConsumerKind,
    pub queue: QueueFacts,
    pub no_ack: bool,
    pub unacknowledged: u64,
    pub window: Window,
    /// It is cancelled, and may be sent this many more of the messages that are ready.
    pub last_deliveries: Option<u32>,
    /// It has served a `basic.get`, or been cancelled, since the last sweep.
    pub is_recent: bool,
    /// It takes no more messages, and stays only until its last is acknowledged.
    pub is_stopped: bool,
}

pub(crate) enum ConsumerKind {
    /// A prefetch of 0 is none.
    Subscribed { tag: String, prefetch: u16 },
    /// It serves `basic.get`, and is kept for the next one.
    Getter,
}

pub(crate) struct QueueFacts {
    pub name: String,
    pub id: QueueId,
    pub is_quorum: bool,
    pub is_stream: bool,
    /// Only one consumer at a time gets messages, so a getter must not linger.
    pub has_single_consumer: bool,
}

impl Consumer {
    pub fn weight_bytes(queue: &str, tag: &str) -> usize {
        LINK_BYTES + ATTACH_GROWTH * (queue.len() + tag.len())
    }

    pub fn tag(&self) -> Option<&str> {
        if let ConsumerKind::Subscribed { tag, .. } = &self.kind { Some(tag) } else { None }
    }

    fn own_weight_bytes(&self) -> usize {
        Self::weight_bytes(&self.queue.name, self.tag().unwrap_or_default())
    }
}

impl Links {
    /// The new link is a producer, until [`Self::make_consumer`].
    pub fn add(&mut self, channel: u16) -> LinkId {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        self.made += 1;
        let id = LinkId { serial: self.made, slot };
        self.slots[id.slot()] = Some((id, Link { channel, consumer: None }));
        id
    }

    pub fn make_consumer(&mut self, id: LinkId, consumer: Consumer) {
        let bytes = consumer.own_weight_bytes();
        if let Some(link) = self.get_mut(id) {
            link.consumer = Some(consumer);
            (self.consumers, self.consumer_bytes) = (self.consumers + 1, self.consumer_bytes + bytes);
        }
    }

    pub fn remove(&mut self, id: LinkId) -> Option<Link> {
        let (_, link) = self.slots.get_mut(id.slot())?.take_if(|(other, _)| *other == id)?;
        self.free.push(id.slot);
        if let Some(consumer) = &link.consumer {
            self.consumers -= 1;
            self.consumer_bytes -= consumer.own_weight_bytes();
        }
        Some(link)
    }

    pub fn consumers(&self) -> usize {
        self.consumers
    }

    #[inline]
    pub fn get(&self, id: LinkId) -> Option<&Link> {
        self.slots.get(id.slot())?.as_ref().filter(|(other, _)| *other == id).map(|(_, link)| link)
    }

    #[inline]
    pub fn get_mut(&mut self, id: LinkId) -> Option<&mut Link> {
        self.slots.get_mut(id.slot())?.as_mut().filter(|(other, _)| *other == id).map(|(_, link)| link)
    }

    #[inline]
    pub fn consumer(&mut self, id: LinkId) -> Option<&mut Consumer> {
        self.get_mut(id)?.consumer.as_mut()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (LinkId, &mut Consumer)> {
        self.slots.iter_mut().flatten().filter_map(|(id, link)| Some((*id, link.consumer.as_mut()?)))
    }
}
