use fe2o3_amqp_types::primitives::{Symbol, Value as Theirs};
use fe2o3_amqp_types::sasl::{SaslChallenge, SaslCode, SaslMechanisms, SaslOutcome};

use super::peer::*;
use crate::frame::{AMQP_HEADER, HEAD_BYTES, SASL_HEADER};

fn at_sasl_init(config: Config) -> Peer {
    let mut peer = Peer::new(config.clone());
    peer.write(&SASL_HEADER);
    assert_eq!(peer.events(), []);
    let output = peer.read();
    let offer: SaslMechanisms =
        serde_amqp::from_slice(&output.strip_prefix(&SASL_HEADER).unwrap()[HEAD_BYTES..]).unwrap();
    let names: Vec<_> = config.mechanisms.iter().map(|mechanism| Symbol::new(mechanism.name())).collect();
    assert_eq!(offer.sasl_server_mechanisms.0, names);
    peer
}

/// The outcome, which must be all that there is to read.
fn outcome(peer: &mut Peer) -> SaslCode {
    let output = peer.read();
    assert_eq!(usize::from(output[3]), output.len());
    serde_amqp::from_slice::<SaslOutcome>(&output[HEAD_BYTES..]).unwrap().code
}

fn plain() -> Event {
    Event::Login(Credentials::Plain { user: "app".to_owned(), password: "secret".to_owned() })
}

#[test]
fn our_header_waits_for_the_clients_after_sasl() {
    let mut peer = at_sasl_init(Config::default());
    assert_eq!(peer.send(sasl_init("PLAIN", Some(b"\0app\0secret"))), [plain()]);
    peer.engine.answer_login(true);
    assert_eq!(peer.events(), []);
    assert_eq!(outcome(&mut peer), SaslCode::Ok);
    peer.write(&AMQP_HEADER);
    assert_eq!(peer.events(), []);
    assert_eq!(peer.read(), AMQP_HEADER);
}

#[test]
fn plain_without_an_initial_response_is_challenged() {
    let mut peer = at_sasl_init(Config::default());
    assert_eq!(peer.send(sasl_init("PLAIN", None)), []);
    assert!(serde_amqp::from_slice::<SaslChallenge>(&peer.read()[HEAD_BYTES..]).unwrap().challenge.is_empty());
    assert_eq!(peer.send(Composite::new(Kind::SaslResponse).with(0, Encoded::binary(b"app\0app\0secret"))), [plain()]);
}

#[test]
fn a_refused_login_decodes_nothing_that_was_pipelined() {
    let mut peer = at_sasl_init(Config::default());
    peer.write(&[&sasl_init("ANONYMOUS", None).frame()[..], &AMQP_HEADER, &open().frame()].concat());
    assert_eq!(peer.events(), [Event::Login(Credentials::Anonymous)]);
    peer.engine.accept_open();
    peer.engine.answer_login(false);
    peer.engine.answer_login(true);
    assert_eq!(peer.events(), []);
    assert_eq!(outcome(&mut peer), SaslCode::Auth);
    assert!(peer.engine.is_closed());
}

#[test]
fn a_bad_sasl_init_fails_without_reaching_the_application() {
    let responses: [&[u8]; 4] = [b"app", b"\0app\0a\0b", b"admin\0app\0secret", b"\0\xff\0secret"];
    let plain = responses.map(|response| sasl_init("PLAIN", Some(response)));
    for init in plain.into_iter().chain([sasl_init("ANONYMOUS", None), sasl_init("EXTERNAL", None)]) {
        let mut peer = at_sasl_init(Config { mechanisms: vec![Mechanism::Plain], ..Config::default() });
        assert!(matches!(peer.send(init)[..], [Event::Closed { error: Some(_) }]));
        assert_eq!(outcome(&mut peer), SaslCode::Auth);
    }
}

#[test]
fn a_client_that_may_not_skip_sasl_gets_the_sasl_header() {
    let mut peer = Peer::new(Config::default());
    peer.write(&AMQP_HEADER);
    assert_eq!(peer.events(), [Event::Login(Credentials::NoSasl)]);
    peer.engine.answer_login(false);
    assert_eq!(peer.read(), SASL_HEADER);
    assert!(peer.engine.is_closed());
}

#[test]
fn a_wrong_header_is_answered_with_ours() {
    for header in [&b"AMQP\x00\x00\x09\x01"[..], b"AMQP\x02\x01\x00\x00", b"GET", b"\x16\x03\x01"] {
        let mut peer = Peer::new(Config::default());
        peer.write(header);
        assert!(matches!(peer.events()[..], [Event::Closed { error: Some(_) }]));
        assert_eq!(peer.read(), SASL_HEADER);
    }
}

