//! A queue's limits: what it admits, and what a *ring*, a queue with `overflow: DropOldest`, drops to make room.

use std::ops::Range;

use moorline_model::{ClusterVersion, Limits};

use super::Queue;
use crate::amount::Amount;
use crate::effect::ApplyContext;
use crate::limits::{MESSAGE_OVERHEAD_BYTES, OUTBOX, REMOVAL_STEP_MESSAGES, REMOVED_RANGE_COST};
use crate::ranges::{at_most, length};
use crate::seq_set::SeqSet;
use crate::{DeadLettering, QueueSettings, Reason, Refusal, Seq};

/// What a namespace may still take of an in-memory group that is running short, and each queue's equal share of that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct MemoryShare {
    pub room_bytes: u64,
    pub share_bytes: u64,
}

/// Counts messages against a queue's limits, before they are stored.
pub(crate) struct Room {
    pub limits: Limits,
    paused: bool,
    /// A ring makes room, so only each message by itself has to fit.
    makes_room: bool,
    taken: Amount,
}

impl Room {
    /// Counts the leading `sizes` that fit. Returns how many they are, and why the next one does not.
    pub fn admit(&mut self, sizes: &[u32]) -> (usize, Option<Refusal>) {
        for (fitting, &size) in sizes.iter().enumerate() {
            let one = Amount::of_one(size);
            let taken = if self.makes_room { one } else { self.taken.plus(one) };
            let Limits { max_messages, max_bytes, max_message_bytes, .. } = self.limits;
            let refusal = (self.paused.then_some(Refusal::Paused))
                .or(max_message_bytes.filter(|&most| one.bytes > most).map(Refusal::MaxMessageBytes))
                .or(max_messages.filter(|&most| taken.messages > most).map(Refusal::MaxMessages))
                .or(max_bytes.filter(|&most| taken.bytes > most).map(Refusal::MaxBytes));
            if refusal.is_some() {
                return (fitting, refusal);
            }
            self.taken = taken;
        }
        (sizes.len(), None)
    }

    /// Counts one message if it fits once another, of the size given, has left for it. Otherwise says why not.
    pub fn admit_in_place_of(&mut self, size: u32, replaced_size: Option<u32>) -> Option<Refusal> {
        let before = self.taken;
        self.release(replaced_size.map(Amount::of_one).unwrap_or_default());
        self.admit(&[size]).1.inspect(|_| self.taken = before)
    }

    pub fn forbid_pushing_out(&mut self, settings: &QueueSettings) {
        self.makes_room = false;
        if settings.is_trimmed_by_leader() {
            let lower = |one: Option<u64>, other| one.into_iter().chain(other).min();
            self.limits.max_messages = lower(self.limits.max_messages, settings.limits.max_messages);
            self.limits.max_bytes = lower(self.limits.max_bytes, settings.limits.max_bytes);
        }
    }

    pub fn release(&mut self, freed: Amount) {
        self.taken = self.taken.minus(freed);
    }
}

impl Queue {
    /// `next_size` is that of the first message to be admitted.
    pub fn room(&self, memory_share: Option<MemoryShare>, next_size: u32, context: &ApplyContext) -> Room {
        let is_backed_up = self.outbox_is_backed_up(memory_share, context);
        let letters = if self.letters_count(memory_share, context) { self.dead_letters() } else { Amount::default() };
        // Moving a message to the outbox frees nothing, so a ring does that only while its target keeps up. A ring that
        // discards what it drops goes on until the waiting letters alone exceed its limits.
        let can_push_out = letters.messages == 0
            || !is_backed_up
            || (matches!(self.settings.dead_lettering, DeadLettering::Fallback | DeadLettering::FallbackOverLimit)
                && memory_share.is_none()
                && !letters.exceeds(most_of(&self.settings.limits)));
        let limits = if can_push_out { self.settings.ring_limits() } else { self.settings.limits };
        let makes_room = self.settings.is_ring() && can_push_out;
        // A share of memory is for all that the queue has.
        let counted = if self.settings.counts_only_ready && !makes_room && memory_share.is_none() {
            self.backlog.amount().minus(self.measure(&self.not_ready()))
        } else {
            self.backlog.amount()
        };
        Room {
            limits: memory_share
                .map_or(limits, |memory_share| self.limits_within_share(limits, memory_share, next_size)),
            paused: self.settings.paused.ingress,
            makes_room,
            taken: counted.plus(letters),
        }
    }

    /// How much of the queue's own waiting letters is not counted when it admits dead letters from others. Publishers
    /// get no such extra room, so they cannot fill a cycle of dead-letter targets until each waits for the next.
    pub fn uncounted_letters(&self, memory_share: Option<MemoryShare>, context: &ApplyContext) -> Amount {
        if memory_share.is_some() || !self.letters_count(memory_share, context) {
            return Amount::default();
        }
        self.dead_letters().least(most_of(&self.settings.limits))
    }

