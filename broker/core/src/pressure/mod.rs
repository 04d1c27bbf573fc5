//! Holds back the namespaces whose backlogs fill a pod's disk or its memory, and no others.
//!
//! Each pod measures its own replicas, and its reports carry its [`Pressure`] to the pods where clients publish.

mod share;

use std::sync::Arc;

use moorline_model::admin::{Alarm, AlarmReason};
use moorline_model::{Error, GroupId, is_memory};
use moorline_node::limits::QUOTA_ALARM_TIME;
use moorline_node::{Node, Pressure, Shortage};
use moorline_runtime::now;
use tokio::time::sleep;

use self::share::{Gauge, Shares, Usages};
use crate::broker::Broker;
use crate::limits::{PRESSURE_ALARM_TIME, PRESSURE_CHECK_PERIOD, TRAFFIC_ALARM_DELAY};

/// Runs until it is dropped.
pub async fn watch_pressure(broker: Arc<Broker>) {
    let (node, budgets) = (&broker.node, broker.memory.budgets);
    let (mut disk_shares, mut memory_shares) = (Shares::default(), Shares::default());
    let (mut measured, mut written_before) = (Measured::default(), [None; 2]);
    let mut low_since = None;
    loop {
        let status = node.cluster.log().status();
        // An entry is applied a moment after it is written, so the last write is followed by two measurements.
        if written_before[0] != Some(status.written_bytes) {
            measured = measure(node);
        }
        written_before = [written_before[1], Some(status.written_bytes)];

        let disk = Gauge { room_bytes: status.room_bytes, stretch_bytes: status.reserve_bytes };
        let room_bytes = budgets.index_bytes.saturating_sub(measured.index.values().sum());
        let memory = Gauge { room_bytes, stretch_bytes: budgets.index_stretch_bytes() };
        let pressure = Pressure {
            held_for_disk: disk_shares.review(disk, &measured.bodies),
            held_for_memory: memory_shares.review(memory, &measured.index),
            memory_is_full: memory.room_bytes < memory.stretch_bytes / 2,
        };
        raise_alarms(node, &pressure, disk, &measured);
        for (namespace, what) in broker.memory.take_refused() {
            raise_share_alarm(node, &namespace, what);
        }
        low_since = broker.memory.is_low().then(|| low_since.unwrap_or_else(now));
        if low_since.is_some_and(|since| since + TRAFFIC_ALARM_DELAY <= now()) {
            let message =
                "messages that clients have not finished, read or settled fill their memory, so large ones wait";
            node.cluster.raise_alarm(Alarm::new(AlarmReason::MemoryLow, message), PRESSURE_ALARM_TIME);
        }
        node.cluster.set_pressure(pressure);
        sleep(PRESSURE_CHECK_PERIOD).await;
    }
}

/// This pod's replicas of data groups. Memory groups have a budget of their own.
#[derive(Default)]
struct Measured {
    index: Usages,
    bodies: Usages,
    groups: Vec<GroupId>,
}

fn measure(node: &Node) -> Measured {
    let (mut measured, held) = (Measured::default(), node.cluster.log().groups());
    for group in node.cluster.groups().into_iter().filter(|group| !is_memory(group.id()) && held.contains(&group.id()))
    {
        let (usages, table) = (group.usage(), node.table.read());
        measured.groups.push(group.id());
        for (queue, usage) in usages {
            let Some(namespace) = table.entry(queue).map(|entry| &*entry.record.key.namespace) else { continue };
            for (sums, bytes) in [(&mut measured.index, usage.index_bytes), (&mut measured.bodies, usage.body_bytes)] {
                match sums.get_mut(namespace) {
                    Some(sum) => *sum += bytes,
                    None => _ = sums.insert(namespace.to_owned(), bytes),
                }
            }
        }
    }
    measured
}

fn raise_alarms(node: &Node, pressure: &Pressure, disk: Gauge, measured: &Measured) {
    let raise = |reason, namespace: Option<&str>, groups: &[GroupId], message: String| {
        let alarm =
            Alarm { namespace: namespace.map(str::to_owned), groups: groups.to_vec(), ..Alarm::new(reason, message) };
        node.cluster.raise_alarm(alarm, PRESSURE_ALARM_TIME);
    };
    let held = |what: &str, used: u64, or_else: &str| {
        format!(
            "the pod is short of {what}, and this namespace's messages take {used} bytes of it: its publishers are held \
             back until its queues are consumed or purged{or_else}"
        )
    };
    for namespace in &pressure.held_for_disk {
        raise(
            AlarmReason::DiskLow,
            Some(namespace),
            &measured.groups,
            held("disk space", measured.bodies[namespace], ""),
        );
    }
    for namespace in &pressure.held_for_memory {
        raise(
            AlarmReason::MemoryLow,
            Some(namespace),
            &measured.groups,
            held("memory", measured.index[namespace], ", or ids leave their deduplication windows"),
        );
    }
    if disk.room_bytes < disk.stretch_bytes {
        let message =
            format!("the disk has {} bytes left above its reserve: consume queues, or enlarge it", disk.room_bytes);
        raise(AlarmReason::DiskLow, None, &[], message);
    }
    if disk.room_bytes == 0 {
        let namespaces = Vec::from_iter(node.table.read().namespaces().map(|(name, _)| name.clone()));
        for namespace in
            namespaces.iter().filter(|name| !pressure.held_for_disk.contains(*name) && !measured.groups.is_empty())
        {
            let message = "the pod's disk is full: publishers to the queues that it holds are held back".to_owned();
            raise(AlarmReason::DiskLow, Some(namespace), &measured.groups, message);
        }
    }
    let behind = node.cluster.groups_lacking_room();
    if !behind.is_empty() {
        // Every tenant can read this, so it names no queue. The alarm has their groups.
        let message = "the disk has no room for the messages of some queues, which therefore have one copy fewer: \
                       enlarge it, or consume them"
            .to_owned();
        raise(AlarmReason::CannotCatchUp, None, &behind, message);
    }
}

pub(crate) fn raise_share_alarm(node: &Node, namespace: &str, what: &str) {
    let message = format!("this namespace has used its share of a pod's {what}, and a client was refused");
    node.cluster.raise_alarm(Alarm::quota_reached(namespace, None, &message), QUOTA_ALARM_TIME);
}

pub(crate) fn note_burst(node: &Node, namespace: &str, group: GroupId) {
    let message = "a pod is short of disk space, and this namespace is publishing fast: its publishers are held back for a moment";
    let alarm = Alarm {
        namespace: Some(namespace.to_owned()),
        groups: vec![group],
        ..Alarm::new(AlarmReason::DiskLow, message.to_owned())
    };
    node.cluster.raise_alarm(alarm, PRESSURE_ALARM_TIME);
}

/// Why a message is refused that there is no room for.
pub fn no_room(shortage: Shortage) -> Error {
    Error::over_limit(match shortage {
        Shortage::Disk => {
            "the broker's disk is nearly full; consume or purge its queues, or lower its streams' retention"
        }
        Shortage::Memory => {
            "this namespace's backlog fills the broker's memory; consume or purge its queues, or shorten their deduplication windows"
        }
    })
}
