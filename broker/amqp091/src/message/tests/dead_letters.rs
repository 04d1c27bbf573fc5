//! What deaths, redrives and redeliveries change, and that they change nothing else.

use moorline_amqp::message::{Death, ExchangeRoute, annotated, redriven_message};
use proptest::prelude::*;

use super::*;
use crate::message::properties::copy_entries;

const CAME: ExchangeRoute = ExchangeRoute { exchange: ROUTE.exchange, key: ROUTE.routing_key };
const GOES: ExchangeRoute = ExchangeRoute { exchange: "dead", key: "late" };

pub(super) fn die(message: &[u8], queue: &str, reason: &str) -> Vec<u8> {
    Death { queue, reason, unix_ms: 7999, error: None, exchange_routes: Some((CAME, GOES)) }.record(message)
}

fn death(queue: &str, reason: &str, exchange: &str, keys: &[&str]) -> Vec<(&'static str, Vec<u8>)> {
    vec![
        ("count", long(1)),
        ("reason", text(reason)),
        ("queue", text(queue)),
        ("time", b"T\0\0\0\0\0\0\0\x07".to_vec()),
        ("exchange", text(exchange)),
        ("routing-keys", array(&Vec::from_iter(keys.iter().map(text)))),
    ]
}

fn assert_header(properties: &[u8], name: &str, expected: Vec<u8>) {
    assert_eq!(header(properties, name), Entries(&entries(&[(name, expected)])).get(name), "{name}");
}

#[test]
fn x_death_is_rabbitmqs_and_takes_the_expiration() {
    let headers = entries(&[("CC", array(&[text("copy")])), ("BCC", array(&[text("blind")]))]);
    let message = stored(&Properties { expiration: Some(b"050"), ..with_headers(&headers) });
    let routes = Some((GOES, CAME));
    let second = Death { queue: "wait", reason: "expired", unix_ms: 7000, error: None, exchange_routes: routes };
    let got = delivered(&second.record(&die(&message, "work", "rejected")));
    let mut first = death("work", "rejected", "events", &["eu.west", "copy"]);
    first.insert(0, ("original-expiration", text("50")));
    assert_header(&got, "x-death", array(&[table(&death("wait", "expired", "dead", &["late"])), table(&first)]));
    assert_header(&got, "x-first-death-queue", text("work"));
    assert_header(&got, "x-last-death-exchange", text("dead"));
    assert_eq!(Properties::read(&got).unwrap().expiration, None);
}

#[test]
fn a_death_without_a_route_has_the_messages_own() {
    let plain = Death { queue: "work", reason: "maxlen", unix_ms: 7000, error: None, exchange_routes: None };
    for (message, exchange, key) in [(stored(&Properties::default()), "events", "eu.west"), (Vec::new(), "", "work")] {
        let got = delivered(&plain.record(&message));
        assert_header(&got, "x-death", array(&[table(&death("work", "maxlen", exchange, &[key]))]));
        assert_header(&got, "x-first-death-exchange", text(exchange));
    }
}

#[test]
fn a_republished_history_is_only_a_header_and_the_next_death_replaces_it() {
    let letter = delivered(&die(&stored(&Properties::default()), "work", "rejected"));
    let again = stored(&Properties::read(&letter).unwrap());
    assert_eq!(delivered(&again), letter);
    let got = delivered(&die(&again, "other", "expired"));
    assert_header(&got, "x-death", array(&[table(&death("other", "expired", "events", &["eu.west"]))]));
    assert_header(&got, "x-first-death-queue", text("other"));
}

#[test]
fn what_a_queue_adds_replaces_the_header_of_its_name() {
    let added = symbol_map(&[("x-note", Encoded::string("new"))]);
    // With a `cluster_id` the original is kept.
    for cluster_id in [None, Some(&b"c"[..])] {
        let sent = entries(&[("x-delivery-count", long(9)), ("x-note", text("old")), ("x-z", long(1))]);
        let expected = entries(&[("x-z", long(1)), ("x-delivery-count", long(2)), ("x-note", text("new"))]);
        let message = stored(&Properties { cluster_id, ..with_headers(&sent) });
        let got = redelivered(
            &message,
            Redelivery { annotations: Some(added.as_bytes()), delivery_count: Some(2), offset: None },
        );
        assert_eq!(got, written(&Properties { cluster_id, ..with_headers(&expected) }));
        assert_header(&delivered(&annotated(&message, added.as_bytes())), "x-note", text("new"));
    }
}

/// The properties apart from what a death or a redrive changes.
fn lasting(properties: &[u8]) -> Vec<u8> {
    let (properties, mut out) = (Properties::read(properties).unwrap(), Vec::new());
    let is_history = |name: &[u8]| name.windows(5).any(|it| it == b"death") || name == b"x-opt-redrive-count";
    Properties { headers: None, expiration: None, ..properties }
        .write(&mut out, |out| copy_entries(properties.headers.unwrap_or_default(), out, |name| !is_history(name)));
    out
}

proptest! {
    #[test]
    fn a_death_and_a_redrive_keep_all_else(sent in round_trips::properties()) {
        let letter = die(&stored(&Properties::read(&sent).unwrap()), "work", "rejected");
        for (message, has_deaths) in [(redriven_message(&letter), false), (letter, true)] {
            let got = delivered(&message);
            prop_assert_eq!(lasting(&got), lasting(&sent));
            prop_assert_eq!((header(&got, "x-death").is_some(), Properties::read(&got)?.expiration), (has_deaths, None));
        }
    }
}
