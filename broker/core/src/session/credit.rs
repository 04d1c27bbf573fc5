//! Decides when publishers get credit, and how much.

use std::mem;
use std::time::Instant;

use moorline_log::Space;

use super::Conversation;
use super::links::LinkKind;
use super::pace::Rate;
use crate::directory::Directory;
use crate::limits::{CREDIT_RETRY, PUBLISHER_CREDIT};

/// What a publisher's link owes its profile's rate.
#[derive(Default)]
pub(super) struct Tab {
    /// Its credit when it last paid.
    credit: u32,
    /// Its place in the line for more.
    due: Option<Instant>,
}

impl Conversation {
    /// Gives credit to the publishers that have used half of theirs, unless something holds them back.
    pub(super) fn renew_credit(&mut self) {
        if self.spent_credit.is_empty() {
            return;
        }
        let takes_messages = self.broker.has_lease() && self.broker.room().0 == Space::Plenty;
        let (directory, now) = (self.broker.directory.read(), Instant::now());
        let (rate, window) = self.rate_and_window(&directory);
        self.spent_credit.sort_unstable();
        self.spent_credit.dedup();
        self.spent_credit.retain(|&link| {
            let Some(publisher) = self.links.publisher(link) else { return false };
            let left = self.wire.engine.incoming_credit(link);
            let used = mem::replace(&mut publisher.tab.credit, left).saturating_sub(left);
            let paid_at = rate.map_or(now, |rate| self.profile.pace.spend(used, rate, now));
            // The end of a pause comes as a notice.
            if left > window / 2 || publisher.is_paused(&directory, &self.client) {
                return false;
            }
            let due = if takes_messages { *publisher.tab.due.get_or_insert(paid_at) } else { now + CREDIT_RETRY };
            if due > now {
                self.alarm.set(due);
                return true;
            }
            publisher.tab = Tab { credit: window, due: None };
            self.wire.engine.grant_credit(link, window);
            false
        });
    }

    /// Follows a change to the profile's rate or to a queue's pause. Credit that is now too much is taken back.
    pub(super) fn review_credit(&mut self) {
        let directory = self.broker.directory.read();
        let (_, window) = self.rate_and_window(&directory);
        for link in self.links.iter_mut() {
            let LinkKind::Publisher(publisher) = &mut link.kind else { continue };
            let most = if publisher.is_paused(&directory, &self.client) { 0 } else { window };
            if self.wire.engine.incoming_credit(link.id) > most {
                self.wire.engine.grant_credit(link.id, most);
            }
            publisher.tab = Tab { credit: publisher.tab.credit.min(most), due: None };
            self.spent_credit.push(link.id);
        }
        drop(directory);
        self.renew_credit();
    }

    fn rate_and_window(&self, directory: &Directory) -> (Option<Rate>, u32) {
        let pods = || directory.publishing_pods(&self.client.namespace, &self.client.profile);
        let rate = self.profile.limits.publish_rate.map(|per_second| Rate { per_second, pods: pods() });
        (rate, rate.map_or(PUBLISHER_CREDIT, Rate::window))
    }
}
