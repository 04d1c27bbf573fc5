//! The annotations that record a message's *deaths*, each time it is dead-lettered, in RabbitMQ's format.

use super::envelope::TTL;
use super::{Header, Section, Sections, annotated};
use crate::limits::MAX_DEATHS;
use crate::value::Kind;
use crate::value::write::Write;
use crate::{Data, Encoded, Entries, Error, Value};

pub(super) const DEATHS: &str = "x-opt-deaths";
pub(super) const REDRIVES: &str = "x-opt-redrive-count";
pub(super) const SUBSCRIBER: &str = "subscriber";
const REJECTED: &str = "rejected";
pub const EXCHANGE: &str = "x-exchange";
pub const ROUTING_KEY: &str = "x-routing-key";

/// An exchange and a routing key. The exchange without a name leads to the queue that the key names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExchangeRoute<'a> {
    pub exchange: &'a str,
    pub key: &'a str,
}

impl ExchangeRoute<'_> {
    /// The encoded map of the annotations `x-exchange` and `x-routing-key`.
    pub fn annotations(&self) -> Encoded {
        symbol_map(self.entries())
    }

    fn entries(&self) -> [(&'static str, Encoded); 2] {
        [(EXCHANGE, Encoded::string(self.exchange)), (ROUTING_KEY, Encoded::string(self.key))]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Death<'a> {
    pub queue: &'a str,
    pub reason: &'a str,
    pub unix_ms: u64,
    /// The error with which the consumer rejected the message.
    pub error: Option<&'a Error>,
    /// For RabbitMQ's clients: how the message came to the queue, and how it goes on.
    pub exchange_routes: Option<(ExchangeRoute<'a>, ExchangeRoute<'a>)>,
}

impl Death<'_> {
    /// The message with this death recorded, and its TTL and delivery count cleared. Its bare message is untouched.
    pub fn record(&self, message: &[u8]) -> Vec<u8> {
        self.record_in(message, None)
    }

    /// As [`Self::record`], for a subscription, which its name alone does not identify. `subscriber` is its client ID,
    /// or is empty if it has none.
    pub fn record_in(&self, message: &[u8], subscriber: Option<&str>) -> Vec<u8> {
        let sections = Sections::new(message);
        let header = sections.header();
        let (same, others): (Vec<_>, Vec<_>) = deaths(&sections).partition(|earlier| self.repeats(earlier));
        let annotated_ttl_ms = sections.annotation(TTL).and_then(Value::as_u64);
        let ttl = annotated_ttl_ms.map(Encoded::ulong).or(header.ttl_ms.map(Encoded::uint));
        let latest = self.entry(same.first(), ttl, subscriber);
        let all = latest.value().as_map().into_iter().chain(others).take(MAX_DEATHS);

        let mut annotations = vec![(DEATHS, Encoded::map_array(all))];
        let mut summarise = |keys: [&'static str; 3]| {
            let exchange = self.exchange_routes.map(|(came, _)| came.exchange);
            let values = [self.queue, self.reason].into_iter().chain(exchange);
            annotations.extend(keys.into_iter().zip(values.map(Encoded::string)));
        };
        // A client may send a dead letter again with its summary and without its record. That is a new message.
        let has_died = sections.annotation(DEATHS).or(sections.annotation(REDRIVES)).is_some();
        if !has_died || sections.annotation("x-first-death-queue").is_none() {
            summarise(["x-first-death-queue", "x-first-death-reason", "x-first-death-exchange"]);
        }
        summarise(["x-last-death-queue", "x-last-death-reason", "x-last-death-exchange"]);
        annotations.extend(self.exchange_routes.into_iter().flat_map(|(_, goes)| goes.entries()));

        let (mut out, mut rest) = (Vec::new(), message);
        if let Some(section) = Section::first(message).filter(|section| section.kind == Kind::Header) {
            Header::write_for_letter(Header::stated_durable(message), Header::stated_priority(message), &mut out);
            rest = section.rest;
        }
        out.extend(annotated(rest, symbol_map(annotations).as_bytes()));
        if annotated_ttl_ms.is_some() { without_ttl(&out) } else { out }
    }

    fn repeats(&self, earlier: &Entries) -> bool {
        text(earlier, "queue") == Some(self.queue) && text(earlier, "reason") == Some(self.reason)
    }

    fn entry(&self, earlier: Option<&Entries>, ttl: Option<Encoded>, subscriber: Option<&str>) -> Encoded {
        let before = |key| earlier.and_then(|earlier| earlier.clone().get(key));
        let now = i64::try_from(self.unix_ms).unwrap_or(i64::MAX);
        let mut fields = vec![
            ("queue", Encoded::string(self.queue)),
            ("reason", Encoded::symbol(self.reason)),
            ("count", Encoded::ulong(before("count").and_then(Value::as_u64).unwrap_or(0).saturating_add(1))),
            ("first-time", Encoded::timestamp(before("first-time").and_then(Value::as_i64).unwrap_or(now))),
            ("last-time", Encoded::timestamp(now)),
        ];
        fields.extend(subscriber.map(|client_id| (SUBSCRIBER, Encoded::string(client_id))));
        if let Some(Error { condition, description, .. }) = self.error {
            fields.extend([("condition", Encoded::string(condition)), ("description", Encoded::string(description))]);
        }
        if let Some((came, _)) = self.exchange_routes {
            // A repeat keeps the first route, as in RabbitMQ, so a retry loop still tells where the message came from.
            let route =
                [("exchange", Encoded::string(came.exchange)), ("routing-keys", Encoded::string_array(&[came.key]))];
            fields.extend(route.map(|(key, now)| (key, before(key).map_or(now, Value::to_encoded))));
        }
        fields.extend(ttl.or_else(|| before("ttl").map(Value::to_encoded)).map(|ttl| ("ttl", ttl)));
        symbol_map(fields)
    }
}

