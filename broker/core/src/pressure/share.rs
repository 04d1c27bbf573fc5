//! Decides which namespaces are held back while a pod is short of one resource. It does no I/O.
//!
//! The largest is held back first. Each other may then grow by half of what is left, so there is always some left for
//! the next. This is the dynamic threshold of Choudhury and Hahne's shared buffers, applied to growth.

use std::collections::{BTreeMap, BTreeSet};

use crate::limits::LEAST_GROWTH_PARTS;

/// In bytes, by namespace.
pub(super) type Usages = BTreeMap<String, u64>;

/// A shortage begins with `stretch_bytes` of room.
#[derive(Clone, Copy)]
pub(super) struct Gauge {
    pub room_bytes: u64,
    pub stretch_bytes: u64,
}

#[derive(Default)]
pub(super) struct Shares {
    /// The least that each namespace has used since the shortage began.
    baselines: Option<Usages>,
}

impl Shares {
    pub fn review(&mut self, Gauge { room_bytes, stretch_bytes }: Gauge, usages: &Usages) -> BTreeSet<String> {
        if room_bytes >= stretch_bytes {
            self.baselines = None;
            return BTreeSet::new();
        }
        let baselines = self.baselines.get_or_insert_with(|| usages.clone());
        baselines
            .retain(|namespace, baseline| usages.get(namespace).map(|&used| *baseline = used.min(*baseline)).is_some());
        // Something else may have filled a disk, and then the largest namespace is not to blame.
        let largest = usages.values().copied().max().filter(|&used| used >= stretch_bytes);
        let allowed_bytes = (room_bytes / 2).max(stretch_bytes / LEAST_GROWTH_PARTS);
        let is_over = |(namespace, used): &(&String, &u64)| {
            Some(**used) == largest || **used - baselines.get(*namespace).unwrap_or(&0) > allowed_bytes
        };
        usages.iter().filter(is_over).map(|(namespace, _)| namespace.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held(shares: &mut Shares, room_bytes: u64, usages: &[(&str, u64)]) -> Vec<String> {
        let usages = usages.iter().map(|&(namespace, used)| (namespace.to_owned(), used)).collect();
        shares.review(Gauge { room_bytes, stretch_bytes: 640 }, &usages).into_iter().collect()
    }

    #[test]
    fn the_largest_is_held_back_first_and_then_whoever_grows_into_what_is_left() {
        let shares = &mut Shares::default();
        assert_eq!(held(shares, 640, &[("a", 9000), ("b", 2000)]), [""; 0]);
        assert_eq!(held(shares, 600, &[("a", 9040), ("b", 2000)]), ["a"]);
        assert_eq!(held(shares, 450, &[("a", 9040), ("b", 2150)]), ["a"]);
        assert_eq!(held(shares, 345, &[("a", 9040), ("b", 2250), ("c", 5)]), ["a", "b"]);
        assert_eq!(held(shares, 0, &[("a", 9400), ("b", 2250), ("c", 10)]), ["a", "b"]);
        assert_eq!(held(shares, 700, &[("a", 8700), ("b", 2250)]), [""; 0]);
    }

    #[test]
    fn no_one_is_blamed_for_what_something_else_has_filled() {
        assert_eq!(held(&mut Shares::default(), 100, &[("a", 300)]), [""; 0]);
    }
}
