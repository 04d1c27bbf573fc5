//! This pod's alarms, and how many messages each namespace's subscribers have missed on it.
//!
//! An alarm ends by itself unless it is raised again, so no path that raises one has to remember to clear it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use moorline_model::QueueId;
use moorline_model::admin::{Alarm, AlarmReason};
use moorline_runtime::{now, until};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::limits::{ALARM_MESSAGE_BYTES, ALARM_SWEEP_PERIOD, ALARMS_PER_NAMESPACE, MISSED_NAMESPACES};

#[derive(Default)]
pub(crate) struct Alarms {
    raised: Mutex<BTreeMap<Option<String>, OfNamespace>>,
    began: Notify,
    /// By namespace: the count, and when it last rose.
    missed: Mutex<BTreeMap<String, (u64, Instant)>>,
}

/// Each with its end. Those about the whole namespace sort first.
type OfNamespace = BTreeMap<(Option<QueueId>, AlarmReason, Option<String>), (Alarm, Instant)>;

impl Alarms {
    pub fn raise(&self, mut alarm: Alarm, lasts: Duration, now: Instant) {
        let mut raised = self.raised.lock();
        let own = raised.entry(alarm.namespace.clone()).or_default();
        let mut key = (alarm.queue, alarm.reason, alarm.quota.clone());
        if alarm.queue.is_some() && own.len() >= ALARMS_PER_NAMESPACE && !own.contains_key(&key) {
            (alarm.queue, key.0) = (None, None);
            alarm.message = format!("too many of the namespace's queues to list; for one of them: {}", alarm.message);
        }
        if let Some(end) = (0..=ALARM_MESSAGE_BYTES).rfind(|&end| alarm.message.is_char_boundary(end)) {
            alarm.message.truncate(end);
        }

        let earlier_end = own.get(&key).map(|&(_, end)| end);
        if earlier_end.is_none() {
            let (reason, queue) = (alarm.reason.as_str(), alarm.queue.map(|id| id.0));
            tracing::warn!(reason, namespace = alarm.namespace, queue, cause = ?alarm.message, "an alarm began");
            self.began.notify_waiters();
        }
        own.insert(key, (alarm, earlier_end.unwrap_or(now).max(now + lasts)));
    }

    /// Takes one from each namespace in turn, so that a namespace with many does not crowd out another.
    pub fn list(&self, most: usize, now: Instant) -> Vec<Alarm> {
        let raised = self.raised.lock();
        let mut ranked: Vec<_> =
            raised.values().flat_map(|own| own.values().filter(|&&(_, end)| end > now).enumerate()).collect();
        ranked.sort_by_key(|&(rank, (alarm, _))| (alarm.namespace.is_some(), rank));
        ranked.into_iter().take(most).map(|(_, (alarm, _))| alarm.clone()).collect()
    }

    fn sweep(&self, now: Instant) {
        self.raised.lock().retain(|namespace, own| {
            own.retain(|&(queue, reason, _), &mut (_, end)| {
                if end <= now {
                    tracing::info!(reason = reason.as_str(), namespace, queue = queue.map(|id| id.0), "an alarm ended");
                }
                end > now
            });
            !own.is_empty()
        });
    }

    pub fn note_missed(&self, namespace: &str, count: u64, now: Instant) {
        let mut missed = self.missed.lock();
        if let Some(known) = missed.get_mut(namespace) {
            *known = (known.0 + count, now);
            return;
        }
        if missed.len() >= MISSED_NAMESPACES
            && let Some(oldest) = missed.iter().min_by_key(|(_, known)| known.1).map(|(name, _)| name.clone())
        {
            missed.remove(&oldest);
        }
        missed.insert(namespace.to_owned(), (count, now));
    }

    pub fn missed(&self) -> Vec<(String, u64)> {
        self.missed.lock().iter().map(|(namespace, &(count, _))| (namespace.clone(), count)).collect()
    }

    /// Logs and forgets the alarms that have ended.
    pub async fn keep_sweeping(self: Arc<Self>) {
        loop {
            until(&self.began, || (!self.raised.lock().is_empty()).then_some(())).await;
            sleep(ALARM_SWEEP_PERIOD).await;
            self.sweep(now());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn missing(namespace: &str, queue: u64) -> Alarm {
        let alarm = Alarm::new(AlarmReason::MessagesMissed, "é".repeat(ALARM_MESSAGE_BYTES));
        Alarm { namespace: Some(namespace.to_owned()), queue: Some(QueueId(queue)), ..alarm }
    }

    #[test]
    fn an_alarm_ends_unless_it_is_raised_again() {
        let (alarms, start) = (Alarms::default(), now());
        alarms.raise(missing("a", 1), MINUTE, start);
        alarms.raise(missing("a", 1), MINUTE, start + MINUTE / 2);
        assert_eq!([0, 1, 2].map(|minutes| alarms.list(9, start + MINUTE * minutes).len()), [1, 1, 0]);
        alarms.sweep(start + MINUTE * 2);
        assert!(alarms.raised.lock().is_empty());
    }

    #[test]
    fn a_namespace_with_many_alarms_crowds_out_no_other() {
        let (alarms, now) = (Alarms::default(), now());
        (0..1000).for_each(|queue| alarms.raise(missing("a", queue), MINUTE, now));
        alarms.raise(missing("b", 1000), MINUTE, now);
        let all = alarms.list(usize::MAX, now);
        assert_eq!(all.len(), ALARMS_PER_NAMESPACE + 2);
        assert!(all.iter().all(|alarm| alarm.message.len() <= ALARM_MESSAGE_BYTES));
        let first: Vec<_> =
            alarms.list(2, now).into_iter().map(|alarm| (alarm.namespace.unwrap(), alarm.queue)).collect();
        assert_eq!(first, [("a".to_owned(), None), ("b".to_owned(), Some(QueueId(1000)))]);
    }
}
