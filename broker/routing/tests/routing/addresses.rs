use moorline_routing::AddressKind::*;
use moorline_routing::{Address, AddressError, AddressKind, Form, NodeType, Side};
use proptest::prelude::*;

#[track_caller]
fn assert_source(raw: &str, hint: Option<NodeType>, name: &str, kind: AddressKind) {
    let address = Address::parse(raw, Side::Source, hint).unwrap();
    assert_eq!((&*address.name, address.kind), (name, kind), "{raw}");
}

#[test]
fn the_host_and_then_one_prefix_are_stripped_in_any_case() {
    assert_source("orders/eu", None, "orders/eu", Untyped);
    assert_source("amqp://host:5672/orders", None, "orders", Untyped);
    assert_source("AMQPS://host/QUEUE://Orders", None, "Orders", Queue);
    assert_source("Topic://a/b", None, "a/b", Topic);
    assert_source("queue://topic://a", None, "topic://a", Queue);
    assert_source("topic://queue://a", Some(NodeType::Topic), "a", Queue);
}

#[test]
fn a_capability_outranks_a_prefix_but_not_dsub() {
    assert_source("queue://a", NodeType::from_capability("topic"), "a", Topic);
    assert_source("topic://a", NodeType::from_jms_dest(0), "a", Queue);
    assert_source("a", NodeType::from_jms_dest(2), "a", TemporaryQueue);
    assert_source("a", NodeType::from_capability("temporary-topic"), "a", TemporaryTopic);
    assert_source("dsub://a/>", Some(NodeType::Queue), "a/>", DurableSubscription);
    assert_source("dsub://#news", Some(NodeType::Topic), "#news", DurableSubscription);
    assert_eq!((NodeType::from_capability("shared"), NodeType::from_jms_dest(4)), (None, None));
}

#[test]
fn a_leading_hash_outranks_everything() {
    let hint = Some(NodeType::Topic);
    assert_source("topic://#P2P/QTMP/x", hint, "#P2P/QTMP/x", TemporaryQueue);
    assert_source("queue://#P2P/TTMP/x", Some(NodeType::Queue), "#P2P/TTMP/x", TemporaryTopic);
    assert_source("dsub://#P2P/TTMP/x", hint, "#P2P/TTMP/x", TemporaryTopic);
    assert_source("#P2P/QUE/orders/eu", hint, "orders/eu", Queue);
    assert_source("queue://#other", None, "#other", TopicUnlessQueue);
    assert_source("topic://#DEAD_MSG_QUEUE", hint, "#DEAD_MSG_QUEUE", Queue);
}

#[test]
fn rabbitmq_forms_are_percent_decoded() {
    assert_source("/queues/a%2Fb%20c", Some(NodeType::Topic), "a/b c", Queue);
    assert_source("queue:///exchanges/amq.topic", None, "amq.topic", Topic);
    assert_source("/queues/%23P2P%2FQTMP%2Fx", None, "#P2P/QTMP/x", TemporaryQueue);
    assert_source("/management", None, "/management", Management);
    assert_source("/other/a%20b", None, "/other/a%20b", Untyped);

    let target = |raw| Address::parse(raw, Side::Target, None).unwrap().into_owned();
    let expected =
        Address { name: "x".into(), kind: Topic, form: Form::RabbitMq, key: Some("a.é/b".into()), v1: false };
    assert_eq!(target("/exchanges/x/a.%C3%A9%2Fb"), expected);
    assert_eq!((target("/exchanges/x").key, target("/exchanges/x/").key), (None, Some("".into())));
    assert_eq!((target("TOPIC://x").form, target("queue://x").form), (Form::TopicPrefix, Form::Plain));
}

#[test]
fn rabbitmqs_older_forms_escape_only_slashes_and_keep_the_subject_as_their_key() {
    let read = |raw| {
        let mut address = Address::parse(raw, Side::Target, None).unwrap();
        address.default_to_empty_key();
        format!("{:?} {:?} {} {:?}", address.form, address.kind, address.name, address.key)
    };
    assert_eq!(read("/queue/a%2Fb%20"), "Plain Queue a/b%20 None");
    assert_eq!(read("queue:///amq/queue/q"), "RabbitMq Queue q None");
    assert_eq!(read("/exchange/x/a.*"), r#"RabbitMq Topic x Some("a.*")"#);
    assert_eq!(read("/topic/a.b"), r#"RabbitMq Topic amq.topic Some("a.b")"#);
    assert_eq!(["/exchange/x", "/exchange/x/"].map(read), ["RabbitMq Topic x None"; 2]);
    assert_eq!(read("/exchanges/x"), r#"RabbitMq Topic x Some("")"#);
    assert_eq!(read("/queues/%2Fqueue%2Fq"), "RabbitMq Queue /queue/q None");
    assert_eq!(read("/queues/amq.rabbitmq.reply-to.1f"), "RabbitMq TemporaryQueue #P2P/QTMP/1f None");
}

#[test]
fn bad_addresses_say_what_is_wrong() {
    assert!(Address::parse(&format!("queue://{}", "a".repeat(255)), Side::Target, None).is_ok());
    assert!(Address::parse(&format!("/queues/{}", "%61".repeat(255)), Side::Target, None).is_ok());
    for (raw, error) in [
        ("", AddressError::Empty),
        ("topic://", AddressError::Empty),
        ("amqp://host", AddressError::Empty),
        ("#P2P/QUE/", AddressError::Empty),
        (&"a".repeat(256), AddressError::TooLong),
        (&format!("/exchanges/x/{}", "k".repeat(256)), AddressError::KeyTooLong),
        ("ab\n", AddressError::ControlCharacter(2)),
        ("/queues/a%00", AddressError::ControlCharacter(1)),
        ("/queues/%FF", AddressError::NotUtf8),
        ("/queue", AddressError::QueueBySubject),
        ("/queue/#P2P%2FQUE%2Fx", AddressError::Reserved),
        ("dsub://a", AddressError::SubscriptionAsTarget),
        ("#P2P/QUE/#P2P/QTMP/x", AddressError::Reserved),
    ] {
        assert_eq!(Address::parse(raw, Side::Target, None), Err(error), "{raw}");
    }
}

proptest! {
    #[test]
    fn any_text_gives_an_error_or_a_bounded_printable_name(
        raw in "(amqp://|topic://|dsub://|/queues/|/exchanges/|/queue/|/topic/|#P2P/QUE/|%0A|%C3|é|/|(?s:.)){0,8}",
    ) {
        if let Ok(Address { name, .. }) = Address::parse(&raw, Side::Source, None) {
            prop_assert!((1..=255).contains(&name.len()) && !name.contains(char::is_control));
        }
    }
}
