//! The settings that a Queue, a TopicEndpoint, a Topic's policy and a profile's templates share.

use moorline_model::{self as model, AccessType, MAX_MESSAGE_BYTES, Overflow};
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Invalid;
use crate::size::Size;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    /// Exclusive gives everything to the earliest consumer; NonExclusive makes consumers compete. The default is
    /// NonExclusive for a Queue, and Exclusive for a TopicEndpoint and for what clients create.
    #[schemars(with = "Option<String>", extend("enum" = ["Exclusive", "NonExclusive"]))]
    access_type: Option<AccessType>,
    /// Bounds on what the queue holds and serves.
    limits: Option<Limits>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Limits {
    /// The most messages held, the unacknowledged included. Unlimited by default.
    #[schemars(range(min = 1))]
    max_messages: Option<u64>,
    /// The most bytes held, counting whole messages, such as 1Gi. Unlimited by default.
    max_bytes: Option<Size>,
    /// The largest message taken, such as 1Mi. The default, and the most, is 16Mi.
    #[schemars(transform = at_most_one_message)]
    max_message_bytes: Option<Size>,
    /// The most consumers attached at once. Unlimited by default.
    #[schemars(range(min = 1))]
    max_consumers: Option<u64>,
    /// What a full queue does: Reject (the default) refuses the new message, DropOldest makes room for it.
    #[schemars(with = "Option<String>", extend("enum" = ["Reject", "DropOldest"]))]
    overflow: Option<Overflow>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CreationPolicy {
    #[serde(flatten)]
    policy: Policy,
    /// False keeps a shared non-durable subscription after its last consumer has left.
    auto_delete: Option<bool>,
}

fn message_too_large() -> String {
    format!("must be at most {}Mi, the largest message that the broker takes", MAX_MESSAGE_BYTES >> 20)
}

fn at_most_one_message(schema: &mut Schema) {
    let rule = format!(
        "type(self) == int ? self <= {MAX_MESSAGE_BYTES} : \
         !isQuantity(self) || !quantity(self).isGreaterThan(quantity('{MAX_MESSAGE_BYTES}'))"
    );
    let rules = schema.get_mut("x-kubernetes-validations").and_then(|rules| rules.as_array_mut());
    rules.expect("a size has rules").push(json!({"rule": rule, "message": message_too_large()}));
}

impl Policy {
    /// `path` is where the policy stands in its manifest.
    pub fn to_model(&self, path: &str) -> Result<model::Policy, Invalid> {
        let limits = self.limits.clone().unwrap_or_default();
        let invalid = |field: &str, message: &str| Invalid::new(format!("{path}.limits.{field}"), message);
        let bytes = |field, size: Option<Size>| {
            size.map(|size| size.bytes().map_err(|message| invalid(field, message))).transpose()
        };
        let limits = model::Limits {
            max_messages: limits.max_messages,
            max_bytes: bytes("maxBytes", limits.max_bytes)?,
            max_message_bytes: bytes("maxMessageBytes", limits.max_message_bytes)?,
            max_consumers: limits.max_consumers,
            overflow: limits.overflow,
        };
        if limits.max_message_bytes > Some(MAX_MESSAGE_BYTES) {
            return Err(invalid("maxMessageBytes", &message_too_large()));
        }
        Ok(model::Policy { access_type: self.access_type, limits, auto_delete: None })
    }
}

impl CreationPolicy {
    pub fn to_model(policy: Option<&Self>, path: &str) -> Result<model::Policy, Invalid> {
        let Some(Self { policy, auto_delete }) = policy else { return Ok(model::Policy::default()) };
        Ok(model::Policy { auto_delete: *auto_delete, ..policy.to_model(path)? })
    }
}
