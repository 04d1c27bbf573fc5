//! The messages of a run. Each follows from its sequence number, so a consumer can check every byte.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use anyhow::{Context, Result, bail};

use super::label::{LONGEST_LABEL_BYTES, Label};
use crate::amqp::code;
use crate::amqp::decode::{described, split_value};
use crate::amqp::encode::Value::{Binary, Bool, Described, Map, Null, Symbol, Text, Timestamp, Ubyte, Uint};
use crate::amqp::encode::composite;
use crate::limits::BODY_BYTES;

const SEQUENCE_BYTES: usize = 8;
/// The place of absolute-expiry-time among the properties.
const EXPIRY_FIELD: usize = 8;
/// A prime, so that equal fillings do not line up with batches.
const FILLINGS: usize = 4093;
/// How many different keys the messages of a run go through.
const KEYS: u64 = 1000;

/// A property that differs from message to message, made from a number below `KEYS`.
#[derive(Clone, Copy)]
pub enum Key {
    None,
    To(fn(u64) -> String),
    Subject(fn(u64) -> String),
    Correlation(fn(u64) -> String),
    /// The properties that the programs in `clients` set too.
    Order,
}

/// When the messages of a run are due, a millisecond apart, and when they expire.
#[derive(Clone, Copy)]
pub struct Times {
    pub first_due_ms: u64,
    /// The first expiry, and the milliseconds from one to the next.
    pub expiries: Option<(u64, f64)>,
}

impl Times {
    fn sections(self, sequence: u64) -> Vec<u8> {
        let due = Map(vec![Symbol("x-opt-delivery-time"), Timestamp(self.first_due_ms + sequence)]);
        let mut sections = Described(code::MESSAGE_ANNOTATIONS, Box::new(due)).encode();
        if let Some((first_ms, apart_ms)) = self.expiries {
            let mut properties = vec![Null; EXPIRY_FIELD];
            properties.push(Timestamp(first_ms + (sequence as f64 * apart_ms) as u64));
            sections.extend(composite(code::PROPERTIES, properties).encode());
        }
        sections
    }
}

pub struct Messages {
    /// They take turns.
    headers: Vec<Vec<u8>>,
    times: Option<Times>,
    body_bytes: usize,
    /// For each key, the bare message up to its body.
    openings: Vec<Vec<u8>>,
    /// With its place in the opening.
    label: Option<(Label, Range<usize>)>,
    noise: Vec<u8>,
}

impl Messages {
    pub fn new(durable: bool, key: Key) -> Self {
        Self::sized(BODY_BYTES, durable, key)
    }

    /// Messages that are never to be received.
    pub fn timed(times: Times) -> Self {
        Self { times: Some(times), ..Self::new(true, Key::None) }
    }

    /// Durable messages, each with a group key or an id.
    pub fn labelled(label: Label) -> Self {
        let (plain, properties) = (Self::new(true, Key::None), label.properties());
        let place = properties.len() - label.blank().len()..properties.len();
        Self { openings: vec![[&properties[..], &plain.openings[0]].concat()], label: Some((label, place)), ..plain }
    }

    /// How many group keys take turns, if they have any.
    pub fn group_keys(&self) -> Option<u64> {
        match self.label {
            Some((Label::GroupKeys(keys), _)) => Some(keys),
            _ => None,
        }
    }

    pub fn sized(body_bytes: usize, durable: bool, key: Key) -> Self {
        let properties = |number| match key {
            Key::None => Vec::new(),
            Key::To(to) => composite(code::PROPERTIES, [Null, Null, Text(&to(number))]).encode(),
            Key::Subject(subject) => composite(code::PROPERTIES, [Null, Null, Null, Text(&subject(number))]).encode(),
            Key::Correlation(id) => {
                composite(code::PROPERTIES, [Null, Null, Null, Null, Null, Text(&id(number))]).encode()
            }
            Key::Order => order_properties(number),
        };
        let data = Described(code::DATA, Box::new(Binary(&vec![0; body_bytes]))).encode();
        let keys = if matches!(key, Key::None) { 1 } else { KEYS };
        let openings = (0..keys).map(|number| [&properties(number), &data[..data.len() - body_bytes]].concat());
        let noise = (0..FILLINGS + body_bytes)
            .map(|position| BuildHasherDefault::<DefaultHasher>::new().hash_one(position) as u8);
        let headers = vec![composite(code::HEADER, [Bool(durable)]).encode()];
        Self { headers, times: None, body_bytes, openings: openings.collect(), label: None, noise: noise.collect() }
    }

