//! What consumers on 0-9-1 see of a message from 1.0.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::limits::{MAX_FRAME_BYTES, MAX_NESTING_LEVELS};

fn annotations(entries: &[(&str, Encoded)]) -> Vec<u8> {
    section(0x72, &symbol_map(entries))
}

/// A properties section with these fields, by position.
fn properties_section(fields: &[(usize, Encoded)]) -> Vec<u8> {
    let mut list = vec![Encoded::null(); 13];
    fields.iter().for_each(|(position, value)| list[*position] = value.clone());
    section(0x73, &Encoded::list(&list))
}

#[test]
fn a_message_without_sections_has_no_properties_route_or_body() {
    let mut properties = Vec::new();
    let loaded = load(b"", Redelivery::default(), &mut properties);
    assert_eq!((loaded.exchange, loaded.routing_key, loaded.body.len(), properties), ("", None, 0, vec![0, 0]));
}

#[test]
fn properties_come_from_where_rabbitmq_takes_them() {
    let header = section(0x70, &Encoded::list(&[Encoded::bool(true), raw(b"\x50\x04"), Encoded::uint(500)]));
    let fields = properties_section(&[
        (0, raw(&[&[0x98][..], &[0xab; 16]].concat())),
        (1, Encoded::binary(b"shop")),
        (3, Encoded::string("a subject")),
        (4, Encoded::string("/queues/r%20x")),
        (5, Encoded::ulong(u64::MAX)),
        (6, Encoded::symbol("a/b")),
        (7, Encoded::symbol(&"z".repeat(256))),
        (9, Encoded::timestamp(1999)),
        (10, Encoded::string("group")),
    ]);
    let expected = Properties {
        delivery_mode: Some(2),
        priority: Some(4),
        expiration: Some(b"500"),
        r#type: Some(b"order"),
        message_id: Some(b"urn:uuid:abababab-abab-abab-abab-abababababab"),
        user_id: Some(b"shop"),
        reply_to: Some(b"r x"),
        correlation_id: Some(b"18446744073709551615"),
        content_type: Some(b"a/b"),
        timestamp: Some(1),
        app_id: Some(b"group"),
        ..Properties::default()
    };
    let message = [header, annotations(&[("x-basic-type", Encoded::string("order"))]), fields].concat();
    assert_eq!(Properties::read(&delivered(&message)), Ok(expected));
}

#[test]
fn an_id_that_is_no_short_string_is_a_header() {
    let id = "i".repeat(256);
    let got = delivered(&properties_section(&[(0, Encoded::binary(b"m")), (5, Encoded::string(&id))]));
    let expected = entries(&[("x-correlation-id", text(id)), ("x-message-id", sized(b'x', b"m"))]);
    assert_eq!(got, written(&with_headers(&expected)));
}

#[test]
fn only_a_queues_address_is_decoded_for_reply_to() {
    for (address, queue) in [("a%20", Some("a%20")), ("/queues/a/b", None), ("/queues/%zz", None), ("/queues/%2", None)]
    {
        let got = delivered(&properties_section(&[(4, Encoded::string(address))]));
        assert_eq!(Properties::read(&got).unwrap().reply_to, queue.map(str::as_bytes));
    }
}

#[test]
fn annotations_replace_application_properties_and_unknown_types_are_left_out() {
    let decimal = raw(b"\x74\0\0\0\x05");
    let annotated = annotations(&[
        ("x-a", Encoded::list(&[Encoded::symbol("s"), decimal.clone()])),
        ("x-cc", Encoded::string_array(&["k"])),
        ("x-basic-other", Encoded::long(1)),
        ("other", Encoded::long(1)),
    ]);
    let own =
        symbol_map(&[("x-a", Encoded::long(1)), ("d", decimal), ("n", Encoded::ulong(7)), ("u", Encoded::uint(0))]);
    let expected = entries(&[
        ("n", long(7)),
        ("u", b"i\0\0\0\0".to_vec()),
        ("x-a", array(&[text("s"), vec![b'V']])),
        ("CC", array(&[text("k")])),
    ]);
    assert_eq!(delivered(&[annotated, section(0x74, &own)].concat()), written(&with_headers(&expected)));
}

