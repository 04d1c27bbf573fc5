use super::code;
use super::encode::{Value, composite};

const DIRECT_BINDING: u64 = 0x0000_468C_0000_0000;
const TOPIC_BINDING: u64 = 0x0000_468C_0000_0001;
const SELECTOR: u64 = 0x0000_468C_0000_0004;
const STREAM_OFFSET: &str = "rabbitmq:stream-offset-spec";
const DURABLE_UNSETTLED_STATE: u32 = 2;

/// A filter on the subject, or a JMS selector.
#[derive(Clone)]
pub enum Binding {
    Direct(String),
    Topic(String),
    Selector(String),
}

/// Where a reader begins in a stream.
#[derive(Clone, Copy, Debug)]
pub enum Start {
    First,
    Offset(u64),
    /// Milliseconds since the Unix epoch.
    Time(u64),
}

/// What to attach. Deliveries are sent unsettled, in both directions, unless the link is one of a pair.
#[derive(Clone, Default)]
pub struct Link {
    pub name: String,
    pub sends: bool,
    /// A sender without one names a destination in each message.
    pub address: Option<String>,
    pub durable: bool,
    pub binding: Option<Binding>,
    /// For a link without a binding.
    pub start: Option<Start>,
    /// One of two links of the same name, for requests and their answers.
    pub paired: bool,
    /// It asks for a temporary queue.
    pub dynamic: bool,
    /// It sends to the transaction coordinator.
    pub coordinates: bool,
}

impl Link {
    pub fn sender(address: Option<&str>) -> Self {
        Self { name: "producer".into(), sends: true, address: address.map(Into::into), ..Self::default() }
    }

    pub fn receiver(name: impl Into<String>, address: &str) -> Self {
        Self { name: name.into(), address: Some(address.into()), ..Self::default() }
    }

    pub fn reader(name: impl Into<String>, stream: &str, start: Start) -> Self {
        Self { start: Some(start), ..Self::receiver(name, stream) }
    }

    pub(super) fn attach(&self, handle: u32) -> Value<'_> {
        use Value::{Bool, Described, Map, Named, Null, Symbol, Text, Timestamp, Ubyte, Uint, Ulong};

        let mut node = vec![self.address.as_deref().map_or(Null, Text), Null, Null];
        if self.durable {
            (node[1], node[2]) = (Uint(DURABLE_UNSETTLED_STATE), Symbol("never"));
        }
        if self.dynamic {
            node.extend([Null, Bool(true)]);
        }
        if let Some(binding) = &self.binding {
            let (descriptor, key) = match binding {
                Binding::Direct(subject) => (DIRECT_BINDING, subject),
                Binding::Topic(pattern) => (TOPIC_BINDING, pattern),
                Binding::Selector(selector) => (SELECTOR, selector),
            };
            node.resize(7, Null);
            node.push(Map(vec![Symbol("binding"), Described(descriptor, Box::new(Text(key)))]));
        } else if let Some(start) = self.start {
            let start = match start {
                Start::First => Text("first"),
                Start::Offset(offset) => Ulong(offset),
                Start::Time(unix_ms) => Timestamp(unix_ms),
            };
            node.resize(7, Null);
            node.push(Map(vec![Symbol(STREAM_OFFSET), Named(STREAM_OFFSET, Box::new(start))]));
        }
        let own = if self.paired { node.clone() } else { Vec::new() };
        let (source, target, delivery_count) = if self.sends { (own, node, Uint(0)) } else { (node, own, Null) };
        let target = if self.coordinates { composite(code::COORDINATOR, []) } else { composite(code::TARGET, target) };
        let source = composite(code::SOURCE, source);
        let (name, role, settled, settle_first) =
            (Text(&self.name), Bool(!self.sends), Ubyte(self.paired.into()), Ubyte(0));
        let mut fields =
            vec![name, Uint(handle), role, settled, settle_first, source, target, Null, Null, delivery_count];
        if self.paired {
            fields.extend([Null, Null, Null, Map(vec![Symbol("paired"), Bool(true)])]);
        }
        composite(code::ATTACH, fields)
    }
}
