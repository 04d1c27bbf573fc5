//! Showing messages, and redriving dead letters.

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::limits::{MAX_NESTING_LEVELS, SHOWN_METADATA_BYTES, SHOWN_VALUES};
use crate::value::code;
use crate::{Descriptor, Encoded};

const DEATH: Death = Death { queue: "orders", reason: "rejected", unix_ms: 5, error: None, exchange_routes: None };

fn section(kind: Kind, contents: &Encoded) -> Vec<u8> {
    Encoded::described(Descriptor::Code(kind as u64), contents).as_bytes().to_vec()
}

fn whole(body: &Encoded) -> View {
    View::of(&section(Kind::AmqpValue, body), usize::MAX)
}

/// It claims `count` elements, whatever `contents` has.
fn compound(code: u8, count: usize, contents: &[u8]) -> Encoded {
    let (size, count) = (contents.len() as u32 + 4, count as u32);
    Encoded::from_bytes(&[&[code][..], &size.to_be_bytes(), &count.to_be_bytes(), contents].concat()).unwrap()
}

fn bare_message() -> Vec<u8> {
    let properties = [Encoded::ulong(7), Encoded::null(), Encoded::null(), Encoded::string("new")];
    let own = Encoded::map(&[(Encoded::string("total"), Encoded::long(-5))]);
    let body = Encoded::list(&[Encoded::binary(&[0xff]), Encoded::string_array(&["a"]), own.clone()]);
    let sections =
        [(Kind::Properties, Encoded::list(&properties)), (Kind::ApplicationProperties, own), (Kind::AmqpValue, body)];
    sections.iter().flat_map(|(kind, contents)| section(*kind, contents)).collect()
}

#[test]
fn a_dead_letter_is_shown_with_its_deaths_apart() {
    let view = View::of(&DEATH.record(&bare_message()), 100);
    assert_eq!((view.subject, view.message_id, view.truncated), (json!("new"), json!(7), false));
    assert_eq!(view.application_properties["total"], -5);
    assert_eq!(view.body, json!([{"base64": "/w=="}, ["a"], {"total": -5}]));
    assert_eq!((&view.deaths[0]["queue"], &view.deaths[0]["count"]), (&json!("orders"), &json!(1)));
    assert!(!view.annotations.contains_key("x-opt-deaths"));
}

#[test]
fn text_is_cut_between_characters() {
    let view = View::of(&section(Kind::Data, &Encoded::binary("éé".as_bytes())), 3);
    assert_eq!((view.body, view.body_encoding, view.truncated), (json!("é"), BodyEncoding::Text, true));
}

#[test]
fn a_value_that_json_would_misstate_is_shown_in_its_encoding() {
    let nested = |levels| (0..levels).fold(Encoded::null(), |inner, _| Encoded::list(&[inner]));
    assert_eq!(whole(&nested(MAX_NESTING_LEVELS)).body_encoding, BodyEncoding::Json);
    let entry = |key| (key, Encoded::null());
    for value in [
        nested(MAX_NESTING_LEVELS + 1),
        Encoded::map(&[entry(Encoded::string("1")), entry(Encoded::uint(1))]),
        Encoded::map(&[entry(nested(1))]),
        compound(code::LIST32, u32::MAX as usize, &[code::NULL]),
        compound(code::ARRAY32, u32::MAX as usize, &[code::NULL]),
        compound(code::LIST32, SHOWN_VALUES, &vec![code::NULL; SHOWN_VALUES]),
    ] {
        let view = whole(&value);
        assert_eq!((view.body_encoding, view.truncated), (BodyEncoding::Amqp, false));
    }
}

#[test]
fn an_array_cannot_multiply_its_descriptor() {
    let array = |descriptor: &str, count| {
        let first =
            Encoded::described(Descriptor::Symbol(descriptor), &Encoded::from_bytes(&[code::UBYTE, 0]).unwrap());
        compound(code::ARRAY32, count, &[first.as_bytes(), &vec![0; count - 1]].concat())
    };
    assert_eq!(whole(&array("d", 2)).body[1], json!({"descriptor": "d", "value": 0}));
    let hostile = array(&"d".repeat(100_000), 1000);
    assert!(whole(&hostile).weight_bytes < 2 * hostile.as_bytes().len());
}

#[test]
fn endless_properties_are_cut_short() {
    let entries = Vec::from_iter((0..100).map(|key| (Encoded::uint(key), Encoded::string(&"v".repeat(10_000)))));
    let view = View::of(&section(Kind::ApplicationProperties, &Encoded::map(&entries)), 0);
    assert!(view.truncated);
    assert!(serde_json::to_vec(&view).unwrap().len() < SHOWN_METADATA_BYTES + 1000);
}

#[test]
fn a_redriven_letter_has_no_deaths_and_counts_its_redrives() {
    let mut message = bare_message();
    for count in 1..=2 {
        let letter = DEATH.record_in(&message, Some("till"));
        let death = LastDeath::of(&letter).unwrap();
        assert_eq!((death.queue, death.reason, death.subscriber), ("orders", "rejected", Some("till")));
        message = redriven_message(&letter);
        assert_eq!(LastDeath::of(&message), None);
        assert_eq!(Sections::new(&message).annotation("x-opt-redrive-count").and_then(Value::as_u64), Some(count));
        assert!(message.ends_with(&bare_message()));
    }
}

proptest! {
    #[test]
    fn any_bytes_can_be_shown_and_redriven(bytes: Vec<u8>, body_bytes in 0..64_usize) {
        for message in [bytes.clone(), [&[code::DESCRIBED, code::SMALL_ULONG, Kind::AmqpValue as u8], &bytes[..]].concat()] {
            prop_assert_eq!(View::of(&message, body_bytes).size, message.len());
            prop_assert!(redriven_message(&message).len() <= 2 * message.len() + 64);
        }
    }

    #[test]
    fn a_damaged_letter_can_be_shown_and_keeps_its_body(damage: Vec<(prop::sample::Index, u8)>, count in 0..4_usize) {
        let came = ExchangeRoute { exchange: "in", key: "key" };
        let mut letter = Death { exchange_routes: Some((came, came)), ..DEATH }.record(&bare_message());
        for (at, byte) in damage.into_iter().take(count) {
            *at.get_mut(&mut letter) = byte;
        }
        let (shown, message) = (serde_json::to_vec(&View::of(&letter, 100)).unwrap(), redriven_message(&letter));
        prop_assert!(serde_json::from_slice::<View>(&shown).is_ok());
        if validate(&letter).is_ok() {
            prop_assert_eq!(validate(&message), Ok(()));
            prop_assert_eq!(Sections::new(&message).body(), Sections::new(&letter).body());
        }
    }
}
