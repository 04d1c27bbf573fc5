//! The text that stands for a number or a UUID, where 0-9-1 has only a string.

const UUID_PREFIX: &[u8] = b"urn:uuid:";
const URN_BYTES: usize = UUID_PREFIX.len() + 36;
/// Where the two digits of each byte are, after the prefix.
const DIGITS_AT: [usize; 16] = [0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34];

/// Short text on the stack.
pub(super) struct Text {
    bytes: [u8; URN_BYTES],
    start: usize,
}

impl Text {
    pub fn of_number(mut number: u64) -> Self {
        let mut text = Self { bytes: [0; URN_BYTES], start: URN_BYTES };
        loop {
            text.start -= 1;
            text.bytes[text.start] = b'0' + (number % 10) as u8;
            number /= 10;
            if number == 0 {
                return text;
            }
        }
    }

    pub fn of_uuid(uuid: [u8; 16]) -> Self {
        let mut bytes = [b'-'; URN_BYTES];
        let (prefix, digits) = bytes.split_at_mut(UUID_PREFIX.len());
        prefix.copy_from_slice(UUID_PREFIX);
        for (byte, at) in uuid.into_iter().zip(DIGITS_AT) {
            digits[at..at + 2].copy_from_slice(&hex(byte).map(|digit| digit.to_ascii_lowercase()));
        }
        Self { bytes, start: 0 }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

/// The UUID that a URN names, in either case.
#[inline]
pub(super) fn parse_urn(text: &[u8]) -> Option<[u8; 16]> {
    let digits = text.strip_prefix(UUID_PREFIX).filter(|_| text.len() == URN_BYTES)?;
    let mut uuid = [0; 16];
    for (byte, at) in uuid.iter_mut().zip(DIGITS_AT) {
        *byte = parse_hex([digits[at], digits[at + 1]])?;
    }
    Text::of_uuid(uuid).as_bytes().eq_ignore_ascii_case(text).then_some(uuid)
}

pub(super) fn hex(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 0xf].map(|half| b"0123456789ABCDEF"[usize::from(half)])
}

pub(super) fn parse_hex(digits: [u8; 2]) -> Option<u8> {
    let [high, low] = digits.map(|digit| char::from(digit).to_digit(16));
    Some(((high? << 4) | low?) as u8)
}