    /// Whether the waiting letters count against the limits. Where version 2 counts them, version 1 dropped them.
    fn letters_count(&self, memory_share: Option<MemoryShare>, context: &ApplyContext) -> bool {
        // If dead letters made of refused messages counted, a steady publisher would keep the queue full for ever.
        memory_share.is_some()
            || (self.settings.dead_lettering == DeadLettering::AtLeastOnce && !self.settings.refuses_into_letters())
            || (context.version >= ClusterVersion::SECOND && self.outbox_is_backed_up(memory_share, context))
    }

    pub(super) fn outbox_is_backed_up(&self, memory_share: Option<MemoryShare>, context: &ApplyContext) -> bool {
        let stalls = self.outbox.as_ref().and_then(|outbox| outbox.stalls_unix_ms());
        stalls.is_some_and(|at| memory_share.is_some() || at <= context.unix_ms || self.dead_letters().exceeds(OUTBOX))
    }

    /// Brings a ring within its limits. Messages that consumers hold are dropped only when nothing else but the newest
    /// is left. They are never dead-lettered, which would put them in two places.
    pub fn trim(&mut self, limits: &Limits, context: &mut ApplyContext) {
        let most = most_of(limits);
        let spares_held = self.settings.dead_letters(Reason::MaxLen);
        let (mut from, mut step) = (0, context.removal_step());
        while self.settings.is_ring() && self.backlog.amount().exceeds(most) {
            if step == 0 {
                self.is_trimming = true;
                return context.rescheduled();
            }
            let end = self.backlog.next() - u64::from(!spares_held);
            let unheld = self.first_unheld(from..end);
            from = unheld.as_ref().map_or(end, |messages| messages.start);
            let held = || self.backlog.present().first().filter(|_| !spares_held);
            let Some(oldest) = unheld.or_else(held) else { return };
            let excess = self.backlog.excess(at_most(&oldest, step), most);
            step = step.saturating_sub(length(&excess) + REMOVED_RANGE_COST);
            self.remove_dead(excess, Reason::MaxLen, context);
        }
    }

    /// The oldest of `ready`, as many as are beyond the limits, up to the most that one command removes.
    pub fn excess_of(&self, ready: &SeqSet) -> Vec<Range<Seq>> {
        let (most, mut excess) = (most_of(&self.settings.limits), Vec::new());
        if !self.backlog.amount().exceeds(most) {
            return excess;
        }
        let (mut left, mut step) = (self.measure(ready), REMOVAL_STEP_MESSAGES);
        for part in ready.iter() {
            let part = self.backlog.excess_from(left, at_most(&part, step), most);
            if part.is_empty() {
                break;
            }
            left = left.minus(self.backlog.amount_in(part.clone()));
            step = step.saturating_sub(length(&part) + REMOVED_RANGE_COST);
            excess.push(part);
        }
        excess
    }

    /// Removes what the leader chose with [`Self::excess_of`], unless a move has reserved it since.
    pub fn push_out(&mut self, messages: &[Range<Seq>], context: &mut ApplyContext) {
        let present = messages.iter().flat_map(|part| self.present(part));
        for unheld in Vec::from_iter(present.flat_map(|part| self.delivered.gaps(part))) {
            self.remove_dead(unheld, Reason::MaxLen, context);
        }
    }

    /// The amount of some messages that are all present. Their bytes are added up only if those have a limit, and from
    /// the other messages if these are fewer.
    fn measure(&self, some: &SeqSet) -> Amount {
        let bytes_in = |span| self.backlog.amount_in(span).bytes;
        let bytes = match self.settings.limits.max_bytes {
            None => 0,
            Some(_) if some.count() <= self.backlog.messages() / 2 => some.iter().map(bytes_in).sum(),
            Some(_) => self.backlog.amount().bytes - some.gaps(self.backlog.span()).map(bytes_in).sum::<u64>(),
        };
        Amount { messages: some.count(), bytes }
    }

    fn limits_within_share(&self, limits: Limits, memory_share: MemoryShare, next_size: u32) -> Limits {
        // A consumer that keeps up can have one message that is larger than its share.
        let alone = if self.backlog.messages() == 0 { memory_share.room_bytes.min(next_size.into()) } else { 0 };
        let bytes = memory_share.share_bytes.max(alone);
        let lower = |own: Option<u64>, memory_share: u64| Some(own.map_or(memory_share, |own| own.min(memory_share)));
        Limits {
            max_bytes: lower(limits.max_bytes, bytes),
            max_messages: lower(limits.max_messages, bytes / MESSAGE_OVERHEAD_BYTES),
            ..limits
        }
    }
}

fn most_of(limits: &Limits) -> Amount {
    Amount { messages: limits.max_messages.unwrap_or(u64::MAX), bytes: limits.max_bytes.unwrap_or(u64::MAX) }
}
