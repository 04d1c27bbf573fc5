//! Packs messages within their namespaces' quotas of bytes.

use std::sync::atomic::Ordering;

use tokio::time::Instant;

use super::Conversation;
use super::draft::Target;
use super::publisher::Course;
use super::publishing::{Incoming, Packer};
use crate::directory::Directory;
use crate::quota::{Charge, Unmeasured};

impl Conversation {
    pub(super) async fn pack_when_measured(&mut self, message: &Incoming, course: Course<'_>) {
        let (broker, client) = (self.broker.clone(), self.client.clone());
        loop {
            let packed = self.packer().pack_within_quota(&broker.directory.read(), &client.namespace, message, course);
            let Err(unmeasured) = packed else { return };
            // A measurement sees only what is committed.
            self.outbox.dispatch(&mut self.lines);
            self.sync().await;
            if self.wait_for(broker.measure(unmeasured)).await.is_err() {
                return;
            }
        }
    }
}

impl Packer<'_> {
    /// Packs or refuses the message, unless that takes a measurement first.
    #[inline]
    pub(super) fn pack_within_quota(
        &mut self,
        directory: &Directory,
        namespace: &str,
        message: &Incoming,
        course: Course,
    ) -> Result<(), Unmeasured> {
        let queues = course.targets.iter().map(|target| target.queue);
        let charge = || directory.charge(namespace, queues, message.payload.len(), Instant::now());
        let is_foreign = |queue| directory.node(queue).is_some_and(|node| node.record.key.namespace != namespace);
        match directory.limits_bytes().then(charge) {
            None => self.pack(message, course, is_foreign),
            Some(Charge::Fits) => {
                self.pack(message, course, is_foreign);
                self.reserve(directory, message, course.targets);
            }
            Some(Charge::Refused(error)) => self.refuse(message, error),
            Some(Charge::Without(full)) => {
                self.counters.overflowed.fetch_add(full.len() as u64, Ordering::Relaxed);
                let targets: Vec<_> = course.targets.iter().filter(|to| !full.contains(&to.queue)).copied().collect();
                self.pack(message, Course { targets: &targets, ..course }, is_foreign);
                self.reserve(directory, message, &targets);
            }
            Some(Charge::Unmeasured(unmeasured)) => return Err(unmeasured),
        }
        Ok(())
    }

    /// No queue holds a transaction's message yet, so a measurement would hand out its room again.
    fn reserve(&mut self, directory: &Directory, message: &Incoming, targets: &[Target]) {
        if let Some(reservations) = message.transaction.and_then(|id| self.transactions.ledger.reservations(id)) {
            targets.iter().for_each(|target| reservations.add(directory, target.queue, message.payload.len() as u64));
        }
    }
}
