//! Attach, with its source and target.

use super::Fields;
use super::disposition::{read_outcome, write_outcome};
use crate::limits::MAX_FRAME_BYTES;
use crate::value::Kind;
use crate::value::write::Write;
use crate::{
    Attach, AttachReply, Durability, Encoded, Error, ExpiryPolicy, Outcome, ReceiverSettleMode, Role, SenderSettleMode,
    SessionId, Terminus, Value,
};

const EXPIRY_POLICIES: [(ExpiryPolicy, &str); 4] = [
    (ExpiryPolicy::LinkDetach, "link-detach"),
    (ExpiryPolicy::SessionEnd, "session-end"),
    (ExpiryPolicy::ConnectionClose, "connection-close"),
    (ExpiryPolicy::Never, "never"),
];

/// What the engine keeps of a client's attach until it is answered.
pub(crate) struct Request {
    pub handle: u32,
    pub role: Role,
    pub sender_settle_mode: SenderSettleMode,
    pub receiver_settle_mode: ReceiverSettleMode,
    pub initial_delivery_count: u32,
    pub max_message_bytes: Option<u64>,
    pub default_outcome: Option<Outcome>,
    pub coordinator: bool,
    pub name: String,
    /// The terminus at the client's end.
    own_terminus: Option<Encoded>,
}

impl Request {
    /// Reads the three fields without which the attach could not even be refused.
    pub fn identify(fields: &mut Fields<'_>) -> Result<Self, Error> {
        Ok(Self {
            name: fields.require("name", Value::as_text)?.to_owned(),
            handle: fields.required_number("handle")?,
            role: fields.require("role", role)?,
            sender_settle_mode: SenderSettleMode::Mixed,
            receiver_settle_mode: ReceiverSettleMode::First,
            initial_delivery_count: 0,
            max_message_bytes: None,
            default_outcome: None,
            coordinator: false,
            own_terminus: None,
        })
    }

    /// Reads the fields after those. An error concerns this link alone.
    pub fn read_rest(&mut self, mut fields: Fields<'_>, session: SessionId) -> Result<Attach, Error> {
        self.sender_settle_mode =
            fields.read("snd-settle-mode", sender_settle_mode)?.unwrap_or(self.sender_settle_mode);
        self.receiver_settle_mode =
            fields.read("rcv-settle-mode", receiver_settle_mode)?.unwrap_or(self.receiver_settle_mode);
        let (raw_source, raw_target) = (fields.value(), fields.value());
        let terminus = |raw: Option<Value<'_>>, name, kinds: &[Kind]| {
            let read = |raw| match Fields::of(raw) {
                Some(terminus) if kinds.contains(&terminus.kind) => read_terminus(terminus),
                _ => Err(fields.invalid(name)),
            };
            raw.map(read).transpose()
        };
        let source = terminus(raw_source, "source", &[Kind::Source])?;
        let target = terminus(raw_target, "target", &[Kind::Target, Kind::Coordinator])?;
        // The unsettled map and its flag. We keep nothing of an earlier link, and our answer says so.
        fields.skip(2);
        self.initial_delivery_count = fields.number("initial-delivery-count")?.unwrap_or(0);
        self.max_message_bytes = fields.number("max-message-size")?.filter(|&size| size > 0);
        fields.skip(1);
        self.coordinator = raw_target.and_then(Kind::of).is_some_and(|(kind, _)| kind == Kind::Coordinator);
        self.default_outcome = source.as_ref().and_then(|source| source.default_outcome.clone());
        self.own_terminus = if self.role == Role::Sender { raw_source } else { raw_target }.map(Value::to_encoded);
        Ok(Attach {
            name: self.name.clone(),
            session,
            role: self.role,
            sender_settle_mode: self.sender_settle_mode,
            receiver_settle_mode: self.receiver_settle_mode,
            source,
            target,
            coordinator: self.coordinator,
            desired_capabilities: fields.symbols("desired-capabilities")?,
            properties: fields.properties()?,
        })
    }

    /// Leaves the client's terminus out of the answer, to make it shorter.
    pub fn forget_own_terminus(&mut self) {
        self.own_terminus = None;
    }

    /// Writes our attach. Without a reply it is a refusal.
    pub fn write_answer(&self, out: &mut Vec<u8>, handle: u32, reply: Option<&AttachReply>) {
        let we_receive = self.role == Role::Sender;
        let theirs = self.own_terminus.as_ref().map(Encoded::value);
        let ours = reply.map(|reply| &reply.terminus);
        out.composite(Kind::Attach, 14, |out| {
            out.string(&self.name);
            out.uint(handle);
            out.bool(we_receive);
            out.ubyte(self.sender_settle_mode as u8);
            out.ubyte(self.receiver_settle_mode as u8);
            if we_receive {
                out.optional(theirs, Write::value);
                out.optional(ours, if self.coordinator { write_coordinator } else { write_target });
            } else {
                out.optional(ours, write_source);
                out.optional(theirs, Write::value);
            }
            out.null();
            out.bool(false);
            out.optional((!we_receive).then_some(0), Write::uint);
            out.optional(reply.filter(|_| we_receive).map(AttachReply::message_limit_bytes), Write::ulong);
            out.symbols(reply.map_or(&[], |reply| &reply.offered_capabilities));
            out.null();
            write_map(out, reply.map_or(&[], |reply| &reply.properties));
        });
    }
}

