//! What a profile's `publish` or `consume` list allows.

use crate::address::{DURABLE_QUEUE_PREFIX, Prefix, split_prefix};
use crate::limits::MAX_RIGHTS_PATTERNS;
use crate::{AddressError, Pattern};

/// The default allows nothing. Check what an address resolves to, not how it was spelt.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rights {
    everything: bool,
    queues: Vec<Pattern>,
    topics: Vec<Pattern>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RightsError {
    #[error("there are more than the limit of {MAX_RIGHTS_PATTERNS} patterns")]
    TooMany,
    #[error("{cause}")]
    Pattern { position: usize, cause: AddressError },
    #[error("a pattern starts with queue:// or topic://, or has no prefix and applies to both")]
    Prefix { position: usize },
}

impl Rights {
    /// `queue://` patterns apply to queues, `topic://` patterns to topics, and those with no prefix to both.
    pub fn parse(patterns: &[String]) -> Result<Self, RightsError> {
        if patterns.len() > MAX_RIGHTS_PATTERNS {
            return Err(RightsError::TooMany);
        }
        let mut rights = Self::default();
        for (position, text) in patterns.iter().enumerate() {
            let (prefix, text) = split_prefix(text);
            // A misspelt prefix would otherwise silently grant nothing.
            let has_unknown_prefix = prefix.is_none() && text.contains("://");
            if has_unknown_prefix || prefix == Some(Prefix::DurableSubscription) {
                return Err(RightsError::Prefix { position });
            }
            let (prefix, text) =
                text.strip_prefix(DURABLE_QUEUE_PREFIX).map_or((prefix, text), |name| (Some(Prefix::Queue), name));
            let pattern = Pattern::parse(text).map_err(|cause| RightsError::Pattern { position, cause })?;
            if prefix != Some(Prefix::Topic) {
                rights.queues.push(pattern.clone());
            }
            if prefix != Some(Prefix::Queue) {
                rights.topics.push(pattern);
            }
        }
        Ok(rights)
    }

    /// Also allows the names that start with `#` or `$`, which no list of patterns can cover in full.
    pub fn everything() -> Self {
        Self { everything: true, ..Self::default() }
    }

    pub fn allows_queue(&self, name: &str) -> bool {
        self.everything || self.queues.iter().any(|pattern| pattern.matches(name))
    }

    pub fn allows_topic(&self, topic: &str) -> bool {
        self.everything || self.topics.iter().any(|pattern| pattern.matches(topic))
    }

    /// Whether the subscription lies wholly inside one pattern.
    pub fn allows_subscription(&self, subscription: &Pattern) -> bool {
        self.everything || self.topics.iter().any(|pattern| pattern.covers(subscription))
    }
}
