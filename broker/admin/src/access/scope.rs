//! Which namespaces a caller sees, and what is left of shared answers for it. It does no I/O.

use std::collections::BTreeSet;

use moorline_model::admin::{Alarm, Quotas};
use moorline_model::membership::ClusterView;
use moorline_model::{Error, GroupId, TOPOLOGY_GROUP};

/// One namespace, or with `None` all.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Scope(pub Option<String>);

impl Scope {
    pub fn has(&self, namespace: &str) -> bool {
        self.0.as_ref().is_none_or(|own| own == namespace)
    }

    /// It never widens. The refusal is the same whether or not the namespace exists.
    pub fn narrowed(&self, wanted: Option<&str>) -> Result<Self, Error> {
        match (&self.0, wanted) {
            (Some(own), Some(wanted)) if own != wanted => {
                Err(Error::unauthorized(format!("this login reaches only the namespace {own}")))
            }
            (_, Some(wanted)) => Ok(Self(Some(wanted.to_owned()))),
            (_, None) => Ok(self.clone()),
        }
    }

    /// An alarm about a whole pod names no namespace, and concerns everyone.
    pub fn alarms(&self, mut alarms: Vec<Alarm>) -> Vec<Alarm> {
        alarms.retain(|alarm| alarm.namespace.as_ref().is_none_or(|namespace| self.has(namespace)));
        alarms
    }

    pub fn quotas(&self, mut quotas: Quotas) -> Quotas {
        quotas.namespaces.retain(|namespace, _| self.has(namespace));
        quotas
    }

    /// `own_groups` are those that hold its queues.
    pub fn cluster(&self, mut view: ClusterView, own_groups: impl FnOnce() -> BTreeSet<GroupId>) -> ClusterView {
        if self.0.is_some() {
            let own_groups = own_groups();
            view.groups.retain(|group| group.id == TOPOLOGY_GROUP || own_groups.contains(&group.id));
            for group in &mut view.groups {
                group.queues.retain(|name| name.split_once('/').is_some_and(|(namespace, _)| self.has(namespace)));
                group.more_queues = None;
            }
        }
        ClusterView { alarms: self.alarms(view.alarms), ..view }
    }
}

#[cfg(test)]
mod tests {
    use moorline_model::membership::GroupView;

    use super::*;

    #[test]
    fn a_group_without_a_leader_names_only_the_callers_queues() {
        let group = |id, queues: &[&str]| {
            let queues = queues.iter().map(ToString::to_string).collect();
            GroupView { id: GroupId(id), queues, more_queues: Some(7), ..GroupView::default() }
        };
        let groups = vec![group(0, &[]), group(1, &["shop/a", "shopping/b", "bank/shop/c"]), group(2, &["bank/d"])];
        let alarms = ["shop", "bank"].map(|namespace| Alarm::quota_reached(namespace, None, "full")).to_vec();
        let view = ClusterView { groups, alarms, ..ClusterView::default() };
        assert_eq!(Scope(None).cluster(view.clone(), BTreeSet::new), view);

        let seen = Scope(Some("shop".into())).cluster(view.clone(), || [GroupId(1)].into());
        let expected = [group(0, &[]), group(1, &["shop/a"])].map(|group| GroupView { more_queues: None, ..group });
        assert_eq!((&seen.groups[..], &seen.alarms[..]), (&expected[..], &view.alarms[..1]));
    }
}