/// The message without its annotation `x-opt-ttl`.
fn without_ttl(message: &[u8]) -> Vec<u8> {
    let (mut out, mut rest) = (Vec::with_capacity(message.len()), message);
    while let Some(section) = Section::first(rest) {
        if section.kind == Kind::MessageAnnotations {
            out.descriptor(Kind::MessageAnnotations);
            out.map(section.contents.as_map().unwrap_or_default().filter(|(key, _)| key.as_text() != Some(TTL)));
        } else {
            out.extend_from_slice(&rest[..rest.len() - section.rest.len()]);
        }
        rest = section.rest;
    }
    out.extend_from_slice(rest);
    out
}

/// Whether sending a dead letter to `queue` would close a loop that runs with no consumer involved: the message was
/// dead-lettered there before, and no consumer has rejected it since. The `skipped` latest deaths were not in queues,
/// whatever their names.
pub fn would_loop(dead_letter: &[u8], queue: &str, skipped: usize) -> bool {
    let mut count = 0;
    for death in deaths(&Sections::new(dead_letter)) {
        count += 1;
        if text(&death, "reason") == Some(REJECTED) {
            return false;
        }
        if count > skipped && text(&death, "queue") == Some(queue) {
            return true;
        }
    }
    // If the record is full, the start of a longer loop may have been dropped from it.
    count == MAX_DEATHS
}

/// Whether any death on the message's record had this reason.
pub fn has_died_of(message: &[u8], reason: &str) -> bool {
    deaths(&Sections::new(message)).any(|death| text(&death, "reason") == Some(reason))
}

/// How many deaths on the message's record had this reason.
pub fn times_died_of(message: &[u8], reason: &str) -> u32 {
    let of_reason = deaths(&Sections::new(message)).filter(|death| text(death, "reason") == Some(reason));
    let counts = of_reason.filter_map(|death| death.get("count")?.as_u64());
    counts.fold(0, u64::saturating_add).try_into().unwrap_or(u32::MAX)
}

/// Latest first. A client that sends a dead letter on may have turned the array into a list.
pub(super) fn deaths<'a>(sections: &Sections<'a>) -> impl Iterator<Item = Entries<'a>> + use<'a> {
    let items = match sections.annotation(DEATHS).map(Value::data) {
        Some(Data::Array(items) | Data::List(items)) => items,
        _ => Default::default(),
    };
    items.take(MAX_DEATHS).filter_map(Value::as_map)
}

pub(super) fn text<'a>(death: &Entries<'a>, key: &str) -> Option<&'a str> {
    death.clone().get(key)?.as_text()
}