    /// They are durable, and each one's priority is the last digit of its number.
    pub fn with_priorities(self) -> Self {
        let header = |priority| composite(code::HEADER, [Bool(true), Ubyte(priority)]).encode();
        Self { headers: (0..10).map(header).collect(), ..self }
    }

    pub fn get(&self, sequence: u64) -> Vec<u8> {
        let mut message = Vec::new();
        self.write(sequence, &mut message);
        message
    }

    /// Of the first. Keys of different lengths make the others differ a little.
    pub fn size(&self) -> usize {
        let times = self.times.map_or(0, |times| times.sections(0).len());
        self.headers[0].len() + times + self.openings[0].len() + self.body_bytes
    }

    #[inline]
    pub fn write(&self, sequence: u64, out: &mut Vec<u8>) {
        let (opening, filling) = self.parts(sequence);
        out.extend_from_slice(match &self.headers[..] {
            [only] => only,
            several => &several[sequence as usize % several.len()],
        });
        if let Some(times) = self.times {
            out.extend(times.sections(sequence));
        }
        let start = out.len();
        for part in [opening, &sequence.to_be_bytes(), filling] {
            out.extend_from_slice(part);
        }
        if let Some((label, place)) = &self.label {
            label.fill(sequence, &mut out[start..][place.clone()]);
        }
    }

    /// Fails unless `message` is the one with this number. A broker may change only what precedes the bare message.
    #[inline]
    pub fn check(&self, due: u64, message: &[u8]) -> Result<()> {
        let bare = bare_message(message).with_context(|| format!("message {due} arrived malformed"))?;
        if self.is(due, bare) {
            return Ok(());
        }
        misplaced(due, self.claimed_sequence(bare).filter(|&found| self.is(found, bare)))
    }

    pub fn body_bytes(&self) -> usize {
        self.body_bytes
    }

    /// Only the body, for AMQP 0-9-1.
    #[inline]
    pub fn write_body(&self, sequence: u64, out: &mut Vec<u8>) {
        out.extend_from_slice(&sequence.to_be_bytes());
        out.extend_from_slice(self.parts(sequence).1);
    }

    /// Fails unless `body` is that of the message with this number.
    #[inline]
    pub fn check_body(&self, due: u64, body: &[u8]) -> Result<()> {
        let is = |sequence: u64| body.strip_prefix(&sequence.to_be_bytes()) == Some(self.parts(sequence).1);
        if is(due) { Ok(()) } else { misplaced(due, self.claimed_sequence(body).filter(|&found| is(found))) }
    }

    /// The number that a message bears, whether or not the rest of it is right.
    pub fn claimed_sequence(&self, message: &[u8]) -> Option<u64> {
        let body = &message[message.len().checked_sub(self.body_bytes)?..];
        body.first_chunk().copied().map(u64::from_be_bytes)
    }

    #[inline]
    fn is(&self, sequence: u64, bare: &[u8]) -> bool {
        let (opening, filling) = self.parts(sequence);
        let body = match &self.label {
            None => bare.strip_prefix(opening),
            Some((label, place)) => {
                let text = &mut [0; LONGEST_LABEL_BYTES][..place.len()];
                text.copy_from_slice(&opening[place.clone()]);
                label.fill(sequence, text);
                [&opening[..place.start], text, &opening[place.end..]].into_iter().try_fold(bare, <[u8]>::strip_prefix)
            }
        };
        body.and_then(|body| body.strip_prefix(&sequence.to_be_bytes())) == Some(filling)
    }

