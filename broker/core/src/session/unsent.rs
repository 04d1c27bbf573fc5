//! What has been dispatched to a consumer, and it has yet to send.

use std::collections::VecDeque;
use std::ops::Range;

use moorline_queue::{Delivery, Seq};

#[derive(Default)]
pub(super) struct Unsent {
    deliveries: VecDeque<Delivery>,
    count: u64,
}

impl Unsent {
    pub fn count(&self) -> u64 {
        self.count
    }

    #[inline]
    pub fn next(&self) -> Option<&Delivery> {
        self.deliveries.front()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Delivery> {
        self.deliveries.iter()
    }

    pub fn extend(&mut self, deliveries: Vec<Delivery>) {
        self.count += deliveries.iter().map(|delivery| delivery.messages.end - delivery.messages.start).sum::<u64>();
        self.deliveries.extend(deliveries);
    }

    /// Takes up to `most` messages off the first delivery.
    pub fn take_first(&mut self, most: u64) -> Option<Range<Seq>> {
        let next = self.deliveries.front_mut()?;
        let taken = next.messages.start..next.messages.end.min(next.messages.start.saturating_add(most));
        start_at(next, taken.end);
        self.deliveries.pop_front_if(|next| next.messages.is_empty());
        self.count -= taken.end - taken.start;
        Some(taken)
    }

    /// Takes messages off the last delivery, unless no more than `keep` are left.
    pub fn take_beyond(&mut self, keep: u64) -> Option<Range<Seq>> {
        let last = self.deliveries.back_mut().filter(|_| self.count > keep)?;
        let excess = (self.count - keep).min(last.messages.end - last.messages.start);
        last.messages.end -= excess;
        let taken = last.messages.end..last.messages.end + excess;
        self.deliveries.pop_back_if(|last| last.messages.is_empty());
        self.count -= excess;
        Some(taken)
    }

    /// Takes out those that are among `messages`, which is sorted.
    pub fn take_among(&mut self, messages: &[Range<Seq>]) -> Vec<Range<Seq>> {
        let mut taken = Vec::new();
        for mut delivery in std::mem::take(&mut self.deliveries) {
            let Range { start, end } = delivery.messages;
            let later = &messages[messages.partition_point(|among| among.end <= start)..];
            for among in later.iter().take_while(|among| among.start < end) {
                let overlap = among.start.max(start)..among.end.min(end);
                if delivery.messages.start < overlap.start {
                    self.deliveries
                        .push_back(Delivery { messages: delivery.messages.start..overlap.start, ..delivery.clone() });
                }
                start_at(&mut delivery, overlap.end);
                self.count -= overlap.end - overlap.start;
                taken.push(overlap);
            }
            self.deliveries.extend(Some(delivery).filter(|rest| !rest.messages.is_empty()));
        }
        taken
    }
}

fn start_at(delivery: &mut Delivery, start: Seq) {
    delivery.ordinal += (start - delivery.messages.start) as u32;
    delivery.messages.start = start;
}

#[cfg(test)]
mod tests {
    use moorline_model::EntryIndex;

    use super::*;

    fn delivery(messages: Range<Seq>, ordinal: u32) -> Delivery {
        Delivery { messages, entry: EntryIndex(1), ordinal, ..Delivery::default() }
    }

    #[test]
    fn what_is_left_of_a_delivery_still_names_its_own_bodies() {
        let mut unsent = Unsent::default();
        unsent.extend(vec![delivery(20..30, 100), delivery(0..5, 0)]);
        assert_eq!(unsent.take_among(&[3..21, 24..26, 40..50]), [20..21, 24..26, 3..5]);
        assert_eq!(unsent.deliveries, [delivery(21..24, 101), delivery(26..30, 106), delivery(0..3, 0)]);
        assert_eq!((unsent.take_first(2), unsent.take_beyond(6)), (Some(21..23), Some(1..3)));
        assert_eq!((unsent.next(), unsent.count(),), (Some(&delivery(23..24, 103)), 6));
        assert_eq!(unsent.take_beyond(6), None);
    }
}
