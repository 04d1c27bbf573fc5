//! Frames, and the arguments of methods.

use super::method;

pub const HEAD_BYTES: usize = 7;
pub const END: u8 = 0xce;
/// The only channel that is opened.
const CHANNEL: u16 = 1;

#[derive(Clone, Copy)]
pub enum Kind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

pub struct Frame<'a> {
    pub kind: u8,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Its arguments, if it is this method.
    #[inline]
    pub fn arguments_of(&self, id: method::Id) -> Option<&'a [u8]> {
        self.payload_of(Kind::Method)?.strip_prefix(id.map(u16::to_be_bytes).as_flattened())
    }

    #[inline]
    pub fn payload_of(&self, kind: Kind) -> Option<&'a [u8]> {
        (self.kind == kind as u8).then_some(self.payload)
    }

    pub fn unexpected(&self) -> String {
        let closing = self.arguments_of(method::CONNECTION_CLOSE).or(self.arguments_of(method::CHANNEL_CLOSE));
        if let Some([high, low, _, text @ .., _, _, _, _]) = closing {
            format!("the broker gave up: {} {}", u16::from_be_bytes([*high, *low]), String::from_utf8_lossy(text))
        } else if self.arguments_of(method::BASIC_NACK).is_some() {
            "a message was not accepted".into()
        } else if self.arguments_of(method::BASIC_DELIVER).is_some() {
            "a message arrived that was not due".into()
        } else {
            let start = &self.payload[..self.payload.len().min(4)];
            format!("the broker sent a frame of type {} out of turn, which starts {start:?}", self.kind)
        }
    }
}

#[derive(Default)]
pub struct Arguments(Vec<u8>);

impl Arguments {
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

    /// A field table whose values are text.
    pub fn table(self, entries: &[(&str, &str)]) -> Self {
        let entry = |table: Self, (key, value): &(&str, &str)| {
            table.short_string(key).octet(b'S').long_string(value.as_bytes())
        };
        self.long_string(&entries.iter().fold(Self::default(), entry).0)
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    /// Writes the frame of a method that has these arguments.
    pub fn write(&self, id: method::Id, out: &mut Vec<u8>) {
        let is_connections = id[0] == method::CONNECTION_START[0];
        begin_frame_on(if is_connections { 0 } else { CHANNEL }, Kind::Method, size_of_val(&id) + self.0.len(), out);
        out.extend_from_slice(id.map(u16::to_be_bytes).as_flattened());
        out.extend_from_slice(&self.0);
        end_frame(out);
    }

    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }
}

pub fn begin_frame(kind: Kind, payload_bytes: usize, out: &mut Vec<u8>) {
    begin_frame_on(CHANNEL, kind, payload_bytes, out);
}

fn begin_frame_on(channel: u16, kind: Kind, payload_bytes: usize, out: &mut Vec<u8>) {
    out.push(kind as u8);
    out.extend_from_slice(&channel.to_be_bytes());
    out.extend_from_slice(&(payload_bytes as u32).to_be_bytes());
}

#[inline]
pub fn end_frame(out: &mut Vec<u8>) {
    out.push(END);
}