#[test]
fn debug_output_hides_the_password() {
    let text = format!("{:?}", plain());
    assert!(text.contains("app") && !text.contains("secret"));
}

#[test]
fn both_opens_carry_their_capabilities_and_properties() {
    let mut peer = Peer::new(Config {
        offered_capabilities: vec!["ANONYMOUS-RELAY".to_owned()],
        properties: vec![("product".to_owned(), "Moorline".to_owned())],
        ..Config::default()
    });
    peer.write(&AMQP_HEADER);
    peer.events();
    peer.engine.answer_login(true);
    peer.read();
    let properties = Encoded::map(&[(Encoded::string("pid"), Encoded::uint(7))]);
    let open = open().with(1, "host").with(OPEN_DESIRED_CAPABILITIES, Encoded::symbol("sole"));
    let expected = RemoteOpen {
        container_id: "client".to_owned(),
        hostname: Some("host".to_owned()),
        desired_capabilities: vec!["sole".to_owned()],
        properties: vec![("pid".to_owned(), Encoded::uint(7))],
    };
    assert_eq!(peer.send(open.with(OPEN_PROPERTIES, properties)), [Event::Open(expected)]);
    peer.engine.accept_open();
    let [Performative::Open(ours)] = &peer.performatives()[..] else { panic!() };
    assert_eq!(ours.offered_capabilities.as_ref().unwrap().0, [Symbol::new("ANONYMOUS-RELAY")]);
    assert_eq!(ours.properties.as_ref().unwrap().get("product"), Some(&Theirs::from("Moorline")));
    assert_eq!(ours.idle_time_out, Some(30_000));
}

#[test]
fn a_refused_open_says_so_and_then_closes() {
    let mut peer = Peer::greeted();
    peer.send(open());
    peer.engine.refuse_open(Error::new(condition::INVALID_FIELD, "in use").with_info("invalid-field", "container-id"));
    let [Performative::Open(open), Performative::Close(close)] = &peer.performatives()[..] else { panic!() };
    assert_eq!(
        open.properties.as_ref().unwrap().get("amqp:connection-establishment-failed"),
        Some(&Theirs::Bool(true))
    );
    let info = close.error.as_ref().unwrap().info.as_ref().unwrap();
    assert_eq!(info.get("invalid-field"), Some(&Theirs::Symbol("container-id".into())));
    assert_eq!(peer.events(), []);
}

#[test]
fn a_client_can_send_everything_before_reading_anything() {
    let mut peer = Peer::greeted();
    let early_flow =
        flow(0, 0, 2).with(FLOW_NEXT_INCOMING_ID, Encoded::null()).with(FLOW_DELIVERY_COUNT, Encoded::null());
    let begin = begin().with(BEGIN_NEXT_OUTGOING_ID, 77);
    peer.write(&[open(), begin, attach(0, Role::Receiver), early_flow].map(|frame| frame.frame()).concat());
    assert!(matches!(peer.events()[..], [Event::Open(_)]));
    peer.engine.accept_open();
    let [Event::Attach { link, attach }] = &peer.events()[..] else { panic!() };
    peer.engine.accept_attach(*link, echo(attach));
    assert_eq!(peer.events(), [Event::Credit { link: *link }]);
    assert_eq!(peer.engine.credit(*link), 2);
    peer.deliver(*link, [0]);
    let [_, Performative::Begin(begin), Performative::Attach(attach), Performative::Transfer(transfer)] =
        &peer.performatives()[..]
    else {
        panic!()
    };
    assert_eq!((begin.next_outgoing_id, attach.initial_delivery_count, transfer.delivery_id), (0, Some(0), Some(0)));
}

#[test]
fn a_close_is_answered_and_reported_once() {
    let mut peer = Peer::ready();
    let link = peer.consumer(0, 1);
    let error = Composite::new(Kind::Error).with(0, Encoded::symbol("app:bye")).with(1, "done");
    let events = peer.send(Composite::new(Kind::Close).with(0, error));
    assert_eq!(events, [Event::Closed { error: Some(Error::new("app:bye", "done")) }]);
    peer.engine.close(None);
    assert_eq!(peer.summary(), ["close"]);
    assert!(!peer.engine.can_send(link) && !peer.engine.wants_input());
    assert_eq!((peer.send(begin()), peer.engine.poll_timeout()), (vec![], None));
}
