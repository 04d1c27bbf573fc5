//! Works out what a repaired folder would hold, and what would be lost.

use std::collections::{BTreeMap, BTreeSet};

use moorline_log::rescue::{self, Held, ScannedGroup, ScannedLog};
use moorline_metadata::Topology;
use moorline_model::{DEFAULT_NAMESPACE, GroupId, QueueId, TOPOLOGY_GROUP};
use moorline_queue::{Command, GroupState, Head};
use moorline_runtime::unix_ms;
use moorline_stream::is_time_table;

use super::RepairError;
use super::losses::Audit;
use super::replay::{DataReplay, Replayed, TopologyReplay};
use super::report::{Damage, Queue, Report, Segment};

pub(super) struct Plan {
    pub report: Report,
    pub topology: Topology,
    /// Each with how many entries it stands for.
    pub groups: BTreeMap<GroupId, (GroupState, u64)>,
    /// The topology may have lost entries.
    doubts_topology: bool,
}

impl Plan {
    pub fn make(remains: &ScannedLog) -> Result<Self, RepairError> {
        let mut replays = BTreeMap::new();
        for (&id, group) in remains.groups.iter().filter(|(id, _)| **id != TOPOLOGY_GROUP) {
            replays.insert(id, Replayed::of(remains, id, group, DataReplay::default())?);
        }
        let states = || replays.values().map(|replayed| &replayed.machine.state);
        let last_queue = states().flat_map(GroupState::settings).map(|(id, _)| id).max().unwrap_or_default();
        let version = states().map(GroupState::topology_version).max().unwrap_or(0);

        let nothing = ScannedGroup::default();
        let group = remains.groups.get(&TOPOLOGY_GROUP).unwrap_or(&nothing);
        let machine = TopologyReplay { last_queue, ..TopologyReplay::default() };
        let Replayed { machine, members, gaps, .. } = Replayed::of(remains, TOPOLOGY_GROUP, group, machine)?;
        let topology = machine.topology;
        let report = Report {
            segments: remains
                .segments
                .iter()
                .map(|it| Segment { file: it.name.clone(), bytes: it.bytes, records: it.records })
                .collect(),
            clustered: replays
                .values()
                .map(|it| it.members)
                .chain([members, topology.placement.pods.len()])
                .any(|n| n > 1),
            pods: topology.placement.pods.iter().map(|pod| pod.name.clone()).collect(),
            resources: topology.resources.len(),
            damage: remains.damage.iter().map(describe).collect(),
            torn: remains.torn.as_ref().map(describe),
            gaps,
            ..Report::default()
        };
        let mut plan = Self { report, topology, groups: BTreeMap::new(), doubts_topology: false };
        plan.judge_topology(remains, group, version);
        // What was not allotted is known before any id is given out again.
        let strays: BTreeSet<_> = states()
            .flat_map(GroupState::settings)
            .map(|(id, _)| id)
            .filter(|&id| plan.doubts_topology || !plan.topology.has_allotted(id))
            .collect();
        plan.topology.skip_ids_through(last_queue);
        let mut queue_stats = BTreeMap::new();
        for (id, replayed) in replays {
            queue_stats.append(&mut plan.add_group(
                Audit { remains, id, group: &remains.groups[&id] },
                replayed,
                &strays,
            )?);
        }
        plan.list_queues(queue_stats);
        Ok(plan)
    }

    /// `version` is the latest that a data group has heard of.
    fn judge_topology(&mut self, remains: &ScannedLog, group: &ScannedGroup, version: u64) {
        let lost =
            "resources, queues, subscriptions and bindings may be missing or out of date, and deleted ones may be back";
        let doubt = match hiding_place(remains, group) {
            _ if !self.report.gaps.is_empty() || self.topology.version < version => {
                Some(format!("Changes to the topology are lost, so {lost}. Apply the manifests again"))
            }
            place => {
                place.map(|place| format!("{place} may have held the latest changes to the topology. If so, {lost}"))
            }
        };
        self.doubts_topology = doubt.is_some();
        self.report.unknown.extend(doubt);
        self.topology.version = self.topology.version.max(version) + 1;
    }

