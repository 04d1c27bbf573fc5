//! What a backlog takes in memory and in a snapshot, and how much one entry does.

use moorline_model::QueueId;

use super::*;
use crate::limits::{QUEUE_ANNOTATION_BYTES, REMOVAL_STEP_MESSAGES};

fn index_bytes(rig: &Rig) -> u64 {
    rig.state.usage().map(|(_, usage)| usage.index_bytes).sum()
}

fn snapshot_bytes(rig: &Rig) -> u64 {
    rmp_serde::to_vec_named(&rig.state).unwrap().len() as u64
}

fn mixed(count: u32) -> Batch {
    let options =
        |at: u32| (at..at + 1, DeliveryOptions { priority: (at * 7 % 10) as u8, ..DeliveryOptions::default() });
    let bodies = Vec::from_iter((0..count as usize).map(|at| vec![0; 10 + at % 50]));
    Batch { delivery_options: (0..count).map(options).collect(), ..batch_for(QUEUE, &bodies) }
}

#[test]
fn a_gap_after_every_message_takes_under_a_byte() {
    let mut rig = Rig::competing();
    rig.publish(&[[0]; 40_000]);
    rig.write(
        vec![Command::Settle { queue: QUEUE, messages: (0..20_000).map(|n| 2 * n..2 * n + 1).collect() }],
        Vec::new(),
    );
    assert!(index_bytes(&rig) < 20_000 * 3 / 2 && snapshot_bytes(&rig) < 20_000 / 2, "{}", index_bytes(&rig));
    assert_eq!((rig.state.live_bodies().count(), copied(&rig.state)), (20_000, rig.state.clone()));
}

#[test]
fn a_message_with_an_entry_of_its_own_takes_under_five_bytes() {
    let mut rig = Rig::competing();
    for n in 0..6000 {
        rig.publish(&[vec![0; 100 + n * 37 % 900]]);
        rig.jump(n as u64 % 5);
    }
    assert!(index_bytes(&rig) < 5 * 6000, "{}", index_bytes(&rig));
}

#[test]
fn subscribers_share_their_pages_whenever_each_began() {
    let mut rig = Rig::competing();
    let mut queues = vec![QUEUE];
    for round in 0..60 {
        if round < 20 {
            queues.push(QueueId(100 + round));
            rig.set(QueueId(100 + round), competing());
        }
        rig.store(
            PUBLISHER,
            Batch { routes: queues.iter().map(|&queue| Route::new(queue, 0..1500)).collect(), ..mixed(1500) },
        );
    }
    for state in [&rig.state, &copied(&rig.state)] {
        let usages = Vec::from_iter(state.usage().map(|(_, usage)| usage));
        let others: u64 = usages[1..].iter().map(|usage| usage.index_bytes).sum();
        assert!(others < usages[0].index_bytes / 3 && usages[1..].iter().all(|it| it.body_bytes == 0), "{usages:?}");
    }
    assert!(snapshot_bytes(&rig) < 2 * 60 * 1500);
}

#[test]
fn a_few_messages_that_stay_do_not_keep_their_pages() {
    let mut rig = Rig::competing();
    (0..50).for_each(|_| _ = rig.store(PUBLISHER, mixed(2000)));
    rig.write(
        vec![Command::Settle { queue: QUEUE, messages: (0..100).map(|n| n * 1000 + 1..(n + 1) * 1000).collect() }],
        Vec::new(),
    );
    assert!(index_bytes(&rig) < 100 * 100, "{}", index_bytes(&rig));
    assert_eq!(copied(&rig.state), rig.state);
}

#[test]
fn a_search_through_a_long_backlog_goes_in_steps_and_keeps_the_order() {
    let mut rig = Rig::with(QueueSettings { priorities: true, ..competing() });
    let urgent = DeliveryOptions { priority: 9, ..DeliveryOptions::default() };
    (0..11).for_each(|_| _ = rig.publish(&[[]; 100_000]));
    rig.publish_on(&[("urgent", urgent)]);
    rig.subscribe(1, PLAIN, 0);
    rig.credit(1, 1, Some(1));
    assert_eq!(rig.take(1), [], "neither a message nor the drain's answer may come before the search has ended");
    rig.pass(10);
    assert_eq!(rig.bodies(1), ["urgent"]);
}

#[test]
fn a_purge_has_one_effect_for_each_stretch_between_held_messages() {
    let mut rig = Rig::competing();
    rig.publish(&[[0]; 10_000]);
    let gaps = Command::Settle { queue: QUEUE, messages: (0..5000).map(|n| 2 * n..2 * n + 1).collect() };
    rig.write(vec![gaps, Command::Deliver { queue: QUEUE, messages: Vec::from([501..502; 1]) }], Vec::new());
    let effects = rig.write(vec![Command::Purge { queue: QUEUE }], Vec::new());
    assert_eq!(effects.iter().filter(|effect| matches!(effect, Effect::Dropped { .. })).count(), 2);
    assert_eq!((rig.depth().messages, rig.depth().bytes), (1, 1));
}

#[test]
fn a_lower_limit_and_an_expiry_take_a_long_backlog_in_steps() {
    let ring = QueueSettings { limits: at_most(5, Overflow::DropOldest), ..competing() };
    for (settings, left) in [(ring, 5), (QueueSettings { message_ttl_ms: Some(1), ..competing() }, 0)] {
        let mut rig = Rig::competing();
        (0..3).for_each(|_| _ = rig.publish(&[[]; 100_000]));
        rig.jump(5);
        rig.request(0, Request::Execute(Command::Configure { version: 9, queues: vec![(QUEUE, Some(settings))] }));
        while rig.dispatcher.urgency() != Urgency::Idle {
            let (before, proposal) = (rig.depth().messages, rig.dispatcher.take_proposal());
            rig.apply(proposal);
            assert!(before - rig.depth().messages <= REMOVAL_STEP_MESSAGES);
        }
        assert_eq!(rig.depth().messages, left);
    }
}

/// Merging for each message would take hours.
#[test]
fn one_ranged_modified_stops_merging_once_the_annotations_are_full() {
    let mut map = vec![0xd1];
    let entries: Vec<u8> =
        (0..2000u16).flat_map(|key| [[0xa3, 4].as_slice(), format!("{key:04}").as_bytes(), &[0x41]].concat()).collect();
    map.extend((entries.len() as u32 + 4).to_be_bytes().into_iter().chain(4000u32.to_be_bytes()).chain(entries));
    let how = Requeue::Seen { failed: false, excused: false, annotations: Some(map.into()) };
    for version in [ClusterVersion::FIRST, ClusterVersion::SECOND] {
        let mut rig = Rig::at(version, competing());
        (0..10).for_each(|_| _ = rig.publish(&[[]; 100_000]));
        let all = Command::Return { queue: QUEUE, messages: Vec::from([0..1_000_000; 1]), how: how.clone() };
        rig.write(vec![all.clone(), all], Vec::new());
        let annotation_bytes = index_bytes(&rig) as usize - 1_000_000 / 2;
        assert!(annotation_bytes.abs_diff(QUEUE_ANNOTATION_BYTES) < 20_000, "{annotation_bytes}");
    }
}
