//! Lists a queue's messages, and changes nothing.

use std::ops::Range;

use moorline_model::QueueId;
use serde::{Deserialize, Serialize};

use super::Queue;
use crate::backlog::Amount;
use crate::limits::LISTING;
use crate::ranges::within;
use crate::{Delivery, GroupState, Seq};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    /// In order of arrival.
    pub messages: Vec<Listed>,
    /// The first that did not fit.
    pub next: Option<Seq>,
    /// The place of the next message to arrive.
    pub end: Seq,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    /// Of this one message.
    pub delivery: Delivery,
    pub held: bool,
    pub arrived_unix_ms: u64,
    pub due_unix_ms: Option<u64>,
}

impl GroupState {
    /// The first messages of `among`, at most `most` of them.
    pub fn list(&self, queue: QueueId, among: Range<Seq>, most: u64) -> Listing {
        self.queues.get(&queue).map(|queue| queue.listing(among, most)).unwrap_or_default()
    }
}

impl Queue {
    fn listing(&self, among: Range<Seq>, most: u64) -> Listing {
        let mut listing = Listing { end: self.backlog.next(), ..Listing::default() };
        if among.is_empty() {
            return listing;
        }
        let (mut taken, mut described) = (Amount::default(), Vec::new());
        for seq in within(self.backlog.present(), &among).flatten() {
            let one = seq..seq + 1;
            self.describe(one.clone(), 0, 0, &mut described);
            let (Some(delivery), Some((_, arrival))) = (described.pop(), self.backlog.locate(one.clone()).next())
            else {
                continue;
            };
            taken = self.backlog.sizes(one.clone()).map(Amount::of_one).fold(taken, Amount::plus);
            taken.bytes += delivery.annotations.as_ref().map_or(0, |added| added.len() as u64);
            if !listing.messages.is_empty() && (taken.exceeds(LISTING) || taken.messages > most) {
                listing.next = Some(seq);
                break;
            }
            let (held, due_unix_ms) = (self.delivered.contains(&seq), self.delays.within(one).next().map(|due| due.1));
            listing.messages.push(Listed { delivery, held, arrived_unix_ms: arrival.unix_ms, due_unix_ms });
        }
        listing
    }
}
