//! Debounces bad statuses, so that an election or one lost request does not rewrite thousands of them twice.

use std::collections::BTreeMap;
use std::time::Instant;

use moorline_model::GroupId;
use moorline_model::membership::ClusterView;

use crate::bounds::DEBOUNCE_PERIOD;

#[derive(Default)]
pub struct Debounce {
    /// Whether the broker served before. If not, its failure is reported at once.
    served: bool,
    failing_since: Option<Instant>,
    leaderless_since: BTreeMap<GroupId, Instant>,
}

impl Debounce {
    /// `failed` says that a pod which seemed well did not list its resources when it was asked at `asked`.
    pub fn observe(&mut self, view: Option<&ClusterView>, served: bool, failed: bool, asked: Instant) {
        self.failing_since = (failed && self.served).then(|| self.failing_since.unwrap_or(asked));
        self.served = served || self.failing_since.is_some();
        let leaderless = view.iter().flat_map(|view| &view.groups).filter(|group| group.leader.is_none());
        let since = |id| (id, self.leaderless_since.get(&id).copied().unwrap_or(asked));
        self.leaderless_since = leaderless.map(|group| since(group.id)).collect();
    }

    pub fn hides_broker_failure(&self, now: Instant) -> bool {
        self.failing_since.is_some_and(|since| now < since + DEBOUNCE_PERIOD)
    }

    pub fn hides_election(&self, id: GroupId, now: Instant) -> bool {
        self.leaderless_since.get(&id).is_some_and(|&since| now < since + DEBOUNCE_PERIOD)
    }

    /// When the first failure that is hidden at `now` has to be reported.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let ends =
            self.failing_since.iter().chain(self.leaderless_since.values()).map(|&since| since + DEBOUNCE_PERIOD);
        ends.filter(|&end| now < end).min()
    }
}

#[cfg(test)]
mod tests {
    use moorline_model::membership::GroupView;

    use super::*;

    #[test]
    fn a_failure_is_hidden_briefly_and_only_for_a_broker_that_served() {
        let (mut debounce, start) = (Debounce::default(), Instant::now());
        debounce.observe(None, false, true, start);
        assert!(!debounce.hides_broker_failure(start));
        debounce.observe(None, true, false, start);
        debounce.observe(None, false, true, start);
        debounce.observe(None, false, true, start + DEBOUNCE_PERIOD / 2);
        assert!(
            debounce.hides_broker_failure(start + DEBOUNCE_PERIOD / 2)
                && !debounce.hides_broker_failure(start + DEBOUNCE_PERIOD)
        );
    }

    #[test]
    fn each_election_gets_its_own_time() {
        let view = |leader: Option<&str>| {
            let group = GroupView { id: GroupId(1), leader: leader.map(Into::into), ..GroupView::default() };
            ClusterView { groups: vec![group], ..ClusterView::default() }
        };
        let (mut debounce, start) = (Debounce::default(), Instant::now());
        let mut is_hidden = |leader, now| {
            debounce.observe(Some(&view(leader)), true, false, now);
            debounce.hides_election(GroupId(1), now)
        };
        assert!(is_hidden(None, start) && !is_hidden(None, start + DEBOUNCE_PERIOD));
        assert!(!is_hidden(Some("a"), start + DEBOUNCE_PERIOD) && is_hidden(None, start + DEBOUNCE_PERIOD));
        assert_eq!(debounce.deadline(start + DEBOUNCE_PERIOD), Some(start + 2 * DEBOUNCE_PERIOD));
    }
}