#[test]
fn data_sections_are_joined_and_any_other_body_stays_encoded() {
    let (data, value) = (section(0x75, &Encoded::binary(b"hi")), section(0x77, &Encoded::string("hi")));
    let footer = section(0x78, &symbol_map(&[]));
    let encoded = [value, footer.clone()].concat();
    for (message, body, r#type) in [
        ([data.clone(), data, footer].concat(), &b"hihi"[..], None),
        (encoded.clone(), &encoded, Some(&b"amqp-1.0"[..])),
    ] {
        let mut properties = Vec::new();
        assert_eq!(load(&message, Redelivery::default(), &mut properties).body, body);
        assert_eq!(Properties::read(&properties).unwrap().r#type, r#type);
    }
}

#[test]
fn a_forged_original_cannot_name_a_user_or_break_a_frame() {
    let forged = |original: &[u8]| section(0x71, &symbol_map(&[("x-opt-basic-properties", Encoded::binary(original))]));
    let claim = written(&Properties { user_id: Some(b"admin"), priority: Some(1), ..Properties::default() });
    assert_eq!(delivered(&forged(&claim)), written(&Properties { priority: Some(1), ..Properties::default() }));
    assert_eq!(delivered(&forged(b"\x20\0\0\0\0\x02\x01a")), [0, 0]);
}

#[test]
fn a_long_route_is_cut_between_characters() {
    let name = Encoded::string(&"é".repeat(200));
    let message = annotations(&[("x-exchange", name.clone()), ("x-routing-key", name)]);
    let loaded = load(&message, Redelivery::default(), &mut Vec::new());
    assert_eq!((loaded.exchange.len(), loaded.routing_key.map(str::len)), (254, Some(254)));
}

#[test]
fn what_nests_too_deep_is_void() {
    let deep = (0..1000).fold(Encoded::long(1), |inner, _| Encoded::list(&[inner]));
    let expected = (1..MAX_NESTING_LEVELS).fold(vec![b'V'], |inner, _| array(&[inner]));
    assert_eq!(delivered(&annotations(&[("x-a", deep)])), written(&with_headers(&entries(&[("x-a", expected)]))));
}

#[test]
fn headers_that_would_overflow_a_frame_are_left_out() {
    let got = delivered(&annotations(&[("x-a", Encoded::binary(&[0; MAX_FRAME_BYTES])), ("x-b", Encoded::long(1))]));
    assert_eq!(got, written(&with_headers(&entries(&[("x-b", long(1))]))));
    // Four bytes that stand for 255 numbers.
    let zeros = Encoded::list(&vec![raw(b"\xe0\x02\xff\x44"); 50]);
    let got = delivered(&annotations(&vec![("x-a", zeros); 10_000]));
    assert!(got.len() <= MAX_FRAME_BYTES);
}

fn value() -> impl Strategy<Value = Encoded> {
    let keys = ["x-a", "x-cc", "CC", "x-exchange", "x-opt-deaths", "x-opt-ttl", "queue", "reason", "routing-keys"];
    let key = move || select(keys.to_vec()).prop_map(Encoded::symbol);
    // Any format code, with contents that are often malformed.
    let any_type = (0x40_u8..=0xff, vec(any::<u8>(), 16..40), 0..16_u8).prop_map(|(code, bytes, size)| {
        let size = &[0, 0, 0, size][if code & 0x10 == 0 { 3 } else { 0 }..];
        Value::split(&[&[code], size, &bytes].concat()).unwrap().0.to_encoded()
    });
    prop_oneof![any_type, key()].prop_recursive(4, 40, 12, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..12).prop_map(|items| Encoded::list(&items)),
            vec((key(), inner.clone()), 0..6).prop_map(|entries| Encoded::map(&entries)),
            inner.prop_map(|value| Encoded::described(Descriptor::Symbol("d"), &value)),
        ]
    })
}

proptest! {
    #[test]
    fn any_sections_give_sound_properties(sections in vec((0x70..=0x78_u64, value()), 0..8), added in value()) {
        let message: Vec<_> = sections.iter().flat_map(|(number, contents)| section(*number, contents)).collect();
        let redelivery = Redelivery { annotations: Some(added.as_bytes()), delivery_count: Some(1), offset: Some(7) };
        prop_assert!(redelivered(&message, redelivery).len() <= MAX_FRAME_BYTES);
    }

    #[test]
    fn so_does_a_damaged_dead_letter(sent in round_trips::properties(), changes: [(Index, u8); 3]) {
        let mut message = dead_letters::die(&stored(&Properties::read(&sent).unwrap()), "work", "rejected");
        changes.iter().for_each(|(at, byte)| *at.get_mut(&mut message) = *byte);
        delivered(&message);
    }
}
