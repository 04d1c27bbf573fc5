//! The methods that the application sends on a channel, but for those that carry a message.

use bytes::BufMut;

use crate::fault::MethodId;
use crate::wire::{METHOD_FRAME, Write};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    FlowOk,
    AccessRequestOk,
    ExchangeDeclareOk,
    ExchangeDeleteOk,
    ExchangeBindOk,
    ExchangeUnbindOk,
    QueueDeclareOk {
        name: String,
        messages: u64,
        consumers: u64,
    },
    QueueBindOk,
    QueueUnbindOk,
    QueuePurgeOk {
        messages: u64,
    },
    QueueDeleteOk {
        messages: u64,
    },
    QosOk,
    ConsumeOk {
        tag: String,
    },
    CancelOk {
        tag: String,
    },
    /// The broker has ended the consumer.
    Cancel {
        tag: String,
    },
    GetEmpty,
    RecoverOk,
    Ack {
        tag: u64,
        multiple: bool,
    },
    Nack {
        tag: u64,
        multiple: bool,
    },
    ConfirmSelectOk,
    TxSelectOk,
    TxCommitOk,
    TxRollbackOk,
}

impl Reply {
    #[inline]
    pub(crate) fn write(&self, channel: u16, out: &mut Vec<u8>) {
        write_method(out, channel, self.id(), |out| match self {
            Self::FlowOk => out.put_u8(1),
            Self::AccessRequestOk => out.put_u16(1),
            Self::QueueDeclareOk { name, messages, consumers } => {
                out.short_string(name);
                out.put_u32(saturated(*messages));
                out.put_u32(saturated(*consumers));
            }
            Self::QueuePurgeOk { messages } | Self::QueueDeleteOk { messages } => out.put_u32(saturated(*messages)),
            Self::ConsumeOk { tag } | Self::CancelOk { tag } => out.short_string(tag),
            Self::Cancel { tag } => {
                out.short_string(tag);
                let no_wait = 1;
                out.put_u8(no_wait);
            }
            Self::GetEmpty => out.short_string(""),
            Self::Ack { tag, multiple } | Self::Nack { tag, multiple } => {
                out.put_u64(*tag);
                out.put_u8((*multiple).into());
            }
            _ => {}
        });
    }

    fn id(&self) -> MethodId {
        match self {
            Self::FlowOk => (20, 21),
            Self::AccessRequestOk => (30, 11),
            Self::ExchangeDeclareOk => (40, 11),
            Self::ExchangeDeleteOk => (40, 21),
            Self::ExchangeBindOk => (40, 31),
            Self::ExchangeUnbindOk => (40, 51),
            Self::QueueDeclareOk { .. } => (50, 11),
            Self::QueueBindOk => (50, 21),
            Self::QueuePurgeOk { .. } => (50, 31),
            Self::QueueDeleteOk { .. } => (50, 41),
            Self::QueueUnbindOk => (50, 51),
            Self::QosOk => (60, 11),
            Self::ConsumeOk { .. } => (60, 21),
            Self::Cancel { .. } => (60, 30),
            Self::CancelOk { .. } => (60, 31),
            Self::GetEmpty => (60, 72),
            Self::Ack { .. } => (60, 80),
            Self::RecoverOk => (60, 111),
            Self::Nack { .. } => (60, 120),
            Self::ConfirmSelectOk => (85, 11),
            Self::TxSelectOk => (90, 11),
            Self::TxCommitOk => (90, 21),
            Self::TxRollbackOk => (90, 31),
        }
    }
}

#[inline]
pub(crate) fn write_method(out: &mut Vec<u8>, channel: u16, id: MethodId, fields: impl FnOnce(&mut Vec<u8>)) {
    out.frame(METHOD_FRAME, channel, |out| {
        out.put_u16(id.0);
        out.put_u16(id.1);
        fields(out);
    });
}

/// Some clients read a count as signed.
pub(crate) fn saturated(count: u64) -> u32 {
    count.min(i32::MAX as u64) as u32
}
