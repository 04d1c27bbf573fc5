//! Checks what competing consumers get: each message once in all, and each key in order and on one consumer.

use anyhow::{Result, ensure};

pub enum Sharing {
    /// Any consumer may get any message, and each gets its own in order.
    Free { arrived: Vec<u64>, latest: Vec<Option<u64>> },
    /// The keys take turns, so a key's messages are as many apart as there are keys.
    ByKey { keys: Vec<KeyState>, may_move: bool },
}

#[derive(Clone, Copy)]
pub struct KeyState {
    due: u64,
    consumer: Option<usize>,
}

impl Sharing {
    pub fn free(consumers: usize) -> Self {
        Self::Free { arrived: Vec::new(), latest: vec![None; consumers] }
    }

    /// Keys may move if the consumers join while messages wait.
    pub fn by_key(keys: u64, may_move: bool) -> Self {
        Self::ByKey { keys: (0..keys).map(|due| KeyState { due, consumer: None }).collect(), may_move }
    }

    /// Notes that a consumer has the message with this number.
    #[inline]
    pub fn note(&mut self, consumer: usize, sequence: u64) -> Result<()> {
        match self {
            Self::Free { arrived, latest } => {
                let (word, bit) = ((sequence / 64) as usize, 1 << (sequence % 64));
                arrived.resize(arrived.len().max(word + 1), 0);
                ensure!(arrived[word] & bit == 0, "message {sequence} arrived again");
                arrived[word] |= bit;
                ensure!(latest[consumer].replace(sequence) < Some(sequence), "message {sequence} arrived late");
            }
            Self::ByKey { keys, may_move } => {
                let count = keys.len() as u64;
                let key = &mut keys[(sequence % count) as usize];
                ensure!(key.due == sequence, "message {} was due for its key, and {sequence} arrived", key.due);
                key.due += count;
                let earlier = key.consumer.replace(consumer).unwrap_or(consumer);
                ensure!(
                    *may_move || earlier == consumer,
                    "message {sequence} went to consumer {consumer}, and its key was with {earlier}"
                );
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdicts<const N: usize>(mut sharing: Sharing, deliveries: [(usize, u64); N]) -> [bool; N] {
        deliveries.map(|(consumer, sequence)| sharing.note(consumer, sequence).is_ok())
    }

    #[test]
    fn without_keys_a_repeat_or_a_consumer_out_of_order_is_noticed() {
        let deliveries = [(0, 70), (1, 0), (1, 70), (0, 1)];
        assert_eq!(verdicts(Sharing::free(2), deliveries), [true, true, false, false]);
    }

    #[test]
    fn keys_may_pass_each_other_but_none_may_skip_or_repeat() {
        let deliveries = [(1, 1), (1, 3), (0, 0), (0, 4), (1, 3)];
        assert_eq!(verdicts(Sharing::by_key(2, false), deliveries), [true, true, true, false, false]);
    }

    #[test]
    fn a_key_that_moves_is_noticed_unless_it_may() {
        assert_eq!(verdicts(Sharing::by_key(2, false), [(0, 0), (1, 2)]), [true, false]);
        assert_eq!(verdicts(Sharing::by_key(2, true), [(0, 0), (1, 2)]), [true, true]);
    }
}
