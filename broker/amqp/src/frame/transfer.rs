use super::{Fields, HEAD_BYTES, Layer, head};
use crate::value::{Kind, Usual, code};
use crate::{Error, ReceiverSettleMode, TransactionId};

/// A transfer from the client.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Transfer {
    pub handle: u32,
    pub delivery_id: Option<u32>,
    pub message_format: u32,
    pub settled: bool,
    pub more: bool,
    pub receiver_settle_mode: Option<ReceiverSettleMode>,
    pub transaction: Option<TransactionId>,
    pub aborted: bool,
}

impl Transfer {
    /// The fast path: reads a transfer and its size, if it is outside a transaction and written in the usual way.
    #[inline(always)]
    pub fn read_usual(body: &[u8]) -> Option<(Self, usize)> {
        let (mut fields, payload) = Usual::split(Kind::Transfer, body)?;
        let (handle, delivery_id) = (fields.number()??, fields.number()?);
        fields.skip_tag()?;
        let (message_format, settled, more) = (fields.number()?.unwrap_or(0), fields.flag()?, fields.flag()?);
        let (receiver_settle_mode, transaction) = (fields.null().map(|()| None)?, fields.null().map(|()| None)?);
        let (_resume, aborted, _batchable) = (fields.flag()?, fields.flag()?, fields.flag()?);
        fields.end()?;
        let transfer =
            Self { handle, delivery_id, message_format, settled, more, receiver_settle_mode, transaction, aborted };
        Some((transfer, body.len() - payload.len()))
    }

    /// Fails if the link or the transaction cannot be identified. Any other error is returned with the transfer.
    pub fn read(mut fields: Fields<'_>) -> Result<(Self, Option<Error>), Error> {
        let handle = fields.required_number("handle")?;
        let mut fault = None;
        let delivery_id = or_default(fields.number("delivery-id"), &mut fault);
        // The tag and the resume flag only serve to resume deliveries, and our attach offers none to resume.
        fields.skip(1);
        let message_format = or_default(fields.number("message-format"), &mut fault).unwrap_or(0);
        let settled = or_default(fields.flag("settled"), &mut fault);
        let more = or_default(fields.flag("more"), &mut fault);
        let receiver_settle_mode =
            or_default(fields.read("rcv-settle-mode", super::attach::receiver_settle_mode), &mut fault);
        let state = or_default(fields.composite("state"), &mut fault);
        let mut state = state.filter(|state| state.kind == Kind::TransactionalState);
        let transaction = state.as_mut().map(super::transaction_id::read_transaction_id).transpose()?;
        fields.skip(1);
        let aborted = or_default(fields.flag("aborted"), &mut fault);
        let transfer =
            Self { handle, delivery_id, message_format, settled, more, receiver_settle_mode, transaction, aborted };
        Ok((transfer, fault))
    }
}

fn or_default<T: Default>(field: Result<T, Error>, first_fault: &mut Option<Error>) -> T {
    field.map_err(|error| _ = first_fault.get_or_insert(error)).unwrap_or_default()
}

/// What every frame of one of our deliveries says.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OutgoingTransfer {
    pub channel: u16,
    pub handle: u32,
    /// Also used as the delivery's tag.
    pub delivery_id: u32,
    pub settled: bool,
}

impl OutgoingTransfer {
    const FIELDS_BYTES: usize = 19;
    /// The bytes of a frame before its payload. A fixed layout makes the room for the payload known beforehand.
    pub const OVERHEAD_BYTES: usize = HEAD_BYTES + 6 + Self::FIELDS_BYTES;

    /// Writes a frame up to its payload.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, payload_bytes: usize, more: bool) {
        let flag = |set| if set { code::TRUE } else { code::FALSE };
        let [h0, h1, h2, h3] = self.handle.to_be_bytes();
        let [d0, d1, d2, d3] = self.delivery_id.to_be_bytes();
        #[rustfmt::skip]
        let performative: [u8; Self::OVERHEAD_BYTES - HEAD_BYTES] = [
            code::DESCRIBED, code::SMALL_ULONG, Kind::Transfer as u8,
            code::LIST8, Self::FIELDS_BYTES as u8 + 1, 6,
            code::UINT, h0, h1, h2, h3,
            code::UINT, d0, d1, d2, d3,
            code::BINARY8, 4, d0, d1, d2, d3,
            code::UINT0,
            flag(self.settled),
            flag(more),
        ];
        out.reserve(Self::OVERHEAD_BYTES + payload_bytes);
        out.extend_from_slice(&head(Layer::Amqp, self.channel, Self::OVERHEAD_BYTES + payload_bytes));
        out.extend_from_slice(&performative);
    }
}
