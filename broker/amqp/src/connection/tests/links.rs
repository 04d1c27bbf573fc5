use super::peer::*;
use crate::connection::Usage;
use crate::limits::{MAX_HANDLES, MAX_LINKS};

fn not_found() -> Error {
    Error::new(condition::NOT_FOUND, "no such queue")
}

#[test]
fn a_detach_is_answered_in_kind() {
    let mut peer = Peer::ready();
    for (closed, cause, answer) in
        [(true, DetachCause::Closed, "detach 0 closed"), (false, DetachCause::Suspended, "detach 0")]
    {
        let link = peer.consumer(0, 1);
        assert_eq!(peer.send(detach(0, closed)), [Event::Detach { link, cause }]);
        assert!(!peer.engine.can_send(link));
        peer.engine.answer_detach(link, None);
        assert_eq!(peer.summary(), [answer]);
    }
    assert_eq!(peer.engine.usage, Usage::default());
}

#[test]
fn a_refusal_absorbs_what_was_pipelined_and_spares_other_links() {
    let mut peer = Peer::ready();
    let good = peer.producer(attach(0, Role::Sender), 1);
    let (bad, _) = peer.request(attach(1, Role::Sender));
    peer.write(&[transfer(1, 0, &message(1)), flow(1, 0, 0).with(FLOW_ECHO, true)].map(|frame| frame.frame()).concat());
    peer.engine.refuse_attach(bad, not_found());
    assert_eq!(peer.send(detach(1, true)), []);
    assert_eq!(peer.summary(), ["attach 1 null", "detach 1 closed amqp:not-found"]);
    assert!(matches!(peer.send(transfer(0, 1, &message(1)))[..], [Event::Message { link, .. }] if link == good));
    peer.link(attach(1, Role::Sender));
}

#[test]
fn senders_that_share_a_name_are_all_kept() {
    let mut peer = Peer::ready();
    let links = [0, 1, 2].map(|handle| peer.producer(attach(handle, Role::Sender), 1));
    for (handle, expected) in (0..).zip(links) {
        assert!(
            matches!(peer.send(transfer(handle, handle, &[]))[..], [Event::Message { link, .. }] if link == expected)
        );
    }
}

#[test]
fn a_stale_link_id_does_not_reach_the_link_in_its_slot() {
    let mut peer = Peer::ready();
    let old = peer.consumer(0, 5);
    peer.engine.detach(old, Error::new(condition::STOLEN, "taken"));
    assert_eq!(peer.summary(), ["detach 0 closed amqp:link:stolen"]);
    let new = peer.consumer(1, 5);
    assert!(new != old && new.slot() == old.slot());
    assert_eq!(peer.engine.send(old, 0, &[], Stamp::default()), Err(SendError::Blocked));
    peer.engine.detach(old, not_found());
    peer.engine.answer_detach(old, None);
    peer.engine.accept_attach(old, AttachReply::default());
    assert_eq!((peer.engine.credit(old), peer.engine.credit(new)), (0, 5));
    assert_eq!(peer.summary(), NOTHING);
}

#[test]
fn filters_are_echoed_byte_for_byte() {
    // A string in its wide form, which an encoder would shorten.
    let selector = Encoded::from_bytes(b"\x00\xa3\x08selector\xb1\0\0\0\x05a = 1").unwrap();
    let filters = Encoded::map(&[(Encoded::symbol("jms-selector"), selector.clone())]);
    let mut peer = Peer::ready();
    let (link, request) =
        peer.request(attach(0, Role::Receiver).with(ATTACH_SOURCE, source("q").with(SOURCE_FILTER, filters.clone())));
    assert_eq!(request.source.as_ref().unwrap().filters, [("jms-selector".to_owned(), selector)]);
    peer.engine.accept_attach(link, echo(&request));
    assert!(peer.read().windows(filters.as_bytes().len()).any(|window| window == filters.as_bytes()));
}

