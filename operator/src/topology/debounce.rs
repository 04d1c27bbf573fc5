//! Tells an outage from an election or a lost request, for which thousands of statuses should not change twice.

use std::collections::BTreeMap;
use std::time::Instant;

use moorline_model::GroupId;
use moorline_model::membership::ClusterView;

use crate::bounds::HICCUP;

#[derive(Default)]
pub struct Hiccups {
    /// A broker that has not served is not given the benefit of the doubt.
    served: bool,
    failing_since: Option<Instant>,
    leaderless_since: BTreeMap<GroupId, Instant>,
}

impl Hiccups {
    /// `failed` says that a pod which seemed well did not list its resources when it was asked at `asked`.
    pub fn note(&mut self, view: Option<&ClusterView>, served: bool, failed: bool, asked: Instant) {
        self.failing_since = (failed && self.served).then(|| self.failing_since.unwrap_or(asked));
        self.served = served || self.failing_since.is_some();
        let leaderless = view.iter().flat_map(|view| &view.groups).filter(|group| group.leader.is_none());
        let since = |id| (id, self.leaderless_since.get(&id).copied().unwrap_or(asked));
        self.leaderless_since = leaderless.map(|group| since(group.id)).collect();
    }

    pub fn excuses_broker(&self, now: Instant) -> bool {
        self.failing_since.is_some_and(|since| now < since + HICCUP)
    }

    pub fn excuses_group(&self, id: GroupId, now: Instant) -> bool {
        self.leaderless_since.get(&id).is_some_and(|&since| now < since + HICCUP)
    }

    /// When the next excuse that held at `now` runs out.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let ends = self.failing_since.iter().chain(self.leaderless_since.values()).map(|&since| since + HICCUP);
        ends.filter(|&end| now < end).min()
    }
}

#[cfg(test)]
mod tests {
    use moorline_model::membership::GroupView;

    use super::*;

    #[test]
    fn only_a_broker_that_served_is_excused_and_not_for_long() {
        let (mut hiccups, start) = (Hiccups::default(), Instant::now());
        hiccups.note(None, false, true, start);
        assert!(!hiccups.excuses_broker(start));
        hiccups.note(None, true, false, start);
        hiccups.note(None, false, true, start);
        hiccups.note(None, false, true, start + HICCUP / 2);
        assert!(hiccups.excuses_broker(start + HICCUP / 2) && !hiccups.excuses_broker(start + HICCUP));
    }

    #[test]
    fn each_election_gets_its_own_time() {
        let view = |leader: Option<&str>| {
            let group = GroupView { id: GroupId(1), leader: leader.map(Into::into), ..GroupView::default() };
            ClusterView { groups: vec![group], ..ClusterView::default() }
        };
        let (mut hiccups, start) = (Hiccups::default(), Instant::now());
        let mut is_excused = |leader, now| {
            hiccups.note(Some(&view(leader)), true, false, now);
            hiccups.excuses_group(GroupId(1), now)
        };
        assert!(is_excused(None, start) && !is_excused(None, start + HICCUP));
        assert!(!is_excused(Some("a"), start + HICCUP) && is_excused(None, start + HICCUP));
        assert_eq!(hiccups.deadline(start + HICCUP), Some(start + 2 * HICCUP));
    }
}
