//! How much the pods that hold a group still take from one namespace. It does no I/O.
//!
//! A disk is *low* while it has less than one more reserve of room. That last stretch is shared out:
//!
//! | Who | Gets no credit | Is refused |
//! |---|---|---|
//! | A namespace that the pod holds back | At once | From half of the stretch |
//! | One that is publishing in a burst, which the pod may not have measured yet | At once | From three quarters |
//! | Any other | At its end | At its end |
//!
//! Every pod's publishers spend the same room at once, so for the first two each pod counts on its own part of it.
//!
//! That is an estimate, from reports and from what the pod has written since. One that lags or has no copy has written
//! less than the others, so the group's leader checks each batch again: see `admission`.

use std::collections::BTreeSet;
use std::sync::Arc;

use moorline_metadata::Placement;
use moorline_model::{GroupId, NodeId};

use serde::{Deserialize, Serialize};

/// The namespaces whose backlogs one pod holds back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pressure {
    pub held_for_disk: BTreeSet<String>,
    pub held_for_memory: BTreeSet<String>,
    /// What those held for memory still send is refused.
    pub memory_is_full: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortage {
    Disk,
    Memory,
}

/// What a group takes from one namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    /// Why its publishers should get no credit.
    pub shortage: Option<Shortage>,
    pub disk_bytes: u64,
    pub has_memory: bool,
    /// What the disks take of messages that only replace others.
    pub replacement_bytes: u64,
    /// How much of those a namespace may lately have sent. The disk frees what they replace only a moment later.
    pub recent_replacement_bytes: u64,
    /// It is short of room only because of its burst, so no pod's pressure names it.
    pub is_held_for_burst: bool,
}

impl Room {
    /// Why messages of this size do not fit.
    pub fn refusal(&self, bytes: u64) -> Option<Shortage> {
        (bytes > self.disk_bytes).then_some(Shortage::Disk).or((!self.has_memory).then_some(Shortage::Memory))
    }
}

pub(crate) struct PodRoom {
    pub node: NodeId,
    pub room_bytes: u64,
    pub reserve_bytes: u64,
    pub reserve_left_bytes: u64,
    pub is_low: bool,
    /// A pod of version 1 has none, and holds everyone back.
    pub pressure: Option<Arc<Pressure>>,
    /// The groups that it cannot catch up with.
    pub behind_in: Vec<GroupId>,
}

/// The room on every pod within reach, at one moment.
pub struct Rooms {
    pub(crate) pods: Vec<PodRoom>,
    pub(crate) placement: Arc<Placement>,
}

impl Rooms {
    /// Whether any disk is low.
    pub fn has_low_disk(&self) -> bool {
        self.pods.iter().any(|pod| pod.is_low)
    }

    /// Whether any pod holds a namespace back for its memory.
    pub fn has_low_memory(&self) -> bool {
        self.pods.iter().flat_map(|pod| &pod.pressure).any(|pressure| !pressure.held_for_memory.is_empty())
    }

    /// `burst_bytes` is what the namespace has lately published to low disks.
    pub fn of(&self, group: GroupId, namespace: &str, burst_bytes: u64) -> Room {
        self.least_room(self.holders(group), group, namespace, burst_bytes)
    }

    /// Why messages cannot move between groups. On a pod that holds both, they only replace others.
    pub fn refusal_to_move(&self, (from, to): (GroupId, GroupId), namespace: &str, bytes: u64) -> Option<Shortage> {
        let new_holders = self.holders(to).filter(|pod| !self.holds(pod, from));
        let disk = (bytes > self.replacement_bytes(to)).then_some(Shortage::Disk);
        disk.or_else(|| self.least_room(new_holders, to, namespace, 0).refusal(bytes))
    }

    /// The room as the group's leader counts it: whole, since it writes for every pod. Pods that hold `moved_from` are
    /// left out.
    pub(crate) fn for_leader(
        &self,
        group: GroupId,
        moved_from: Option<GroupId>,
        namespace: &str,
        burst_bytes: u64,
    ) -> Room {
        let growing = self.holders(group).filter(|pod| moved_from.is_none_or(|from| !self.holds(pod, from)));
        least_room(growing, 1, group, namespace, burst_bytes)
    }

    pub fn replacement_bytes(&self, group: GroupId) -> u64 {
        self.of(group, "", 0).replacement_bytes
    }

    fn holders(&self, group: GroupId) -> impl Iterator<Item = &PodRoom> {
        self.pods.iter().filter(move |pod| self.holds(pod, group))
    }

    fn holds(&self, pod: &PodRoom, group: GroupId) -> bool {
        let found = self.placement.group(group).zip(self.placement.pod(pod.node));
        found.is_some_and(|(plan, pod)| plan.replica_of(pod.raft_id).is_some())
    }

    fn least_room<'a>(
        &self,
        pods: impl Iterator<Item = &'a PodRoom>,
        group: GroupId,
        namespace: &str,
        burst_bytes: u64,
    ) -> Room {
        least_room(pods, self.pods.len() as u64, group, namespace, burst_bytes)
    }
}

