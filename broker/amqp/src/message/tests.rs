use std::borrow::Cow;

use fe2o3_amqp_types::messaging;
use fe2o3_amqp_types::primitives::Timestamp;
use proptest::prelude::*;

use super::*;
use crate::{Descriptor, Encoded};

fn section(kind: Kind, contents: &Encoded) -> Vec<u8> {
    Encoded::described(Descriptor::Code(kind as u64), contents).as_bytes().to_vec()
}

fn data(bytes: &[u8]) -> Vec<u8> {
    section(Kind::Data, &Encoded::binary(bytes))
}

fn map(entries: &[(&str, u32)]) -> Encoded {
    Encoded::map(&entries.iter().map(|&(key, value)| (Encoded::symbol(key), Encoded::uint(value))).collect::<Vec<_>>())
}

fn header() -> Vec<u8> {
    let header = messaging::Header {
        durable: true,
        priority: 7.into(),
        ttl: Some(900),
        first_acquirer: true,
        delivery_count: 0,
    };
    serde_amqp::to_vec(&header).unwrap()
}

fn bare_message() -> Vec<u8> {
    let properties = messaging::Properties {
        message_id: Some(7_u64.into()),
        user_id: Some(b"user".to_vec().into()),
        to: Some("to".into()),
        subject: Some("subject".into()),
        reply_to: Some("reply".into()),
        correlation_id: Some("request".to_owned().into()),
        content_type: Some("text/plain".into()),
        content_encoding: Some("gzip".into()),
        absolute_expiry_time: Some(Timestamp::from_milliseconds(2000)),
        creation_time: Some(Timestamp::from_milliseconds(1000)),
        group_id: Some("group".into()),
        group_sequence: Some(3),
        reply_to_group_id: Some("others".into()),
    };
    let application_properties = section(Kind::ApplicationProperties, &map(&[("size", 9), ("weight", 2)]));
    [serde_amqp::to_vec(&properties).unwrap(), application_properties, data(b"body")].concat()
}

fn full_message() -> Vec<u8> {
    let annotations = section(Kind::MessageAnnotations, &map(&[("x-a", 1), ("x-b", 2)]));
    let footer = section(Kind::Footer, &map(&[("hash", 5)]));
    [header(), annotations, bare_message(), footer].concat()
}

fn stamped(message: &[u8], stamp: Stamp<'_>) -> Vec<u8> {
    let mut head = Vec::new();
    let rest = stamp.apply(message, &mut head);
    [&head, rest].concat()
}

#[test]
fn every_field_can_be_read() {
    let message = full_message();
    let sections = Sections::new(&message);
    let expected = Header { durable: true, priority: 7, ttl_ms: Some(900), first_acquirer: true, delivery_count: 0 };
    assert_eq!(sections.header(), expected);
    assert_eq!(sections.annotation("x-b").and_then(Value::as_u64), Some(2));
    assert_eq!(sections.annotation("x-other"), None);
    assert_eq!(sections.application_property("weight").and_then(Value::as_u64), Some(2));
    assert_eq!(sections.application_properties().count(), 2);
    assert_eq!(sections.body(), Body::Binary(Cow::Borrowed(b"body")));
    let p = sections.properties();
    assert_eq!(
        [
            p.to(),
            p.subject(),
            p.reply_to(),
            p.content_type(),
            p.content_encoding(),
            p.group_id(),
            p.reply_to_group_id()
        ],
        ["to", "subject", "reply", "text/plain", "gzip", "group", "others"].map(Some)
    );
    assert_eq!(p.message_id().and_then(Value::as_u64), Some(7));
    assert_eq!(p.correlation_id().and_then(Value::as_text), Some("request"));
    assert_eq!(p.user_id(), Some(&b"user"[..]));
    assert_eq!((p.creation_time(), p.absolute_expiry_time(), p.group_sequence()), (Some(1000), Some(2000), Some(3)));
}

#[test]
fn the_envelope_has_what_queueing_needs() {
    let due = |time| Encoded::map(&[(Encoded::symbol("x-opt-delivery-time"), Encoded::long(time))]);
    let message = [header(), section(Kind::MessageAnnotations, &due(5000)), bare_message()].concat();
    let envelope = Envelope::read(&message);
    assert_eq!((envelope.header.priority, envelope.header.ttl_ms), (7, Some(900)));
    assert_eq!((envelope.due_unix_ms, envelope.expiry_unix_ms), (Some(5000), Some(2000)));
    assert_eq!(envelope.user_id.and_then(Value::as_binary), Some(&b"user"[..]));
    assert_eq!(envelope.to.and_then(Value::as_text), Some("to"));
    assert_eq!(Envelope::read(&data(b"plain")), Envelope::default());
    let read = |time| Envelope::read(&section(Kind::MessageAnnotations, &due(time))).due_unix_ms;
    assert_eq!([0, -5, 5].map(read), [None, Some(1), Some(5)]);
}