    #[inline]
    fn parts(&self, sequence: u64) -> (&[u8], &[u8]) {
        let filling = &self.noise[sequence as usize % FILLINGS..][..self.body_bytes - SEQUENCE_BYTES];
        (&self.openings[sequence as usize % self.openings.len()], filling)
    }
}

/// `found` is the number of the message that came in place of the one that was due, if it is intact.
fn misplaced(due: u64, found: Option<u64>) -> Result<()> {
    match found {
        Some(found) if found < due => bail!("message {found} arrived again"),
        Some(found) => bail!("message {due} is lost or late: {found} arrived in its place"),
        None => bail!("message {due} arrived altered"),
    }
}

fn order_properties(number: u64) -> Vec<u8> {
    let (id, customer) = (format!("order-{number:010}"), format!("customer-{number:03}"));
    let (subject, content_type) = (Text("order.created"), Symbol("application/octet-stream"));
    let properties = [Text(&id), Null, Null, subject, Text("replies"), Text(&customer), content_type];
    let own = vec![Text("region"), Text("eu-west"), Text("sequence"), Uint(number as u32), Text("urgent"), Bool(false)];
    let own = Described(code::APPLICATION_PROPERTIES, Box::new(Map(own)));
    [composite(code::PROPERTIES, properties).encode(), own.encode()].concat()
}

#[inline]
fn bare_message(mut message: &[u8]) -> Option<&[u8]> {
    loop {
        match described(message)? {
            (code::HEADER..code::PROPERTIES, section) => message = split_value(section)?.1,
            _ => return Some(message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(messages: &Messages, sequence: u64) -> Vec<u8> {
        let mut out = Vec::new();
        messages.write(sequence, &mut out);
        out
    }

    #[test]
    fn a_broker_may_replace_the_header_and_add_annotations() {
        let messages = Messages::new(true, Key::None);
        let annotations =
            Described(code::MESSAGE_ANNOTATIONS, Box::new(Map(vec![Symbol("x-exchange"), Text("")]))).encode();
        messages.check(5, &[&annotations, &message(&messages, 5)[messages.headers[0].len()..]].concat()).unwrap();
    }

    #[test]
    fn a_repeat_and_a_gap_are_told_apart() {
        let messages = Messages::new(true, Key::None);
        let verdict = |found| messages.check(5, &message(&messages, found)).unwrap_err().to_string();
        assert_eq!(verdict(4), "message 4 arrived again");
        assert_eq!(verdict(6), "message 5 is lost or late: 6 arrived in its place");
    }

    #[test]
    fn a_body_alone_is_checked_as_strictly() {
        let (messages, mut body) = (Messages::new(true, Key::None), Vec::new());
        messages.write_body(5, &mut body);
        messages.check_body(5, &body).unwrap();
        let verdict = |due, body: &[u8]| messages.check_body(due, body).unwrap_err().to_string();
        assert_eq!(verdict(6, &body), "message 5 arrived again");
        assert_eq!(verdict(4, &body), "message 4 is lost or late: 5 arrived in its place");
        body[BODY_BYTES - 1] ^= 1;
        assert_eq!(verdict(5, &body), "message 5 arrived altered");
    }

    #[test]
    fn any_change_to_the_bare_message_is_noticed() {
        let with_subjects = Messages::new(false, Key::Subject(|number| format!("{number:03}")));
        for messages in [with_subjects, Messages::labelled(Label::GroupKeys(3)), Messages::labelled(Label::RandomIds)] {
            let sent = message(&messages, 5);
            assert_eq!(sent.len(), messages.size());
            messages.check(5, &sent).unwrap();
            for position in messages.headers[0].len()..sent.len() {
                let mut altered = sent.clone();
                altered[position] ^= 1;
                assert!(messages.check(5, &altered).is_err() && messages.check(5, &sent[..position]).is_err());
            }
        }
    }
}
