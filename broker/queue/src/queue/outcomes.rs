//! What each settlement does to a message.

use std::ops::Range;

use moorline_model::ClusterVersion;

use super::Queue;
use super::annotations::delivery_time;
use crate::effect::ApplyContext;
use crate::limits::KEPT_REJECTION_DELAY_MS;
use crate::ranges::{length, split};
use crate::{DeadLettering, Reason, Requeue, Seq, Settlement};

impl Queue {
    /// Ignores the messages that the queue no longer has.
    pub fn settle(&mut self, messages: &Range<Seq>, settlement: &Settlement, context: &mut ApplyContext) {
        for part in self.present(messages) {
            match settlement {
                Settlement::Accepted => {
                    context.totals.acknowledged += length(&part);
                    self.remove(part);
                }
                Settlement::Moved => {
                    context.totals.acknowledged += length(&part);
                    self.remove(part.clone());
                    context.dropped(part);
                }
                Settlement::Rejected | Settlement::Undeliverable(_)
                    if self.settings.dead_lettering == DeadLettering::Keep =>
                {
                    self.requeue(part, &Requeue::FAILED, KEPT_REJECTION_DELAY_MS, context);
                }
                Settlement::Rejected => self.remove_dead(part, Reason::Rejected, context),
                Settlement::Undeliverable(annotations) => {
                    self.annotations.merge(part.clone(), annotations, &mut context.merger);
                    self.remove_dead(part, Reason::Rejected, context);
                }
                Settlement::Requeued(how) => self.requeue(part, how, 0, context),
            }
        }
    }

    /// Frees messages that a move had reserved, as they were before.
    pub fn release_reserved(&mut self, messages: &Range<Seq>, context: &mut ApplyContext) {
        self.delivered.remove(messages.clone());
        for part in self.delays.messages().gaps(messages.clone()).collect::<Vec<_>>() {
            self.put_back(part, 0, context);
        }
        self.remove_ended_while_held(messages, context);
        self.report_delays(messages.clone(), context);
        context.rescheduled();
    }

    fn requeue(&mut self, messages: Range<Seq>, how: &Requeue, least_delay_ms: u64, context: &mut ApplyContext) {
        self.delivered.remove(messages.clone());
        self.rounds.raise(messages.clone(), 1);
        let Requeue::Seen { failed, excused, annotations } = how else {
            if context.version >= ClusterVersion::SECOND {
                self.unsent_rounds.raise(messages.clone(), 1);
            }
            return self.put_back(messages, 0, context);
        };
        self.failures.raise(messages.clone(), u32::from(*failed));
        if *excused {
            self.excused.raise(messages.clone(), u32::from(*failed));
        }
        if let Some(added) = annotations {
            self.annotations.merge(messages.clone(), added, &mut context.merger);
        }
        let asked = annotations.as_deref().and_then(delivery_time).filter(|&due| due > context.unix_ms);
        let own_failures = |part: &mut Range<Seq>| {
            self.failures.narrow(part).unwrap_or(0).saturating_sub(self.excused.narrow(part).unwrap_or(0))
        };
        for (part, count) in split(messages, own_failures).collect::<Vec<_>>() {
            if self.settings.delivery_limit.is_some_and(|limit| count > limit) {
                self.remove_dead(part, Reason::DeliveryLimit, context);
            } else {
                context.totals.requeued += length(&part);
                let delay_ms = self.settings.retry_delay_ms(*failed, count).max(least_delay_ms);
                let by_policy = context.unix_ms.saturating_add(delay_ms);
                self.put_back(part, asked.unwrap_or(by_policy), context);
            }
        }
    }

    /// Removes those that were replaced, or expired, while a consumer held them.
    fn remove_ended_while_held(&mut self, messages: &Range<Seq>, context: &mut ApplyContext) {
        for replaced in self.keys().replaced_while_held.within(messages.clone()).collect::<Vec<_>>() {
            self.remove_replaced(replaced, context);
        }
        for expired_while_held in self.expired_while_held.within(messages.clone()).collect::<Vec<_>>() {
            self.remove_dead(expired_while_held, Reason::Expired, context);
        }
    }

    fn put_back(&mut self, messages: Range<Seq>, due_unix_ms: u64, context: &mut ApplyContext) {
        self.remove_ended_while_held(&messages, context);
        for part in self.present(&messages) {
            if due_unix_ms > context.unix_ms {
                self.delays.insert(part.clone(), due_unix_ms);
                self.report_delays(part, context);
                context.rescheduled();
            } else {
                context.waiting(part, true);
            }
        }
    }
}