pub(super) fn role(value: Value<'_>) -> Option<Role> {
    Some(if value.as_bool()? { Role::Receiver } else { Role::Sender })
}

fn sender_settle_mode(value: Value<'_>) -> Option<SenderSettleMode> {
    choice(value, [SenderSettleMode::Unsettled, SenderSettleMode::Settled, SenderSettleMode::Mixed])
}

pub(super) fn receiver_settle_mode(value: Value<'_>) -> Option<ReceiverSettleMode> {
    choice(value, [ReceiverSettleMode::First, ReceiverSettleMode::Second])
}

fn durability(value: Value<'_>) -> Option<Durability> {
    choice(value, [Durability::None, Durability::Configuration, Durability::UnsettledState])
}

fn choice<T, const N: usize>(value: Value<'_>, choices: [T; N]) -> Option<T> {
    choices.into_iter().nth(value.as_u64()?.try_into().ok()?)
}

/// RabbitMQ's JavaScript and .NET clients write `LINK_DETACH`.
fn expiry_policy(value: Value<'_>) -> Option<ExpiryPolicy> {
    let text = value.as_text()?.to_ascii_lowercase().replace('_', "-");
    EXPIRY_POLICIES.iter().find(|(_, name)| *name == text).map(|(policy, _)| *policy)
}

fn read_terminus(mut fields: Fields<'_>) -> Result<Terminus, Error> {
    let mut terminus = Terminus::default();
    if fields.kind != Kind::Coordinator {
        terminus.address = fields.text("address")?;
        terminus.durable = fields.read("durable", durability)?.unwrap_or_default();
        terminus.expiry_policy = fields.read("expiry-policy", expiry_policy)?.unwrap_or_default();
        terminus.timeout_seconds = fields.number("timeout")?.unwrap_or(0);
        terminus.dynamic = fields.flag("dynamic")?;
        terminus.node_properties = fields.map("dynamic-node-properties")?;
    }
    if fields.kind == Kind::Source {
        terminus.distribution_mode = fields.text("distribution-mode")?;
        terminus.filters = fields.map("filter")?;
        terminus.default_outcome = read_outcome(&mut fields, "default-outcome")?;
        terminus.outcomes = fields.symbols("outcomes")?;
    }
    terminus.capabilities = fields.symbols("capabilities")?;
    Ok(terminus)
}

fn write_source(out: &mut Vec<u8>, source: &Terminus) {
    out.composite(Kind::Source, 11, |out| {
        write_node(out, source);
        out.optional(source.distribution_mode.as_deref(), Write::symbol);
        write_map(out, &source.filters);
        out.optional(source.default_outcome.as_ref(), |out, outcome| write_outcome(out, outcome, MAX_FRAME_BYTES));
        out.symbols(&source.outcomes);
        out.symbols(&source.capabilities);
    });
}

fn write_target(out: &mut Vec<u8>, target: &Terminus) {
    out.composite(Kind::Target, 7, |out| {
        write_node(out, target);
        out.symbols(&target.capabilities);
    });
}

fn write_coordinator(out: &mut Vec<u8>, coordinator: &Terminus) {
    out.composite(Kind::Coordinator, 1, |out| out.symbols(&coordinator.capabilities));
}

/// The six fields that sources and targets start with.
fn write_node(out: &mut Vec<u8>, terminus: &Terminus) {
    out.optional(terminus.address.as_deref(), Write::string);
    out.uint(terminus.durable as u32);
    let policy = EXPIRY_POLICIES.iter().find(|(policy, _)| *policy == terminus.expiry_policy);
    out.optional(policy.map(|(_, name)| *name), Write::symbol);
    out.uint(terminus.timeout_seconds);
    out.bool(terminus.dynamic);
    write_map(out, &terminus.node_properties);
}

pub(super) fn write_map(out: &mut Vec<u8>, entries: &[(String, Encoded)]) {
    if entries.is_empty() {
        return out.null();
    }
    let keys: Vec<_> = entries.iter().map(|(key, _)| Encoded::symbol(key)).collect();
    out.map(keys.iter().zip(entries).map(|(key, (_, value))| (key.value(), value.value())));
}
