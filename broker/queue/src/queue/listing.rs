//! Lists a queue's messages, and changes nothing.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Queue;
use crate::amount::Amount;
use crate::backlog::Arrival;
use crate::limits::LISTING;
use crate::{Delivery, QueueSection, Reason, Seq};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    /// In order of arrival.
    pub messages: Vec<Listed>,
    /// The first message that did not fit in this listing.
    pub next: Option<Seq>,
    /// The sequence number of the next message to arrive.
    pub end: Seq,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    /// Covers only this message.
    pub delivery: Delivery,
    pub held: bool,
    /// For a dead letter, when it was dead-lettered.
    pub arrived_unix_ms: u64,
    pub due_unix_ms: Option<u64>,
    /// The message is held by a move to another group, and not by a consumer.
    #[serde(default)]
    pub moving: bool,
    /// Set for a dead letter that waits for its target.
    #[serde(default)]
    pub reason: Option<Reason>,
}

impl Queue {
    /// The first messages of `among`, at most `most` of them.
    pub fn listing(&self, section: QueueSection, among: Range<Seq>, most: u64) -> Listing {
        let Some(backlog) = self.section(section) else { return Listing::default() };
        let mut listing = Listing { end: backlog.next(), ..Listing::default() };
        if among.is_empty() {
            return listing;
        }
        let mut taken = Amount::default();
        for seq in backlog.present().within(among).flatten() {
            let listed = match section {
                QueueSection::Messages => self.listed_message(seq),
                QueueSection::DeadLetters => self.listed_letter(seq),
            };
            let Some(listed) = listed else { continue };
            taken = backlog.sizes(seq..seq + 1).map(Amount::of_one).fold(taken, Amount::plus);
            taken.bytes += listed.delivery.annotations.as_ref().map_or(0, |added| added.len() as u64);
            if !listing.messages.is_empty() && (taken.exceeds(LISTING) || taken.messages > most) {
                listing.next = Some(seq);
                break;
            }
            listing.messages.push(listed);
        }
        listing
    }

    fn listed_message(&self, seq: Seq) -> Option<Listed> {
        let mut described = Vec::new();
        self.describe(seq..seq + 1, 0, 0, &mut described);
        Some(Listed {
            delivery: described.pop()?,
            held: self.delivered.overlaps(&(seq..seq + 1)),
            arrived_unix_ms: self.backlog.locate(seq..seq + 1).next()?.1.unix_ms,
            due_unix_ms: self.delays.within(seq..seq + 1).next().map(|(_, due)| due),
            moving: false,
            reason: None,
        })
    }

    fn listed_letter(&self, number: u64) -> Option<Listed> {
        let outbox = self.outbox.as_ref()?;
        let (mut messages, Arrival { entry, ordinal, origin, unix_ms }) =
            outbox.letters.locate(number..number + 1).next()?;
        let annotations = outbox.annotations.narrow(&mut messages).cloned();
        Some(Listed {
            delivery: Delivery { messages, entry, ordinal, origin, annotations, ..Delivery::default() },
            held: false,
            arrived_unix_ms: unix_ms,
            due_unix_ms: None,
            moving: false,
            reason: outbox.reasons.get(&number).copied(),
        })
    }
}
