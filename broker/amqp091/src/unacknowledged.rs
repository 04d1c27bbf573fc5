//! The deliveries of a channel that its client has yet to acknowledge, by delivery tag.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::fault::Fault;

/// Deliveries with consecutive tags, of one consumer's consecutive messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run<C> {
    pub consumer: C,
    /// The application's numbers for them.
    pub messages: Range<u64>,
    first_tag: u64,
}

pub struct Unacknowledged<C> {
    /// By last tag, which stays as a run is acknowledged from its start.
    older: BTreeMap<u64, Run<C>>,
    /// The run with the highest tags. It is apart, since nearly every delivery extends it.
    newest: Option<Run<C>>,
}

impl<C> Default for Unacknowledged<C> {
    fn default() -> Self {
        Self { older: BTreeMap::new(), newest: None }
    }
}

impl<C: Copy> Run<C> {
    pub fn count(&self) -> u64 {
        self.messages.end - self.messages.start
    }

    fn end_tag(&self) -> u64 {
        self.first_tag + self.count()
    }

    /// Takes off those before `tag`.
    fn split_before(&mut self, tag: u64) -> Self {
        let (start, first_tag) = (self.messages.start, self.first_tag);
        (self.messages.start, self.first_tag) = (start + (tag - first_tag), tag);
        Self { consumer: self.consumer, messages: start..self.messages.start, first_tag }
    }
}

impl<C: Copy + PartialEq> Unacknowledged<C> {
    pub fn runs(&self) -> usize {
        self.older.len()
    }

    /// `tag` is higher than any before.
    #[inline]
    pub fn push(&mut self, tag: u64, consumer: C, message: u64) {
        match &mut self.newest {
            Some(run) if (run.end_tag(), run.consumer, run.messages.end) == (tag, consumer, message) => {
                run.messages.end += 1;
            }
            newest => {
                let older = newest.replace(Run { consumer, messages: message..message + 1, first_tag: tag });
                older.into_iter().for_each(|run| self.put_back(run));
            }
        }
    }

    /// Moves the delivery to `taken`, and with `multiple` every earlier one too. The tag 0 then means all.
    #[inline]
    pub fn take(&mut self, tag: u64, multiple: bool, taken: &mut Vec<Run<C>>) -> Result<(), Fault> {
        if multiple && tag == 0 {
            taken.extend(std::mem::take(&mut self.older).into_values().chain(self.newest.take()));
            return Ok(());
        }
        let holds = |run: &&mut Run<C>| (run.first_tag..run.end_tag()).contains(&tag);
        let found = match self.newest.as_mut().filter(holds) {
            Some(run) => Some(run),
            None => self.older.range_mut(tag..).next().map(|(_, run)| run).filter(holds),
        };
        let run = found.ok_or_else(|| Fault::precondition(format!("unknown delivery tag {tag}")))?;
        let mut head = run.split_before(tag + 1);
        if run.messages.is_empty() && self.newest.take_if(|run| run.messages.is_empty()).is_none() {
            self.older.remove(&tag);
        }
        if multiple {
            taken.extend(self.older.extract_if(..tag, |_, _| true).map(|(_, run)| run));
            // A rollback may have put later tags among the older runs.
            taken.extend(self.newest.take_if(|run| run.first_tag < tag));
        } else if head.first_tag < tag {
            self.put_back(head.split_before(tag));
        }
        taken.push(head);
        Ok(())
    }

    /// A rollback undoes an acknowledgement.
    pub fn put_back(&mut self, run: Run<C>) {
        self.older.insert(run.end_tag() - 1, run);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_agrees_with_a_map_of_single_deliveries(steps in prop::collection::vec((0..8u8, 0..40u64), 0..120)) {
            let (mut runs, mut model, mut next_tag) = (Unacknowledged::default(), BTreeMap::new(), 1);
            for (kind, number) in steps {
                if kind < 4 {
                    let delivery = (number % 9 == 0, next_tag + u64::from(number % 7 == 0) * 100);
                    runs.push(next_tag, delivery.0, delivery.1);
                    model.insert(next_tag, delivery);
                    next_tag += 1;
                    continue;
                }
                let (multiple, rolls_back, mut taken) = (kind % 2 == 1, kind >= 6, Vec::new());
                let is_all = multiple && number == 0;
                let is_known = is_all || model.contains_key(&number);
                prop_assert_eq!(runs.take(number, multiple, &mut taken).is_ok(), is_known);
                let is_meant = |tag: u64| is_known && (is_all || tag == number || (multiple && tag < number));
                let expected: BTreeMap<_, _> = model.clone().into_iter().filter(|(tag, _)| is_meant(*tag)).collect();
                let singles = |run: Run<bool>| (run.first_tag..).zip(run.messages.map(move |it| (run.consumer, it)));
                prop_assert_eq!(&BTreeMap::from_iter(taken.clone().into_iter().flat_map(singles)), &expected);
                match rolls_back {
                    true => taken.into_iter().for_each(|run| runs.put_back(run)),
                    false => model.retain(|tag, _| !expected.contains_key(tag)),
                }
            }
        }
    }
}
