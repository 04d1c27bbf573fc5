use super::peer::*;
use crate::frame::{Frame, Layer};

const ID: TransactionId = TransactionId::FIRST;

fn id() -> Encoded {
    Encoded::binary(&1_u64.to_be_bytes())
}

fn in_transaction() -> Composite {
    Composite::new(Kind::TransactionalState).with(0, id())
}

fn control(body: Composite) -> Vec<u8> {
    Encoded::described(Descriptor::Code(Kind::AmqpValue as u64), &body.encoded()).as_bytes().to_vec()
}

/// Each frame's performative. fe2o3-amqp-types is built without transactions, so these are compared as bytes.
fn written(peer: &mut Peer) -> Vec<Encoded> {
    let mut bytes = peer.read()[..].into();
    let frames = std::iter::from_fn(|| Frame::take(&mut bytes, Layer::Amqp, limits::MAX_FRAME_BYTES).unwrap());
    frames.map(|frame| Encoded::from_bytes(&frame.body).unwrap()).collect()
}

fn field(performative: &Encoded, position: usize) -> Encoded {
    performative.value().as_described().unwrap().1.as_list().unwrap().nth(position).unwrap().to_encoded()
}

fn with_coordinator() -> (Peer, LinkId) {
    let mut peer = Peer::ready();
    let (link, request) = peer.request(attach(0, Role::Sender).with(ATTACH_TARGET, Composite::new(Kind::Coordinator)));
    peer.engine.accept_attach(link, echo(&request));
    peer.engine.grant_credit(link, 9);
    let target = field(&written(&mut peer)[0], ATTACH_TARGET);
    assert_eq!(target, Composite::new(Kind::Coordinator).with(0, Encoded::null()).encoded());
    (peer, link)
}

#[test]
fn a_declare_is_answered_with_an_id_that_a_discharge_can_name() {
    let (mut peer, link) = with_coordinator();
    let events = peer.send(transfer(0, 0, &control(Composite::new(Kind::Declare))));
    assert_eq!(events, [Event::Control { link, number: 0, control: Control::Declare }]);
    peer.engine.answer_declare(link, 0, ID);
    assert_eq!(written(&mut peer), [disposition(0, 0, Composite::new(Kind::Declared).with(0, id())).encoded()]);

    let events = peer.send(transfer(0, 1, &control(Composite::new(Kind::Discharge).with(0, id()).with(1, true))));
    let control = Control::Discharge { transaction: ID, fail: true };
    assert_eq!(events, [Event::Control { link, number: 1, control }]);
}

#[test]
fn the_coordinator_rejects_what_it_does_not_understand() {
    let (mut peer, _) = with_coordinator();
    let cases = [
        (message(3), condition::DECODE_ERROR),
        (control(Composite::new(Kind::Declare).with(0, id())), condition::NOT_IMPLEMENTED),
        (control(Composite::new(Kind::Discharge)), condition::INVALID_FIELD),
    ];
    for (delivery, (payload, condition)) in (0..).zip(cases) {
        let events = peer.send(transfer(0, delivery, &payload));
        assert!(matches!(&events[..], [Event::Malformed { error, .. }] if error.condition == condition), "{events:?}");
        assert_eq!(peer.summary()[0], format!("rejected {delivery}-{delivery}"));
    }
}

#[test]
fn a_message_in_a_transaction_gets_a_provisional_outcome() {
    let mut peer = Peer::ready();
    let link = peer.producer(attach(0, Role::Sender), 9);
    let payload = message(9);
    peer.send(transfer(0, 0, &payload[..4]).with(TRANSFER_STATE, in_transaction()).with(TRANSFER_MORE, true));
    assert!(matches!(peer.send(continuation(0, &payload[4..]))[..], [Event::Message { transaction: Some(ID), .. }]));
    peer.engine.settle_incoming_in(ID, link, 0..1, &Outcome::Accepted);
    assert_eq!(written(&mut peer), [disposition(0, 0, in_transaction().with(1, accepted())).encoded()]);
}

#[test]
fn an_outcome_in_a_transaction_can_be_overruled() {
    let mut peer = Peer::ready();
    let link = peer.consumer(0, 9);
    peer.deliver(link, [7]);
    peer.read();
    let events = peer.send(disposition(0, 0, in_transaction().with(1, accepted())).with(DISPOSITION_SETTLED, false));
    let (tokens, outcome) = (7..8, Outcome::Accepted);
    assert_eq!(events, [Event::Settled { link, tokens, outcome, awaits_settlement: true, transaction: Some(ID) }]);
    peer.engine.settle_outgoing_as(link, 7..8, Some(&Outcome::Released));
    assert_eq!(peer.summary(), ["released 0-0"]);
}

#[test]
fn work_that_is_lost_spoils_its_transaction() {
    let spoils = |events: Vec<Event>| matches!(events.first(), Some(Event::TransactionFailed { transaction: ID, .. }));
    let send = |id, payload: &[u8]| transfer(0, id, payload).with(TRANSFER_STATE, in_transaction());
    let mut peer = Peer::ready();
    let (producer, consumer) = (peer.producer(attach(0, Role::Sender), 9), peer.consumer(1, 9));
    peer.deliver(consumer, [7]);
    assert!(spoils(peer.send(send(0, b"not AMQP"))));
    assert_eq!(peer.send(send(1, &[]).with(TRANSFER_MORE, true)), []);
    for link in [producer, consumer] {
        peer.engine.detach(link, Error::new(condition::RESOURCE_DELETED, "the queue was deleted"));
    }
    assert!(spoils(peer.events()));
    assert!(spoils(peer.send(send(2, &[]))));
    assert!(spoils(peer.send(disposition(0, 0, in_transaction().with(1, accepted())))));
}

#[test]
fn transactional_acquisition_is_refused_and_not_ignored() {
    let mut peer = Peer::ready();
    let link = peer.consumer(0, 0);
    let events = peer.send(flow(0, 0, 1).with(FLOW_ECHO + 1, Encoded::map(&[(Encoded::symbol("txn-id"), id())])));
    assert_eq!(failure_of(&events, link), condition::NOT_IMPLEMENTED);
}
