//! A client's frames and messages.

use moorline_amqp::{Descriptor, Encoded};

pub const AMQP_HEADER: &[u8] = b"AMQP\x00\x01\x00\x00";
pub const SASL_HEADER: &[u8] = b"AMQP\x03\x01\x00\x00";
pub const MAX_FRAME_BYTES: u32 = 512;

pub const OPEN: u64 = 0x10;
pub const BEGIN: u64 = 0x11;
pub const ATTACH: u64 = 0x12;
pub const FLOW: u64 = 0x13;
pub const TRANSFER: u64 = 0x14;
pub const DISPOSITION: u64 = 0x15;
pub const DETACH: u64 = 0x16;
pub const END: u64 = 0x17;
pub const CLOSE: u64 = 0x18;
pub const ERROR: u64 = 0x1d;
pub const RECEIVED: u64 = 0x23;
pub const ACCEPTED: u64 = 0x24;
pub const REJECTED: u64 = 0x25;
pub const RELEASED: u64 = 0x26;
pub const MODIFIED: u64 = 0x27;
pub const SOURCE: u64 = 0x28;
pub const TARGET: u64 = 0x29;
pub const COORDINATOR: u64 = 0x30;
pub const DECLARE: u64 = 0x31;
pub const DISCHARGE: u64 = 0x32;
pub const IN_TRANSACTION: u64 = 0x34;
pub const SASL_INIT: u64 = 0x41;
pub const SASL_RESPONSE: u64 = 0x43;
pub const BODY: u64 = 0x77;

pub fn described(code: u64, value: &Encoded) -> Encoded {
    Encoded::described(Descriptor::Code(code), value)
}

/// The fields are given with their positions, and the others are null.
pub fn composite(code: u64, fields: &[(usize, Encoded)]) -> Encoded {
    let mut list = vec![Encoded::null(); fields.iter().map(|(position, _)| position + 1).max().unwrap_or(0)];
    fields.iter().for_each(|(position, value)| list[*position] = value.clone());
    described(code, &Encoded::list(&list))
}

pub fn frame(channel: u8, code: u64, fields: &[(usize, Encoded)], payload: &[u8]) -> Vec<u8> {
    let body = [composite(code, fields).as_bytes(), payload].concat();
    [&(body.len() as u32 + 8).to_be_bytes()[..], &[2, u8::from(code >= SASL_INIT), 0, channel], &body].concat()
}

pub fn open() -> Vec<u8> {
    frame(0, OPEN, &[(0, Encoded::string("client")), (2, Encoded::uint(MAX_FRAME_BYTES))], &[])
}

pub fn begin(channel: u8, first_id: u32, window: u32) -> Vec<u8> {
    frame(channel, BEGIN, &[(1, Encoded::uint(first_id)), (2, Encoded::uint(window)), (3, Encoded::uint(1000))], &[])
}

pub fn symbol_map(entries: &[(&str, Encoded)]) -> Encoded {
    Encoded::map(&entries.iter().map(|(key, value)| (Encoded::symbol(key), value.clone())).collect::<Vec<_>>())
}

/// One with every section that the broker reads.
pub fn message() -> Vec<u8> {
    let death = symbol_map(&[("queue", Encoded::string("q")), ("reason", Encoded::symbol("expired"))]);
    let annotations = [("x-opt-deaths", Encoded::list(&[death])), ("x-opt-delivery-time", Encoded::timestamp(9))];
    let properties = [(0, Encoded::ulong(7)), (2, Encoded::string("q")), (3, Encoded::string("a.b"))];
    let own = [("n", Encoded::long(-3)), ("colour", Encoded::string("red")), ("a-b", Encoded::bool(true))];
    let sections = [
        composite(0x70, &[(0, Encoded::bool(true)), (2, Encoded::uint(500))]),
        described(0x72, &symbol_map(&annotations)),
        composite(0x73, &properties),
        described(0x74, &Encoded::map(&own.map(|(name, value)| (Encoded::string(name), value)))),
        described(BODY, &Encoded::string("hello")),
    ];
    sections.iter().flat_map(Encoded::as_bytes).copied().collect()
}