    /// Returns the figures of the group's queues. `strays` may be missing from the topology without having been deleted.
    fn add_group(
        &mut self,
        audit: Audit,
        Replayed { mut machine, entries, mut gaps, .. }: Replayed<DataReplay>,
        strays: &BTreeSet<QueueId>,
    ) -> Result<BTreeMap<QueueId, Queue>, RepairError> {
        let (id, hidden) = (audit.id, hiding_place(audit.remains, audit.group));
        let own: BTreeSet<_> = self.topology.queues.values().filter(|it| it.group == id).map(|it| it.id).collect();
        let deleted = machine.state.settings().filter(|(queue, _)| !own.contains(queue) && !strays.contains(queue));
        let queues = deleted.map(|(queue, _)| (queue, None)).collect();
        let commands = vec![Command::Configure { version: machine.state.topology_version(), queues }];
        machine.state.apply(Default::default(), &Head { unix_ms: 0, commands }, &[], &mut Vec::new());

        let orphanage = self.topology.allot_id();
        for gap in &mut gaps {
            audit.look_into(gap);
            for mut range in audit.group.carried_from(*gap.entries.start()..gap.entries.end() + 1) {
                while let Some(start) = range.ordinals.clone().next()
                    && let Some((first, batch)) = audit.remains.bodies(audit.group, range.entry, start)?
                {
                    range.ordinals.start = range.ordinals.end.min(first + batch.len());
                    // A compacted run of a stream ends with a body that is no message.
                    let positions = Vec::from_iter(start - first..range.ordinals.start - first);
                    for messages in positions.split(|&position| is_time_table(batch.get(position))) {
                        let (Some(&from), Some(&to)) = (messages.first(), messages.last()) else { continue };
                        machine.state.adopt(
                            orphanage,
                            range.entry,
                            first + from,
                            &batch.copy_of(from..to + 1),
                            unix_ms(),
                        );
                    }
                }
            }
        }
        let mut queue_stats = audit.queues(&mut machine, hidden.is_some())?;
        let namespace = self.namespace_of(id);
        for (&queue, found) in queue_stats.iter_mut().filter(|(queue, _)| !own.contains(*queue)) {
            self.topology.shelter(queue, id, &namespace, machine.state.stream(queue).is_some());
            found.recovered = true;
            if queue == orphanage {
                found.may_be_delivered_again = found.messages;
            }
        }

        if !gaps.is_empty() || hidden.is_some() {
            machine.state.begin_new_letter_series(unix_ms());
            self.topology.repairs += 1;
            own.iter().for_each(|&queue| _ = queue_stats.entry(queue).or_default());
            queue_stats.values_mut().for_each(|queue| queue.may_have_lost_more = true);
        }
        if !gaps.is_empty() {
            self.report.unknown.push(format!(
                "Group {id} has lost entries, and what they stored or settled cannot be known for sure. Every later \
                 message is kept, even one that was acknowledged, purged or refused. A message that is listed as lost \
                 may have been acknowledged in them"
            ));
        }
        self.report.unknown.extend(hidden.map(|place| {
            format!("{place} may have held the latest entries of group {id}. Nothing that is left says whether it did")
        }));
        self.report.gaps.append(&mut gaps);
        self.groups.insert(id, (machine.state, entries));
        Ok(queue_stats)
    }

    /// Messages of unknown origin go to a tenant's namespace only if they can have come from no other.
    fn namespace_of(&self, group: GroupId) -> String {
        let records = self.topology.queues.values().filter(|record| record.group == group);
        let namespaces: BTreeSet<_> = records.map(|record| record.key.namespace.as_str()).collect();
        let only = namespaces.first().filter(|_| namespaces.len() == 1 && !self.doubts_topology);
        only.copied().unwrap_or(DEFAULT_NAMESPACE).to_owned()
    }

    fn list_queues(&mut self, mut queue_stats: BTreeMap<QueueId, Queue>) {
        let mut absent = BTreeSet::new();
        for record in self.topology.queues.values() {
            let found = queue_stats.remove(&record.id).unwrap_or_default();
            let is_absent = !self.groups.contains_key(&record.group);
            absent.extend(is_absent.then_some(record.group));
            self.report.queues.push(Queue {
                id: record.id,
                namespace: record.key.namespace.clone(),
                name: record.key.name.to_string(),
                subscription: !record.is_queue(),
                group: record.group,
                may_have_lost_more: found.may_have_lost_more || is_absent,
                ..found
            });
        }
        self.topology.repairs += u64::from(self.doubts_topology || !absent.is_empty());
        let begins_empty =
            |group| format!("The folder has no copy of group {group}, so what its queues held is not known");
        self.report.unknown.extend(absent.into_iter().map(begins_empty));
        if self.report.clustered {
            let behind = "The folder is one pod's of several. Messages that the others confirmed without it are not here, \
                          and those that it had yet to hear were acknowledged still are";
            self.report.unknown.push(behind.to_owned());
        }
    }
}

/// Damage that may have held entries after the last that is known of the group.
fn hiding_place(remains: &ScannedLog, group: &ScannedGroup) -> Option<String> {
    let damage = remains.damage.iter().find(|damage| damage.may_hide_end_of(group))?;
    Some(if damage.length == 0 { damage.file.clone() } else { format!("{} at offset {}", damage.file, damage.offset) })
}

fn describe(damage: &rescue::Damage) -> Damage {
    let whose = |group: &GroupId| match *group {
        TOPOLOGY_GROUP => "the topology".to_owned(),
        group => format!("group {group}"),
    };
    let held = match &damage.held {
        Held::Framing => "no messages".to_owned(),
        Held::Entry(group, entry) => format!("entry {} of {}", entry.index, whose(group)),
        Held::Snapshot(group) => format!("a snapshot of {}", whose(group)),
        Held::Bodies(group, _) => format!("messages of {}", whose(group)),
        Held::Unknown => "unknown".to_owned(),
    };
    Damage {
        file: damage.file.clone(),
        offset: damage.offset,
        length: damage.length,
        reason: damage.reason.to_owned(),
        held,
    }
}
