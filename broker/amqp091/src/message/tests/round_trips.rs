//! What is published on 0-9-1 comes back on 0-9-1 as it was.

use moorline_amqp::message::Parts;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::fault::Code;
use crate::limits::{MAX_FRAME_BYTES, MAX_NESTING_LEVELS};
use crate::message::load::load_any;
use crate::message::plain::Plain;

const TRICKY: [&str; 8] = [
    "",
    "a\0b",
    "é",
    "/queues/a%20b",
    "amqp-1.0",
    "urn:uuid:550e8400-e29b-41d4-a716-446655440000",
    "urn:uuid:550E8400-e29b-41d4-a716-446655440000",
    "urn:uuid:550e8400+e29b-41d4-a716-446655440000",
];
const RESERVED: [&str; 9] = [
    "x-cc",
    "x-exchange",
    "x-routing-key",
    "x-basic-type",
    "x-opt-ttl",
    "x-opt-deaths",
    "x-opt-redrive-count",
    "x-opt-delivery-delay",
    "x-opt-rejection-condition",
];

fn short_string() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![8 => "[a-z/]{1,9}".prop_map(Vec::from), 2 => select(&TRICKY).prop_map(Vec::from), 1 => vec(any::<u8>(), 0..=255)]
}

fn name() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![12 => "(x-)?[a-f]".prop_map(Vec::from), 1 => select(&RESERVED).prop_map(Vec::from), 1 => short_string()]
}

fn field() -> impl Strategy<Value = Vec<u8>> {
    let widths = [("V", 0), ("bB", 1), ("su", 2), ("Iif", 4), ("D", 5), ("ldT", 8)];
    let letters = widths.into_iter().flat_map(|(letters, width)| letters.bytes().map(move |letter| (letter, width)));
    let fixed = (select(Vec::from_iter(letters)), any::<i64>(), 0..64_u32).prop_map(
        |((letter, width), bits, shift): ((u8, usize), i64, u32)| {
            [&[letter], &(bits >> shift).to_be_bytes()[8 - width..]].concat()
        },
    );
    let leaf = prop_oneof![
        6 => fixed,
        3 => short_string().prop_map(text),
        1 => any::<bool>().prop_map(|value| vec![b't', value.into()]),
        1 => vec(any::<u8>(), 0..300).prop_map(|bytes| sized(b'x', &bytes)),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(|items| array(&items)),
            vec((name(), inner), 0..3).prop_map(|contents| table(&contents)),
        ]
    })
}

prop_compose! {
    /// Flags and a property list.
    pub(super) fn properties()(
        strings in prop::array::uniform9(option::weighted(0.2, short_string())),
        headers in option::weighted(0.8, vec(prop_oneof![
            9 => (name(), field()),
            1 => vec(field(), 0..3).prop_map(|keys| (b"CC".to_vec(), array(&keys))),
        ], 0..5)),
        delivery_mode in option::of(0..4_u8),
        priority: Option<u8>,
        expiration in option::weighted(0.3, "[+]?[0-9]{1,11}"),
        timestamp in option::weighted(0.3, (any::<u64>(), 0..64_u32).prop_map(|(bits, shift)| bits >> shift)),
    ) -> Vec<u8> {
        let [content_type, content_encoding, correlation_id, reply_to, message_id, r#type, user_id, app_id, cluster_id] =
            strings.each_ref().map(Option::as_deref);
        let headers = headers.map(|headers| entries(&headers));
        let (headers, expiration) = (headers.as_deref().map(Entries), expiration.as_deref().map(str::as_bytes));
        written(&Properties {
            content_type, content_encoding, headers, delivery_mode, priority, correlation_id, reply_to, expiration,
            message_id, timestamp, r#type, user_id, app_id, cluster_id,
        })
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1024))]

    #[test]
    fn any_properties_come_back_byte_for_byte(sent in properties()) {
        let message = stored(&Properties::read(&sent).unwrap());
        let mut got = Vec::new();
        let loaded = load(&message, Redelivery::default(), &mut got);
        prop_assert_eq!((loaded.exchange, loaded.routing_key, &*loaded.body), ("events", Some("eu.west"), BODY));
        prop_assert_eq!(got, sent);
    }

    #[test]
    fn damaged_properties_are_refused_or_stored_soundly(mut sent in properties(), changes: [(Index, u8); 2]) {
        changes.iter().for_each(|(at, byte)| *at.get_mut(&mut sent) = *byte);
        let Ok(properties) = Properties::read(&sent) else { return Ok(()) };
        let mut out = BytesMut::new();
        match store(ROUTE, &properties, 0, &mut out) {
            Ok(()) => drop(delivered(&stored(&properties))),
            Err(fault) => prop_assert_eq!((fault.code, out.len()), (Code::PreconditionFailed, 0)),
        }
    }
}

