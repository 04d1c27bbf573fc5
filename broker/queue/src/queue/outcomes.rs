//! What a consumer's word does to a message.

use std::ops::Range;

use moorline_model::ClusterVersion;
use rangemap::RangeMap;

use super::Queue;
use super::annotations::delivery_time;
use crate::effect::Journal;
use crate::limits::KEPT_REJECTION_DELAY_MS;
use crate::ranges::{length, narrow_by, split, split_by, within};
use crate::{DeadLettering, Reason, Requeue, Seq, Settlement};

impl Queue {
    /// Passes over the messages that the queue no longer has.
    pub fn settle(&mut self, messages: &Range<Seq>, settlement: &Settlement, journal: &mut Journal) {
        for part in self.present(messages) {
            match settlement {
                Settlement::Accepted => {
                    journal.totals.acknowledged += length(&part);
                    self.remove(part);
                }
                Settlement::Moved => {
                    journal.totals.acknowledged += length(&part);
                    self.remove(part.clone());
                    journal.dropped(part);
                }
                Settlement::Rejected | Settlement::Undeliverable(_)
                    if self.settings.dead_lettering == DeadLettering::Keep =>
                {
                    self.requeue(part, &Requeue::FAILED, KEPT_REJECTION_DELAY_MS, journal);
                }
                Settlement::Rejected => self.bury(part, Reason::Rejected, journal),
                Settlement::Undeliverable(annotations) => {
                    self.annotations.merge(part.clone(), annotations);
                    self.bury(part, Reason::Rejected, journal);
                }
                Settlement::Requeued(how) => self.requeue(part, how, 0, journal),
            }
        }
    }

    /// Frees messages that a move had reserved, as they were before.
    pub fn release_reserved(&mut self, messages: &Range<Seq>, journal: &mut Journal) {
        self.delivered.remove(messages.clone());
        for part in self.undelayed(messages.clone()).collect::<Vec<_>>() {
            self.put_back(part, 0, journal);
        }
        self.bury_lapsed(messages, journal);
        journal.rescheduled();
    }

    fn requeue(&mut self, messages: Range<Seq>, how: &Requeue, least_delay_ms: u64, journal: &mut Journal) {
        self.delivered.remove(messages.clone());
        raise(&mut self.rounds, messages.clone(), 1);
        let Requeue::Seen { failed, excused, annotations } = how else {
            if journal.version >= ClusterVersion::SECOND {
                raise(&mut self.unsent_rounds, messages.clone(), 1);
            }
            return self.put_back(messages, 0, journal);
        };
        raise(&mut self.failures, messages.clone(), u32::from(*failed));
        if *excused {
            raise(&mut self.excused, messages.clone(), u32::from(*failed));
        }
        if let Some(added) = annotations {
            self.annotations.merge(messages.clone(), added);
        }
        let asked = annotations.as_deref().and_then(delivery_time).filter(|&due| due > journal.unix_ms);
        let own_failures = |part: &mut Range<Seq>| {
            narrow_by(part, &self.failures).unwrap_or(0).saturating_sub(narrow_by(part, &self.excused).unwrap_or(0))
        };
        for (part, count) in split(messages, own_failures).collect::<Vec<_>>() {
            if self.settings.delivery_limit.is_some_and(|limit| count > limit) {
                self.bury(part, Reason::DeliveryLimit, journal);
            } else {
                journal.totals.requeued += length(&part);
                let delay_ms = self.settings.retry_delay_ms(*failed, count).max(least_delay_ms);
                let by_policy = journal.unix_ms.saturating_add(delay_ms);
                self.put_back(part, asked.unwrap_or(by_policy), journal);
            }
        }
    }

    fn bury_lapsed(&mut self, messages: &Range<Seq>, journal: &mut Journal) {
        for lapsed in within(&self.lapsed, messages).collect::<Vec<_>>() {
            self.bury(lapsed, Reason::Expired, journal);
        }
    }

    fn put_back(&mut self, messages: Range<Seq>, due_unix_ms: u64, journal: &mut Journal) {
        self.bury_lapsed(&messages, journal);
        for part in self.present(&messages) {
            if due_unix_ms > journal.unix_ms {
                self.delays.insert(part, due_unix_ms);
                journal.rescheduled();
            } else {
                journal.waiting(part, true);
            }
        }
    }
}

fn raise(counts: &mut RangeMap<Seq, u32>, messages: Range<Seq>, by: u32) {
    for (part, count) in split_by(messages, counts).collect::<Vec<_>>() {
        counts.insert(part, count.unwrap_or(0).saturating_add(by));
    }
}
