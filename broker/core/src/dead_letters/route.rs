//! Decides where each dead letter goes.

use moorline_amqp::message::{
    Death, EXCHANGE, ExchangeRoute, ROUTING_KEY, annotated, has_died_of, split_rejection, would_loop,
};
use moorline_amqp::{Envelope, Sections};
use moorline_metadata::{DeadLetterWay, QueueRecord, dead_letter_queues, extra_keys};
use moorline_model::{DEAD_MESSAGE_QUEUE, DeadLetter, QueueId};
use moorline_node::{DeadLetterRoute, DeadMessage, Shortage};
use moorline_queue::Reason;
use moorline_runtime::{log_ratelimited, now, unix_ms};

use super::LetterRouter;
use crate::labels::shortened;
use crate::limits::DEAD_LETTER_COPIES;
use crate::live::client_id_of;
use crate::missed::{OVER_QUOTA, Omission, note_missed};

use crate::quota::{Charge, Unmeasured};

impl LetterRouter {
    /// The routes of at least the first message, unless a quota has to be measured for it.
    pub(super) fn routes(&self, source: QueueId, messages: &[DeadMessage]) -> Result<Vec<DeadLetterRoute>, Unmeasured> {
        let source = self.broker.node.table.read().record(source);
        let Some(source) = source else { return Ok(messages.iter().map(|_| DeadLetterRoute::Wait).collect()) };
        let setting = source.policy().dead_letter.unwrap_or_default();
        let (mut routes, mut copies) = (Vec::new(), 0);
        for message in messages {
            let route = match self.route(&source, &setting, message) {
                Err(_) if !routes.is_empty() => break,
                route => route?,
            };
            if let DeadLetterRoute::Send { targets, .. } = &route {
                copies += targets.len();
            }
            routes.push(route);
            if copies >= DEAD_LETTER_COPIES {
                break;
            }
        }
        Ok(routes)
    }

    fn route(
        &self,
        source: &QueueRecord,
        setting: &DeadLetter,
        dead: &DeadMessage,
    ) -> Result<DeadLetterRoute, Unmeasured> {
        let (error, merged) = dead.annotations.as_deref().map(|added| with_annotations(&dead.body, added)).unzip();
        let (message, name) = (merged.as_deref().unwrap_or(&dead.body), source.key.name.to_string());
        let came = passage_of(&Sections::new(message), source, &name);
        let subscriber = (!source.is_queue()).then(|| client_id_of(source).unwrap_or_default());
        let error = error.as_ref().and_then(Option::as_ref);
        // A message's own keys include those that it was copied by. A bad list was never routed by.
        let copied_by = Envelope::read(message).extra_keys.filter(|_| setting.routing_key.is_none());
        let extra_keys = copied_by.and_then(|keys| extra_keys(keys).ok()).unwrap_or_default();
        let send = |way: DeadLetterWay| {
            let exchange_routes =
                (source.managed().is_some() || setting.exchange.is_some()).then(|| (came, way.passage()));
            let death =
                Death { queue: &name, reason: dead.reason.as_str(), unix_ms: dead.unix_ms, error, exchange_routes };
            self.send(source, way, &extra_keys, death.record_in(message, subscriber))
        };
        let has_failed = || {
            matches!(dead.reason, Reason::Rejected | Reason::DeliveryLimit)
                || has_died_of(message, Reason::DeliveryLimit.as_str())
        };
        match send(DeadLetterWay::of(setting, came.key))? {
            // Where a loop ends, the message fares as if its queue had no `deadLetter`.
            DeadLetterRoute::Drop if has_failed() => send(DeadLetterWay::Default),
            route => Ok(route),
        }
    }

