use super::code;
use super::encode::Value::{Binary, Bool, Uint};
use super::encode::{Layer, Value, composite, frame};

/// Stands for a number that differs from frame to frame.
const PLACEHOLDER: u32 = 0xfafb_fcfd;

/// A frame that is laid out once, with room for two numbers.
pub struct Template {
    bytes: Vec<u8>,
    placeholders: Vec<usize>,
}

impl Template {
    /// A transfer up to its message. Its numbers are the delivery's id and tag.
    pub fn transfer(message_bytes: usize) -> Self {
        let tag = PLACEHOLDER.to_be_bytes();
        let fields = [Uint(0), Uint(PLACEHOLDER), Binary(&tag), Uint(0), Bool(false)];
        Self::new(&composite(code::TRANSFER, fields), message_bytes)
    }

    /// The same, for a part of a message that more will follow.
    pub fn partial_transfer(part_bytes: usize) -> Self {
        let tag = PLACEHOLDER.to_be_bytes();
        let fields = [Uint(0), Uint(PLACEHOLDER), Binary(&tag), Uint(0), Bool(false), Bool(true)];
        Self::new(&composite(code::TRANSFER, fields), part_bytes)
    }

    /// A disposition that accepts. Its numbers are the first and the last delivery.
    pub fn acceptance() -> Self {
        let fields = [Bool(true), Uint(PLACEHOLDER), Uint(PLACEHOLDER), Bool(true), composite(code::ACCEPTED, [])];
        Self::new(&composite(code::DISPOSITION, fields), 0)
    }

    fn new(performative: &Value, payload_bytes: usize) -> Self {
        let mut bytes = frame(Layer::Amqp, performative, &vec![0; payload_bytes]);
        bytes.truncate(bytes.len() - payload_bytes);
        let placeholders = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(&PLACEHOLDER.to_be_bytes())).collect();
        Self { bytes, placeholders }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn write(&self, numbers: [u32; 2], out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&self.bytes);
        for (position, number) in self.placeholders.iter().zip(numbers) {
            out[start + position..][..4].copy_from_slice(&number.to_be_bytes());
        }
    }
}
