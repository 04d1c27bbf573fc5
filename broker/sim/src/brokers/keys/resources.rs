//! One queue for each feature.

use moorline_model::Resource;
use serde_json::{Value, json};

use super::history::Feature;
use crate::amqp::KEY_PROPERTY;
use crate::brokers::resources::queue;

const RETRY_DELAY_MS: u64 = 300;
/// So short that ids leave the window during a run, where the comparison of replicas sees it.
const SHORT_WINDOW_MS: u64 = 2000;

pub fn address(feature: Feature) -> &'static str {
    match feature {
        Feature::Groups => "grouped",
        Feature::Deduplication => "deduplicated",
        Feature::LastValues => "latest",
    }
}

/// The queues without the settings that need cluster version 2.
pub fn plain_queues() -> Vec<Resource> {
    Feature::ALL.map(|feature| queue_with(feature, json!({}))).into()
}

/// The queues with their features, but for the one that is `off`.
pub fn keyed_queues(off: Option<Feature>) -> Vec<Resource> {
    let settings = |feature| match (feature, off == Some(feature)) {
        (Feature::Groups, false) => json!({"deduplication": {"windowMs": SHORT_WINDOW_MS}}),
        (Feature::Groups, true) => json!({"groups": {"enabled": false}}),
        (Feature::Deduplication, false) => json!({"deduplication": {}}),
        (Feature::LastValues, false) => json!({"lastValue": {"property": KEY_PROPERTY}}),
        (Feature::Deduplication | Feature::LastValues, true) => json!({}),
    };
    Feature::ALL.map(|feature| queue_with(feature, settings(feature))).into()
}

fn queue_with(feature: Feature, mut policy: Value) -> Resource {
    policy["accessType"] = json!("NonExclusive");
    policy["deliveryLimit"] = json!(-1);
    policy["delayedRetry"] = json!({"type": "Failed", "minMs": RETRY_DELAY_MS});
    queue(address(feature), json!({"policy": policy}))
}
