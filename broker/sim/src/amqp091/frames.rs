//! Writes and reads the frames that the client needs. Fields go in the order of the specification.

use bytes::{Buf, BufMut, Bytes, BytesMut};

pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
const FRAME_HEADER_BYTES: usize = 7;
const FRAME_END: u8 = 0xce;

/// A method's class, and its number there.
pub type Method = (u16, u16);

pub const START: Method = (10, 10);
pub const START_OK: Method = (10, 11);
pub const TUNE: Method = (10, 30);
pub const TUNE_OK: Method = (10, 31);
pub const OPEN: Method = (10, 40);
pub const CLOSE: Method = (10, 50);
pub const CHANNEL_OPEN: Method = (20, 10);
pub const CHANNEL_CLOSE: Method = (20, 40);
pub const QUEUE_DECLARE: Method = (50, 10);
pub const QUEUE_PURGE: Method = (50, 30);
pub const QOS: Method = (60, 10);
pub const CONSUME: Method = (60, 20);
pub const CANCEL: Method = (60, 30);
pub const PUBLISH: Method = (60, 40);
pub const RETURN: Method = (60, 50);
pub const DELIVER: Method = (60, 60);
pub const GET: Method = (60, 70);
pub const GET_OK: Method = (60, 71);
pub const GET_EMPTY: Method = (60, 72);
pub const ACK: Method = (60, 80);
pub const NACK: Method = (60, 120);
pub const CONFIRM_SELECT: Method = (85, 10);
pub const TX_SELECT: Method = (90, 10);
pub const TX_COMMIT: Method = (90, 20);
pub const TX_ROLLBACK: Method = (90, 30);

/// A value in a field table.
#[derive(Clone, Copy)]
pub enum Argument<'a> {
    Number(i64),
    Text(&'a str),
}

/// The payload of a frame.
#[derive(Default)]
pub struct Fields(Vec<u8>);

impl Fields {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    /// Also for consecutive bits, the first of which is the lowest.
    pub fn octet(self, value: u8) -> Self {
        self.bytes(&[value])
    }

    pub fn short(self, value: u16) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    pub fn long(self, value: u32) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    pub fn long_long(self, value: u64) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    pub fn short_string(self, text: &str) -> Self {
        self.octet(text.len() as u8).bytes(text.as_bytes())
    }

    pub fn long_string(self, bytes: &[u8]) -> Self {
        self.long(bytes.len() as u32).bytes(bytes)
    }

    pub fn table(self, entries: &[(&str, Argument)]) -> Self {
        let table = entries.iter().fold(Self::new(), |table, &(name, value)| match value {
            Argument::Number(number) => table.short_string(name).octet(b'l').long_long(number.cast_unsigned()),
            Argument::Text(text) => table.short_string(name).octet(b'S').long_string(text.as_bytes()),
        });
        self.long_string(&table.0)
    }
}

pub fn write_frame(out: &mut BytesMut, kind: u8, channel: u16, Fields(payload): Fields) {
    out.put_u8(kind);
    out.put_u16(channel);
    out.put_u32(payload.len() as u32);
    out.put_slice(&payload);
    out.put_u8(FRAME_END);
}

/// The connection's methods go on channel 0, and all others on channel 1.
pub fn write_method(out: &mut BytesMut, (class, number): Method, Fields(fields): Fields) {
    write_frame(out, METHOD, u16::from(class != OPEN.0), Fields::new().short(class).short(number).bytes(&fields));
}

/// The kind and the payload of the next frame, once it has come whole.
pub fn take_frame(input: &mut BytesMut) -> Option<(u8, Bytes)> {
    let &[kind, _, _, size @ ..] = input.first_chunk::<FRAME_HEADER_BYTES>()?;
    let size = u32::from_be_bytes(size) as usize;
    assert_eq!(*input.get(FRAME_HEADER_BYTES + size)?, FRAME_END, "the broker sent a frame without its end");
    Some((kind, input.split_to(FRAME_HEADER_BYTES + size + 1).freeze().slice(FRAME_HEADER_BYTES..).slice(..size)))
}

pub fn take_short_string(fields: &mut Bytes) -> String {
    let length = fields.get_u8();
    String::from_utf8_lossy(&fields.split_to(length.into())).into_owned()
}
