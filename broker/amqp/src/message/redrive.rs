//! Redrive: turns a dead letter back into a message.

use super::death::{DEATHS, REDRIVES, SUBSCRIBER, deaths, text};
use super::{ExchangeRoute, Section, Sections, annotated};
use crate::value::Kind;
use crate::value::write::Write;
use crate::{Data, Encoded, Value};

/// A dead letter's record of its latest death. A client may have forged it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LastDeath<'a> {
    pub queue: &'a str,
    pub reason: &'a str,
    /// See [`Death::record_in`](super::Death::record_in).
    pub subscriber: Option<&'a str>,
    came: Option<ExchangeRoute<'a>>,
}

impl<'a> LastDeath<'a> {
    pub fn of(message: &'a [u8]) -> Option<Self> {
        let death = deaths(&Sections::new(message)).next()?;
        let key = match death.clone().get("routing-keys").map(Value::data) {
            Some(Data::Array(mut keys) | Data::List(mut keys)) => keys.next().and_then(Value::as_text),
            _ => None,
        };
        Some(Self {
            queue: text(&death, "queue")?,
            reason: text(&death, "reason").unwrap_or_default(),
            subscriber: text(&death, SUBSCRIBER),
            came: text(&death, "exchange").zip(key).map(|(exchange, key)| ExchangeRoute { exchange, key }),
        })
    }
}

/// The message without its record of deaths, so that dead-lettering it again does not look like a loop. It gets back
/// its original exchange and routing key, and its redrive count rises. Its bare message is untouched.
pub fn redriven_message(dead_letter: &[u8]) -> Vec<u8> {
    let (mut out, mut rest) = (Vec::with_capacity(dead_letter.len()), dead_letter);
    while let Some(section) = Section::first(rest) {
        if section.kind == Kind::MessageAnnotations {
            let is_kept = |(key, _): &(Value, Value)| key.as_text().is_none_or(|key| key != DEATHS && key != REDRIVES);
            let before = Sections::new(rest).annotation(REDRIVES).and_then(Value::as_u64).unwrap_or(0);
            let (key, count) = (Encoded::symbol(REDRIVES), Encoded::ulong(before.saturating_add(1)));
            let kept = section.contents.as_map().unwrap_or_default().filter(is_kept);
            out.descriptor(Kind::MessageAnnotations);
            out.map(kept.chain([(key.value(), count.value())]));
            rest = section.rest;
            break;
        }
        out.extend_from_slice(&rest[..rest.len() - section.rest.len()]);
        rest = section.rest;
    }
    out.extend_from_slice(rest);
    match LastDeath::of(dead_letter).and_then(|death| death.came) {
        Some(came) => annotated(&out, came.annotations().as_bytes()),
        None => out,
    }
}
