//! Values for the frames that are sent rarely. The producer lays its transfers out once.

#[derive(Clone)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Ubyte(u8),
    /// Always four bytes, so that it can be overwritten in place.
    Uint(u32),
    Ulong(u64),
    /// Milliseconds since the Unix epoch.
    Timestamp(u64),
    Binary(&'a [u8]),
    Text(&'a str),
    Symbol(&'a str),
    List(Vec<Value<'a>>),
    /// Keys and values in turn.
    Map(Vec<Value<'a>>),
    Described(u64, Box<Value<'a>>),
    /// Described by a symbol.
    Named(&'a str, Box<Value<'a>>),
}

pub fn composite<'a>(code: u64, fields: impl Into<Vec<Value<'a>>>) -> Value<'a> {
    Value::Described(code, Box::new(Value::List(fields.into())))
}

impl Value<'_> {
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Null => vec![0x40],
            Self::Bool(value) => vec![if *value { 0x41 } else { 0x42 }],
            Self::Ubyte(value) => vec![0x50, *value],
            Self::Uint(value) => [&[0x70][..], &value.to_be_bytes()].concat(),
            Self::Ulong(value) => [&[0x80][..], &value.to_be_bytes()].concat(),
            Self::Timestamp(value) => [&[0x83][..], &value.to_be_bytes()].concat(),
            Self::Binary(bytes) => variable(0xa0, bytes),
            Self::Text(text) => variable(0xa1, text.as_bytes()),
            Self::Symbol(text) => variable(0xa3, text.as_bytes()),
            Self::List(items) => compound(0xc0, items),
            Self::Map(items) => compound(0xc1, items),
            Self::Described(code, value) => match u8::try_from(*code) {
                Ok(code) => [&[0x00, 0x53, code][..], &value.encode()].concat(),
                Err(_) => [&[0x00, 0x80][..], &code.to_be_bytes(), &value.encode()].concat(),
            },
            Self::Named(name, value) => [&[0x00][..], &Self::Symbol(name).encode(), &value.encode()].concat(),
        }
    }
}

/// The constructor of a type's long form is that of its short form plus this.
const LONG_FORM: u8 = 0x10;

fn variable(constructor: u8, bytes: &[u8]) -> Vec<u8> {
    match u8::try_from(bytes.len()) {
        Ok(length) => [&[constructor, length], bytes].concat(),
        Err(_) => [&[constructor + LONG_FORM][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat(),
    }
}

fn compound(constructor: u8, items: &[Value]) -> Vec<u8> {
    let encoded: Vec<u8> = items.iter().flat_map(Value::encode).collect();
    let count = (items.len() as u32).to_be_bytes();
    let count = if encoded.len() < u8::MAX.into() { &count[3..] } else { &count };
    variable(constructor, &[count, &encoded].concat())
}

#[derive(Clone, Copy)]
pub enum Layer {
    Amqp = 0,
    Sasl = 1,
}

pub fn frame(layer: Layer, performative: &Value, payload: &[u8]) -> Vec<u8> {
    let performative = performative.encode();
    let size = (8 + performative.len() + payload.len()) as u32;
    [&size.to_be_bytes()[..], &[2, layer as u8, 0, 0], &performative, payload].concat()
}
