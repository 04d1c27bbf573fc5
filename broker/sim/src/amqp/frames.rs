//! Writes and reads the frames that the client needs. Fields go by their position in the specification.

use bytes::{Buf, BytesMut};
use moorline_amqp::{Descriptor, Encoded, Value};

pub const SASL_HEADER: &[u8] = b"AMQP\x03\x01\x00\x00";
pub const AMQP_HEADER: &[u8] = b"AMQP\x00\x01\x00\x00";
const FRAME_HEADER_BYTES: usize = 8;

pub const OPEN: u64 = 0x10;
pub const BEGIN: u64 = 0x11;
pub const ATTACH: u64 = 0x12;
pub const FLOW: u64 = 0x13;
pub const TRANSFER: u64 = 0x14;
pub const DISPOSITION: u64 = 0x15;
pub const DETACH: u64 = 0x16;
pub const END: u64 = 0x17;
pub const CLOSE: u64 = 0x18;
pub const ACCEPTED: u64 = 0x24;
pub const REJECTED: u64 = 0x25;
pub const RELEASED: u64 = 0x26;
pub const MODIFIED: u64 = 0x27;
pub const SASL_INIT: u64 = 0x41;
pub const SASL_OUTCOME: u64 = 0x44;
const SOURCE: u64 = 0x28;
const TARGET: u64 = 0x29;
const PROPERTIES: u64 = 0x73;
const APPLICATION_PROPERTIES: u64 = 0x74;
const DATA: u64 = 0x75;
const AMQP_VALUE: u64 = 0x77;

/// The application property that has a message's `key`.
pub const KEY_PROPERTY: &str = "key";

pub fn composite(code: u64, fields: &[Encoded]) -> Encoded {
    Encoded::described(Descriptor::Code(code), &Encoded::list(fields))
}

/// The code of a described list, and its fields.
pub fn fields_of(value: Value<'_>) -> Option<(u64, Vec<Value<'_>>)> {
    let (Descriptor::Code(code), list) = value.as_described()? else { return None };
    Some((code, list.as_list()?.collect()))
}

/// Null where the list has been cut short.
pub fn field<'a>(fields: &[Value<'a>], position: usize) -> Value<'a> {
    fields.get(position).copied().unwrap_or(Value::NULL)
}

pub fn write_frame(out: &mut BytesMut, code: u64, fields: &[Encoded], payload: &[u8]) {
    let performative = composite(code, fields);
    let size = FRAME_HEADER_BYTES + performative.as_bytes().len() + payload.len();
    out.extend_from_slice(&(size as u32).to_be_bytes());
    out.extend_from_slice(&[2, u8::from(code == SASL_INIT), 0, 0]);
    out.extend_from_slice(performative.as_bytes());
    out.extend_from_slice(payload);
}

/// The body of the next frame, once it has come whole. Protocol headers are passed over.
pub fn take_frame(input: &mut BytesMut) -> Option<BytesMut> {
    while input.len() >= FRAME_HEADER_BYTES && input.starts_with(b"AMQP") {
        input.advance(FRAME_HEADER_BYTES);
    }
    let size = u32::from_be_bytes(*input.first_chunk()?) as usize;
    (input.len() >= size).then(|| input.split_to(size).split_off(FRAME_HEADER_BYTES))
}

/// The broker's end of a link, and the link's name.
#[derive(Clone, Default)]
pub struct Terminus {
    /// Without one, the client makes one up.
    pub name: Option<String>,
    address: Option<String>,
    /// There is no terminus, only a name.
    is_absent: bool,
    is_dynamic: bool,
    is_durable: bool,
    browses: bool,
    expiry: Option<&'static str>,
    timeout_seconds: u32,
    capability: Option<&'static str>,
    node_properties: Vec<(Encoded, Encoded)>,
    filters: Vec<(Encoded, Encoded)>,
}

impl Terminus {
    pub fn at(address: &str) -> Self {
        Self { address: Some(address.to_owned()), ..Self::default() }
    }

    pub fn dynamic() -> Self {
        Self { is_dynamic: true, ..Self::default() }
    }

    /// Finds a durable subscription, which closing the link then deletes.
    pub fn lookup(name: &str) -> Self {
        Self { is_absent: true, ..Self::default() }.named(name)
    }

    pub fn on_demand(address: &str) -> Self {
        Self::at(address).capability("create-on-demand")
    }