#[test]
fn the_properties_are_in_the_specifications_order() {
    let bytes = b"\xff\xfc\x01a\x01b\0\0\0\0\x02\x09\x01c\x01d\x015\x01e\0\0\0\0\0\0\0\x07\x01f\x01g\x01h\x01i";
    let expected = Properties {
        content_type: Some(b"a"),
        content_encoding: Some(b"b"),
        headers: Some(Entries(b"")),
        delivery_mode: Some(2),
        priority: Some(9),
        correlation_id: Some(b"c"),
        reply_to: Some(b"d"),
        expiration: Some(b"5"),
        message_id: Some(b"e"),
        timestamp: Some(7),
        r#type: Some(b"f"),
        user_id: Some(b"g"),
        app_id: Some(b"h"),
        cluster_id: Some(b"i"),
    };
    assert_eq!((Properties::read(bytes), written(&expected)), (Ok(expected), bytes.to_vec()));
    assert!((0..bytes.len()).all(|end| Properties::read(&bytes[..end]).is_err()));
}

#[test]
fn lengths_that_lie_and_bytes_left_over_are_frame_errors() {
    for bytes in [&b"\x20\0\xff\xff\xff\xff"[..], b"\x20\0\0\0\0\x07\x01aS\xff\xff\xff\xff", b"\0\0x", b"\0\x01"] {
        assert_eq!(Properties::read(bytes).unwrap_err().code, Code::FrameError, "{bytes:?}");
    }
}

#[test]
fn the_usual_message_is_stored_once_and_small() {
    let persistent = Properties { delivery_mode: Some(2), ..Properties::default() };
    assert_eq!(stored(&persistent).len() - BODY.len() - ROUTE.exchange.len() - ROUTE.routing_key.len(), 49);
    let headers = entries(&[("tenant", text("a")), ("try", long(1)), ("x-trace", table(&[("id", text("b"))]))]);
    let full = Properties {
        content_type: Some(b"application/json"),
        message_id: Some(b"m-1"),
        reply_to: Some(b"answers/eu"),
        expiration: Some(b"0"),
        timestamp: Some(1_700_000_000),
        r#type: Some(b"order"),
        ..with_headers(&headers)
    };
    for properties in [persistent, with_headers(b""), full] {
        assert_eq!(Parts::read(&stored(&properties)).delivery_annotations.count(), 0, "{properties:?}");
    }
}

#[test]
fn the_plainest_message_takes_the_shortcut_and_no_changed_byte_makes_it_disagree() {
    for delivery_mode in [None, Some(1), Some(2)] {
        let sample = stored(&Properties { delivery_mode, ..Properties::default() });
        assert!(Plain::read(&sample).is_some());
        for (position, byte) in (0..sample.len()).flat_map(|position| (0..=u8::MAX).map(move |byte| (position, byte))) {
            let mut changed = sample.clone();
            changed[position] = byte;
            for offset in [None, Some(1 << 40)] {
                let (first, mut fast, mut general) = (Redelivery { offset, ..Redelivery::default() }, vec![], vec![]);
                assert_eq!(
                    (load(&changed, first, &mut fast), fast),
                    (load_any(&changed, first, &mut general), general)
                );
            }
        }
    }
}

#[test]
fn the_deepest_and_the_largest_tables_come_back() {
    let nested = |levels| entries(&[("x-deep", (1..levels).fold(long(1), |inner, _| array(&[inner])))]);
    let many = |count, names| entries(&Vec::from_iter((0..count).map(|n| (format!("x-{}", n % names), vec![b'V']))));
    let large = entries(&[("large", text("a".repeat(MAX_FRAME_BYTES - 100)))]);
    for headers in [nested(MAX_NESTING_LEVELS), many(100, 100), many(100, 99), many(14_000, 14_000), large] {
        let (sent, mut message) = (with_headers(&headers), BytesMut::new());
        store(ROUTE, &sent, 0, &mut message).unwrap();
        assert_eq!((validate(&message), delivered(&message)), (Ok(()), written(&sent)));
    }
    assert!(Properties::read(&written(&with_headers(&nested(MAX_NESTING_LEVELS + 1)))).is_err());
}

#[test]
fn bcc_is_taken_out_and_leaves_its_table() {
    let (bcc, other) = (("BCC", array(&[text("audit")])), ("a", long(1)));
    let back = |headers: &[_]| delivered(&stored(&with_headers(&entries(headers))));
    assert_eq!(back(&[bcc.clone(), other.clone()]), back(&[other]));
    assert_eq!(back(&[bcc]), written(&with_headers(b"")));
}

#[test]
fn a_bad_expiration_or_list_of_keys_is_refused_in_rabbitmqs_words() {
    let refusal = |properties: Properties| store(ROUTE, &properties, 0, &mut BytesMut::new()).unwrap_err().text;
    for (expiration, reason) in [
        ("", "no_integer"),
        (" 5", "no_integer"),
        ("-1", "{value_negative,-1}"),
        ("1.5", "{leftover_string,\".5\"}"),
        ("315360000001", "{value_too_large,315360000001}"),
        ("99999999999999999999999", "{value_too_large,99999999999999999999999}"),
    ] {
        let properties = Properties { expiration: Some(expiration.as_bytes()), ..Properties::default() };
        assert_eq!(refusal(properties), format!("invalid expiration '{expiration}': {reason}"));
    }
    let of_header = |name, field| refusal(with_headers(&entries(&[(name, field)])));
    assert_eq!(of_header("CC", text("a")), "invalid message: {unacceptable_type_in_header,\"CC\",longstr}");
    assert_eq!(of_header("BCC", vec![b'V']), "invalid message: {unacceptable_type_in_header,\"BCC\",void}");
}
