//! Frames and the performatives in them.
//!
//! Everything that a client sends is scanned, then read through [`Value`]. The rare performatives that we send are
//! encoded by fe2o3-amqp-types. Attach is written here, because it must echo the client's values byte for byte.

pub(crate) mod attach;
pub(crate) mod control;
pub(crate) mod disposition;
mod fields;
pub(crate) mod flow;
pub(crate) mod sasl;
#[cfg(test)]
mod tests;
mod transaction_id;
pub(crate) mod transfer;

pub(crate) use transaction_id::read_transaction_id;

use bytes::{Buf, Bytes, BytesMut};

pub(crate) use fields::Fields;

use crate::limits::{MAX_FRAME_BYTES, MAX_PERFORMATIVE_BYTES};
use crate::value::scan;
use crate::{Error, Value, condition};

pub(crate) const AMQP_HEADER: [u8; 8] = *b"AMQP\x00\x01\x00\x00";
pub(crate) const SASL_HEADER: [u8; 8] = *b"AMQP\x03\x01\x00\x00";
pub(crate) const HEAD_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layer {
    Amqp = 0,
    Sasl = 1,
}

pub(crate) struct Frame {
    pub channel: u16,
    /// Empty in a heartbeat.
    pub body: Bytes,
}

impl Frame {
    /// Takes the first frame from `input` if all of it is there. A bad head is refused without waiting for the rest.
    #[inline]
    pub fn take(input: &mut BytesMut, layer: Layer, max_bytes: usize) -> Result<Option<Self>, Error> {
        let Some(&[a, b, c, d, offset_words, frame_type, high, low]) = input.first_chunk() else { return Ok(None) };
        let size = u32::from_be_bytes([a, b, c, d]) as usize;
        let offset = usize::from(offset_words) * 4;
        if size > max_bytes {
            return Err(framing_error(format!("a frame of {size} bytes exceeds the limit of {max_bytes}")));
        }
        if offset < HEAD_BYTES || offset > size {
            return Err(framing_error(format!("a frame of {size} bytes cannot have its body at byte {offset}")));
        }
        if frame_type != layer as u8 {
            return Err(framing_error(format!("a frame has type {frame_type} where {} is due", layer as u8)));
        }
        if input.len() < size {
            return Ok(None);
        }
        input.advance(offset);
        Ok(Some(Self { channel: u16::from_be_bytes([high, low]), body: input.split_to(size - offset).freeze() }))
    }

    /// The body of the first frame, if all of it is there, and it has a plain head for this channel.
    #[inline]
    fn peek(input: &[u8], channel: u16) -> Option<&[u8]> {
        let size = u32::from_be_bytes(*input.first_chunk()?) as usize;
        input.get(..size).filter(|_| size <= MAX_FRAME_BYTES)?.strip_prefix(&head(Layer::Amqp, channel, size))
    }
}

/// The fields of the performative that a frame's body starts with, and where the payload starts.
#[inline]
pub(crate) fn performative(body: &[u8]) -> Result<(Fields<'_>, usize), Error> {
    let (value, _) = Value::split(body).ok_or_else(|| Error::decode("a frame's body is cut short or is not AMQP"))?;
    let size = value.encoded_len();
    if size > MAX_PERFORMATIVE_BYTES {
        let description = format!("a performative of {size} bytes exceeds the limit of {MAX_PERFORMATIVE_BYTES}");
        return Err(Error::new(condition::RESOURCE_LIMIT_EXCEEDED, description));
    }
    scan::check(value)?;
    Ok((Fields::of(value).ok_or_else(|| Error::decode("a frame does not start with a performative"))?, size))
}

#[inline]
pub(crate) fn head(layer: Layer, channel: u16, size: usize) -> [u8; HEAD_BYTES] {
    let [a, b, c, d] = (size as u32).to_be_bytes();
    let [high, low] = channel.to_be_bytes();
    [a, b, c, d, (HEAD_BYTES / 4) as u8, layer as u8, high, low]
}

#[cold]
pub(crate) fn framing_error(description: String) -> Error {
    Error::new(condition::FRAMING_ERROR, description)
}

/// The start of a client's text, short enough to keep or to quote.
pub(crate) fn quoted(text: &str) -> &str {
    cut(text, crate::limits::MAX_QUOTED_BYTES)
}

fn cut(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

fn encode(out: &mut Vec<u8>, value: &impl serde_amqp::serde::Serialize) {
    out.extend(serde_amqp::to_vec(value).expect("the specification's own types can be encoded"));
}
