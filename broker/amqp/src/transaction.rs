//! What a client says to the transaction coordinator, and the ids that tie its work to a transaction.

use std::num::NonZero;

use crate::frame::Fields;
use crate::message::Body;
use crate::value::Kind;
use crate::value::write::Write;
use crate::{Error, Sections, Value, condition};

/// Names a transaction on its connection. On the wire it is eight bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TransactionId(NonZero<u64>);

impl TransactionId {
    pub const FIRST: Self = Self(NonZero::<u64>::MIN);
    /// Stands for all bytes that cannot be an id of ours.
    const FOREIGN: Self = Self(NonZero::<u64>::MAX);

    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    pub(crate) fn read(fields: &mut Fields<'_>) -> Result<Self, Error> {
        let bytes = fields.require("txn-id", Value::as_binary)?;
        Ok(bytes.try_into().ok().map(u64::from_be_bytes).and_then(NonZero::new).map_or(Self::FOREIGN, Self))
    }

    pub(crate) fn write(self, out: &mut Vec<u8>) {
        out.binary(&self.0.get().to_be_bytes());
    }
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
                Ok(Self::Discharge { transaction: TransactionId::read(&mut fields)?, fail: fields.flag("fail")? })
            }
            _ => Err(unknown()),
        }
    }
}
