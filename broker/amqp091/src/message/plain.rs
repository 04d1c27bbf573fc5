//! A fast path for loading the plainest message that `store` writes: a route, a body, and at most a delivery mode.

use moorline_amqp::code;
use moorline_amqp::message::STREAM_OFFSET;

use super::annotations::{EXCHANGE, ROUTING_KEY};
use super::encode::{DATA, HEADER, MESSAGE_ANNOTATIONS};

/// In the first byte of the property flags.
const HAS_HEADERS: u8 = 0x20;

pub(super) struct Plain<'a> {
    /// The flags and the property list.
    properties: &'static [u8],
    pub exchange: &'a str,
    pub routing_key: &'a str,
    pub body: &'a [u8],
}

impl<'a> Plain<'a> {
    /// `None` says only that the message has another form, which the general reader has to convert.
    #[inline]
    pub fn read(message: &'a [u8]) -> Option<Self> {
        let [code::LIST8, 2, 1, durable, ref rest @ ..] = *section(HEADER, message)? else { return None };
        let properties: &[u8] = match durable {
            code::TRUE => b"\x10\x00\x02",
            code::FALSE => b"\x10\x00\x01",
            code::NULL => b"\x00\x00",
            _ => return None,
        };
        let [code::MAP8, size, ref rest @ ..] = *section(MESSAGE_ANNOTATIONS, rest)? else { return None };
        let (map, rest) = rest.split_at_checked(size.into())?;
        let (body_bytes, body) = match *section(DATA, rest)? {
            [code::BINARY8, size, ref body @ ..] => (size.into(), body),
            [code::BINARY32, a, b, c, d, ref body @ ..] => (u32::from_be_bytes([a, b, c, d]), body),
            _ => return None,
        };
        let (exchange, map) = entry(EXCHANGE, map.strip_prefix(&[4])?)?;
        let (routing_key, _) = entry(ROUTING_KEY, map)?;
        (body.len() == body_bytes as usize).then_some(Self { properties, exchange, routing_key, body })
    }

    /// Appends the flags and the property list. An offset becomes the only header.
    #[inline]
    pub fn write_properties(&self, offset: Option<u64>, out: &mut Vec<u8>) {
        let (Some(offset), &[high, low, ref delivery_mode @ ..]) = (offset, self.properties) else {
            return out.extend_from_slice(self.properties);
        };
        let (name_bytes, value_bytes) = (STREAM_OFFSET.len() as u8, size_of::<u64>() as u8);
        out.extend_from_slice(&[high | HAS_HEADERS, low, 0, 0, 0, 1 + name_bytes + 1 + value_bytes, name_bytes]);
        out.extend_from_slice(STREAM_OFFSET.as_bytes());
        out.push(b'l');
        out.extend_from_slice(&offset.to_be_bytes());
        out.extend_from_slice(delivery_mode);
    }
}

#[inline(always)]
fn section(descriptor: u8, bytes: &[u8]) -> Option<&[u8]> {
    bytes.strip_prefix(&[code::DESCRIBED, code::SMALL_ULONG, descriptor])
}

/// The string under this key, if that is the first entry, and the entries after it.
#[inline(always)]
fn entry<'a>(key: &[u8], map: &'a [u8]) -> Option<(&'a str, &'a [u8])> {
    let value = map.strip_prefix(&[code::SYMBOL8, key.len() as u8])?.strip_prefix(key)?;
    let [code::STRING8, size, ref rest @ ..] = *value else { return None };
    let (text, rest) = rest.split_at_checked(size.into())?;
    Some((str::from_utf8(text).ok()?, rest))
}
