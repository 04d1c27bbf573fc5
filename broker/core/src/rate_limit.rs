//! Holds a profile's publishers to its rate. It is a virtual scheduling rate limiter (GCRA), which says when each may have
//! more credit.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use moorline_metadata::Profile;
use parking_lot::Mutex;

use crate::limits::{PUBLISHER_CREDIT, RATE_WINDOW};

/// This pod's share of a profile's `publishRate`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rate {
    pub per_second: u64,
    /// How many pods share it.
    pub pods: u32,
}

/// What a profile's connections on this pod have spent.
///
/// Credit is paid for once it is used, so a link that sits on its credit costs the others nothing. Each payment puts
/// the payer behind those before it, which shares the rate evenly.
#[derive(Default)]
pub(crate) struct RateLimiter {
    paid_at: Mutex<Option<Instant>>,
}

/// One limiter for each profile that has a rate, for as long as the profile stays as it is.
#[derive(Default)]
pub(crate) struct RateLimiters(Mutex<Vec<(Weak<Profile>, Arc<RateLimiter>)>>);

impl RateLimiters {
    pub fn of(&self, profile: &Arc<Profile>) -> Option<Arc<RateLimiter>> {
        profile.limits.publish_rate?;
        let limiters = &mut *self.0.lock();
        limiters.retain(|(known, _)| known.strong_count() > 0);
        if let Some((_, limiter)) = limiters.iter().find(|(known, _)| known.as_ptr() == Arc::as_ptr(profile)) {
            return Some(limiter.clone());
        }
        Some(limiters.push_mut((Arc::downgrade(profile), Arc::default())).1.clone())
    }
}

impl Rate {
    /// The credit that a link gets at a time.
    pub fn window(self) -> u32 {
        let messages = RATE_WINDOW.div_duration_f64(self.time_for(1)).round();
        (messages as u32).clamp(1, PUBLISHER_CREDIT)
    }

    fn time_for(self, messages: u32) -> Duration {
        Duration::from_secs_f64(f64::from(messages) * f64::from(self.pods.max(1)) / self.per_second.max(1) as f64)
    }
}

impl RateLimiter {
    /// Returns when the rate will have covered these messages and all before them.
    pub(crate) fn spend(&self, messages: u32, rate: Rate, now: Instant) -> Instant {
        // A little unused time is carried over, or each round trip for credit would be lost to the publisher.
        let earliest = now.checked_sub(RATE_WINDOW).unwrap_or(now);
        let mut paid_at = self.paid_at.lock();
        let from = paid_at.map_or(earliest, |paid_at| paid_at.max(earliest));
        *paid_at.insert(from + rate.time_for(messages))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How much each of `links` publishers gets through in a minute, if each spends its credit at once.
    fn sent_in_a_minute(links: usize, rate: Rate) -> Vec<u32> {
        let (limiter, start) = (RateLimiter::default(), Instant::now());
        let mut publishers = vec![(start, 0); links];
        loop {
            let (due, sent) = publishers.iter_mut().min().unwrap();
            if *due >= start + Duration::from_secs(60) {
                return publishers.into_iter().map(|(_, sent)| sent).collect();
            }
            let now = *due + Duration::from_millis(5);
            (*due, *sent) = (limiter.spend(rate.window(), rate, now).max(now), *sent + rate.window());
        }
    }

    #[test]
    fn publishers_share_the_rate_evenly() {
        for (links, per_second, pods) in [(1, 1000, 1), (4, 1000, 1), (4, 3000, 3), (2, 2, 1)] {
            let rate = Rate { per_second, pods };
            let share = 60 * per_second as u32 / pods / links as u32;
            for sent in sent_in_a_minute(links, rate) {
                assert!(sent.abs_diff(share) <= 2 * rate.window(), "{sent} of {share} at {rate:?}");
            }
        }
    }

    #[test]
    fn idle_time_is_not_saved_up() {
        let (limiter, rate, start) = (RateLimiter::default(), Rate { per_second: 100, pods: 1 }, Instant::now());
        limiter.spend(1, rate, start);
        let later = start + Duration::from_secs(3600);
        assert_eq!(limiter.spend(200, rate, later), later + Duration::from_secs(2) - RATE_WINDOW);
    }

    #[test]
    fn any_rate_gives_some_credit_and_no_more_than_usual() {
        let windows = [0, 1, 1000, u64::MAX].map(|per_second| Rate { per_second, pods: 1 }.window());
        assert_eq!(windows, [1, 1, 100, PUBLISHER_CREDIT]);
    }
}