    fn send(
        &self,
        source: &QueueRecord,
        way: DeadLetterWay,
        extra_keys: &[String],
        body: Vec<u8>,
    ) -> Result<DeadLetterRoute, Unmeasured> {
        let (namespace, mut queues) = (
            &source.key.namespace,
            dead_letter_queues(&self.broker.node.table, source, way, extra_keys, &body, fastrand::u64(..), unix_ms),
        );
        if queues.is_empty() {
            if way == DeadLetterWay::Default || way == DeadLetterWay::Queue(DEAD_MESSAGE_QUEUE) {
                self.maker.make(namespace);
                return Ok(DeadLetterRoute::Wait);
            }
            let queue = source.key.name.to_string();
            log_ratelimited!(1, warn, namespace, ?queue, ?way, "the target of a dead letter is missing or forbidden");
            return Ok(DeadLetterRoute::NoTarget);
        }
        let is_near = |queue: &QueueRecord| queue.key.namespace == *namespace;
        let skipped = usize::from(!source.is_queue());
        let closes_loop = |queue: &QueueRecord| would_loop(&body, &queue.key.name.to_string(), skipped);
        queues.retain(|queue| !(queue.is_queue() && is_near(queue) && closes_loop(queue)));

        if self.broker.node.cluster.ample_bytes() < body.len() as u64 {
            let rooms = self.broker.node.cluster.rooms();
            let refusal = |to: &QueueRecord| {
                rooms.refusal_to_move((source.group, to.group), &to.key.namespace, body.len() as u64)
            };
            let is_too_soon = |to: &QueueRecord| {
                let (room, bytes) = (rooms.of(to.group, namespace, u64::MAX), body.len() as u64);
                room.shortage == Some(Shortage::Disk)
                    && !self.broker.replacements.try_add(namespace, bytes, room.recent_replacement_bytes, now())
            };
            if queues.iter().any(|queue| is_near(queue) && (refusal(queue).is_some() || is_too_soon(queue))) {
                return Ok(DeadLetterRoute::Wait);
            }
            // For another namespace it is a new message.
            let refusal = |to: &QueueRecord| rooms.of(to.group, &to.key.namespace, 0).refusal(body.len() as u64);
            queues.retain(|queue| {
                let shortage = refusal(queue).filter(|_| !is_near(queue));
                shortage.inspect(|&shortage| Omission::NoRoom(shortage).note(&self.broker, queue, 1)).is_none()
            });
        }
        // One copy only takes the place of the original. Further ones could multiply a namespace's bytes.
        let moved = queues.iter().find(|queue| is_near(queue)).map(|queue| queue.id);
        let copies = queues.iter().map(|queue| queue.id).filter(|&id| Some(id) != moved);
        match self.broker.quotas.charge(&self.broker.node.table.read(), namespace, copies, body.len(), now()) {
            Charge::Fits => {}
            Charge::Refused(_) => return Ok(DeadLetterRoute::NoTarget),
            Charge::Without(full) => {
                let missed = queues.extract_if(.., |queue| full.contains(&queue.id));
                missed.for_each(|queue| note_missed(&self.broker, &queue, 1, OVER_QUOTA));
            }
            Charge::Unmeasured(unmeasured) => return Err(unmeasured),
        }
        let targets: Vec<_> = queues.iter().map(|queue| (queue.group, queue.id)).collect();
        let priority = Sections::new(&body).header().priority;
        Ok(if targets.is_empty() { DeadLetterRoute::Drop } else { DeadLetterRoute::Send { body, priority, targets } })
    }
}

/// The error that its consumer gave, and the message with the other annotations that outcomes have added.
pub fn with_annotations(message: &[u8], added: &[u8]) -> (Option<moorline_amqp::Error>, Vec<u8>) {
    let (error, rest) = split_rejection(added);
    (error, annotated(message, &rest))
}

/// Only what was sent to `/exchanges/…` is labelled. Anything else came by its subject, or straight to the queue.
fn passage_of<'a>(message: &Sections<'a>, source: &QueueRecord, name: &'a str) -> ExchangeRoute<'a> {
    let label = |key| message.annotation(key).and_then(|value| value.as_text());
    let subject = || message.properties().subject().filter(|_| !source.subscriptions.is_empty());
    let key = label(ROUTING_KEY).or_else(subject).unwrap_or(name);
    ExchangeRoute { exchange: shortened(label(EXCHANGE).unwrap_or_default()), key: shortened(key) }
}
