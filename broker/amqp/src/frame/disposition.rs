//! Dispositions, and the outcomes that they carry.

use bytes::Bytes;

use super::{Fields, control};
use crate::kind::Kind;
use crate::value::write::Write;
use crate::{Error, Outcome, Role, Value, condition};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Disposition {
    pub role: Role,
    pub first: u32,
    pub last: u32,
    pub settled: bool,
}

impl Disposition {
    /// The outcome is `None` for no state and for one that is not terminal.
    pub fn read(mut fields: Fields<'_>) -> Result<(Self, Option<Outcome>), Error> {
        let role = fields.require("role", super::attach::role)?;
        let first = fields.required_number("first")?;
        let last = fields.number("last")?.unwrap_or(first);
        // Read as a range that wraps, this slip would settle nearly every delivery.
        if last < first && last.wrapping_sub(first).cast_signed() < 0 {
            let description = format!("disposition: last ({last}) comes before first ({first})");
            return Err(Error::new(condition::INVALID_FIELD, description));
        }
        let settled = fields.flag("settled")?;
        Ok((Self { role, first, last, settled }, read_outcome(&mut fields, "state")?))
    }

    pub fn write(&self, out: &mut Vec<u8>, outcome: &Outcome, max_frame_bytes: usize) {
        out.composite(Kind::Disposition, 5, |out| {
            out.bool(self.role == Role::Receiver);
            out.uint(self.first);
            out.uint(self.last);
            out.bool(self.settled);
            write_outcome(out, outcome, max_frame_bytes);
        });
    }
}

pub(super) fn read_outcome(fields: &mut Fields<'_>, name: &str) -> Result<Option<Outcome>, Error> {
    let Some(mut state) = fields.composite(name)? else { return Ok(None) };
    Ok(Some(match state.kind {
        Kind::Received => return Ok(None),
        Kind::Accepted => Outcome::Accepted,
        Kind::Rejected => Outcome::Rejected(control::read_error(&mut state)?),
        Kind::Released => Outcome::Released,
        Kind::Modified => Outcome::Modified {
            failed: state.flag("delivery-failed")?,
            undeliverable_here: state.flag("undeliverable-here")?,
            annotations: state.read("message-annotations", copy_map)?,
        },
        Kind::TransactionalState => return Err(no_transactions()),
        _ => return Err(fields.invalid(name)),
    }))
}

fn copy_map(map: Value<'_>) -> Option<Bytes> {
    map.as_map().map(|_| Bytes::copy_from_slice(map.to_encoded().as_bytes()))
}

pub(crate) fn no_transactions() -> Error {
    Error::new(condition::NOT_IMPLEMENTED, "transactions are not supported")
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
