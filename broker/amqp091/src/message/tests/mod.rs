//! The tests' tools: builders for both encodings, and the two conversions with their invariants checked.

mod dead_letters;
mod from_amqp10;
mod round_trips;
mod to_amqp10;

use bytes::BytesMut;
use moorline_amqp::message::validate;
use moorline_amqp::{Descriptor, Encoded, Value};

use super::{Properties, Redelivery, Route, load, store};
use crate::table::{Entries, Field};

const ROUTE: Route = Route { exchange: "events", routing_key: "eu.west" };
const BODY: &[u8] = b"hello";

fn sized(letter: u8, contents: &[u8]) -> Vec<u8> {
    [&[letter][..], &(contents.len() as u32).to_be_bytes(), contents].concat()
}

fn text(text: impl AsRef<[u8]>) -> Vec<u8> {
    sized(b'S', text.as_ref())
}

fn long(number: i64) -> Vec<u8> {
    [&b"l"[..], &number.to_be_bytes()].concat()
}

fn array(items: &[Vec<u8>]) -> Vec<u8> {
    sized(b'A', &items.concat())
}

fn entries(entries: &[(impl AsRef<[u8]>, Vec<u8>)]) -> Vec<u8> {
    let entry = |name: &[u8], field: &[u8]| [&[name.len() as u8], name, field].concat();
    entries.iter().flat_map(|(name, field)| entry(name.as_ref(), field)).collect()
}

fn table(contents: &[(impl AsRef<[u8]>, Vec<u8>)]) -> Vec<u8> {
    sized(b'F', &entries(contents))
}

fn with_headers(headers: &[u8]) -> Properties<'_> {
    Properties { headers: Some(Entries(headers)), ..Properties::default() }
}

fn written(properties: &Properties) -> Vec<u8> {
    let mut out = Vec::new();
    properties.write(&mut out, |out| out.extend_from_slice(properties.headers.unwrap_or_default().0));
    out
}

/// The stored message, with `BODY`. Every section of it has to be sound.
fn stored(properties: &Properties) -> Vec<u8> {
    const EARLIER: &[u8] = b"an earlier message";
    let mut out = BytesMut::from(EARLIER);
    store(ROUTE, &Properties::read(&written(properties)).unwrap(), BODY.len(), &mut out).unwrap();
    let message = [out.strip_prefix(EARLIER).unwrap(), BODY].concat();
    assert_eq!(validate(&message), Ok(()));
    let mut rest = &message[..];
    while let Some((section, after)) = Value::split(rest) {
        assert_eq!(section.check(), Ok(()));
        rest = after;
    }
    message
}

/// The properties that a consumer gets. They have to be sound.
fn redelivered(message: &[u8], redelivery: Redelivery) -> Vec<u8> {
    const EARLIER: &[u8] = b"a frame's start";
    let mut out = EARLIER.to_vec();
    load(message, redelivery, &mut out);
    let properties = out.strip_prefix(EARLIER).unwrap();
    Properties::read(properties).unwrap();
    properties.to_vec()
}

fn delivered(message: &[u8]) -> Vec<u8> {
    redelivered(message, Redelivery::default())
}

fn header<'a>(properties: &'a [u8], name: &str) -> Option<Field<'a>> {
    Properties::read(properties).unwrap().headers?.get(name)
}

fn section(number: u64, contents: &Encoded) -> Vec<u8> {
    Encoded::described(Descriptor::Code(number), contents).as_bytes().to_vec()
}

fn symbol_map(entries: &[(&str, Encoded)]) -> Encoded {
    Encoded::map(&entries.iter().map(|(key, value)| (Encoded::symbol(key), value.clone())).collect::<Vec<_>>())
}

fn raw(bytes: &[u8]) -> Encoded {
    Encoded::from_bytes(bytes).unwrap()
}
