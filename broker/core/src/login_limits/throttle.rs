//! Remembers failed logins, to slow down guessing.
//!
//! Nothing is held against a name alone, or anyone could lock its owner out. And the wait comes before the check, or a
//! guesser would take a slow answer for a no.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::mem;
use std::net::IpAddr;
use std::time::Instant;

use crate::limits::{
    FAILURE_PERIOD, FAILURE_RECORDS, FREE_FAILURES_BY_ADDRESS, FREE_FAILURES_BY_NAME, GUESS_INTERVAL, MAX_GUESS_WAIT,
};

pub(crate) struct Throttle {
    keys: RandomState,
    /// When `recent` is full or a period old, it takes the place of `older`.
    recent: HashMap<u64, Record>,
    older: HashMap<u64, Record>,
    since: Instant,
}

/// The keys of a login's address, and of its name at that address.
#[derive(Clone, Copy)]
pub(crate) struct Attempt {
    address: u64,
    name: u64,
}

#[derive(Clone, Copy)]
struct Record {
    failures: u32,
    next_check: Instant,
}

impl Throttle {
    pub fn new(now: Instant) -> Self {
        Self { keys: RandomState::new(), recent: HashMap::new(), older: HashMap::new(), since: now }
    }

    pub fn attempt(&self, source: IpAddr, user: (&str, &str)) -> Attempt {
        Attempt { address: self.keys.hash_one(source), name: self.keys.hash_one((source, user)) }
    }

    /// For a secret that is too long to guess. Failures with other secrets do not delay it, so clients that share an
    /// address, as all who come through a port-forward do, cannot hold up each other's names.
    pub fn attempt_with(&self, source: IpAddr, secret: impl Hash) -> Attempt {
        Attempt { address: self.keys.hash_one(source), name: self.keys.hash_one((source, secret)) }
    }

    pub fn is_suspect(&mut self, attempt: Attempt, now: Instant) -> bool {
        self.failures(attempt.address, now) >= FREE_FAILURES_BY_ADDRESS
    }

    /// When the attempt may be checked, unless too many wait already.
    pub fn reserve(&mut self, attempt: Attempt, now: Instant) -> Option<Instant> {
        if self.failures(attempt.name, now) < FREE_FAILURES_BY_NAME {
            return Some(now);
        }
        let record = self.record(attempt.name, now);
        let due = Some(record.next_check.max(now)).filter(|&due| due <= now + MAX_GUESS_WAIT)?;
        record.next_check = due + GUESS_INTERVAL;
        Some(due)
    }

    /// A success clears its name, so that clients whose password has been put right come back at once.
    pub fn note(&mut self, attempt: Attempt, succeeded: bool, now: Instant) {
        if succeeded {
            self.recent.remove(&attempt.name);
            self.older.remove(&attempt.name);
            return;
        }
        for key in [attempt.address, attempt.name] {
            let record = self.record(key, now);
            record.failures = record.failures.saturating_add(1);
        }
    }

    fn failures(&mut self, key: u64, now: Instant) -> u32 {
        self.age(now);
        self.recent.get(&key).or(self.older.get(&key)).map_or(0, |record| record.failures)
    }

    fn record(&mut self, key: u64, now: Instant) -> &mut Record {
        self.age(now);
        let fresh = Record { failures: 0, next_check: now };
        self.recent.entry(key).or_insert_with(|| self.older.remove(&key).unwrap_or(fresh))
    }

    fn age(&mut self, now: Instant) {
        if now >= self.since + 2 * FAILURE_PERIOD {
            self.recent.clear();
        }
        if now >= self.since + FAILURE_PERIOD || self.recent.len() >= FAILURE_RECORDS {
            (self.older, self.since) = (mem::take(&mut self.recent), now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attempt(throttle: &Throttle, host: u8, name: &str) -> Attempt {
        throttle.attempt([127, 0, 0, host].into(), (name, "default"))
    }

    /// One in which `shop` has used up its free failures from host 1.
    fn after_guessing(now: Instant) -> (Throttle, Attempt) {
        let mut throttle = Throttle::new(now);
        let guess = attempt(&throttle, 1, "shop");
        for _ in 0..FREE_FAILURES_BY_NAME {
            assert_eq!(throttle.reserve(guess, now), Some(now));
            throttle.note(guess, false, now);
        }
        (throttle, guess)
    }

    #[test]
    fn guesses_are_paced_and_no_other_name_or_address_waits_for_them() {
        let now = moorline_runtime::now();
        let (mut throttle, guess) = after_guessing(now);
        let turns: Vec<_> = std::iter::from_fn(|| throttle.reserve(guess, now)).map(|due| due - now).collect();
        assert_eq!(turns, [0, 1, 2, 3, 4, 5].map(|count| count * GUESS_INTERVAL));
        for other in [attempt(&throttle, 2, "shop"), attempt(&throttle, 1, "billing")] {
            assert_eq!([(); 2].map(|()| throttle.reserve(other, now)), [Some(now); 2]);
        }
    }

    #[test]
    fn a_success_or_a_rest_clears_the_name() {
        let now = moorline_runtime::now();
        let ((mut succeeded, first), (mut rested, second)) = (after_guessing(now), after_guessing(now));
        succeeded.note(first, true, now);
        assert_eq!([(); 2].map(|()| succeeded.reserve(first, now)), [Some(now); 2]);
        let later = now + 2 * FAILURE_PERIOD;
        assert_eq!([(); 2].map(|()| rested.reserve(second, later)), [Some(later); 2]);
    }

    #[test]
    fn trying_many_names_marks_the_address_and_takes_bounded_memory() {
        let now = moorline_runtime::now();
        let mut throttle = Throttle::new(now);
        for number in 0..3 * FAILURE_RECORDS {
            throttle.note(attempt(&throttle, 1, &number.to_string()), false, now);
        }
        assert!(throttle.recent.len() + throttle.older.len() <= 2 * FAILURE_RECORDS);
        assert!(throttle.is_suspect(attempt(&throttle, 1, "new"), now));
        assert!(!throttle.is_suspect(attempt(&throttle, 2, "new"), now));
    }
}
