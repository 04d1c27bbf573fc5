//! Reads what a terminus asks of the node that it creates.

use moorline_amqp::{Encoded, Error, Terminus, Value};
use moorline_metadata::Ending;
use moorline_model::{AccessType, Overflow, Policy};

use crate::refusal::invalid;

const LIFETIME_POLICIES: [(u64, &str, Ending); 4] = [
    (0x2b, "amqp:delete-on-close:list", Ending::OnClose),
    (0x2c, "amqp:delete-on-no-links:list", Ending::NoLinks),
    (0x2d, "amqp:delete-on-no-messages:list", Ending::NoMessages),
    (0x2e, "amqp:delete-on-no-links-or-messages:list", Ending::NoLinksOrMessages),
];

#[derive(Debug, Default)]
pub(super) struct NodeProperties {
    pub policy: Policy,
    pub durable: Option<bool>,
    lifetime_policy: Option<Ending>,
    auto_delete: Option<bool>,
    /// Those that were understood, as they were sent.
    known: Vec<(String, Encoded)>,
}

impl NodeProperties {
    pub fn read(terminus: &Terminus) -> Result<Self, Error> {
        let mut read = Self::default();
        for (key, encoded) in &terminus.node_properties {
            let value = encoded.value();
            let wrong = |expected| invalid(format!("the node property {key} must be {expected}"));
            let flag = || as_flag(value).ok_or_else(|| wrong("true or false"));
            // To Qpid, 0 means no limit.
            let limit = || as_count(value).map(|n| (n > 0).then_some(n)).ok_or_else(|| wrong("a whole number"));
            match key.as_str() {
                "lifetime-policy" => {
                    read.lifetime_policy = Some(as_ending(value).ok_or_else(|| wrong("a lifetime policy"))?)
                }
                "durable" => read.durable = Some(flag()?),
                "auto-delete" => read.auto_delete = Some(flag()?),
                "exclusive" => {
                    read.policy.access_type =
                        Some(if flag()? { AccessType::Exclusive } else { AccessType::NonExclusive });
                }
                "qpid.max_size" => read.policy.limits.max_bytes = limit()?,
                "qpid.max_count" => read.policy.limits.max_messages = limit()?,
                "qpid.policy_type" => {
                    read.policy.limits.overflow = Some(match value.as_text() {
                        Some("ring") => Overflow::DropOldest,
                        Some("reject") => Overflow::Reject,
                        _ => return Err(wrong("ring or reject")),
                    });
                }
                _ => continue,
            }
            read.known.push((key.clone(), encoded.clone()));
        }
        Ok(read)
    }

    pub fn ending(&self, default: Option<Ending>) -> Option<Ending> {
        self.lifetime_policy.or(match self.auto_delete {
            Some(true) => default.or(Some(Ending::NoLinks)),
            Some(false) => None,
            None => default,
        })
    }

    /// The properties to repeat to the client, for a node that came out with `policy`.
    pub fn honoured(&self, policy: Policy) -> Vec<(String, Encoded)> {
        let (asked, got) = (self.policy.limits, policy.limits);
        let holds = |key: &str| match key {
            "qpid.max_size" => asked.max_bytes == got.max_bytes,
            "qpid.max_count" => asked.max_messages == got.max_messages,
            _ => true,
        };
        self.known.iter().filter(|(key, _)| holds(key)).cloned().collect()
    }
}

/// Qpid's address strings can deliver any value as text.
fn as_flag(value: Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_text()?.to_ascii_lowercase().parse().ok())
}

fn as_count(value: Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_text()?.parse().ok())
}

fn as_ending(value: Value) -> Option<Ending> {
    let (descriptor, _) = value.as_described()?;
    LIFETIME_POLICIES.iter().find(|(code, symbol, _)| descriptor.is(*code, symbol)).map(|&(.., ending)| ending)
}
