//! What the broker, and consumers on 1.0, see of a message from 0-9-1.

use moorline_amqp::message::{KeyFields, Parts, View};
use moorline_amqp::{Data, Envelope, Sections};

use super::*;
use crate::message::arguments;
use crate::table::Table;

fn texts(list: Option<Value<'_>>) -> Vec<&str> {
    list.unwrap().as_list().unwrap().map(|key| key.as_text().unwrap()).collect()
}

#[test]
fn properties_go_where_rabbitmq_puts_them() {
    let message = stored(&Properties {
        content_type: Some(b"a/b"),
        content_encoding: Some(b"gzip"),
        delivery_mode: Some(2),
        priority: Some(7),
        correlation_id: Some(b"c-1"),
        reply_to: Some(b"r x/y"),
        expiration: Some(b"5000"),
        message_id: Some(b"urn:uuid:00000000-0000-0000-0000-00000000002A"),
        timestamp: Some(5),
        r#type: Some(b"order"),
        user_id: Some(b"shop"),
        app_id: Some(b"till"),
        ..Properties::default()
    });
    let sections = Sections::new(&message);
    let (header, properties) = (sections.header(), sections.properties());
    assert_eq!((header.durable, header.priority, header.ttl_ms), (true, 7, Some(5000)));
    assert!(matches!(properties.message_id().unwrap().data(), Data::Uuid(id) if id == 42_u128.to_be_bytes()));
    assert_eq!((properties.user_id(), properties.creation_time()), (Some(&b"shop"[..]), Some(5000)));
    let correlation_id = properties.correlation_id().and_then(Value::as_text);
    assert_eq!(
        [properties.content_type(), properties.content_encoding(), correlation_id],
        ["a/b", "gzip", "c-1"].map(Some)
    );
    assert_eq!([properties.reply_to(), properties.group_id()], ["/queues/r%20x%2Fy", "till"].map(Some));
    let annotations = ["x-basic-type", "x-exchange", "x-routing-key"].map(|key| sections.annotation(key)?.as_text());
    assert_eq!(annotations, ["order", "events", "eu.west"].map(Some));
}

#[test]
fn a_ttl_that_the_header_cannot_hold_is_an_annotation() {
    for (ttl_ms, in_header) in [(0, None), (1, Some(1)), (u32::MAX.into(), Some(u32::MAX)), (1 << 32, None)] {
        let text = u64::to_string(&ttl_ms);
        let message = stored(&Properties { expiration: Some(text.as_bytes()), ..Properties::default() });
        let envelope = Envelope::read(&message);
        assert_eq!((envelope.ttl_ms(), envelope.header.ttl_ms), (Some(ttl_ms), in_header));
    }
}

#[test]
fn app_id_makes_no_message_group() {
    let message = stored(&Properties { app_id: Some(b"till"), ..Properties::default() });
    assert_eq!(KeyFields::read(&message).group_id, None);
}

#[test]
fn blind_copies_are_routed_by_and_not_shown() {
    let headers = entries(&[("BCC", array(&[text("b")])), ("CC", array(&[text("c"), long(1), text([0xff])]))]);
    let message = stored(&with_headers(&headers));
    assert_eq!(texts(Envelope::read(&message).extra_keys), ["c", "b"]);
    assert_eq!(texts(Sections::new(&message).annotation("x-cc")), ["c"]);
}

#[test]
fn a_header_cannot_pass_for_one_of_the_brokers_annotations() {
    let plain = stored(&Properties::default());
    let names = ["x-cc", "x-exchange", "x-routing-key", "x-opt-ttl", "x-opt-deaths", "x-opt-delivery-time"];
    let message = stored(&with_headers(&entries(&names.map(|name| (name, long(1))))));
    assert!(Parts::read(&message).annotations.eq(Parts::read(&plain).annotations));
    assert_eq!(Envelope::read(&message), Envelope::read(&plain));
}

#[test]
fn every_header_is_to_an_exchange_what_it_is_in_a_binding() {
    let headers = entries(&[
        ("text", text("a")),
        ("bytes", text([0xff])),
        ("price", b"D\x02\xff\xff\xff\xfb".to_vec()),
        ("list", array(&[long(1)])),
        ("x-table", table(&[("k", text("v"))])),
        ("x-opt-ttl", long(1)),
        ("text", text("repeated")),
    ]);
    let (message, binding) = (stored(&with_headers(&headers)), arguments(&Table::from_entries(&headers).unwrap()));
    let (sections, binding) = (Sections::new(&message), binding.value().as_map().unwrap());
    assert_eq!(binding.clone().count(), 6);
    for (name, value) in binding {
        assert_eq!(sections.routing_header(name.as_text().unwrap()), Some(value));
    }
    let simple: Vec<_> = sections.application_properties().map(|(name, _)| name.as_text().unwrap()).collect();
    assert_eq!(simple, ["text", "bytes", "price"]);
    assert_eq!(sections.application_property("price"), Some(raw(b"\x84\xb1\x80\0\0\0\0\0\x05").value()));
    assert!(View::of(&message, 100).application_properties["list"].is_array());
}