#[test]
fn a_delay_counts_from_now_unless_there_is_a_time() {
    let entry = |key, value| (Encoded::symbol(key), Encoded::long(value));
    let (delay, time) = (entry("x-opt-delivery-delay", 30), entry("x-opt-delivery-time", 5000));
    let due = |map: &Encoded| Envelope::read(&section(Kind::MessageAnnotations, map)).due(|| 1000);
    let (both, alone) = (Encoded::map(&[delay.clone(), time]), Encoded::map(&[delay]));
    assert_eq!([&alone, &both].map(due), [Some(1030), Some(5000)]);
    let timed = with_delivery_time(alone.as_bytes(), || 2000).unwrap();
    assert_eq!(due(&Encoded::from_bytes(&timed).unwrap()), Some(2030));
    assert_eq!(with_delivery_time(both.as_bytes(), || 2000), None);
}

#[test]
fn delivery_annotations_are_not_passed_on() {
    let hop = section(Kind::DeliveryAnnotations, &Encoded::map(&[(Encoded::symbol("x-opt-hop"), Encoded::uint(1))]));
    for (start, delivery_count) in [(header(), 0), (header(), 2), (Vec::new(), 0), (Vec::new(), 2)] {
        let stamp = Stamp { delivery_count, ..Stamp::default() };
        let (with, without) = ([&start[..], &hop, &bare_message()].concat(), [start, bare_message()].concat());
        assert_eq!(Sections::new(&with).annotation("x-opt-hop"), None);
        assert_eq!(stamped(&with, stamp), stamped(&without, stamp));
    }
}

#[test]
fn a_ttl_counts_down_but_is_never_raised_added_or_zero() {
    let ttl = |message: &[u8], left_ms| {
        let stamp = Stamp { delivery_count: 1, remaining_ms: Some(left_ms), ..Stamp::default() };
        Sections::new(&stamped(message, stamp)).header().ttl_ms
    };
    assert_eq!([400, 5000, 0].map(|left_ms| ttl(&header(), left_ms)), [Some(400), Some(900), Some(1)]);
    assert_eq!(ttl(&bare_message(), 400), None);
}

#[test]
fn bodies_of_each_kind_are_told_apart() {
    let value = |contents| section(Kind::AmqpValue, &contents);
    assert_eq!(Sections::new(&[data(b"ab"), data(b"cd")].concat()).body(), Body::Binary(Cow::Borrowed(b"abcd")));
    assert_eq!(Sections::new(&value(Encoded::binary(b"ab"))).body(), Body::Binary(Cow::Borrowed(b"ab")));
    assert_eq!(Sections::new(&value(Encoded::string("ab"))).body(), Body::Text("ab"));
    assert_eq!(Sections::new(&value(Encoded::uint(1))).body(), Body::Value(Encoded::uint(1).value()));
    assert_eq!(Sections::new(&header()).body(), Body::Absent);
}

#[test]
fn unusual_but_valid_messages_pass() {
    let by_symbol = Encoded::described(Descriptor::Symbol("amqp:data:binary"), &Encoded::binary(b"x"));
    let deep_body = [&[0, 0x53, 0x77][..], &vec![0; 500_000], &vec![0x40; 500_001]].concat();
    let footer_first = [section(Kind::Footer, &map(&[])), data(b"x")].concat();
    for message in [vec![], header(), data(b""), by_symbol.as_bytes().to_vec(), deep_body, footer_first, full_message()]
    {
        assert_eq!(validate(&message), Ok(()));
        assert_eq!(stamped(&message, Stamp { first_acquirer: true, ..Stamp::default() }), message);
    }
}

#[test]
fn a_malformed_message_is_told_what_is_wrong() {
    let cases = [
        (b"plain text".to_vec(), "at byte 0 of the message is not a message section"),
        (data(b"body")[..7].to_vec(), "at byte 0 is cut short"),
        (section(Kind::Open, &Encoded::list(&[])), "is not a message section"),
        ([bare_message(), bare_message()].concat(), "a second properties section"),
        ([data(b""), header()].concat(), "not the message's first section"),
        (section(Kind::Header, &Encoded::list(&[Encoded::string("yes")])), "header section, at byte 0"),
        ([data(b""), section(Kind::Data, &Encoded::uint(1))].concat(), "data section, at byte 5"),
    ];
    for (message, expected) in cases {
        let error = validate(&message).unwrap_err();
        assert!(error.description.contains(expected), "{error}");
    }
}

