//! What a client says to the transaction coordinator, and the ids that tie its work to a transaction.

use std::num::NonZero;

pub use moorline_model::TransactionId;

use crate::frame::Fields;
use crate::message::Body;
use crate::value::Kind;
use crate::value::write::Write;
use crate::{Error, Sections, Value, condition};

/// Stands for all bytes that cannot be an id of ours, which has eight.
const FOREIGN_ID: TransactionId = TransactionId(NonZero::<u64>::MAX);

pub(crate) fn read_transaction_id(fields: &mut Fields<'_>) -> Result<TransactionId, Error> {
    let bytes = fields.require("txn-id", Value::as_binary)?;
    Ok(bytes.try_into().ok().map(u64::from_be_bytes).and_then(NonZero::new).map_or(FOREIGN_ID, TransactionId))
}

pub(crate) fn write_transaction_id(id: TransactionId, out: &mut Vec<u8>) {
    out.binary(&id.0.get().to_be_bytes());
}

/// A message to the coordinator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// Answer with `answer_declare`, or reject it with `settle_incoming`.
    Declare,
    /// Answer with `settle_incoming`.
    Discharge { transaction: TransactionId, fail: bool },
}

impl Control {
    pub(crate) fn read(message: &[u8]) -> Result<Self, Error> {
        let unknown = || Error::decode("a message to the coordinator has to be a declare or a discharge");
        let Body::Value(body) = Sections::new(message).body() else { return Err(unknown()) };
        let mut fields = Fields::of(body).ok_or_else(unknown)?;
        let kind = fields.kind;
        match kind {
            Kind::Declare if fields.value().is_some() => {
                Err(Error::new(condition::NOT_IMPLEMENTED, "only local transactions are supported: give no global-id"))
            }
            Kind::Declare => Ok(Self::Declare),
            Kind::Discharge => {
                Ok(Self::Discharge { transaction: read_transaction_id(&mut fields)?, fail: fields.flag("fail")? })
            }
            _ => Err(unknown()),
        }
    }
}
