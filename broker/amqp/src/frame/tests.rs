//! The performatives that are written by hand, against fe2o3-amqp-types.

use fe2o3_amqp_types::definitions::{self, ReceiverSettleMode as TheirMode};
use fe2o3_amqp_types::messaging::{self, DeliveryState};
use fe2o3_amqp_types::performatives as theirs;
use proptest::option::of as maybe;
use proptest::prelude::*;

use super::disposition::{ClientDeliveryState, Disposition, State};
use super::flow::{Flow, LinkFlow, remaining};
use super::transfer::{OutgoingTransfer, Transfer};
use super::*;
use crate::limits::{MAX_FRAME_BYTES, MIN_FRAME_BYTES};
use crate::{Encoded, Outcome, ReceiverSettleMode, Role};

/// Numbers of every encoded width.
fn uint() -> impl Strategy<Value = u32> {
    prop_oneof![Just(0), 1..256_u32, any::<u32>()]
}

fn read<T>(value: &impl serde_amqp::serde::Serialize, read: impl FnOnce(Fields<'_>) -> Result<T, Error>) -> T {
    let bytes = serde_amqp::to_vec(value).unwrap();
    let (fields, payload_offset) = performative(&bytes).unwrap();
    assert_eq!(payload_offset, bytes.len());
    read(fields).unwrap()
}

fn outcomes() -> Vec<(Outcome, DeliveryState)> {
    let error = definitions::Error::new(definitions::AmqpError::NotFound, Some("gone".to_owned()), None);
    let annotations = Encoded::map(&[(Encoded::symbol("x-a"), Encoded::uint(1))]);
    let modified = messaging::Modified {
        delivery_failed: Some(true),
        undeliverable_here: Some(false),
        message_annotations: Some([("x-a".into(), 1_u32.into())].into_iter().collect()),
    };
    let annotations = Some(Bytes::copy_from_slice(annotations.as_bytes()));
    vec![
        (Outcome::Accepted, DeliveryState::Accepted(messaging::Accepted {})),
        (Outcome::Released, DeliveryState::Released(messaging::Released {})),
        (Outcome::Rejected(None), DeliveryState::Rejected(messaging::Rejected { error: None })),
        (
            Outcome::Rejected(Some(Error::new(condition::NOT_FOUND, "gone"))),
            DeliveryState::Rejected(messaging::Rejected { error: Some(error) }),
        ),
        (Outcome::Modified { failed: true, undeliverable_here: false, annotations }, DeliveryState::Modified(modified)),
    ]
}

proptest! {
    #[test]
    fn transfers_are_read_as_fe2o3_writes_them(
        handle in uint(), delivery_id in maybe(uint()), format in maybe(uint()), tag: Option<[u8; 3]>,
        settled: Option<bool>, second: Option<bool>, [more, resume, aborted, batchable]: [bool; 4],
    ) {
        let transfer = theirs::Transfer {
            handle: handle.into(),
            delivery_id,
            delivery_tag: tag.map(|tag| tag.to_vec().into()),
            message_format: format,
            settled,
            more,
            rcv_settle_mode: second.map(|second| if second { TheirMode::Second } else { TheirMode::First }),
            state: None,
            resume,
            aborted,
            batchable,
        };
        let expected = Transfer {
            handle,
            delivery_id,
            message_format: format.unwrap_or(0),
            settled: settled == Some(true),
            more,
            receiver_settle_mode: second.map(|s| if s { ReceiverSettleMode::Second } else { ReceiverSettleMode::First }),
            transaction: None,
            aborted,
        };
        prop_assert_eq!(read(&transfer, Transfer::read), (expected, None));
    }

    #[test]
    fn fe2o3_reads_our_transfers(channel: u16, handle in uint(), delivery_id in uint(), settled: bool, more: bool) {
        let mut out = Vec::new();
        OutgoingTransfer { channel, handle, delivery_id, settled }.write(&mut out, 0, more);
        prop_assert_eq!(out.len(), OutgoingTransfer::OVERHEAD_BYTES);
        let frame = Frame::take(&mut out[..].into(), Layer::Amqp, MAX_FRAME_BYTES).unwrap().unwrap();
        prop_assert_eq!(performative(&frame.body).unwrap().1, frame.body.len());
        let read: theirs::Transfer = serde_amqp::from_slice(&frame.body).unwrap();
        prop_assert_eq!(
            (frame.channel, read.handle.0, read.delivery_id, read.message_format, read.settled, read.more),
            (channel, handle, Some(delivery_id), Some(0), Some(settled), more)
        );
    }

    #[test]
    fn flows_agree_with_fe2o3_both_ways(
        next_incoming_id in maybe(uint()), [incoming_window, next_outgoing_id, outgoing_window] in [uint(), uint(), uint()],
        link in maybe((uint(), maybe(uint()), maybe(uint()), any::<bool>())), echo: bool,
    ) {
        let link = link.map(|(handle, delivery_count, credit, drain)| LinkFlow { handle, delivery_count, credit, drain });
        let ours = Flow { next_incoming_id, incoming_window, next_outgoing_id, outgoing_window, link, echo };
        let theirs = theirs::Flow {
            next_incoming_id,
            incoming_window,
            next_outgoing_id,
            outgoing_window,
            handle: link.map(|link| link.handle.into()),
            delivery_count: link.and_then(|link| link.delivery_count),
            link_credit: link.and_then(|link| link.credit),
            available: None,
            drain: link.is_some_and(|link| link.drain),
            echo,
            properties: None,
        };
        prop_assert_eq!(read(&theirs, Flow::read), (ours, None));
        let mut out = Vec::new();
        ours.write(&mut out, &[]);
        prop_assert_eq!(serde_amqp::from_slice::<theirs::Flow>(&out).unwrap(), theirs);
    }

    #[test]
    fn dispositions_agree_with_fe2o3_both_ways(
        receiver: bool, first in uint(), span in 0..1000_u32, settled: bool,
        (outcome, state) in prop::sample::select(outcomes()),
    ) {
        let last = first.wrapping_add(span);
        let ours = Disposition { role: if receiver { Role::Receiver } else { Role::Sender }, first, last, settled };
        let role = if receiver { definitions::Role::Receiver } else { definitions::Role::Sender };
        let theirs = theirs::Disposition { role, first, last: Some(last), settled, state: Some(state), batchable: false };
        prop_assert_eq!(read(&theirs, Disposition::read), (ours, ClientDeliveryState { outcome: Some(outcome.clone()), transaction: None }, None));
        let mut out = Vec::new();
        ours.write(&mut out, State::Final(&outcome), MAX_FRAME_BYTES);
        prop_assert_eq!(serde_amqp::from_slice::<theirs::Disposition>(&out).unwrap(), theirs);
    }

    #[test]
    fn any_error_fits_the_smallest_frame(
        condition in "[a-z]{1,600}", description in "[aé]{0,600}",
        info in prop::collection::vec(("[a-z]{1,40}", "[a-z]{0,300}"), 0..8),
    ) {
        let outcome = Outcome::Rejected(Some(Error { condition, description, info }));
        let disposition = Disposition { role: Role::Receiver, first: 999, last: 999, settled: true };
        let (mut out, mut provisional) = (Vec::new(), Vec::new());
        disposition.write(&mut out, State::Final(&outcome), MIN_FRAME_BYTES);
        disposition.write(&mut provisional, State::Provisional(crate::TransactionId::FIRST, &outcome), MIN_FRAME_BYTES);
        prop_assert!(HEAD_BYTES + out.len().max(provisional.len()) <= MIN_FRAME_BYTES);
        prop_assert!(serde_amqp::from_slice::<theirs::Disposition>(&out).is_ok());
    }
}

#[test]
fn what_is_in_flight_comes_off_a_grant_across_the_wrap() {
    assert_eq!(remaining(10, 5, 8), 7);
    assert_eq!(remaining(10, u32::MAX - 1, 2), 6);
    assert_eq!(remaining(2, u32::MAX - 1, 2), 0);
    assert_eq!(remaining(u32::MAX, 7, 7), u32::MAX);
}
