//! Publisher confirms: each message of a channel is answered once, in as few frames as its order allows.

use std::ops::Range;

use rangemap::RangeSet;

use crate::reply::Reply;

pub struct Confirms {
    /// The number of the channel's message that has the tag 1.
    first: u64,
    answered_below: u64,
    /// Those that were answered out of order.
    answered: RangeSet<u64>,
}

impl Confirms {
    pub fn starting_at(first: u64) -> Self {
        Self { first, answered_below: first, answered: RangeSet::new() }
    }

    /// Whether the message was published after confirms were selected.
    pub fn covers(&self, number: u64) -> bool {
        number >= self.first
    }

    pub fn ranges(&self) -> usize {
        self.answered.len()
    }

    /// A message's first answer holds: one that a queue has refused stays so when the others have taken it.
    pub fn answer(&mut self, numbers: Range<u64>, accepted: bool, mut send: impl FnMut(Reply)) {
        let numbers = numbers.start.max(self.answered_below)..numbers.end;
        if numbers.is_empty() {
            return;
        }
        let mut reply = |number: u64, multiple| {
            let tag = number - self.first + 1;
            send(if accepted { Reply::Ack { tag, multiple } } else { Reply::Nack { tag, multiple } });
        };
        if numbers.start > self.answered_below {
            self.answered.gaps(&numbers).flatten().for_each(|number| reply(number, false));
            return self.answered.insert(numbers);
        }
        // Some clients look up the tag itself, so it has to be one that is still open.
        if let Some(last) = self.answered.gaps(&numbers).last() {
            reply(last.end - 1, last.end - 1 > numbers.start);
        }
        self.answered_below = self.answered.get(&numbers.end).map_or(numbers.end, |next| next.end);
        if !self.answered.is_empty() {
            self.answered.remove(numbers.start..self.answered_below);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn messages_in_order_take_one_frame() {
        let (mut confirms, mut sent) = (Confirms::starting_at(5), Vec::new());
        [3..6, 6..100].into_iter().for_each(|numbers| confirms.answer(numbers, true, |reply| sent.push(reply)));
        assert_eq!(sent, [Reply::Ack { tag: 1, multiple: false }, Reply::Ack { tag: 95, multiple: true }]);
    }

    proptest! {
        #[test]
        fn a_client_hears_each_first_answer_once(answers in prop::collection::vec((0..30u64, 1..6u64, any::<bool>()), 0..40)) {
            let (mut confirms, mut open) = (Confirms::starting_at(0), BTreeSet::from_iter(1..=40));
            let (mut expected, mut heard) = (BTreeMap::new(), BTreeMap::new());
            for (start, count, accepted) in answers {
                (start..start + count).for_each(|number| _ = expected.entry(number + 1).or_insert(accepted));
                confirms.answer(start..start + count, accepted, |reply| {
                    let (Reply::Ack { tag, multiple } | Reply::Nack { tag, multiple }) = reply else { panic!() };
                    assert!(open.contains(&tag));
                    let covered = open.extract_if(if multiple { 0 } else { tag }..=tag, |_| true);
                    heard.extend(covered.map(|tag| (tag, matches!(reply, Reply::Ack { .. }))));
                });
                prop_assert_eq!(&heard, &expected);
            }
        }
    }
}