#[test]
fn every_field_of_a_terminus_survives_the_round_trip() {
    use fe2o3_amqp_types::messaging as theirs;
    let source = theirs::Source {
        address: Some("q".into()),
        durable: theirs::TerminusDurability::UnsettledState,
        expiry_policy: theirs::TerminusExpiryPolicy::Never,
        timeout: 9,
        dynamic: true,
        dynamic_node_properties: Some([("durable".into(), true.into())].into_iter().collect()),
        distribution_mode: Some(theirs::DistributionMode::Copy),
        filter: None,
        default_outcome: Some(theirs::Outcome::Released(theirs::Released {})),
        outcomes: Some(vec!["amqp:accepted:list".into(), "amqp:released:list".into()].into()),
        capabilities: Some(vec!["queue".into()].into()),
    };
    let mut peer = Peer::ready();
    let encoded = Encoded::from_bytes(&serde_amqp::to_vec(&source).unwrap()).unwrap();
    let (link, request) = peer.request(attach(0, Role::Receiver).with(ATTACH_SOURCE, encoded));
    let terminus = request.source.as_ref().unwrap();
    assert_eq!((terminus.durable, terminus.expiry_policy), (Durability::UnsettledState, ExpiryPolicy::Never));
    peer.engine.accept_attach(link, AttachReply { offered_capabilities: vec!["SHARED-SUBS".into()], ..echo(&request) });
    let [Performative::Attach(answer)] = &peer.performatives()[..] else { panic!() };
    assert_eq!(answer.source.as_deref(), Some(&source));
    assert_eq!(answer.offered_capabilities, Some(vec!["SHARED-SUBS".into()].into()));
}

#[test]
fn symbolic_descriptors_and_loose_types_are_understood() {
    let source = Composite::new(Kind::Source).named("amqp:source:list").with(0, Encoded::symbol("q"));
    let attach = attach(0, Role::Receiver)
        .named("amqp:attach:list")
        .with(ATTACH_SOURCE, source.with(SOURCE_CAPABILITIES, Encoded::symbol("topic")))
        .with(ATTACH_DESIRED_CAPABILITIES, Encoded::list(&[Encoded::string("shared"), Encoded::symbol("global")]));
    let (_, request) = Peer::ready().request(attach);
    let source = request.source.unwrap();
    assert!(source.has_capability("topic") && source.address.as_deref() == Some("q"));
    assert_eq!(request.desired_capabilities, ["shared", "global"]);
}

#[test]
fn a_coordinator_is_flagged() {
    let coordinator = Composite::new(Kind::Coordinator).with(0, Encoded::symbol("amqp:local-transactions"));
    let (_, request) = Peer::ready().request(attach(0, Role::Sender).with(ATTACH_TARGET, coordinator));
    assert!(request.coordinator && request.target.unwrap().has_capability("amqp:local-transactions"));
}

#[test]
fn answers_fit_the_smallest_frames() {
    let mut peer = Peer::begun(open().with(OPEN_MAX_FRAME_SIZE, 512), begin());
    let (link, _) = peer.request(attach(0, Role::Sender).with(ATTACH_SOURCE, source(&"s".repeat(600))));
    peer.engine.refuse_attach(link, Error::new(condition::NOT_FOUND, "é".repeat(2000)));
    assert_eq!(peer.frames().iter().filter(|frame| frame.size <= 512).count(), 2);

    let (link, request) = peer.request(attach(1, Role::Receiver).with(ATTACH_SOURCE, source(&"s".repeat(600))));
    peer.engine.accept_attach(link, echo(&request));
    assert_eq!(failure_of(&peer.events(), link), condition::FRAME_SIZE_TOO_SMALL);
    assert_eq!(peer.summary(), ["attach 1 null", "detach 1 closed amqp:frame-size-too-small"]);

    let (link, _) = peer.request(attach(2, Role::Sender).with(ATTACH_NAME, &*"n".repeat(600)));
    peer.engine.refuse_attach(link, not_found());
    let events = peer.events();
    peer.expect_failure(&events, condition::FRAME_SIZE_TOO_SMALL);
}

