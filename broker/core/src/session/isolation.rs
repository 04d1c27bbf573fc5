//! Sends a message that keeps failing by itself, so that a consumer's crash can be blamed on the right one.
//!
//! Many clients acknowledge only after they have handled all that one read brought. What is oldest when they crash may
//! then be a healthy message, of any link. So a *suspect* is sent only while nothing on its connection is unsettled,
//! and nothing follows it until it is settled.

use std::time::Instant;

use moorline_model::LinkId;

use crate::limits::{ISOLATION_PAUSE, ISOLATION_WAIT, SUSPECT_DELIVERY_COUNT};

/// The delivery count from which a message is a suspect: before it can die, and not after a single mishap.
pub(super) fn suspect_count(delivery_limit: Option<u32>) -> u32 {
    delivery_limit.map_or(u32::MAX, |limit| limit.clamp(1, SUSPECT_DELIVERY_COUNT))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Isolation {
    #[default]
    Idle,
    /// Nothing is sent until all is settled. `next` is the link whose suspect waits for that.
    Waiting { until: Instant, next: Option<LinkId> },
    /// Nothing is unsettled.
    Clear,
    /// Suspects are sent like any other message.
    Paused { until: Instant },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    All,
    One,
    NoneUntil(Instant),
}

impl Isolation {
    /// How much of its next delivery a link may send.
    #[inline]
    pub fn admit(&mut self, link: LinkId, is_suspect: bool, now: impl FnOnce() -> Instant) -> Admission {
        match (*self, is_suspect) {
            (Self::Idle | Self::Paused { .. }, false) => Admission::All,
            (Self::Waiting { until, .. }, _) => Admission::NoneUntil(until),
            (Self::Clear, false) => {
                *self = Self::Idle;
                Admission::All
            }
            (Self::Clear, true) => {
                *self = Self::Waiting { until: now() + ISOLATION_WAIT, next: None };
                Admission::One
            }
            (state, true) => {
                let now = now();
                if matches!(state, Self::Paused { until } if now < until) {
                    return Admission::All;
                }
                *self = Self::Waiting { until: now + ISOLATION_WAIT, next: Some(link) };
                Admission::NoneUntil(now + ISOLATION_WAIT)
            }
        }
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self, Self::Waiting { .. })
    }

    /// Ends a wait if it can, and then says which link goes first, if any does.
    pub fn review(&mut self, is_all_settled: bool, now: Instant) -> Option<LinkId> {
        let Self::Waiting { until, next } = *self else { return None };
        if is_all_settled {
            *self = Self::Clear;
            return next;
        }
        // The client is slow, or settles only once it has had more.
        if now >= until {
            self.pause(now);
        }
        None
    }

    /// Also for a client that fails messages by itself, whose retries would otherwise come one at a time.
    pub fn pause(&mut self, now: Instant) {
        *self = Self::Paused { until: now + ISOLATION_PAUSE };
    }
}

#[cfg(test)]
mod tests {
    use super::Admission::{All, NoneUntil, One};
    use super::*;

    fn link(slot: u32) -> LinkId {
        LinkId { serial: slot.into(), slot }
    }

    #[test]
    fn a_suspect_waits_for_all_to_be_settled_and_then_all_wait_for_it() {
        let (mut isolation, now) = (Isolation::default(), moorline_runtime::now());
        let (waiting, at) = (NoneUntil(now + ISOLATION_WAIT), || now);
        assert_eq!(
            [false, true, false].map(|is_suspect| isolation.admit(link(1), is_suspect, at)),
            [All, waiting, waiting]
        );
        assert_eq!([false, true].map(|is_settled| isolation.review(is_settled, now)), [None, Some(link(1))]);
        assert_eq!([isolation.admit(link(1), true, at), isolation.admit(link(2), false, at)], [One, waiting]);
        assert_eq!(isolation.review(true, now), None);
        assert_eq!(isolation.admit(link(2), false, at), All);
    }

    #[test]
    fn a_client_that_does_not_settle_is_held_up_once_in_a_pause() {
        let (mut isolation, start) = (Isolation::default(), Instant::now());
        isolation.admit(link(1), true, || start);
        let (late, again) = (start + ISOLATION_WAIT, start + ISOLATION_WAIT + ISOLATION_PAUSE);
        isolation.review(false, late);
        let admitted = [late, again].map(|now| isolation.admit(link(1), true, || now));
        assert_eq!(admitted, [All, NoneUntil(again + ISOLATION_WAIT)]);
    }

    #[test]
    fn a_message_is_a_suspect_before_its_last_try() {
        assert_eq!([None, Some(0), Some(1), Some(20)].map(suspect_count), [u32::MAX, 1, 1, 2]);
    }
}
