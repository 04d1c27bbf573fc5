//! One queue's replicated state.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use moorline_amqp::message::merge_annotations;
use moorline_model::{Limits, Overflow, QueueId};
use rangemap::{RangeMap, RangeSet};
use serde::{Deserialize, Serialize};

use crate::backlog::{Arrival, Backlog, count, within};
use crate::limits::{MESSAGE_ANNOTATION_BYTES, MESSAGE_OVERHEAD_BYTES, QUEUE_ANNOTATION_BYTES};
use crate::{Effect, QueueSettings, Refusal, Requeue, Seq};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Depth {
    /// Includes the unacknowledged.
    pub messages: u64,
    pub unacknowledged: u64,
    pub bytes: u64,
    pub oldest_unix_ms: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Queue {
    pub settings: QueueSettings,
    pub backlog: Backlog,
    /// What consumers hold, as far as the log has heard.
    pub delivered: RangeSet<Seq>,
    /// The delivery count of every message that a consumer has seen and given back.
    pub failures: RangeMap<Seq, u32>,
    /// What the subscription's filter has yet to be applied to.
    pub unfiltered: RangeSet<Seq>,
    /// What `modified` outcomes have added.
    pub annotations: BTreeMap<Seq, Bytes>,
    annotation_bytes: usize,
}

impl Queue {
    pub fn depth(&self) -> Depth {
        Depth {
            messages: self.backlog.messages(),
            unacknowledged: count(self.delivered.iter()),
            bytes: self.backlog.bytes(),
            oldest_unix_ms: self.backlog.oldest_unix_ms(),
        }
    }

    /// How many of the leading `sizes` fit, and why the next one does not.
    pub fn admit(&self, sizes: &[u32], limits: &Limits) -> (usize, Option<Refusal>) {
        let ring = limits.overflow == Some(Overflow::DropOldest);
        let (mut messages, mut bytes) = (self.backlog.messages(), self.backlog.bytes());
        for (fitting, size) in sizes.iter().map(|&size| u64::from(size)).enumerate() {
            // A ring makes room, so only the message itself has to fit.
            (messages, bytes) = if ring { (1, size) } else { (messages + 1, bytes + size) };
            let too_large = limits.max_message_bytes.filter(|&most| size > most).map(Refusal::MaxMessageBytes);
            if let Some(refusal) = too_large.or_else(|| exceeded(limits, messages, bytes)) {
                return (fitting, Some(refusal));
            }
        }
        (sizes.len(), None)
    }

    pub fn store(&mut self, arrival: Arrival, sizes: &[u32], unfiltered: bool) -> Range<Seq> {
        let messages = self.backlog.push(arrival, sizes);
        if unfiltered {
            self.unfiltered.insert(messages.clone());
        }
        messages
    }

    /// Brings a ring within its limits. What consumers hold goes only when nothing but the newest message is left.
    pub fn trim(&mut self, id: QueueId, limits: &Limits, effects: &mut Vec<Effect>) {
        if limits.overflow != Some(Overflow::DropOldest) {
            return;
        }
        let mut from = 0;
        while exceeded(limits, self.backlog.messages(), self.backlog.bytes()).is_some() {
            let waiting = self.first_waiting(from..self.backlog.next() - 1);
            from = waiting.as_ref().map_or(self.backlog.next() - 1, |messages| messages.start);
            let Some(oldest) = waiting.or_else(|| self.backlog.present().first().cloned()) else { return };
            let (mut messages, mut bytes) = (self.backlog.messages(), self.backlog.bytes());
            let needed = self.backlog.sizes(oldest.clone()).take_while(|size| {
                let over = exceeded(limits, messages, bytes).is_some();
                (messages, bytes) = (messages - 1, bytes - size);
                over
            });
            let messages = oldest.start..oldest.start + needed.count() as u64;
            self.remove(&messages);
            effects.push(Effect::Dropped { queue: id, messages });
        }
    }

    pub fn purge(&mut self, id: QueueId, effects: &mut Vec<Effect>) {
        let mut from = 0;
        while let Some(messages) = self.first_waiting(from..self.backlog.next()) {
            from = messages.end;
            self.remove(&messages);
            effects.push(Effect::Dropped { queue: id, messages });
        }
    }

    pub fn deliver(&mut self, messages: &Range<Seq>) {
        self.delivered.extend(within(self.backlog.present(), messages));
    }

    pub fn remove(&mut self, messages: &Range<Seq>) {
        for part in within(self.backlog.present(), messages).collect::<Vec<_>>() {
            for (_, annotations) in self.annotations.extract_if(part.clone(), |_, _| true) {
                self.annotation_bytes -= weight(&annotations);
            }
            self.delivered.remove(part.clone());
            self.failures.remove(part.clone());
            self.unfiltered.remove(part.clone());
            self.backlog.remove(part);
        }
    }

    /// Returns the messages that are waiting again.
    pub fn requeue(&mut self, messages: &[Range<Seq>], how: &Requeue) -> Vec<Range<Seq>> {
        let returned: Vec<_> = messages.iter().flat_map(|messages| within(self.backlog.present(), messages)).collect();
        for part in &returned {
            self.delivered.remove(part.clone());
            let Requeue::Seen { failed, annotations } = how else { continue };
            let earlier: Vec<_> = self.failures.overlapping(part).map(|(seen, &count)| (seen.clone(), count)).collect();
            self.failures.insert(part.clone(), u32::from(*failed));
            for (seen, count) in earlier {
                self.failures.insert(crate::backlog::overlap(&seen, part), count.saturating_add(u32::from(*failed)));
            }
            if let Some(added) = annotations {
                part.clone().for_each(|seq| self.annotate(seq, added));
            }
        }
        returned
    }

    fn annotate(&mut self, seq: Seq, added: &[u8]) {
        let before = self.annotations.get(&seq);
        let merged = merge_annotations(before.map(|map| &map[..]), added);
        let total = self.annotation_bytes - before.map_or(0, weight) + weight(&merged);
        if merged.len() <= MESSAGE_ANNOTATION_BYTES && total <= QUEUE_ANNOTATION_BYTES {
            self.annotations.insert(seq, merged);
            self.annotation_bytes = total;
        }
    }

    /// The first stretch of messages in `among` that no consumer holds.
    fn first_waiting(&self, among: Range<Seq>) -> Option<Range<Seq>> {
        within(self.backlog.present(), &among).find_map(|part| self.delivered.gaps(&part).next())
    }
}

fn exceeded(limits: &Limits, messages: u64, bytes: u64) -> Option<Refusal> {
    let by_count = limits.max_messages.filter(|&most| messages > most).map(Refusal::MaxMessages);
    by_count.or(limits.max_bytes.filter(|&most| bytes > most).map(Refusal::MaxBytes))
}

fn weight(annotations: &Bytes) -> usize {
    annotations.len() + MESSAGE_OVERHEAD_BYTES as usize
}
