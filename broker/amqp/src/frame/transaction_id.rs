//! The id that ties a transfer or an outcome to a transaction.

use std::num::NonZero;

use moorline_model::TransactionId;

use super::Fields;
use crate::value::write::Write;
use crate::{Error, Value};

/// Stands for all bytes that cannot be an id of ours, which has eight.
const FOREIGN_ID: TransactionId = TransactionId(NonZero::<u64>::MAX);

pub(crate) fn read_transaction_id(fields: &mut Fields<'_>) -> Result<TransactionId, Error> {
    let bytes = fields.require("txn-id", Value::as_binary)?;
    Ok(bytes.try_into().ok().map(u64::from_be_bytes).and_then(NonZero::new).map_or(FOREIGN_ID, TransactionId))
}

pub(crate) fn write_transaction_id(id: TransactionId, out: &mut Vec<u8>) {
    out.binary(&id.0.get().to_be_bytes());
}
