//! Reads what a terminus asks of the node that it creates.

use moorline_amqp::{Encoded, Terminus, Value};
use moorline_metadata::{Ending, Lifetime, LifetimePolicy, Storage};
use moorline_model::{AccessType, Error, Groups, LastValue, Overflow, Policy};
use moorline_registry::{Created, QueueOptions};
use moorline_routing::limits::MAX_PROPERTY_NAME_BYTES;

const LIFETIME_POLICIES: [(u64, &str, Ending); 4] = [
    (0x2b, "amqp:delete-on-close:list", Ending::OnClose),
    (0x2c, "amqp:delete-on-no-links:list", Ending::NoLinks),
    (0x2d, "amqp:delete-on-no-messages:list", Ending::NoMessages),
    (0x2e, "amqp:delete-on-no-links-or-messages:list", Ending::NoLinksOrMessages),
];

#[derive(Debug, Default)]
pub(crate) struct NodeProperties {
    policy: Policy,
    durable: Option<bool>,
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
            let wrong = |expected: &str| Error::invalid(format!("the node property {key} must be {expected}"));
            let flag = || as_flag(value).ok_or_else(|| wrong("true or false"));
            // To Qpid, 0 means no limit.
            let limit = || as_count(value).map(|n| (n > 0).then_some(n)).ok_or_else(|| wrong("a whole number"));
            let property_name = || {
                let name = value.as_text().filter(|name| (1..=MAX_PROPERTY_NAME_BYTES).contains(&name.len()));
                let expected = || wrong(&format!("the name of a property, in 1 to {MAX_PROPERTY_NAME_BYTES} bytes"));
                name.map(str::to_owned).ok_or_else(expected)
            };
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
                "qpid.group_header_key" => {
                    // JMS clients send JMSXGroupID as the group-id, and the default reads both.
                    let property = Some(property_name()?).filter(|name| name != "JMSXGroupID");
                    read.policy.groups = Some(Box::new(Groups { enabled: Some(true), property }));
                }
                // It chooses between Qpid's two kinds of group, and the one kind here stands for both.
                "qpid.shared_msg_group" => {
                    if !matches!(as_count(value), Some(0 | 1)) {
                        flag()?;
                    }
                }
                "qpid.last_value_queue_key" => {
                    read.policy.last_value = Some(Box::new(LastValue { property: property_name()? }));
                }
                _ => continue,
            }
            read.known.push((key.clone(), encoded.clone()));
        }
        Ok(read)
    }

    fn ending(&self, default: Option<Ending>) -> Option<Ending> {
        self.lifetime_policy.or(match self.auto_delete {
            Some(true) => default.or(Some(Ending::NoLinks)),
            Some(false) => None,
            None => default,
        })
    }

    pub fn options(&self, terminus: &Terminus) -> QueueOptions {
        let (storage, ending) = match (terminus.dynamic, self.durable) {
            (true, Some(true)) => (Storage::Durable, Some(Ending::OnClose)),
            (true, _) => (Storage::Memory, Some(Ending::OnClose)),
            (false, Some(false)) => (Storage::Transient, None),
            (false, _) => (Storage::Durable, None),
        };
        let policy =
            self.ending(ending).map(|ending| LifetimePolicy { ending, timeout_seconds: terminus.timeout_seconds });
        QueueOptions { policy: self.policy.clone(), lifetime: Lifetime { storage, policy, ..Lifetime::default() } }
    }

    /// The properties to repeat to the client.
    pub fn honoured(&self, created: Created) -> Vec<(String, Encoded)> {
        let (Created::Queue(policy) | Created::Topic(policy)) = &created;
        let (asked, got, is_topic) = (self.policy.limits, policy.limits, matches!(created, Created::Topic(_)));
        let holds = |key: &str| match key {
            "qpid.max_size" => asked.max_bytes == got.max_bytes,
            "qpid.max_count" => asked.max_messages == got.max_messages,
            "qpid.group_header_key" => self.policy.groups == policy.groups,
            "qpid.shared_msg_group" => self.policy.groups.is_some() && self.policy.groups == policy.groups,
            "qpid.last_value_queue_key" => self.policy.last_value == policy.last_value,
            // A Topic is durable, and stays until it is deleted.
            "durable" if is_topic => self.durable == Some(true),
            "lifetime-policy" | "auto-delete" if is_topic => self.ending(None).is_none(),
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