fn symbol_map(entries: impl IntoIterator<Item = (&'static str, Encoded)>) -> Encoded {
    Encoded::map(&entries.into_iter().map(|(key, value)| (Encoded::symbol(key), value)).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::message::{Envelope, validate};

    const BARE: &[u8] = b"\x00\x53\x73\xc0\x04\x01\xa1\x01i\x00\x53\x75\xa0\x02hi";

    fn die(message: &[u8], queue: &str, reason: &str, unix_ms: u64) -> Vec<u8> {
        Death { queue, reason, unix_ms, error: None, exchange_routes: None }.record(message)
    }

    fn history(message: &[u8]) -> Vec<(&str, &str, [i64; 3])> {
        let row = |death| {
            let number = |key| Entries::get(Clone::clone(&death), key).and_then(Value::as_i64).unwrap();
            let numbers = ["count", "first-time", "last-time"].map(number);
            (text(&death, "queue").unwrap(), text(&death, "reason").unwrap(), numbers)
        };
        deaths(&Sections::new(message)).map(row).collect()
    }

    #[test]
    fn a_death_clears_the_ttl_and_the_count_and_leaves_the_bare_message() {
        let mut message = Vec::new();
        Header { durable: true, priority: 7, ttl_ms: Some(5), first_acquirer: true, delivery_count: 3 }
            .write(&mut message);
        message.extend(BARE);
        let dead = die(&message, "a", "expired", 1);
        assert_eq!(Sections::new(&dead).header(), Header { durable: true, priority: 7, ..Header::default() });
        let annotations = Section::all(&dead).nth(1).unwrap();
        assert_eq!((annotations.contents.check(), annotations.rest), (Ok(()), BARE));
    }

    #[test]
    fn an_annotated_ttl_moves_into_the_record_and_outlasts_a_repeat() {
        for ttl_ms in [0, 1 << 40] {
            let message = annotated(BARE, symbol_map([(TTL, Encoded::ulong(ttl_ms))]).as_bytes());
            assert_eq!(Envelope::read(&message).ttl_ms(), Some(ttl_ms));
            let once = die(&message, "a", "rejected", 1);
            for dead in [die(&once, "a", "rejected", 2), once] {
                assert_eq!((Envelope::read(&dead).ttl_ms(), validate(&dead)), (None, Ok(())));
                let recorded = deaths(&Sections::new(&dead)).next().unwrap().get("ttl").and_then(Value::as_u64);
                assert_eq!((recorded, dead.ends_with(BARE)), (Some(ttl_ms), true));
            }
        }
    }

    #[test]
    fn a_death_gives_no_priority_to_a_message_that_had_none() {
        for priority in [None, Some(0), Some(4)] {
            let mut message = Vec::new();
            Header::write_for_letter(Some(true), priority, &mut message);
            message.extend(BARE);
            assert_eq!(Header::stated_priority(&die(&message, "a", "expired", 1)), priority);
        }
    }

    #[test]
    fn a_repeated_death_is_counted_and_moves_to_the_front() {
        let dead = die(&die(BARE, "a", "rejected", 1), "b", "expired", 2);
        let dead = die(&die(&dead, "a", "rejected", 3), "a", "maxlen", 4);
        let expected = [("a", "maxlen", [1, 4, 4]), ("a", "rejected", [2, 1, 3]), ("b", "expired", [1, 2, 2])];
        assert_eq!(history(&dead), expected);
        let summary = |key| Sections::new(&dead).annotation(key).and_then(Value::as_text);
        assert_eq!(["x-first-death-reason", "x-last-death-reason"].map(summary), [Some("rejected"), Some("maxlen")]);
    }

    #[test]
    fn a_loop_ends_unless_a_consumer_rejected_the_message_in_it() {
        let after = |reason| die(&die(BARE, "a", reason, 1), "b", "expired", 2);
        assert!(would_loop(&after("delivery_limit"), "a", 0));
        assert!(!would_loop(&after("delivery_limit"), "c", 0));
        assert!(!would_loop(&after("rejected"), "a", 0));
        assert!(would_loop(&after("rejected"), "b", 0));
        assert!(!would_loop(&after("rejected"), "b", 1));
    }

    #[test]
    fn a_loop_longer_than_the_record_ends_too() {
        let round = |dead: Vec<u8>, n: usize| die(&dead, &n.to_string(), "expired", 1);
        let dead = (0..=MAX_DEATHS).fold(BARE.to_vec(), round);
        assert_eq!(history(&dead).len(), MAX_DEATHS);
        assert!(would_loop(&dead, "0", 0));
    }

    proptest! {
        #[test]
        fn a_damaged_record_still_gives_a_valid_message(at in any::<prop::sample::Index>(), byte: u8) {
            let mut message = die(BARE, "a", "rejected", 1);
            // The section's own size is spared, or the bare message would start elsewhere.
            let at = 8 + at.index(message.len() - BARE.len() - 8);
            message[at] = byte;
            let dead = die(&message, "b", "expired", 2);
            if validate(&message).is_ok() {
                prop_assert_eq!(validate(&dead), Ok(()));
                prop_assert!(dead.ends_with(BARE) && would_loop(&dead, "b", 0));
            }
        }
    }
}
