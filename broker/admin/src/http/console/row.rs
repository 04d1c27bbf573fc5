//! A queue as one line of a table, with what is wrong with it.

use moorline_core::{client_id_of, kind_of};
use moorline_model::admin::QueueKind;
use moorline_model::{DEAD_MESSAGE_QUEUE, QueueId, is_memory};
use moorline_runtime::unix_ms;
use serde::Serialize;

use super::catalogue::Entry;
use crate::limits::CONSOLE_HELD_MS;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    id: QueueId,
    namespace: String,
    name: String,
    kind: QueueKind,
    client_id: Option<String>,
    declared: bool,
    durable: bool,
    takes_dead_letters: bool,
    consumers: u64,
    /// Unset while no leader is within reach.
    figures: Option<QueueStats>,
    troubles: Vec<Trouble>,
}

/// Of one queue, or the sum of several.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct QueueStats {
    pub messages: u64,
    unacknowledged: u64,
    delayed: u64,
    bytes: u64,
    dead_letters: u64,
    oldest_age_seconds: Option<u64>,
    /// These three count up, and may start again under a new leader.
    stored: u64,
    acknowledged: u64,
    dead_lettered: u64,
}

/// The gravest come first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Trouble {
    NoLeader,
    Full,
    TargetMissing,
    DeliveryPaused,
    PublishingPaused,
    HoldsDeadLetters,
    NoConsumers,
    Unsettled,
    Ended,
    Collecting,
    Retained,
}

impl QueueStats {
    pub fn sum<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let (mut sum, now_unix_ms) = (Self::default(), unix_ms());
        for depth in entries.into_iter().filter_map(|entry| entry.depth) {
            sum.messages += depth.messages;
            sum.unacknowledged += depth.unacknowledged;
            sum.delayed += depth.delayed;
            sum.bytes += depth.bytes;
            sum.dead_letters += depth.dead_letters;
            let age_seconds = depth.oldest_unix_ms.map(|since| now_unix_ms.saturating_sub(since) / 1000);
            sum.oldest_age_seconds = sum.oldest_age_seconds.max(age_seconds);
            sum.stored += depth.totals.stored;
            sum.acknowledged += depth.totals.acknowledged;
            sum.dead_lettered += depth.totals.dead_lettered;
        }
        sum
    }
}

/// These are for an entry that has been measured.
impl Entry {
    pub fn messages(&self) -> u64 {
        self.depth.map_or(0, |depth| depth.messages)
    }

    pub fn oldest_unix_ms(&self) -> Option<u64> {
        self.depth?.oldest_unix_ms
    }

    pub fn troubles(&self) -> Vec<Trouble> {
        let (settings, depth) = (self.record.settings(), self.depth.unwrap_or_default());
        if self.depth.is_some() && self.record.is_retained() {
            return vec![match self.record.collects_until_unix_ms() {
                Some(_) => Trouble::Collecting,
                None if self.record.has_ended() => Trouble::Ended,
                None => Trouble::Retained,
            }];
        }
        // Letters that wait for their target take room too.
        let reaches = |limit: Option<u64>, held: u64| held > 0 && limit.is_some_and(|limit| held >= limit);
        // A queue refuses what would exceed its bytes, so it counts as full when its average message would.
        let one_more_bytes = depth.bytes.checked_div(depth.messages).unwrap_or(0).saturating_sub(1);
        let full = reaches(settings.limits.max_messages, depth.messages + depth.dead_letters)
            || reaches(settings.limits.max_bytes, depth.bytes + depth.dead_letter_bytes + one_more_bytes);
        let lacks_target = self.target.as_ref().is_some_and(|target| {
            target.id.is_none() && target.queue.as_ref().is_some_and(|name| name != DEAD_MESSAGE_QUEUE)
        });
        let unattended = depth.messages > depth.delayed && self.consumers == 0;
        let checks = [
            (Trouble::NoLeader, self.depth.is_none()),
            (Trouble::Full, full),
            (Trouble::TargetMissing, lacks_target),
            (Trouble::DeliveryPaused, settings.paused.egress),
            (Trouble::PublishingPaused, settings.paused.ingress),
            (Trouble::HoldsDeadLetters, self.takes_dead_letters && depth.messages > 0),
            (Trouble::NoConsumers, !self.takes_dead_letters && unattended),
            (Trouble::Unsettled, is_held_long(depth.held_since_unix_ms, unix_ms())),
        ];
        checks.into_iter().filter_map(|(trouble, holds)| holds.then_some(trouble)).collect()
    }

    pub fn is_durable(&self) -> bool {
        !is_memory(self.record.group) && self.record.creation().is_none_or(|creation| !creation.transient)
    }

    pub fn row(&self) -> Row {
        let record = &self.record;
        Row {
            id: record.id,
            namespace: self.namespace().to_owned(),
            name: self.name.clone(),
            kind: kind_of(record),
            client_id: client_id_of(record).map(str::to_owned),
            declared: record.declaration().is_some() && !record.is_retained(),
            durable: self.is_durable(),
            takes_dead_letters: self.takes_dead_letters,
            consumers: self.consumers,
            figures: self.depth.map(|_| QueueStats::sum([self])),
            troubles: self.troubles(),
        }
    }
}

fn is_held_long(since_unix_ms: Option<u64>, now_unix_ms: u64) -> bool {
    since_unix_ms.is_some_and(|since| now_unix_ms.saturating_sub(since) >= CONSOLE_HELD_MS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_held_long_after_a_minute() {
        let since = [None, Some(40_000), Some(40_001), Some(200_000)];
        assert_eq!(since.map(|since| is_held_long(since, 100_000)), [false, true, false, false]);
    }
}
