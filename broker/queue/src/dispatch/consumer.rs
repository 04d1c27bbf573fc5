//! What the leader knows of one consumer.

use std::ops::Range;

use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use super::order::{Search, Unfinished, View, Waiting, messages_of};
use crate::limits::SCAN_MESSAGES;
use crate::queue::Queue;
use crate::ranges::length;
use crate::seq_set::SeqSet;
use crate::{ConsumerId, Consumption, Delivery, PipelineId, Seniority, Seq, SeqMap};

pub(super) type ConsumerKey = (PipelineId, ConsumerId);

pub(super) type Consumers = FxHashMap<ConsumerKey, Consumer>;

#[derive(Debug, Default)]
pub(super) struct Consumer {
    pub consumption: Consumption,
    pub consumer_seniority: Seniority,
    pub limit: u64,
    pub dispatched: u64,
    /// Group keys are spread over a consumer only from then on, or it would miss them all while its first credit is on
    /// the way.
    pub has_had_credit: bool,
    pub drain: Option<u64>,
    /// The unsettled messages, with the time at which each was dispatched.
    pub held: SeqMap<u64>,
    /// The messages that timed out, and that the consumer has yet to settle.
    pub overdue: RangeSet<Seq>,
    /// Redeliveries held back until the entry with this number is applied, so that the delivery count survives a crash.
    pub withheld: Option<(u64, Vec<Delivery>)>,
    /// Whether the consumer is in its queue's rotation of consumers with credit.
    pub in_rotation: bool,
    /// The consumer is cancelled, and only keeps messages that its client may still settle.
    pub cancelled: bool,
    pub scanning: bool,
    /// The first rank of the latest scan, in which the consumer's pod applies its filter to candidates.
    pub scans_from: u64,
    /// The value last sent in [`Event::Activity`](crate::Event::Activity).
    pub told_active: Option<bool>,
    /// For a filtered consumer or a browser: the ranks that it would take, if they are still waiting.
    pub wanted: View,
    /// For a filtered consumer: the ranks that it has yet to scan. Each is scanned once, so a new message never causes
    /// a rescan of the backlog.
    unscanned: View,
    /// The candidates of the scan that is under way.
    being_scanned: SeqSet,
}

impl Consumer {
    /// A consumer of a queue whose next message will be `next`. A browser is not sent the messages in `browsed` again.
    pub fn new(consumption: Consumption, next: Seq, browsed: &RangeSet<Seq>) -> Self {
        let mut consumer = Self { consumption, ..Self::default() };
        browsed.gaps(&(0..next)).for_each(|messages| consumer.notice(messages));
        consumer
    }

    pub fn credit(&self) -> u64 {
        self.limit.saturating_sub(self.dispatched)
    }

    /// Whether the consumer keeps its own view of the queue, and so must be told of every message that starts waiting.
    pub fn has_view(&self) -> bool {
        self.consumption.filtered || self.consumption.browse
    }

    /// Whether every message that the consumer had has timed out, so that an exclusive queue need not wait for it.
    pub fn is_stuck(&self) -> bool {
        !self.overdue.is_empty() && self.held.is_empty()
    }

    pub fn notice(&mut self, messages: Range<Seq>) {
        if self.consumption.filtered {
            self.unscanned.add(messages);
        } else if self.consumption.browse {
            self.wanted.add(messages);
        }
    }

    /// The key by which the consumer is offered messages, if it has one.
    pub fn key(&self) -> Option<u64> {
        self.consumption.key.filter(|_| self.consumption.filtered)
    }

    /// The next ranks of `waiting` to dispatch to this consumer, at most `most` of them.
    pub fn choose(
        &mut self,
        waiting: &mut Waiting,
        most: u64,
        search: &mut Search,
    ) -> Result<Option<Range<u64>>, Unfinished> {
        if !self.has_view() {
            return waiting.first(most, search);
        }
        self.first_wanted(waiting.messages(), most, search)
    }

    /// As [`Self::choose`], for a consumer that has a view.
    pub fn first_wanted(
        &mut self,
        waiting: &SeqSet,
        most: u64,
        search: &mut Search,
    ) -> Result<Option<Range<u64>>, Unfinished> {
        if self.scanning {
            return Ok(None);
        }
        for view in [&mut self.wanted, &mut self.unscanned] {
            view.arrange(search.queue, self.consumption.browse);
        }
        // A returned message is scanned again before any later one is dispatched.
        let before = self.unscanned.first(waiting, 1, search)?.map_or(u64::MAX, |unscanned| unscanned.start);
        let wanted = self.wanted.first(waiting, most, search)?;
        Ok(wanted.map(|wanted| wanted.start..wanted.end.min(before)).filter(|wanted| !wanted.is_empty()))
    }

    /// The messages that the consumer should scan next, if any. Call it after [`Self::choose`] has found none.
    pub fn start_scan(&mut self, waiting: &Waiting, search: &mut Search) -> Vec<Range<Seq>> {
        let (mut candidates, mut room) = (Vec::new(), if self.scanning { 0 } else { SCAN_MESSAGES });
        while room > 0
            && let Ok(Some(part)) = self.unscanned.first(waiting.messages(), room, search)
        {
            if candidates.is_empty() {
                self.scans_from = part.start;
            }
            room -= length(&part);
            self.unscanned.remove(part.clone());
            self.wanted.remove(part.clone());
            self.being_scanned.insert(messages_of(&part));
            candidates.push(messages_of(&part));
        }
        self.scanning |= !candidates.is_empty();
        candidates
    }

    /// Records that the ranks from [`Self::choose`] were dispatched.
    pub fn note_dispatched(&mut self, ranks: Range<u64>) {
        self.dispatched += length(&ranks);
        if self.has_view() {
            self.wanted.remove(ranks);
        }
    }

    pub fn finish_scan(&mut self, wanted: Vec<Range<Seq>>) {
        wanted.into_iter().for_each(|messages| self.wanted.add(messages));
        (self.scanning, self.being_scanned) = Default::default();
    }

    pub fn has_more_to_scan(&self) -> bool {
        self.scanning || self.unscanned.count() > 0
    }

    /// Whether the consumer would take a waiting message, or has yet to say.
    pub fn may_want(&self, queue: &Queue, seq: Seq) -> bool {
        !self.consumption.filtered
            || self.being_scanned.contains(seq)
            || self.wanted.has(queue, seq)
            || self.unscanned.has(queue, seq)
    }

    /// The candidates of the scan that is under way, without those that it has found `wanted`.
    pub fn unwanted(&self, wanted: &[Range<Seq>]) -> SeqSet {
        let mut unwanted = self.being_scanned.clone();
        wanted.iter().for_each(|messages| unwanted.remove(messages.clone()));
        unwanted
    }
}
