//! The messages of a run. Each follows from its sequence number, so a consumer can check every byte.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use anyhow::{Context, Result, bail};

use crate::amqp::code;
use crate::amqp::decode::{described, split_value};
use crate::amqp::encode::Value::{Binary, Bool, Described, Null, Text};
use crate::amqp::encode::composite;
use crate::limits::BODY_BYTES;

const SEQUENCE_BYTES: usize = 8;
/// A prime, so that equal fillings do not line up with batches.
const FILLINGS: usize = 4093;
/// How many different keys the messages of a run go through.
const KEYS: u64 = 1000;

/// A property that differs from message to message, made from a number below `KEYS`. All must be of one length.
#[derive(Clone, Copy)]
pub enum Key {
    None,
    To(fn(u64) -> String),
    Subject(fn(u64) -> String),
}

pub struct Messages {
    header: Vec<u8>,
    /// For each key, the bare message up to its body.
    openings: Vec<Vec<u8>>,
    noise: Vec<u8>,
}

impl Messages {
    pub fn new(durable: bool, key: Key) -> Self {
        let properties = |number| match key {
            Key::None => Vec::new(),
            Key::To(to) => composite(code::PROPERTIES, [Null, Null, Text(&to(number))]).encode(),
            Key::Subject(subject) => composite(code::PROPERTIES, [Null, Null, Null, Text(&subject(number))]).encode(),
        };
        let data = Described(code::DATA, Box::new(Binary(&[0; BODY_BYTES]))).encode();
        let keys = if matches!(key, Key::None) { 1 } else { KEYS };
        let openings = (0..keys).map(|number| [&properties(number), &data[..data.len() - BODY_BYTES]].concat());
        let noise = (0..FILLINGS + BODY_BYTES)
            .map(|position| BuildHasherDefault::<DefaultHasher>::new().hash_one(position) as u8);
        let header = composite(code::HEADER, [Bool(durable)]).encode();
        Self { header, openings: openings.collect(), noise: noise.collect() }
    }

    pub fn size(&self) -> usize {
        self.header.len() + self.openings[0].len() + BODY_BYTES
    }

    #[inline]
    pub fn write(&self, sequence: u64, out: &mut Vec<u8>) {
        let (opening, filling) = self.parts(sequence);
        for part in [&self.header, opening, &sequence.to_be_bytes(), filling] {
            out.extend_from_slice(part);
        }
    }

    /// Fails unless `message` is the one with this number. A broker may change only what precedes the bare message.
    #[inline]
    pub fn check(&self, due: u64, message: &[u8]) -> Result<()> {
        let bare = bare_message(message).with_context(|| format!("message {due} arrived malformed"))?;
        if self.is(due, bare) {
            return Ok(());
        }
        let body = bare.last_chunk::<BODY_BYTES>().and_then(|body| body.first_chunk());
        match body.map(|sequence| u64::from_be_bytes(*sequence)).filter(|&found| self.is(found, bare)) {
            Some(found) if found < due => bail!("message {found} arrived again"),
            Some(found) => bail!("message {due} is lost or late: {found} arrived in its place"),
            None => bail!("message {due} arrived altered"),
        }
    }

    #[inline]
    fn is(&self, sequence: u64, bare: &[u8]) -> bool {
        let (opening, filling) = self.parts(sequence);
        bare.strip_prefix(opening).and_then(|body| body.strip_prefix(&sequence.to_be_bytes())) == Some(filling)
    }

    #[inline]
    fn parts(&self, sequence: u64) -> (&[u8], &[u8]) {
        let filling = &self.noise[sequence as usize % FILLINGS..][..BODY_BYTES - SEQUENCE_BYTES];
        (&self.openings[sequence as usize % self.openings.len()], filling)
    }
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
    use crate::amqp::encode::Value::{Map, Symbol};

    fn message(messages: &Messages, sequence: u64) -> Vec<u8> {
        let mut out = Vec::new();
        messages.write(sequence, &mut out);
        out
    }

    #[test]
    fn a_broker_may_replace_the_header_and_add_annotations() {
        let messages = Messages::new(true, Key::None);
        let annotations = Described(0x72, Box::new(Map(vec![Symbol("x-exchange"), Text("")]))).encode();
        messages.check(5, &[&annotations, &message(&messages, 5)[messages.header.len()..]].concat()).unwrap();
    }

    #[test]
    fn a_repeat_and_a_gap_are_told_apart() {
        let messages = Messages::new(true, Key::None);
        let verdict = |found| messages.check(5, &message(&messages, found)).unwrap_err().to_string();
        assert_eq!(verdict(4), "message 4 arrived again");
        assert_eq!(verdict(6), "message 5 is lost or late: 6 arrived in its place");
    }

    #[test]
    fn any_change_to_the_bare_message_is_noticed() {
        let messages = Messages::new(false, Key::Subject(|number| format!("{number:03}")));
        let sent = message(&messages, 5);
        assert_eq!(sent.len(), messages.size());
        messages.check(5, &sent).unwrap();
        for position in messages.header.len()..sent.len() {
            let mut altered = sent.clone();
            altered[position] ^= 1;
            assert!(messages.check(5, &altered).is_err() && messages.check(5, &sent[..position]).is_err());
        }
    }
}
