//! Keeps a link attached when its shared subscription starts again on another pod.

use std::mem;

use moorline_amqp::LinkId;
use moorline_model::{GroupId, QueueId};
use moorline_queue::{Request, Requeue};

use super::Conversation;
use super::consumer::Consumer;
use super::links::{Link, LinkKind};
use crate::refusal::not_found;

impl Conversation {
    /// Call it only while the engine has no event left, as one may name the old queue's messages.
    pub(super) fn move_consumer(&mut self, link: LinkId, queue: QueueId, group: GroupId) {
        let mut successor = Consumer::new(self.links.consumer_id(link), link, group, queue);
        let Some(Link { kind: LinkKind::Consumer(consumer), binding, .. }) = self.links.get_mut(link) else { return };
        binding.follow(queue);
        successor.default_requeue = consumer.default_requeue.take();
        successor.suspect_count = consumer.suspect_count;
        (successor.rabbitmq, successor.reading) = (consumer.rabbitmq.take(), consumer.reading);
        self.lines.push(group, Request::Subscribe { consumer: successor.id, queue, reading: successor.reading });
        mem::replace(consumer, successor).cancel(Requeue::EXCUSED, Vec::new(), &mut self.lines);

        // The new queue numbers its messages afresh, so no outcome for an old one may reach it.
        self.abandon_outcomes_of(link, &not_found("its subscription has lost the pod that held it"));
        self.wire.engine.settle_all_outgoing(link);
        self.line_up(link);
    }
}
