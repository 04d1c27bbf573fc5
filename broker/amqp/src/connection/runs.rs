//! Unsettled deliveries, stored as runs of consecutive numbers.

use std::collections::BTreeMap;
use std::ops::Range;

/// A map from numbers to numbers, such as delivery ids to tokens, in which entries that rise together share one run.
///
/// Whatever adds or removes runs also updates a tally, so that one bound can cover a whole connection.
pub(super) struct Runs<T> {
    by_first_key: BTreeMap<u64, Run<T>>,
}

/// The numbers `first..first + len`, with something that they have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Run<T> {
    pub first: u64,
    pub len: u64,
    pub tag: T,
}

impl<T> Default for Runs<T> {
    fn default() -> Self {
        Self { by_first_key: BTreeMap::new() }
    }
}

impl<T: Copy + PartialEq> Runs<T> {
    pub fn len(&self) -> usize {
        self.by_first_key.len()
    }

    /// Maps the keys from `key` onwards to `run`. None of them may be present.
    #[inline]
    pub fn insert(&mut self, key: u64, run: Run<T>, tally: &mut usize) {
        if let Some(mut entry) = self.by_first_key.last_entry() {
            let (last_key, last) = (*entry.key(), entry.get_mut());
            if last_key + last.len == key && last.first + last.len == run.first && last.tag == run.tag {
                last.len += run.len;
                return;
            }
        }
        self.by_first_key.insert(key, run);
        *tally += 1;
    }

    /// Removes the lowest run of entries within `keys`, and returns its first key with it.
    pub fn take_first(&mut self, keys: Range<u64>, tally: &mut usize) -> Option<(u64, Run<T>)> {
        if keys.is_empty() {
            return None;
        }
        // Clients mostly settle in order, and a consumer of groups has a run for each delivery.
        if let Some(first) =
            self.by_first_key.first_entry().filter(|it| keys.contains(it.key()) && it.key() + it.get().len <= keys.end)
        {
            *tally -= 1;
            return Some(first.remove_entry());
        }
        let straddling = self.by_first_key.range(..=keys.start).next_back();
        let straddling = straddling.filter(|(key, run)| **key + run.len > keys.start);
        let (&key, &run) = straddling.or_else(|| self.by_first_key.range(keys.clone()).next())?;
        let (start, end) = (key.max(keys.start), (key + run.len).min(keys.end));
        let part = |from: u64, to: u64| Run { first: run.first + (from - key), len: to - from, tag: run.tag };
        *tally -= self.len();
        if key < start {
            self.by_first_key.insert(key, part(key, start));
        } else {
            self.by_first_key.remove(&key);
        }
        if end < key + run.len {
            self.by_first_key.insert(end, part(end, key + run.len));
        }
        *tally += self.len();
        Some((start, part(start, end)))
    }

    /// Each run with its first key.
    pub fn iter(&self) -> impl Iterator<Item = (u64, Run<T>)> {
        self.by_first_key.iter().map(|(&key, &run)| (key, run))
    }

    pub fn remove_tagged(&mut self, tag: T, tally: &mut usize) {
        *tally -= self.len();
        self.by_first_key.retain(|_, run| run.tag != tag);
        *tally += self.len();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn runs_behave_as_a_plain_map(steps in prop::collection::vec((0..8_u8, 0..60_u64, 0..12_u64), 0..80)) {
            let (mut runs, mut plain, mut tally) = (Runs::default(), BTreeMap::new(), 0);
            let (mut key, mut value) = (0, 100);
            for (choice, start, len) in steps {
                if choice < 6 {
                    key += 1 + u64::from(choice == 0);
                    value += 1 + u64::from(choice == 1);
                    runs.insert(key, Run { first: value, len: 1, tag: choice == 2 }, &mut tally);
                    plain.insert(key, (value, choice == 2));
                } else {
                    let taken: Vec<_> = std::iter::from_fn(|| runs.take_first(start..start + len, &mut tally))
                        .flat_map(|(key, run)| (0..run.len).map(move |n| (key + n, (run.first + n, run.tag))))
                        .collect();
                    prop_assert_eq!(taken, plain.extract_if(start..start + len, |_, _| true).collect::<Vec<_>>());
                }
                prop_assert_eq!(tally, runs.len());
            }
        }
    }
}
