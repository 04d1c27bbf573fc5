use super::*;
use crate::limits::GRACE_MS;

fn limited(version: ClusterVersion, limit: u32) -> Rig {
    let mut rig = Rig::at(version, QueueSettings { delivery_limit: Some(limit), ..dead_lettering() });
    rig.publish(&["poison", "b", "c"]);
    rig
}

fn dead(rig: &Rig) -> Vec<String> {
    rig.dead().into_iter().map(|(body, _)| body).collect()
}

#[test]
fn however_a_consumer_is_lost_only_its_oldest_message_dies_and_the_rest_are_flagged() {
    let losses: [fn(&mut Rig, u64); 4] = [
        |rig, pipeline| rig.request(pipeline, Request::Close),
        |rig, _| rig.restart(),
        |rig, _| {
            rig.break_link();
            rig.pass(GRACE_MS);
            rig.relays.clear();
            rig.reconnect(FAR_POD);
        },
        |rig, pipeline| {
            rig.elect();
            rig.request(pipeline, Request::Close);
            rig.reconnect(FAR_POD);
        },
    ];
    for lose in losses {
        let mut rig = limited(ClusterVersion::NEWEST, 2);
        for pipeline in 100..103 {
            rig.subscribe(pipeline, PLAIN, 9);
            rig.commit();
            assert_eq!(rig.bodies(pipeline), ["poison", "b", "c"]);
            lose(&mut rig, pipeline);
            rig.commit();
        }
        rig.subscribe(1, PLAIN, 9);
        rig.commit();
        assert_eq!((dead(&rig), rig.history(1)), (vec!["poison".into()], vec![(1, 3, false), (2, 3, false)]));
    }
}

#[test]
fn an_excused_failure_takes_no_try_from_a_message_nor_does_a_restore() {
    let mut before = limited(ClusterVersion::NEWEST, 1);
    before.subscribe(1, PLAIN, 9);
    for _ in 0..3 {
        before.settle(1, 0, Settlement::EXCUSED);
        before.commit();
    }
    let mut rig = Rig::with(before.state.queues[&QUEUE].settings.clone());
    rig.store(PUBLISHER, restoring(&export(&before)[..1]));
    rig.subscribe(1, PLAIN, 9);
    for count in [3, 4] {
        rig.commit();
        assert_eq!((rig.history(1), rig.dead()), (vec![(0, count, false)], vec![]));
        rig.settle(1, 0, Settlement::FAILED);
    }
    rig.commit();
    assert_eq!(dead(&rig), ["poison"]);
}

#[test]
fn version_1_logs_no_excuse() {
    let mut rig = limited(ClusterVersion::FIRST, 0);
    rig.subscribe(1, PLAIN, 9);
    rig.request(1, Request::Close);
    rig.commit();
    assert_eq!(dead(&rig), ["poison", "b", "c"]);
}
