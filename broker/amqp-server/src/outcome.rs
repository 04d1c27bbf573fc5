//! What AMQP's outcomes mean to a queue.

use moorline_amqp::Outcome;
use moorline_amqp::message::{rejection_annotations, with_delivery_time};
use moorline_core::ConsumerOptions;
use moorline_queue::limits::MESSAGE_ANNOTATION_BYTES;
use moorline_queue::{Consumption, Requeue, Settlement};
use moorline_runtime::unix_ms;

use crate::compat::qpid_jms::adapt_consumer;

#[inline]
pub(crate) fn settlement_for(outcome: Outcome) -> Settlement {
    match outcome {
        Outcome::Accepted => Settlement::Accepted,
        Outcome::Rejected(None) => Settlement::Rejected,
        Outcome::Rejected(Some(error)) => {
            Settlement::Undeliverable(rejection_annotations(&error).as_bytes().to_vec().into())
        }
        Outcome::Released => Settlement::Requeued(Requeue::RELEASED),
        Outcome::Modified { failed, undeliverable_here, annotations } => {
            let annotations = annotations.map(|map| with_delivery_time(&map, unix_ms).unwrap_or(map));
            let annotations = annotations.filter(|map| map.len() <= MESSAGE_ANNOTATION_BYTES);
            if undeliverable_here {
                annotations.map_or(Settlement::Rejected, Settlement::Undeliverable)
            } else {
                Settlement::Requeued(Requeue::Seen { failed, excused: false, annotations })
            }
        }
    }
}

/// For a source with this default outcome.
pub(crate) fn consumer_options(
    consumption: Consumption,
    default_outcome: Option<&Outcome>,
    is_qpid_jms: bool,
) -> ConsumerOptions {
    let default = default_requeue(default_outcome);
    let on_detach = default.clone().unwrap_or(Requeue::RELEASED);
    let (on_close, on_eviction) = (default.unwrap_or(Requeue::FAILED), on_detach.clone());
    let mut options = ConsumerOptions {
        consumption,
        on_detach,
        on_close,
        on_eviction,
        pause_after_failure: None,
        reading: Default::default(),
    };
    if is_qpid_jms {
        adapt_consumer(&mut options);
    }
    options
}

/// What a source's default outcome asks for. One that would remove a message counts as a failure if it is a rejection,
/// and else as no request, since the application may never have seen what is unsettled.
fn default_requeue(outcome: Option<&Outcome>) -> Option<Requeue> {
    match outcome? {
        Outcome::Modified { failed: true, .. } | Outcome::Rejected(_) => Some(Requeue::FAILED),
        Outcome::Modified { failed: false, .. } | Outcome::Released => Some(Requeue::RELEASED),
        Outcome::Accepted => None,
    }
}

#[cfg(test)]
mod tests {
    use moorline_core::LinkEnd::*;

    use super::*;

    #[test]
    fn a_default_outcome_holds_only_where_the_connection_ends_in_order() {
        let [released, failed, excused] = [Requeue::RELEASED, Requeue::FAILED, Requeue::EXCUSED];
        let ends = |default: Option<Outcome>, jms| {
            [Detached, Closed, Dismissed, Lost]
                .map(|end| consumer_options(Consumption::default(), default.as_ref(), jms).requeue(end))
        };
        assert_eq!(ends(None, false).each_ref(), [&released, &failed, &excused, &failed]);
        assert_eq!(ends(Some(Outcome::Released), false).each_ref(), [&released, &released, &excused, &failed]);
        assert_eq!(ends(Some(Outcome::Rejected(None)), false).each_ref(), [&failed, &failed, &excused, &failed]);
        assert_eq!(ends(Some(Outcome::Rejected(None)), true).each_ref(), [&released, &released, &excused, &failed]);
    }
}
