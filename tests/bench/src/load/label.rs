//! Group keys and message ids. Each is text of a fixed length that follows from a message's sequence number, so it
//! can be written into a message that is laid out once.

use crate::amqp::code;
use crate::amqp::encode::Value::{Null, Text};
use crate::amqp::encode::composite;

/// The place of group-id among the properties.
const GROUP_ID_FIELD: usize = 10;
const COUNTER_DIGITS: usize = 10;
const KEY_DIGITS: usize = 7;
const UUID: &str = "00000000-0000-0000-0000-000000000000";
pub const LONGEST_LABEL_BYTES: usize = UUID.len();

#[derive(Clone, Copy)]
pub enum Label {
    /// A group-id such as `customer-0000042`. This many take turns.
    GroupKeys(u64),
    /// A message-id such as `order-0000000042`.
    CountedIds,
    /// A message-id that is a random UUID, as text.
    RandomIds,
}

impl Label {
    pub fn blank(self) -> &'static str {
        match self {
            Self::GroupKeys(_) => "customer-0000000",
            Self::CountedIds => "order-0000000000",
            Self::RandomIds => UUID,
        }
    }

    /// A properties section that ends in the blank label.
    pub fn properties(self) -> Vec<u8> {
        let mut fields = vec![Null; if matches!(self, Self::GroupKeys(_)) { GROUP_ID_FIELD } else { 0 }];
        fields.push(Text(self.blank()));
        composite(code::PROPERTIES, fields).encode()
    }

    /// Turns the blank label into that of one message.
    #[inline]
    pub fn fill(self, sequence: u64, label: &mut [u8]) {
        let length = label.len();
        match self {
            Self::GroupKeys(keys) => write_decimal(sequence % keys, &mut label[length - KEY_DIGITS..]),
            Self::CountedIds => write_decimal(sequence, &mut label[length - COUNTER_DIGITS..]),
            Self::RandomIds => write_uuid(sequence, label),
        }
    }
}

#[inline]
fn write_decimal(mut number: u64, digits: &mut [u8]) {
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
}

/// Version 4 of RFC 9562: all but six bits are random.
#[inline]
fn write_uuid(sequence: u64, text: &mut [u8]) {
    const PLACES: [usize; 16] = [0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34];
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    let random = u128::from(split_mix(sequence << 1)) << 64 | u128::from(split_mix(sequence << 1 | 1));
    let mut bytes = random.to_be_bytes();
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
    for (place, byte) in PLACES.into_iter().zip(bytes) {
        (text[place], text[place + 1]) = (DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 0xf)]);
    }
}

/// The output of SplitMix64 at this position.
#[inline]
fn split_mix(position: u64) -> u64 {
    let state = position.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ state >> 31
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(label: Label, sequence: u64) -> String {
        let mut text = label.blank().as_bytes().to_vec();
        label.fill(sequence, &mut text);
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn labels_look_like_those_of_applications() {
        assert_eq!(text(Label::GroupKeys(10_000), 30_042), "customer-0000042");
        assert_eq!(text(Label::CountedIds, 30_042), "order-0000030042");
        assert_eq!(text(Label::RandomIds, 0), "e220a839-7b1d-4daf-ae78-9e6aa1b965f4");
    }
}
