//! The methods that a client sends on an open channel, but for `basic.publish`.

use crate::fault::{Code, Fault, MethodId};
use crate::table::Table;
use crate::wire::Reader;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Method {
    Flow {
        active: bool,
    },
    /// AMQP 0-8 had it, and some clients still send it.
    AccessRequest,
    Topology(Topology),
    Qos {
        prefetch_bytes: u32,
        prefetch_count: u16,
        global: bool,
    },
    Consume(Consume),
    Cancel {
        tag: String,
    },
    Get {
        queue: String,
        no_ack: bool,
    },
    Recover {
        requeue: bool,
    },
    SelectConfirms,
    SelectTransactions,
    Commit,
    RollBack,
}

/// The methods of the classes `exchange` and `queue`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    DeclareExchange(DeclareExchange),
    DeleteExchange { name: String, if_unused: bool },
    BindExchange(Binding),
    UnbindExchange(Binding),
    DeclareQueue(DeclareQueue),
    BindQueue(Binding),
    UnbindQueue(Binding),
    PurgeQueue { name: String },
    DeleteQueue { name: String, if_unused: bool, if_empty: bool },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeclareExchange {
    pub name: String,
    pub kind: String,
    pub passive: bool,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Table,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeclareQueue {
    pub name: String,
    pub passive: bool,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: Table,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    /// A queue or an exchange.
    pub destination: String,
    pub source: String,
    pub key: String,
    pub arguments: Table,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Consume {
    pub queue: String,
    /// The broker chooses one if it is empty.
    pub tag: String,
    pub no_ack: bool,
    pub exclusive: bool,
    pub arguments: Table,
}

/// `basic.ack`, `basic.reject` or `basic.nack`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Acknowledgement {
    pub tag: u64,
    /// It covers every earlier tag too, and with the tag 0, all.
    pub multiple: bool,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accept,
    Requeue,
    Reject,
}

impl Method {
    /// Also returns whether the client wants a reply.
    pub(crate) fn read(id: MethodId, fields: &mut Reader) -> Result<(Self, bool), Fault> {
        let (method, no_wait) = match id {
            (20, 20) => (Self::Flow { active: fields.bits::<1>()?[0] }, false),
            (30, 10) => (Self::AccessRequest, false),
            (40 | 50, _) => Topology::read(id, fields).map(|(method, no_wait)| (Self::Topology(method), no_wait))?,
            (60, 10) => {
                let (prefetch_bytes, prefetch_count, [global]) = (fields.u32()?, fields.u16()?, fields.bits()?);
                (Self::Qos { prefetch_bytes, prefetch_count, global }, false)
            }
            (60, 20) => {
                let (_ticket, queue, tag) = (fields.u16()?, fields.text()?, fields.text()?);
                // RabbitMQ has never honoured no-local.
                let ([_no_local, no_ack, exclusive, no_wait], arguments) = (fields.bits()?, Table::read(fields)?);
                (Self::Consume(Consume { queue, tag, no_ack, exclusive, arguments }), no_wait)
            }
            (60, 30) => (Self::Cancel { tag: fields.text()? }, fields.bits::<1>()?[0]),
            (60, 70) => {
                let (_ticket, queue, [no_ack]) = (fields.u16()?, fields.text()?, fields.bits()?);
                (Self::Get { queue, no_ack }, false)
            }
            (60, number @ (100 | 110)) => (Self::Recover { requeue: fields.bits::<1>()?[0] }, number == 100),
            (85, 10) => (Self::SelectConfirms, fields.bits::<1>()?[0]),
            (90, 10) => (Self::SelectTransactions, false),
            (90, 20) => (Self::Commit, false),
            (90, 30) => (Self::RollBack, false),
            _ => return Err(unknown(id)),
        };
        Ok((method, !no_wait))
    }
}

impl Topology {
    /// Also returns the flag no-wait.
    fn read(id: MethodId, fields: &mut Reader) -> Result<(Self, bool), Fault> {
        let (_ticket, name) = (fields.u16()?, fields.text()?);
        Ok(match id {
            (40, 10) => {
                let (kind, [passive, durable, auto_delete, internal, no_wait]) = (fields.text()?, fields.bits()?);
                let arguments = Table::read(fields)?;
                let declare = DeclareExchange { name, kind, passive, durable, auto_delete, internal, arguments };
                (Self::DeclareExchange(declare), no_wait)
            }
            (40, 20) => {
                fields.bits().map(|[if_unused, no_wait]| (Self::DeleteExchange { name, if_unused }, no_wait))?
            }
            (40, 30 | 40) | (50, 20 | 50) => {
                let (source, key) = (fields.text()?, fields.text()?);
                let [no_wait] = if id == (50, 50) { [false] } else { fields.bits()? };
                let method = match id {
                    (40, 30) => Self::BindExchange,
                    (40, _) => Self::UnbindExchange,
                    (_, 20) => Self::BindQueue,
                    _ => Self::UnbindQueue,
                };
                (method(Binding { destination: name, source, key, arguments: Table::read(fields)? }), no_wait)
            }
            (50, 10) => {
                let ([passive, durable, exclusive, auto_delete, no_wait], arguments) =
                    (fields.bits()?, Table::read(fields)?);
                (
                    Self::DeclareQueue(DeclareQueue { name, passive, durable, exclusive, auto_delete, arguments }),
                    no_wait,
                )
            }
            (50, 30) => (Self::PurgeQueue { name }, fields.bits::<1>()?[0]),
            (50, 40) => {
                let [if_unused, if_empty, no_wait] = fields.bits()?;
                (Self::DeleteQueue { name, if_unused, if_empty }, no_wait)
            }
            _ => return Err(unknown(id)),
        })
    }
}

impl Acknowledgement {
    /// `number` is that of one of the three methods.
    #[inline]
    pub(crate) fn read(number: u16, fields: &mut Reader) -> Result<Self, Fault> {
        let (tag, [first, second]) = (fields.u64()?, fields.bits()?);
        let refusal = |requeue| if requeue { Verdict::Requeue } else { Verdict::Reject };
        Ok(match number {
            80 => Self { tag, multiple: first, verdict: Verdict::Accept },
            90 => Self { tag, multiple: false, verdict: refusal(first) },
            _ => Self { tag, multiple: first, verdict: refusal(second) },
        })
    }
}

pub(crate) fn unknown((class, number): MethodId) -> Fault {
    Fault::new(Code::CommandInvalid, format!("a client cannot send the method {number} of class {class} here"))
}