    pub fn address(self, address: Option<&str>) -> Self {
        Self { address: address.map(str::to_owned), ..self }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    pub fn durable(self) -> Self {
        Self { is_durable: true, ..self.expiry("never", 0) }
    }

    pub fn browsing(self) -> Self {
        Self { browses: true, ..self }
    }

    pub fn expiry(self, policy: &'static str, timeout_seconds: u32) -> Self {
        Self { expiry: Some(policy), timeout_seconds, ..self }
    }

    pub fn capability(self, capability: &'static str) -> Self {
        Self { capability: Some(capability), ..self }
    }

    pub fn property(mut self, key: &str, value: Encoded) -> Self {
        self.node_properties.push((Encoded::symbol(key), value));
        self
    }

    /// A stream's named reader, which belongs to no client ID.
    pub fn named_reader(self, name: &str) -> Self {
        self.named(name).durable().capability("global")
    }

    /// Says where in a stream to start.
    pub fn starting(self, start: Encoded) -> Self {
        self.filter("rabbitmq:stream-offset-spec", &start)
    }

    pub fn selector(self, text: &str) -> Self {
        self.filter("apache.org:selector-filter:string", &Encoded::string(text))
    }

    fn filter(mut self, descriptor: &str, value: &Encoded) -> Self {
        self.filters.push((Encoded::symbol(descriptor), Encoded::described(Descriptor::Symbol(descriptor), value)));
        self
    }

    /// `policy` is what follows `delete-on-`.
    pub fn deleted_on(self, policy: &str) -> Self {
        let symbol = format!("amqp:delete-on-{policy}:list");
        self.property("lifetime-policy", Encoded::described(Descriptor::Symbol(&symbol), &Encoded::list(&[])))
    }

    pub fn encode(&self, is_source: bool) -> Encoded {
        if self.is_absent {
            return Encoded::null();
        }
        let symbol = |text: Option<&str>| text.map_or_else(Encoded::null, Encoded::symbol);
        let mut fields = vec![
            self.address.as_deref().map_or_else(Encoded::null, Encoded::string),
            Encoded::uint(if self.is_durable { 2 } else { 0 }),
            symbol(self.expiry),
            Encoded::uint(self.timeout_seconds),
            Encoded::bool(self.is_dynamic),
            if self.node_properties.is_empty() { Encoded::null() } else { Encoded::map(&self.node_properties) },
        ];
        fields.push(symbol(self.browses.then_some("copy")));
        fields.extend((!self.filters.is_empty()).then(|| Encoded::map(&self.filters)));
        fields.resize(if is_source { 10 } else { 6 }, Encoded::null());
        fields.push(symbol(self.capability));
        composite(if is_source { SOURCE } else { TARGET }, &fields)
    }
}

impl From<&str> for Terminus {
    fn from(address: &str) -> Self {
        Self::at(address)
    }
}

impl From<&String> for Terminus {
    fn from(address: &String) -> Self {
        Self::at(address)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Message<'a> {
    pub id: Option<&'a str>,
    pub to: Option<&'a str>,
    pub group: Option<&'a str>,
    pub key: Option<&'a str>,
    pub body: &'a str,
}

impl<'a> Message<'a> {
    pub fn to(address: &'a str, body: &'a str) -> Self {
        Self { to: Some(address), body, ..Self::default() }
    }

    pub fn encode(self) -> Vec<u8> {
        let mut fields = [None; 11];
        (fields[0], fields[2], fields[10]) = (self.id, self.to, self.group);
        let encoded = fields.map(|text| text.map_or_else(Encoded::null, Encoded::string));
        let properties = fields.iter().rposition(Option::is_some).map(|last| composite(PROPERTIES, &encoded[..=last]));
        let key = self.key.map(|key| {
            let map = Encoded::map(&[(Encoded::string(KEY_PROPERTY), Encoded::string(key))]);
            Encoded::described(Descriptor::Code(APPLICATION_PROPERTIES), &map)
        });
        let body = Encoded::described(Descriptor::Code(AMQP_VALUE), &Encoded::string(self.body));
        properties.iter().chain(&key).chain([&body]).flat_map(Encoded::as_bytes).copied().collect()
    }
}

impl<'a> From<&'a str> for Message<'a> {
    fn from(body: &'a str) -> Self {
        Self { body, ..Self::default() }
    }
}

pub fn body_of(mut sections: &[u8]) -> Option<String> {
    loop {
        let (section, rest) = Value::split(sections)?;
        match section.as_described()? {
            (Descriptor::Code(AMQP_VALUE), body) => return body.as_text().map(str::to_owned),
            (Descriptor::Code(DATA), body) => return String::from_utf8(body.as_binary()?.to_vec()).ok(),
            _ => sections = rest,
        }
    }
}
