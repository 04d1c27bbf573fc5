//! The protocol's primitive types, and the frame around every payload.

use crate::fault::{Code, Fault, MethodId};
use crate::limits::MAX_SHORT_STRING_BYTES;

/// The second is that of AMQP 0-9, which older clients send and RabbitMQ takes.
pub const PROTOCOL_HEADERS: [[u8; 8]; 2] = [*b"AMQP\0\0\x09\x01", *b"AMQP\x01\x01\0\x09"];

pub(crate) const METHOD_FRAME: u8 = 1;
pub(crate) const HEADER_FRAME: u8 = 2;
pub(crate) const BODY_FRAME: u8 = 3;
pub(crate) const HEARTBEAT_FRAME: u8 = 8;
const FRAME_END: u8 = 0xce;
/// A frame's type, channel and size, and with them its last byte.
const FRAME_HEAD_BYTES: usize = 7;
pub(crate) const FRAME_OVERHEAD_BYTES: usize = FRAME_HEAD_BYTES + 1;

pub(crate) struct Frame<'a> {
    pub kind: u8,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame that `input` starts with, once it is there whole. Like RabbitMQ, this lets the payload alone have
    /// `max_bytes`, since some clients count in that way.
    #[inline]
    pub fn first(input: &'a [u8], max_bytes: usize) -> Result<Option<Self>, Fault> {
        let Some((&[kind, c0, c1, s0, s1, s2, s3], rest)) = input.split_first_chunk::<FRAME_HEAD_BYTES>() else {
            return Ok(None);
        };
        let size = u32::from_be_bytes([s0, s1, s2, s3]) as usize;
        if size > max_bytes {
            return Err(Fault::new(
                Code::FrameError,
                format!("a frame of {size} bytes exceeds frame_max, {max_bytes}"),
            ));
        }
        match rest.get(size) {
            None => Ok(None),
            Some(&FRAME_END) => Ok(Some(Self { kind, channel: u16::from_be_bytes([c0, c1]), payload: &rest[..size] })),
            Some(_) => Err(Fault::new(Code::FrameError, "a frame does not end where its size says")),
        }
    }

    #[inline]
    pub fn wire_bytes(&self) -> usize {
        self.payload.len() + FRAME_OVERHEAD_BYTES
    }
}

/// Reads in place. No length is trusted beyond the bytes that are there.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Fault> {
        self.0.split_off(..count).ok_or_else(cut_short)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (first, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(*first)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8, Fault> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, Fault> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, Fault> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64, Fault> {
        self.array().map(u64::from_be_bytes)
    }

    #[inline]
    pub fn method_id(&mut self) -> Result<MethodId, Fault> {
        Ok((self.u16()?, self.u16()?))
    }

    /// Flags that share one byte, lowest bit first.
    #[inline]
    pub fn bits<const N: usize>(&mut self) -> Result<[bool; N], Fault> {
        self.u8().map(|byte| std::array::from_fn(|bit| byte >> bit & 1 == 1))
    }

    #[inline]
    pub fn short_string(&mut self) -> Result<&'a [u8], Fault> {
        let length = self.u8()?;
        self.take(length.into())
    }

    #[inline]
    pub fn long_string(&mut self) -> Result<&'a [u8], Fault> {
        let length = self.u32()?;
        self.take(length as usize)
    }

    /// A short string that is a name, a key or a tag.
    pub fn text(&mut self) -> Result<String, Fault> {
        let text = str::from_utf8(self.short_string()?);
        text.map(str::to_owned).map_err(|_| Fault::precondition("a name, a routing key or a tag is not UTF-8"))
    }
}

#[cold]
fn cut_short() -> Fault {
    Fault::new(Code::FrameError, "a frame ends in the middle of a field")
}

pub(crate) trait Write {
    /// Cuts what is too long between two characters.
    fn short_string(&mut self, text: &str);
    fn long_string(&mut self, bytes: &[u8]);
    /// Writes whatever `contents` does, after its size in 32 bits.
    fn sized(&mut self, contents: impl FnOnce(&mut Self));
    fn frame(&mut self, kind: u8, channel: u16, payload: impl FnOnce(&mut Self));
}

impl Write for Vec<u8> {
    #[inline]
    fn short_string(&mut self, text: &str) {
        let text = &text.as_bytes()[..text.floor_char_boundary(MAX_SHORT_STRING_BYTES)];
        self.push(text.len() as u8);
        self.extend_from_slice(text);
    }

    #[inline]
    fn long_string(&mut self, bytes: &[u8]) {
        self.sized(|out| out.extend_from_slice(bytes));
    }

    #[inline]
    fn sized(&mut self, contents: impl FnOnce(&mut Self)) {
        self.extend_from_slice(&[0; 4]);
        let start = self.len();
        contents(self);
        let size = (self.len() - start) as u32;
        self[start - 4..start].copy_from_slice(&size.to_be_bytes());
    }

    #[inline]
    fn frame(&mut self, kind: u8, channel: u16, payload: impl FnOnce(&mut Self)) {
        let [high, low] = channel.to_be_bytes();
        self.extend_from_slice(&[kind, high, low]);
        self.sized(payload);
        self.push(FRAME_END);
    }
}