fn least_room<'a>(
    pods: impl Iterator<Item = &'a PodRoom>,
    spenders: u64,
    group: GroupId,
    namespace: &str,
    burst_bytes: u64,
) -> Room {
    let mut room = Room {
        shortage: None,
        disk_bytes: u64::MAX,
        has_memory: true,
        replacement_bytes: u64::MAX,
        recent_replacement_bytes: u64::MAX,
        is_held_for_burst: false,
    };
    for pod in pods {
        let is_held = pod.pressure.as_ref().is_some_and(|it| it.held_for_disk.contains(namespace));
        // A member that is stuck stores nothing new, so its disk concerns only the namespace that has filled it.
        if !is_held && pod.room_bytes > 0 && pod.behind_in.contains(&group) {
            continue;
        }
        let is_bursting = burst_bytes > pod.reserve_bytes / 8;
        let kept_quarters = if is_held { 2 } else { u64::from(is_bursting) };
        let own_part = |kept_quarters| pod.room_bytes.saturating_sub(kept_quarters * pod.reserve_bytes / 4) / spenders;
        room.disk_bytes = room.disk_bytes.min(if kept_quarters > 0 { own_part(kept_quarters) } else { pod.room_bytes });
        let recent_bytes = own_part(1).max(pod.reserve_bytes / 16 / spenders);
        room.recent_replacement_bytes = room.recent_replacement_bytes.min(recent_bytes);
        let spare_reserve = pod.reserve_left_bytes.saturating_sub(pod.reserve_bytes / 2);
        room.replacement_bytes = room.replacement_bytes.min(pod.room_bytes + spare_reserve);
        let is_low = pod.is_low || pod.room_bytes < pod.reserve_bytes;
        if pod.room_bytes == 0 || (is_low && (is_held || is_bursting || pod.pressure.is_none())) {
            room.shortage = Some(Shortage::Disk);
        }
        room.is_held_for_burst |= is_low && is_bursting && !is_held && pod.room_bytes > 0;
        if let Some(pressure) = pod.pressure.as_ref().filter(|it| it.held_for_memory.contains(namespace)) {
            room.shortage.get_or_insert(Shortage::Memory);
            room.has_memory &= !pressure.memory_is_full;
        }
    }
    room
}

#[cfg(test)]
mod tests {
    use super::*;

    const GROUP: GroupId = GroupId(1);

    fn pod(room_bytes: u64, pressure: Pressure) -> PodRoom {
        let (pressure, is_low) = (Some(Arc::new(pressure)), room_bytes < 800);
        PodRoom {
            node: NodeId(0),
            room_bytes,
            reserve_bytes: 800,
            reserve_left_bytes: 800,
            is_low,
            pressure,
            behind_in: Vec::new(),
        }
    }

    fn seen(pod: &PodRoom, namespace: &str, burst_bytes: u64) -> (Option<Shortage>, u64) {
        let room = least_room([pod].into_iter(), 1, GROUP, namespace, burst_bytes);
        (room.shortage, room.disk_bytes)
    }

    #[test]
    fn the_last_stretch_of_a_disk_is_kept_for_those_that_did_not_fill_it() {
        let mut low = pod(500, Pressure { held_for_disk: ["large".into()].into(), ..Pressure::default() });
        assert_eq!(seen(&low, "large", 0), (Some(Shortage::Disk), 100));
        assert_eq!(seen(&low, "small", 101), (Some(Shortage::Disk), 300));
        assert_eq!(seen(&low, "small", 100), (None, 500));
        low.behind_in.push(GROUP);
        assert_eq!([seen(&low, "large", 0), seen(&low, "small", 101)], [(Some(Shortage::Disk), 100), (None, u64::MAX)]);
        low.room_bytes = 0;
        assert_eq!(seen(&low, "small", 0), (Some(Shortage::Disk), 0));
    }

    #[test]
    fn the_pods_together_spend_no_more_than_a_namespaces_part() {
        let low = pod(700, Pressure { held_for_disk: ["large".into()].into(), ..Pressure::default() });
        let room = |namespace, burst_bytes| least_room([&low].into_iter(), 2, GROUP, namespace, burst_bytes);
        assert_eq!([room("large", 0), room("small", 101), room("small", 0)].map(|it| it.disk_bytes), [150, 250, 700]);
        assert_eq!([room("large", 101), room("small", 101)].map(|it| it.is_held_for_burst), [false, true]);
        assert_eq!(room("large", 0).recent_replacement_bytes, 250);
    }

    #[test]
    fn a_low_pod_of_the_first_version_holds_everyone_back() {
        assert_eq!(
            seen(&PodRoom { pressure: None, ..pod(500, Pressure::default()) }, "small", 0).0,
            Some(Shortage::Disk)
        );
    }

    #[test]
    fn full_memory_refuses_only_who_is_held_back() {
        let full = pod(
            9000,
            Pressure { held_for_memory: ["large".into()].into(), memory_is_full: true, ..Pressure::default() },
        );
        let refusal = |namespace| least_room([&full].into_iter(), 1, GROUP, namespace, 0).refusal(1);
        assert_eq!([refusal("large"), refusal("small")], [Some(Shortage::Memory), None]);
    }
}
