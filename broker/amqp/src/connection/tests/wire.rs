//! The frames that the scripted client sends, as lists of fields that a test can edit.

use crate::frame::{HEAD_BYTES, Layer, head};
use crate::value::Kind;
use crate::{Descriptor, Encoded, Role};

pub const WIDE_WINDOW: u32 = 1 << 30;

/// The positions of the fields that tests set.
pub mod field {
    pub const OPEN_MAX_FRAME_SIZE: usize = 2;
    pub const OPEN_CHANNEL_MAX: usize = 3;
    pub const OPEN_IDLE_TIME_OUT: usize = 4;
    pub const OPEN_DESIRED_CAPABILITIES: usize = 8;
    pub const OPEN_PROPERTIES: usize = 9;
    pub const BEGIN_NEXT_OUTGOING_ID: usize = 1;
    pub const BEGIN_INCOMING_WINDOW: usize = 2;
    pub const BEGIN_HANDLE_MAX: usize = 4;
    pub const ATTACH_NAME: usize = 0;
    pub const ATTACH_SND_SETTLE_MODE: usize = 3;
    pub const ATTACH_RCV_SETTLE_MODE: usize = 4;
    pub const ATTACH_SOURCE: usize = 5;
    pub const ATTACH_TARGET: usize = 6;
    pub const ATTACH_INITIAL_DELIVERY_COUNT: usize = 9;
    pub const ATTACH_MAX_MESSAGE_SIZE: usize = 10;
    pub const ATTACH_DESIRED_CAPABILITIES: usize = 12;
    pub const FLOW_NEXT_INCOMING_ID: usize = 0;
    pub const FLOW_INCOMING_WINDOW: usize = 1;
    pub const FLOW_DELIVERY_COUNT: usize = 5;
    pub const FLOW_DRAIN: usize = 8;
    pub const FLOW_ECHO: usize = 9;
    pub const TRANSFER_DELIVERY_ID: usize = 1;
    pub const TRANSFER_MESSAGE_FORMAT: usize = 3;
    pub const TRANSFER_SETTLED: usize = 4;
    pub const TRANSFER_MORE: usize = 5;
    pub const TRANSFER_RCV_SETTLE_MODE: usize = 6;
    pub const TRANSFER_STATE: usize = 7;
    pub const TRANSFER_ABORTED: usize = 9;
    pub const DISPOSITION_SETTLED: usize = 3;
    pub const SOURCE_FILTER: usize = 7;
    pub const SOURCE_DEFAULT_OUTCOME: usize = 8;
    pub const SOURCE_CAPABILITIES: usize = 10;
}

#[derive(Clone, Debug)]
pub struct Composite {
    descriptor: Descriptor<'static>,
    fields: Vec<Encoded>,
    channel: u16,
    payload: Vec<u8>,
}

pub trait Field {
    fn encoded(self) -> Encoded;
}

impl Field for Encoded {
    fn encoded(self) -> Encoded {
        self
    }
}

impl Field for u32 {
    fn encoded(self) -> Encoded {
        Encoded::uint(self)
    }
}

impl Field for bool {
    fn encoded(self) -> Encoded {
        Encoded::bool(self)
    }
}

impl Field for &str {
    fn encoded(self) -> Encoded {
        Encoded::string(self)
    }
}

impl Field for Composite {
    fn encoded(self) -> Encoded {
        Encoded::described(self.descriptor, &Encoded::list(&self.fields))
    }
}

impl Composite {
    pub fn new(kind: Kind) -> Self {
        Self { descriptor: Descriptor::Code(kind as u64), fields: Vec::new(), channel: 0, payload: Vec::new() }
    }

    pub fn with(mut self, position: usize, value: impl Field) -> Self {
        self.fields.resize(self.fields.len().max(position + 1), Encoded::null());
        self.fields[position] = value.encoded();
        self
    }

    pub fn on(self, channel: u16) -> Self {
        Self { channel, ..self }
    }

    pub fn named(self, symbol: &'static str) -> Self {
        Self { descriptor: Descriptor::Symbol(symbol), ..self }
    }

    pub fn frame(&self) -> Vec<u8> {
        let sasl = [Kind::SaslInit, Kind::SaslResponse].iter().any(|&kind| self.descriptor.is(kind as u64, ""));
        let body = [self.clone().encoded().as_bytes(), &self.payload].concat();
        frame(if sasl { Layer::Sasl } else { Layer::Amqp }, self.channel, &body)
    }
}

pub fn frame(layer: Layer, channel: u16, body: &[u8]) -> Vec<u8> {
    [&head(layer, channel, HEAD_BYTES + body.len()), body].concat()
}

pub fn sasl_init(mechanism: &str, response: Option<&[u8]>) -> Composite {
    let response = response.map_or(Encoded::null(), Encoded::binary);
    Composite::new(Kind::SaslInit).with(0, Encoded::symbol(mechanism)).with(1, response)
}

pub fn open() -> Composite {
    Composite::new(Kind::Open).with(0, "client")
}

pub fn begin() -> Composite {
    Composite::new(Kind::Begin).with(1, 0).with(2, WIDE_WINDOW).with(3, WIDE_WINDOW)
}

pub fn source(address: &str) -> Composite {
    Composite::new(Kind::Source).with(0, address)
}

pub fn attach(handle: u32, role: Role) -> Composite {
    let attach = Composite::new(Kind::Attach).with(0, "link").with(1, handle).with(2, role == Role::Receiver);
    attach.with(5, source("from")).with(6, Composite::new(Kind::Target).with(0, "to")).with(9, 0)
}

pub fn session_flow(next_incoming_id: u32, window: u32) -> Composite {
    Composite::new(Kind::Flow).with(0, next_incoming_id).with(1, window).with(2, 0).with(3, WIDE_WINDOW)
}

pub fn flow(handle: u32, delivery_count: u32, credit: u32) -> Composite {
    session_flow(0, WIDE_WINDOW).with(4, handle).with(5, delivery_count).with(6, credit)
}

pub fn transfer(handle: u32, delivery_id: u32, payload: &[u8]) -> Composite {
    continuation(handle, payload).with(1, delivery_id).with(2, Encoded::binary(b"tag")).with(3, 0)
}

pub fn continuation(handle: u32, payload: &[u8]) -> Composite {
    Composite { payload: payload.to_vec(), ..Composite::new(Kind::Transfer).with(0, handle) }
}

pub fn disposition(first: u32, last: u32, state: impl Field) -> Composite {
    Composite::new(Kind::Disposition).with(0, true).with(1, first).with(2, last).with(3, true).with(4, state)
}

pub fn accepted() -> Composite {
    Composite::new(Kind::Accepted)
}

pub fn detach(handle: u32, closed: bool) -> Composite {
    Composite::new(Kind::Detach).with(0, handle).with(1, closed)
}

/// A message of one data section.
pub fn message(body_bytes: usize) -> Vec<u8> {
    let mut body = (0..=250).collect::<Vec<u8>>().repeat(body_bytes / 251 + 1);
    body.truncate(body_bytes);
    Encoded::described(Descriptor::Code(Kind::Data as u64), &Encoded::binary(&body)).as_bytes().to_vec()
}
