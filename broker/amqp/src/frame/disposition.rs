//! Dispositions, and the outcomes that they carry.

use bytes::{Buf, Bytes, BytesMut};

use super::transaction_id::{read_transaction_id, write_transaction_id};
use super::{Fields, Frame, HEAD_BYTES, control};
use crate::value::write::Write;
use crate::value::{Kind, Usual};
use crate::{Encoded, Error, Outcome, Role, TransactionId, Value, condition};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Disposition {
    pub role: Role,
    pub first: u32,
    pub last: u32,
    pub settled: bool,
}

/// What a transactional state adds to the outcome in it.
const TRANSACTIONAL_STATE_BYTES: usize = 32;

/// The state in the client's disposition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClientDeliveryState {
    /// `None` for no state and for one that is not terminal.
    pub outcome: Option<Outcome>,
    pub transaction: Option<TransactionId>,
}

/// The state in a disposition that we send.
#[derive(Clone, Copy, Debug)]
pub(crate) enum State<'a> {
    Final(&'a Outcome),
    /// An outcome that holds if the transaction commits.
    Provisional(TransactionId, &'a Outcome),
    Declared(TransactionId),
}

impl Disposition {
    /// A receiver's `accepted`, if it is written in the usual way and its range does not wrap.
    #[inline]
    pub fn read_acceptance(body: &[u8]) -> Option<Self> {
        let (mut fields, _) = Usual::split(Kind::Disposition, body)?;
        let (is_receiver, first) = (fields.bool()??, fields.number()??);
        let (last, settled) = (fields.number()?.unwrap_or(first), fields.flag()?);
        fields.empty(Kind::Accepted)?;
        let _batchable = fields.flag()?;
        fields.end()?;
        (is_receiver && first <= last).then_some(Self { role: Role::Receiver, first, last, settled })
    }

    /// Extends this disposition with the acceptances at the start of `input` that continue its range. Most clients send
    /// one for each message.
    pub fn absorb_acceptances(&mut self, channel: u16, input: &mut BytesMut) {
        while let Some(body) = Frame::peek(input, channel)
            && let Some(next) = Self::read_acceptance(body)
            && (Some(next.first), next.settled) == (self.last.checked_add(1), self.settled)
        {
            self.last = next.last;
            input.advance(HEAD_BYTES + body.len());
        }
    }

    /// Fails if the deliveries or the transaction cannot be identified. Any other error is returned as the last value.
    pub fn read(mut fields: Fields<'_>) -> Result<(Self, ClientDeliveryState, Option<Error>), Error> {
        let role = fields.require("role", super::attach::role)?;
        let first = fields.required_number("first")?;
        let last = fields.number("last")?.unwrap_or(first);
        // If this mistake were read as a range that wraps, it would settle nearly every delivery.
        if last < first && last.wrapping_sub(first).cast_signed() < 0 {
            let description = format!("disposition: last ({last}) comes before first ({first})");
            return Err(Error::new(condition::INVALID_FIELD, description));
        }
        let settled = fields.flag("settled");
        let (transaction, outcome) = match fields.composite("state") {
            Ok(Some(mut state)) if state.kind == Kind::TransactionalState => {
                (Some(read_transaction_id(&mut state)?), read_outcome(&mut state, "outcome"))
            }
            state => (None, state.and_then(|state| outcome_of(state, &fields, "state"))),
        };
        let fault = settled.as_ref().err().or(outcome.as_ref().err()).cloned();
        let verdict = ClientDeliveryState { transaction, outcome: outcome.unwrap_or_default() };
        Ok((Self { role, first, last, settled: settled.unwrap_or_default() }, verdict, fault))
    }

    pub fn write(&self, out: &mut Vec<u8>, state: State<'_>, max_frame_bytes: usize) {
        out.composite(Kind::Disposition, 5, |out| {
            out.bool(self.role == Role::Receiver);
            out.uint(self.first);
            out.uint(self.last);
            out.bool(self.settled);
            match state {
                State::Final(outcome) => write_outcome(out, outcome, max_frame_bytes),
                State::Provisional(transaction, outcome) => out.composite(Kind::TransactionalState, 2, |out| {
                    write_transaction_id(transaction, out);
                    write_outcome(out, outcome, max_frame_bytes - TRANSACTIONAL_STATE_BYTES);
                }),
                State::Declared(transaction) => {
                    out.composite(Kind::Declared, 1, |out| write_transaction_id(transaction, out))
                }
            }
        });
    }
}

pub(super) fn read_outcome(fields: &mut Fields<'_>, name: &str) -> Result<Option<Outcome>, Error> {
    outcome_of(fields.composite(name)?, fields, name)
}

fn outcome_of(state: Option<Fields<'_>>, fields: &Fields<'_>, name: &str) -> Result<Option<Outcome>, Error> {
    let Some(mut state) = state else { return Ok(None) };
    Ok(Some(match state.kind {
        Kind::Received => return Ok(None),
        Kind::Accepted => Outcome::Accepted,
        Kind::Rejected => Outcome::Rejected(control::read_error(&mut state)?),
        Kind::Released => Outcome::Released,
        Kind::Modified => Outcome::Modified {
            failed: state.flag("delivery-failed")?,
            undeliverable_here: state.flag("undeliverable-here")?,
            annotations: state.read("message-annotations", copy_annotations)?,
        },
        _ => return Err(fields.invalid(name)),
    }))
}

/// Some clients have strings for keys. In a message's annotations those would make it invalid, so they become symbols.
fn copy_annotations(map: Value<'_>) -> Option<Bytes> {
    let entry = |(key, value): (Value<'_>, Value<'_>)| {
        let symbol = key.as_text().filter(|text| text.is_ascii()).map(Encoded::symbol);
        Some((symbol.or_else(|| key.as_u64().map(Encoded::ulong))?, value.to_encoded()))
    };
    let entries: Vec<_> = map.as_map()?.map(entry).collect::<Option<_>>()?;
    Some(Bytes::copy_from_slice(Encoded::map(&entries).as_bytes()))
}

/// Details that would not fit in a frame are cut or left out.
pub(super) fn write_outcome(out: &mut Vec<u8>, outcome: &Outcome, max_frame_bytes: usize) {
    match outcome {
        Outcome::Accepted => out.composite(Kind::Accepted, 0, |_| {}),
        Outcome::Released => out.composite(Kind::Released, 0, |_| {}),
        Outcome::Rejected(error) => out.composite(Kind::Rejected, 1, |out| {
            out.optional(error.as_ref(), |out, error| super::encode(out, &control::fit(error, max_frame_bytes)));
        }),
        Outcome::Modified { failed, undeliverable_here, annotations } => out.composite(Kind::Modified, 3, |out| {
            out.bool(*failed);
            out.bool(*undeliverable_here);
            let fitting = annotations.as_ref().filter(|map| map.len() + control::ENVELOPE_BYTES <= max_frame_bytes);
            out.optional(fitting.and_then(|map| Value::split(map)), |out, (map, _)| out.value(map));
        }),
    }
}
