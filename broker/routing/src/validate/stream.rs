//! Validates a Stream.

use moorline_model::{DEAD_MESSAGE_QUEUE, Kind, StreamSpec};

use super::{Checked, policy, queue_address, require, rules, subscriptions, validate_policy};
use crate::limits::MAX_DURATION_HOURS;

pub(super) fn stream(spec: &StreamSpec) -> Checked {
    queue_address(Kind::Stream, &spec.address)?;
    require(spec.address != DEAD_MESSAGE_QUEUE, "spec.address", rules::DEAD_MESSAGE_STREAM)?;
    subscriptions(&spec.subscriptions)?;
    let is_in_range = |ms| (1..=MAX_DURATION_HOURS * 3_600_000).contains(&ms);
    require(spec.retention.max_age_ms.is_none_or(is_in_range), "spec.retention.maxAge", rules::AGE)?;
    require(
        spec.retention.max_bytes != Some(0),
        "spec.retention.maxBytes",
        "must be at least 1; omit it for no limit",
    )?;
    policy::duration("spec", "collectAfterRemoval", spec.collect_after_removal_ms)?;
    require(
        *spec.policy == spec.policy.placement(),
        "spec",
        "of a Queue's settings, a Stream takes only initialMemberCount and shard",
    )?;
    validate_policy("spec", &spec.policy)
}