#[test]
fn an_end_is_answered_after_its_links_are_reported() {
    let mut peer = Peer::ready();
    let links = [peer.consumer(0, 1), peer.producer(attach(1, Role::Sender), 2)];
    peer.deliver(links[0], [0]);
    peer.send(transfer(1, 0, &[]));
    peer.send(transfer(1, 1, &[0]).with(TRANSFER_MORE, true));
    peer.read();
    peer.write(&Composite::new(Kind::End).frame());
    for link in links {
        assert_eq!(peer.engine.poll_event(), Some(Event::Detach { link, cause: DetachCause::SessionEnded }));
        assert_eq!(peer.summary(), NOTHING);
    }
    assert!(matches!(peer.engine.poll_event(), Some(Event::SessionEnded { .. })));
    assert_eq!(peer.summary(), NOTHING);
    assert_eq!(peer.send(begin()), []);
    assert_eq!(peer.summary(), ["end", "begin"]);
    assert_eq!(peer.engine.usage, Usage::default());
}

#[test]
fn a_session_without_links_reports_its_end_and_its_id_is_not_reused() {
    let mut peer = Peer::opened(open());
    let sessions = [(); 2].map(|()| {
        peer.send(begin());
        let (link, Attach { session, .. }) = peer.request(attach(0, Role::Sender));
        peer.engine.refuse_attach(link, not_found());
        assert_eq!(peer.send(Composite::new(Kind::End)), [Event::SessionEnded { session }]);
        session
    });
    assert_ne!(sessions[0], sessions[1]);
}

#[test]
fn an_unknown_handle_ends_only_its_session() {
    let mut peer = Peer::ready();
    let (link, request) = peer.request(attach(0, Role::Receiver));
    peer.engine.accept_attach(link, echo(&request));
    peer.read();
    let detach = Event::Detach { link, cause: DetachCause::SessionEnded };
    assert_eq!(peer.send(flow(9, 0, 1)), [detach, Event::SessionEnded { session: request.session }]);
    for frame in [attach(1, Role::Sender), transfer(0, 0, &[]), Composite::new(Kind::End), begin()] {
        assert_eq!(peer.send(frame), []);
    }
    assert_eq!(peer.summary(), ["end amqp:session:unattached-handle", "begin"]);
}

#[test]
fn our_channels_and_handles_stay_within_the_clients_maxima() {
    let mut peer = Peer::opened(open().with(OPEN_CHANNEL_MAX, 0));
    peer.send(begin().with(BEGIN_HANDLE_MAX, 0).on(7));
    let (link, request) = peer.request(attach(40, Role::Sender).on(7));
    peer.engine.accept_attach(link, echo(&request));
    let frames = peer.frames();
    assert!(matches!(&frames[0].performative, Performative::Begin(begin) if begin.remote_channel == Some(7)));
    assert!(matches!(&frames[1].performative, Performative::Attach(attach) if attach.handle.0 == 0));
    assert!(frames.iter().all(|frame| frame.channel == 0));

    peer.send(attach(41, Role::Sender).on(7));
    assert_eq!(peer.summary(), ["end amqp:resource-limit-exceeded"]);
    let events = peer.send(begin().on(8));
    peer.expect_failure(&events, condition::RESOURCE_LIMIT_EXCEEDED);
}

#[test]
fn links_and_unanswered_refusals_are_bounded() {
    let mut peer = Peer::ready();
    for handle in 0..MAX_LINKS as u32 {
        let (link, _) = peer.request(attach(handle, Role::Sender));
        peer.engine.accept_attach(link, AttachReply::default());
    }
    peer.send(begin().on(1));
    peer.send(begin().on(2));
    peer.read();
    assert_eq!(peer.send(attach(0, Role::Sender).on(1)), []);
    assert_eq!(peer.summary(), ["attach 0 null", "detach 0 closed amqp:resource-limit-exceeded"]);
    for handle in 1..(MAX_HANDLES - MAX_LINKS) as u32 {
        assert_eq!(peer.send(attach(handle, Role::Sender).on(1)), []);
    }
    peer.read();
    let events = peer.send(attach(0, Role::Sender).on(2));
    peer.expect_failure(&events, condition::RESOURCE_LIMIT_EXCEEDED);
}
