//! `reply_to` names a queue on 0-9-1, and is that queue's address on 1.0.

use std::borrow::Cow;

use bytes::{BufMut, BytesMut};
use moorline_amqp::code;

use super::encode::Encode;
use super::ids::{hex, parse_hex};
use crate::limits::MAX_SHORT_STRING_BYTES;

const PREFIX: &[u8] = b"/queues/";
const ESCAPE_BYTES: usize = "%00".len();

/// Writes the address as a string. Percent-encoding makes it one, whatever bytes the name has.
pub(super) fn write_address(queue: &[u8], out: &mut BytesMut) {
    let is_reserved = |byte: &u8| !byte.is_ascii_alphanumeric() && !matches!(byte, b'-' | b'.' | b'_' | b'~');
    let escapes = queue.iter().filter(|byte| is_reserved(byte)).count();
    out.variable_head([code::STRING8, code::STRING32], PREFIX.len() + queue.len() + escapes * (ESCAPE_BYTES - 1));
    out.put_slice(PREFIX);
    for run in queue.split_inclusive(is_reserved) {
        match run.split_last() {
            Some((last, plain)) if is_reserved(last) => {
                let [high, low] = hex(*last);
                out.put_slice(plain);
                out.put_slice(&[b'%', high, low]);
            }
            _ => out.put_slice(run),
        }
    }
}

/// An address of another form stays as it is. One that starts like a queue's and is malformed gives none.
pub(super) fn queue_of(address: &[u8]) -> Option<Cow<'_, [u8]>> {
    let Some(mut rest) = address.strip_prefix(PREFIX) else { return Some(address.into()) };
    if rest.len() > MAX_SHORT_STRING_BYTES * ESCAPE_BYTES || rest.contains(&b'/') {
        return None;
    }
    if !rest.contains(&b'%') {
        return Some(rest.into());
    }
    let mut queue = Vec::with_capacity(rest.len());
    while let Some(&byte) = rest.split_off_first() {
        queue.push(if byte == b'%' { parse_hex(rest.split_off(..2)?.try_into().ok()?)? } else { byte });
    }
    Some(queue.into())
}
