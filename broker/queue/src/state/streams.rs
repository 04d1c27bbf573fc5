//! A group's streams. They share its entries with its queues, so a message for both is stored once, and atomically.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use moorline_model::{BodyRange, Offset, QueueId, Retention};
use moorline_stream::{Run, Stream};
use serde::{Deserialize, Serialize};

use super::incoming::Incoming;
use crate::backlog::Usage;
use crate::effect::ApplyContext;
use crate::queue::ReceivedLetters;
use crate::{Depth, Effect, QueueSettings, Refusal, Refused, Route, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Streams(BTreeMap<QueueId, Arc<HostedStream>>);

/// A stream, and what decides which messages it takes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct HostedStream {
    pub stream: Stream,
    pub settings: QueueSettings,
    #[serde(default, skip_serializing_if = "is_default")]
    received_letters: ReceivedLetters,
    /// Made from the time of its creation. It tells a backup of this stream from one of another.
    pub(super) origin: u32,
    /// While a restore is adding messages: up to here they have kept their offsets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) offsets_kept_until: Option<Offset>,
}

impl Streams {
    pub fn get(&self, id: QueueId) -> Option<&HostedStream> {
        self.0.get(&id).map(Arc::as_ref)
    }

    pub fn get_mut(&mut self, id: QueueId) -> Option<&mut HostedStream> {
        self.0.get_mut(&id).map(Arc::make_mut)
    }

    /// The first whose id is not below this one.
    pub fn first_from(&self, id: QueueId) -> Option<(QueueId, &HostedStream)> {
        self.0.range(id..).next().map(|(&id, hosted)| (id, &**hosted))
    }

    pub fn iter(&self) -> impl Iterator<Item = (QueueId, &HostedStream)> {
        self.0.iter().map(|(&id, hosted)| (id, &**hosted))
    }

    pub fn configure(
        &mut self,
        id: QueueId,
        settings: &QueueSettings,
        retention: Retention,
        context: &mut ApplyContext,
    ) {
        let new = || Arc::new(HostedStream { origin: context.unix_ms as u32, ..HostedStream::default() });
        Arc::make_mut(self.0.entry(id).or_insert_with(new)).settings = settings.clone();
        self.change(id, context, |stream, unix_ms| stream.set_retention(retention, unix_ms));
    }

    pub fn remove(&mut self, id: QueueId, context: &mut ApplyContext) {
        if let Some(hosted) = self.0.remove(&id) {
            context.select_queue(id);
            context.totals.discarded += hosted.stream.messages();
            context.deleted(id);
        }
    }

    /// Does nothing if there is no such stream. `change` is given the entry's time.
    pub fn change(&mut self, id: QueueId, context: &mut ApplyContext, change: impl FnOnce(&mut Stream, u64)) {
        let unix_ms = context.unix_ms;
        self.change_hosted(id, context, |hosted| change(&mut hosted.stream, unix_ms));
    }

    /// `None` if there is no such stream.
    pub fn change_hosted<T>(
        &mut self,
        id: QueueId,
        context: &mut ApplyContext,
        change: impl FnOnce(&mut HostedStream) -> T,
    ) -> Option<T> {
        let hosted = self.get_mut(id)?;
        let before = hosted.stream.mark();
        let (outcome, mark) = (change(hosted), hosted.stream.mark());
        if mark != before {
            context.effects.push(Effect::StreamAdvanced { queue: id, mark });
        }
        Some(outcome)
    }

    /// Stores those of the route's messages that its stream takes, and has not had before.
    pub fn offer(
        &mut self,
        batch: &Incoming,
        mut route: Route,
        refused: &mut Vec<Refused>,
        context: &mut ApplyContext,
    ) {
        let id = route.queue;
        if let Some((letters, hosted)) = batch.letters.zip(self.get(id)) {
            let next = hosted.received_letters.next(letters.source);
            route.start = route.start.max(letters.numbers.partition_point(|&number| number < next) as u32);
        }
        while route.start < route.end {
            let Some(mut refusal) = self.get(id).and_then(|hosted| hosted.first_refusal(batch, route)) else {
                return self.store(batch, id, route.positions(), context);
            };
            self.store(batch, id, route.start..refusal.positions.start, context);
            // Taking a later letter would make the refused one look like a repeat.
            if batch.letters.is_some_and(|letters| letters.waits_for_target) {
                refusal.positions.end = route.end;
            }
            route.start = refusal.positions.end;
            refused.push(refusal);
        }
    }

    /// In no order.
    pub fn live_bodies(&self) -> impl Iterator<Item = BodyRange> {
        self.0.values().flat_map(|hosted| hosted.stream.runs().map(Run::bodies))
    }

    fn store(&mut self, batch: &Incoming, id: QueueId, positions: Range<u32>, context: &mut ApplyContext) {
        let Some(hosted) = self.0.get_mut(&id).filter(|_| !positions.is_empty()).map(Arc::make_mut) else { return };
        if let Some(letters) = batch.letters {
            hosted.received_letters.note(letters.source, letters.numbers[positions.end as usize - 1], context.unix_ms);
        }
        let sizes = &batch.sizes[positions.start as usize..positions.end as usize];
        context.select_queue(id);
        context.totals.stored += sizes.len() as u64;
        self.change(id, context, |stream, unix_ms| {
            stream.append(batch.arrival.entry, batch.arrival.ordinal + positions.start, sizes, unix_ms);
            stream.trim(unix_ms);
        });
    }
}

impl HostedStream {
    /// A stream is never full, since retention makes room.
    pub fn first_refusal(&self, batch: &Incoming, route: Route) -> Option<Refused> {
        let refused = |positions, reason| Refused { queue: route.queue, positions, reason };
        if self.settings.paused.ingress {
            return Some(refused(route.positions(), Refusal::Paused));
        }
        let most = self.settings.limits.max_message_bytes?;
        let position = route.positions().find(|&position| u64::from(batch.sizes[position as usize]) > most)?;
        Some(refused(position..position + 1, Refusal::MaxMessageBytes(most)))
    }

    pub fn depth(&self) -> Depth {
        Depth {
            messages: self.stream.messages(),
            bytes: self.stream.bytes(),
            oldest_unix_ms: self.stream.runs().next().map(|oldest| oldest.first_unix_ms),
            stream: Some(self.stream.extent()),
            ..Depth::default()
        }
    }

    pub fn usage(&self) -> Usage {
        Usage { index_bytes: self.stream.footprint_bytes(), body_bytes: self.stream.bytes() }
    }
}
