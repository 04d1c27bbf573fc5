//! The Events that wait, bounded for each namespace, and whose turn it is. It does no I/O.

use std::collections::{BTreeMap, VecDeque};

use k8s_openapi::jiff::Timestamp;
use moorline_model::ResourceKey;
use moorline_model::audit::{Action, Outcome, Record};

use crate::bounds::{MAX_EVENTS_PER_NAMESPACE_AND_ROUND, MAX_PENDING_EVENTS_PER_NAMESPACE};

#[derive(Default)]
pub(super) struct Pending {
    by_namespace: BTreeMap<String, VecDeque<Draft>>,
    last_serial: u32,
}

/// One Event, for one record or for several alike.
pub(super) struct Draft {
    pub resource: (ResourceKey, Option<String>),
    pub reason: &'static str,
    pub serial: u32,
    pub first: Timestamp,
    pub last: Timestamp,
    pub records: u32,
    /// The latest, with the messages of all.
    record: Record,
    /// It may have been written, so nothing can be added to it.
    was_tried: bool,
}

impl Pending {
    pub fn add(&mut self, mut record: Record, now: Timestamp) {
        let reason = match record.action {
            _ if record.messages == Some(0) || record.outcome == Outcome::Denied => return,
            Action::Purge => "Purged",
            Action::Redrive => "Redriven",
            Action::Replay => "Replayed",
            Action::Restore => "Restored",
            Action::Drop => "MessagesDropped",
            _ => "MessagesDeleted",
        };
        for resource in std::mem::take(&mut record.resources) {
            let drafts = self.by_namespace.entry(resource.0.namespace.clone()).or_default();
            let is_alike = |draft: &&mut Draft| {
                let Record { caller, object, outcome, .. } = &draft.record;
                (&draft.resource, draft.reason, draft.was_tried) == (&resource, reason, false)
                    && (&caller.actor, object, *outcome) == (&record.caller.actor, &record.object, record.outcome)
            };
            if let Some(draft) = drafts.iter_mut().find(is_alike) {
                let messages = draft.record.messages.zip(record.messages).map(|(earlier, later)| earlier + later);
                (draft.record, draft.last) = (Record { messages, ..record.clone() }, now);
                draft.records += 1;
                continue;
            }
            self.last_serial = self.last_serial.wrapping_add(1);
            let (serial, record) = (self.last_serial, record.clone());
            drafts.push_back(Draft {
                resource,
                reason,
                serial,
                first: now,
                last: now,
                records: 1,
                record,
                was_tried: false,
            });
            // What a person did matters more than what a setting does all the time. The log has both.
            if drafts.len() > MAX_PENDING_EVENTS_PER_NAMESPACE {
                drafts.remove(drafts.iter().position(|draft| draft.record.action == Action::Drop).unwrap_or(0));
            }
        }
    }

    /// A few of each namespace, so that one's many hold up no other's.
    pub fn next_round(&mut self) -> Vec<Draft> {
        self.by_namespace.retain(|_, drafts| !drafts.is_empty());
        let first_few = self
            .by_namespace
            .values_mut()
            .flat_map(|drafts| drafts.drain(..drafts.len().min(MAX_EVENTS_PER_NAMESPACE_AND_ROUND)));
        first_few.collect()
    }

    pub fn put_back(&mut self, draft: Draft) {
        let drafts = self.by_namespace.entry(draft.resource.0.namespace.clone()).or_default();
        drafts.push_front(Draft { was_tried: true, ..draft });
    }
}

impl Draft {
    pub fn destroys(&self) -> bool {
        !matches!(self.record.action, Action::Redrive | Action::Replay | Action::Restore)
    }

    /// `kubectl` prints it as it is, so clients' text is escaped.
    pub fn message(&self) -> String {
        let Record { action, caller, object, messages, outcome, detail, .. } = &self.record;
        let count = messages.map_or("an unknown number of".to_owned(), |count| count.to_string());
        let mut text = format!("{} of {count} messages of {object}, by {}", action.as_str(), caller.actor.name());
        text.extend(caller.actor.subject().map(|subject| format!(" ({subject})")));
        text.extend(caller.from.map(|from| format!(" from {}", from.ip())));
        text.extend((self.records == 1 && !detail.is_empty()).then(|| format!(": {detail}")));
        text.extend((*outcome != Outcome::Done).then(|| format!(". Outcome: {}", outcome.as_str())));
        text.chars()
            .map(|c| if matches!(c, '"' | '\'') { c.to_string() } else { c.escape_debug().to_string() })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use moorline_model::Kind;
    use moorline_model::audit::Actor;

    use super::*;

    fn add(pending: &mut Pending, action: Action, namespace: &str, name: &str, messages: u64) {
        let key = ResourceKey { kind: Kind::Queue, namespace: namespace.into(), name: name.into() };
        let (object, resources, messages) = (format!("queue {name}"), vec![(key, None)], Some(messages));
        let record = Record::new(action, Actor::Admin.into());
        pending.add(Record { object, resources, messages, outcome: Outcome::Done, ..record }, Timestamp::UNIX_EPOCH);
    }

    fn round(pending: &mut Pending) -> Vec<String> {
        pending.next_round().iter().map(Draft::message).collect()
    }

    #[test]
    fn records_that_are_alike_share_an_event_until_it_has_been_tried() {
        let mut pending = Pending::default();
        for messages in [2, 0, 3] {
            add(&mut pending, Action::Redrive, "a", "q\n", messages);
        }
        pending.next_round().into_iter().for_each(|draft| pending.put_back(draft));
        add(&mut pending, Action::Redrive, "a", "q\n", 1);
        assert_eq!(
            round(&mut pending),
            [5, 1].map(|count| format!(r"redrive of {count} messages of queue q\n, by admin"))
        );
    }

    #[test]
    fn a_flood_of_drops_displaces_neither_a_purge_nor_another_namespace() {
        let mut pending = Pending::default();
        add(&mut pending, Action::Purge, "a", "q", 1);
        (0..10_000).for_each(|queue| add(&mut pending, Action::Drop, "a", &queue.to_string(), 1));
        add(&mut pending, Action::Drop, "b", "quiet", 1);
        assert_eq!(pending.by_namespace["a"].len(), MAX_PENDING_EVENTS_PER_NAMESPACE);
        let first = round(&mut pending);
        assert!(first[0].starts_with("purge") && first.last().unwrap().contains("quiet"), "{first:?}");
    }
}
