//! What a client says to the transaction coordinator.

use crate::frame::{Fields, read_transaction_id};
use crate::message::Body;
use crate::value::Kind;
use crate::{Error, Sections, condition};
pub use moorline_model::TransactionId;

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
