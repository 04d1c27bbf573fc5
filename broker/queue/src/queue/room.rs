//! A queue's limits: what it admits, and what a ring pushes out.

use moorline_model::{ClusterVersion, Limits};

use super::Queue;
use crate::amount::Amount;
use crate::effect::Journal;
use crate::limits::{MESSAGE_OVERHEAD_BYTES, OUTBOX};
use crate::{DeadLettering, Reason, Refusal};

/// What the queues of a group in memory may take, once that runs short.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Ration {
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

    pub fn forbid_pushing_out(&mut self) {
        self.makes_room = false;
    }

    pub fn release(&mut self, freed: Amount) {
        self.taken = self.taken.minus(freed);
    }
}

impl Queue {
    /// `next_size` is that of the first message to be admitted.
    pub fn room(&self, ration: Option<Ration>, next_size: u32, journal: &Journal) -> Room {
        let is_backed_up = self.outbox_is_backed_up(ration, journal);
        let letters = if self.letters_count(ration, journal) { self.dead_letters() } else { Amount::default() };
        // Pushing a message into the outbox frees nothing, so a ring does that only while its target keeps up. One
        // that discards what it pushes out goes on until the letters alone are more than it may hold.
        let can_push_out = letters.messages == 0
            || !is_backed_up
            || (self.settings.dead_lettering == DeadLettering::Fallback
                && ration.is_none()
                && !letters.exceeds(most_of(&self.settings.limits)));
        let limits = if can_push_out { self.settings.ring_limits() } else { self.settings.limits };
        Room {
            limits: ration.map_or(limits, |ration| self.rationed_limits(limits, ration, next_size)),
            paused: self.settings.paused.ingress,
            makes_room: self.settings.is_ring() && can_push_out,
            taken: self.backlog.amount().plus(letters),
        }
    }

    /// How much of its own waiting letters does not count against the dead letters that it is sent. As publishers get no
    /// such room, they cannot fill a circle of queues so far that each waits for the next.
    pub fn leeway_for_letters(&self, ration: Option<Ration>, journal: &Journal) -> Amount {
        if ration.is_some() || !self.letters_count(ration, journal) {
            return Amount::default();
        }
        self.dead_letters().least(most_of(&self.settings.limits))
    }

    /// Whether the waiting letters count against the limits. Version 1 dropped letters where this now holds them.
    fn letters_count(&self, ration: Option<Ration>, journal: &Journal) -> bool {
        // If refused messages counted, a steady publisher's would keep the queue full for good.
        ration.is_some()
            || (self.settings.dead_lettering == DeadLettering::AtLeastOnce && !self.settings.refuses_into_letters())
            || (journal.version >= ClusterVersion::SECOND && self.outbox_is_backed_up(ration, journal))
    }

    pub(super) fn outbox_is_backed_up(&self, ration: Option<Ration>, journal: &Journal) -> bool {
        let stalls = self.outbox.as_ref().and_then(|outbox| outbox.stalls_unix_ms());
        stalls.is_some_and(|at| ration.is_some() || at <= journal.unix_ms || self.dead_letters().exceeds(OUTBOX))
    }

    /// Brings a ring within its limits. What consumers hold goes only when nothing but the newest message is left, and
    /// never as a dead letter, which would put it in two places.
    pub fn trim(&mut self, limits: &Limits, journal: &mut Journal) {
        let most = most_of(limits);
        let spares_held = self.settings.dead_letters(Reason::MaxLen);
        let mut from = 0;
        while self.settings.is_ring() && self.backlog.amount().exceeds(most) {
            let end = self.backlog.next() - u64::from(!spares_held);
            let unheld = self.first_unheld(from..end);
            from = unheld.as_ref().map_or(end, |messages| messages.start);
            let held = || self.backlog.present().first().cloned().filter(|_| !spares_held);
            let Some(oldest) = unheld.or_else(held) else { return };
            self.bury(self.backlog.excess(oldest, most), Reason::MaxLen, journal);
        }
    }

    fn rationed_limits(&self, limits: Limits, ration: Ration, next_size: u32) -> Limits {
        // A consumer that keeps up can have one message that is larger than its share.
        let alone = if self.backlog.messages() == 0 { ration.room_bytes.min(next_size.into()) } else { 0 };
        let bytes = ration.share_bytes.max(alone);
        let lower = |own: Option<u64>, ration: u64| Some(own.map_or(ration, |own| own.min(ration)));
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