#[test]
fn a_stamp_changes_only_the_count_and_first_acquirer() {
    let message = full_message();
    let result = stamped(&message, Stamp { delivery_count: 300, ..Stamp::default() });
    let expected = messaging::Header {
        durable: true,
        priority: 7.into(),
        ttl: Some(900),
        first_acquirer: false,
        delivery_count: 300,
    };
    assert_eq!(serde_amqp::from_slice::<messaging::Header>(&result).unwrap(), expected);
    assert_eq!(Section::first(&result).unwrap().rest, &message[header().len()..]);
}

#[test]
fn a_header_is_added_only_to_carry_a_count() {
    assert_eq!(stamped(&bare_message(), Stamp { first_acquirer: true, ..Stamp::default() }), bare_message());
    let result = stamped(&bare_message(), Stamp { delivery_count: 1, ..Stamp::default() });
    assert_eq!(Sections::new(&result).header(), Header { delivery_count: 1, ..Header::default() });
    assert_eq!(Section::first(&result).unwrap().rest, bare_message());
}

#[test]
fn a_default_annotation_goes_only_to_a_message_that_lacks_it() {
    let (new, defaults) = (map(&[("x-c", 3)]), map(&[("x-a", 7), ("x-c", 8), ("x-d", 9)]));
    let stamp = Stamp { annotations: Some(new.as_bytes()), defaults: Some(defaults.as_bytes()), ..Stamp::default() };
    let with = |entries| [section(Kind::MessageAnnotations, &map(entries)), bare_message()].concat();
    assert_eq!(stamped(&with(&[("x-a", 1)]), stamp), with(&[("x-a", 1), ("x-c", 3), ("x-d", 9)]));
}

#[test]
fn an_offset_replaces_the_publishers_and_its_shortcut_agrees_with_merging() {
    let (nothing, defaults, long_key) = (map(&[]), map(&[("x-a", 7), ("x-d", 9)]), "x".repeat(250));
    let with = |entries| [header(), section(Kind::MessageAnnotations, &map(entries)), bare_message()].concat();
    let (own, wide) = ([(STREAM_OFFSET, 1), ("x-a", 1)], [(&*long_key, 1)]);
    for message in [Vec::new(), bare_message(), full_message(), with(&own), with(&wide)] {
        for defaults in [None, Some(defaults.as_bytes())] {
            let stamp = Stamp { offset: Some(1 << 40), defaults, ..Stamp::default() };
            let sent = stamped(&message, stamp);
            assert_eq!(Sections::new(&sent).annotation(STREAM_OFFSET), Some(Encoded::long(1 << 40).value()));
            assert_eq!(sent, stamped(&message, Stamp { annotations: Some(nothing.as_bytes()), ..stamp }));
        }
    }
}

#[test]
fn annotations_are_merged_in_place() {
    let new = map(&[("x-a", 8), ("x-c", 9)]);
    let stamp = Stamp { first_acquirer: true, annotations: Some(new.as_bytes()), ..Stamp::default() };
    let before = header();
    let with = |entries| [before.clone(), section(Kind::MessageAnnotations, &map(entries)), bare_message()].concat();
    assert_eq!(stamped(&with(&[("x-a", 1), ("x-b", 2)]), stamp), with(&[("x-b", 2), ("x-a", 8), ("x-c", 9)]));
    assert_eq!(stamped(&[before.clone(), bare_message()].concat(), stamp), with(&[("x-a", 8), ("x-c", 9)]));
}

#[test]
fn a_later_annotation_wins_however_its_key_is_encoded() {
    let old = Encoded::map(&[(Encoded::string("x-a"), Encoded::uint(1))]);
    let new = map(&[("x-a", 2)]);
    assert_eq!(merge_annotations(Some(old.as_bytes()), new.as_bytes()), new.as_bytes());
    assert_eq!(merge_annotations(None, new.as_bytes()), new.as_bytes());
}

proptest! {
    #[test]
    fn whatever_passes_is_still_valid_once_stamped(damage: Vec<(prop::sample::Index, u8)>, count in 0..4_usize) {
        let mut message = full_message();
        for (at, byte) in damage.into_iter().take(count) {
            *at.get_mut(&mut message) = byte;
        }
        let sections = Sections::new(&message);
        let _ = (sections.header(), sections.annotation("x-b"), sections.application_property("size"));
        let new = map(&[("x-c", 9)]);
        let result = stamped(&message, Stamp { delivery_count: 2, first_acquirer: false, annotations: Some(new.as_bytes()), ..Stamp::default() });
        if validate(&message).is_ok() {
            prop_assert_eq!(validate(&result), Ok(()));
            let after = Sections::new(&result);
            prop_assert_eq!(after.header().delivery_count, 2);
            prop_assert_eq!(after.annotation("x-c").and_then(Value::as_u64), Some(9));
            prop_assert_eq!((after.body(), after.properties().subject()), (sections.body(), sections.properties().subject()));
        }
    }
}
